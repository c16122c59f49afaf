"""Acting by any torch module."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowrl import fast
from flowrl.checkpoint.attributes import AttributeState
from flowrl.data.weights import ActingModel, Forward, Layout
from flowrl.learning.devices import CPU, working_on
from flowrl.learning.held import is_same, load_others
from flowrl.maths.functions import as_arrays
from flowrl.runtime.generators import seeded_generators, seeded_torch

WARM_UP = 200  # Plain calls, which take about as long as a recording does.


class TorchModel(ActingModel):
    """Runs `call(module, obs, state, ...)` on the CPU, with no gradient and seeded draws.

    What acting changes in the module, such as a step count, stays until the driver changes it too.
    """

    runs_user_code = True

    def __init__(
        self,
        module: nn.Module,
        layout: Layout,
        call: Callable[..., Any],
        compiles: bool,
        all_generators: bool,
    ) -> None:
        self.module = module.cpu()
        self._seeded = seeded_generators if all_generators else seeded_torch
        self._parameters = [module.get_parameter(name) for name in layout]
        self._bound: list[Tensor] = []
        self._received: Mapping[str, Any] = {}
        self.seed = 0
        self._attributes: AttributeState | None = None
        state = initial_state_of(module, 1)
        dtype = torch.float32 if state is None else state.dtype
        self._warm_up = WARM_UP if compiles else None
        function = functools.partial(_with_state_as, dtype, call, module)
        self.function = fast.recorded_function(function, self._warm_up)

    def bind(self, parameters: Sequence[np.ndarray]) -> Forward:
        self._bound = [torch.from_numpy(array) for array in parameters]
        self._point_at_bound()
        return self.forward

    def _point_at_bound(self) -> None:
        for parameter, tensor in zip(self._parameters, self._bound, strict=False):
            if parameter.data_ptr() != tensor.data_ptr():
                parameter.data = tensor

    def receive(self, others: Mapping[str, Any]) -> None:
        self._point_at_bound()  # A forward pass may have rebound a parameter's data.
        earlier, self._received = self._received, others
        changed = {
            k: v for k, v in others.items() if k not in earlier or not is_same(earlier[k], v)
        }
        load_others(self.module, changed)

    def forward(self, obs: np.ndarray, state: np.ndarray | None, other: Any) -> Any:
        self.seed += 1
        with working_on(CPU):
            return self.function(obs, state, other, seeded=self._borrowed)

    def _borrowed(self) -> AbstractContextManager[None]:
        return self._seeded(self.seed)

    def proof_for(self, *inputs: Any) -> Any:
        return self.function.proof_for(*inputs)

    def initial_state(self, rows: int, shape: tuple[int, ...]) -> np.ndarray:
        self.seed += 1
        with self._borrowed(), torch.no_grad(), working_on(CPU):
            return as_arrays(initial_state_of(self.module, rows))

    def obstacle(self, *inputs: Any) -> str | None:
        """It is tried on `inputs`, as it would be once a worker had warmed up."""
        self.function = fast.recorded_function(self.function.function, self._warm_up and 0)
        for _ in range(3):
            self.forward(*inputs)
        return self.function.obstacle()

    def reseed(self, seed: int) -> None:
        self.seed = seed
        self._attributes = self._attributes or AttributeState(self.module, tensors=False)

    def state_dict(self) -> dict[str, Any]:
        changed = {
            name: buffer.to(CPU, copy=True)
            for name, buffer in self.module.named_buffers()
            if not is_same(buffer.cpu(), self._received.get(name))
        }
        attributes = self._attributes and self._attributes.state_dict()
        state = {"seed": self.seed, "buffers": changed, "attributes": attributes}
        return state | {"recording": self.function.state_dict()}

    def unsaved(self) -> list[str]:
        return self._attributes.unsaved() if self._attributes else []

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state:
            self.seed = state["seed"]
            self.function.load_state_dict(state.get("recording", {}))
            load_others(self.module, {**self._received, **state["buffers"]})
            if self._attributes and state["attributes"]:
                self._attributes.load_state_dict(state["attributes"])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_attributes": None, "_bound": []}


def _with_state_as(
    dtype: torch.dtype, call: Any, module: nn.Module, obs: Tensor, state: Any, other: Any
) -> Any:
    return call(module, obs, None if state is None else state.to(dtype), other)


def initial_state_of(module: nn.Module, rows: int) -> Tensor | None:
    method = getattr(module, "initial_state", None)
    return method(rows) if callable(method) else None
