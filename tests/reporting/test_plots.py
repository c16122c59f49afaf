import json
import math
import sys

import numpy as np
import pytest

import flowrl as fl

pytest.importorskip("matplotlib")


def curve(points):
    return [{"timesteps_total": x, "episode_reward_mean": y} for x, y in points]


@pytest.fixture
def write_run(tmp_path):
    def write(name, points, algorithm="PPO", env="E-v0", **config):
        (folder := tmp_path / name).mkdir()
        (folder / "progress.jsonl").write_text("".join(json.dumps(r) + "\n" for r in curve(points)))
        options = {"algorithm": algorithm, "env": env, "config": config}
        (folder / "run.json").write_text(json.dumps(options))
        return folder

    return write


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def last_line(figure):
    return figure.axes[0].lines[-1].get_xydata().tolist()


def test_seeds_become_a_mean_and_a_band_where_all_of_them_have_results():
    first, second = curve([(0, 0), (10, 10), (20, 20)]), curve([(0, 4), (20, 0), (40, 99)])
    figure = fl.plot({"mine": [first, second]})
    assert legend(figure) == ["mine (2 runs)"]
    assert last_line(figure) == [[0, 2], [10, 6], [20, 10]]
    band = {tuple(point) for point in figure.axes[0].collections[0].get_paths()[0].vertices}
    assert band == {(0, 0), (0, 4), (10, 2), (10, 10), (20, 0), (20, 20)}


def test_runs_that_differ_only_in_seed_are_grouped_and_the_rest_say_how(write_run, tmp_path):
    points = [(1, 1), (2, 2)]
    write_run("a0", points, seed=0, lr=0.1, gamma=0.9)
    write_run("a1", points, seed=1, lr=0.1, gamma=0.9)
    write_run("b", points, seed=0, lr=0.2, gamma=0.9)
    write_run("c", points, algorithm="DQN", seed=0, lr=0.3)
    figure = fl.plot(tmp_path)
    assert legend(figure) == ["PPO, lr=0.1 (2 runs)", "PPO, lr=0.2", "DQN"]
    assert figure.axes[0].get_title("left") == "E-v0"
    other = write_run("d", points, env="F-v0")
    assert legend(fl.plot([tmp_path / "c", other])) == ["DQN on E-v0", "PPO on F-v0"]


@pytest.mark.parametrize("key", ["learner/p/loss", "learner.p.loss"])
def test_any_nested_key_can_be_drawn_and_gaps_are_skipped(key):
    losses = [math.nan, 5, None, 3]
    results = [{"t": t, "learner": {"p": {"loss": loss}}} for t, loss in enumerate(losses)]
    assert last_line(fl.plot(results, x="t", y=key)) == [[1, 5], [3, 3]]
    with pytest.raises(fl.ConfigError, match="There is learner/p/loss"):
        fl.plot(results, x="t", y="loss")


def test_a_run_with_nothing_to_show_is_left_out_with_a_warning(write_run, tmp_path):
    write_run("old", [(1, 7)], seed=0)
    young = write_run("young", [(1, None)], seed=1)
    with pytest.warns(fl.FlowWarning, match="young"):
        assert last_line(fl.plot(tmp_path)) == [[1, 7]]
    with pytest.raises(fl.ConfigError, match="No result of young"):
        fl.plot(young)


def test_a_line_still_being_written_is_ignored_but_a_damaged_one_is_named(write_run):
    log = write_run("run", [(1, 1), (2, 4)]) / "progress.jsonl"
    log.write_text(log.read_text() + '{"timesteps_total": 3, "epi')
    assert last_line(fl.plot(log)) == [[1, 1], [2, 4]]
    log.write_text(log.read_text() + "\n")
    with pytest.raises(fl.ConfigError, match="line 3"):
        fl.plot(log)


def test_labels_stay_text_and_the_file_is_a_picture(tmp_path):
    from matplotlib.image import imread

    label = r"_$\nonsense$ <b>"
    figure = fl.plot({label: curve([(1, 1), (2, 2)])}, tmp_path / "new/é.png")
    assert legend(figure) == [label]
    assert np.ptp(imread(tmp_path / "new/é.png")) == 1
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"runs": []}, "no results"),
        ({"runs": 3}, "A run is a folder"),
        ({"y": "episode_reward_men"}, "Did you mean 'episode_reward_mean'"),
        ({"path": "curves.txt"}, "must end in"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(fl.ConfigError, match=message):
        fl.plot(**{"runs": curve([(1, 1)])} | arguments)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(fl.ConfigError, match="pip install matplotlib"):
        fl.plot(curve([(1, 1)]))
