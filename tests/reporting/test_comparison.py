import json
import math
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import flowrl as fl

STEPS, RETURN = "timesteps_total", "episode_reward_mean"


def results(points, key=RETURN):
    return [{STEPS: x, key: y} for x, y in points]


def ending_at(*scores):
    return [results([(50, 0), (100, score)]) for score in scores]


def write(folder, points, seed=0, goal=None, env="E-v0", algorithm="PPO", **config):
    (folder := Path(folder)).mkdir(parents=True)
    (folder / "progress.jsonl").write_text("".join(json.dumps(r) + "\n" for r in results(points)))
    options = {"algorithm": algorithm, "env": env, "stop": goal and {STEPS: goal}}
    (folder / "run.json").write_text(json.dumps(options | {"config": {"seed": seed, **config}}))


def write_seeds(folder, scores, first=0, **options):
    for seed, score in enumerate(scores, first):
        write(f"{folder}/seed_{seed}", [(50, 0), (100, score)], seed, 100, **options)


def scores(comparison):
    return {label: group.scores for label, group in comparison.groups.items()}


def note(comparison, start):
    (found,) = (text for text in comparison.notes if start in text)
    assert found in " ".join(str(comparison).split())
    assert found in Page(comparison._repr_html_()).text
    return found


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.attributes = "", set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# The statistics

FIRST = [212, 500, 341, 97, 500, 388, 265, 430, 174, 309]
SECOND = [120, 265, 88, 500, 143, 201, 176]


def test_the_figures_are_those_of_rliable():
    """rliable 1.2.0 gave these IQMs, this probability and, from its own draws, these intervals."""
    comparison = fl.compare({"b": ending_at(*SECOND), "a": ending_at(*FIRST)})
    a, b = comparison.groups.values()
    assert a.iqm == pytest.approx((212 + 265 + 309 + 341 + 388 + 430) / 6)
    assert b.iqm == pytest.approx((120 + 143 + 176 + 201 + 265) / 5)
    assert (a.mean, a.median) == pytest.approx((321.6, 325))
    assert a.interval == pytest.approx((223.3, 426.2), abs=5)
    assert b.interval == pytest.approx((123.0, 323.4), abs=5)
    forth, back = comparison.improvement["a", "b"], comparison.improvement["b", "a"]
    assert (forth.probability, back.probability) == pytest.approx((51.5 / 70, 18.5 / 70))
    assert forth.interval == pytest.approx((0.45, 0.971), abs=0.02)
    assert back.interval == pytest.approx((1 - forth.interval[1], 1 - forth.interval[0]))


def test_the_lowest_is_best_in_mode_min():
    comparison = fl.compare({"high": ending_at(2, 4), "low": ending_at(1, 2)}, mode="min")
    assert list(comparison.groups) == ["low", "high"]
    assert comparison.improvement["low", "high"].probability == 3.5 / 4


def test_a_curve_is_the_iqm_at_each_point_with_its_band():
    runs = [results([(0, y), (10, 2 * y)]) for y in (1, 2, 3, 100)] + [results([(5, 0), (10, 0)])]
    (group,) = fl.compare({"a": runs}).groups.values()
    xs, middle, low, high = group.curve
    assert (xs.tolist(), middle.tolist()) == ([5, 10], [3, 4])
    assert (low < middle).all() and (middle < high).all()
    assert (low[0], high[0]) == pytest.approx((0.75 * low[1], 0.75 * high[1]))


def test_the_same_runs_give_the_same_page_in_any_order():
    fl.compare({"a": ending_at(*FIRST), "b": ending_at(*SECOND)}, "one.html")
    again = fl.compare({"b": ending_at(*SECOND), "a": ending_at(*FIRST)}, "new/two.html")
    assert Path("one.html").read_bytes() == Path("new/two.html").read_bytes()
    assert str(fl.compare({"a": ending_at(*FIRST[::-1]), "b": ending_at(*SECOND)})) == str(again)


def test_few_runs_give_no_verdict():
    groups = {"five": ending_at(5, 6, 7, 8, 9), "two": ending_at(3, 4), "one": ending_at(2)}
    comparison = fl.compare(groups | {"poor": ending_at(0, 0, 1, 1, 1)})
    assert comparison.groups["one"].interval is None
    assert comparison.improvement["five", "one"].interval is None
    assert note(comparison, "One run").endswith(": one.")
    assert note(comparison, "too few to trust").endswith(": two.")
    assert re.search(r"five over two .* too few runs\n", str(comparison))
    assert re.search(r"five over poor .* better\n", str(comparison))


