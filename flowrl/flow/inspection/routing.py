"""Routing arrows round the boxes, along a grid of tracks, with few bends and crossings."""

import heapq
import itertools
from collections.abc import Iterator

from flowrl.flow.inspection.diagram import Arrow, Box
from flowrl.flow.inspection.layers import Layers

Cell = tuple[int, int]

TRACKS = 4  # Between any two columns or rows, and round the outside.
PORTS = 3  # The level tracks that meet each side of a box.
COLUMN_PITCH, ROW_PITCH = TRACKS + 1, TRACKS + PORTS

_UP, _DOWN, _LEFT, _RIGHT = _HEADINGS = (0, -1), (0, 1), (-1, 0), (1, 0)
_BEND, _CROSSING, _OVERLAP, _OFF_CENTRE, _ACROSS_COLUMN = 8, 40, 400, 3, 4


def column_track(column: int) -> int:
    return column * COLUMN_PITCH + TRACKS


def row_track(row: int) -> int:
    """The middle one of the tracks that meet the row's boxes."""
    return row * ROW_PITCH + TRACKS + PORTS // 2


def route_loops(layers: Layers) -> list[tuple[Arrow, list[Cell]]]:
    """For each loop, its corners from a cell of its tail to one of its head."""

    def order(arrow: Arrow) -> tuple[bool, bool, int, int]:
        """Arrows that lead on to the right choose first; then short ones, for the long to nest."""
        tail, head = layers.places[arrow.tail], layers.places[arrow.head]
        across, along = head.first - tail.first, head.row - tail.row
        return arrow.kind == "uses", across <= 0, abs(across), abs(along)

    router = _Router(layers)
    return [(arrow, router.route(arrow)) for arrow in sorted(layers.loops, key=order)]


class _Router:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._width = column_track(layers.columns)
        self._height = layers.rows * ROW_PITCH + TRACKS
        self._box_at = {cell: box for box in layers.places for cell in self._cells(box)}
        # Who runs through each cell, and between each pair of neighbouring cells.
        self._taken: dict[Cell | frozenset[Cell], object] = {}
        self._near_corners: set[Cell] = set()  # A crossing here is hard to follow.
        for arrow in layers.spine:
            tail, head = layers.places[arrow.tail], layers.places[arrow.head]
            x = (column_track(tail.first) + column_track(tail.last)) // 2
            self._take([(x, y) for y in range(row_track(tail.row), row_track(head.row))], "spine")

    def route(self, arrow: Arrow) -> list[Cell]:
        # Arrows that carry the same thing to the same place may merge.
        bundle = (arrow.head, arrow.kind, arrow.label) if arrow.kind != "stream" else object()
        path = self._cheapest(arrow, bundle)
        self._take(path, bundle)
        corners = [
            cell
            for before, cell, after in zip(path, path[1:], path[2:], strict=False)
            if before[0] != after[0] and before[1] != after[1]
        ]
        self._near_corners.update((x + dx, y + dy) for x, y in corners for dx, dy in _HEADINGS)
        return [path[0], *corners, path[-1]]

    def _cheapest(self, arrow: Arrow, bundle: object) -> list[Cell]:
        """Dijkstra's search, over a cell and the heading that it is entered with."""
        goals = {(cell, (-dx, -dy)): cost for cell, (dx, dy), cost in self._ports(arrow.head)}
        frontier: list[tuple[float, Cell, tuple[Cell, ...]]] = [
            (cost, heading, (cell,)) for cell, heading, cost in self._ports(arrow.tail)
        ]
        heapq.heapify(frontier)
        seen = set()
        while True:
            cost, heading, path = heapq.heappop(frontier)
            here = path[-1]
            if len(path) > 1 and here in self._box_at:
                return list(path)
            if (here, heading) in seen:
                continue
            seen.add((here, heading))
            for turn in _HEADINGS if len(path) > 1 else [heading]:
                there = (here[0] + turn[0], here[1] + turn[1])
                if (there, turn) in goals or (self._is_free(there) and there not in path[-2:]):
                    step = self._cost(here, there, turn != heading, bundle)
                    total = cost + step + goals.get((there, turn), 0)
                    heapq.heappush(frontier, (total, turn, (*path, there)))

    def _cost(self, here: Cell, there: Cell, bends: bool, bundle: object) -> float:
        along = self._taken.get(frozenset((here, there)))
        if along == bundle:
            return 0.3
        crosses = there not in self._box_at and self._taken.get(there, bundle) != bundle
        in_column = there[0] % COLUMN_PITCH == TRACKS
        return (
            1
            + _BEND * bends
            + _CROSSING * crosses * (1 + (there in self._near_corners))
            + _OVERLAP * (along is not None)
            + _ACROSS_COLUMN * (in_column and here[0] != there[0])
            + self._crowding(there)
        )

    def _crowding(self, cell: Cell) -> float:
        """Passing between two boxes of a column reads worse than going round."""
        inside = TRACKS <= cell[1] < self._height - TRACKS
        return 0.5 * (inside and cell[1] % ROW_PITCH < TRACKS)

    def _is_free(self, cell: Cell) -> bool:
        inside = 0 <= cell[0] < self._width and 0 <= cell[1] < self._height
        return inside and cell not in self._box_at

    def _ports(self, box: Box) -> Iterator[tuple[Cell, Cell, int]]:
        """The cells by which an arrow may leave `box`, each with its heading and its cost."""
        row, first, last = self._layers.places[box]
        left, right, middle = column_track(first), column_track(last), row_track(row)
        for offset in (0, -1, 1):
            yield (left, middle + offset), _LEFT, _OFF_CENTRE * abs(offset)
            yield (right, middle + offset), _RIGHT, _OFF_CENTRE * abs(offset)
        if first == last:
            yield (left, middle - 1), _UP, 0
            yield (left, middle + 1), _DOWN, 0

    def _cells(self, box: Box) -> Iterator[Cell]:
        row, first, last = self._layers.places[box]
        xs = range(column_track(first), column_track(last) + 1)
        return itertools.product(xs, range(row_track(row) - 1, row_track(row) + 2))

    def _take(self, path: list[Cell], owner: object) -> None:
        self._taken.update(dict.fromkeys(path, owner))
        self._taken.update(dict.fromkeys(map(frozenset, itertools.pairwise(path)), owner))
