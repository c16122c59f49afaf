"""The search, on an algorithm whose score is a known function of its settings."""

import json
import math
import os
import signal
from pathlib import Path

import pytest

import flowrl as fl
from flowrl.cli.experiment import read_experiment
from flowrl.experiments.default_spaces import SPACES, default_space
from flowrl.experiments.experiment_file import experiment_text
from flowrl.experiments.space import parse_space, with_values
from flowrl.experiments.trials import Search
from flowrl.testing import ScriptedEnv
from flowrl.training.registry import ALGORITHMS, algorithm_class

pytest.importorskip("optuna")

TINY = {"train_batch_size": 3, "num_sgd_iter": 1, "model": {"fcnet_hiddens": [2]}, "compile": False}
GAMMA = {"gamma": {"low": 0, "high": 1}}


def tune(score, **options):
    class Scores(fl.Callbacks):
        def on_train_result(self, *, result, algorithm, **others):
            result["score"] = score(algorithm.config, result["training_iteration"])

    defaults = {"stop": {"training_iteration": 1}, "out": "out", "search": GAMMA, "metric": "score"}
    defaults |= {"trials": 3, "confirm": 1, "confirm_seeds": 1, "backend": "inline"}
    config = TINY | {"callbacks": Scores} | options.pop("config", {})
    return fl.tune(fl.PPO, ScriptedEnv, config=config, **defaults | options)


def test_the_search_closes_in_on_the_optimum():
    search = Search(parse_space(GAMMA, fl.PPO.Config, {}), "min", 0, [])
    for _ in range(40):
        trial = search.propose()
        trial.state, trial.score = "complete", abs(trial.settings["gamma"] - 0.3)
        search.end(trial)
    scores = [trial.score for trial in search.trials]
    assert min(scores) < 0.01 and sorted(scores[-15:])[7] < sorted(scores[:10])[5] / 2


def test_a_lucky_trial_loses_on_new_seeds(capsys):
    def score(config, iteration):
        is_lucky = config.gamma == 0.1 and config.seed >= 100_000
        return 10 if is_lucky else -abs(config.gamma - 0.5)

    study = tune(score, search={"gamma": [0.1, 0.5]}, trials=6, confirm=2, confirm_seeds=2)
    assert max(study.trials, key=lambda trial: trial.score).settings == {"gamma": 0.1}
    assert study.config["gamma"] == 0.5 and study.scores[study.winner] == [0, 0]
    assert sorted(study.scores.values()) == [[-0.49] * 2, [-0.4] * 2, [0] * 2]
    assert f"The winner is {study.winner}" in capsys.readouterr().out
    assert fl.best_checkpoint("out").parts[:3] == ("out", "confirm", study.winner)

    def seeds(pattern):
        return {json.loads(p.read_text())["config"]["seed"] for p in Path("out").glob(pattern)}

    searched, confirmed = seeds("trials/*/run.json"), seeds("confirm/*/*/run.json")
    assert (len(searched), len(confirmed), searched & confirmed) == (6, 2, set())


@pytest.mark.parametrize(("mode", "is_baseline"), [("max", True), ("min", False)])
def test_the_baseline_wins_if_nothing_beats_it(mode, is_baseline):
    study = tune(lambda config, _: config.gamma, config={"gamma": 1.0}, trials=2, mode=mode)
    assert (study.winner == "baseline") == is_baseline


@pytest.mark.parametrize("pruning", [True, False])
def test_a_trial_that_falls_behind_is_pruned_at_the_second_milestone(pruning, log):
    def score(config, iteration):
        return -1 if config.seed == 100_006 else iteration

    study = tune(score, stop={"training_iteration": 5}, trials=6, pruning=pruning)
    assert [trial.state for trial in study.trials[:5]] == ["complete"] * 5
    assert study.trials[5].state == ("pruned" if pruning else "complete")
    assert len(log("out/trials/trial_5")) == (2 if pruning else 5)


def test_trials_that_raise_or_diverge_are_recorded_and_the_search_goes_on():
    def score(config, iteration):
        return {100_001: lambda: 1 / 0, 100_002: lambda: math.nan}.get(config.seed, lambda: 1)()

    study = tune(score)
    record = json.loads(Path("out/study.json").read_text())["record"]
    assert [(trial["state"], trial["error"]) for trial in record] == [
        ("failed", "ZeroDivisionError: division by zero"),
        ("failed", "It ended with no score."),
        ("complete", None),
    ]
    assert list(study.scores) == ["baseline", "trial_2"]


