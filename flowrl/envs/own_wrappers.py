"""The state of a user's wrapper, if its code shows that its own attributes hold all of it."""

import functools
from types import FunctionType
from typing import Any

import gymnasium

from flowrl.checkpoint import kinds
from flowrl.checkpoint.inventory import names_in
from flowrl.flow.references import Reach

_CONSTANT = ("code", "function", "tuple", "frozenset", "enum")
_OF_EVERY_WRAPPER = frozenset(
    {"env", "_action_space", "_observation_space", "_metadata", "_cached_spec", "_saved_kwargs"}
)


def is_own_wrapper(layer: Any) -> bool:
    cls: type = type(layer)
    return isinstance(layer, gymnasium.Wrapper) and _assigned_by(cls) is not None


def attributes_of(layer: Any, saved_below: set[str]) -> dict[str, Any] | None:
    """None if it assigns one that is neither its own nor `saved_below`, by a layer that it wraps.

    A number or text that only `__init__` assigns is a setting, so a new wrapper keeps its own.
    """
    assigned, own = _assigned_by(layer.__class__) or frozenset(), vars(layer)
    if assigned - own.keys() - saved_below:
        return None
    return {
        name: value
        for name, value in own.items()
        if name not in _OF_EVERY_WRAPPER and (name in assigned or not kinds.is_scalar(value))
    }


@functools.cache
def _assigned_by(cls: type) -> frozenset[str] | None:
    """The attributes that its code assigns once it is built. None if that code has other state."""
    if any(base.__module__.startswith("gymnasium.wrappers") for base in cls.__mro__):
        return None
    reach = Reach(cls)
    codes = [code.__code__ for code in reach.code if isinstance(code, FunctionType)]
    is_constant = all(kinds.kind_of(value) in _CONSTANT for value in reach.values.values())
    if not is_constant or any(map(_assigns_a_shared_variable, codes)):
        return None
    later = [code for code in codes if code.co_name != "__init__"]
    return frozenset(name for code in later for name in names_in(code, "STORE_ATTR"))


def _assigns_a_shared_variable(code: Any) -> bool:
    nonlocals = set(names_in(code, "STORE_DEREF")).intersection(code.co_freevars)
    return bool(nonlocals or names_in(code, "STORE_GLOBAL"))
