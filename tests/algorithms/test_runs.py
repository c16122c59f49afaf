import csv
import errno
import json
import math
import os
import shutil
import signal

import numpy as np
import pytest

import flowrl as fl
from flowrl.training import run as run_module
from flowrl.training.folders import fresh_folder
from flowrl.training.run_folder import RunFolder
from flowrl.training.stopping import StopRule

SMALL = {"model": {"fcnet_hiddens": [8]}, "train_batch_size": 32, "num_sgd_iter": 1, "seed": 0}


@pytest.fixture
def ppo():
    """Makes small algorithms, or loads one, and stops them all afterwards."""
    made = []

    def make(checkpoint=None, **settings):
        if checkpoint:
            made.append(fl.load(checkpoint, **settings))
        else:
            made.append(fl.PPO("CartPole-v1", **SMALL | settings))
        return made[-1]

    yield make
    for algo in made:
        algo.stop()


def until(iteration):
    return {"training_iteration": iteration}


def logged(folder):
    """The iterations in the two logs, which must agree."""
    lines = (folder / "progress.jsonl").read_text().splitlines()
    results = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    iterations = [result["training_iteration"] for result in results]
    with (folder / "progress.csv").open(newline="") as file:
        assert [int(row["training_iteration"]) for row in csv.DictReader(file)] == iterations
    return iterations


def checkpoints(folder):
    return [int(path.name[-6:]) for path in sorted(folder.glob("checkpoint_*"))]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rewarded(*rewards):
    def on_train_result(result):
        result["episode_reward_mean"] = rewards[result["training_iteration"] - 1]

    return {"on_train_result": on_train_result}


# Stopping


@pytest.mark.parametrize(
    "stop",
    [
        {"timesteps_total": 96, "episode_reward_mean": 475},
        {"timesteps_total": "9e1"},
        {"counters.num_steps_trained": 0.9e2},
        {"evaluation/episode_reward_mean": 1},
        {"evaluation.episodes_total": 1},
        lambda result: result["timesteps_total"] > 64,
    ],
)
def test_any_key_or_a_function_stops_it(ppo, stop):
    result = ppo(evaluation_interval=3, evaluation_duration=1).run(stop, progress=False)
    assert result["training_iteration"] == 3


def test_nan_is_never_reached_and_keys_may_hold_separators():
    rule = StopRule({"episode_reward_mean": -1e9, "custom_metrics.a.b/c": 2})
    assert not rule.is_met({"episode_reward_mean": math.nan, "custom_metrics": {"a.b/c": 1}})
    assert rule.is_met({"episode_reward_mean": math.nan, "custom_metrics": {"a.b/c": np.int8(2)}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stop": {"timestep_total": 1}}, "Did you mean 'timesteps_total'"),
        ({"stop": {"evaluation/episode_reward_mean": 1}}, "needs evaluation_interval"),
        ({"stop": {"counters": 1}}, "needs a number"),
        ({"stop": {"timesteps_total": "many"}}, "finite number, not 'many'"),
        ({"stop": {"timesteps_total": math.nan}}, "finite number"),
        ({"stop": 1000}, "stop must be a dict"),
        ({"checkpoint_every": 0}, "checkpoint_every"),
        ({"checkpoint_every": 1, "out": None}, "needs out="),
        ({"keep_checkpoints": 0}, "keep_checkpoints"),
        ({"loggers": [fl.CSVLogger]}, "A logger is an object"),
        ({"out": 3}, "as a path"),
    ],
)
def test_bad_arguments_are_refused_before_training(ppo, tmp_path, arguments, message):
    algo = ppo()
    with pytest.raises(fl.ConfigError, match=message):
        algo.run(**{"stop": until(1), "out": tmp_path / "run"} | arguments)
    assert algo.workers.sampling.steps_sampled == 0
    assert not (tmp_path / "run").exists()


def test_keys_that_only_a_result_can_show_are_checked_then(ppo):
    with pytest.raises(fl.ConfigError, match="Did you mean 'learner/default_policy/entropy'"):
        ppo().run({"learner/default_policy/entropi": 1}, progress=False)
    algo = ppo(callbacks={"on_train_result": lambda result: result.update(score=5)})
    assert algo.run({"score": 5}, progress=False)["training_iteration"] == 1
    with pytest.raises(fl.ConfigError, match="Did you mean 'score'"):
        algo.run({"scores": 5}, progress=False)


def test_a_near_miss_of_a_key_that_might_still_come_warns(ppo):
    with pytest.warns(fl.FlowWarning, match="Did you mean 'counters/num_steps_trained'") as told:
        ppo().run({"counters/num_step_trained": 1} | until(3), progress=False)
    assert len(told) == 1


