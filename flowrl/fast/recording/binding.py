"""Tensors as the operands of the C kernels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowrl.fast import native


class Unfit(Exception):
    """Torch must do this one."""


class Bound(NamedTuple):
    """A call of a kernel, with what it was made from."""

    kernel: str
    arrays: Sequence[np.ndarray]
    call: "native.Call"
    is_pointwise: bool = False


Calls = list[Bound]


def require(condition: object) -> None:
    if not condition:
        raise Unfit


def call(kernel: str, *operands: Tensor | np.ndarray | float) -> Calls:
    arrays = list(map(_as_array, operands))
    try:
        return [Bound(kernel, arrays, native.bind(kernel, *arrays))]
    except ValueError:  # The kernel's signature is what says which types and shapes it takes.
        raise Unfit from None


def _as_array(operand: Any) -> np.ndarray:
    if isinstance(operand, Tensor | np.ndarray):
        return operand.numpy() if isinstance(operand, Tensor) else operand
    require(not isinstance(operand, complex))
    with np.errstate(over="ignore"):
        return np.array(operand, np.float32)


def pointwise(kernel: str, out: Tensor, *values: Any, **options: Any) -> Calls:
    """The kernels compute in float32, which gives what torch does unless it computes in ints."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    has_ints = any(tensor.dtype in (torch.int64, torch.uint8) for tensor in tensors)
    require(not options and (out.dtype == torch.float32 or not has_ints))
    return each_element(kernel, out, *values)


def each_element(kernel: str, out: Tensor, *values: Any) -> Calls:
    """Its operands get as few axes as can be, in the order of `out`'s memory."""
    require(out.numel())
    arrays = [out.numpy()]
    try:
        arrays += [np.broadcast_to(_as_array(value), out.shape) for value in values]
    except ValueError:
        raise Unfit from None
    shape: list[int] = []
    strides: list[list[int]] = []
    for axis in sorted(range(out.dim()), key=out.stride, reverse=True):
        length, steps = out.shape[axis], [array.strides[axis] for array in arrays]
        if length > 1:
            if strides and strides[-1] == [step * length for step in steps]:
                length *= shape.pop()
                strides.pop()
            shape.append(length)
            strides.append(steps)
    views = [
        np.lib.stride_tricks.as_strided(array, shape, [steps[n] for steps in strides])
        for n, array in enumerate(arrays)
    ]
    return [call(kernel, *views)[0]._replace(is_pointwise=True)]


def copy(out: Tensor, value: Tensor | float, **_: Any) -> Calls:
    return pointwise("copy", out, value)


def view(tensor: Tensor, *shape: int) -> Tensor:
    try:
        return tensor.view(shape)
    except RuntimeError:
        raise Unfit from None


def around(tensor: Tensor, axes: range) -> Tensor:
    """`tensor` as [before, `axes` in one, after]."""
    parts = tensor.shape[: axes.start], tensor.shape[axes.start : axes.stop]
    return view(tensor, *map(math.prod, parts), -1)
