"""The arrays through which the stages of a fragment pass each step, and what stages are made of."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flowrl.fast import native

Steps = list["native.Step"]
ReadInfo = Callable[[Any, int], dict[str, float]]
"""From the infos of a step, and a slot whose episode it ended, to what is kept of them."""


class Desk:
    """The present step of a group of envs. Its arrays never move."""

    def __init__(self, envs: Any, length: int, read: ReadInfo) -> None:
        self.rows, self.length = envs.num_envs, length
        observations, actions = envs.observations, envs.actions
        self.obs = np.zeros((self.rows, *observations.shape), observations.dtype)
        self.new_obs = np.zeros_like(self.obs)
        self.actions = np.zeros((self.rows, *actions.shape), actions.dtype)
        self.rewards, self.returns = np.zeros((2, self.rows))
        self.ends = np.zeros((2, self.rows), bool)  # Terminations, and truncations.
        self.t = np.zeros(self.rows, np.int64)
        self.counts = np.zeros(3, np.int64)
        self.clock, self.episodes, self.faults = self.counts[:, None]
        self.infos: Any = None  # In the group's own form.
        self.last_values: dict[tuple[int, int], dict[str, float]] = {}  # By step and slot.
        self._read = read

    def read_last_info(self, slot: int) -> None:
        if values := self._read(self.infos, slot):
            self.last_values[self.clock.item(), slot] = values

    def tape_for(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros((self.rows, self.length, *rows.shape[1:]), rows.dtype)

    def store(self, tape: np.ndarray, rows: np.ndarray) -> "native.Call":
        return native.bind("store", as_bytes(tape, 2), as_bytes(rows), self.clock)

    def fetch(self, rows: np.ndarray, tape: np.ndarray) -> "native.Call":
        return native.bind("fetch", as_bytes(rows), as_bytes(tape, 2), self.clock)

    def check(self, values: np.ndarray, finite: bool = True) -> Steps:
        """Counts a fault if any of them is NaN; or if they must be `finite`, infinite."""
        if values.dtype.kind != "f":
            return []
        bound = np.array(np.finfo(values.dtype).max if finite else np.inf, np.float64)
        plain = values
        if values.itemsize not in (4, 8) or not values.flags.c_contiguous:
            plain = np.zeros(values.shape)
        copies = [] if plain is values else [assign(plain, values)]
        return [*copies, native.bind("check", self.faults, plain.reshape(-1), bound)]


def as_bytes(array: np.ndarray, kept_axes: int = 1) -> np.ndarray:
    assert array.flags.c_contiguous, "or this would be a copy"
    return array.reshape(*array.shape[:kept_axes], -1).view(np.uint8)


def assign(target: np.ndarray, source: np.ndarray) -> Callable[[], object]:
    return functools.partial(target.__setitem__, ..., source)


def pointwise(kernel: str, out: np.ndarray, *values: Any) -> "native.Call":
    """Only for what numpy computes exactly too: sums, products and bounds, in float32."""
    return native.bind(kernel, out, *(np.asarray(value, np.float32) for value in values))
