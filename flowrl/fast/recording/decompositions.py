"""Aten operations rewritten as simpler ones, which the C kernels do in a fraction of the time.

Between other work, a call into torch takes 10 to 25 µs however small its tensors.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flowrl.fast import native
from flowrl.fast.native.with_torch import MAX_ELEMENTS

aten = torch.ops.aten

_MEAN, _SUM = 1, 2


def decomposition_of(function: Any, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What to record in place of `function`, if its tensors are small and on the CPU."""
    if function is aten.remainder.Scalar and args[0].dtype is torch.int64 and repr(args[1]) == "1":
        return lambda whole, _: torch.zeros_like(whole)  # How a distribution checks an integer.
    if native.missing or function not in _DECOMPOSITIONS:
        return None
    if function is aten.multinomial.default and args[1] != 1:
        return None
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    small = all(
        t.is_cpu and t.dtype == torch.float32 and 0 < t.numel() <= MAX_ELEMENTS for t in tensors
    )
    return _DECOMPOSITIONS[function] if small else None


def _select_backward(grad: Tensor, sizes: list[int], dim: int, index: int) -> Tensor:
    whole = grad.new_zeros(sizes)
    whole.select(dim, index).copy_(grad)
    return whole


def _slice_backward(grad: Tensor, sizes: list[int], *where: int) -> Tensor:
    whole = grad.new_zeros(sizes)
    aten.slice(whole, *where).copy_(grad)
    return whole


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


def _spread(grad: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    return slopes * (grad / slopes.numel() if reduction == _MEAN else grad)


def _mse(value: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced((value - target).square(), reduction)


def _mse_backward(grad: Tensor, value: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _spread(2 * grad, value - target, reduction)


def _huber(value: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    error = value - target
    slope = error.clamp(-delta, delta)
    return _reduced(slope * (error - 0.5 * slope), reduction)


def _huber_backward(
    grad: Tensor, value: Tensor, target: Tensor, reduction: int, delta: float
) -> Tensor:
    return _spread(grad, (value - target).clamp(-delta, delta), reduction)


def _smooth_l1(value: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    if beta == 0:
        return _reduced((value - target).abs(), reduction)
    return _huber(value, target, reduction, beta) / beta


def _smooth_l1_backward(
    grad: Tensor, value: Tensor, target: Tensor, reduction: int, beta: float
) -> Tensor:
    if beta == 0:
        return _spread(grad, (value - target).sign(), reduction)
    return _huber_backward(grad / beta, value, target, reduction, beta)


def _softmax(logits: Tensor, dim: int, half_to_float: bool) -> Tensor:
    odds = (logits - logits.amax(dim, keepdim=True)).exp()
    return odds / odds.sum(dim, keepdim=True)


def _log_softmax(logits: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = logits - logits.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _log_softmax_backward(grad: Tensor, log_p: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return grad - log_p.exp() * grad.sum(dim, keepdim=True)


def _logsumexp(value: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    top = value.amax(dim, keepdim=True)
    top = top.masked_fill(top.abs() == math.inf, 0)
    total = (value - top).exp().sum(dim, keepdim=True).log() + top
    return total if keepdim else total.squeeze(dim)


def _softmax_backward(grad: Tensor, p: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return p * (grad - (grad * p).sum(dim, keepdim=True))


def _softplus(value: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = value * beta
    return torch.where(scaled > threshold, value, scaled.exp().log1p() / beta)


def _softplus_backward(grad: Tensor, value: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = value * beta
    return torch.where(scaled > threshold, grad, grad * scaled.sigmoid())


def _max(value: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return value.amax(dim, keepdim), value.argmax(dim, keepdim)


def _amin(value: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    return -(-value).amax(dim, keepdim)


def _min(value: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    largest, places = _max(-value, dim, keepdim)
    return -largest, places


def _multinomial(odds: Tensor, count: int, replacement: bool = False, **generator: Any) -> Tensor:
    """The race of exponential clocks, which is how torch draws one sample: the same one."""
    # Assertions, as an `if` would make every script that samples branch on a value.
    for check in (odds >= 0).logical_and(odds < math.inf), odds.amax(-1) > 0:
        aten._assert_async(check.all(), "probabilities must be finite, at least 0, and not all 0")
    return (odds / torch.empty_like(odds).exponential_(**generator)).argmax(-1, keepdim=True)


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.select_backward.default: _select_backward,
    aten.slice_backward.default: _slice_backward,
    aten.mse_loss.default: _mse,
    aten.mse_loss_backward.default: _mse_backward,
    aten.huber_loss.default: _huber,
    aten.huber_loss_backward.default: _huber_backward,
    aten.smooth_l1_loss.default: _smooth_l1,
    aten.smooth_l1_loss_backward.default: _smooth_l1_backward,
    aten._softmax.default: _softmax,
    aten._log_softmax.default: _log_softmax,
    aten._log_softmax_backward_data.default: _log_softmax_backward,
    aten._softmax_backward_data.default: _softmax_backward,
    aten.logsumexp.default: _logsumexp,
    aten.softplus.default: _softplus,
    aten.softplus_backward.default: _softplus_backward,
    aten.max.dim: _max,
    aten.min.dim: _min,
    aten.amin.default: _amin,
    aten.multinomial.default: _multinomial,
}
