"""Each run's curve and score within the budget that all share, and notes on what is amiss."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from flowrl.errors import ConfigError
from flowrl.reporting.groups import Groups, setup_key
from flowrl.reporting.keys import has_no_success
from flowrl.reporting.stored_runs import StoredRun
from flowrl.reporting.text import amount, key_title, listed, printable

_NEAR = 0.25  # Of the budget. A score that was measured further from its end gets a note.
_SAME = 0.05  # Of the budget. Runs that end so close together got equally far.


@dataclass
class Trace:
    """The metric of one run, whose last value is its score."""

    xs: np.ndarray
    values: np.ndarray
    diverged: bool


@dataclass
class Scores:
    traces: dict[str, list[Trace]]
    left_out: dict[str, int]
    budget: float
    notes: list[str]


class _Log:
    """One run's results, along `x`."""

    def __init__(self, run: StoredRun, x: str, metric: str) -> None:
        self.run = run
        rows = [row for row in run.results if math.isfinite(_number(run, row, x))]
        rows = [row | {metric: 0.0} if has_no_success(row, metric) else row for row in rows]
        steps = np.array([row[x] for row in rows], float)
        # Where a log goes back, as on resuming from an earlier checkpoint, the later lines hold.
        holds = steps <= np.minimum.accumulate(steps[::-1])[::-1]
        self.goes_back = not holds.all()
        rows, steps = [row for row, held in zip(rows, holds, strict=True) if held], steps[holds]
        self.xs = np.array([row[x] for row in rows if metric in row], float)
        self.values = np.array([_number(run, row, metric) for row in rows if metric in row])
        self.end = steps.max(initial=-math.inf)
        self.before_end = steps[steps < self.end].max(initial=-math.inf)
        goal = run.stop.get(x, run.stop.get(x.replace("/", ".")))
        self.goal = goal if goal is not None and self.before_end < goal <= self.end else None
        self.is_unfinished = _is_unfinished(run) and not run.has_diverged
        if run.has_diverged:  # It raised, before it could log a NaN.
            self.xs = np.append(self.xs, max(self.end, 0))
            self.values = np.append(self.values, math.nan)
        self.ends_badly = bool(len(self.values)) and not math.isfinite(self.values[-1])

    @property
    def budget(self) -> float:
        return self.end if self.goal is None else self.goal

    def has_begun(self) -> bool:
        """Before its first episode ends, a run's metric is NaN, which is no divergence."""
        return np.isfinite(self.values).any() or (self.ends_badly and not self.is_unfinished)

    def only_overshoots(self, budget: float) -> bool:
        """Whether it was given `budget`, and passed that only by finishing its last iteration."""
        return self.before_end < budget if self.goal is None else self.goal == budget


def scored(groups: Groups, x: str, metric: str, mode: str) -> Scores:
    notes: list[str] = []
    logs = {
        label: _independent([_Log(run, x, metric) for run in runs], notes)
        for label, runs in groups.items()
    }
    every = [log for group in logs.values() for log in group]
    if not any(np.isfinite(log.values).any() for log in every):
        names = listed([log.run.name for log in every])
        raise ConfigError(
            printable(f"No result of {names} has a number for both {x} and {metric} yet.")
        )
    begun = [log for log in every if log.has_begun()]
    # A run that diverged is the worst at any later point, so the others need not be cut to it.
    sound = [log for log in begun if not log.ends_badly] or begun
    budget, shortest = min(log.budget for log in sound), min(log.end for log in sound)
    cut = [log for log in begun if log.end > shortest and not log.only_overshoots(budget)]
    kept = {log: log.xs <= (shortest if log in cut else math.inf) for log in begun}
    seen = np.concatenate([log.values[within] for log, within in kept.items()])
    if not len(seen := seen[np.isfinite(seen)]):
        problem = f"No run has a number for {metric} within the {amount(budget)} {key_title(x)}"
        raise ConfigError(printable(f"{problem} that all of them share."))
    worst = float(seen.min() if mode == "max" else seen.max())
    traces = {log: trace for log in begun if (trace := _trace(log, kept[log], worst))}

    unit = key_title(x)
    overrun = _back_to_budget(traces, budget)
    if cut:
        shortest_runs = listed([log.run.name for log in sound if log.budget == budget])
        longest = amount(max(log.budget for log in cut))
        cause = "Some runs ended at a goal, so the" if any(map(_ended_early, sound)) else "The"
        notes.append(
            f"{cause} budgets differ, from {amount(budget)} to {longest} "
            f"{unit}. Every run is scored within the shortest, that of {shortest_runs}."
        )
    diverged = [log for log, trace in traces.items() if trace.diverged]
    remarks = {
        f"Diverged, with a DataError or with no number as the last {metric}, and so scored as the "
        f"worst value that any run had ({amount(worst)})": diverged,
        f"Scored between two results, as the last lies well past the budget of {amount(budget)} "
        f"{unit}": overrun,
        "Diverged later, after the shared budget": [
            log for log in traces if log.ends_badly and log not in diverged
        ],
        "Ended with a loss that is not finite, so the score may be that of an earlier policy": [
            log for log in traces if log not in diverged and _has_lost_its_loss(log.run)
        ],
        "Unfinished (still going, interrupted or failed)": [
            log for log in every if log.is_unfinished and not log.run.has_patience
        ],
        "Stopped early by patience, or unfinished": [
            log for log in every if log.is_unfinished and log.run.has_patience
        ],
        f"Left out, for want of a value of {metric} within the budget": [
            log for log in every if log not in traces
        ],
        f"Scored more than {_NEAR:.0%} before or after the budget of {amount(budget)} {unit}, as "
        "no value is nearer": [
            log
            for log, trace in traces.items()
            if not trace.diverged and abs(trace.xs[-1] - budget) > _NEAR * abs(budget)
        ],
        f"The log goes back in {unit}, and its later lines count": [
            log for log in traces if log.goes_back
        ],
    }
    for remark, found in remarks.items():
        if found:
            notes.append(f"{remark}: {listed([log.run.name for log in found])}.")
    by_label = {
        label: [traces[log] for log in group if log in traces] for label, group in logs.items()
    }
    left_out = {label: len(logs[label]) - len(group) for label, group in by_label.items()}
    return Scores({k: v for k, v in by_label.items() if v}, left_out, float(budget), notes)


