"""Exceptions from actors: each arrives as a `WorkerError` that is also of its original type."""

import contextlib
import functools
import inspect
import traceback
from dataclasses import dataclass
from typing import Any

from flowrl.errors import WorkerError
from flowrl.runtime.actor import ActorDied
from flowrl.runtime.serialization import Message, pack, unpack

# In the caller these would read as the end of a stream, or as the death of the actor itself.
_MISLEADING = (StopIteration, StopAsyncIteration, ActorDied)


def worker_error(error: BaseException, where: str) -> WorkerError:
    """`error` as the caller would get it from an actor named `where`, with `error` as its cause."""
    wrapped = _build(*_describe(error, where), _kind_of(error), _attributes_of(error))
    wrapped.__cause__ = error
    return wrapped


@dataclass(frozen=True)
class Failure:
    """An exception in a form that can always be pickled and unpickled."""

    summary: str
    remote_traceback: str
    kind: Message | None
    attributes: dict[str, Message | None]

    @classmethod
    def of(cls, error: BaseException, where: str) -> "Failure":
        attributes = {name: _try_pack(value) for name, value in _attributes_of(error).items()}
        return cls(*_describe(error, where), _try_pack(_kind_of(error)), attributes)

    def to_error(self) -> WorkerError:
        """The error to raise, with as much of the original as this process can rebuild."""
        attributes = _unpack_what_can_be(self.attributes)
        kind = _unpack_what_can_be({"kind": self.kind}).get("kind", WorkerError)
        return _build(self.summary, self.remote_traceback, kind, attributes)


class RaisedInWorker(WorkerError):
    """An exception that a worker raised. `summary` is its message without the traceback."""

    summary: str
    remote_traceback: str
    original_type: type[BaseException] = WorkerError

    def __str__(self) -> str:
        return f"{self.summary}\n\n{self.remote_traceback}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, (self.summary, self.remote_traceback, self.original_type, vars(self))


def _describe(error: BaseException, where: str) -> tuple[str, str]:
    """The summary and the traceback. An error that is passed on keeps its first traceback."""
    notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
    if isinstance(error, RaisedInWorker):
        return f"In {where}: {error.summary}{notes}", error.remote_traceback
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be shown)"
    summary = f"{where} raised {type(error).__name__}: {message}".removesuffix(": ")
    trace = "".join(traceback.format_exception(error)).rstrip()
    return summary + notes, f"In {where}:\n{trace}"


def _kind_of(error: BaseException) -> type[BaseException]:
    return error.original_type if isinstance(error, RaisedInWorker) else type(error)


def _attributes_of(error: BaseException) -> dict[str, Any]:
    """What a handler may read from `error`, such as `args` and `errno`."""
    fields = (
        name
        for base in type(error).__mro__
        for name, member in vars(base).items()
        if inspect.ismemberdescriptor(member) and name != "obj"  # An AttributeError's may be huge.
    )
    return {
        name: getattr(error, name)
        for name in ("args", *fields, *vars(error))
        if not name.startswith("__") and hasattr(error, name)
    }


def _build(
    summary: str, remote_traceback: str, kind: Any, attributes: dict[str, Any]
) -> WorkerError:
    try:
        combined = _combined_with(kind)
        # `__base__` is the base that sets the memory layout; no other may allocate an instance.
        error = combined.__base__.__new__(combined, *attributes.get("args", ()))
    except Exception:  # The type is final, or cannot be made from its `args`.
        error = RaisedInWorker()
    for name, value in attributes.items():
        with contextlib.suppress(Exception):
            setattr(error, name, value)
    vars(error).update(summary=summary, remote_traceback=remote_traceback)
    if isinstance(error, SyntaxError):  # Python prints this in place of `str(error)`.
        error.msg = str(error)
    return error


@functools.lru_cache(maxsize=256)
def _combined_with(kind: type) -> Any:
    if not issubclass(kind, Exception) or issubclass(kind, _MISLEADING):
        return RaisedInWorker
    members = {"original_type": kind, "__module__": WorkerError.__module__}
    return type(f"WorkerError({kind.__name__})", (RaisedInWorker, kind), members)


def _try_pack(value: Any) -> Message | None:
    try:
        pickled, buffers = pack(value)
    except Exception:
        return None
    return Message(pickled, [bytearray(buffer) for buffer in buffers])


def _unpack_what_can_be(messages: dict[str, Message | None]) -> dict[str, Any]:
    values = {}
    for name, message in messages.items():
        if message is not None:
            with contextlib.suppress(Exception):
                values[name] = unpack(message)
    return values