def test_a_finalist_that_fails_on_one_new_seed_ranks_last():
    def score(config, iteration):
        return 0 if config.gamma == 0.99 else math.nan if config.seed == 1000 else 5

    assert tune(score, trials=1, confirm_seeds=2).winner == "baseline"


def test_with_no_complete_trial_the_error_gives_a_cause():
    with pytest.raises(fl.WorkerError, match=r"Every trial failed.*ZeroDivisionError"):
        tune(lambda config, _: 1 / 0, trials=2)
    assert "test_tuning.py" in Path("out/trials/trial_0/error.txt").read_text()
    assert [trial.state for trial in tune(lambda config, _: 1, trials=2).trials] == ["complete"] * 2


def test_the_winners_file_keeps_the_metric_and_can_evaluate_it():
    study = tune(lambda config, _: 1, trials=1, metric="evaluation/episode_len_mean", mode="min")
    experiment = read_experiment(study.file)
    assert (experiment.metric, experiment.mode) == ("evaluation/episode_len_mean", "min")
    assert experiment.config["evaluation_interval"] == 1
    assert "cannot name some of its code" in study.file.read_text()


def test_a_run_far_over_its_budget_is_a_warning():
    with pytest.warns(fl.FlowWarning, match="took 3 steps for a budget of 2"):
        tune(lambda config, _: 1, trials=1, stop={"timesteps_total": 2})


def test_a_game_is_scored_only_against_an_opponent():
    task = {"stop": {"timesteps_total": 16}, "out": "out", "search": GAMMA, "backend": "inline"}
    config = {"train_batch_size": 16, "rollout_fragment_length": 16, "num_sgd_iter": 1}
    config |= {
        "mcts_config": {"num_simulations": 2},
        "replay_buffer_config": {"learning_starts": 1},
    }
    with pytest.raises(fl.ConfigError, match="Name an opponent"):
        fl.tune("alphazero", "flowrl/TicTacToe-v0", config=config, **task)
    config["evaluation_config"] = {"opponent": "random"}
    fl.tune("alphazero", "flowrl/TicTacToe-v0", config=config, trials=1, confirm_seeds=1, **task)
    assert "wins" in Path("out/trials/trial_0/progress.jsonl").read_text()


def test_the_default_space_has_no_choice_that_clashes():
    base = {"model": {"use_lstm": True}, "exploration_config": {"type": "SoftQ"}}
    space = default_space(fl.DQN, base, base, {})
    assert SPACES["dqn"].keys() - space.keys() == {"n_step", "exploration_config.final_epsilon"}


def test_an_interrupted_study_becomes_the_uninterrupted_one():
    interrupt_at = {(100_003, 2), (100_011, 1), (1000, 1)}

    def score(config, iteration):
        if (place := (config.seed, iteration)) in interrupt_at:
            interrupt_at.remove(place)
            os.kill(os.getpid(), signal.SIGINT)
        return -abs(config.gamma - 0.3)

    options = {"stop": {"training_iteration": 3}, "trials": 12}
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            tune(score, **options)
    resumed, whole = tune(score, **options), tune(score, out="whole", **options)
    assert [(t.settings, t.score) for t in resumed.trials] == [
        (t.settings, t.score) for t in whole.trials
    ]
    assert (resumed.winner, resumed.scores) == (whole.winner, whole.scores)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"search": {"gamma": {"low": 0, "high": 0.5}}}, "search.gamma.high was 1.0"),
        ({"stop": {"training_iteration": 2}}, "stop.training_iteration was 1"),
        ({"config": {"lr": 0.1}}, "lr was None and is now 0.1"),
        ({"mode": "min"}, "mode was 'max'"),
    ],
)
def test_a_study_goes_on_only_as_it_began(change, message):
    tune(lambda config, _: 1, trials=1)
    with pytest.raises(fl.ConfigError, match=message):
        tune(lambda config, _: 1, trials=2, **change)


