"""Mixing streams, and the recordings that are mixed in."""

import numpy as np
import pytest

import flowrl as fl
from flowrl.testing import FakeWorkers, ScriptedEnv, make_batch, run_operator


def endless(label, *sizes):
    return fl.LocalIterator([make_batch(rewards=[label] * size) for size in sizes], repeat=True)


def test_shares_of_steps_hold_to_within_a_batch_all_along():
    weights = np.array([0.2, 0.5, 0.3])
    mix = fl.Mix([endless(0, 1), endless(1, 7, 2), endless(2, 10)], weights)
    given = np.zeros(3)
    for batch in mix.take(600):
        given[int(batch["rewards"][0])] += batch.count
        assert np.ptp(given / weights) <= 10 / 0.3 + 1e-9
    np.testing.assert_allclose(given / given.sum(), weights, atol=0.005)


def test_shares_of_items_and_a_weight_of_zero():
    streams = [fl.LocalIterator(letter, repeat=True) for letter in "abc"]
    assert "".join(fl.Mix(streams, [2, 0, 1], by="items").take(6)) == "acaaca"


def test_it_ends_when_a_share_can_no_longer_be_held():
    mix = fl.Mix([endless(0, 1), fl.LocalIterator([make_batch(2)] * 2)], [1, 1])
    assert [batch.count for batch in mix] == [1, 2, 1, 1, 2, 1, 1]


def test_it_restores_at_every_position(tmp_path):
    def build():
        return fl.Mix([endless(0, 1), endless(1, 3)], [1, 2])

    expected, running = build().take(12), build()
    for position in range(6):
        running.save(tmp_path)
        (restored := build()).restore(tmp_path)
        assert restored.take(6) == expected[position : position + 6]
        next(running)


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, -1], [1, float("nan")], 1, [1, "*"]])
def test_bad_weights(weights):
    with pytest.raises(fl.ConfigError, match="weights"):
        fl.Mix([endless(0, 1), endless(1, 1)], weights)


@pytest.mark.parametrize("format", ["safetensors", "npz"])
def test_recordings_come_back_in_order_and_are_never_overwritten(tmp_path, monkeypatch, format):
    monkeypatch.setenv("HOME", str(tmp_path))
    batches = [make_batch(rewards=[n, n]) for n in range(4)]
    for half in (batches[:2], batches[2:]):
        assert run_operator(fl.WriteBatches("~/demos", format), half)[0] == half
    assert list(fl.ReadBatches(tmp_path / "demos")) == batches
    assert fl.ReadBatches(tmp_path / "demos", repeat=True).take(8) == batches * 2


def test_each_worker_records_to_files_of_its_own(tmp_path):
    raw = fl.ParallelRollouts(FakeWorkers(num_workers=2), mode="raw")
    raw.for_each(fl.WriteBatches(tmp_path)).gather_sync().take(2)
    assert sorted(path.stem for path in tmp_path.iterdir()) == [
        "worker1-00000000",
        "worker2-00000000",
    ]


def test_demonstrations_take_their_share_of_what_is_trained_on(tmp_path):
    run_operator(fl.WriteBatches(tmp_path), [make_batch(rewards=[9] * 5, expert=[1] * 5)])
    workers = FakeWorkers()
    mix = fl.Mix([fl.ParallelRollouts(workers), fl.ReadBatches(tmp_path, repeat=True)], [3, 1])
    joined = mix.for_each(fl.SelectColumns(["obs", "rewards"])).combine(fl.ConcatBatches(40))
    (plan := joined.for_each(fl.TrainOneStep(workers))).take(5)
    assert [(rows["rewards"] == 9).mean() for rows in workers.get_policy().trained_on] == [0.25] * 5
    assert plan.metrics.counters[fl.STEPS_SAMPLED_COUNTER] == 150


def test_a_policy_learns_from_demonstrations_alone(tmp_path):
    def cloning(policy, batch):
        return -policy.distribution(batch).log_prob(batch["actions"]).mean()

    def plan(workers, config):
        train = fl.ReadBatches(tmp_path, repeat=True).for_each(fl.TrainOneStep(workers))
        return fl.StandardMetricsReporting(train, workers, config)

    fl.write_batch(tmp_path / "expert.npz", make_batch(actions=[1, 1, 0, 0]))
    settings = {"lr": 0.05, "model": {"fcnet_hiddens": [8]}, "compile": False, "seed": 0}
    policy = fl.ActorCriticPolicy.with_loss(cloning)
    with fl.Algorithm(
        ScriptedEnv, policy=policy, execution_plan=plan, timesteps_per_iteration=200, **settings
    ) as algo:
        result = algo.train()
        assert (result["timesteps_total"], result["counters"][fl.STEPS_TRAINED_COUNTER]) == (0, 200)
        assert [algo.compute_action(np.float32([step])) for step in range(4)] == [1, 1, 0, 0]
