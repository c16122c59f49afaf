"""`Broadcast`: a value that the driver sets, and that steps on the shards read."""

import copy
import itertools
import os
import secrets
import sys
import weakref
from collections import defaultdict
from collections.abc import Hashable, MutableSet
from types import FrameType
from typing import Any, Generic, Self, TypeVar

from flowrl.checkpoint.attributes import AttributeState
from flowrl.errors import PlanError
from flowrl.flow.resource import Resource
from flowrl.flow.shards import Reply, Shard

T = TypeVar("T")


class _Slot:
    """Holds the value, for `AttributeState` to save."""

    value: Any


_MACHINE = secrets.token_hex(8)  # Two machines may have a process of the same id.
_own: "weakref.WeakValueDictionary[Hashable, Broadcast[Any]]" = weakref.WeakValueDictionary()
_received: dict[Hashable, tuple[int, Any]] = {}  # On a worker: the version and the value.
_made_by_module: defaultdict[str, "itertools.count[int]"] = defaultdict(itertools.count)


class Broadcast(Resource, Generic[T]):
    """A value that the driver sets, and that steps on the workers read.

    It is sent once to each worker for each change, and again to a worker that restarts. It is saved
    with the plan, and drawn in its diagram. A step must keep it in an attribute or in its closure.

    Args:
        value: The first value, which is copied.
    """

    kind = "value"

    def __init__(self, value: T) -> None:
        self._key = _new_key()
        self._version = 0
        self._slot = _Slot()
        self._slot.value = copy.deepcopy(value)
        self._state = AttributeState(self._slot)
        self._sent: dict[int, int] = {}  # By a shard's id: the version that it has.
        self._readers: defaultdict[int, MutableSet[int]] = defaultdict(
            set
        )  # And the streams on it.
        _own[self._key] = self

    @property
    def value(self) -> T:
        """The current value. Do not edit it in place: `set` a new one."""
        if self._key in _received:
            return _received[self._key][1]
        if "_slot" not in vars(self):
            raise PlanError(
                "This Broadcast was not sent to this worker. Only the steps of a ParallelIterator "
                "can read one: keep it in an attribute of the operator, or in the closure."
            )
        return self._slot.value

    def set(self, value: T) -> None:
        """Change the value, on the driver, for all items that are asked for from here on.

        Args:
            value: The new value, which is copied.
        """
        if self._key in _received or "_slot" not in vars(self):
            raise PlanError("A Broadcast is set on the driver. Put this step after the gather.")
        self._slot.value = copy.deepcopy(value)
        self._version += 1

    def send(self, shard: Shard, stream_id: int) -> Reply | None:
        """Bring `shard` up to date, if it is not."""
        self._readers[id(shard)].add(stream_id)
        if self._sent.get(id(shard)) == self._version:
            return None
        message = (_process(), self._key, self._version, self._slot.value)
        reply = shard.install(self._key, _receive, *message)
        self._sent[id(shard)] = self._version
        return reply

    def withdraw(self, shard: Shard, stream_id: int) -> None:
        """A stream on `shard` has closed. After the last, the shard forgets the value."""
        self._readers[id(shard)].discard(stream_id)
        if not self._readers[id(shard)]:
            del self._readers[id(shard)]
            if self._sent.pop(id(shard), None) is not None:
                shard.uninstall(self._key)
                shard.submit(_forget, self._key)

    def describe(self) -> str:
        return "Broadcast"

    def state_dict(self) -> dict[str, Any]:
        return self._state.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state.load_state_dict(state)
        self._version += 1

    def unsaved(self) -> str | None:
        names = self._state.unsaved()
        return f"its {', '.join(names)}. Set it to plain data" if names else None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reference, (self._key,)

    def __repr__(self) -> str:
        return f"Broadcast({self.value!r:.100})"


def _process() -> str:
    return f"{_MACHINE} {os.getpid()}"


def _new_key() -> Hashable:
    """One that an import makes has the same key in a worker, which imports that module too."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    spec = frame.f_globals.get("__spec__") if frame else None
    if spec is not None and getattr(spec, "_initializing", False):
        return spec.name, next(_made_by_module[spec.name])
    return secrets.token_hex(8)


def _reference(key: Hashable) -> Broadcast[Any]:
    if (own := _own.get(key)) is not None:
        return own
    reference = Broadcast.__new__(Broadcast)
    reference._key = key
    return reference


def _receive(host: Any, sender: str, key: Hashable, version: int, value: Any) -> None:
    """A restarted worker is sent the newest first, and then the calls that were unanswered."""
    if sender != _process() and version >= _received.get(key, (0,))[0]:
        _received[key] = version, value


def _forget(host: Any, key: Hashable) -> None:
    _received.pop(key, None)