# The folder


def test_a_run_leaves_its_results_options_and_last_state(ppo, tmp_path):
    algo, seen = ppo(), []
    result = algo.run({"timesteps_total": 1e2}, out=tmp_path, loggers=[seen.append], progress=False)
    assert logged(tmp_path) == [one["training_iteration"] for one in seen] == [1, 2, 3, 4]
    assert seen[-1] is result
    options = RunFolder(tmp_path).options()
    assert (options["algorithm"], options["env"]) == ("PPO", "CartPole-v1")
    assert (options["stop"], options["keep_checkpoints"]) == ({"timesteps_total": 100}, 3)
    assert checkpoints(tmp_path) == [4]
    np.testing.assert_equal(ppo(tmp_path).get_weights(), algo.get_weights())


def test_it_keeps_the_last_checkpoints_and_the_best(ppo, tmp_path):
    code = {"callbacks": rewarded(math.nan, 9, 3, 4, 5, 6, 7)}
    options = {"out": tmp_path, "checkpoint_every": 1, "keep_checkpoints": 2, "progress": False}
    ppo(**code).run(until(5), **options)
    assert checkpoints(tmp_path) == [2, 4, 5]
    ppo(tmp_path, **code).run(until(7), **options)
    assert checkpoints(tmp_path) == [2, 6, 7]
    assert RunFolder(tmp_path).best_checkpoint() == tmp_path / "checkpoint_000002"
    assert RunFolder(tmp_path).latest_checkpoint() == tmp_path / "checkpoint_000007"


def test_by_default_it_saves_by_the_clock(ppo, tmp_path, monkeypatch):
    monkeypatch.setattr(run_module, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    ppo().run(until(3), out=tmp_path, progress=False)
    assert checkpoints(tmp_path) == [1, 2, 3]


def test_a_resumed_run_that_has_met_its_stop_trains_no_more(ppo, tmp_path):
    result = ppo().run(until(2), out=tmp_path, progress=False)
    assert ppo(tmp_path).run(until(2), out=tmp_path) == result
    assert logged(tmp_path) == [1, 2]


def test_resuming_after_a_kill_repeats_no_iteration(ppo, tmp_path):
    whole = ppo()
    whole.run(until(5), out=tmp_path / "run", checkpoint_every=2, progress=False)
    folder = shutil.move(tmp_path / "run", tmp_path / "moved é")
    (folder / "checkpoint_000005" / "flowrl-checkpoint.json").unlink()
    with (folder / "progress.jsonl").open("a") as log:
        log.write('{"training_iter')
    resumed = ppo(folder)
    assert resumed.iteration == 4
    resumed.run(until(6), out=folder, progress=False)
    assert (logged(folder), checkpoints(folder)) == ([1, 2, 3, 4, 5, 6], [2, 4, 6])
    whole.train()
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())


def test_going_on_from_an_earlier_checkpoint_sets_later_ones_aside(ppo, tmp_path):
    ppo().run(until(3), out=tmp_path, checkpoint_every=1, progress=False)
    ppo(tmp_path / "checkpoint_000001").run(until(2), out=tmp_path, progress=False)
    assert logged(tmp_path) == checkpoints(tmp_path) == [1, 2]
    assert checkpoints(tmp_path / "superseded") == [2, 3]
    assert (tmp_path / "superseded" / "progress.jsonl").read_text().count("\n") == 3


def test_a_save_into_the_run_folder_is_loaded_only_while_it_is_the_latest(ppo, tmp_path):
    algo = ppo()
    algo.run(until(1), out=tmp_path, progress=False)
    algo.train()
    algo.save(tmp_path)
    assert ppo(tmp_path).iteration == 2
    algo.run(until(3), out=tmp_path, progress=False)
    assert ppo(tmp_path).iteration == 3


def test_a_run_never_overwrites_another(ppo, tmp_path):
    ppo().run(until(1), out=tmp_path / "a", progress=False)
    ppo().run(until(1), out=tmp_path / "b", progress=False)
    before = contents(tmp_path)
    for other in (ppo(), ppo(tmp_path / "b")):
        with pytest.raises(fl.ConfigError, match="already holds another run"):
            other.run(until(2), out=tmp_path / "a")
    assert contents(tmp_path) == before


def test_the_folder_of_a_run_that_failed_before_any_result_is_free(ppo, tmp_path):
    with pytest.raises(ZeroDivisionError):
        ppo(callbacks={"on_train_result": lambda: 1 / 0}).run(out=tmp_path, progress=False)
    ppo().run(until(1), out=tmp_path, progress=False)
    assert logged(tmp_path) == [1]


