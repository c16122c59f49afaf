"""One loss, trained by Adam."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from flowrl.errors import DataError
from flowrl.learning.adam import FlatAdam
from flowrl.learning.columns import Columns, Minibatch, Rows
from flowrl.learning.objective import GRAD_NORM, TOTAL_LOSS, Loss, Objective, Outputs
from flowrl.learning.outputs import Result, not_finite, on_host, summarize
from flowrl.learning.weights import FlatWeights
from flowrl.runtime.interrupts import uninterrupted


class Update:
    """Minimises `loss` over the parameters of `trains`, a part of `weights.module` or all of it."""

    def __init__(
        self,
        weights: FlatWeights,
        loss: Loss,
        *,
        trains: nn.Module | None = None,
        lr: float,
        adam_epsilon: float = 1e-8,
        grad_clip: float | None = None,
        compile: bool | None = None,
        seed: int | None = None,
        name: str = "loss",
    ) -> None:
        self.weights = weights
        self.lr = lr
        self.name = name
        trains = weights.module if trains is None else trains
        self._adam = FlatAdam(weights, trains, adam_epsilon, grad_clip)
        self._objective = Objective(loss, self._adam.parameters, self._adam.gradient, name)

    @property
    def num_updates(self) -> int:
        return self._adam.count

    def step(self, columns: Columns, minibatches: Sequence[np.ndarray] | None = None) -> Result:
        cuts: Sequence[Rows] = [None] if minibatches is None else minibatches
        each = []
        with uninterrupted(), np.errstate(all="ignore"):
            for rows in cuts:
                each.append(on_host(self._objective(Minibatch(columns, rows))))
                self._apply(each[-1], columns, rows)
        return summarize(each, cuts, columns)

    def gradients(self, columns: Columns) -> tuple[np.ndarray, Result]:
        outputs = on_host(self._objective(Minibatch(columns, None)))
        outputs[GRAD_NORM] = self._adam.norm()
        if not math.isfinite(outputs[GRAD_NORM] + outputs[TOTAL_LOSS]):
            raise not_finite(self.name, outputs, columns, None)
        return self._adam.gradient.numpy().copy(), outputs

    def apply(self, gradient: np.ndarray) -> None:
        if gradient.shape != self._adam.gradient.shape:
            raise DataError("This gradient is for another model.")
        self._adam.gradient.copy_(torch.tensor(gradient))
        with uninterrupted():
            self._apply({TOTAL_LOSS: 0.0}, {}, None)

    def _apply(self, outputs: Outputs, columns: Columns, rows: Rows) -> None:
        norm = outputs[GRAD_NORM] = self._adam.norm()
        if not math.isfinite(norm + outputs[TOTAL_LOSS]):
            raise not_finite(self.name, outputs, columns, rows)
        self._adam.step(self.lr, norm)

    def state_dict(self) -> dict[str, Any]:
        return {"lr": self.lr, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        self.lr = state["lr"]
