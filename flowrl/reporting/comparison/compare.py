"""`compare`: which group of runs did better, and how sure that is."""

import itertools
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from flowrl.errors import ConfigError
from flowrl.reporting.comparison import estimates
from flowrl.reporting.comparison.figures import ENOUGH_RUNS, Figures, Group, Improvement
from flowrl.reporting.comparison.page import as_html, write_page
from flowrl.reporting.comparison.scores import Trace, scored
from flowrl.reporting.comparison.terminal import as_text
from flowrl.reporting.groups import (
    Groups,
    all_runs,
    differing_settings,
    grouped,
    is_of_the_env,
    setup_key,
    shared_env,
)
from flowrl.reporting.keys import EVALUATION_RETURN, TRAINING_RETURN
from flowrl.reporting.stored_runs import flat_key
from flowrl.reporting.text import listed, setting_text

_CURVE_POINTS = 120


class Comparison(Figures):
    """What `compare` found. It prints as a table, and shows as HTML in a notebook."""

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def compare(
    runs: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    metric: str | None = None,
    mode: Literal["max", "min"] = "max",
    x: str = "timesteps_total",
) -> Comparison:
    """Compare groups of runs by their interquartile mean (IQM) and probability of improvement.

    A run's score is its last value of `metric` within the budget that all runs share. Passing a
    budget only to finish an iteration does not count as having a longer one, but if runs then end
    over 5% apart, their scores are interpolated at the budget. A run whose metric
    ends in NaN or null has diverged: it loses to every other, and scores the worst value that any
    run had at any point. Of runs with the same seed and settings, only the longest counts.
    Intervals are 95% percentile bootstraps over runs, and seeded.

    Args:
        runs: What `plot` takes, grouped as there.
        out: An `.html` file, to which a self-contained page is written.
        metric: A result's key, nested by dots or slashes. By default it is
            `evaluation/episode_reward_mean` if every run has that, or else `episode_reward_mean`.
        mode: Whether the highest or the lowest score is best.
        x: The key in which the budget is counted, such as `time_total_s`.

    Returns:
        An object that prints as a table, and shows as the page in a notebook. Its `groups[label]`,
        best first, have `scores`, `iqm`, `interval` (None for one run), `mean`, `median`, and the
        counts `diverged` and `left_out`. `improvement[first, second]` has the `probability` that a
        run of the first group beats one of the second, and its `interval`. `settings[name][label]`
        lists a group's values of a setting that differs. It also has `metric`, `budget`, and
        `notes`, a list of all that makes the figures doubtful.
    """
    if mode not in ("max", "min"):
        raise ConfigError(f"mode must be 'max' or 'min', not {mode!r}.")
    groups = grouped(runs, labels_lone_runs=True)
    notes = []
    if metric is None:
        started = [run for run in all_runs(groups) if run.results]
        lacking = [
            run.name for run in started if not any(EVALUATION_RETURN in r for r in run.results)
        ]
        metric = TRAINING_RETURN if lacking or not started else EVALUATION_RETURN
        if 0 < len(lacking) < len(started):
            notes.append(f"Training returns are compared, as {listed(lacking)} had no evaluation.")
    x, metric = (flat_key(name, all_runs(groups)) for name in (x, metric))
    if x == metric:
        raise ConfigError(f"All runs are scored at the same {x}, so that cannot be the metric too.")
    scores = scored(groups, x, metric, mode)
    sign = 1 if mode == "max" else -1
    summaries = {k: _summary(traces, scores.left_out[k]) for k, traces in scores.traces.items()}
    summaries = dict(sorted(summaries.items(), key=lambda item: -sign * item[1].iqm))
    shown = {label: groups[label] for label in summaries}
    settings = differing_settings(shown)
    comparison = Comparison(
        metric=metric,
        mode=mode,
        x=x,
        budget=scores.budget,
        env=shared_env(shown),
        groups=summaries,
        improvement=_improvements(scores.traces, sign),
        settings=settings,
        notes=[*_on_setups(shown, settings), *scores.notes, *notes, *_on_few_runs(summaries)],
    )
    if out is not None:
        write_page(comparison, Path(out).expanduser())
    return comparison


def _summary(traces: list[Trace], left_out: int) -> Group:
    scores = np.array([trace.values[-1] for trace in traces])
    return Group(
        scores=tuple(scores.tolist()),
        iqm=float(estimates.iqm(scores)),
        interval=estimates.iqm_interval(scores),
        mean=float(scores.mean()),
        median=float(np.median(scores)),
        diverged=sum(trace.diverged for trace in traces),
        left_out=left_out,
        curve=_curve(traces),
    )


def _curve(traces: list[Trace]) -> np.ndarray:
    """It begins once all runs have a value. Each then holds its last, so it ends at the scores."""
    xs = np.unique(np.concatenate([trace.xs for trace in traces]))
    xs = xs[xs >= max(trace.xs[0] for trace in traces)]
    if len(xs) > _CURVE_POINTS:
        xs = np.linspace(xs[0], xs[-1], _CURVE_POINTS)
    values = np.array([np.interp(xs, trace.xs, trace.values) for trace in traces]).T
    band = [estimates.iqm_interval(at, estimates.BAND_RESAMPLES) or (at[0], at[0]) for at in values]
    return np.vstack([xs, estimates.iqm(values), np.transpose(band)])


def _improvements(traces: dict[str, list[Trace]], sign: int) -> dict[tuple[str, str], Improvement]:
    merits = {
        label: np.array([-np.inf if run.diverged else sign * run.values[-1] for run in group])
        for label, group in traces.items()
    }
    found = {}
    for first, second in itertools.combinations(sorted(merits), 2):
        chance, interval = estimates.improvement(merits[first], merits[second])
        found[first, second] = Improvement(chance, interval)
        found[second, first] = Improvement(
            1 - chance, interval and (1 - interval[1], 1 - interval[0])
        )
    return found


def _on_setups(groups: Groups, settings: dict[str, dict[str, list[Any]]]) -> list[str]:
    notes = []
    if "env" in settings:
        envs = dict.fromkeys(setting_text(env) for part in settings["env"].values() for env in part)
        notes.append(
            f"The envs differ ({listed(list(envs))}), so the scores may not be comparable."
        )
    if names := [name for name in settings if is_of_the_env(name) and name != "env"]:
        notes.append(f"The envs differ in {listed(names)}, so the scores may not be comparable.")
    if unknown := [run.name for run in all_runs(groups) if run.path and not run.setup]:
        notes.append(
            f"Env, settings and seed are unknown, with no readable run.json: {listed(unknown)}."
        )
    setups = {k: {setup_key(run) for run in runs if run.setup} for k, runs in groups.items()}
    if mixed := [label for label, keys in setups.items() if len(keys) > 1]:
        notes.append(f"Runs differ in more than their seed within {listed(mixed)}.")
    return notes


def _on_few_runs(groups: dict[str, Group]) -> list[str]:
    notes = []
    if single := [label for label, group in groups.items() if len(group.scores) == 1]:
        notes.append(f"One run gives no interval, and its score may be luck: {listed(single)}.")
    if few := [label for label, group in groups.items() if 1 < len(group.scores) < ENOUGH_RUNS]:
        notes.append(f"Under {ENOUGH_RUNS} runs are too few to trust an interval: {listed(few)}.")
    return notes
