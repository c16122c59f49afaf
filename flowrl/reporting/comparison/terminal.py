"""A comparison as plain text."""

import textwrap

from rich.cells import cell_len

from flowrl.reporting.comparison.figures import Figures, Wording
from flowrl.reporting.text import printable, shortened

_WIDTH, _LABEL_WIDTH, _VALUE_WIDTH = 100, 48, 32


def as_text(figures: Figures) -> str:
    words = Wording(figures)
    names = {
        label: label if words.has_short_labels else letter
        for label, letter in words.letters.items()
    }
    groups = [["Group", "runs", "IQM", "95% interval", "mean", "median"]]
    for label, name in names.items():
        title = label if words.has_short_labels else f"{name}  {shortened(label, _LABEL_WIDTH)}"
        groups.append([title, *words.group_cells(label)])
    parts = [printable(words.summary), _table(groups)]
    if words.pairs:
        pairs = [[f"{names[a]} over {names[b]}", *words.pair_cells((a, b))] for a, b in words.pairs]
        parts.append(_table([[words.pairs_title, "P", "95% interval", "verdict"], *pairs]))
    if figures.settings:
        settings = [
            [name, *(shortened(cell, _VALUE_WIDTH) for cell in words.setting_cells(name))]
            for name in figures.settings
        ]
        parts.append(_table([["Settings that differ", *names.values()], *settings]))
    if figures.notes:
        wrapper = textwrap.TextWrapper(
            _WIDTH, "Note: ", " " * 6, break_long_words=False, break_on_hyphens=False
        )
        parts.append("\n".join(wrapper.fill(printable(note)) for note in figures.notes))
    return "\n\n".join(parts)


def _table(rows: list[list[str]]) -> str:
    """The first column is aligned left, and the others right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        lines.append("  ".join([row[0] + gaps[0], *rest]))
    return "\n".join(lines)
