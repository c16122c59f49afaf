from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

class Call:
    """A kernel with its operands, which it keeps alive."""

def bind(kernel: str, /, *operands: np.ndarray) -> Call:
    """Outputs come first. Raises `ValueError` unless the arrays fit the kernel's signature."""

def chain(calls: tuple[Call, ...], /) -> Call:
    """Pointwise calls of one shape, of which each element goes through all before the next does."""

Step: TypeAlias = Call | Callable[[], object] | tuple[Any, ...]
"""A tuple is a condition, and the steps that are taken if it is true by then."""

def run(steps: Iterable[Step], threads: int = 1, times: int = 1, /) -> None:
    """Make each call in turn, on whatever its arrays hold by then. Large ones use `threads`."""

def step_envs(*arguments: Any) -> None:
    """One step of each of a list of Gymnasium envs. `envs.c` has its arguments."""

def watch(
    entries: tuple[object, ...],
    fields: tuple[object, ...],
    contents: tuple[object, ...],
    absent: object,
    memory: tuple[object, ...] = (),
    /,
) -> object:
    """Places and what they should hold, for `unchanged`. Each tuple has three items a place.

    They are a dict, a key and its value; an object, a descriptor and what that gives; a list or
    dict, anything, and a tuple of its items, or of its keys and values in turn; and a memoryview,
    anything, and its bytes. They are checked in order, up to the first that has changed.
    """

def unchanged(watch: object, /) -> bool:
    """Whether each place holds the very object expected."""
