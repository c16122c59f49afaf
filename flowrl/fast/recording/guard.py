"""Telling in microseconds that everything a recording depends on is as it was."""

import zlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils.hooks import RemovableHandle

from flowrl.fast import native
from flowrl.fast.recording.cpython import version_of
from flowrl.fast.unmoved import contents_of, new_watch

ABSENT: Any = object()

_VALUES = (bool, int, float, str, np.number, np.bool_)


class Places:
    """Places that hold objects. Each counts as it was when first added.

    So a write that is undone changes nothing. All that is seen is kept alive, so that no identity
    or address can be used again.
    """

    def __init__(self) -> None:
        # Each is flat, with three items a check: where to look, what for, and what was there.
        self._entries: list[Any] = []
        self._fields: list[Any] = []
        self._contents: list[Any] = []
        self._labels: dict[tuple[int, object], str] = {}
        self._watch: object = None

    def entry(self, table: dict[Any, Any], key: object, label: str) -> Any:
        """What `table` has under `key`, or `ABSENT`."""
        value = dict.get(table, key, ABSENT)
        if self._is_new(table, key, label):
            self._entries += table, key, value
        return value

    def field(self, descriptor: Any, owner: object, label: str) -> Any:
        """What a descriptor that is written in C gives for `owner`, or `ABSENT`."""
        value = _field(owner, descriptor)
        if self._is_new(owner, descriptor, label):
            self._fields += owner, descriptor, value
        return value

    def contents(self, container: list[Any] | dict[Any, Any], label: str) -> tuple[Any, ...]:
        """A list's items, or a dict's keys and values."""
        items = contents_of(container)
        if self._is_new(container, ABSENT, label):
            self._contents += container, ABSENT, items
        return items

    def _is_new(self, owner: object, key: object, label: str) -> bool:
        count, self._watch = len(self._labels), None
        self._labels.setdefault((id(owner), key), label)
        return len(self._labels) > count

    def replaced(self) -> str | None:
        """What holds something else than it did, if anything. An equal number is the same."""
        entries, fields, contents = self._entries, self._fields, self._contents
        kinds: Any = (entries, _entry), (fields, _field), (contents, contents_of)
        for checks, read in kinds:
            for index in range(0, len(checks), 3):
                owner, key, expected = checks[index : index + 3]
                if (found := read(owner, key)) is not expected:
                    if not _equal(found, expected):
                        return self._labels[id(owner), key]
                    checks[index + 2] = found
        return None

    def values(self) -> Iterator[object]:
        return _values_in([*self._entries[2::3], *self._fields[2::3], *self._contents[2::3]])


class Classes(Places):
    """Places in classes. They are many, so they are checked only when a class has a new version."""

    def __init__(self) -> None:
        super().__init__()
        self._kinds: list[type] = []
        self._versions: list[memoryview] = []
        self._checked: bytes | None = None

    def watch(self, kind: type) -> None:
        if self._is_new(kind, Classes.watch, ""):
            self._kinds.append(kind)
        self._checked = None

    def replaced(self) -> str | None:
        if b"".join(self._versions) == self._checked:
            return None
        self._versions, self._checked = list(map(version_of, self._kinds)), None
        versions = list(map(bytes, self._versions))
        if (label := super().replaced()) is None and bytes(4) not in versions:
            self._checked = b"".join(versions)
        return label

    @property
    def versions(self) -> list[memoryview] | None:
        """While these hold the same bytes, the last check holds. None if they do not tell."""
        return None if self._checked is None else self._versions


