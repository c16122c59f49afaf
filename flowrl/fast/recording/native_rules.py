"""Aten operations as calls of the C kernels, for the shapes and types that those take.

A rule takes the result and the operation's arguments. It returns its calls, or raises `_Unfit`.
Keywords under `**_` say only how the result is stored, which the result itself shows.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.fast import native
from flowrl.fast.native.with_torch import MAX_ELEMENTS, takes_product
from flowrl.fast.recording.trace import READ, flatten

Calls = list["native.Call"]


class _Unfit(Exception):
    """Torch must do this one."""


def native_calls(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], results: list[Tensor | None]
) -> Calls | None:
    if native.missing:
        return None
    if function is READ:
        return _check(*args)
    name = function.overloadpacket.__name__
    in_place = name.endswith("_") and name[:-1] in _SAFE_IN_PLACE
    if in_place:
        name, results = name[:-1], [args[0]]
    has_several = name in _WITH_SEVERAL_RESULTS
    if name not in _RULES or not (has_several or (len(results) == 1 and results[0] is not None)):
        return None
    tensors = [t for t in flatten([args, list(kwargs.values()), results]) if isinstance(t, Tensor)]
    largest = math.inf if name in ("mm", "addmm") else MAX_ELEMENTS  # Those have their own limit.
    if not all(t.is_cpu and t.dtype in _TYPES and t.numel() <= largest for t in tensors):
        return None
    if in_place and any(_overlaps_in_part(args[0], tensor) for tensor in tensors):
        return None
    try:
        return _RULES[name](results if has_several else results[0], *args, **kwargs)
    except _Unfit:
        return None


def _check(function: Any, expected: bool, value: Tensor, *others: Any) -> Calls | None:
    if others or not value.is_cpu or value.dtype is not torch.bool or value.dim() > 3:
        return None
    return [native.bind("require", value.numpy(), np.array(expected))]


def _overlaps_in_part(out: Tensor, value: Tensor) -> bool:
    """Whether it may, so that the result would depend on the order of the elements."""
    return not value.is_set_to(out) and np.may_share_memory(out.numpy(), value.numpy())


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


def _call(kernel: str, *operands: Tensor | float) -> Calls:
    _require(not any(isinstance(operand, complex) for operand in operands))
    with np.errstate(over="ignore"):
        arrays = [x.numpy() if isinstance(x, Tensor) else np.array(x, np.float32) for x in operands]
    try:
        return [native.bind(kernel, *arrays)]
    except ValueError:  # The kernel's signature is what says which types and shapes it takes.
        raise _Unfit from None


def _pointwise(kernel: str, out: Tensor, *values: Any, **options: Any) -> Calls:
    """The kernels compute in float32, which gives what torch does unless it computes in ints."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    has_ints = any(tensor.dtype in (torch.int64, torch.uint8) for tensor in tensors)
    _require(not options and (out.dtype == torch.float32 or not has_ints))
    return _call(kernel, out, *values)


def _comparison(kernel: str, out: Tensor, value: Tensor, other: Any) -> Calls:
    """Rounding an integer to float32 cannot carry it past a small one."""
    if value.dtype is torch.int64 and type(other) is int and abs(other) < 1 << 24:
        return _call(kernel, out, value, other)
    return _pointwise(kernel, out, value, other)


def _copy(out: Tensor, value: Tensor | float, **_: Any) -> Calls:
    return _pointwise("copy", out, value)


def _reversed_subtract(out: Tensor, first: Any, *rest: Any, **options: Any) -> Calls:
    return _pointwise("sub", out, *rest, first, **options)


def _power(out: Tensor, base: Any, exponent: Any) -> Calls:
    _require(not isinstance(exponent, Tensor) and exponent in (1, 2, 3))
    if exponent == 3:
        return _pointwise("mul", out, base, base) + _pointwise("mul", out, out, base)
    return _copy(out, base) if exponent == 1 else _pointwise("mul", out, base, base)


def _clamp(out: Tensor, value: Tensor, min: Any = None, max: Any = None) -> Calls:
    bounds = -math.inf if min is None else min, math.inf if max is None else max
    return _pointwise("clamp", out, value, *bounds)


