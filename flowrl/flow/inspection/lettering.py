"""The lines of text in a box, and how much room they need."""

import math
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from flowrl.flow.inspection.diagram import Box

HEADING_SIZE, NOTE_SIZE = 13.5, 11
HEADING_HEIGHT, NOTE_HEIGHT = 18, 15
_WRAP_WIDTH = 205


class Lettering(NamedTuple):
    settings: list[str]
    remote: list[str]
    width: float
    height: float


def letter(box: Box) -> Lettering:
    settings = _wrapped(box.settings, ",")
    remote = _wrapped(box.remote_steps, " →")
    remote = _wrapped(["on the workers:", *remote], "") if remote else []
    widths = [
        text_width(f"{box.verb}  ") + 1.1 * text_width(box.heading, HEADING_SIZE),
        1.08 * text_width(box.given_name) + 16,
        *map(text_width, settings + remote),
    ]
    height = HEADING_HEIGHT + NOTE_HEIGHT * (len(settings) + len(remote))
    return Lettering(settings, remote, max(widths), height)


def text_width(text: str, size: float = NOTE_SIZE) -> float:
    """About how wide `text` is in Helvetica or Arial."""
    return size * math.fsum(map(_ems, text))  # `sum` rounds differently from Python 3.12 on.


def _ems(character: str) -> float:
    if character in "iljtf.,:;'|![]() ":
        return 0.3
    if character in "mwMW→" or unicodedata.east_asian_width(character) in "WF":
        return 0.95
    return 0.7 if character.isupper() else 0.56


def _wrapped(parts: Sequence[str], separator: str) -> list[str]:
    lines: list[str] = []
    for part in parts:
        if lines:
            lines[-1] += separator
        if lines and text_width(f"{lines[-1]} {part}") <= _WRAP_WIDTH:
            lines[-1] += f" {part}"
        else:
            lines.append(part)
    return lines