class Guard(Places):
    """Places, classes, tensors, and values that only a function can read."""

    def __init__(self) -> None:
        super().__init__()
        self.classes = Classes()
        self.seen: dict[int, tuple[object, str]] = {}
        """The objects that were reached through its places, each with a name, by identity."""
        self._probes: list[tuple[Callable[[], object], object, str]] = []
        self._tensors: list[Tensor] = []
        self._states: list[tuple[Any, ...]] = []
        self._aliases: list[Tensor] = []
        self._handles = -1

    def probe(self, key: Hashable, read: Callable[[], object], label: str) -> None:
        """`read()` must go on giving an equal value. `key` tells it from other probes."""
        if self._is_new(self, key, label):
            self._probes.append((read, read(), label))

    def tensor(self, tensor: Tensor, label: str) -> None:
        """Its values may change. Its memory, its form and its lack of hooks may not."""
        if self._is_new(tensor, Guard.tensor, label):
            self._tensors.append(tensor)
            self._states.append(_state_of(tensor))
            self._aliases.append(tensor.detach())
            self._handles = -1

    def storages(self) -> set[int]:
        return {alias.untyped_storage()._cdata for alias in self._aliases}

    def changed(self) -> str | None:
        """What is no longer as it was, if anything."""
        is_watched = self._watch and self.classes.versions is not None
        if not (is_watched and native.unchanged(self._watch)) and (label := self._look()):
            return label
        for read, expected, label in self._probes:
            if read() != expected:
                return label
        return "the hooks of a tensor" if self.hooked() else None

    def _look(self) -> str | None:
        """The slow way, which names a change, and passes one that makes no difference."""
        self._watch = None
        if label := self.replaced() or self.classes.replaced():
            return label
        for tensor, state in zip(self._tensors, self._states, strict=True):
            if _state_of(tensor) != state:
                return self._labels[id(tensor), Guard.tensor]
        if (versions := self.classes.versions) is not None:
            places = self._entries, self._fields, self._contents
            self._watch = new_watch(*places, ABSENT, self._tensors, versions)
        return None

    def hooked(self) -> bool:
        if self._handles != RemovableHandle.next_id:  # Any new hook, anywhere, gets a handle.
            if any(map(has_hooks, self._tensors)):
                return True
            self._handles = RemovableHandle.next_id
        return False

    def digest(self) -> int:
        """A checksum of the guarded numbers and strings, the same in any process."""
        values = {*map(repr, self.values()), *map(repr, self.classes.values())}
        return zlib.crc32(" ".join(sorted(values)).encode())


def has_hooks(tensor: Tensor) -> bool:
    """Whether Python would run when its gradient arrives."""
    if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        return True
    if not tensor.requires_grad:
        return False
    # A node shows its hooks only to the handle of another.
    next_id = RemovableHandle.next_id
    with torch.enable_grad():
        node = get_gradient_edge(tensor).node
    with node.register_hook(_idle) as after, node.register_prehook(_idle) as before:
        found = any(len(handle.hooks_dict_ref() or ()) > 1 for handle in (after, before))
    if RemovableHandle.next_id == next_id + 2:
        RemovableHandle.next_id = next_id  # Or two guards would set each other off for ever.
    return found


def _idle(*gradients: object) -> None:
    """A hook that does nothing."""


def _state_of(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.layout is not torch.strided:
        return ()
    form = type(tensor), tensor.dtype, tensor.device, tensor.shape, tensor.stride()
    return *form, tensor.data_ptr(), tensor.requires_grad, tensor.is_neg()


def _entry(table: dict[Any, Any], key: object) -> Any:
    return dict.get(table, key, ABSENT)


def _field(owner: object, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):  # An empty slot or cell.
        return ABSENT


def _equal(new: Any, old: Any) -> bool:
    if new is old or type(new) is not type(old):
        return new is old
    if type(new) is tuple:
        return len(new) == len(old) and all(map(_equal, new, old))
    return _is_value(new) and repr(new) == repr(old)


def _is_value(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, _VALUES) and kind.__module__ in ("builtins", "numpy")


def _values_in(values: Any) -> Iterator[object]:
    for value in values:
        if type(value) is tuple:
            yield from _values_in(value)
        elif _is_value(value):
            yield value
