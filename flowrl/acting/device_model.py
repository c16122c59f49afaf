"""Acting by a torch module on the learner's device."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.acting.behavior import Behavior
from flowrl.acting.torch_model import TorchModel, initial_state_of
from flowrl.data.weights import Forward, Layout
from flowrl.learning.devices import DeviceParameters, flatten_rnns, moved, seeded_device
from flowrl.maths.functions import ArrayFunction, Seeded, as_arrays, as_tensor
from flowrl.runtime.generators import GENERATOR_LOCK


class DeviceFunction(ArrayFunction):
    """Its arrays go to `device` and back, and the tensors that it makes land there."""

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        super().__init__(function, "it runs on the learner's device")
        self.device = device

    def __call__(self, *inputs: Any, seeded: Seeded = contextlib.nullcontext) -> Any:
        with GENERATOR_LOCK, seeded(), torch.no_grad(), self.device:
            given = [x.to(self.device) if torch.is_tensor(x) else x for x in map(as_tensor, inputs)]
            return as_arrays(self.function(*given))


class DeviceModel(TorchModel):
    """Takes over the module of a `TorchModel`, and runs it on `device`."""

    def __init__(self, model: TorchModel, layout: Layout, device: torch.device) -> None:
        vars(self).update(vars(model), _attributes=None)
        self.device = device
        with GENERATOR_LOCK:
            moved(self.module, device)
        self._parameters = [self.module.get_parameter(name) for name in layout]
        self._given: Sequence[np.ndarray] = ()
        self.function = DeviceFunction(model.function.function, device)
        self.reseed(model.seed)

    def bind(self, parameters: Sequence[np.ndarray]) -> Forward:
        self._given = parameters
        with GENERATOR_LOCK:
            self._point_at_bound()
        return self.forward

    def receive(self, others: Mapping[str, Any]) -> None:
        with GENERATOR_LOCK:
            super().receive(others)

    def _point_at_bound(self) -> None:
        """Arrays are uploaded anew, as their owner writes new weights into them."""
        if isinstance(self._given, DeviceParameters):
            self._bound = self._given.tensors
        else:
            self._bound = [torch.tensor(array, device=self.device) for array in self._given]
        super()._point_at_bound()
        flatten_rnns(self.module)

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        with self._seeded(self.seed), seeded_device(self.device, lambda: self.seed):
            yield

    def step(self, obs: Tensor, state: Tensor | None, other: Any) -> Any:
        """`forward`, from tensors to tensors."""
        self.seed += 1
        with self._borrowed():
            return self.function.function(obs, state, other)

    def first_state(self, rows: int) -> Any:
        """`initial_state`, as a tensor."""
        self.seed += 1
        with self._borrowed(), torch.no_grad(), self.device:
            return torch.as_tensor(initial_state_of(self.module, rows), device=self.device)

    def initial_state(self, rows: int, shape: tuple[int, ...]) -> np.ndarray:
        with GENERATOR_LOCK:
            return as_arrays(self.first_state(rows))

    def state_dict(self) -> dict[str, Any]:
        with GENERATOR_LOCK:
            return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        with GENERATOR_LOCK:
            super().load_state_dict(state)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_given": ()}


def act_on(device: torch.device, behavior: Behavior, model: TorchModel) -> None:
    """Have `behavior` act by `model` on `device`, with the weights that it has."""
    with GENERATOR_LOCK:
        weights = None if behavior.parameters is None else behavior.weights
        behavior.model = DeviceModel(model, behavior.spec.layout, device)
        behavior.parameters = None
        if weights is not None:
            behavior.use(weights)
