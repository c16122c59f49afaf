"""Reaching into a result by a key such as `evaluation/episode_reward_mean`."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

TRAINING_RETURN = "episode_reward_mean"
EVALUATION_RETURN = "evaluation/episode_reward_mean"
ABSENT = object()


def look_up(result: Any, key: str) -> Any:
    """`key` reaches into nested dicts by dots or slashes, which their own keys may hold too."""
    if not isinstance(result, Mapping):
        return ABSENT
    if key in result:
        return result[key]
    for separator in re.finditer(r"[./]", key):
        value = look_up(result.get(key[: separator.start()]), key[separator.end() :])
        if value is not ABSENT:
            return value
    return ABSENT


def is_number(value: Any) -> bool:
    return isinstance(value, Real) or getattr(value, "shape", None) == ()


def has_no_success(result: Any, key: str) -> bool:
    """Whether `key` is a success rate that is absent although episodes have ended, as when an env
    gives `is_success` only if it is true.
    """
    if not key.endswith("success_rate") or look_up(result, key) is not ABSENT:
        return False
    return number_at(result, key.removesuffix("success_rate") + "episode_len_mean") > 0


def number_at(result: Any, key: str) -> float:
    """NaN if there is none."""
    value = look_up(result, key)
    return float(value) if is_number(value) else math.nan
