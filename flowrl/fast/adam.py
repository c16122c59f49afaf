"""The step of torch's Adam and AdamW in the C kernels, on the optimizer's own state."""

import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, optim
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from flowrl import fast
from flowrl.fast import native
from flowrl.fast.unmoved import Unmoved
from flowrl.losses.objective import Gradients, Objective

_UNSUPPORTED = ("amsgrad", "maximize", "capturable", "differentiable", "fused")
_STATE = ("exp_avg", "exp_avg_sq", "step")


class Adam(optim.Adam):
    """Torch's, but for the wrappers that import torch._dynamo, which takes over a second."""

    add_param_group = inspect.unwrap(optim.Adam.add_param_group)
    state_dict = inspect.unwrap(optim.Adam.state_dict)
    load_state_dict = inspect.unwrap(optim.Adam.load_state_dict)


def adam_class() -> type[optim.Adam]:
    return Adam if fast.is_on() else optim.Adam


def native_step(objective: Objective, apart: set[Tensor]) -> "NativeStep | None":
    is_adam = type(objective.optimizer) in (Adam, optim.Adam, optim.AdamW)
    return NativeStep(objective, apart) if is_adam and fast.is_on() and not native.missing else None


class NativeStep:
    """Clips the last gradient of `objective` and steps its optimizer, whenever it `fits`."""

    def __init__(self, objective: Objective, apart: set[Tensor]) -> None:
        self._apart = apart
        self._objective = objective
        self._optimizer: Any = objective.optimizer
        self.totals = np.zeros(2, np.float32)
        self._gradients: Gradients | None = None
        self._unmoved = Unmoved(())
        self._state: object = None
        self._groups: object = None
        self._same_options = Unmoved(())
        self._settings = np.zeros((2, 0, 7), np.float32)  # By part and group.
        self._fits = False

    def fits(self) -> bool:
        """Whether it would do what torch does with the last gradient, as all stands now."""
        objective, optimizer = self._objective, self._optimizer
        if objective.gradients is self._gradients and not objective.ran_python:
            return self._fits
        objective.ran_python = False
        self._fits = _is_stock(optimizer) and self._read_options() and self._bind()
        return self._fits

    def norms(self) -> list[float]:
        self.totals.fill(0)
        native.run(self._squares)
        return list(map(math.sqrt, self.totals.tolist()))

    def clipping(self, limit: np.ndarray, loss: np.ndarray, stop: np.ndarray) -> list[Any]:
        """Calls that leave the squared norms in `totals`, and make `descent` clip to `limit`."""
        scales = self._settings[:, :, 0]
        clip = native.bind("clip", scales, self.totals, limit, loss, stop)
        return [native.bind("copy", self.totals, np.zeros((), np.float32)), *self._squares, clip]

    def step(self, scales: list[float]) -> None:
        self._settings[0, :, 0], self._settings[1, :, 0] = scales
        native.run(self.descent)  # On one thread, as a helper would vie with torch's for a core.

    def _read_options(self) -> bool:
        groups = self._optimizer.param_groups
        if groups is self._groups and self._same_options():
            return True
        self._groups = None
        rows = [_settings_of(group, type(self._optimizer) is optim.AdamW) for group in groups]
        if None in rows:
            return False
        if len(rows) != self._settings.shape[1]:
            self._settings, self._gradients = np.zeros((2, len(rows), 7), np.float32), None
        self._settings[:] = rows
        self._groups, self._same_options = groups, Unmoved([groups, *groups])
        return True

    def _bind(self) -> bool:
        optimizer, gradients = self._optimizer, self._objective.gradients
        if gradients is self._gradients and optimizer.state is self._state and self._unmoved():
            return True
        self._gradients = None
        places = [(p, n) for n, group in enumerate(optimizer.param_groups) for p in group["params"]]
        steps, tensors = [], []
        arrays: list[tuple[int, np.ndarray]] = []
        for (parameter, group), gradient in zip(places, gradients, strict=True):
            if gradient is None:
                continue
            if not all(map(_is_plain, (parameter, gradient))):
                return False
            written = [parameter, *_state_of(optimizer, parameter)]
            if not all(map(_is_plain, written)):
                return False
            part, array = int(parameter in self._apart), _flat(gradient)
            arrays.append((part, array))
            steps.append(
                native.bind("adam", *map(_flat, written), array, self._settings[part, group])
            )
            tensors += written
        self.descent = tuple(steps)
        self._squares = tuple(
            native.bind("add_squares", self.totals[n : n + 1], a) for n, a in arrays
        )
        tables = [optimizer.state, *optimizer.state.values()]
        lists = [group["params"] for group in optimizer.param_groups]
        self._unmoved = Unmoved([*tables, *lists], tensors)
        self._gradients, self._state = gradients, optimizer.state
        return True


def _is_stock(optimizer: Any) -> bool:
    """Whether `step` would run torch's code and no other."""
    if (
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or _global_optimizer_pre_hooks
        or _global_optimizer_post_hooks
        or not _is_torchs(type(optimizer).step)
    ):
        return False
    if (step := vars(optimizer).get("step")) is None:
        return True
    # A scheduler wraps it, only to learn that it has been called.
    optimizer._opt_called = True
    return _is_torchs(step)


@functools.lru_cache(maxsize=64)
def _is_torchs(function: Any) -> bool:
    if not getattr(function, "__globals__", {}).get("__name__", "").startswith("torch.optim."):
        return False
    return not hasattr(function, "__wrapped__") or _is_torchs(function.__wrapped__)


def _settings_of(group: dict[str, Any], is_adamw: bool) -> Sequence[float] | None:
    """The last operand of the kernel."""
    numbers = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
    is_immutable = type(group["betas"]) is tuple and all(
        isinstance(x, int | float) for x in numbers
    )
    if any(map(group.get, _UNSUPPORTED)) or not is_immutable:
        return None
    lr, beta1, beta2, epsilon, decay = numbers
    is_decoupled = group.get("decoupled_weight_decay", is_adamw)
    keep, decay = (1 - lr * decay, 0) if is_decoupled else (1, decay)
    return 1, lr, 1 - beta1, 1 - beta2, epsilon, keep, decay


def _state_of(optimizer: Any, parameter: Tensor) -> list[Tensor]:
    state = optimizer.state[parameter]
    if not state:
        state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
        state |= {name: torch.zeros_like(parameter) for name in _STATE[:2]}
    return [state[name] for name in _STATE]


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and tensor.numel() > 0
    )


def _flat(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy().reshape(-1)
