import functools
import json
import os
import signal
from pathlib import Path

import pytest

import flowrl as fl
from flowrl.experiments import jobs
from flowrl.testing import ScriptedEnv

TINY = {"train_batch_size": 64, "num_sgd_iter": 1, "model": {"fcnet_hiddens": [8]}}


def train(seeds, iterations=2, **options):
    options = {"config": TINY, "backend": "inline", "progress": False, "out": "out"} | options
    stop = options.pop("stop", {"training_iteration": iterations})
    return fl.train_seeds("ppo", options.pop("env", "CartPole-v1"), seeds, stop=stop, **options)


@pytest.fixture
def same_as_alone(flat):
    def check(seed, iterations):
        with fl.PPO("CartPole-v1", seed=seed, **TINY) as alone, fl.load(f"out/seed_{seed}") as run:
            alone.run({"training_iteration": iterations}, progress=False)
            assert run.iteration == iterations and (flat(run) == flat(alone)).all()

    return check


def test_each_seed_is_the_run_that_it_would_be_alone(backend, same_as_alone):
    results = train([3, 1, 2], backend=backend, parallel=2)
    assert {seed: result["timesteps_total"] for seed, result in results.items()} == dict.fromkeys(
        [3, 1, 2], 128
    )
    for seed in results:
        same_as_alone(seed, 2)


def test_it_goes_on_to_a_later_stop_and_further_seeds(same_as_alone, log):
    train([0])
    first = log("out/seed_0")
    train([0, 1], iterations=3)
    assert log("out/seed_0")[:2] == first
    same_as_alone(0, 3)
    same_as_alone(1, 3)


def test_a_run_that_died_before_its_first_checkpoint_starts_over(same_as_alone, log):
    def dying(folder):
        return [lambda result: 1 / (2 - result["training_iteration"])]

    with pytest.raises(fl.WorkerError, match="ZeroDivisionError"):
        train([0], iterations=3, make_loggers=dying)
    assert len(log("out/seed_0")) == 2
    train([0], iterations=3)
    assert [result["training_iteration"] for result in log("out/seed_0")] == [1, 2, 3]
    same_as_alone(0, 3)


def test_ctrl_c_writes_a_checkpoint_to_go_on_from(same_as_alone, monkeypatch):
    monkeypatch.setattr(jobs, "_SLICE_S", 0)

    def interrupting(folder):
        return [lambda result: os.kill(os.getpid(), signal.SIGINT)]

    with pytest.raises(KeyboardInterrupt):
        train([0, 1], iterations=3, make_loggers=interrupting)
    assert [path.name for path in Path("out").glob("*/checkpoint_*")] == ["checkpoint_000001"]
    train([0, 1], iterations=3)
    same_as_alone(0, 3)


def test_a_killed_seed_gets_one_more_try_and_does_not_end_the_others(log, same_as_alone):
    def fatal(folder):
        def logger(result):
            if folder.name == "seed_0":
                os._exit(7)
            if result["training_iteration"] == 2 and not (folder / "killed").exists():
                (folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

        return [logger]

    with (
        pytest.warns(fl.FlowWarning, match="seed_1 goes on from its last checkpoint"),
        pytest.raises(fl.WorkerError, match=r"(?s)seeds failed: 0\..*exit code 7"),
    ):
        train([0, 1], backend="multiprocess", parallel=2, make_loggers=fatal, checkpoint_every=1)
    same_as_alone(1, 2)
    assert [path.parent.name for path in Path("out").glob("*/error.txt")] == ["seed_0"]


@pytest.mark.parametrize("seeds", [[0], [5]])
def test_other_settings_never_go_on_in_the_folder(seeds, log):
    train([0])
    with pytest.raises(fl.ConfigError, match=r"lr was 0.0003 and is now 0.01"):
        train(seeds, iterations=3, config=TINY | {"lr": 0.01})
    assert len(log("out/seed_0")) == 2 and not Path("out/seed_5").exists()


def test_the_best_checkpoint_is_that_of_the_best_seed(log):
    train(range(3), metric="episode_len_mean", mode="min")
    _, seed = min((r["episode_len_mean"], s) for s in range(3) for r in log(f"out/seed_{s}"))
    assert fl.best_checkpoint("out").parent == Path(f"out/seed_{seed}")


def test_one_run_and_many_keep_out_of_each_others_folders():
    train([0])
    with fl.PPO("CartPole-v1", **TINY) as algo:
        with pytest.raises(fl.ConfigError, match="already holds"):
            algo.run({"training_iteration": 1}, out="out")
        algo.run({"training_iteration": 1}, out="one", progress=False)
    with pytest.raises(fl.ConfigError, match="already holds a run"):
        train([0], out="one")


def test_a_warning_of_every_run_is_given_once():
    config = {"min_time_s_per_reporting": 0, "min_sample_timesteps_per_reporting": 4}
    with pytest.warns(fl.FlowWarning, match="leave out the replay buffer") as caught:
        stop = {"training_iteration": 1}
        fl.train_seeds(
            fl.DQN, "CartPole-v1", [0, 1], stop=stop, out="o", config=config, backend="inline"
        )
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("seeds", "options", "message"),
    [
        (5, {}, "seeds is a list"),
        ([], {}, "empty"),
        ([1, 1], {}, "given twice"),
        ([-1], {}, "A seed must be"),
        ([0], {"stop": None}, "need a stop"),
        ([0], {"stop": {"timestep_total": 1}}, "Did you mean 'timesteps_total'"),
        ([0], {"config": {"seed": 1}}, "each run gets its own"),
        ([0], {"config": {"lrr": 1}}, "Did you mean 'lr'"),
        ([0], {"lr": 1}, "go in config"),
        ([0], {"parallel": 0}, "parallel must be"),
        ([0], {"env": "CartPol-v1"}, "CartPole-v1"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(seeds, options, message):
    with pytest.raises(fl.ConfigError, match=message):
        train(seeds, **options)
    assert not Path("out").exists()


def test_compare_scores_a_seed_that_diverged_as_the_worst():
    def diverging(folder):
        def logger(result):
            if folder.name == "seed_1":
                raise fl.DataError("The loss is NaN.")

        return [logger]

    with pytest.raises(fl.WorkerError, match="The loss is NaN"):
        train([0, 1], make_loggers=diverging)
    comparison = fl.compare("out")
    assert (comparison.budget, comparison.groups["out"].diverged) == (128, 1)
    train([0, 1])
    assert fl.compare("out").groups["out"].diverged == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": functools.partial(ScriptedEnv, rewards=[2])}, "env was"),
        ({"config": TINY | {"callbacks": fl.Callbacks}}, "callbacks was None"),
        ({"metric": "episode_reward_max"}, "metric was 'episode_len_mean'"),
        ({"mode": "max"}, "mode was 'min'"),
    ],
)
def test_further_seeds_have_the_same_code_and_metric(change, message):
    env = functools.partial(ScriptedEnv, rewards=[1])
    train([0], 1, env=env, metric="episode_len_mean", mode="min")
    with pytest.raises(fl.ConfigError, match=message):
        train([1], 1, **{"env": env} | change)
    train([1], 1, env=env)
    options = json.loads(Path("out/seed_1/run.json").read_text())
    assert (options["metric"], options["mode"]) == ("episode_len_mean", "min")
