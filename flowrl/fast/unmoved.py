"""Telling in microseconds that arrays which view some tensors are still good."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from flowrl import fast
from flowrl.fast import native
from flowrl.fast.tensor_memory import form_views


class Unmoved:
    """Called, it says whether lists and dicts hold the same objects, and `tensors` the same memory.

    It keeps all of those alive, so that no identity or address can be used again.
    """

    def __init__(self, collections: Iterable[Any], tensors: Iterable[Tensor] = ()) -> None:
        self.contents = [(one, None, contents_of(one)) for one in collections]
        self.tensors = list(tensors)
        self._alive = list(map(Tensor.detach, self.tensors))
        self._memory = list(map(_memory_of, self.tensors))
        self._watch: object = None

    def __call__(self) -> bool:
        if self._watch and native.unchanged(self._watch):
            return True
        same = list(map(_memory_of, self.tensors)) == self._memory and all(
            [*map(id, contents_of(one))] == [*map(id, then)] for one, _, then in self.contents
        )
        contents = itertools.chain(*self.contents)
        self._watch = same and new_watch((), (), contents, None, self.tensors)
        return same


def _memory_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def new_watch(
    entries: Iterable[Any],
    fields: Iterable[Any],
    contents: Iterable[Any],
    absent: object,
    tensors: Iterable[Tensor],
    memory: Iterable[memoryview] = (),
) -> object:
    """For `native.unchanged`, which then also sees any change to the form of one of `tensors`, or
    to the bytes of `memory`. None if there can be no such thing.
    """
    if native.missing or (forms := form_views(tensors)) is None:
        return None
    views = [item for view in (*memory, *forms) for item in (view, None, bytes(view))]
    return native.watch(tuple(entries), tuple(fields), tuple(contents), absent, tuple(views))


def contents_of(container: Any, _: object = None) -> tuple[Any, ...]:
    """A list's items, or a dict's keys and values in turn."""
    if issubclass(type(container), list):
        return tuple(list.__iter__(container))
    return tuple(itertools.chain.from_iterable(dict.items(container)))


def watch_parameters(module: nn.Module) -> Callable[[], bool] | None:
    """A check that `module` has the same parts and parameters as now, in the same memory."""
    if not fast.is_on():
        return None
    tables = (table for part in module.modules() for table in (part._modules, part._parameters))
    return Unmoved(tables, module.parameters())
