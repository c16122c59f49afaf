"""A vector env that gives and takes torch tensors, as one that gives and takes arrays.

If its `reset` gives tensors, it gets its actions as tensors on their device. In same-step mode,
`info["final_obs"]` is one tensor of all rows, or has an entry for each env.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


class TensorBoundary:
    """`env` gets its actions on `device`, where its observations are."""

    def __init__(self, env: Any, device: Any) -> None:
        self.env, self.device = env, device

    def reset(self, **arguments: Any) -> Any:
        return on_host(self.env.reset(**_mapped(self._tensor, arguments)))

    def step(self, actions: Any) -> Any:
        return on_host(self.env.step(_mapped(self._tensor, actions)))

    def _tensor(self, value: Any) -> Any:
        is_array = isinstance(value, np.ndarray)
        return sys.modules["torch"].tensor(value, device=self.device) if is_array else value


def device_of(obs: Any) -> Any:
    """That of the first tensor in `obs`; None if it has none."""
    if (torch := sys.modules.get("torch")) is None:  # Then the env cannot have made one.
        return None
    if isinstance(obs, Mapping | tuple):
        parts = obs.values() if isinstance(obs, Mapping) else obs
        return next(filter(None, map(device_of, parts)), None)
    return obs.device if isinstance(obs, torch.Tensor) else None


def on_host(value: Any) -> Any:
    """`value`, with an array in the place of each tensor."""
    from flowrl.maths.functions import as_arrays  # It imports torch.

    return _mapped(as_arrays, value)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(function, part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [_mapped(function, part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        return np.fromiter((_mapped(function, part) for part in value), object, len(value))
    return function(value)
