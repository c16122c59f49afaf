"""The interquartile mean and the probability of improvement, with percentile bootstrap intervals.

The estimators are those of Agarwal et al. (2021), for one task. Runs are what is resampled.
"""

import numpy as np

Interval = tuple[float, float]

RESAMPLES = 10_000
BAND_RESAMPLES = 2_000
_PERCENTILES = (2.5, 97.5)


def iqm(values: np.ndarray) -> np.ndarray:
    """Along the last axis, the mean without the lowest and the highest quarter, rounded down."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def iqm_interval(scores: np.ndarray, resamples: int = RESAMPLES) -> Interval | None:
    """None for one run, which says nothing of the spread."""
    if len(scores) < 2:
        return None
    picks = np.random.default_rng(0).integers(len(scores), size=(resamples, len(scores)))
    return _middle(iqm(np.sort(scores)[picks]))  # Sorted, so that the runs' order does not count.


def improvement(first: np.ndarray, second: np.ndarray) -> tuple[float, Interval | None]:
    """The chance that a score of `first` is above one of `second`, with a tie as a half."""
    rows, columns = np.sort(first)[:, None], np.sort(second)
    wins = (rows > columns) + (rows == columns) / 2
    if min(wins.shape) < 2:
        return float(wins.mean()), None
    random = np.random.default_rng(0)
    # How often each run is drawn, in each resample.
    left, right = (random.multinomial(n, np.full(n, 1 / n), RESAMPLES) for n in wins.shape)
    return float(wins.mean()), _middle(((left @ wins) * right).sum(1) / wins.size)


def _middle(estimates: np.ndarray) -> Interval:
    low, high = np.percentile(estimates, _PERCENTILES)
    return float(low), float(high)