def _gelu(kernel: str, out: Tensor, *values: Tensor, approximate: str = "none") -> Calls:
    _require(approximate == "none")
    return _pointwise(kernel, out, *values)


def _elu(out: Tensor, value: Tensor, *scales: float) -> Calls:
    _require(set(scales) <= {1})
    return _pointwise("elu", out, value)


def _elu_backward(out: Tensor, grad: Tensor, *rest: Any) -> Calls:
    *scales, is_result, value = rest
    _require(set(scales) <= {1} and not is_result)
    return _pointwise("elu_backward", out, grad, value)


def _leaky_relu_backward(out: Tensor, grad: Tensor, value: Tensor, slope: float, _: bool) -> Calls:
    return _pointwise("leaky_relu_backward", out, grad, value, slope)


def _rows(width: int, *tensors: Any) -> list[Tensor]:
    _require(all(tensor is not None and tensor.is_contiguous() for tensor in tensors))
    _require(width and all(tensor.numel() for tensor in tensors))
    return [tensor.view(-1, width) for tensor in tensors]


def _layer_norm(
    outs: list[Tensor], x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float
) -> Calls:
    out, x, weight, bias = _rows(math.prod(shape), outs[0], x, weight, bias)
    return _call("layer_norm", out, *_rows(1, *outs[1:]), x, weight, bias, eps)


def _layer_norm_backward(
    outs: list[Tensor | None], grad: Tensor, x: Tensor, shape: list[int], *rest: Any
) -> Calls:
    width, (mean, scale, weight, _, _) = math.prod(shape), rest
    inputs = [*_rows(width, grad, x), *_rows(1, mean, scale)]
    kernels = (
        ("layer_norm_backward", [*inputs, *_rows(width, weight)]),
        ("layer_norm_weight_backward", inputs),
        ("sum", inputs[:1]),
    )
    wanted = [(out, *pair) for out, pair in zip(outs, kernels, strict=True) if out is not None]
    return [c for out, name, given in wanted for c in _call(name, *_rows(width, out), *given)]


def _stack(out: Tensor, parts: list[Tensor], dim: int = 0) -> Calls:
    return [call for pair in zip(out.unbind(dim), parts, strict=True) for call in _copy(*pair)]


def _concatenate(out: Tensor, parts: list[Tensor], dim: int = 0) -> Calls:
    _require(all(part.numel() for part in parts))
    slots = out.split([part.shape[dim] for part in parts], dim)
    return [call for pair in zip(slots, parts, strict=True) for call in _copy(*pair)]


def _affine(out: Tensor, bias: Tensor | float, left: Tensor, right: Tensor, **scales: Any) -> Calls:
    _require(not scales and takes_product(len(left), *right.shape))
    return _call("addmm", out, bias, left, right)


def _around(tensor: Tensor, axes: range) -> Tensor:
    """`tensor` as [before, `axes` in one, after]."""
    parts = tensor.shape[: axes.start], tensor.shape[axes.start : axes.stop]
    return _view(tensor, *map(math.prod, parts), -1)


def _view(tensor: Tensor, *shape: int) -> Tensor:
    try:
        return tensor.view(shape)
    except RuntimeError:
        raise _Unfit from None


def _adjacent(value: Tensor, dim: int | Sequence[int] | None) -> range:
    """The axes that `dim` names, which are all if it names none."""
    _require(value.dim())
    named = [dim] if isinstance(dim, int) else dim or range(value.dim())
    axes = sorted(axis % value.dim() for axis in named)
    _require(axes[-1] - axes[0] == len(axes) - 1)
    return range(axes[0], axes[-1] + 1)


def _reduce(
    kernel: str, out: Tensor, value: Tensor, dim: Any = None, keepdim: bool = False, **_: Any
) -> Calls:
    _require(value.numel())
    value = value if value.dim() else value[None]
    lines = _around(value, _adjacent(value, dim))
    return _call(kernel, _view(out, len(lines), 1, -1), lines)


