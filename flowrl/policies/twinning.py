"""Choosing how workers will run a model."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from flowrl.learning.weights import FlatWeights
from flowrl.models.encoders import Flatten
from flowrl.models.network import Model
from flowrl.models.twins import Forward, NumpyTwin, Twin


@dataclass(frozen=True)
class TorchTwin:
    """Any model at all, on the CPU and in evaluation mode."""

    model: Model

    def bind(self, weights: np.ndarray) -> Forward:
        model = copy.deepcopy(self.model).eval().requires_grad_(False)
        FlatWeights.over(model, weights)

        def forward(*arrays: np.ndarray | None) -> tuple[np.ndarray, Any]:
            tensors: Any = (None if array is None else torch.tensor(array) for array in arrays)
            outputs, state = model.act(*tensors)
            return outputs.numpy(), None if state is None else state.numpy()

        return forward


def twin_of(model: Model, weights: FlatWeights, rebuild: Callable[[], Model]) -> Twin:
    """A numpy twin if the acting network is only dense layers; else a second copy in torch."""
    actor = model.actor
    if type(actor.encoder) is not Flatten or actor.state_size or actor.noise_sizes:
        return TorchTwin(rebuild())
    places = {id(tensor): weights.layout[name] for name, tensor in model.named_parameters()}
    layers = [(places[id(layer.weight)], places[id(layer.bias)]) for layer in actor.layers]
    return NumpyTwin(layers, actor.activation)
