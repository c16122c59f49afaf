"""The SVG charts of a comparison.

Widths are percentages and heights are pixels, so a chart fits any screen while its text keeps its
size. They hold no text of the user's.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from flowrl.reporting.comparison.estimates import Interval

NUM_COLOURS = 8
_HEIGHT, _LINE_HEIGHT = 300, 14
_CROWD = 4  # More bands than this are drawn fainter.
_DASHES = ("none", "7 3", "2 3", "9 3 2 3")
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


class Scale:
    """A range that holds some values, with about `steps` round ticks."""

    def __init__(self, values: Iterable[float], steps: int, margin: float = 0.04) -> None:
        low, high = min(values := list(values)), max(values)
        is_flat = high - low <= 1e-9 * abs(high)
        room = (abs(high) / 10 or 1) if is_flat else margin * (high - low)
        self.low, self.high = low - room, high + room
        rough = (self.high - self.low) / steps
        power = 10.0 ** math.floor(math.log10(rough))
        step = min((power * n for n in (1, 2, 5, 10)), key=lambda s: abs(math.log(s / rough)))
        ticks = [
            n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]
        size = max(abs(self.low), abs(self.high))
        unit, prefix = next(
            ((u, p) for u, p in _PREFIXES if size >= 5 * u and step >= u / 10), (1, "")
        )
        self.ticks = {
            tick: f"{tick / unit:.10g}{prefix}".replace("-", "−") if tick else "0" for tick in ticks
        }

    def percent(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def series_class(index: int) -> str:
    return f"s{index % NUM_COLOURS}"


def line_sample(index: int) -> str:
    line = f'<path class="line {series_class(index)}" d="M0 5H26" {_dashes(index)}/>'
    return f'<svg class="sample" width="26" height="10" aria-hidden="true">{line}</svg>'


def curves(lines: Sequence[np.ndarray], letters: Sequence[str]) -> str:
    """Each line is [4, points]: x, the value, and the band's edges."""
    across = Scale([0, *(x for line in lines for x in line[0, [0, -1]])], 5, margin=0)
    up = Scale((y for line in lines for y in (line[1:].min(), line[1:].max())), 5)

    def height(value: float) -> float:
        return round(_HEIGHT * (1 - up.percent(value) / 100), 1)

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        return " ".join(f"{across.percent(x)},{height(y)}" for x, y in zip(xs, ys, strict=True))

    axes = [f'<line class="axis" x2="100%" y1="{_HEIGHT}" y2="{_HEIGHT}"/>']
    for tick, text in up.ticks.items():
        y = height(tick)
        axes.append(f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/>')
        axes.append(f'<text x="-8" y="{y}" dy="4" text-anchor="end">{text}</text>')
    for tick, text in across.ticks.items():
        x = f"{across.percent(tick)}%"
        axes.append(f'<line class="axis" x1="{x}" x2="{x}" y1="{_HEIGHT}" y2="{_HEIGHT + 4}"/>')
        axes.append(f'<text x="{x}" y="{_HEIGHT + 18}" text-anchor="middle">{text}</text>')
    bands, strokes, ends = [], [], []
    places = _spread([height(line[1, -1]) for line in lines])
    for index, (xs, ys, lows, highs) in enumerate(lines):
        colour = series_class(index)
        outline = f"{points(xs, highs)} {points(xs[::-1], lows[::-1])}"
        bands.append(f'<polygon class="band {colour}" points="{outline}"/>')
        strokes.append(
            f'<polyline class="line {colour}" points="{points(xs, ys)}" {_dashes(index)}/>'
        )
        x, y, place = f"{across.percent(xs[-1])}%", height(ys[-1]), round(places[index], 1)
        ends.append(f'<circle class="{colour}" cx="{x}" cy="{y}" r="3"/>')
        if len(lines) * _LINE_HEIGHT <= _HEIGHT:
            ends += [
                f'<line class="leader {colour}" x1="{x}" y1="{y}" x2="101.5%" y2="{place}"/>',
                f'<text class="end" x="101.5%" dx="3" y="{place}" dy="4">{letters[index]}</text>',
            ]
    kind = "curves crowded" if len(lines) > _CROWD else "curves"
    indent = 12 + 7 * max(map(len, up.ticks.values()), default=0)
    return (
        f'<div class="{kind}" style="padding-left:{indent}px">'
        f'<svg width="100%" height="{_HEIGHT + 24}" role="img" aria-label="Learning curves">'
        f'{"".join(axes)}<svg width="100%" height="{_HEIGHT}" viewBox="0 0 100 {_HEIGHT}" '
        f'preserveAspectRatio="none">{"".join(bands + strokes[::-1])}</svg>'
        f"{''.join(ends)}</svg></div>"
    )


def estimate(
    scale: Scale, index: int, value: float, interval: Interval | None, runs: Sequence[float] = ()
) -> str:
    """A bar for the interval, a stroke for the value, and a dot for each run."""
    parts = [
        f'<line class="grid" x1="{x}%" x2="{x}%" y2="100%"/>'
        for x in map(scale.percent, scale.ticks)
    ]
    middle = 11 if runs else 16
    if interval:
        low, high = map(scale.percent, interval)
        parts.append(f'<rect x="{low}%" width="{high - low:.2f}%" y="{middle - 6}" height="12"/>')
    x = scale.percent(value)
    parts.append(f'<line class="mark" x1="{x}%" x2="{x}%" y1="{middle - 8}" y2="{middle + 8}"/>')
    parts += [f'<circle class="run" cx="{scale.percent(run)}%" cy="25" r="2.5"/>' for run in runs]
    return (
        f'<svg class="{series_class(index)}" width="100%" height="32" aria-hidden="true">'
        f"{''.join(parts)}</svg>"
    )


def ruler(scale: Scale) -> str:
    """The ticks that head a column of estimates."""
    texts = "".join(
        f'<text x="{scale.percent(tick)}%" y="12" text-anchor="middle">{text}</text>'
        for tick, text in scale.ticks.items()
    )
    return f'<svg width="100%" height="16" aria-hidden="true">{texts}</svg>'


def _dashes(index: int) -> str:
    """A second cue beside colour, which shifts where the colours come round again."""
    return f'stroke-dasharray="{_DASHES[(index + index // NUM_COLOURS) % len(_DASHES)]}"'


def _spread(heights: list[float]) -> list[float]:
    """Near these, in the same order, and a line of text apart."""
    places, floor = list(heights), -math.inf
    order = sorted(range(len(places)), key=places.__getitem__)
    for index in order:
        floor = places[index] = max(places[index], floor + _LINE_HEIGHT)
    for rank, index in enumerate(reversed(order)):
        places[index] = min(places[index], _HEIGHT - rank * _LINE_HEIGHT)
    return places
