"""Aten operations as numpy calls, for the shapes and types where those are the faster.

A rule takes the result and the operation's arguments, and returns its calls, or None to decline.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.learning.tracing.trace import flatten
from flowrl.maths.tanh import tanh_steps

Steps = list[Callable[[], object]]
Rule = Callable[..., Steps | None]

_TYPES = (torch.float32, torch.int64, torch.uint8, torch.bool)
SMALL = 4096  # Elements up to which numpy's lower overhead outweighs torch's better loops.
_CACHED = 1 << 15  # Elements up to which several passes stay in the processor's cache.
_SHORT_AXIS = 8
_SMALL_PRODUCT = 1 << 19  # The same for matrix products, in multiplications.


def numpy_steps(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], results: list[Tensor | None]
) -> Steps | None:
    name = function.overloadpacket.__name__
    if name.endswith("_") and name[:-1] in _SAFE_IN_PLACE:
        name, results = name[:-1], [args[0]]
    if name not in _RULES or len(results) != 1 or results[0] is None:
        return None
    tensors = [t for t in flatten([args, list(kwargs.values()), results]) if isinstance(t, Tensor)]
    if not all(t.is_cpu and t.dtype in _TYPES and t.numel() for t in tensors):
        return None
    return _RULES[name](results[0], *args, **kwargs)


def _array(value: Tensor | float, dtype: Any = None) -> np.ndarray:
    """An operand in the form that numpy is quickest with: 0-d if it is one value repeated."""
    if not isinstance(value, Tensor):
        return np.array(value, dtype)
    return value.numpy() if any(value.stride()) else value.as_strided((), ()).numpy()


def _operands(out: Tensor, *values: Any) -> list[np.ndarray] | None:
    """Small operands as arrays, if numpy promotes their types as torch does."""
    types = {value.dtype for value in values if isinstance(value, Tensor)}
    numbers = [value for value in values if not isinstance(value, Tensor)]
    if out.numel() > SMALL:
        return None
    if (types - {torch.bool} or {out.dtype}) == {torch.float32}:
        # Booleans alone would be computed as booleans, or in half precision.
        if numbers or torch.float32 in types:
            return [_array(value, np.float32) for value in values]
        return None
    if types == {torch.int64} and out.dtype != torch.float32 and float not in map(type, numbers):
        return [_array(value, np.int64) for value in values]
    if types == {torch.bool} == {out.dtype} and not numbers:
        return [_array(value) for value in values]
    return None


def _elementwise(ufunc: np.ufunc) -> Rule:
    def rule(out: Tensor, *values: Any, **options: Any) -> Steps | None:
        arrays = None if options or len(values) != ufunc.nin else _operands(out, *values)
        return [partial(ufunc, *arrays, out=out.numpy())] if arrays else None

    return rule


def _reversed_subtract(out: Tensor, first: Any, *rest: Any, **options: Any) -> Steps | None:
    return _RULES["sub"](out, *rest, first, **options)


def _power(out: Tensor, base: Any, exponent: Any) -> Steps | None:
    if isinstance(exponent, Tensor) or exponent not in (1, 2):
        return None
    return _copy(out, base) if exponent == 1 else _RULES["mul"](out, base, base)


def _clamp(out: Tensor, value: Tensor, min: Any = None, max: Any = None) -> Steps | None:
    if min is None or max is None:
        name, bound = ("minimum", max) if min is None else ("maximum", min)
        return _RULES[name](out, value, bound)
    raised, lowered = _RULES["maximum"](out, value, min), _RULES["minimum"](out, out, max)
    return raised and lowered and raised + lowered


def _relu(out: Tensor, value: Tensor) -> Steps | None:
    return _RULES["maximum"](out, value, torch.zeros_like(out))  # Only this form is vectorised.


def _tanh(out: Tensor, value: Tensor) -> Steps | None:
    is_float = value.dtype == out.dtype == torch.float32
    return tanh_steps(value.numpy(), out.numpy()) if is_float and out.numel() <= _CACHED else None


def _where(out: Tensor, condition: Tensor, chosen: Any, other: Any) -> Steps | None:
    if not (arrays := _operands(out, chosen, other)):
        return None
    target = out.numpy()
    fill = partial(np.copyto, target, arrays[0], where=condition.numpy())
    if other is out:
        return [fill]
    return [partial(target.__setitem__, ..., arrays[1]), fill]


def _masked_fill(out: Tensor, value: Tensor, mask: Tensor, filler: Any) -> Steps | None:
    return _where(out, mask, filler, value)


def _copy(out: Tensor, value: Tensor, **layout: Any) -> Steps:
    if out.numel() > SMALL:
        return [partial(out.copy_, value)]
    return [partial(out.numpy().__setitem__, ..., _array(value))]


def _copy_in_place(out: Tensor, _: Tensor, value: Tensor, non_blocking: bool = False) -> Steps:
    return _copy(out, value)


def _zero(out: Tensor, *like: Any, **layout: Any) -> Steps:
    return [partial(out.numpy().fill, 0)]


def _concatenate(out: Tensor, parts: list[Tensor], dim: int = 0) -> Steps | None:
    slots = out.split([part.shape[dim] for part in parts], dim)
    return [step for pair in zip(slots, parts, strict=True) for step in _copy(*pair)]


def _product(out: Tensor, left: Tensor, right: Tensor) -> Steps | None:
    inner = left.shape[1]
    if out.dtype != torch.float32 or not out.is_contiguous():
        return None
    if out.numel() * inner > _SMALL_PRODUCT or (inner == 1 and out.numel() > SMALL):
        return None
    return [partial(left.numpy().dot, right.numpy(), out.numpy())]


def _affine(out: Tensor, bias: Tensor, left: Tensor, right: Tensor, **scales: Any) -> Steps | None:
    if scales or not (steps := _product(out, left, right)):
        return None
    return steps + (_RULES["add"](out, out, bias) or [partial(out.add_, bias)])


def _sum(
    out: Tensor, value: Tensor, dim: list[int] | None = None, keepdim: bool = False, **dtype: Any
) -> Steps | None:
    """Leading or trailing axes are summed by a product with ones, several times the quickest."""
    if not (value.dtype == out.dtype == torch.float32 and value.numel() <= _SMALL_PRODUCT):
        return None
    if not (value.is_contiguous() and out.is_contiguous() and value.dim()):
        return None
    axes = sorted(axis % value.dim() for axis in dim or range(value.dim()))
    count = math.prod(value.shape[axis] for axis in axes)
    if axes[-1] - axes[0] != len(axes) - 1 or count > SMALL:
        return None
    ones, flat = torch.ones(count).numpy(), out.view(-1).numpy()
    if axes[-1] == value.dim() - 1:
        return [partial(value.view(-1, count).numpy().dot, ones, flat)]
    return [partial(ones.dot, value.view(count, -1).numpy(), flat)] if axes[0] == 0 else None


def _mean(out: Tensor, value: Tensor, *args: Any, **options: Any) -> Steps | None:
    total = _sum(out, value, *args, **options)
    division = _RULES["div"](out, out, value.numel() // out.numel())
    return total and division and total + division


def _largest(out: Tensor, value: Tensor, dim: Any = (), keepdim: bool = False) -> Steps | None:
    """Numpy reduces a short axis slowly, so its slices are compared one by one."""
    if len(dim) != 1 or not value.dim() or not 2 <= value.shape[dim[0]] <= _SHORT_AXIS:
        return None
    first, second, *rest = [part.view(out.shape).numpy() for part in value.unbind(dim[0])]
    target = out.numpy()
    pairs = [(first, second), *((target, part) for part in rest)]
    return [partial(np.maximum, *pair, out=target) for pair in pairs]


def _argmax(out: Tensor, value: Tensor, dim: Any = None, keepdim: bool = False) -> Steps | None:
    if dim is None or not value.dim() or value.numel() > SMALL or not out.is_contiguous():
        return None
    return [partial(value.numpy().argmax, dim, (out.squeeze(dim) if keepdim else out).numpy())]


def _positions(whole: Tensor, dim: int, index: Tensor) -> Callable[[], Any] | None:
    """Finds where `index` points in the flattened `whole`, and raises if that is outside it."""
    if index.numel() > SMALL or not whole.is_contiguous() or not index.dim() == whole.dim() > 0:
        return None
    coordinates = list(np.indices(index.shape))
    coordinates[dim] = index.numpy()
    return partial(np.ravel_multi_index, tuple(coordinates), tuple(whole.shape))


def _gather(out: Tensor, value: Tensor, dim: int, index: Tensor, **sparse: Any) -> Steps | None:
    if (positions := _positions(value, dim, index)) is None:
        return None
    source, target = value.numpy(), out.numpy()
    return [lambda: source.take(positions(), None, target, "clip")]


def _scatter_add(out: Tensor, base: Tensor, dim: int, index: Tensor, parts: Tensor) -> Steps | None:
    if (positions := _positions(out, dim, index)) is None or parts.shape != index.shape:
        return None
    target, added = out.view(-1).numpy(), parts.numpy()
    return [*_copy(out, base), lambda: np.add.at(target, positions().ravel(), added.ravel())]


_UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.absolute,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "clamp_max": np.minimum,
    "clamp_min": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_not": np.logical_not,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_not": np.invert,
}
_RULES: dict[str, Rule] = {name: _elementwise(ufunc) for name, ufunc in _UFUNCS.items()} | {
    "rsub": _reversed_subtract,
    "pow": _power,
    "clamp": _clamp,
    "relu": _relu,
    "tanh": _tanh,
    "where": _where,
    "masked_fill": _masked_fill,
    "clone": _copy,
    "_to_copy": _copy,
    "copy": _copy_in_place,
    "zeros": _zero,
    "zeros_like": _zero,
    "new_zeros": _zero,
    "amax": _largest,
    "argmax": _argmax,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "cat": _concatenate,
    "mm": _product,
    "addmm": _affine,
    "sum": _sum,
    "mean": _mean,
}
_SAFE_IN_PLACE = {*_UFUNCS, "relu", "tanh", "masked_fill", "copy"}
