import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import FakeWorkers, ManualClock, check_restores, make_batch, run_operator


def two_policies(rows_a, rows_b, env_steps):
    parts = {"a": make_batch(rewards=rows_a), "b": make_batch(rewards=rows_b)}
    return fl.MultiAgentBatch(parts, env_steps)


def test_concat_joins_in_order_until_the_minimum_is_reached():
    batches = [fl.SampleBatch(x=x) for x in ([1, 2], [3], [4, 5], [6, 7, 8, 9], [10])]
    outputs, metrics = run_operator(fl.ConcatBatches(4), batches)
    assert [batch["x"].tolist() for batch in outputs] == [[1, 2, 3, 4, 5], [6, 7, 8, 9]]
    assert metrics.timers["sample"].count == 2


@pytest.mark.parametrize(("by", "env_steps"), [("env_steps", [6]), ("agent_steps", [4, 4])])
def test_concat_counts_env_steps_or_agent_steps(by, env_steps):
    outputs, _ = run_operator(fl.ConcatBatches(6, by), [two_policies([1, 1], [2, 2], 2)] * 4)
    assert [batch.env_steps() for batch in outputs] == env_steps


def test_the_sample_timer_leaves_learning_out(monkeypatch):
    monkeypatch.setattr("flowrl.ops.batches.perf_counter", clock := ManualClock())
    concat = fl.ConcatBatches(1)
    concat(make_batch(1))
    clock.advance(10)
    concat.metrics.timers["learn"].push(7)
    concat(make_batch(1))
    assert concat.metrics.timers["sample"].total == 3


def test_joining_different_columns_names_the_column():
    with pytest.raises(fl.DataError, match="bonus"):
        run_operator(fl.ConcatBatches(4), [make_batch(2), make_batch(bonus=[1, 2])])


def test_a_half_gathered_batch_survives_a_checkpoint():
    check_restores(lambda: fl.ConcatBatches(5), [make_batch(rewards=[n, n]) for n in range(7)])


def test_the_wrong_stream_method_is_refused_at_once_with_the_fix():
    rollouts = fl.ParallelRollouts(workers := FakeWorkers())
    with pytest.raises(fl.PlanError, match=r"Write combine\(ConcatBatches"):
        rollouts.for_each(fl.ConcatBatches(10))
    with pytest.raises(fl.PlanError, match=r"Write for_each\(TrainOneStep"):
        rollouts.combine(fl.TrainOneStep(workers))


def test_pacing_gives_one_item_for_so_many_steps():
    batches = [make_batch(n) for n in (3, 3, 10, 1, 3)]
    outputs, _ = run_operator(fl.PaceBySteps(4), batches)
    assert [batch.count for batch in outputs] == [3, 10, 10, 10, 3]
    check_restores(lambda: fl.PaceBySteps(4), batches)


@pytest.mark.parametrize(
    "column",
    [
        np.array([1.0, 2.0, 3.0]),
        np.array([1, 2, 3]) + 2**62,
        np.array([1, 2, 3], np.uint64) + np.uint64(2**63),
        np.array([-100, 0, 100], np.int8),
    ],
)
def test_standardizing_gives_mean_0_and_deviation_1(column):
    batch = fl.SampleBatch(x=column.copy(), y=[7, 8, 9])
    result = fl.StandardizeFields(["x"])(batch)
    np.testing.assert_allclose(result["x"], [-(1.5**0.5), 0, 1.5**0.5], atol=1e-6)
    assert result["y"].tolist() == [7, 8, 9]
    assert np.array_equal(batch["x"], column)


@pytest.mark.parametrize("column", [[0.1] * 3, [5.0], [True, True]])
def test_a_constant_column_standardizes_to_zeros(column):
    np.testing.assert_allclose(
        fl.StandardizeFields(["x"])(fl.SampleBatch(x=column))["x"], 0, atol=1e-6
    )


def test_each_policy_is_standardized_apart():
    result = fl.StandardizeFields(["rewards"])(two_policies([0, 2], [100, 50], 2))
    assert (result["a"]["rewards"].tolist(), result["b"]["rewards"].tolist()) == ([-1, 1], [1, -1])


@pytest.mark.parametrize(
    ("field", "fix"), [("advantages", "ComputeAdvantages"), ("reward", "mean 'rewards'")]
)
def test_standardizing_a_missing_column_gives_the_fix(field, fix):
    with pytest.raises(fl.DataError, match=fix):
        fl.StandardizeFields([field])(make_batch(2))


def test_selecting_experiences_keeps_some_policies_and_the_env_steps():
    batch = two_policies([1], [2, 2], 5)
    selected = fl.SelectExperiences(["b"])(batch)
    assert (list(selected.policy_batches), selected.env_steps()) == (["b"], 5)
    assert list(batch.policy_batches) == ["a", "b"]
    assert fl.SelectExperiences(["b"])(single := make_batch(2)) is single


def test_selecting_a_policy_that_does_not_exist_fails_on_the_first_pull():
    rollouts = fl.ParallelRollouts(FakeWorkers(policies=["a", "b"]))
    with pytest.raises(fl.PlanError, match=r"selects \['c'\], but the policies are \['a', 'b'\]"):
        next(rollouts.for_each(fl.SelectExperiences(["c"])))


def test_selecting_columns():
    assert fl.SelectColumns(["rewards"])(make_batch(rewards=[1, 2])) == {"rewards": [1, 2]}


def test_an_edit_in_place_never_reaches_the_next_pass_of_a_repeated_list():
    def double(batch):
        batch["rewards"] *= 2
        return batch

    plan = fl.LocalIterator([make_batch(rewards=[1])], repeat=True).for_each(double)
    assert [batch["rewards"][0] for batch in plan.take(3)] == [2, 2, 2]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fl.ConcatBatches(0), "at least 1"),
        (lambda: fl.ConcatBatches(1, "steps"), "'env_steps' or 'agent_steps'"),
        (lambda: fl.StandardizeFields("advantages"), r"write \['advantages'\]"),
        (lambda: fl.SelectExperiences([]), "at least one"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(fl.ConfigError, match=message):
        build()


def test_standardizing_passes_a_batch_of_frozen_policies_by():
    workers = FakeWorkers(policies=["a", "b"])
    frozen = fl.LocalIterator([fl.MultiAgentBatch({"b": make_batch(2)}, 2)], repeat=True)
    stream = frozen.for_each(fl.ComputeAdvantages(workers, ["a"]))
    assert "advantages" not in next(stream.for_each(fl.StandardizeFields(["advantages"])))["b"]
    with pytest.raises(fl.DataError, match="Put ComputeAdvantages first"):
        next(frozen.for_each(fl.StandardizeFields(["advantages"])))
