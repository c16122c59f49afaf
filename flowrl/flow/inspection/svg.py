"""A plan as SVG. It has no ids and no style sheet, so any number can share a page."""

import html
import itertools
import math
import re
from collections.abc import Iterator

from flowrl.flow.inspection.diagram import Arrow, Box, Diagram
from flowrl.flow.inspection.geometry import (
    PADDING_Y,
    STACK_STEP,
    Frame,
    Geometry,
    Point,
    stack_height,
)
from flowrl.flow.inspection.lettering import (
    HEADING_HEIGHT,
    HEADING_SIZE,
    NOTE_HEIGHT,
    NOTE_SIZE,
    letter,
    text_width,
)
from flowrl.flow.inspection.palette import BOX_COLOURS, INK, MUTED_INK, PAPER, STREAM, arrow_colour

_CORNER, _ARROWHEAD = 9, 8
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def to_svg(diagram: Diagram) -> str:
    geometry = Geometry(diagram)
    width, height = math.ceil(geometry.width), math.ceil(geometry.height)
    parts = [_rect(Frame(0, 0, width, height), 10, fill=PAPER)]
    for box, frame in geometry.frames.items():
        parts += _box(box, frame)
    for arrow, points in geometry.spine + geometry.loops:
        parts += _arrow(arrow, points)
    for arrow, (_, (x, y)) in geometry.spine:
        parts += _label(arrow, (x, y - 28))
    by_tip = {points[-1]: (arrow, points) for arrow, points in reversed(geometry.loops)}
    for arrow, points in by_tip.values():  # Arrows that merge have one label.
        parts += _loop_label(arrow, points)
    return _element(
        "svg",
        "".join(f"\n{part}" for part in parts) + "\n",
        xmlns="http://www.w3.org/2000/svg",
        width=width,
        height=height,
        viewBox=f"0 0 {width} {height}",
        font_family="Helvetica, Arial, 'Liberation Sans', sans-serif",
        font_size=NOTE_SIZE,
        text_anchor="middle",
        role="img",
    )


def _box(box: Box, frame: Frame) -> Iterator[str]:
    fill, line = BOX_COLOURS[box.kind]
    radius = 7 if box.is_node else 16
    frame = frame._replace(top=frame.top + stack_height(box))
    for shift in range(stack_height(box), -1, -STACK_STEP):
        sheet = Frame(
            frame.left + 2 * shift, frame.top - shift, frame.right - 2 * shift, frame.bottom
        )
        yield _rect(sheet, radius, fill=fill, stroke=line, stroke_width=1.2)
    yield from _words(box, frame)
    if box.given_name:
        left = frame.left + 8
        tag = Frame(
            left, frame.top - 9, left + 1.08 * text_width(box.given_name) + 14, frame.top + 6
        )
        yield _rect(tag, 7.5, fill=STREAM)
        yield _text(box.given_name, (tag.x, tag.y + 3.8), fill=PAPER, font_weight="bold")


def _words(box: Box, frame: Frame) -> Iterator[str]:
    verb = _element("tspan", _escape(box.verb), fill=MUTED_INK) if box.verb else ""
    looks = {"fill": INK, "font_size": HEADING_SIZE, "font_weight": "bold"}
    title = _element("tspan", _escape(box.heading), dx=5 if verb else 0, **looks)
    baseline = frame.top + PADDING_Y + HEADING_HEIGHT - 4
    yield _element("text", verb + title, x=frame.x, y=baseline)
    lettering = letter(box)
    for lines, ink in (
        (lettering.settings, MUTED_INK),
        (lettering.remote, BOX_COLOURS["workers"].line),
    ):
        for line in lines:
            baseline += NOTE_HEIGHT
            yield _text(line, (frame.x, baseline), fill=ink)


def _arrow(arrow: Arrow, points: list[Point]) -> Iterator[str]:
    colour = arrow_colour(arrow)
    if arrow.kind == "uses":
        dots = {"stroke_dasharray": "2 4", "stroke_opacity": 0.6}
        yield _element("path", d=_rounded(points), fill="none", stroke=colour, **dots)
        return
    tip = points[-1]
    base = _toward(tip, points[-2], _ARROWHEAD)
    shaft = _rounded([*points[:-1], base])
    yield _element("path", d=shaft, fill="none", stroke=colour, stroke_width=1.5)
    dx, dy = (tip[1] - base[1]) / 2, (tip[0] - base[0]) / 2
    corners = (tip, (base[0] + dx, base[1] + dy), (base[0] - dx, base[1] - dy))
    yield _element("polygon", points=" ".join(map(_pair, corners)), fill=colour)


def _loop_label(arrow: Arrow, points: list[Point]) -> Iterator[str]:
    """On a level stretch that has room, or else turned, along the longest."""

    def fitness(stretch: tuple[Point, Point]) -> tuple[bool, float]:
        length = math.dist(*stretch)
        return stretch[0][1] == stretch[1][1] and length > text_width(arrow.label) + 36, length

    start, end = max(itertools.pairwise(points), key=fitness)
    middle = _toward(start, end, math.dist(start, end) / 2)
    if label := "".join(_label(arrow, middle)):
        turned = _element("g", label, transform=f"rotate(-90,{_pair(middle)})")
        yield turned if start[0] == end[0] else label


def _label(arrow: Arrow, middle: Point) -> Iterator[str]:
    if arrow.label:
        (x, y), half = middle, text_width(arrow.label) / 2 + 5
        yield _rect(Frame(x - half, y - 8, x + half, y + 8), 4, fill=PAPER)
        yield _text(arrow.label, (x, y + 3.6), fill=arrow_colour(arrow))


def _rounded(points: list[Point]) -> str:
    """Path data for a line through `points`, with its corners rounded off."""
    commands = [f"M{_pair(points[0])}"]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        radius = min(_CORNER, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
        entry, leave = _toward(corner, before, radius), _toward(corner, after, radius)
        commands.append(f"L{_pair(entry)} Q{_pair(corner)} {_pair(leave)}")
    return " ".join([*commands, f"L{_pair(points[-1])}"])


def _toward(start: Point, end: Point, distance: float) -> Point:
    share = distance / (math.dist(start, end) or 1)
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def _pair(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"


def _rect(frame: Frame, radius: float, **looks: object) -> str:
    width, height = frame.right - frame.left, frame.bottom - frame.top
    return _element(
        "rect", "", x=frame.left, y=frame.top, width=width, height=height, rx=radius, **looks
    )


def _text(text: str, at: Point, **looks: object) -> str:
    return _element("text", _escape(text), x=at[0], y=at[1], **looks)


def _escape(text: str) -> str:
    return html.escape(_NOT_XML.sub(" ", text), quote=False)


def _element(tag: str, content: str = "", /, **attributes: object) -> str:
    """`content` is markup already. No attribute ever holds a user's text."""
    pairs = (
        f'{name.replace("_", "-")}="{round(value, 1) if isinstance(value, float) else value}"'
        for name, value in attributes.items()
    )
    opening = " ".join([tag, *pairs])
    return f"<{opening}>{content}</{tag}>" if content else f"<{opening}/>"
