"""A plan in the form that is asked for, by name or by a file's suffix."""

import os
from pathlib import Path
from typing import Any

from flowrl.errors import PlanArgumentError
from flowrl.flow.inspection.diagram import Diagram
from flowrl.flow.inspection.svg import to_svg
from flowrl.flow.inspection.text import to_dot, to_mermaid, to_outline
from flowrl.flow.node import Node, too_deep

_WRITERS = {".svg": to_svg, ".mmd": to_mermaid, ".dot": to_dot, ".gv": to_dot, ".txt": to_outline}


class Picture(str):
    """SVG text that Jupyter shows as a diagram."""

    def _repr_svg_(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("<a diagram of a plan>")


def render(root: Node, suffix: str) -> str:
    if suffix not in _WRITERS:
        raise PlanArgumentError(
            f"A plan cannot be drawn as {suffix}. Use one of {', '.join(_WRITERS)}."
        )
    try:
        text = _WRITERS[suffix](Diagram(root))
    except RecursionError:
        raise too_deep(root) from None
    return Picture(text) if suffix == ".svg" else text


def draw(root: Node, path: str | os.PathLike[str] | None) -> str:
    if path is None:
        return render(root, ".svg")
    file = Path(path).expanduser()
    text = render(root, file.suffix.lower() or ".svg")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return text