def test_a_group_that_lost_a_run_gets_no_verdict():
    write_seeds("lucky", [5, 6, 7, 8, 9], lr=1)
    write("lucky/failed", [], seed=9, goal=100, lr=1)
    write_seeds("steady", [1, 1, 2, 2, 3], lr=2)
    assert re.search(r"lucky over steady .* runs missing\n", str(fl.compare(["lucky", "steady"])))


# Groups


def test_a_named_folder_is_a_label_and_other_groups_say_how_they_differ():
    write_seeds("runs/slow", [1, 2], lr=0.1)
    write_seeds("runs/slow", [3], first=2, lr=0.1, device="cuda", backend="ray", added=None)
    write_seeds("runs/fast", [4, 5], lr=0.2)
    write("runs/fast/superseded_2", [(100, 99)], seed=7, lr=0.2)
    named = fl.compare(["runs/slow", *Path("runs").glob("f*"), "runs/fast/superseded_2"])
    assert scores(named) == {"fast": (4, 5), "slow": (1, 2, 3)}
    assert named.settings == {"lr": {"fast": [0.2], "slow": [0.1]}}
    assert list(fl.compare("runs").groups) == ["PPO, lr=0.2", "PPO, lr=0.1"]


def test_a_schedule_is_the_learning_rate():
    write_seeds("a", [3], lr=0.1, lr_schedule=[[0, 1], [9, 0]])
    write_seeds("b", [2], lr=0.1, lr_schedule=None)
    assert fl.compare(["a", "b"]).settings == {"lr": {"a": [[[0, 1], [9, 0]]], "b": [0.1]}}


def test_notes_name_runs_briefly_and_patience_is_not_called_unfinished(tmp_path):
    write("runs/calm", [(50, 1)], goal=100)
    options = json.loads((file := Path("runs/calm/run.json")).read_text())
    file.write_text(json.dumps(options | {"patience": 3}))
    comparison = fl.compare(tmp_path / "runs")
    assert note(comparison, "patience").endswith(": runs/calm.")
    assert "Unfinished" not in str(comparison)


def test_labels_never_coincide():
    write_seeds("a/ppo", [3], lr=1, a=1, b=1, c=1)
    write_seeds("b/ppo", [2], lr=2, a=2, b=2, c=2)
    assert list(fl.compare(["a/ppo", "b/ppo"]).groups) == ["a/ppo", "b/ppo"]
    write_seeds("c/many", [5, 6], lr=1, a=1, b=1, c=1)
    write_seeds("c/more", [1, 2], lr=2, a=2, b=2, c=2)
    assert list(fl.compare("c").groups) == ["PPO, many", "PPO, more"]
    assert list(fl.compare(ending_at(2, 1)).groups) == ["results", "results #2"]


def test_of_a_study_only_the_confirmations_count():
    write("study/trials/trial_3", [(50, 99)], lr=0.1)
    Path("study/study.json").write_text("{}")
    with pytest.raises(fl.ConfigError, match="confirmed no trial yet"):
        fl.compare("study")
    write_seeds("study/confirm/baseline", [1, 2], lr=0.1)
    write_seeds("study/confirm/trial_3", [3, 4], lr=0.1)
    assert scores(fl.compare("study")) == {"trial_3": (3, 4), "baseline": (1, 2)}
    assert scores(fl.compare(".")) == scores(fl.compare("study"))


def test_a_folder_or_a_seed_counts_once():
    write_seeds("runs", [1, 2])
    Path("link").symlink_to("runs")
    assert scores(fl.compare(["runs", "link", "runs/seed_0"])) == {"runs": (1, 2)}
    write("runs/again", [(50, 9)], seed=1, goal=100)
    for name in ("drawn", "drawn_too"):
        write(f"runs/{name}", [(100, 7)], seed=None)
    comparison = fl.compare("runs")
    assert sorted(scores(comparison)["runs"]) == [1, 2, 7, 7]
    assert note(comparison, "same seed").endswith("Only runs/seed_1 counts.")


def test_folders_with_the_same_settings_join_unless_they_repeat_seeds():
    write_seeds("before", [1, 2])
    write_seeds("after", [3, 4])
    write_seeds("more", [5], first=2)
    assert scores(fl.compare(["before", "after"])) == {"after": (3, 4), "before": (1, 2)}
    assert scores(fl.compare(["before", "more"])) == {"PPO": (1, 2, 5)}


