"""The calls that carry out recorded operations on tensors that never move.

Small operations go to the C kernels and the others to torch's. The choice depends only on shapes
and types, so that a run repeats exactly.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from flowrl.fast.native.with_torch import run_beside_torch
from flowrl.fast.recording.fusion import fused
from flowrl.fast.recording.native_rules import native_calls
from flowrl.fast.recording.trace import READ, flatten

aten = torch.ops.aten

Step = Callable[[], object]
Operation = tuple[Any, tuple[Any, ...], dict[str, Any], list[Tensor | None]]
"""An aten function, its arguments and keywords, and where its results are to go."""

# Some `out=` kernels resize their output on the way, so only these and pointwise ones are used.
_WRITE_IN_PLACE = {
    *("mm", "addmm", "bmm", "cat", "stack", "gather", "scatter", "scatter_add", "index_select"),
    *("sum", "mean", "amax", "amin", "max", "min", "argmax", "argmin", "cumsum", "where"),
    *("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data"),
    *("threshold_backward", "softplus_backward", "huber_loss_backward", "mse_loss_backward"),
    "smooth_l1_loss_backward",
}
# Torch does just this with a new tensor.
_DRAWS: dict[Any, Any] = {
    **dict.fromkeys([aten.rand, aten.rand_like], Tensor.uniform_),
    **dict.fromkeys([aten.randn, aten.randn_like], Tensor.normal_),
    aten.randint: Tensor.random_,
}


def steps_for(operations: Iterable[Operation]) -> list[Step]:
    """Calls that carry out `operations`. Each unbroken series of C kernels is one call."""
    steps: list[Step] = []
    chosen = [(native_calls(*operation), operation) for operation in operations]
    for in_c, series in itertools.groupby(chosen, key=lambda pair: pair[0] is not None):
        if in_c:
            calls = fused([call for calls, _ in series for call in calls or ()])
            steps.append(partial(run_beside_torch, calls))
        else:
            steps += [_by_torch(*operation) for _, operation in series]
    return steps


def opened(steps: Iterable[Step]) -> list[Any]:
    """The same for `native.run`, which then needs no frame of Python's between the kernels."""
    parts = (s.args[0] if getattr(s, "func", None) is run_beside_torch else [s] for s in steps)  # type: ignore[attr-defined]
    return list(itertools.chain.from_iterable(parts))


def _by_torch(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], results: list[Tensor | None]
) -> Step:
    if function is READ:
        return partial(_require, partial(args[0]._op, *args[2:], **kwargs), args[1])
    if all(result is None for result in results):
        return partial(function._op, *args, **kwargs)
    if draw := _DRAWS.get(function.overloadpacket):
        bounds = args[:-1] if draw is Tensor.random_ else ()
        return partial(draw, results[0], *bounds, generator=kwargs.get("generator"))
    if function is aten.relu.default:  # Its own `out=` kernel computes and then copies.
        return partial(torch.clamp_min, args[0], 0, out=results[0])
    if (variant := _out_variant(function)) and all(result is not None for result in results):
        kernel, names = variant
        return partial(kernel, *args, **kwargs, **dict(zip(names, results, strict=True)))
    return partial(_call_and_copy, partial(function._op, *args, **kwargs), results)


@functools.cache
def _out_variant(function: Any) -> tuple[Callable[..., Any], list[str]] | None:
    """The overload that writes to given tensors, and the names that it takes them by."""
    packet = function.overloadpacket
    if torch.Tag.pointwise not in function.tags and packet.__name__ not in _WRITE_IN_PLACE:
        return None
    wanted = [(a.name, str(a.type)) for a in function._schema.arguments]
    for name in packet.overloads():
        overload = getattr(packet, name)
        arguments = overload._schema.arguments
        outs = [a.name for a in arguments if a.is_out]
        if outs and [(a.name, str(a.type)) for a in arguments if not a.is_out] == wanted:
            return overload._op, outs
    return None


def _call_and_copy(call: Callable[[], Any], results: list[Tensor | None]) -> None:
    for result, value in zip(results, flatten(call()), strict=True):
        if result is not None:
            if result.shape != value.shape:
                raise RuntimeError("a shape depends on the data")
            result.copy_(value)


def _require(read: Callable[[], object], expected: bool) -> None:
    if read() != expected:
        raise ValueError("a check has turned out otherwise than when it was recorded")
