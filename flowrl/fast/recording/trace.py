"""What a recording holds: operations on views of numbered buffers."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

READ: Any = "read"
"""In place of a function: its arguments are a function, the truth it gave, and its arguments."""

_ONLY_COMPUTE = {
    *("mm", "addmm", "bmm", "sum", "mean", "amax", "amin", "argmax", "argmin", "max", "min", "cat"),
    *("stack", "clone", "copy_", "_to_copy", "zeros", "ones", "full", "empty", "arange", "fill_"),
    *("zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full"),
    *("new_empty", "new_empty_strided", "scalar_tensor", "_softmax", "_log_softmax", "all", "any"),
    *("convolution", "native_batch_norm", "native_layer_norm", "var", "std", "zero_", "where"),
    *("uniform_", "normal_", "exponential_", "rand", "randn", "rand_like", "randn_like", "randint"),
    *("_is_all_true", "baddbmm"),
}


@dataclass(frozen=True)
class View:
    """Where a tensor lies in a buffer. Reshaping and slicing only make new views."""

    buffer: int
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


@dataclass
class Op:
    """One call of an aten kernel, with a `View` for each tensor."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View | None]
    """The tensors that it made; None for one that it left out, or that is an argument."""
    changes: set[int]
    """The buffers that it wrote in place."""

    @property
    def reads(self) -> set[int]:
        return {view.buffer for view in _views_in([self.args, list(self.kwargs.values())])}

    @property
    def writes(self) -> set[int]:
        return self.changes | {view.buffer for view in self.results if view}

    @property
    def name(self) -> str:
        return READ if self.reads_a_value else self.function.overloadpacket.__name__

    @property
    def reads_a_value(self) -> bool:
        return self.function is READ

    @property
    def is_random(self) -> bool:
        return not self.reads_a_value and torch.Tag.nondeterministic_seeded in self.function.tags

    @property
    def may_raise(self) -> bool:
        """Whether some values could make it fail, as an index that is out of range does."""
        if self.name in _ONLY_COMPUTE or "_backward" in self.name:
            return False
        if self.reads_a_value or torch.Tag.pointwise not in self.function.tags:
            return True
        divides = self.name.startswith(("div", "floor_divide", "remainder", "fmod"))
        return divides and not any(v.dtype.is_floating_point for v in _views_in(self.args))


@dataclass
class Trace:
    """A loss and its backward pass, for one shape of minibatch."""

    ops: list[Op] = field(default_factory=list)
    inputs: dict[str, View] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    gradients: list[View | None] = field(default_factory=list)
    buffers: list[tuple[int, torch.device]] = field(default_factory=list)
    """The size in bytes and the device of each."""
    outside: dict[int, Tensor] = field(default_factory=dict)
    """The bytes of the buffers that the loss did not make: weights, targets, coefficients."""


def digest_of(ops: list[Op], start: int) -> int:
    """A checksum of what they do, the same in any process."""
    forms = [replace(op.args, View, lambda view: view.shape) for op in ops]
    text = repr(
        [(op.name, replace(f, torch.Generator, type)) for op, f in zip(ops, forms, strict=True)]
    )
    return zlib.crc32(text.encode(), start)


def replace(value: Any, kind: type, by: Callable[[Any], Any]) -> Any:
    """Nested arguments, with `by` applied to each instance of `kind`."""
    if isinstance(value, kind):
        return by(value)
    if isinstance(value, dict):
        return {key: replace(item, kind, by) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [replace(item, kind, by) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def flatten(value: Any) -> Iterator[Any]:
    """The leaves of nested lists and tuples."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from flatten(item)
    else:
        yield value


def _views_in(value: Any) -> Iterator[View]:
    return (leaf for leaf in flatten(value) if isinstance(leaf, View))
