"""Aten operations as calls of the C kernels, for the shapes and types that those take.

A rule takes the result and the operation's arguments. It returns its calls, or raises `Unfit`.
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
from flowrl.fast.native.with_torch import MAX_ELEMENTS, MAX_VECTORIZED, takes_product
from flowrl.fast.recording import layer_rules
from flowrl.fast.recording.binding import (
    Calls,
    Unfit,
    around,
    call,
    copy,
    each_element,
    pointwise,
    require,
    view,
)
from flowrl.fast.recording.trace import READ, flatten


def native_calls(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], results: list[Tensor | None]
) -> Calls | None:
    if native.missing:
        return None
    if function is READ:
        return _check(*args)
    name = function.overloadpacket.__name__
    if name == "_assert_async":
        return _check(function, True, args[0])
    if name in _WRITE_NOTHING:
        return []
    in_place = name.endswith("_") and name[:-1] in _SAFE_IN_PLACE
    if in_place:
        name, results = name[:-1], [args[0]]
    has_several = name in _WITH_SEVERAL_RESULTS
    if name not in _RULES or not (has_several or (len(results) == 1 and results[0] is not None)):
        return None
    tensors = [t for t in flatten([args, list(kwargs.values()), results]) if isinstance(t, Tensor)]
    largest: float = MAX_VECTORIZED if name in _VECTORIZED else MAX_ELEMENTS
    largest = math.inf if name in _PRODUCTS else largest  # Those have their own limit.
    if not all(t.is_cpu and t.dtype in _TYPES and t.numel() <= largest for t in tensors):
        return None
    if in_place and any(_overlaps_in_part(args[0], tensor) for tensor in tensors):
        return None
    try:
        return _RULES[name](results if has_several else results[0], *args, **kwargs)
    except Unfit:
        return None


def _check(function: Any, expected: bool, value: Tensor, *others: Any) -> Calls | None:
    if others or not value.is_cpu or value.dtype is not torch.bool or value.dim() > 3:
        return None
    return call("require", value, np.array(expected))


def _overlaps_in_part(out: Tensor, value: Tensor) -> bool:
    """Whether it may, so that the result would depend on the order of the elements."""
    if value.is_set_to(out):
        return False
    try:  # Bounds alone would not tell apart the gates of a recurrent cell, whose rows alternate.
        return np.shares_memory(out.numpy(), value.numpy(), max_work=1000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _comparison(kernel: str, out: Tensor, value: Tensor, other: Any) -> Calls:
    """Rounding an integer to float32 cannot carry it past a small one."""
    if value.dtype is torch.int64 and type(other) is int and abs(other) < 1 << 24:
        return each_element(kernel, out, value, other)
    return pointwise(kernel, out, value, other)


def _fill(out: Tensor, like: Any, value: Tensor | float, **_: Any) -> Calls:
    return copy(out, value)


def _add(kernel: str, out: Tensor, first: Any, second: Any, alpha: Any = 1) -> Calls:
    if alpha == 1:
        return pointwise(kernel, out, first, second)
    return _addcmul(out, first, second, alpha if kernel == "add" else -alpha)


def _addcmul(out: Tensor, *values: Any, value: Any = 1) -> Calls:
    require(value == 1 and out.dtype is torch.float32)
    return pointwise("addcmul", out, *values)


def _reversed_subtract(out: Tensor, first: Any, *rest: Any, **options: Any) -> Calls:
    return pointwise("sub", out, *rest, first, **options)


def _power(out: Tensor, base: Any, exponent: Any) -> Calls:
    require(not isinstance(exponent, Tensor) and exponent in (1, 2, 3))
    if exponent == 3:
        return pointwise("mul", out, base, base) + pointwise("mul", out, out, base)
    return copy(out, base) if exponent == 1 else pointwise("mul", out, base, base)


def _clamp(out: Tensor, value: Tensor, min: Any = None, max: Any = None) -> Calls:
    bounds = -math.inf if min is None else min, math.inf if max is None else max
    return pointwise("clamp", out, value, *bounds)


def _gelu(kernel: str, out: Tensor, *values: Tensor, approximate: str = "none") -> Calls:
    require(approximate == "none")
    return pointwise(kernel, out, *values)


def _elu(out: Tensor, value: Tensor, *scales: float) -> Calls:
    require(set(scales) <= {1})
    return pointwise("elu", out, value)


def _elu_backward(out: Tensor, grad: Tensor, *rest: Any) -> Calls:
    *scales, is_result, value = rest
    require(set(scales) <= {1} and not is_result)
    return pointwise("elu_backward", out, grad, value)


def _leaky_relu_backward(out: Tensor, grad: Tensor, value: Tensor, slope: float, _: bool) -> Calls:
    return pointwise("leaky_relu_backward", out, grad, value, slope)


def _stack(out: Tensor, parts: list[Tensor], dim: int = 0) -> Calls:
    return [call for pair in zip(out.unbind(dim), parts, strict=True) for call in copy(*pair)]


def _concatenate(out: Tensor, parts: list[Tensor], dim: int = 0) -> Calls:
    require(all(part.numel() for part in parts))
    slots = out.split([part.shape[dim] for part in parts], dim)
    return [call for pair in zip(slots, parts, strict=True) for call in copy(*pair)]


def _affine(out: Tensor, bias: Tensor | float, left: Tensor, right: Tensor, **scales: Any) -> Calls:
    require(not scales and takes_product(left.numel() * right.shape[-1]))
    return call("addmm", out, bias, left, right)


def _adjacent(value: Tensor, dim: int | Sequence[int] | None) -> range:
    """The axes that `dim` names, which are all if it names none."""
    require(value.dim())
    named = [dim] if isinstance(dim, int) else dim or range(value.dim())
    axes = sorted(axis % value.dim() for axis in named)
    require(axes[-1] - axes[0] == len(axes) - 1)
    return range(axes[0], axes[-1] + 1)


def _reduce(
    kernel: str, out: Tensor, value: Tensor, dim: Any = None, keepdim: bool = False, **_: Any
) -> Calls:
    require(value.numel())
    value = value if value.dim() else value[None]
    lines = around(value, _adjacent(value, dim))
    return call(kernel, view(out, len(lines), 1, -1), lines)


def _mean(out: Tensor, value: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Calls:
    total = _reduce("sum", out, value, dim)
    return total + pointwise("div", out, out, value.numel() // out.numel())


def _indexed(kernel: str, out: Tensor, value: Tensor, dim: int, index: Tensor) -> Calls:
    """Torch lets `index` be shorter on the other axes too, but the kernels do not."""
    axes = _adjacent(out, dim)
    tensors = out, index, value
    require(len({t.shape[: axes.start] + t.shape[axes.stop :] for t in tensors}) == 1)
    return call(kernel, *(around(tensor, axes) for tensor in tensors))


def _gather(out: Tensor, value: Tensor, dim: int, index: Tensor, **_: Any) -> Calls:
    return _indexed("gather", out, value, dim, index)


def _scatter_add(out: Tensor, base: Tensor, dim: int, index: Tensor, parts: Tensor) -> Calls:
    return copy(out, base) + _indexed("scatter_add", out, parts, dim, index)


def _index(out: Tensor, table: Tensor, indexes: list[Tensor | None]) -> Calls:
    """`table[rows, columns]`."""
    return call("pick", out, *_pair(table, indexes), table)


def _index_put(
    out: Tensor, base: Tensor, indexes: list[Tensor | None], parts: Tensor, accumulate: bool = False
) -> Calls:
    require(accumulate)
    return copy(out, base) + call("put_add", out, *_pair(base, indexes), parts)


def _pair(table: Tensor, indexes: list[Tensor | None]) -> list[Tensor]:
    lines = [index for index in indexes if index is not None and index.dim() == 1]
    require(table.dim() == len(indexes) == len(lines) == 2)
    return lines


_TYPES = (torch.float32, torch.int64, torch.uint8, torch.bool)
_OF_THE_SAME_NAME = (
    *("neg", "abs", "floor", "ceil", "sqrt", "reciprocal", "exp", "log", "tanh", "sigmoid", "relu"),
    *("add", "sub", "mul", "div", "maximum", "minimum", "log1p", "sign"),
    *("sin", "cos", "silu", "silu_backward", "remainder", "lerp"),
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
_WITH_SEVERAL_RESULTS: dict[str, Callable[..., Calls]] = {
    "native_layer_norm": layer_rules.layer_norm,
    "native_layer_norm_backward": layer_rules.layer_norm_backward,
    "convolution_backward": layer_rules.convolution_backward,
}
_RULES: dict[str, Callable[..., Calls]] = {
    **{name: partial(pointwise, kernel) for name, kernel in _POINTWISE.items()},
    **{name: partial(_reduce, name) for name in ("sum", "amax", "argmax", "all")},
    **{name: partial(_comparison, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: partial(_add, name) for name in ("add", "sub")},
    "addcmul": _addcmul,
    "_is_all_true": partial(_reduce, "all"),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros"], lambda out, *_, **__: copy(out, 0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda out, *_, **__: copy(out, 1)),
    **{name: partial(_gelu, name) for name in ("gelu", "gelu_backward")},
    "elu": _elu,
    "elu_backward": _elu_backward,
    "leaky_relu": lambda out, value, slope=0.01: pointwise("leaky_relu", out, value, slope),
    "leaky_relu_backward": _leaky_relu_backward,
    **_WITH_SEVERAL_RESULTS,
    "convolution": layer_rules.convolution,
    "fill": _fill,
    "zero": lambda out, _: copy(out, 0),
    **dict.fromkeys(["full", "full_like"], _fill),
    "new_full": lambda out, _, *rest, **__: _fill(out, *rest),
    "bmm": lambda out, left, right: _affine(out, 0, left, right),
    "baddbmm": _affine,
    "clone": copy,
    "_to_copy": copy,
    "copy": lambda out, _, value, *non_blocking: copy(out, value),
    "rsub": _reversed_subtract,
    "pow": _power,
    "square": lambda out, value: _power(out, value, 2),
    "clamp": _clamp,
    "masked_fill": lambda out, value, mask, filler: pointwise("where", out, mask, filler, value),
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
_SAFE_IN_PLACE = {*_POINTWISE, "addcmul", "clamp", "masked_fill", "copy", "fill", "zero"}
_WRITE_NOTHING = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}
_VECTORIZED = _SAFE_IN_PLACE - {"log", "log1p", "sin", "cos", "remainder"}
_VECTORIZED |= {"clone", "_to_copy", "cat", "sum", "pow", "gelu", "gelu_backward"}
_VECTORIZED |= {"eq", "ne", "lt", "le", "gt", "ge", *_WITH_SEVERAL_RESULTS}
MAY_OVERWRITE_AN_INPUT = {*_OF_THE_SAME_NAME, "clamp", "gelu", "gelu_backward"}
