import pytest

from flowrl.data.schedules import PiecewiseLinear
from flowrl.errors import ConfigError


def test_it_is_linear_between_points_and_constant_outside():
    schedule = PiecewiseLinear([[100, 1.0], [200, 3.0], [600, 0]])
    timesteps = [0, 100, 150, 200, 500, 600, 10**12]
    assert [schedule(timestep) for timestep in timesteps] == [1, 1, 2, 3, 0.75, 0, 0]


def test_one_point_is_a_constant():
    schedule = PiecewiseLinear([(5, 0.1)])
    assert [schedule(0), schedule(5), schedule(9)] == [0.1] * 3


def test_two_points_at_one_timestep_make_a_jump():
    schedule = PiecewiseLinear([[0, 1], [10, 1], [10, 0.5], [20, 0]])
    assert [schedule(9), schedule(10), schedule(15)] == [1, 0.5, 0.25]


def test_unsorted_points_are_refused():
    with pytest.raises(ConfigError, match="10 comes after 20"):
        PiecewiseLinear([[20, 1], [10, 0]])


@pytest.mark.parametrize(
    "points", [[], None, 0.1, [0, 1], [[0]], [[0, 1, 2]], [[0, "1"]], [[0, float("nan")]], ["ab"]]
)
def test_malformed_points_are_refused(points):
    with pytest.raises(ConfigError, match=r"\[timestep, value\] pairs"):
        PiecewiseLinear(points)
