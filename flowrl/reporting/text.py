"""Users' names and numbers, made fit to show."""

import json
import re
from collections.abc import Sequence
from typing import Any

# Control characters, marks that reorder a line, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_TITLES = {
    "timesteps_total": "env steps",
    "time_total_s": "seconds of training",
    "episode_reward_mean": "mean episode return",
    "evaluation/episode_reward_mean": "mean evaluation return",
}
_LISTED = 4


def printable(text: str) -> str:
    """One line, with escapes for all that a terminal would obey or a font lacks."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, width: int) -> str:
    """Without its middle, as names tend to differ at an end."""
    text, half = printable(text), (width - 3) // 2
    return text if len(text) <= width else f"{text[:half]}...{text[-half:]}"


def key_title(key: str) -> str:
    """A result's key in words, if it is a well-known one."""
    return _TITLES.get(key, key)


def amount(value: float) -> str:
    """A count in full, and anything else to four digits."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def setting_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else str(value)


def listed(names: Sequence[str]) -> str:
    """Such as `a, b and c`, or `a, b, c, d and 5 more`."""
    if len(names) > _LISTED + 1:
        names = [*names[:_LISTED], f"{len(names) - _LISTED} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
