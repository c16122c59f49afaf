"""Turning rows, columns and tracks into pixels. A track that no arrow runs along takes no room."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from flowrl.flow.inspection.diagram import Arrow, Box, Diagram
from flowrl.flow.inspection.layers import Layers
from flowrl.flow.inspection.lettering import letter, text_width
from flowrl.flow.inspection.routing import (
    COLUMN_PITCH,
    ROW_PITCH,
    TRACKS,
    Cell,
    column_track,
    route_loops,
    row_track,
)

Point = tuple[float, float]

PADDING_X, PADDING_Y, STACK_STEP = 14, 10, 4
_MARGIN, _COLUMN_GAP, _ROW_GAP, _LABEL_GAP = 22, 30, 26, 26
_TRACK_SPACING, _PORT_SPACING, _NARROWEST = 20, 11, 150


class Frame(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def y(self) -> float:
        return (self.top + self.bottom) / 2


class Geometry:
    """Where every box and arrow of a diagram goes."""

    def __init__(self, diagram: Diagram) -> None:
        layers = self._layers = Layers(diagram)
        routes = route_loops(layers)
        corners = [cell for _, route in routes for cell in route[1:-1]]
        self._sizes = {box: self._size(box) for box in diagram.boxes}
        self._columns = _Axis(
            self._column_widths(), {x for x, _ in corners}, COLUMN_PITCH, _COLUMN_GAP
        )
        labelled = {layers.places[arrow.head].row for arrow in layers.spine if arrow.label}
        self._rows = _Axis(
            self._row_heights(), {y for _, y in corners}, ROW_PITCH, _ROW_GAP, labelled
        )
        self.width, self.height = self._columns.length, self._rows.length
        self.frames = {box: self._frame(box) for box in diagram.boxes}
        self.spine = [(arrow, self._straight(arrow)) for arrow in layers.spine]
        self.loops = [(arrow, self._points(arrow, route)) for arrow, route in routes]

    def _size(self, box: Box) -> Point:
        lettering = letter(box)
        labels = [arrow.label for arrow in self._layers.spine if arrow.tail is box]
        width = max(lettering.width, *map(text_width, labels), _NARROWEST - 2 * PADDING_X)
        return width + 2 * PADDING_X, lettering.height + 2 * PADDING_Y + stack_height(box)

    def _column_widths(self) -> list[float]:
        widths = [0.0] * self._layers.columns
        for box, (_, first, last) in self._layers.places.items():
            for column in range(first, last + 1):
                widths[column] = max(widths[column], self._sizes[box][0] / (last - first + 1))
        return widths

    def _row_heights(self) -> list[float]:
        heights = [0.0] * self._layers.rows
        for box, place in self._layers.places.items():
            heights[place.row] = max(heights[place.row], self._sizes[box][1])
        return heights

    def _frame(self, box: Box) -> Frame:
        row, first, last = self._layers.places[box]
        left = self._columns.at[column_track(first)] - self._columns.sizes[first] / 2
        right = self._columns.at[column_track(last)] + self._columns.sizes[last] / 2
        if sum(arrow.head is box for arrow in self._layers.spine) < 2:
            width = max(self._sizes[box][0], *self._columns.sizes[first : last + 1])
            left, right = (left + right - width) / 2, (left + right + width) / 2
        middle, height = self._rows.at[row_track(row)], self._sizes[box][1]
        return Frame(left, middle - height / 2, right, middle + height / 2)

    def _straight(self, arrow: Arrow) -> list[Point]:
        tail, head = self.frames[arrow.tail], self.frames[arrow.head]
        return [(tail.x, tail.bottom), (tail.x, head.top)]

    def _points(self, arrow: Arrow, route: list[Cell]) -> list[Point]:
        points = [(self._columns.at[x], self._rows.at[y]) for x, y in route]
        start = _on_edge(self.frames[arrow.tail], points[0], points[1])
        end = _on_edge(self.frames[arrow.head], points[-1], points[-2])
        return [start, *points[1:-1], end]


class _Axis:
    """The position of every track across, or down, the page.

    Each stretch of `pitch` tracks is a gap, and then a column or row whose size is in `sizes`.
    """

    def __init__(
        self,
        sizes: Sequence[float],
        used: set[int],
        pitch: int,
        gap: float,
        labelled: Iterable[int] = (),
    ) -> None:
        self.sizes = sizes
        self.at: dict[int, float] = {}
        position = 0.0
        for index, size in enumerate([*sizes, 0.0]):
            tracks = sorted(used.intersection(range(index * pitch, index * pitch + TRACKS)))
            bare = gap if 0 < index < len(sizes) else _MARGIN
            room = bare + _TRACK_SPACING * len(tracks)
            self.at.update(_spread(tracks, position + room / 2, _TRACK_SPACING))
            position += room + _LABEL_GAP * (index in labelled)
            through = range(index * pitch + TRACKS, (index + 1) * pitch)
            self.at.update(_spread(through, position + size / 2, _PORT_SPACING))
            position += size
        self.length = position


def stack_height(box: Box) -> int:
    """A box that stands for several has the edges of up to two more showing behind it."""
    return STACK_STEP * min(box.copies - 1, 2)


def _spread(tracks: Sequence[int], middle: float, spacing: float) -> Iterable[tuple[int, float]]:
    return zip(tracks, itertools.count(middle - spacing * (len(tracks) - 1) / 2, spacing))


def _on_edge(frame: Frame, inside: Point, toward: Point) -> Point:
    """Where a level or upright line that runs from `inside` to `toward` leaves `frame`."""
    if inside[1] == toward[1]:
        return frame.left if toward[0] < inside[0] else frame.right, inside[1]
    return inside[0], frame.top if toward[1] < inside[1] else frame.bottom
