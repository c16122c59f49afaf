"""A small stack of dense layers as one node of autograd, computed and differentiated in C.

At these sizes torch spends far longer on calling its kernels, and on its graph, than inside them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowrl import native
from flowrl.native import dense

_MAX_MULTIPLICATIONS = 1 << 22  # Beyond this torch's graph pays, by leaving out unwanted gradients.


def suits(x: Tensor, parameters: Sequence[Tensor], activation: str) -> bool:
    """Whether this is a small job on ordinary tensors, whose kernels nothing is watching."""
    return (
        activation in dense.ACTIVATIONS
        and not native.missing
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype == parameters[0].dtype == torch.float32
        and x.dim() == 2
        and not _is_traced()
        and 0 < x.shape[0] * sum(map(Tensor.numel, parameters)) <= _MAX_MULTIPLICATIONS
    )


def perceptron(x: Tensor, parameters: Sequence[Tensor], activation: str) -> Tensor:
    """`parameters` are each layer's matrix and bias in turn. The last layer has no activation."""
    if torch.is_grad_enabled():
        return _Perceptron.apply(activation, x, *parameters)
    return torch.from_numpy(_each_layer(activation, _arrays([x, *parameters]))[-1])


class _Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, activation: str, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        arrays = _arrays(tensors)
        ctx.activation, ctx.parameters = activation, arrays[1:]
        *ctx.inputs, outputs = _each_layer(activation, arrays)
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors  # Raises if any has been written to since.
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(ctx.activation, tensors, upstream)
        slope, of_x = upstream.numpy(force=True), ctx.needs_input_grad[1]
        calls, found = dense.backward_calls(slope, ctx.inputs, ctx.parameters, ctx.activation, of_x)
        native.run(calls)
        return *[None] * (2 - of_x), *map(torch.from_numpy, found)


def _each_layer(activation: str, arrays: list[np.ndarray]) -> list[np.ndarray]:
    calls, values = dense.forward_calls(arrays[0], arrays[1:], activation)
    native.run(calls)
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


def _arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in tensors]  # Allowed, as gradients are off.


def _is_traced() -> bool:
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )
