"""Making the numpy model of built-in networks, once they are known to be just that."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from flowrl import fast
from flowrl.data.weights import ActingModel, Forward
from flowrl.errors import ConfigError
from flowrl.fast.numpy_models import NumpyModel, NumpyNetwork, NumpySDE
from flowrl.fast.unmoved import Unmoved
from flowrl.models.activations import FUNCTIONS
from flowrl.models.encoders import Flatten, Images
from flowrl.models.network import Network, NoisyLinear, is_unchanged
from flowrl.models.recurrence import Recurrence
from flowrl.models.sde import SDENetwork

_NAMES = {function: name for name, function in FUNCTIONS.items()}
_LAYERS = {
    nn.Linear: ["weight", "bias"],
    nn.LayerNorm: ["weight", "bias"],
    NoisyLinear: ["weight", "bias", "weight_sigma", "bias_sigma"],
}
_BOUND: "weakref.WeakKeyDictionary[nn.Module, tuple[Callable[[], bool], Forward | None]]"
_BOUND = weakref.WeakKeyDictionary()


def numpy_model(
    networks: Sequence[Any], parameters: Sequence[Tensor], joined: bool = False
) -> NumpyModel | None:
    """A model that will be bound to the arrays of `parameters`, if there can be one."""
    if not fast.is_on() or any(map(_obstacle, networks)):
        return None
    return NumpyModel([_numpy_network(network, parameters) for network in networks], joined)


def required_numpy_model(
    networks: Sequence[Any], parameters: Sequence[Tensor], joined: bool = False
) -> ActingModel:
    """For where there is no torch, so also with the fast path off, and for gSDE."""
    kind = SDENetwork if isinstance(networks[0], SDENetwork) else Network
    for network in networks:
        if obstacle := _obstacle(network, kind):
            raise ConfigError(obstacle)
    found = [_numpy_network(network, parameters) for network in networks]
    if kind is SDENetwork:
        return NumpySDE(found[0], list(map(id, parameters)).index(id(networks[0].log_std)))
    return NumpyModel(found, joined)


def _numpy_network(network: Any, parameters: Sequence[Tensor]) -> NumpyNetwork:
    places = {id(parameter): index for index, parameter in enumerate(parameters)}

    def places_of(module: nn.Module | None) -> list[int]:
        return [] if module is None else [places[id(p)] for p in module.parameters()]

    return NumpyNetwork(
        [places_of(layer) for layer in network.layers],
        _NAMES[network.activations[0]] if network.activations else "tanh",
        places_of(network.recurrence),
        [(*places_of(norm), norm.eps) for norm in network.norms or ()],
    )


def numpy_outputs(network: nn.Module, obs: np.ndarray) -> np.ndarray | None:
    """`network(obs)` in half of torch's time, if it can be had."""
    unmoved, forward = _BOUND.get(network, (None, None))
    if not (unmoved and unmoved()):
        parameters = list(network.parameters())
        model = numpy_model([network], parameters)
        forward = None
        if model and all(parameter.is_cpu for parameter in parameters):
            forward = model.bind([parameter.detach().numpy() for parameter in parameters])
        tables = [_global_forward_hooks, _global_forward_pre_hooks]
        for part in network.modules():
            tables += [vars(part), part._modules, part._parameters]  # type: ignore[list-item]
            tables += [part._forward_hooks, part._forward_pre_hooks]
        _BOUND[network] = Unmoved(tables, parameters), forward
    return forward and forward(obs, None, None)[0]


def _obstacle(network: Any, kind: type = Network) -> str | None:
    """None for a built-in network of float32 with no encoder, no hook and no other layer."""
    if not is_unchanged(network, kind) or _global_forward_hooks or _global_forward_pre_hooks:
        return "its network is not a built-in one, or has a hook"
    if isinstance(network.encoder, Images):
        return "its network has convolutions"
    if not is_unchanged(network.encoder, Flatten):
        return "its network has a custom_model"
    activations = set(network.activations)
    if len(activations) > 1 or not activations <= _NAMES.keys():
        return f"its fcnet_activation is none of {', '.join(FUNCTIONS)}"
    return None if _has_stock_layers(network) else "its layers were changed, or have a hook"


def _has_stock_layers(network: Any) -> bool:
    parts = [(layer, _LAYERS.get(type(layer))) for layer in network.layers]
    parts += [(norm, _LAYERS[nn.LayerNorm]) for norm in network.norms or ()]
    kinds = [type(layer) is nn.LayerNorm for layer, _ in parts]
    if kinds != sorted(kinds) or sum(kinds) != len(network.norms or ()):
        return False
    if (lstm := network.recurrence) is not None:
        if not is_unchanged(lstm, Recurrence):
            return False
        parts += [(lstm.from_input, _LAYERS[nn.Linear]), (lstm.from_state, ["weight"])]
    for layer, names in parts:
        is_known = type(layer) in _LAYERS and is_unchanged(layer, type(layer))
        if not is_known or [name for name, _ in layer.named_parameters()] != names:
            return False
    return all(parameter.dtype is torch.float32 for parameter in network.parameters())
