"""Outlines, pictures and profiles of plans that really train."""

import re
import time
from xml.etree import ElementTree

import gymnasium
import pytest

import flowrl as fl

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


class Slow:
    """Takes twenty times as long as all else that a pull of the plan does, however busy the machine."""

    def __init__(self, plan_for):
        with plan_for(lambda item: item) as plan:
            next(plan)
            self.seconds = max(20 * plan.profile(2).elapsed_s / 2, 0.05)

    def __call__(self, item):
        time.sleep(self.seconds)
        return item


@pytest.fixture(scope="module")
def workers():
    sizes = {"num_workers": 2, "rollout_fragment_length": 2}
    with fl.WorkerSet("CartPole-v1", fl.DQNPolicy, policy_config=SMALL, **sizes) as workers:
        yield workers


@pytest.mark.parametrize("place", ["workers", "store", "replay", "trained", "results"])
def test_a_slow_operator_is_found_wherever_it_is_put(workers, place):
    def plan_for(operator):
        def at(name, stream):
            return stream.for_each(operator) if name == place else stream

        buffer = fl.ReplayBuffer(100, replay_batch_size=4)
        rollouts = at("workers", fl.ParallelRollouts(workers, mode="raw")).gather_sync()
        store = at("store", rollouts).for_each(fl.StoreToReplay(local_buffer=buffer))
        train = at("replay", fl.Replay(local_buffer=buffer)).for_each(fl.TrainOneStep(workers))
        branches = [store, at("trained", train)]
        both = fl.Concurrently(branches, output_indexes=[1], round_robin_weights=[2, 1])
        return at("results", fl.StandardMetricsReporting(both, workers))

    with plan_for(Slow(plan_for)) as plan:
        rows = plan.profile(2)
    assert rows[0].name == "Slow" and rows.bottleneck.startswith("The bottleneck is Slow")
    assert (rows[0].where == "on the workers") == (place == "workers")


def test_a_learner_that_never_rests_does_not_hide_a_slow_step_on_the_workers(workers):
    def slow(batch):
        time.sleep(0.3)
        return batch

    buffer, learner = fl.ReplayBuffer(100, replay_batch_size=4), fl.LearnerThread(workers)
    buffer.add(fl.synchronous_parallel_sample(workers))
    rollouts = fl.ParallelRollouts(workers, mode="raw").for_each(slow).gather_async()
    replay = fl.Replay(local_buffer=buffer).for_each(fl.Enqueue(learner.inqueue))
    branches = [rollouts, replay, fl.Dequeue(learner.outqueue)]
    with fl.Concurrently(branches, mode="async", output_indexes=[0]) as plan:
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
