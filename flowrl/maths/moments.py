"""The mean and variance of a stream of rows."""

from typing import Any

import numpy as np

from flowrl.errors import CheckpointError, DataError


class RunningMoments:
    """The `count`, `mean` and population `variance` of all rows so far, in float64.

    Parts are combined by the pairwise update of Chan, Golub and LeVeque, which stays accurate when
    the mean is far larger than the spread. Before any row the mean is 0 and the variance 1, so that
    standardizing changes nothing. An update replaces the arrays; it never writes into them.
    """

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count = 0
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)

    def push(self, rows: np.ndarray) -> None:
        """Take in `[B, *shape]` rows."""
        rows = np.asarray(rows, np.float64)
        if rows.ndim == 0 or rows.shape[1:] != self.mean.shape:
            raise DataError(
                f"Expected rows of shape {self.mean.shape}, not an array of shape {rows.shape}."
            )
        if count := len(rows):
            mean = rows.sum(axis=0) / count
            self._combine(count, mean, np.square(rows - mean).sum(axis=0) / count)

    def merge(self, other: "RunningMoments") -> None:
        """Take in all the rows that `other` has seen."""
        if other.mean.shape != self.mean.shape:
            raise DataError(f"Cannot merge shape {other.mean.shape} into {self.mean.shape}.")
        if other.count:
            self._combine(other.count, other.mean, other.variance)

    def _combine(self, count: int, mean: np.ndarray, variance: np.ndarray) -> None:
        total = self.count + count
        old, new = self.count / total, count / total
        shift = mean - self.mean
        self.variance = old * self.variance + new * variance + old * new * shift * shift
        self.mean = self.mean + new * shift
        self.count = total

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (shape := np.shape(state["mean"])) != self.mean.shape:
            raise CheckpointError(f"The saved moments have shape {shape}, not {self.mean.shape}.")
        self.count = state["count"]
        self.mean = np.array(state["mean"], np.float64)
        self.variance = np.array(state["variance"], np.float64)
