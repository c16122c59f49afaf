"""A loss and its gradient, computed the plain way."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.optim import Optimizer

from flowrl.errors import ConfigError
from flowrl.losses.outputs import TOTAL_LOSS, Outputs

Loss = Tensor | tuple[Tensor, Mapping[str, Any]]
"""What a loss returns: the scalar to minimise, alone or with a dict of other outputs.

An output that is one number is a statistic, averaged over the minibatches. One with a value for
each row is handed back in the batch's order, and `td_error` becomes the row's priority in replay.
If `stop_early` is above 0, this step and the rest of the batch's are not taken.
"""

Gradients = Sequence[Tensor | None]


class Objective:
    """A loss, and the parameters of `optimizer` that it is differentiated by.

    Whoever evaluates it leaves a gradient, or None, for each of `parameters` in `gradients`. The
    same tuple twice means the same tensors, with new values.
    """

    def __init__(self, loss: Callable[[Any], Loss], optimizer: Optimizer, name: str) -> None:
        self.loss = loss
        self.optimizer = optimizer
        self.name = name
        self.gradients: Gradients = ()
        self.ran_python = True
        """Set whenever code of the user's may have run, for those who rely on earlier checks."""
        self.inspect: Callable[[Tensor], None] = lambda total: None
        """Shown the loss with its graph now and then, before the backward pass."""
        self._evaluations = 0
        _keep_freed_memory()

    @property
    def parameters(self) -> list[Tensor]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    @property
    def floats(self) -> torch.dtype:
        """What the loss gets float64 columns as."""
        groups = self.optimizer.param_groups
        is_double = all(p.dtype is torch.float64 for group in groups for p in group["params"])
        return torch.float64 if is_double else torch.float32

    def __call__(self, batch: Mapping[str, Tensor]) -> Outputs:
        """`zero_grad()`, the loss and `backward()`, but no other parameter gets a gradient."""
        self.zero_grad()
        total, outputs = self.evaluate(batch)
        self.backward(total)
        return outputs

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def evaluate(
        self, batch: Mapping[str, Tensor], run: Callable[[Any], Loss] | None = None
    ) -> tuple[Tensor, Outputs]:
        """The forward pass: the number to minimise, and all outputs. `run` calls the loss."""
        self.ran_python = True
        with torch.enable_grad():
            result = (run or self.loss)(batch)
            total, others = checked(result, self.name)
            outputs = {**others, TOTAL_LOSS: total.reshape(()) if total.dim() else total}
        self._evaluations += 1
        if self._evaluations.bit_count() == 1:
            self.inspect(total)
        return total, outputs

    def backward(self, total: Tensor, keep_graph: bool = False) -> None:
        parameters = self.parameters
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        if total.requires_grad and trainable:
            if has_python_nodes(total):
                _whole_backward(total, trainable, keep_graph)
            else:
                total.backward(inputs=trainable, retain_graph=keep_graph)
        self.gradients = tuple([parameter.grad for parameter in parameters])

    def attach_gradients(self) -> None:
        """Make `gradients` the parameters' `.grad`."""
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            if parameter.grad is not gradient:
                parameter.grad = gradient


def checked(result: Any, name: str) -> tuple[Tensor, Mapping[str, Any]]:
    """What a loss returned, as one number and its other outputs."""
    total, others = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(total, Tensor) or not isinstance(others, Mapping):
        raise ConfigError(
            f"The {name} must return a tensor, or a tensor and a dict of statistics, "
            f"not {type(others if isinstance(total, Tensor) else total).__name__}."
        )
    if total.numel() != 1:
        raise ConfigError(
            f"The {name} must be a scalar, one number, but has shape {tuple(total.shape)}. "
            "Take its mean."
        )
    return total, others


def leaves_of(total: Tensor) -> Iterator[Tensor]:
    """The tensors that a backward pass from `total` would give a gradient."""
    return (node.variable for node in _nodes_of(total) if hasattr(node, "variable"))


def has_python_nodes(total: Tensor) -> bool:
    """Whether its graph has an `autograd.Function`."""
    return any(issubclass(kind, FunctionCtx) for kind in set(map(type, _nodes_of(total))))


def _nodes_of(total: Tensor) -> list[Any]:
    nodes: list[Any] = [total.grad_fn] if total.grad_fn else []
    seen = {None}
    for node in nodes:  # The list grows meanwhile.
        for earlier, _ in node.next_functions:
            if earlier not in seen:
                seen.add(earlier)
                nodes.append(earlier)
    return nodes


def _whole_backward(total: Tensor, own: list[Tensor], keep_graph: bool) -> None:
    """A Function may hide parameters, as reentrant checkpointing does, so `inputs=` will not do."""
    wanted = set(map(id, own))
    others = [(leaf, leaf.grad) for leaf in leaves_of(total) if id(leaf) not in wanted]
    for leaf, _ in others:
        leaf.grad = None
    try:
        total.backward(retain_graph=keep_graph)
    finally:
        for leaf, gradient in others:
            leaf.grad = gradient


@functools.cache
def _keep_freed_memory() -> None:
    """Stop glibc from returning each update's activations to the system, only to fault them in.

    It keeps free up to twice the largest block that it has seen freed.
    """
    np.empty(16 << 20, np.uint8)
