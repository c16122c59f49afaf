import numpy as np
import pytest
from numpy.testing import assert_array_equal

from flowrl.data.batch import MultiAgentBatch, SampleBatch
from flowrl.errors import ConfigError, DataError
from flowrl.replay.buffer import ReplayBuffer


@pytest.mark.parametrize("alpha", [0.0, 0.6])
@pytest.mark.parametrize("sizes", [(1, 7, 60, 250), (250, 60, 7, 1), (60, 60, 100, 0, 99)])
def test_it_holds_exactly_the_newest_rows(steps, drawn, alpha, sizes):
    buffer, added = ReplayBuffer(100, 0, 500, alpha, seed=0), 0
    for size in sizes:
        buffer.add(steps(added, added + size))
        added += size
        assert (len(buffer), buffer.num_added) == (min(added, 100), added)
        assert drawn(buffer) == set(range(max(0, added - 100), added))
        batch = buffer.replay()
        assert_array_equal(batch["obs"][:, 1], -batch["n"])
        assert_array_equal(batch["rewards"], batch["n"] / 2)


def test_nothing_is_replayed_until_learning_starts_even_beyond_the_capacity(steps):
    buffer = ReplayBuffer(5, learning_starts=10)
    buffer.add(steps(0, 9))
    assert (buffer.ready, buffer.replay()) == (False, None)
    buffer.add(steps(9, 10))
    assert (buffer.ready, buffer.replay().count) == (True, 32)


def test_an_empty_buffer_replays_nothing():
    buffer = ReplayBuffer(5)
    buffer.add(SampleBatch())
    assert (buffer.ready, buffer.replay()) == (False, None)


def test_rows_are_drawn_uniformly(steps):
    buffer = ReplayBuffer(10, replay_batch_size=50_000, seed=0)
    buffer.add(steps(0, 10))
    assert np.bincount(buffer.replay()["n"]) == pytest.approx([5000] * 10, rel=0.05)


def test_a_replayed_batch_names_its_source_and_has_ordinary_arrays(steps):
    buffer = ReplayBuffer(10)
    buffer.add(steps(0, 3, terminateds=np.zeros(3, bool)))
    batch = buffer.replay()
    assert batch.source is buffer
    assert set(batch) == {"n", "obs", "rewards", "terminateds", "batch_indexes"}
    assert all(column.flags.carray for column in batch.values())
    assert (batch["obs"].dtype, batch["terminateds"].dtype) == (np.float32, bool)


def test_no_batch_shares_memory_with_the_buffer(steps, drawn):
    buffer, added = ReplayBuffer(1), steps(7, 8)
    buffer.add(added)
    added["n"] += 1
    edited, kept = buffer.replay(), buffer.replay()
    edited["n"] += 1
    assert drawn(buffer) == {7}
    buffer.add(steps(0, 1))
    assert set(kept["n"]) == {7}


def test_the_marks_of_an_earlier_replay_are_not_stored(steps):
    buffer = ReplayBuffer(10)
    buffer.add(steps(0, 1))
    buffer.add(steps(1, 2, batch_indexes=[99], weights=[0.5], priorities=[3.0]))
    batch = buffer.replay()
    assert set(batch) == {"n", "obs", "rewards", "batch_indexes"}
    assert_array_equal(batch["batch_indexes"], batch["n"])


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({"x": [1]}, {}),
        ({}, {"x": [1]}),
        ({"x": [[1, 2]]}, {"x": [[1]]}),
        ({"x": [2**62 + 1]}, {"x": [0.5]}),
        ({"x": [2**62 + 1]}, {"x": [np.nan]}),
        ({"x": [True]}, {"x": [2]}),
        ({"x": np.ones(1, np.uint8)}, {"x": [-1]}),
        ({"x": np.ones(1, np.float32)}, {"x": [1e300]}),
        ({"x": [1.0]}, {"x": [2**62 + 1]}),
        ({"x": [1.0]}, {"x": ["text"]}),
        ({"x": ["a"]}, {"x": ["longer"]}),
    ],
)
def test_a_column_that_changes_is_named_and_nothing_is_stored(steps, drawn, first, later):
    buffer = ReplayBuffer(1)
    buffer.add(steps(0, 1, **first))
    with pytest.raises(DataError, match="'x'"):
        buffer.add(steps(1, 2, **later))
    assert (drawn(buffer), buffer.num_added) == ({0}, 1)


def test_another_order_or_a_harmless_dtype_is_accepted():
    buffer = ReplayBuffer(1, replay_batch_size=1)
    buffer.add(SampleBatch(a=np.zeros(1, np.float32), b=[1], c=[0.5]))
    buffer.add(SampleBatch(c=[3], b=[2.0], a=[0.1]))
    assert buffer.replay() == {"a": [np.float32(0.1)], "b": [2], "c": [3], "batch_indexes": [1]}


def test_other_things_than_rows_are_refused(steps):
    with pytest.raises(DataError, match="MultiAgentReplayBuffer"):
        ReplayBuffer(5).add(MultiAgentBatch({"a": steps(0, 1)}, 1))
    with pytest.raises(DataError, match="weights"):
        ReplayBuffer(5).add(SampleBatch(weights=[1.0]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("capacity", 0),
        ("capacity", 2.5),
        ("capacity", 10**18),
        ("learning_starts", -1),
        ("replay_batch_size", 0),
        ("prioritized_replay_alpha", -0.1),
        ("prioritized_replay_beta", float("nan")),
        ("prioritized_replay_eps", "1e-6"),
        ("replay_sequence_length", 0),
        ("replay_burn_in", -1),
        ("seed", -1),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ConfigError, match=name):
        ReplayBuffer(**{"capacity": 10, name: value})


def test_a_buffer_that_cannot_fit_is_refused_once_the_row_size_is_known():
    buffer = ReplayBuffer(10**8)
    with pytest.raises(ConfigError, match=r"capacity 100,000,000 needs .* GiB"):
        buffer.check_fits((4, 84, 84), np.float32)
    with pytest.raises(ConfigError, match="GiB"):
        buffer.add(SampleBatch(obs=np.zeros((1, 100_000))))
    assert len(buffer) == 0


def test_the_plans_seed_is_taken_only_by_an_unseeded_buffer_that_has_not_drawn(steps):
    def replay_after_offer(seed, draws_first):
        buffer = ReplayBuffer(1000, seed=seed)
        buffer.add(steps(0, 1000))
        for _ in range(draws_first):
            buffer.replay()
        buffer.offer_seed(1)
        return buffer.replay()

    assert replay_after_offer(None, 0) == replay_after_offer(1, 0)
    assert replay_after_offer(0, 0) != replay_after_offer(1, 0)
    assert replay_after_offer(None, 1) != replay_after_offer(1, 0)


def test_it_describes_itself(steps):
    buffer = ReplayBuffer(5, prioritized_replay_alpha=0.6)
    buffer.add(steps(0, 7))
    assert (buffer.kind, buffer.describe()) == ("buffer", "ReplayBuffer(capacity=5, prioritized)")
    assert buffer.statistics() == {"size": 5, "num_added": 7, "capacity": 5}


def test_a_column_that_began_with_whole_numbers_takes_fractions():
    buffer, restored = (ReplayBuffer(10, replay_batch_size=200, seed=0) for _ in range(2))
    for rewards in ([1, 2], [0.5], [3]):
        buffer.add({"rewards": rewards})
    restored.load_state_dict(buffer.state_dict())
    assert set(buffer.replay()["rewards"]) == set(restored.replay()["rewards"]) == {1, 2, 0.5, 3}
