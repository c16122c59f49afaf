"""A small stack of dense layers as one node of autograd, computed and differentiated in numpy.

At these sizes torch spends far longer on calling its kernels, and on its graph, than inside them.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowrl.maths.tanh import tanh_steps

_MAX_MULTIPLICATIONS = 1 << 22  # Beyond this the arithmetic dominates, and torch can use threads.


def suits(x: Tensor, parameters: Sequence[Tensor], activation: str) -> bool:
    """Whether this is a small job on ordinary tensors, whose kernels nothing is watching."""
    return (
        activation in ("tanh", "relu")
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype == parameters[0].dtype == torch.float32
        and x.dim() == 2
        and not _is_traced()
        and x.shape[0] * sum(map(Tensor.numel, parameters)) <= _MAX_MULTIPLICATIONS
    )


def perceptron(x: Tensor, parameters: Sequence[Tensor], activation: str) -> Tensor:
    """`parameters` are each layer's matrix and bias in turn. The last layer has no activation."""
    if torch.is_grad_enabled():
        return _Perceptron.apply(activation, x, *parameters)
    return torch.from_numpy(_each_layer(activation, *_arrays([x, *parameters]))[-1])


class _Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, activation: str, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        x, *parameters = _arrays(tensors)
        ctx.activation, ctx.matrices = activation, parameters[::2]
        *ctx.inputs, outputs = _each_layer(activation, x, *parameters)
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors  # Raises if any has been written to since.
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(ctx.activation, tensors, upstream)
        slope, found = upstream.numpy(force=True), []
        ones = _ones(len(slope))  # A product sums the rows several times as fast as `sum`.
        for layer in reversed(range(len(ctx.matrices))):
            x = ctx.inputs[layer]
            found += [ones.dot(slope), slope.T.dot(x)]
            if layer or ctx.needs_input_grad[1]:
                slope = slope.dot(ctx.matrices[layer])
            if layer:
                slope *= 1 - x * x if ctx.activation == "tanh" else x > 0
        of_x = torch.from_numpy(slope) if ctx.needs_input_grad[1] else None
        return None, of_x, *map(torch.from_numpy, reversed(found))


def _each_layer(activation: str, x: np.ndarray, *parameters: np.ndarray) -> list[np.ndarray]:
    """The input of each layer, and then the output of the last."""
    values = [x]
    for index in range(0, len(parameters), 2):
        if index and activation == "relu":
            np.maximum(x, 0, out=x)
        elif index:
            for step in tanh_steps(x, x):
                step()
        x = x.dot(parameters[index].T)
        x += parameters[index + 1]
        values.append(x)
    return values


def _differentiable_gradients(
    activation: str, tensors: Sequence[Tensor], upstream: Tensor
) -> list[Tensor | None]:
    """The same by torch, for a loss that differentiates a gradient."""
    x = functional.linear(*tensors[:3])
    for index in range(3, len(tensors), 2):
        x = functional.linear(getattr(x, activation)(), *tensors[index : index + 2])
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    found = iter(torch.autograd.grad(x, wanted, upstream, create_graph=True))
    return [next(found) if tensor.requires_grad else None for tensor in tensors]


@functools.lru_cache(maxsize=8)
def _ones(size: int) -> np.ndarray:
    return np.ones(size, np.float32)


def _arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in tensors]  # Allowed, as gradients are off.


def _is_traced() -> bool:
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )
