"""The operators' contract, through public names only, with and without worker processes."""

import queue
import threading
import time

import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import ScriptedEnv

SAMPLED, TRAINED, POLICY = "num_steps_sampled", "num_steps_trained", "default_policy"
SMALL = {"model": {"fcnet_hiddens": [8]}}


def make(policy, num_workers, env="CartPole-v1"):
    sizes = {"num_workers": num_workers, "rollout_fragment_length": 100}
    return fl.WorkerSet(env, policy, policy_config=SMALL, seed=0, **sizes)


@pytest.fixture(scope="module", params=[0, 2], ids=["local", "two processes"])
def workers(request):
    with make(fl.PPOPolicy, request.param) as workers:
        yield workers


def samplers(workers):
    return workers.remote_workers() or [workers.local_worker()]


def test_the_constants():
    assert (fl.STEPS_SAMPLED_COUNTER, fl.STEPS_TRAINED_COUNTER) == (SAMPLED, TRAINED)
    assert fl.DEFAULT_POLICY_ID == POLICY and fl.StoreToReplayBuffer is fl.StoreToReplay


def test_each_mode_of_rollouts_counts_what_it_delivers(workers):
    per_round = 100 * len(samplers(workers))
    with fl.ParallelRollouts(workers) as joined:
        assert not joined.metrics.counters[SAMPLED]
        assert next(joined).count == joined.shared_metrics.get().counters[SAMPLED] == per_round
    with fl.ParallelRollouts(workers, mode="async", num_async=2) as fragments:
        assert [batch.count for batch in fragments.take(3)] == [100] * 3
        assert fragments.metrics.counters[SAMPLED] == 300
    raw = fl.ParallelRollouts(workers, mode="raw")
    assert isinstance(raw, fl.ParallelIterator)
    with raw.for_each(lambda batch: batch.count).batch_across_shards() as rounds:
        assert next(rounds) == [100] * len(samplers(workers))


def test_concatenating_and_standardizing_episode_ids(workers):
    joined = fl.ParallelRollouts(workers, mode="async").combine(fl.ConcatBatches(1000))
    with joined.for_each(fl.StandardizeFields([fl.SampleBatch.EPS_ID])) as plan:
        batch = next(plan)
    assert batch.count == 1000 and plan.metrics.timers["sample"].count == 1
    assert (batch["eps_id"].mean(), batch["eps_id"].std()) == pytest.approx((0, 1), abs=1e-4)


def test_raw_rollouts_train_and_the_next_one_uses_the_new_weights(workers):
    policy = workers.get_policy()
    train = fl.TrainOneStep(workers, num_sgd_iter=3, sgd_minibatch_size=32)
    with fl.ParallelRollouts(workers).for_each(train) as plan:
        for _ in range(2):
            before = policy.get_weights()
            batch, info = next(plan)
            assert "advantages" not in batch and info[POLICY]["learner_stats"]["policy_lag"] == 0
            assert any((before[name] != now).any() for name, now in policy.get_weights().items())
    assert plan.metrics.counters[SAMPLED] == plan.metrics.counters[TRAINED] == 2 * batch.count
    assert plan.metrics.timers["learn"].count == 2


def test_gradients_are_computed_averaged_and_applied(workers):
    per_round, updates = 100 * len(samplers(workers)), workers.get_policy().num_updates
    gradients = fl.ParallelRollouts(workers).for_each(fl.ComputeGradients(workers))
    with gradients.batch(4).for_each(fl.AverageGradients()) as averaged:
        mean, count = next(averaged)
    assert count == 4 * per_round and averaged.metrics.timers["compute_grads"].count == 4
    assert workers.get_policy().num_updates == updates
    apply = fl.ApplyGradients(workers)
    apply((mean, count))
    assert apply.metrics.counters[TRAINED] == count
    assert set(fl.synchronous_parallel_sample(workers)["weights_version"]) == {updates + 1}


def test_a_plain_loop(workers):
    fragments = fl.synchronous_parallel_sample(workers, concat=False)
    assert [fragment.count for fragment in fragments] == [100] * len(samplers(workers))
    info = fl.train_one_step(workers, fl.synchronous_parallel_sample(workers))
    assert info[POLICY]["learner_stats"]["policy_lag"] == 0


def test_an_operator_that_forgets_to_return_is_named_also_on_the_workers(workers):
    def forgetful(batch):
        batch["rewards"] *= 2

    here = fl.ParallelRollouts(workers).for_each(forgetful)
    there = fl.ParallelRollouts(workers, mode="raw").for_each(forgetful).gather_sync()
    for batches in (here, there):
        with batches.combine(fl.ConcatBatches(10)) as plan, pytest.raises(fl.PlanError) as raised:
            next(plan)
        assert "forgetful" in str(raised.value) and "test_on_real_workers.py" in str(raised.value)


def test_recordings_join_live_rollouts_at_an_exact_share(workers, tmp_path):
    with fl.ParallelRollouts(workers) as rollouts:
        recorded = next(rollouts)[:25]
    recorded["rewards"] = np.full(25, 9, np.float32)
    fl.write_batch(tmp_path / "expert.npz", recorded)
    mixed = fl.Mix([fl.ParallelRollouts(workers), fl.ReadBatches(tmp_path, repeat=True)], [4, 1])
    with mixed.combine(fl.ConcatBatches(250)).for_each(fl.TrainOneStep(workers)) as plan:
        assert [(batch["rewards"] == 9).mean() for batch, _ in plan.take(3)] == [0.2] * 3
    assert (plan.metrics.counters[SAMPLED], plan.metrics.counters[TRAINED]) == (600, 750)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_episodes_of_direct_calls_are_reported_over_any_stream(num_workers):
    with make(fl.PPOPolicy, num_workers, lambda: ScriptedEnv([1, 2, 3, 4])) as workers:
        results = fl.StandardMetricsReporting(fl.LocalIterator("ab"), workers)
        assert np.isnan(next(results)["episode_reward_mean"])
        workers.foreach_worker(lambda worker: worker.sample().count)
        samplers(workers)[0].sample()
        result = next(results)
    assert (result["episodes_total"], result["episode_reward_mean"]) == (25 * (num_workers + 2), 10)


def test_async_gradients(real_workers):
    with fl.AsyncGradients(real_workers(num_workers=2)) as plan:
        gradients, count = next(plan)
    assert count == plan.metrics.counters[SAMPLED] == 20 and np.any(gradients[POLICY])


@pytest.mark.parametrize("kind", ["ReplayBuffer", "MultiAgentReplayBuffer", "ReplayActor"])
def test_one_plan_fills_a_buffer_and_another_reads_it(real_workers, kind):
    buffer = getattr(fl, kind)(1000, learning_starts=40, replay_batch_size=10)
    where = {"actors": [buffer]} if kind == "ReplayActor" else {"local_buffer": buffer}
    store = fl.ParallelRollouts(real_workers()).for_each(fl.StoreToReplayBuffer(**where))
    try:
        next(store)
        assert buffer.replay() is None
        next(store)
        assert buffer.replay().count == next(fl.Replay(**where)).count == 10
    finally:
        getattr(buffer, "stop", list)()


def test_bare_operators_take_batches_of_a_single_column():
    concat, standardize = fl.ConcatBatches(4), fl.StandardizeFields(["x"])
    assert concat(fl.SampleBatch({"x": [1, 1]})) == []
    (joined,) = concat(fl.SampleBatch({"x": [3, 3]}))
    assert standardize(joined)["x"].tolist() == [-1, -1, 1, 1]
    assert "sample" in concat.metrics.timers and not standardize.metrics.timers
    buffer = fl.ReplayBuffer(10, replay_batch_size=3)
    assert fl.StoreToReplay(local_buffer=buffer)(joined) is joined
    assert set(next(fl.Replay(local_buffer=buffer))["x"]) <= {1, 3}
    assert fl.MixInReplay(2, 1.0)(joined) == [joined, joined]


def test_a_plan_trains_on_what_a_thread_puts_in_a_plain_queue(real_workers):
    workers, inbox = real_workers(), queue.Queue(maxsize=1)
    batches = [fl.synchronous_parallel_sample(workers) for _ in range(5)]

    def fill():
        for batch in batches:
            time.sleep(0.01)
            inbox.put(batch)

    (thread := threading.Thread(target=fill)).start()
    with fl.Dequeue(inbox).for_each(fl.TrainOneStep(workers)) as plan:
        assert [batch for batch, _ in plan.take(5)] == batches
    thread.join()
    assert plan.metrics.counters[TRAINED] == 100
