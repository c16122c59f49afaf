"""Placing a diagram's boxes in rows and columns.

Items flow down the page. Each branch has a column, headed by the resource that it reads, and a join
is as wide as its branches. Those arrows, the *spine*, are straight; `routing` finds the rest a way.
"""

from typing import NamedTuple

from flowrl.flow.inspection.diagram import Arrow, Box, Diagram


class Place(NamedTuple):
    row: int
    first: int  # Its first and last columns.
    last: int


class Layers:
    def __init__(self, diagram: Diagram) -> None:
        self.places: dict[Box, Place] = {}
        self.spine: list[Arrow] = []
        self.loops = list(diagram.arrows)  # All that are not in the spine.
        self.columns = 0
        self._diagram = diagram
        self._entered: set[Box] = set()
        self._place(diagram.root)
        for box in diagram.boxes:
            if box not in self.places:
                self._place_aside(box)
        self.rows = 1 + max(place.row for place in self.places.values())

    def _place(self, box: Box) -> None:
        """Put `box` under all that feeds it, in the columns of those that feed nothing before."""
        self._entered.add(box)
        first = self.columns
        feeds = self._feeds(box)
        for arrow in feeds:
            if arrow.tail not in self._entered:
                self._place(arrow.tail)
                self.spine.append(arrow)
                self.loops.remove(arrow)
        self.columns = max(self.columns, first + 1)
        rows = [self.places[arrow.tail].row for arrow in feeds if arrow.tail in self.places]
        self.places[box] = Place(max(rows, default=-1) + 1, first, self.columns - 1)

    def _feeds(self, box: Box) -> list[Arrow]:
        into = self._diagram.into
        if box.is_node:
            return into(box, "stream") or into(box, "reads")
        if box.kind == "thread":
            return [arrow for arrow in into(box, "reads") if arrow.tail.kind != "workers"]
        if box.kind == "workers":
            return []
        return [arrow for arrow in into(box, "writes") if not arrow.tail.is_node]

    def _place_aside(self, box: Box) -> None:
        """A resource that heads no branch goes on the right, level with its first user."""
        ends = (end for arrow in self.loops if box in arrow[:2] for end in arrow[:2])
        row = next((self.places[end].row for end in ends if end in self.places), 0)
        column = self.places[self._diagram.root].last + 1
        while Place(row, column, column) in self.places.values():
            row += 1
        self.places[box] = Place(row, column, column)
        self.columns = column + 1
