import signal

import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import (
    FakePolicy,
    FakeWorkers,
    ScriptedMultiAgentEnv,
    check_restores,
    make_batch,
    run_operator,
)

SAMPLED, TRAINED, POLICY = fl.STEPS_SAMPLED_COUNTER, fl.STEPS_TRAINED_COUNTER, fl.DEFAULT_POLICY_ID


def test_a_batch_counts_as_trained_once_however_many_passes():
    workers, batch = FakeWorkers(num_workers=2), make_batch(rewards=[1, 3])
    ((given, info),), metrics = run_operator(fl.TrainOneStep(workers, None, 4, 1), [batch])
    assert given is batch
    assert info[POLICY]["learner_stats"] == {"loss": 2, "num_sgd_iter": 4, "minibatch_size": 1}
    assert (metrics.counters[TRAINED], metrics.timers["learn"].count) == (2, 1)
    assert workers.syncs == [([POLICY], [1, 2])]


def test_bare_operators_count_on_metrics_of_their_own():
    workers = FakeWorkers()
    first, second = fl.TrainOneStep(workers), fl.TrainOneStep(workers)
    first(make_batch(3)), first(make_batch(3)), second(make_batch(1))
    assert (first.metrics.counters[TRAINED], second.metrics.counters[TRAINED]) == (6, 1)


def test_training_one_policy_leaves_the_other_unchanged(real_workers, flat):
    workers = real_workers({"a": fl.PPOPolicy, "b": fl.PPOPolicy}, ScriptedMultiAgentEnv)
    a, b = flat(workers, "a"), flat(workers, "b")
    _, info = next(fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers, policies=["a"])))
    assert list(info) == ["a"]
    assert np.array_equal(flat(workers, "b"), b) and not np.array_equal(flat(workers, "a"), a)


def test_a_single_agent_batch_needs_a_single_policy():
    workers = FakeWorkers(policies=["a", "b"])
    assert list(fl.TrainOneStep(workers, ["b"])(make_batch(2))[1]) == ["b"]
    with pytest.raises(fl.DataError, match="which of the policies"):
        fl.TrainOneStep(workers)(make_batch(2))


def test_a_hand_made_batch_with_a_last_minibatch_of_one_row_trains(real_workers, flat):
    workers = real_workers()
    before = flat(workers)
    fl.train_one_step(workers, make_batch(obs=np.ones((9, 4))), 2, 4)
    assert np.isfinite(flat(workers)).all() and not np.array_equal(flat(workers), before)


def test_schedules_follow_steps_sampled_or_else_steps_trained():
    workers = FakeWorkers()
    run_operator(fl.TrainOneStep(workers), [make_batch(5)] * 3)
    assert workers.get_policy().timestep == 10
    run_operator(fl.TrainOneStep(workers), [make_batch(5)], {SAMPLED: 77})
    assert workers.get_policy().timestep == 77


def test_ctrl_c_waits_until_the_update_is_counted_and_sent():
    policy = FakePolicy(on_learn=lambda batch: signal.raise_signal(signal.SIGINT))
    workers = FakeWorkers(num_workers=1, policies=policy)
    plan = fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers))
    with pytest.raises(KeyboardInterrupt):
        next(plan)
    assert (plan.metrics.counters[TRAINED], workers.remote_workers()[0].versions[POLICY]) == (10, 1)
    policy.on_learn = None
    assert next(plan)[0].count == 10


def test_an_operator_that_forgets_to_return_is_named():
    def shape_rewards(batch):
        batch["rewards"] += 1

    workers = FakeWorkers()
    plan = fl.ParallelRollouts(workers).for_each(shape_rewards).for_each(fl.TrainOneStep(workers))
    with pytest.raises(
        fl.PlanError, match=r"shape_rewards\), built at .*test_train.* returned None"
    ):
        next(plan)


@pytest.mark.parametrize(("by_trained", "counter"), [(False, SAMPLED), (True, TRAINED)])
def test_a_target_interval_of_501_is_not_a_common_multiple(by_trained, counter):
    workers = FakeWorkers()
    counters = [{SAMPLED: 1, TRAINED: 1, counter: 4 * n} for n in range(1, 401)]
    update = fl.UpdateTargetNetwork(workers, 501, by_trained)
    outputs, metrics = run_operator(update, range(400), counters)
    assert outputs == list(range(400))
    assert metrics.counters["num_target_updates"] == workers.get_policy().num_target_updates == 3
    assert metrics.counters["last_target_update_ts"] == 3 * 504


def test_target_updates_reach_only_their_policies():
    workers = FakeWorkers(policies=["a", "b"])
    run_operator(fl.UpdateTargetNetwork(workers, 10, policies=["b"]), [0], {SAMPLED: 10})
    assert [policy.num_target_updates for policy in workers.policies.values()] == [0, 1]


def test_per_policy_target_updates_count_each_policys_own_rows():
    workers = FakeWorkers(
        [fl.MultiAgentBatch({"a": make_batch(6), "b": make_batch(2)}, 6)], policies=["a", "b"]
    )
    train = fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers))
    train.for_each(fl.UpdateTargetNetwork(workers, 6, per_policy=True)).take(6)
    assert [policy.num_target_updates for policy in workers.policies.values()] == [6, 2]


