"""A small stack of dense layers as one node of autograd, computed and differentiated in C.

At these sizes torch spends far longer on calling its kernels, and on its graph, than inside them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from flowrl import native
from flowrl.native import dense

_SMALL_JOB = 1 << 22  # In multiplications. Beyond, torch's graph pays: it skips unwanted gradients.
_KEPT_STACKS = 32
_stacks: dict[tuple[Any, ...], dense.Stack] = {}


def suits(x: Tensor, parameters: Sequence[Tensor], activation: str) -> bool:
    """Whether this is a small job on ordinary tensors, whose kernels nothing is watching."""
    return (
        activation in dense.ACTIVATIONS
        and not native.missing
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype == parameters[0].dtype == torch.float32
        and x.shape[1:] == parameters[0].shape[1:]
        and not _is_traced()
        and 0 < x.shape[0] * sum(map(Tensor.numel, parameters)) <= _SMALL_JOB
    )


def perceptron(x: Tensor, parameters: Sequence[Tensor], activation: str) -> Tensor:
    """`parameters` are each layer's matrix and bias in turn. The last layer has no activation."""
    stack = _stack_over(parameters, activation)
    if torch.is_grad_enabled():
        return _Perceptron.apply(stack, x, *parameters)
    return torch.from_numpy(stack.outputs(x.numpy()))


def _stack_over(parameters: Sequence[Tensor], activation: str) -> dense.Stack:
    """A kept stack keeps its parameters' memory, so no others can come to have its addresses."""
    key = activation, *[(p.data_ptr(), p.shape, p.stride()) for p in parameters]
    if (stack := _stacks.get(key)) is None:
        if len(_stacks) >= _KEPT_STACKS:
            _stacks.clear()
        stack = _stacks[key] = dense.Stack([p.detach().numpy() for p in parameters], activation)
    return stack


class _Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: dense.Stack, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.stack, ctx.x, ctx.ticket = stack, tensors[0].numpy(), object()
        return torch.from_numpy(stack.outputs(ctx.x, ctx.ticket))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors  # Raises if any has been written to since.
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(ctx.stack.activation, tensors, upstream)
        found = ctx.stack.gradients(ctx.x, upstream.numpy(force=True), ctx.ticket)
        return None, *map(torch.from_numpy, found)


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


def _is_traced() -> bool:
    return bool(
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )
