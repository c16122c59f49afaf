"""Settings that change with the timestep."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from numbers import Real

from flowrl.errors import ConfigError


class PiecewiseLinear:
    """Straight lines between `[[timestep, value], ...]`, and constant outside the ends.

    Two points at one timestep make a jump: from that timestep on, the later one holds.
    """

    def __init__(self, points: Iterable[Sequence[float]]) -> None:
        pairs = _as_pairs(points)
        self._timesteps = [timestep for timestep, _ in pairs]
        self._values = [value for _, value in pairs]
        for earlier, later in pairwise(self._timesteps):
            if later < earlier:
                raise ConfigError(
                    f"A schedule's timesteps must be in increasing order, but {later:g} comes "
                    f"after {earlier:g}."
                )

    def __call__(self, timestep: float) -> float:
        timesteps, values = self._timesteps, self._values
        after = bisect_right(timesteps, timestep)
        if after == len(timesteps):
            return values[-1]
        if after == 0:
            return values[0]
        before = after - 1
        progress = (timestep - timesteps[before]) / (timesteps[after] - timesteps[before])
        return values[before] + progress * (values[after] - values[before])

    @property
    def points(self) -> list[list[float]]:
        return [list(point) for point in zip(self._timesteps, self._values, strict=True)]

    def __repr__(self) -> str:
        return f"PiecewiseLinear({self.points})"


def _as_pairs(points: Iterable[Sequence[float]]) -> list[tuple[float, float]]:
    try:
        pairs = [(timestep, value) for timestep, value in points]
    except (TypeError, ValueError):
        pairs = []
    if not pairs or not all(_is_finite_number(number) for pair in pairs for number in pair):
        raise ConfigError(
            "A schedule is a list of [timestep, value] pairs of finite numbers, such as "
            f"[[0, 1e-3], [100_000, 0]], not {points!r}."
        )
    return [(float(timestep), float(value)) for timestep, value in pairs]


def _is_finite_number(number: object) -> bool:
    return isinstance(number, Real) and not isinstance(number, bool) and math.isfinite(number)
