"""Showing a run as it goes: live on a terminal or in a notebook, and as plain lines elsewhere."""

import math
import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from flowrl.reporting.keys import number_at

# From a result to the value and the target of each of the run's goals, by name.
Standing = Callable[[Any], Mapping[str, tuple[float, float]]]

_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 32
_RATE_WINDOW = 20  # In drawings.
_UNKNOWN = "-"


def progress_display(title: str, standing: Standing) -> "Display":
    """The display that suits where standard output goes."""
    console = Console(highlight=False)
    if console.is_jupyter:
        return NotebookDisplay(title, standing)
    if console.file.isatty() and not console.is_dumb_terminal:
        return TerminalDisplay(title, standing, console)
    return PlainDisplay(title, standing)


class Curve:
    """A whole run's values in bounded memory: ever fewer of them are kept, evenly spaced."""

    def __init__(self) -> None:
        self._values: list[float] = []
        self._count = 0
        self._stride = 1
        self._last = math.nan

    def add(self, value: float) -> None:
        if not math.isfinite(value):
            return
        if self._count % self._stride == 0:
            self._values.append(value)
            if len(self._values) > 4 * _CURVE_WIDTH:
                self._values, self._stride = self._values[::2], 2 * self._stride
        self._count, self._last = self._count + 1, value

    def sparkline(self) -> str:
        values = self._values[:-1] + [self._last] * bool(self._values)
        if len(values) > _CURVE_WIDTH:
            spacing = (len(values) - 1) / (_CURVE_WIDTH - 1)
            values = [values[round(column * spacing)] for column in range(_CURVE_WIDTH)]
        low, high = min(values, default=0), max(values, default=0)
        scale = (len(_BARS) - 1) / (high - low or 1)
        return "".join(_BARS[round((value - low) * scale)] for value in values)


class Display(ABC):
    """Call it with each result, inside `with`. It draws only so often, and always the last."""

    seconds_between_drawings: float

    def __init__(self, title: str, standing: Standing) -> None:
        self.title = title
        self.standing = standing
        self.result: Mapping[str, Any] = {}
        self.rewards = Curve()
        self.evaluation: Mapping[str, Any] = {}
        self._is_drawn = True
        self._due = -math.inf
        self._marks: deque[tuple[float, float]] = deque(maxlen=_RATE_WINDOW)

    def __call__(self, result: Mapping[str, Any]) -> None:
        self.result, self._is_drawn = result, False
        self.evaluation = result.get("evaluation", self.evaluation)
        self.rewards.add(number_at(result, "episode_reward_mean"))
        if time.monotonic() >= self._due:
            self._refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_drawn:
            self._refresh()

    def _refresh(self) -> None:
        self._marks.append((self._figure("timesteps_total"), self._figure("time_total_s")))
        self._is_drawn = True
        self.draw()
        self._due = time.monotonic() + self.seconds_between_drawings

    @abstractmethod
    def draw(self) -> None: ...

    def figures(self) -> dict[str, str]:
        """The newest figures as text, by label."""
        figures = {
            "iteration": _whole(self._figure("training_iteration")),
            "steps": _whole(self._figure("timesteps_total")),
            "steps/s": _whole(self._steps_per_second()),
            "episodes": _whole(self._figure("episodes_total")),
            "time": _clock(self._figure("time_total_s")),
            "reward": _short(self._figure("episode_reward_mean")),
        }
        if "success_rate" in self.result:
            figures["success"] = _percent(self._figure("success_rate"))
        if self.evaluation:
            figures["evaluation"] = _short(number_at(self.evaluation, "episode_reward_mean"))
        if "success_rate" in self.evaluation:
            figures["evaluation success"] = _percent(number_at(self.evaluation, "success_rate"))
        return figures

    def panel(self) -> Panel:
        figures = self.figures()
        reward = Text.assemble((figures.pop("reward"), "bold"), "  ")
        reward.append(self.rewards.sparkline(), "green")
        rows = _grid(2)
        rows.add_row(Text("reward", "dim"), reward)
        for label in ("success", "evaluation", "evaluation success"):
            if figure := figures.pop(label, None):
                rows.add_row(Text(label, "dim"), Text(figure, "bold"))
        counts = _grid(len(figures), gap=4)
        counts.add_row(*(Text(label, "dim") for label in figures))
        counts.add_row(*(Text(figure, "bold") for figure in figures.values()))
        parts: list[Any] = [counts, "", rows]
        if standing := self.standing(self.result):
            parts += ["", _goals(standing)]
        body = _grid(1)
        for part in parts:
            body.add_row(part)
        title = Text(self.title, "bold cyan")
        return Panel(body, title=title, title_align="left", border_style="dim", expand=False)

    def _figure(self, key: str) -> float:
        return number_at(self.result, key)

    def _steps_per_second(self) -> float:
        """Over the last few drawings; at the first, over the whole run."""
        steps, seconds = self._marks[-1] if self._marks else (0, 0)
        earlier_steps, earlier_seconds = self._marks[0] if len(self._marks) > 1 else (0, 0)
        return (steps - earlier_steps) / (seconds - earlier_seconds or math.nan)


class PlainDisplay(Display):
    seconds_between_drawings = 2.0

    def draw(self) -> None:
        line = "  ".join(f"{label} {figure}" for label, figure in self.figures().items())
        print(line, file=sys.stdout, flush=True)


class TerminalDisplay(Display):
    seconds_between_drawings = 0.25

    def __init__(self, title: str, standing: Standing, console: Console) -> None:
        super().__init__(title, standing)
        # A thread that refreshed it would take the interpreter from training.
        self._live = Live(console=console, auto_refresh=False, redirect_stderr=sys.stderr.isatty())

    def __enter__(self) -> Self:
        self._live.start()
        self.draw()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            super().__exit__(*exception)
        finally:
            self._live.stop()

    def draw(self) -> None:
        self._live.update(self.panel(), refresh=True)


class NotebookDisplay(Display):
    """One output that is replaced in place, which needs no widgets."""

    seconds_between_drawings = 0.5

    def __enter__(self) -> Self:
        from IPython.display import display

        self._output = display(self.panel(), display_id=True)
        return self

    def draw(self) -> None:
        self._output.update(self.panel())


def _goals(standing: Mapping[str, tuple[float, float]]) -> Table:
    """A bar for each goal. One that is not above zero has no natural start, so fills when met."""
    goals = _grid(3)
    for name, (value, target) in standing.items():
        share = 1.0 if value >= target else value / target if 0 < value < target else 0.0
        bar = ProgressBar(1.0, share, width=20, complete_style="cyan", finished_style="green")
        goals.add_row(Text(name, "dim"), bar, Text(f"{_short(value)} / {_short(target)}"))
    return goals


def _grid(columns: int, gap: int = 2) -> Table:
    grid = Table.grid(padding=(0, gap))
    for _ in range(columns):
        grid.add_column()
    return grid


def _whole(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) else _UNKNOWN


def _short(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1000 else _whole(value)


def _percent(value: float) -> str:
    return f"{value:.0%}" if math.isfinite(value) else _UNKNOWN


def _clock(seconds: float) -> str:
    if not math.isfinite(seconds):
        return _UNKNOWN
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