def test_by_default_the_score_is_an_evaluation_at_each_fifth(log):
    stop, config = {"timesteps_total": 30}, TINY | {"evaluation_duration": 1}
    options = {"trials": 1, "confirm_seeds": 1, "backend": "inline"}
    study = fl.tune(
        "ppo", ScriptedEnv, stop=stop, out="out", config=config, search=GAMMA, **options
    )
    evaluated = [r["timesteps_total"] for r in log("out/trials/trial_0") if "evaluation" in r]
    assert evaluated == [6, 12, 18, 24, 30] and study.trials[0].score == 3


def space_of(search, algorithm=fl.PPO):
    return parse_space(search, algorithm.Config, {})


def test_a_range_is_whole_or_not_as_its_setting_is():
    span = {"low": 1, "high": 3}
    space = space_of({"num_sgd_iter": span, "vf_loss_coeff": span, "env_config": {"size": span}})
    assert {path: entry.is_whole for path, entry in space.items()} == {
        "num_sgd_iter": True,
        "vf_loss_coeff": False,
        "env_config.size": True,
    }


def test_rounding_keeps_a_narrow_range_apart():
    (entry,) = space_of({"gamma": {"low": 0.999, "high": 0.9999}}).values()
    assert entry.value(0.99912345678) == 0.9991235


def test_a_searched_lr_replaces_the_schedule():
    base = {"lr_schedule": [[0, 1]], "model": {"use_lstm": True}}
    assert with_values(base, {"lr": 0.1, "model.fcnet_hiddens": [4]}) == {
        "lr": 0.1,
        "model": {"use_lstm": True, "fcnet_hiddens": [4]},
    }


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({}, "gives each setting"),
        ({"learning_rate": [1]}, "Did you mean 'lr'"),
        ({"model.fcnet_hidden": [[1]]}, "Did you mean 'fcnet_hiddens'"),
        ({"lr": 0.1}, "must be a list of choices"),
        ({"lr": []}, "must be a list of choices"),
        ({"lr": {"min": 0, "max": 1}}, "takes low, high and log"),
        ({"lr": {"grid_search": [1]}}, "without grid_search"),
        ({"lr": {"low": 1, "high": 1}}, "low below high"),
        ({"lr": {"low": 0, "high": 1, "log": True}}, "low must be above 0"),
        ({"gamma": {"low": 0.9, "high": 2}}, "gamma should be less than or equal to 1"),
        ({"num_sgd_iter": {"low": 1, "high": 2.5}}, "whole number"),
        ({"model.fcnet_hiddens": [64, 64]}, "model.fcnet_hiddens should be"),
        ({"model": {"use_lstm": [True]}, "model.use_lstm": [False]}, "twice"),
        ({"seed": [1, 2]}, "no setting to tune"),
    ],
)
def test_a_wrong_space_is_refused(search, message):
    with pytest.raises(fl.ConfigError, match=message):
        space_of(search)


def test_a_goal_is_no_budget():
    with pytest.raises(fl.ConfigError, match="needs a budget"):
        tune(lambda config, _: 1, stop={"episode_reward_mean": 5})
    assert not Path("out").exists()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_extreme_of_a_default_space_is_a_valid_config(name):
    config = algorithm_class(name).Config
    for path, entry in parse_space(SPACES[name], config, {}).items():
        for value in entry.extremes():
            section, _, key = path.rpartition(".")
            built = config(**with_values({}, {path: value}))
            assert (built[section] if section else built)[key] == value


def test_the_default_space_leaves_out_what_is_set_and_fits_the_budget():
    class Mine(fl.PPO):
        pass

    fixed = {"lr_schedule": [[0, 1]], "gamma": 0.9, "model": {"fcnet_hiddens": [8]}}
    space = default_space(Mine, fixed, fixed, {"timesteps_total": 20_000})
    assert SPACES["ppo"].keys() - space.keys() == {"lr", "gamma", "model.fcnet_hiddens"}
    assert space["train_batch_size"] == [512, 1024]


def test_the_experiment_file_reads_back_as_it_was_meant():
    texts = ["none", "1e5", "010", "on", "a: b", "# c", " x", "é\n", "inf", "", "1_000"]
    config = {"lr": 1e-5, "env_config": {"texts": texts, 3: math.inf, "7": None}}
    entries = {"algorithm": "ppo", "env": "a:B", "config": config}
    Path("best.yaml").write_text(experiment_text(entries, "Two\nlines"), encoding="utf-8")
    experiment = read_experiment(Path("best.yaml"))
    assert (experiment.env, experiment.config) == ("a:B", config)
