import numpy as np
import pytest

import flowrl as fl
from flowrl.checkpoint.codec import decode, encode
from flowrl.testing import FakeWorkers, make_batch, run_operator

POLICY = fl.DEFAULT_POLICY_ID


def test_computing_gradients_changes_no_weights(real_workers, flat):
    workers = real_workers()
    before = flat(workers)
    plan = fl.ParallelRollouts(workers).for_each(fl.ComputeGradients(workers))
    gradients, count = next(plan)
    assert count == 20 and gradients[POLICY].any() and plan.metrics.timers["compute_grads"].count
    assert np.array_equal(flat(workers), before)


@pytest.mark.parametrize(
    "wrap", [float, lambda x: np.full(2, x), lambda x: [np.full(2, x)], lambda x: {"w": [x, x]}]
)
def test_averaging_weights_by_count(wrap):
    mean, count = fl.AverageGradients()([(wrap(1.0), 1), (wrap(5.0), 3)])
    assert count == 4
    np.testing.assert_equal(mean, wrap(4.0))


def test_each_policy_is_averaged_by_its_own_rows():
    workers = FakeWorkers(policies=["a", "b"])
    batches = [
        fl.MultiAgentBatch({"a": make_batch(rewards=[1]), "b": make_batch(rewards=[7])}, 9),
        fl.MultiAgentBatch({"a": make_batch(rewards=[5, 5, 5])}, 3),
    ]
    mean, count = fl.AverageGradients()(run_operator(fl.ComputeGradients(workers), batches)[0])
    assert (mean, count) == ({"a": 4, "b": 7}, 12)
    _, infos = fl.ApplyGradients(workers, policies=["a"])(decode(*encode((mean, count))))
    assert infos == {"a": {"learner_stats": {"loss": 4}}}
    assert [policy.gradients_applied for policy in workers.policies.values()] == [[4], []]


def test_averaged_micro_batches_make_the_whole_batchs_update(real_workers, flat):
    halved, whole = real_workers(fl.A2CPolicy), real_workers(fl.A2CPolicy)
    batch = fl.ComputeAdvantages(whole)(whole.local_worker().sample())
    parts = fl.LocalIterator([batch[:5], batch[5:]]).for_each(fl.ComputeGradients(halved)).batch(2)
    plan = parts.for_each(fl.AverageGradients()).for_each(fl.ApplyGradients(halved))
    assert next(plan)[0] == plan.metrics.counters[fl.STEPS_TRAINED_COUNTER] == 20
    fl.train_one_step(whole, batch)
    np.testing.assert_allclose(flat(halved), flat(whole), atol=1e-6)


@pytest.mark.parametrize(("update_all", "recipients"), [(True, [[1, 2]] * 2), (False, [[1], [2]])])
def test_async_gradients_and_who_gets_the_new_weights(update_all, recipients):
    workers = FakeWorkers(lambda w: make_batch(rewards=[w.worker_index] * 3), num_workers=2)
    plan = fl.AsyncGradients(workers).for_each(fl.ApplyGradients(workers, update_all=update_all))
    plan.take(2)
    assert workers.get_policy().gradients_applied == [1, 2]
    assert [to for _, to in workers.syncs] == recipients
    counters = plan.metrics.counters
    assert counters[fl.STEPS_SAMPLED_COUNTER] == counters[fl.STEPS_TRAINED_COUNTER] == 6


def test_async_gradients_gather_a_minimum_on_the_worker():
    assert next(fl.AsyncGradients(FakeWorkers(), 25))[1] == 30


def test_a_user_may_rebuild_the_gradients():
    workers = FakeWorkers(num_workers=2)
    fl.ApplyGradients(workers, update_all=False)(({POLICY: np.array([0.5])}, 8))
    assert (workers.get_policy().steps_trained, workers.syncs) == (8, [([POLICY], [1, 2])])


@pytest.mark.parametrize(
    ("item", "message"), [(({}, 3), r"batch\(n\)"), ([], r"batch\(n\)"), ([(1.0, 0)], "all 0")]
)
def test_averaging_refuses_other_items(item, message):
    with pytest.raises(fl.DataError, match=message):
        fl.AverageGradients()(item)


def test_applying_refuses_a_batch():
    with pytest.raises(fl.DataError, match="gradients by policy id"):
        fl.ApplyGradients(FakeWorkers())(make_batch(2))
