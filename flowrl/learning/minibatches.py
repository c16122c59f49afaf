"""Cutting a batch's rows into minibatches."""

import math

import numpy as np


def shuffled_minibatches(
    rows: int, epochs: int, size: int, run: int, rng: np.random.Generator
) -> list[np.ndarray] | None:
    """The row indexes of each update, or None for one update on the whole batch.

    The parts are of near-equal size, so that no epoch ends on a noisy handful of rows. Rows are
    shuffled in runs of `run`, which stay together and in order.
    """
    if not 0 < size < rows:
        return None if epochs == 1 else [np.arange(rows)] * epochs
    runs = math.ceil(rows / run)
    count = min(math.ceil(rows / size), runs)
    orders = (rng.permutation(runs) for _ in range(epochs))
    split = np.array_split if runs % count else lambda order, parts: order.reshape(parts, -1)
    parts = [part for order in orders for part in split(order, count)]
    return parts if run == 1 else [_rows_of(part, run, rows) for part in parts]


def _rows_of(runs: np.ndarray, length: int, rows: int) -> np.ndarray:
    """Sorting puts the batch's last run, which alone may be short, at the end."""
    indexes = (np.sort(runs)[:, None] * length + np.arange(length)).ravel()
    return indexes[indexes < rows]
