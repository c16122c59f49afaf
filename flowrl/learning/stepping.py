"""Clipping a gradient and stepping an optimizer, in plain torch."""

from typing import Protocol

import torch
from torch import Tensor

from flowrl.losses.objective import Objective


class Step(Protocol):
    def norms(self) -> list[float]:
        """The norms of the last gradient: of the rest, and of what is clipped apart."""

    def step(self, scales: list[float]) -> None:
        """Multiply those two parts by `scales`, and step the optimizer."""


class PlainStep:
    def __init__(self, objective: Objective, apart: set[Tensor]) -> None:
        self._objective = objective
        self._apart = apart

    def norms(self) -> list[float]:
        dense = (
            [g.coalesce().values() if g.is_sparse else g for g in part] for part in self._parts()
        )
        return [float(torch.nn.utils.get_total_norm(part)) for part in dense]

    def step(self, scales: list[float]) -> None:
        self.clip(scales)
        self._objective.optimizer.step()
        self._objective.ran_python = True

    def clip(self, scales: list[float]) -> None:
        self._objective.attach_gradients()
        for part, scale in zip(self._parts(), scales, strict=True):
            for gradient in part if scale != 1 else ():
                gradient.mul_(scale)

    def _parts(self) -> tuple[list[Tensor], list[Tensor]]:
        objective = self._objective
        parts: tuple[list[Tensor], list[Tensor]] = [], []
        for parameter, gradient in zip(objective.parameters, objective.gradients, strict=True):
            if gradient is not None:
                parts[parameter in self._apart].append(gradient)
        return parts


def clip_scales(norms: list[float], grad_clip: float | None) -> list[float]:
    """What `torch.nn.utils.clip_grad_norm_` multiplies by."""
    return [1.0 if grad_clip is None else min(grad_clip / (norm + 1e-6), 1.0) for norm in norms]