def _mean(out: Tensor, value: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Calls:
    total = _reduce("sum", out, value, dim)
    return total + _pointwise("div", out, out, value.numel() // out.numel())


def _indexed(kernel: str, out: Tensor, value: Tensor, dim: int, index: Tensor) -> Calls:
    """Torch lets `index` be shorter on the other axes too, but the kernels do not."""
    axes = _adjacent(out, dim)
    tensors = out, index, value
    _require(len({t.shape[: axes.start] + t.shape[axes.stop :] for t in tensors}) == 1)
    return _call(kernel, *(_around(tensor, axes) for tensor in tensors))


def _gather(out: Tensor, value: Tensor, dim: int, index: Tensor, **_: Any) -> Calls:
    return _indexed("gather", out, value, dim, index)


def _scatter_add(out: Tensor, base: Tensor, dim: int, index: Tensor, parts: Tensor) -> Calls:
    return _copy(out, base) + _indexed("scatter_add", out, parts, dim, index)


def _index(out: Tensor, table: Tensor, indexes: list[Tensor | None]) -> Calls:
    """`table[rows, columns]`."""
    return _call("pick", out, *_pair(table, indexes), table)


def _index_put(
    out: Tensor, base: Tensor, indexes: list[Tensor | None], parts: Tensor, accumulate: bool = False
) -> Calls:
    _require(accumulate)
    return _copy(out, base) + _call("put_add", out, *_pair(base, indexes), parts)


def _pair(table: Tensor, indexes: list[Tensor | None]) -> list[Tensor]:
    lines = [index for index in indexes if index is not None and index.dim() == 1]
    _require(table.dim() == len(indexes) == len(lines) == 2)
    return lines


_TYPES = (torch.float32, torch.int64, torch.uint8, torch.bool)
_OF_THE_SAME_NAME = (
    *("neg", "abs", "floor", "ceil", "sqrt", "reciprocal", "exp", "log", "tanh", "sigmoid", "relu"),
    *("add", "sub", "mul", "div", "maximum", "minimum", "log1p", "sign"),
    *("sin", "cos", "silu", "silu_backward", "remainder"),
    *("logical_not", "logical_and", "logical_or", "where"),
    *("tanh_backward", "sigmoid_backward", "threshold_backward"),
)
_POINTWISE = {name: name for name in _OF_THE_SAME_NAME} | {
    "sgn": "sign",
    "clamp_max": "minimum",
    "clamp_min": "maximum",
    "bitwise_not": "logical_not",  # Only booleans get this far.
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
}
_RULES: dict[str, Callable[..., Calls]] = {
    **{name: partial(_pointwise, kernel) for name, kernel in _POINTWISE.items()},
    **{name: partial(_reduce, name) for name in ("sum", "amax", "argmax", "all")},
    **{name: partial(_comparison, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "_is_all_true": partial(_reduce, "all"),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros"], lambda out, *_, **__: _copy(out, 0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda out, *_, **__: _copy(out, 1)),
    **{name: partial(_gelu, name) for name in ("gelu", "gelu_backward")},
    "elu": _elu,
    "elu_backward": _elu_backward,
    "leaky_relu": lambda out, value, slope=0.01: _pointwise("leaky_relu", out, value, slope),
    "leaky_relu_backward": _leaky_relu_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "clone": _copy,
    "_to_copy": _copy,
    "copy": lambda out, _, value, *non_blocking: _copy(out, value),
    "rsub": _reversed_subtract,
    "pow": _power,
    "square": lambda out, value: _power(out, value, 2),
    "clamp": _clamp,
    "masked_fill": lambda out, value, mask, filler: _pointwise("where", out, mask, filler, value),
    "cat": _concatenate,
    "stack": _stack,
    "mm": lambda out, left, right: _affine(out, 0, left, right),
    "addmm": _affine,
    "mean": _mean,
    "gather": _gather,
    "index": _index,
    "index_put": _index_put,
    "scatter_add": _scatter_add,
}
_WITH_SEVERAL_RESULTS = {"native_layer_norm", "native_layer_norm_backward"}
_SAFE_IN_PLACE = {*_POINTWISE, "clamp", "masked_fill", "copy"}