def test_different_envs_and_mixed_groups_are_said():
    write_seeds("a", [3], env_config={})
    write_seeds("b", [2], env_config={"g": 5})
    write_seeds("c", [1], env="F-v0", algorithm="DQN", buffer_size=9)
    assert "env_config.g" in note(fl.compare(["a", "b"]), "The envs differ")
    assert "E-v0 and F-v0" in note(comparison := fl.compare(["a", "c"]), "The envs differ")
    assert list(comparison.settings) == ["algorithm", "env"]
    assert "within all" in note(fl.compare({"all": ["a", "b"]}), "more than their seed")


# Scores


def test_evaluation_is_the_metric_if_every_run_has_it():
    evaluated = results([(1, 1), (2, 2), (3, 3), (4, 4)])
    evaluated[2]["evaluation"] = {RETURN: 30}
    assert scores(fl.compare({"a": evaluated})) == {"a": (30,)}
    assert scores(fl.compare({"a": evaluated}, metric=f"evaluation.{RETURN}")) == {"a": (30,)}
    mixed = fl.compare({"a": evaluated, "b": results([(4, 0)])})
    assert (mixed.metric, scores(mixed)) == (RETURN, {"a": (4,), "b": (0,)})
    assert "b had no evaluation" in note(mixed, "Training returns")


@pytest.mark.parametrize("goal", [1000, None])
def test_overshooting_one_budget_by_little_cuts_nothing(goal):
    write("small", [(512, 1), (1024, 2)], goal=goal, batch=512)
    write("large", [(530, 3), (1060, 4)], goal=goal, batch=530)
    comparison = fl.compare(["small", "large"])
    assert scores(comparison) == {"large": (4,), "small": (2,)}
    assert not any("budget" in text for text in comparison.notes)


def test_a_large_batch_gains_nothing_by_overrunning_the_budget():
    write("small", [(500, 5), (1000, 10)], goal=1000, batch=500)
    write("large", [(600, 6), (1200, 12)], goal=1000, batch=600)
    comparison = fl.compare(["small", "large"])
    assert scores(comparison) == {"large": (10,), "small": (10,)}
    assert "large" in note(comparison, "Scored between two results")


def test_a_run_that_never_succeeded_has_a_success_rate_of_0():
    row = {"timesteps_total": 1, "episode_len_mean": 5}
    runs = {"a": [[row | {"success_rate": 1}], [row], [row]]}
    assert scores(fl.compare(runs, metric="success_rate")) == {"a": (1, 0, 0)}


def test_a_setting_that_an_earlier_release_lacked_splits_no_group():
    write("runs/old", [(1, 1)], seed=0)
    write("runs/new", [(1, 2)], seed=1, env_wrappers=[], env_state=False, optimizer="adam")
    comparison = fl.compare("runs")
    assert (scores(comparison), comparison.settings) == ({"runs": (2, 1)}, {})


@pytest.mark.parametrize("points", [[(1024, 3), (1536, 8), (2048, 9)], [(900, 3), (2048, 9)]])
def test_a_longer_budget_is_cut_to_the_shared_one(points):
    write("short", [(512, 1), (1024, 2)], goal=1000, lr=1)
    write("long", points, goal=2000, lr=2)
    comparison = fl.compare(["short", "long"])
    assert (scores(comparison), comparison.budget) == ({"long": (3,), "short": (2,)}, 1000)
    assert "from 1,000 to 2,000 env steps" in note(comparison, "The budgets differ")


def test_a_score_from_far_beyond_the_budget_is_said():
    comparison = fl.compare({"a": results([(100, 1)]), "b": results([(1000, 9)])})
    assert note(comparison, "before or after the budget").endswith(": b.")


def test_a_run_that_is_still_going_sets_the_budget_and_is_named():
    write("runs/done", [(50, 1), (100, 9)], seed=0, goal=100)
    write("runs/going", [(50, 2)], seed=1, goal=100)
    with Path("runs/going/progress.jsonl").open("a") as log:
        log.write('{"timesteps_total": 100, "episode_rew')
    write("runs/young", [(10, None)], seed=2, goal=100)
    write("runs/zero", [], seed=3, goal=100)
    Path("runs/zero/progress.jsonl").unlink()
    comparison = fl.compare("runs")
    assert (scores(comparison), comparison.groups["runs"].left_out) == ({"runs": (1, 2)}, 2)
    assert note(comparison, "Unfinished").endswith("runs/going, runs/young and runs/zero.")
    assert note(comparison, "Left out").endswith("runs/young and runs/zero.")
    assert "2 of 4" in str(comparison)


