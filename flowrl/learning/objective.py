"""A loss and its gradient, computed the plain way."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from flowrl.errors import ConfigError

Loss = Callable[[Any], Tensor | tuple[Tensor, Mapping[str, Any]]]
"""Maps a dict of tensors to the number to minimise, alone or with a dict of other outputs."""

Outputs = dict[str, Any]
"""What a loss gave for one minibatch: floats and numpy arrays, or tensors still on a device."""

TOTAL_LOSS = "total_loss"
GRAD_NORM = "grad_norm"


class Objective:
    """Differentiates `loss` by `parameters`, into the flat tensor `gradient`."""

    def __init__(
        self, loss: Loss, parameters: Sequence[Tensor], gradient: Tensor, name: str
    ) -> None:
        self.loss = loss
        self.parameters = parameters
        self.gradient = gradient
        self.name = name
        parts = gradient.split([parameter.numel() for parameter in parameters])
        self.slots = [part.view_as(p) for part, p in zip(parts, parameters, strict=True)]

    def __call__(self, batch: Mapping[str, Tensor]) -> Outputs:
        """Fill `gradient`, and return the loss's outputs."""
        outputs, gradients = self.differentiate(batch)
        torch._foreach_copy_(self.slots, gradients)
        return {
            name: value.detach().clone() if isinstance(value, Tensor) else value
            for name, value in outputs.items()
        }

    def differentiate(self, batch: Mapping[str, Tensor]) -> tuple[Outputs, Sequence[Tensor]]:
        """The loss's outputs, and a gradient for each parameter."""
        with torch.enable_grad():
            result = self.loss(batch)
            total, others = result if isinstance(result, tuple) else (result, {})
            self._check(total, others)
            outputs = {**others, TOTAL_LOSS: total.reshape(()) if total.dim() else total}
        if not total.requires_grad:
            return outputs, [torch.zeros_like(slot) for slot in self.slots]
        return outputs, torch.autograd.grad(total, self.parameters, materialize_grads=True)

    def _check(self, total: object, others: object) -> None:
        if not isinstance(total, Tensor) or not isinstance(others, Mapping):
            raise ConfigError(
                f"The {self.name} must return a tensor, or a tensor and a dict of statistics, "
                f"not {type(others if isinstance(total, Tensor) else total).__name__}."
            )
        if total.numel() != 1:
            raise ConfigError(
                f"The {self.name} must be one number, but has shape {tuple(total.shape)}. "
                "Take its mean."
            )
