"""Learning curves, with a band across seeds."""

import io
import os
import warnings
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flowrl.errors import ConfigError, FlowWarning, import_extra
from flowrl.reporting.groups import Groups, all_runs, grouped, shared_env
from flowrl.reporting.stored_runs import StoredRun, flat_key
from flowrl.reporting.text import key_title, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(
    runs: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    x: str = "timesteps_total",
    y: str = "episode_reward_mean",
) -> "Figure":
    """Draw learning curves: each group's mean, with a band from its lowest run to its highest.

    The mean ends with the group's shortest run, and thin lines show each run in full. It needs the
    `plot` extra.

    Runs that differ only in their seed form a group. Settings that say where a run is computed or
    how often it reports, such as `device` and `evaluation_interval`, do not count. Code, such as a
    custom model, is not recorded, so two named folders that repeat the same seeds stay apart. A
    group is labelled by the named folder that holds just it, or else by the settings that differ.

    Args:
        runs: A run, which is a run folder, a JSON Lines file or a list of results; a folder with
            run folders up to three levels down; a study's folder, for its confirmation runs; a
            list of those; or a dict from a label to any of those, to choose the groups yourself.
        path: A `.png`, `.svg` or `.pdf` file to save the figure to.
        x: The result's key for the horizontal axis, such as `time_total_s`.
        y: The key to draw, nested by dots or slashes, such as `learner.default_policy.entropy`.

    Returns:
        The matplotlib figure.
    """
    import_extra("matplotlib", package="matplotlib", needed_for="Plotting")
    groups = grouped(runs, labels_lone_runs=False)
    x, y = (flat_key(name, all_runs(groups)) for name in (x, y))
    figure = _figure(_curves(groups, x, y), shared_env(groups), x, y)
    if path is not None:
        _save(figure, Path(path).expanduser())
    return figure


def _curves(groups: Groups, x: str, y: str) -> dict[str, list[np.ndarray]]:
    """One run that has only just begun, or that failed, does not keep the others from view."""
    curves: dict[str, list[np.ndarray]] = {}
    blank = []
    for label, runs in groups.items():
        for run in runs:
            if (points := _points(run, x, y)).size:
                curves.setdefault(label, []).append(points)
            else:
                blank.append(run.name)
    problem = printable(f"No result of {', '.join(blank)} has a number for both {x} and {y} yet.")
    if not curves:
        raise ConfigError(problem)
    if blank:
        warnings.warn(f"{problem} The plot leaves that out.", FlowWarning, stacklevel=3)
    return curves


def _points(run: StoredRun, x: str, y: str) -> np.ndarray:
    """[2, points], in the order of `x`."""
    pairs = [(result.get(x), result.get(y)) for result in run.results]
    numbers = [pair for pair in pairs if all(isinstance(value, Real) for value in pair)]
    points = np.array(numbers, float).reshape(-1, 2)
    points = points[np.isfinite(points).all(axis=1)]
    return points[points[:, 0].argsort(kind="stable")].T


def _figure(curves: dict[str, list[np.ndarray]], title: str, x: str, y: str) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7.5, 4.5), dpi=130, layout="constrained")
    axes = figure.subplots()
    lines = [_draw(axes, group, f"C{index}") for index, group in enumerate(curves.values())]
    labels = [f"{name} ({len(g)} runs)" if len(g) > 1 else name for name, g in curves.items()]
    texts = [
        *axes.legend(lines, labels, frameon=False).get_texts(),
        axes.set_title(title, loc="left"),
        axes.set_xlabel(key_title(x)),
        axes.set_ylabel(key_title(y)),
    ]
    for text in texts:
        text.set_parse_math(False)
        text.set_text("\n".join(map(printable, text.get_text().split("\n"))))
    if axes.get_xlim()[1] >= 10_000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    # Jupyter shows a figure by itself only after pyplot, with its global state, was used.
    figure._repr_png_ = lambda: _png(figure)  # type: ignore[attr-defined]
    return figure


def _draw(axes: Any, runs: list[np.ndarray], colour: str) -> Any:
    """The mean stops with the shortest run: that of the remaining ones would favour slow seeds."""
    steps = np.unique(np.concatenate([xs for xs, _ in runs]))
    steps = steps[
        (steps >= max(xs[0] for xs, _ in runs)) & (steps <= min(xs[-1] for xs, _ in runs))
    ]
    values = np.array([np.interp(steps, xs, ys) for xs, ys in runs])
    if len(runs) > 1:
        axes.fill_between(steps, values.min(0), values.max(0), color=colour, alpha=0.18, lw=0)
        for xs, ys in runs:
            axes.plot(xs, ys, color=colour, alpha=0.4, lw=0.6)
    marker = "o" if len(steps) == 1 else None
    return axes.plot(steps, values.mean(0), color=colour, lw=2, marker=marker)[0]


def _save(figure: "Figure", file: Path) -> None:
    formats = figure.canvas.get_supported_filetypes()
    if file.suffix[1:].lower() not in formats:
        raise ConfigError(f"A plot's file must end in .png, .svg or .pdf, unlike {file}.")
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file)


def _png(figure: "Figure") -> bytes:
    figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()
