"""The best checkpoint, and stopping after no improvement, on scripted scores."""

import json
import math
from pathlib import Path

import pytest

import flowrl as fl
from flowrl.testing import ScriptedEnv

TINY = {"train_batch_size": 6, "num_sgd_iter": 1, "model": {"fcnet_hiddens": [4]}, "compile": False}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(scores, key="score"):
    class Scores(fl.Callbacks):
        def on_train_result(self, *, result, **others):
            value = scores[result["training_iteration"] - 1]
            if key == "score":
                result["custom_metrics"]["score"] = value
            elif "evaluation" in result:
                result["evaluation"]["episode_reward_mean"] = value

    return Scores


def ppo(scores, key="score", **settings):
    return fl.PPO(ScriptedEnv, callbacks=scored(scores, key), seed=0, **TINY, **settings)


def run(algo, iterations, **options):
    options = {"out": "run", "progress": False, "keep_checkpoints": 1} | options
    return algo.run({"training_iteration": iterations}, **options)["training_iteration"]


def kept():
    return sorted(int(path.name[-6:]) for path in Path("run").glob("checkpoint_*"))


def test_the_best_evaluation_is_kept_though_no_checkpoint_was_due():
    with ppo([0, 100, 0, 500, 0, 233], "evaluation", evaluation_interval=2) as algo:
        run(algo, 4)
        weights = algo.get_weights()["default_policy"]
        run(algo, 6)
    assert kept() == [4, 6]
    assert fl.best_checkpoint("run") == Path("run/checkpoint_000004")
    best = fl.load_policy(fl.best_checkpoint("run")).policy.get_weights()
    assert all((best[name] == array).all() for name, array in weights.items())


@pytest.mark.parametrize(("mode", "best"), [("max", 4), ("min", 3)])
def test_any_key_in_either_direction_and_never_a_nan(mode, best):
    with ppo([math.nan, 5, 1, 9, 4, math.inf, 6]) as algo:
        run(algo, 7, metric="custom_metrics.score", mode=mode)
    assert kept() == [best, 7]
    assert fl.best_checkpoint("run").name == f"checkpoint_{best:06d}"


def test_a_run_that_goes_on_keeps_its_metric():
    with ppo([5, 1, 7, 8, 9]) as algo:
        run(algo, 3, metric="custom_metrics/score", mode="min")
        run(algo, 5)
        assert kept() == [2, 5]
        run(algo, 5, mode="max")
    assert fl.best_checkpoint("run").name == "checkpoint_000005"


def test_a_folder_with_no_metric_on_record_ranks_by_the_training_return():
    with ppo([9, 1], "evaluation", evaluation_interval=1) as algo:
        run(algo, 2)
    options = json.loads(Path("run/run.json").read_text())
    del options["metric"], options["mode"]
    Path("run/run.json").write_text(json.dumps(options))
    assert fl.best_checkpoint("run").name == "checkpoint_000002"


PLATEAU = [1, 3, 2, 3, 4, math.nan, 4, 1, 2, 9, 9]


@pytest.mark.parametrize(("patience", "last"), [(1, 3), (2, 4), (3, 9), (4, 11)])
def test_patience_counts_scores_since_the_best(patience, last):
    with ppo(PLATEAU) as algo:
        assert run(algo, 11, out=None, metric="custom_metrics/score", patience=patience) == last


def test_patience_counts_evaluations_and_not_results():
    with ppo([0, 5, 0, 4, 0, 3, 0, 9], "evaluation", evaluation_interval=2) as algo:
        assert run(algo, 8, patience=2) == 6


def test_a_resumed_run_stops_where_the_uninterrupted_one_does():
    options = {"metric": "custom_metrics/score", "patience": 3}
    with ppo(PLATEAU) as algo:
        run(algo, 8, **options)
    with fl.load("run", env=ScriptedEnv, callbacks=scored(PLATEAU)) as algo:
        assert run(algo, 11, **options) == run(algo, 11, **options) == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "episode_reward_maen"}, "metric names .* Did you mean 'episode_reward_mean'"),
        ({"metric": "evaluation/episode_len_mean"}, "needs evaluation_interval"),
        ({"metric": "counters"}, "metric needs a number"),
        ({"metric": 3}, "metric is a result's key"),
        ({"mode": "lowest"}, "mode must be"),
        ({"patience": 0}, "patience must be"),
        ({"metric": "episode_len_mean", "out": None}, "need out="),
    ],
)
def test_mistakes_are_refused_before_training(options, message):
    with fl.PPO(ScriptedEnv, **TINY) as algo, pytest.raises(fl.ConfigError, match=message):
        run(algo, 1, **options)
    assert not Path("run").exists()


def test_a_metric_that_never_comes_is_a_warning():
    with ppo([1]) as algo, pytest.warns(fl.FlowWarning, match="No result has had a number"):
        run(algo, 1, metric="custom_metrics/unheard_of")


def test_a_folder_that_is_no_run_has_no_best():
    with pytest.raises(fl.ConfigError, match="is not one"):
        fl.best_checkpoint(".")


def test_a_success_rate_that_is_gone_counts_as_0():
    class OnlyOnce(fl.Callbacks):
        def on_train_result(self, *, result, **others):
            result.update({"success_rate": 1.0} if result["training_iteration"] == 1 else {})

    with fl.PPO(ScriptedEnv, callbacks=OnlyOnce, **TINY) as algo:
        assert run(algo, 8, metric="success_rate", patience=2) == 3


def test_training_on_after_the_schedule_has_reached_0_is_a_warning(recwarn):
    with fl.PPO(ScriptedEnv, lr=[[0, 1e-3], [12, 0]], **TINY) as algo:
        run(algo, 2)
        assert not recwarn
        with pytest.warns(fl.FlowWarning, match="reached 0 at 12 steps"):
            run(algo, 3)
