"""Turning calls and replies into bytes: code by value where it must be, large arrays apart."""

import contextlib
import functools
import inspect
import io
import marshal
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from flowrl.errors import ConfigError

LARGE_BUFFER_BYTES = 16 * 1024
_MAX_SEARCH_DEPTH = 12
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})


class Message(NamedTuple):
    """A pickle, and the large buffers that it refers to."""

    pickled: bytes | bytearray
    buffers: Sequence[Any] = ()


def pack(value: Any) -> Message:
    """`value` as a message, whose buffers are views of its large arrays."""
    if _is_plain(value):
        return Message(pickle.dumps(value, 5))
    buffers: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes < LARGE_BUFFER_BYTES:
            return True
        buffers.append(view)
        return False

    file = io.BytesIO()
    _Pickler(file, 5, stays_in_band).dump(value)
    return Message(file.getvalue(), buffers)


def unpack(message: Message) -> Any:
    """The value of a message. Its large arrays are views of the message's buffers."""
    return pickle.loads(message.pickled, buffers=message.buffers)


def pack_call(function: Callable[..., Any], args: tuple[Any, ...], actor_name: str) -> Message:
    """A call as a message, or an error that names the part which cannot travel."""
    try:
        return pack((function, args))
    except Exception as error:
        parts = {getattr(function, "__name__", "the function"): function}
        parts |= {f"argument {place}": value for place, value in enumerate(args, start=1)}
        raise unsendable(parts, f"to {actor_name}", error) from error


def unsendable(parts: dict[str, Any], direction: str, error: Exception) -> ConfigError:
    """The error for values that `pack` refused, with the path to the object at fault."""
    path, culprit = _find_unpicklable(parts)
    return ConfigError(
        f"Cannot send {' -> '.join(path) or 'a value'} {direction}: this "
        f"{type(culprit).__name__} object cannot be pickled ({error}). "
        "Create it in the process that uses it, or send plain data."
    )


def import_path() -> list[str]:
    """`sys.path` in a form that means the same in another process."""
    return [os.path.abspath(entry) if entry in ("", ".") else entry for entry in sys.path]


def _is_plain(value: Any) -> bool:
    """A quick yes for the small values that `pickle` alone gets right, in a third of the time."""
    kind = type(value)
    if kind is tuple:
        return len(value) <= 8 and all(map(_is_plain, value))
    return kind in _ATOMS or (kind is FunctionType and _is_found_by_name(value))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return _reduce_array(value)
        if kind is CodeType:  # cloudpickle would drop the file name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if kind is not FunctionType and not issubclass(kind, type):
            return NotImplemented
        if _is_found_by_name(value):
            return NotImplemented
        reduced = super().reducer_override(value)
        if kind is FunctionType or reduced is NotImplemented or len(reduced) < 6:
            return reduced
        _complete_classes.add(value)
        make, args, state, _, _, fill = reduced
        return make, args, (fill, state), None, None, _fill_class


def _reduce_array(array: np.ndarray) -> Any:
    flags = array.flags
    if not (flags.writeable and flags.forc):  # It would arrive read-only, or inside the pickle.
        array = array.copy()
    if array.dtype.kind in "biuf" and array.flags.c_contiguous and array.size:
        # Naming the dtype is several times faster than pickling it.
        return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(array.data))
    return array.__reduce_ex__(5)


_complete_classes: weakref.WeakSet[type] = weakref.WeakSet()


def _fill_class(cls: type, filling: tuple[Callable[[type, Any], None], Any]) -> None:
    """Give a class that came by value its members, unless this process has them already.

    cloudpickle would do it at each arrival, also when a class comes home: that resets its
    attributes, and replaces its methods with copies that see copies of their globals.
    """
    if cls not in _complete_classes:
        fill, state = filling
        fill(cls, state)
        _complete_classes.add(cls)


def _is_found_by_name(definition: Any) -> bool:
    """A quick yes for the usual function or class. cloudpickle decides about the rest."""
    module = getattr(definition, "__module__", None)
    if not isinstance(module, str) or not _is_importable(module):
        return False
    found = sys.modules.get(module)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    by_value = cloudpickle.list_registry_pickle_by_value()
    return found is definition and not (by_value and module.startswith(tuple(by_value)))


@functools.cache
def _is_importable(name: str) -> bool:
    """Whether another process could import a module. If not, its code is sent by value.

    That is the case for a file loaded by its path, as plugins and test modules are.
    """
    module = sys.modules.get(name)
    if name == "__main__" or module is None:
        return False
    package = name.partition(".")[0]
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    if any(finder.find_spec(package, None) for finder in finders):
        return True
    if str(getattr(module, "__file__", "")).endswith(".py"):
        cloudpickle.register_pickle_by_value(module)
    return False


def _find_unpicklable(parts: dict[str, Any]) -> tuple[list[str], Any]:
    """Follow the parts that cannot be pickled down to the innermost one."""
    path: list[str] = []
    visited: list[Any] = [parts]
    candidates: Iterator[tuple[str, Any]] = iter(parts.items())
    while len(path) < _MAX_SEARCH_DEPTH:
        for label, part in candidates:
            if not any(part is seen for seen in visited) and not _can_pack(part):
                path.append(label)
                visited.append(part)
                candidates = _parts_of(part)
                break
        else:
            break
    return path, visited[-1]


def _can_pack(value: Any) -> bool:
    try:
        pack(value)
    except Exception:
        return False
    return True


def _parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, FunctionType):
        with contextlib.suppress(ValueError):  # A variable of the closure is not bound yet.
            used = inspect.getclosurevars(value)
            variables = {**used.globals, **used.nonlocals}
            yield from ((f"variable {name!r}", item) for name, item in variables.items())
    elif isinstance(value, MethodType):
        yield "self", value.__self__
    elif isinstance(value, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    else:
        members = getattr(value, "__dict__", {}).items()
        yield from ((f".{name}", item) for name, item in members if name != "_abc_impl")
        if not isinstance(value, type):
            yield f"class {type(value).__name__}", type(value)
