"""What a comparison found, and the words that the terminal and the page share."""

import itertools
import math
import string
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowrl.reporting.comparison.estimates import Interval
from flowrl.reporting.text import amount, key_title, setting_text

ENOUGH_RUNS = 5
_ALL_PAIRS_UP_TO = 8  # Groups. Beyond that, only the pairs with the best are shown.
_SHORT_LABEL = 24


@dataclass(frozen=True)
class Group:
    """The figures of the runs under one label."""

    scores: tuple[float, ...]
    iqm: float
    interval: Interval | None
    mean: float
    median: float
    diverged: int
    left_out: int
    curve: np.ndarray = field(repr=False, compare=False)  # [4, points]: x, IQM, low and high.


@dataclass(frozen=True)
class Improvement:
    """The chance that a run of one group beats a run of another."""

    probability: float
    interval: Interval | None


@dataclass(frozen=True, repr=False)
class Figures:
    metric: str
    mode: str
    x: str
    budget: float
    env: str
    groups: dict[str, Group]
    improvement: dict[tuple[str, str], Improvement]
    settings: dict[str, dict[str, list[Any]]]
    notes: list[str]


class Wording:
    """The figures as text, which is not yet escaped."""

    def __init__(self, figures: Figures) -> None:
        self.figures = figures
        labels = list(figures.groups)
        series = (itertools.product(string.ascii_uppercase, repeat=n) for n in itertools.count(1))
        self.letters = dict(
            zip(labels, map("".join, itertools.chain.from_iterable(series)), strict=False)
        )
        self.has_short_labels = all(len(label) <= _SHORT_LABEL for label in labels)
        self.pairs = list(itertools.combinations(labels, 2))
        self.pairs_title = "Probability of improvement"
        if len(labels) > _ALL_PAIRS_UP_TO:
            self.pairs = self.pairs[: len(labels) - 1]
            self.pairs_title += ", of the best group"
        place = f" on {figures.env}" if figures.env else ""
        self.summary = (
            f"{figures.metric}{place} after {amount(figures.budget)} {key_title(figures.x)}; "
            f"{'higher' if figures.mode == 'max' else 'lower'} is better."
        )
        sizes = [abs(v) for g in figures.groups.values() for v in (g.iqm, g.mean, g.median) if v]
        # The same decimals throughout: four digits of the largest figure, or two of the smallest.
        high, low = (math.floor(math.log10(pick(sizes, default=1))) for pick in (max, min))
        decimals = max(3 - high, 1 - low, 0)
        self._format = f",.{decimals}f" if decimals <= 6 and high < 9 else ".3e"

    def score(self, value: float) -> str:
        return format(value, self._format)

    def group_cells(self, label: str) -> list[str]:
        """The number of runs, the IQM, its interval, the mean and the median."""
        group = self.figures.groups[label]
        runs = str(len(group.scores))
        if group.left_out:
            runs += f" of {len(group.scores) + group.left_out}"
        if group.diverged:
            runs += f" ({group.diverged} diverged)"
        interval = _interval_text(group.interval, self._format)
        return [runs, self.score(group.iqm), interval, *map(self.score, (group.mean, group.median))]

    def pair_cells(self, pair: tuple[str, str]) -> list[str]:
        """The probability, its interval, and what may be concluded."""
        found = self.figures.improvement[pair]
        if found.interval is None or any(
            len(self.figures.groups[label].scores) < ENOUGH_RUNS for label in pair
        ):
            verdict = "too few runs"
        elif any(self.figures.groups[label].left_out for label in pair):
            verdict = "runs missing"  # They may be the ones that failed.
        else:
            low, high = found.interval
            verdict = "better" if low > 0.5 else "worse" if high < 0.5 else "not clear"
        return [f"{found.probability:.2f}", _interval_text(found.interval, ".2f"), verdict]

    def setting_cells(self, name: str) -> list[str]:
        values = self.figures.settings[name]
        return [" | ".join(map(setting_text, values[label])) or "-" for label in self.letters]


def _interval_text(interval: Interval | None, spec: str) -> str:
    return "none" if interval is None else f"[{interval[0]:{spec}}, {interval[1]:{spec}}]"
