"""Joining calls of the kernels, so that a number is used while the processor still holds it.

The joined calls give the same bits, and leave the same in memory.
"""

from collections.abc import Sequence

import numpy as np

from flowrl.fast import native
from flowrl.fast.recording.binding import Bound, Calls, call

_MOST_LINKS = 16
_MOST_SKIPPED = 8  # In a backward pass, a layer's other gradients come before its activation's.


def fused(calls: Calls) -> tuple["native.Call", ...]:
    chains: list[Calls] = []
    for bound in _with_endings(calls):
        if chains and _extends(chains[-1], bound):
            chains[-1].append(bound)
        else:
            chains.append([bound])
    return tuple(
        native.chain(tuple(link.call for link in chain)) if chain[0].is_pointwise else chain[0].call
        for chain in chains
    )


def _extends(chain: Calls, bound: Bound) -> bool:
    """Whether each element may go through the whole chain before the next one does."""
    first, out = chain[0], bound.arrays[0]
    if not (first.is_pointwise and bound.is_pointwise and out.shape == first.arrays[0].shape):
        return False
    pairs = [(out, array) for link in chain for array in link.arrays]
    pairs += [(link.arrays[0], array) for link in chain for array in bound.arrays]
    return len(chain) < _MOST_LINKS and all(
        not np.may_share_memory(*pair) or _is_same(*pair) for pair in pairs
    )


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    return first.__array_interface__["data"][0] == second.__array_interface__["data"][0] and (
        (first.dtype, first.shape, first.strides) == (second.dtype, second.shape, second.strides)
    )


def _with_endings(calls: Calls) -> Calls:
    """An activation, or its derivative, that overwrites a product becomes a part of the product."""
    calls = list(calls)
    for index, product in enumerate(calls):
        if product.kernel != "addmm":
            continue
        for later in range(index + 1, min(index + 1 + _MOST_SKIPPED, len(calls))):
            if _touches(calls[later : later + 1], product.arrays[0]):
                if both := _ended(product, calls[later], calls[index + 1 : later]):
                    calls[index] = both
                    del calls[later]
                break
    return calls


def _ended(product: Bound, ending: Bound, between: Calls) -> Bound | None:
    out = product.arrays[0]
    if ending.kernel not in ("relu", "threshold_backward", "tanh_backward"):
        return None
    if not (out.flags.c_contiguous and all(_is_same(out.ravel(), a) for a in ending.arrays[:2])):
        return None
    others = ending.arrays[2:3]
    if ending.kernel == "threshold_backward" and ending.arrays[3].flat[0] != 0:
        return None
    for other in others:
        is_row = other.dtype == np.float32 and other.flags.c_contiguous
        if not is_row or np.may_share_memory(other, out) or _may_write(between, other):
            return None
    others = [other.reshape(out.shape) for other in others]
    return call(f"addmm_{ending.kernel}", *product.arrays, *others)[0]


def _touches(calls: Sequence[Bound], array: np.ndarray) -> bool:
    return any(np.may_share_memory(array, own) for bound in calls for own in bound.arrays)


def _may_write(calls: Calls, array: np.ndarray) -> bool:
    written = [
        bound._replace(arrays=bound.arrays[:1]) if _has_one_output(bound) else bound
        for bound in calls
    ]
    return _touches(written, array)


def _has_one_output(bound: Bound) -> bool:
    return bound.is_pointwise or bound.kernel.startswith(("addmm", "sum"))
