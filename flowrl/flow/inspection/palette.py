"""The colours that every kind of diagram uses."""

from typing import NamedTuple

from flowrl.flow.inspection.diagram import Arrow


class Colours(NamedTuple):
    fill: str
    line: str


BOX_COLOURS = {
    "step": Colours("#ffffff", "#94a3b8"),
    "join": Colours("#f1f5f9", "#64748b"),
    "workers": Colours("#e3efff", "#2563eb"),
    "buffer": Colours("#fef3d7", "#b86207"),
    "queue": Colours("#dcf7ea", "#07865f"),
    "value": Colours("#ffe9ef", "#be123c"),
    "thread": Colours("#f1e8ff", "#7c3aed"),
}
INK, MUTED_INK, STREAM, PAPER = "#0f172a", "#566478", "#475569", "#ffffff"


def arrow_colour(arrow: Arrow) -> str:
    """An arrow to or from a resource has that resource's colour."""
    return STREAM if arrow.kind == "stream" else BOX_COLOURS[arrow.resource.kind].line
