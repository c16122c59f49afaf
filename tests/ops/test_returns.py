import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import (
    FakePolicy,
    FakeWorkers,
    ScriptedEnv,
    check_restores,
    make_batch,
    run_operator,
)


@pytest.mark.parametrize(
    ("ends", "targets"),
    [
        ({"ending": "truncated"}, [18.1, 19]),
        ({}, [18.1, 19]),
        ({"ending": "terminated"}, [1.9, 1]),
        ({"terminateds": [0, 1], "truncateds": [0, 1]}, [1.9, 1]),
    ],
)
def test_only_termination_zeroes_the_bootstrap(real_workers, ends, targets):
    real = real_workers(env=ScriptedEnv, config={"gamma": 0.9, "lambda_": 1.0})
    policy = real.get_policy()
    weights = {name: 0 * array for name, array in policy.get_weights().items()}
    last_bias = [name for name in weights if "critic" in name and "bias" in name][-1]
    policy.set_weights(weights | {last_bias: weights[last_bias] + 20})
    for workers in (real, FakeWorkers(policies=FakePolicy(value=20, gamma=0.9))):
        batch = fl.ComputeAdvantages(workers)(given := make_batch(2, **ends))
        np.testing.assert_allclose(batch["value_targets"], targets, rtol=1e-6)
        np.testing.assert_allclose(batch["advantages"], np.subtract(targets, 20), atol=1e-5)
        assert "advantages" not in given


def test_policies_that_are_not_trained_pass_untouched():
    workers = FakeWorkers(policies=["a", "b"])
    batch = fl.ComputeAdvantages(workers, ["a"])(workers.local_worker().sample())
    assert "advantages" in batch["a"] and "advantages" not in batch["b"]


def negate_rewards(batch):
    batch["rewards"] = -batch["rewards"]
    return batch


def zero_rewards_in_place(batch):
    batch["rewards"][:] = 0
    return batch


@pytest.mark.parametrize("change", [negate_rewards, zero_rewards_in_place])
def test_rewards_changed_after_advantages_are_an_error(real_workers, flat, change):
    workers = real_workers()
    before = flat(workers)
    batches = fl.ParallelRollouts(workers).for_each(fl.ComputeAdvantages(workers)).for_each(change)
    with pytest.raises(fl.PlanError, match="stale"):
        next(batches.for_each(fl.TrainOneStep(workers)))
    assert np.array_equal(flat(workers), before)


def test_reward_shaping_changes_the_gradient(real_workers):
    def gradient(*steps):
        workers = real_workers()
        stream = fl.ParallelRollouts(workers)
        for step in steps:
            stream = stream.for_each(step(workers) if step is fl.ComputeAdvantages else step)
        return next(stream.for_each(fl.ComputeGradients(workers)))[0][fl.DEFAULT_POLICY_ID]

    shaped = gradient(negate_rewards, fl.ComputeAdvantages)
    assert not np.allclose(shaped, gradient(fl.ComputeAdvantages), atol=1e-3)
    assert np.array_equal(shaped, gradient(negate_rewards))


def test_n_step_rows_each_have_their_own_discount():
    n_step = fl.ComputeNStepReturns(FakeWorkers(policies=FakePolicy(gamma=0.5, n_step=3)))
    batch = n_step(make_batch(rewards=[1, 2, 4], ending="truncated"))
    assert batch["rewards"].tolist() == [3, 4, 4]
    assert batch["discounts"].tolist() == [0.125, 0.25, 0.5]
    assert batch["new_obs"].ravel().tolist() == [3, 3, 3]
    assert not batch["terminateds"].any()
    with pytest.raises(fl.PlanError, match="once"):
        n_step(batch)


def test_n_step_rows_never_span_two_episodes():
    n_step = fl.ComputeNStepReturns(FakeWorkers(policies=FakePolicy(gamma=0.5, n_step=2)))
    batch = n_step(make_batch(rewards=[1, 2, 4, 8, 16], terminateds=[0, 0, 1, 0, 0]))
    assert batch["rewards"].tolist() == [2, 4, 4, 16, 16]
    assert batch["terminateds"].tolist() == [False, True, True, False, False]


def test_priorities_are_absolute_td_errors():
    batch = fl.ComputePriorities(FakeWorkers())(make_batch(rewards=[-3, 2]))
    assert batch["priorities"].tolist() == [3, 2]


def test_worker_side_priorities_are_the_learners_td_errors(real_workers):
    workers = real_workers(fl.DQNPolicy, num_workers=1)
    batch = next(
        fl.ParallelRollouts(workers, mode="raw")
        .for_each(fl.ComputePriorities(workers))
        .gather_sync()
    )
    errors = fl.train_one_step(workers, batch)[fl.DEFAULT_POLICY_ID]["td_error"]
    np.testing.assert_allclose(batch["priorities"], np.abs(errors), atol=1e-5)


def test_operators_refuse_policies_that_they_cannot_serve(real_workers):
    with pytest.raises(fl.ConfigError, match="value function"):
        fl.ComputeAdvantages(real_workers(fl.SimpleQPolicy))
    with pytest.raises(fl.ConfigError, match="Q-learning"):
        fl.ComputePriorities(real_workers())


def test_reward_scaling_follows_returns_across_batches():
    def make():
        return fl.ScaleRewards(FakeWorkers(policies=FakePolicy(gamma=0.5)))

    batches = [make_batch(rewards=[4, 4]), make_batch(rewards=[4, 4], terminateds=[1, 0])]
    outputs, _ = run_operator(make(), batches)
    np.testing.assert_allclose(outputs[0]["rewards"], 4 / np.std([4, 6]), rtol=1e-3)
    np.testing.assert_allclose(outputs[1]["rewards"], 4 / np.std([4, 6, 7, 4]), rtol=1e-3)
    check_restores(make, batches)
