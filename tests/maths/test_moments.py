import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from flowrl.errors import CheckpointError, DataError
from flowrl.maths.moments import RunningMoments

ROWS = np.random.default_rng(0).normal(3, 2, (200, 2, 3))


def test_pushing_and_merging_any_split_gives_the_moments_of_all_rows():
    first, second = RunningMoments((2, 3)), RunningMoments((2, 3))
    for part in np.split(ROWS[:90], [1, 1, 2, 40]):
        first.push(part)
    second.push(ROWS[90:])
    first.merge(second)
    first.merge(RunningMoments((2, 3)))
    assert first.count == 200
    assert_allclose(first.mean, ROWS.mean(0))
    assert_allclose(first.variance, ROWS.var(0))


def test_a_small_spread_around_a_huge_mean_is_kept():
    moments = RunningMoments()
    for _ in range(100):
        moments.push(1e9 + np.array([-1.0, 1.0]))
    assert moments.variance == pytest.approx(1.0)


def test_before_any_row_standardizing_changes_nothing():
    moments = RunningMoments((2,))
    assert (moments.count, moments.mean.tolist(), moments.variance.tolist()) == (0, [0, 0], [1, 1])


def test_a_restored_copy_continues_bit_for_bit():
    original, restored = RunningMoments((2, 3)), RunningMoments((2, 3))
    original.push(ROWS[:50])
    restored.load_state_dict(original.state_dict())
    for moments in (original, restored):
        moments.push(ROWS[50:])
    assert_array_equal([restored.mean, restored.variance], [original.mean, original.variance])


def test_other_shapes_are_refused():
    moments = RunningMoments((3,))
    with pytest.raises(DataError, match=r"\(3,\)"):
        moments.push(np.zeros(3))
    with pytest.raises(DataError, match=r"\(1,\)"):
        moments.merge(RunningMoments((1,)))
    with pytest.raises(CheckpointError, match=r"\(4,\)"):
        moments.load_state_dict(RunningMoments((4,)).state_dict())