@pytest.mark.parametrize("bad", [None, math.nan, math.inf])
@pytest.mark.parametrize(("mode", "worst"), [("max", 1), ("min", 90)])
def test_a_diverged_run_is_the_worst_and_cuts_no_other(bad, mode, worst):
    lost, never = results([(10, 90), (20, bad)]), results([(100, bad)])
    gap = results([(10, 1), (20, bad), (100, worst)])
    comparison = fl.compare({"lost": [lost, never], "gap": gap}, mode=mode)
    assert scores(comparison) == {"lost": (worst, worst), "gap": (worst,)}
    assert (comparison.budget, comparison.groups["lost"].diverged) == (100, 2)
    assert comparison.improvement["gap", "lost"].probability == 1
    assert note(comparison, "Diverged").endswith("run 1 of lost and run 2 of lost.")


def test_what_a_score_hides_is_said():
    late = results([(100, 5), (200, None)])
    frozen = [{STEPS: 100, RETURN: 4, "learner": {"p": {"total_loss": math.nan}}}]
    resumed = results([(50, 1), (150, 9), (100, 3)])
    comparison = fl.compare({"late": late, "frozen": frozen, "resumed": resumed})
    assert scores(comparison) == {"late": (5,), "frozen": (4,), "resumed": (3,)}
    assert note(comparison, "Diverged later").endswith(": late.")
    assert note(comparison, "loss that is not finite").endswith(": frozen.")
    assert note(comparison, "goes back").endswith(": resumed.")


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_log_may_have_any_line_ending(newline):
    lines = map(json.dumps, results([(1, 1), (2, 5)]))
    Path("log.jsonl").write_bytes(newline.join(lines).encode("utf-8-sig"))
    assert scores(fl.compare("log.jsonl")) == {"log": (5,)}


# Showing it


def test_names_stay_text_and_the_page_needs_nothing_else():
    evil = '</title><script>alert(1)</script>"[red]$x$\x1b[2J\n\u202e\udc80'
    shown = r'</title><script>alert(1)</script>"[red]$x$\x1b[2J\n\u202e\udc80'
    for name, value in (("a", evil), ("b", 0)):
        write(name, [], env=evil, **{evil: value})
        Path(name, "progress.jsonl").write_text(json.dumps({evil: 1, evil + "y": 2}))
    comparison = fl.compare({evil: "a", "b": "b"}, "page.html", metric=evil + "y", x=evil)
    assert shown in str(comparison)
    assert str(comparison).replace("\n", "").isprintable()
    for html in (Path("page.html").read_text(), comparison._repr_html_()):
        page = Page(html)
        assert page.text.count(shown) >= 8
        assert not {"script", "link", "img"} & page.tags and not {"src", "href"} & page.attributes
        assert not re.search(r"url\(|@import|https?:", html)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"runs": "."}, "no progress.jsonl in ."),
        ({"runs": {"a": []}}, "no results under the label 'a'"),
        ({"runs": results([(1, None)])}, "No result of results has a number"),
        ({"runs": results([(1, "7")])}, "is '7', which is not a number"),
        ({"metric": "episode_reward_men"}, "Did you mean 'episode_reward_mean'"),
        ({"mode": "best"}, "mode must be"),
        ({"out": "progress.jsonl"}, "must end in .html"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(fl.ConfigError, match=message):
        fl.compare(**{"runs": ending_at(1)} | arguments)


def test_the_command_prints_and_writes_with_numpy_alone():
    write_seeds("a", [10, 20], lr=0.1)
    write_seeds("b", [30], lr=0.2)
    program = (
        "import sys; sys.modules.update(torch=None, scipy=None, matplotlib=None);"
        "from flowrl.cli.main import main; sys.exit(main('compare b a --mode min'.split()))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.startswith(
        "episode_reward_mean on E-v0 after 100 env steps; lower is better.\n\n"
        "Group  runs    IQM    95% interval   mean  median\n"
        "a         2  15.00  [10.00, 20.00]  15.00   15.00\n"
        "b         1  30.00            none  30.00   30.00\n"
    )
    assert printed.endswith("Wrote comparison.html\n")
    assert "[10.00, 20.00]" in Page(Path("comparison.html").read_text()).text