def test_a_file_of_someone_elses_is_not_overwritten(ppo, tmp_path):
    (tmp_path / "run.json").write_text('{"id": 7}')
    with pytest.raises(fl.ConfigError, match=r"Choose another folder\.$"):
        ppo().run(until(1), out=tmp_path)
    assert (tmp_path / "run.json").read_text() == '{"id": 7}'


def test_a_full_disk_ends_the_run_and_leaves_its_last_checkpoint(ppo, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    options = {"out": tmp_path, "keep_checkpoints": 1, "progress": False}
    ppo().run(until(1), **options)
    with monkeypatch.context() as patch, pytest.raises(fl.CheckpointError, match="No space left"):
        patch.setattr(os, "fsync", full)
        ppo(tmp_path).run(until(2), **options)
    resumed = ppo(tmp_path)
    assert resumed.iteration == 1
    resumed.run(until(2), **options)
    assert logged(tmp_path) == [1, 2]


def test_two_runs_cannot_write_to_one_folder_at_once(ppo, tmp_path):
    def intrude(result):
        with pytest.raises(fl.ConfigError, match="right now"):
            ppo(tmp_path).run(until(9), out=tmp_path)

    algo = ppo()
    algo.run(until(1), out=tmp_path, progress=False)
    algo.run(until(2), out=tmp_path, loggers=[intrude], progress=False)
    assert logged(tmp_path) == [1, 2]


def test_a_folder_that_cannot_be_used_is_named(ppo, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(fl.ConfigError, match="Cannot write to the folder"):
        ppo().run(until(1), out=tmp_path / "file")
    with pytest.raises(fl.CheckpointError, match="no run in"):
        RunFolder(tmp_path).options()
    (tmp_path / "run.json").write_text("{")
    with pytest.raises(fl.CheckpointError, match="damaged"):
        RunFolder(tmp_path).options()
    with pytest.raises(fl.CheckpointError, match="no checkpoint in the run folder"):
        fl.load(tmp_path)


def test_fresh_folders_are_new_and_inside_their_parent(tmp_path):
    made = [fresh_folder(tmp_path / "runs", "ppo-ALE/Pong-v5") for _ in range(2)]
    assert made == [tmp_path / "runs" / name for name in ("ppo-ALE_Pong-v5", "ppo-ALE_Pong-v5_2")]


# Ctrl-C


def ctrl_c_at(call):
    calls = []

    def press(**arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGINT)

    return press


def test_ctrl_c_saves_and_both_the_algorithm_and_its_checkpoint_go_on(ppo, tmp_path):
    algo = ppo(callbacks={"on_episode_step": ctrl_c_at(80)})
    with pytest.raises(KeyboardInterrupt), pytest.warns(fl.FlowWarning, match="open episodes"):
        algo.run(out=tmp_path, progress=False)
    assert logged(tmp_path) == list(range(1, algo.iteration + 1))
    assert checkpoints(tmp_path) == [algo.iteration] == [2]
    assert algo.train()["training_iteration"] == 3
    ppo(tmp_path, callbacks=None).run(until(4), out=tmp_path, progress=False)
    assert logged(tmp_path) == [1, 2, 3, 4]


def test_ctrl_c_in_a_callback_or_a_logger_loses_no_result(ppo, tmp_path):
    algo, seen, press = ppo(callbacks={"on_train_result": ctrl_c_at(2)}), [], ctrl_c_at(3)
    loggers = [lambda result: press(), lambda result: seen.append(result["training_iteration"])]
    for so_far in ([1, 2], [1, 2, 3]):
        with pytest.raises(KeyboardInterrupt):
            algo.run(out=tmp_path, loggers=loggers, progress=False)
        assert logged(tmp_path) == seen == so_far


def test_a_result_whose_evaluation_was_interrupted_comes_next(ppo, tmp_path):
    algo = ppo(evaluation_interval=2, evaluation_duration=1)
    algo.evaluate = lambda episodes: os.kill(os.getpid(), signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        algo.run(out=tmp_path, progress=False)
    result = ppo(tmp_path).run(until(2), out=tmp_path, progress=False)
    assert (result["timesteps_total"], result["evaluation"]["episodes_total"]) == (64, 1)
    assert logged(tmp_path) == [1, 2]


def test_an_infinite_goal_beside_a_finite_one_is_switched_off():
    rule = StopRule({"timesteps_total": 5, "episode_reward_mean": math.inf})
    assert rule.targets == {"timesteps_total": 5}
    with pytest.raises(fl.ConfigError, match="finite number"):
        StopRule({"episode_reward_mean": math.inf})
