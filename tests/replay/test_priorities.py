import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from flowrl.errors import DataError
from flowrl.replay.buffer import ReplayBuffer
from flowrl.replay.priorities import SumTree


def prioritized(capacity, alpha=1.0, batch_size=20_000, eps=0.0):
    return ReplayBuffer(capacity, 0, batch_size, alpha, 0.4, eps, seed=0)


def shares(buffer):
    batch = buffer.replay()
    return np.bincount(batch["n"]) / batch.count


def test_shares_and_weights_follow_the_papers_formulas(steps):
    buffer = prioritized(8, alpha=0.6, eps=0.5)
    buffer.add(steps(0, 4))
    buffer.update_priorities([0, 1, 2, 3], [0.0, -1.0, 3.0, 9.0])
    chances = np.array([0.5, 1.5, 3.5, 9.5]) ** 0.6
    chances /= chances.sum()
    weights = (4 * chances) ** -0.4
    batch = buffer.replay()
    assert_allclose(shares(buffer), chances, atol=0.01)
    assert_allclose(batch["weights"], (weights / weights.max())[batch["n"]], rtol=1e-6)
    assert batch["weights"].dtype == np.float32


@pytest.mark.parametrize("capacity", [5, 2048, 2049, 70_000])
def test_a_tree_of_any_depth_draws_in_proportion(capacity):
    tree, slots = SumTree(capacity), np.array([0, 1, capacity // 2, capacity - 1])
    tree.set(slots, np.array([1.0, 2.0, 3.0, 4.0]))
    found, counts = np.unique(tree.draw(20_000, np.random.default_rng(0)), return_counts=True)
    assert_equal(found, slots)
    assert_allclose(counts / 20_000, [0.1, 0.2, 0.3, 0.4], atol=0.015)


@pytest.mark.parametrize("share", [0.0, np.nextafter(1.0, 0.0)])
def test_the_most_extreme_random_numbers_still_draw_a_filled_slot(share):
    class Extreme:
        def random(self, shape):
            return np.full(shape, share)

    tree, slots = SumTree(70_000), np.array([1100, 1101, 40_001])
    tree.set(slots, np.array([1e-8, 1e8, 0.1]))
    assert tree.draw(1, Extreme())[0] in slots


def test_new_rows_get_the_highest_priority_ever_seen(steps):
    buffer = prioritized(8)
    buffer.add(steps(0, 1))
    buffer.update_priorities([0], [4.0])
    buffer.update_priorities([0], [1.0])
    buffer.add(steps(1, 2))
    assert_allclose(shares(buffer), [0.2, 0.8], atol=0.01)


def test_a_priorities_column_gives_the_first_priorities(steps):
    buffer = prioritized(2)
    buffer.add(steps(0, 3, priorities=[100.0, -1.0, 3.0]))
    assert "priorities" not in buffer.replay()
    assert_allclose(shares(buffer), [0, 0.25, 0.75], atol=0.01)


def test_after_millions_of_extreme_updates_only_filled_slots_are_drawn(steps):
    buffer, rng = prioritized(100_000, batch_size=512, eps=1e-6), np.random.default_rng(0)
    buffer.add(steps(1, 3001))
    for _ in range(100):
        buffer.update_priorities(rng.integers(3000, size=20_000), 10 ** rng.uniform(-8, 8, 20_000))
        batch = buffer.replay()
        assert batch["n"].min() >= 1
        assert batch["weights"].min() > 0
        assert batch["weights"].max() == 1
    buffer.update_priorities(np.arange(3000), np.full(3000, 1e-8))
    assert buffer.replay()["n"].mean() == pytest.approx(1500, rel=0.1)


def test_rows_can_be_drawn_when_every_priority_is_zero(steps):
    buffer = prioritized(8)
    buffer.add(steps(0, 2, priorities=[0.0, 0.0]))
    assert_allclose(shares(buffer), [0.5, 0.5], atol=0.01)


@pytest.mark.parametrize("errors", [[5.0, np.nan], [5.0, -np.inf], [5.0], [[1, 2], [3, 4]]])
def test_bad_errors_are_refused_and_change_nothing(steps, errors):
    buffer = prioritized(8)
    buffer.add(steps(0, 2))
    before = buffer.state_dict()
    with pytest.raises(DataError, match="TD error"):
        buffer.update_priorities([0, 1], errors)
    assert_equal(buffer.state_dict(), before)


def test_a_batch_with_a_nan_priority_is_not_added(steps):
    buffer = prioritized(8)
    with pytest.raises(DataError, match="nan"):
        buffer.add(steps(0, 2, priorities=[1.0, np.nan]))
    assert (len(buffer), buffer.replay()) == (0, None)


def test_an_update_for_an_overwritten_row_is_ignored(steps):
    buffer = prioritized(4)
    buffer.add(steps(0, 4))
    batch = buffer.replay()
    buffer.add(steps(4, 6))
    buffer.update_priorities(batch["batch_indexes"], np.where(batch["n"] < 2, 1e6, 0.5))
    buffer.add(steps(6, 7))
    assert_allclose(shares(buffer), np.array([0, 0, 0, 0.5, 1, 1, 1]) / 3.5, atol=0.01)


def test_a_uniform_buffer_stays_uniform(steps):
    buffer = prioritized(2, alpha=0.0)
    buffer.add(steps(0, 2, priorities=[1.0, 9.0]))
    buffer.update_priorities([0, 1], [1.0, 9.0])
    assert not buffer.prioritized
    assert_allclose(shares(buffer), [0.5, 0.5], atol=0.01)
