"""`DropStale`."""

import pytest

import flowrl as fl
from flowrl.testing import FakeWorkers, check_restores, make_batch, run_operator


def trained(times, **settings):
    workers = FakeWorkers(**settings)
    for _ in range(times):
        workers.get_policy(*list(workers.policies)[:1]).learn_on_batch(make_batch(1))
    return workers


def test_the_oldest_row_decides_and_what_is_dropped_is_counted():
    versions = [[5, 5], [3, 5], [5, 2, 5], [0], [4]]
    batches = [make_batch(weights_version=column) for column in versions]
    workers = trained(5)
    outputs, metrics = run_operator(fl.DropStale(workers, 2), batches)
    assert [batch["weights_version"].tolist() for batch in outputs] == [[5, 5], [3, 5], [4]]
    assert metrics.counters["num_batches_dropped_stale"] == 2
    assert metrics.counters["num_steps_dropped_stale"] == 4
    check_restores(lambda: fl.DropStale(trained(5), 2), batches)


def test_each_policy_has_its_own_version():
    def batch(**versions):
        rows = {name: make_batch(weights_version=[v]) for name, v in versions.items()}
        return fl.MultiAgentBatch(rows, 1)

    batches = [batch(a=3, b=0), batch(a=2, b=0), batch(b=0)]
    outputs, _ = run_operator(fl.DropStale(trained(3, policies=["a", "b"]), 0), batches)
    assert [list(output.policy_batches) for output in outputs] == [["a", "b"], ["b"]]


@pytest.mark.parametrize("max_lag", [0, 2])
def test_asynchronous_training_never_sees_a_greater_lag(real_workers, max_lag):
    workers = real_workers(fl.IMPALAPolicy, num_workers=3, rollout_fragment_length=5)
    fragments = fl.ParallelRollouts(workers, mode="async", num_async=2)
    plan = fragments.filter(fl.DropStale(workers, max_lag)).for_each(fl.TrainOneStep(workers))
    lags = [info["default_policy"]["learner_stats"]["policy_lag"] for _, info in plan.take(12)]
    counters = plan.metrics.counters
    assert max(lags) == max_lag
    assert counters["num_steps_dropped_stale"] == counters["num_steps_sampled"] - 12 * 5 > 0


def test_a_drop_sends_the_weights_so_that_fresh_batches_come(real_workers):
    workers = real_workers(num_workers=1)
    fragments = fl.ParallelRollouts(workers)
    workers.get_policy().learn_on_batch(next(fragments))
    plan = fragments.filter(fl.DropStale(workers, 0))
    assert set(next(plan)["weights_version"]) == {1}
    assert plan.metrics.counters["num_batches_dropped_stale"] == 1


def test_bad_input():
    with pytest.raises(fl.DataError, match="needs the column 'weights_version'"):
        run_operator(fl.DropStale(FakeWorkers(), 1), [make_batch(2)])
    with pytest.raises(fl.FlowError, match="max_lag"):
        fl.DropStale(FakeWorkers(), -1)
    with pytest.raises(fl.PlanError, match="filter"):
        fl.ParallelRollouts(workers := FakeWorkers()).for_each(fl.DropStale(workers, 1))
