"""The source that reads an iterable."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from flowrl.errors import CheckpointError, PlanArgumentError, PlanError
from flowrl.flow.node import Node
from flowrl.flow.signals import DONE

_IMMUTABLE = frozenset({int, float, str, bytes, bool, type(None)})


def private_copy(item: Any) -> Any:
    return item if type(item) in _IMMUTABLE else copy.deepcopy(item)


class Items(Node):
    """The items of an iterable, once or over and over. Its state is how many it has given."""

    def __init__(self, items: Iterable[Any], repeat: bool) -> None:
        super().__init__()
        if not (hasattr(items, "__iter__") or hasattr(items, "__getitem__")):
            hint = " Call it, and pass what it returns." if callable(items) else ""
            raise PlanArgumentError(f"A stream needs something iterable, not {items!r}.{hint}")
        self.items = items
        self.repeat = repeat
        self.position = 0
        self._iterator: Iterator[Any] | None = None
        self._failure: BaseException | None = None

    def pull(self) -> Any:
        try:
            if self._iterator is None:
                self._iterator = self._start()
            item = next(self._iterator, DONE)
        except BaseException as error:
            self._failure = self._failure or error
            if isinstance(error, Exception):
                self.blame(error)
            raise
        if item is DONE:
            if self._failure is not None:  # A generator that raised looks just like a spent one.
                raise PlanError(
                    f"{self} cannot go on after its earlier {self._failure!r}."
                ) from self._failure
            return DONE
        self._failure = None
        self.position += 1
        return private_copy(item) if self.repeat else item

    def _start(self) -> Iterator[Any]:
        return itertools.cycle(self.items) if self.repeat else iter(self.items)

    @property
    def title(self) -> str:
        return "LocalIterator"

    def settings(self) -> dict[str, Any]:
        size = {"items": len(self.items)} if isinstance(self.items, Sized) else {}
        return size | ({"repeat": True} if self.repeat else {})

    @property
    def endless(self) -> bool:
        return self.repeat or isinstance(self.items, itertools.count | itertools.cycle)

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        target = state["position"]
        if target < self.position:
            if isinstance(self.items, Iterator):
                raise CheckpointError(f"{self} reads an iterator, which cannot go back.")
            self._iterator, self.position = None, 0
        self._iterator = self._iterator or self._start()
        skip = target - self.position
        if self.repeat and isinstance(self.items, Sized) and len(self.items):
            skip %= len(self.items)
        next(itertools.islice(self._iterator, skip, skip), None)
        self.position = target