def _back_to_budget(traces: dict[_Log, Trace], budget: float) -> list[_Log]:
    """Interpolate the score of those that overran, if some got clearly further than others."""
    sound = {log: trace for log, trace in traces.items() if not trace.diverged}
    ends = [max(trace.xs[-1], budget) for trace in sound.values()]
    if not ends or max(ends) - min(ends) <= _SAME * abs(budget):
        return []
    overrun = [log for log, trace in sound.items() if trace.xs[0] <= budget < trace.xs[-1]]
    for trace in map(sound.__getitem__, overrun):
        within, last = trace.xs < budget, np.interp(budget, trace.xs, trace.values)
        trace.xs = np.append(trace.xs[within], budget)
        trace.values = np.append(trace.values[within], last)
    return overrun


def _ended_early(log: _Log) -> bool:
    """At a goal other than a budget."""
    return bool(log.run.stop) and log.goal is None and not (log.is_unfinished or log.ends_badly)


def _trace(log: _Log, within: np.ndarray, worst: float) -> Trace | None:
    xs, values = log.xs[within], log.values[within]
    counts = np.isfinite(values)
    diverged = False
    if log.ends_badly and len(xs) and not counts[-1]:
        since = np.flatnonzero(counts).max(initial=-1) + 1
        # Only a gap, if numbers come again after the budget.
        if diverged := not np.isfinite(log.values[since:]).any():
            values[since:], counts[since:] = worst, True
    return Trace(xs[counts], values[counts], diverged) if counts.any() else None


def _independent(logs: list[_Log], notes: list[str]) -> list[_Log]:
    """Of the runs with one seed and the same settings, the one that got furthest."""
    repeats: dict[object, list[_Log]] = {}
    for log in logs:
        key = log if log.run.seed is None else (str(log.run.seed), setup_key(log.run))
        repeats.setdefault(key, []).append(log)
    chosen = []
    for same in repeats.values():
        chosen.append(furthest := max(same, key=lambda log: log.end))
        if len(same) > 1:
            notes.append(
                f"{listed([log.run.name for log in same])} have the same seed and settings, so "
                f"they are not independent. Only {furthest.run.name} counts."
            )
    return chosen


def _number(run: StoredRun, row: dict[str, Any], key: str) -> float:
    value = row.get(key)
    if value is None or isinstance(value, Real):
        return math.nan if value is None else float(value)
    raise ConfigError(printable(f"In {run.name}, {key} is {value!r:.60}, which is not a number."))


def _is_unfinished(run: StoredRun) -> bool:
    """Whether it has met none of its goals. That of a function is unknown."""
    if not run.results:
        return True
    last = {key.replace("/", "."): value for key, value in run.results[-1].items()}
    reached = ((last.get(key.replace("/", ".")), goal) for key, goal in run.stop.items())
    return bool(run.stop) and not any(
        isinstance(value, int | float) and value >= goal for value, goal in reached
    )


def _has_lost_its_loss(run: StoredRun) -> bool:
    losses = [value for key, value in run.results[-1].items() if key.endswith("/total_loss")]
    return any(
        loss is None or (isinstance(loss, float) and not math.isfinite(loss)) for loss in losses
    )
