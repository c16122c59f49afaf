"""Outlines, pictures and profiles of plans that really train."""

import re
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import gymnasium
import pytest

import flowrl as fl
from flowrl.flow.inspection import profiling, stopwatch

SMALL = {"model": {"fcnet_hiddens": [8]}, "compile": False}


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("PPO", ["ConcatBatches(min_batch_size=2048)", "writes weights to [workers]"]),
        ("A3C", ["on the workers: sample → for_each(ComputeGradients)", "update_all=False"]),
        ("DQN", ["weight 1, output dropped", "writes priorities to [buffer]"]),
        ("APPO", ["CircularBuffer(8 batches × 2 uses)", "reads [queue 1], writes [queue 2]"]),
        ("ApexDQN", ["2 × ReplayActor", "for_each(ComputePriorities)", "mode='async'"]),
    ],
)
def test_an_algorithms_plan_shows_its_settings_and_loops(name, phrases):
    with getattr(fl, name).unstarted("CartPole-v1", **SMALL) as algorithm:
        algorithm.plan.check()
        outline, picture = algorithm.plan.describe(), algorithm.plan.draw()
    assert [phrase for phrase in phrases if phrase not in outline] == []
    drawn = " ".join(ElementTree.fromstring(picture).itertext())
    operators = re.findall(r"(?:for_each|combine)[ (](\w+)", outline)
    assert operators and [operator for operator in operators if operator not in drawn] == []


@pytest.fixture
def slow(monkeypatch):
    """An operator that puts the profiler's clock forward by a minute, and so need not sleep."""
    calls = []
    clock = SimpleNamespace(perf_counter=lambda: time.perf_counter() + 60 * len(calls))
    for module in (profiling, stopwatch):
        monkeypatch.setattr(module, "time", clock)

    def slow(item):
        calls.append(None)
        return item

    return slow


@pytest.mark.parametrize("place", ["workers", "store", "replay", "trained", "results"])
def test_a_slow_operator_is_found_wherever_it_is_put(real_workers, slow, place):
    def at(name, stream):
        return stream.for_each(slow) if name == place else stream

    workers, buffer = real_workers(fl.DQNPolicy, num_workers=2), fl.ReplayBuffer(100)
    rollouts = at("workers", fl.ParallelRollouts(workers, mode="raw")).gather_sync()
    store = at("store", rollouts).for_each(fl.StoreToReplay(local_buffer=buffer))
    train = at("replay", fl.Replay(local_buffer=buffer)).for_each(fl.TrainOneStep(workers))
    both = fl.Concurrently([store, at("trained", train)], output_indexes=[1])
    rows = at("results", fl.StandardMetricsReporting(both, workers)).profile(2)
    assert (rows[0].name, rows[0].calls) == ("slow", 2)
    assert (rows[0].where == "on the workers") == (place == "workers")
    assert rows.bottleneck.startswith("The bottleneck is slow, which takes ")


@pytest.mark.parametrize("place", ["workers", "driver"])
def test_a_learner_that_never_rests_does_not_hide_a_slow_operator(real_workers, slow, place):
    workers = real_workers(fl.DQNPolicy)
    learner = fl.LearnerThread(workers)
    learner.work_seconds = lambda: {"learn": stopwatch.time.perf_counter()}
    raw = fl.ParallelRollouts(workers, mode="raw")
    on_workers, on_driver = raw.for_each(slow).gather_async(), raw.gather_async().for_each(slow)
    feed = (on_workers if place == "workers" else on_driver).for_each(fl.Enqueue(learner.inqueue))
    with fl.Concurrently([feed, fl.Dequeue(learner.outqueue)], mode="async") as plan:
        rows = plan.profile(4)
    assert rows.bottleneck.startswith("The bottleneck is slow") and "LearnerThread" in str(rows)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_the_time_of_a_slow_env_is_the_envs_and_not_the_policys(num_workers):
    def make_env():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformReward(env, lambda reward: time.sleep(0.05) or reward)

    sizes = {"num_workers": num_workers, "rollout_fragment_length": 4}
    with fl.WorkerSet(make_env, fl.PPOPolicy, policy_config=SMALL, **sizes) as workers:
        rows = fl.ParallelRollouts(workers).profile(2)
    ((_, seconds),) = rows.work
    assert seconds["env"] >= 0.4 > seconds["policy"] > 0
    assert re.fullmatch(r"The bottleneck is sampling: .* in the env\.", rows.bottleneck)