def test_per_policy_target_updates_do_not_depend_on_how_far_ahead_a_learner_is():
    workers = FakeWorkers()
    trained = fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers)).take(7)
    update = fl.UpdateTargetNetwork(workers, 30, per_policy=True)
    for item, count in zip(trained, [0, 0, 1, 1, 1, 2, 2], strict=True):
        update(item)
        assert update.metrics.counters.get("num_target_updates") == count
    with pytest.raises(fl.DataError, match="batch, info"):
        update(make_batch(1))


def test_a_target_that_waits_for_steps_nobody_samples_is_warned_of():
    with pytest.warns(fl.FlowWarning, match="by_steps_trained=True") as caught:
        run_operator(fl.UpdateTargetNetwork(FakeWorkers(), 10), range(3), {TRAINED: 50})
    assert len(caught) == 1


def test_broadcasts_come_every_interval():
    workers = FakeWorkers(num_workers=3)
    outputs, metrics = run_operator(fl.BroadcastWeights(workers, 3), range(7))
    assert outputs == list(range(7)) and metrics.counters["num_weight_broadcasts"] == 2
    assert workers.syncs == [([POLICY], [1, 2, 3])] * 2


def test_each_worker_is_refreshed_by_its_own_steps():
    workers = FakeWorkers(lambda worker: make_batch(2 * worker.worker_index), num_workers=2)
    pairs = fl.ParallelRollouts(workers, mode="async").zip_with_source_actor()
    batches = pairs.for_each(fl.RefreshWorkerWeights(workers, 8)).take(8)
    assert [batch.count for batch in batches] == [2, 4] * 4
    assert [recipients for _, recipients in workers.syncs] == [[2], [1], [2]]
    with pytest.raises(fl.DataError, match="zip_with_source_actor"):
        fl.RefreshWorkerWeights(workers, 8)(make_batch(1))


def test_they_restore_at_every_position():
    counters = [{SAMPLED: 4 * n} for n in range(8)]
    check_restores(lambda: fl.UpdateTargetNetwork(FakeWorkers(), 9), range(8), counters)
    check_restores(lambda: fl.BroadcastWeights(FakeWorkers(), 3), range(5))
    check_restores(lambda: fl.TrainOneStep(FakeWorkers()), [make_batch(2)] * 3)
    pairs = [(FakeWorkers().local_worker(), make_batch(2))] * 4
    check_restores(lambda: fl.RefreshWorkerWeights(FakeWorkers(), 5), pairs)


def test_bad_arguments(real_workers):
    with pytest.raises(fl.ConfigError, match="Did you mean 'alice'"):
        fl.TrainOneStep(FakeWorkers(policies=["alice"]), ["alise"])
    with pytest.raises(fl.ConfigError, match="must be a list"):
        fl.TrainOneStep(FakeWorkers(), 4)
    with pytest.raises(fl.ConfigError, match="target network"):
        fl.UpdateTargetNetwork(real_workers(), 10)
    with pytest.raises(fl.DataError, match=r"gives \(batch, info\)"):
        fl.TrainOneStep(FakeWorkers())((make_batch(1), {}))


def test_a_plain_dict_of_columns_serves_as_a_batch(real_workers, flat):
    def trained(kind):
        workers = real_workers()
        buffer = fl.SimpleReplayBuffer(1)
        stream = fl.ParallelRollouts(workers).for_each(kind).combine(fl.ConcatBatches(40))
        for operator in (
            fl.StoreToReplay(local_buffer=buffer),
            fl.ComputeAdvantages(workers),
            fl.StandardizeFields(["advantages"]),
            fl.SelectExperiences([fl.DEFAULT_POLICY_ID]),
            fl.TrainOneStep(workers),
        ):
            stream = stream.for_each(kind).for_each(operator)
        next(stream)
        assert fl.ComputeGradients(workers)(kind(buffer.replay()))[1] == 40
        return flat(workers).tolist()

    assert trained(dict) == trained(fl.SampleBatch)


@pytest.mark.parametrize("policy", ["PPOPolicy", "IMPALAPolicy", "SimpleQPolicy"])
def test_rewards_in_a_column_vector_are_refused_not_broadcast(real_workers, policy):
    workers = real_workers(getattr(fl, policy))
    batch = workers.local_worker().sample()
    with pytest.raises(fl.DataError, match="'rewards' must hold one number a row"):
        fl.train_one_step(workers, fl.SampleBatch(batch, rewards=batch["rewards"][:, None]))


@pytest.mark.parametrize("policy", ["PPOPolicy", "IMPALAPolicy"])
@pytest.mark.parametrize("column", ["rewards", "terminateds", "new_obs"])
def test_a_column_that_advantages_need_is_named(real_workers, policy, column):
    workers = real_workers(getattr(fl, policy), rollout_fragment_length=3)
    batch = workers.local_worker().sample()
    del batch[column]
    with pytest.raises(fl.DataError, match=f"no '{column}' column"):
        fl.train_one_step(workers, batch)


def test_it_shows_its_settings():
    assert repr(fl.TrainOneStep(FakeWorkers(), num_sgd_iter=3)) == "TrainOneStep(num_sgd_iter=3)"
