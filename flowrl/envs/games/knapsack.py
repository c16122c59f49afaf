"""The 0/1 knapsack problem, with a new random instance in each episode."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from flowrl.errors import DataError, require_count

Observation = dict[str, np.ndarray]

_LARGEST = 30  # Weights and values are drawn from 1 to this.


class Knapsack(gymnasium.Env):
    """An action packs an item, and the episode ends when no other fits.

    The knapsack takes 40% of the items' weight. An item pays its value as a share of `optimum`, so
    the best return is 1 in every instance. `obs` has the weight and then the value of each item
    that can still be packed, and last the room that is left. An illegal move ends the episode.
    """

    weights: tuple[int, ...]
    values: tuple[int, ...]
    optimum: int
    room: int
    _fits: bytes  # For each item, whether it can still be packed.

    def __init__(self, num_items: int = 20) -> None:
        self.num_items = require_count("num_items", num_items)
        self.action_space = spaces.Discrete(self.num_items)
        self.observation_space = spaces.Dict(
            obs=spaces.Box(0, 1, (2 * self.num_items + 1,), np.float32),
            action_mask=spaces.Box(0, 1, (self.num_items,), np.int8),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        weights, values = self.np_random.integers(1, _LARGEST + 1, (2, self.num_items)).tolist()
        capacity = max(2 * sum(weights) // 5, min(weights))
        instance = (tuple(weights), tuple(values), capacity, best_value(weights, values, capacity))
        fits = bytes(weight <= capacity for weight in weights)
        return self.set_state((instance, capacity, fits)), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.num_items:
            raise DataError(f"The action {action!r} is not in {self.action_space}.")
        if not self._fits[action]:
            return self._observe(), 0.0, True, False, {"illegal_move": True}
        self.room = room = self.room - self.weights[action]
        fits = [
            fit and weight <= room for fit, weight in zip(self._fits, self.weights, strict=True)
        ]
        fits[action] = False
        self._fits = bytes(fits)
        return self._observe(), self.values[action] / self.optimum, not any(fits), False, {}

    def get_state(self) -> tuple[Any, ...]:
        return self._instance, self.room, self._fits

    def set_state(self, snapshot: tuple[Any, ...]) -> Observation:
        instance, self.room, self._fits = snapshot
        if instance is not getattr(self, "_instance", None):
            self.weights, self.values, self.capacity, self.optimum = self._instance = instance
            self._items = np.array([*self.weights, *self.values, 0], np.float32) / _LARGEST
        return self._observe()

    def _observe(self) -> Observation:
        obs = self._items * np.frombuffer(2 * self._fits + b"\0", np.int8)
        obs[-1] = self.room / (_LARGEST * max(0.4 * self.num_items, 1))
        return {"obs": obs, "action_mask": np.frombuffer(bytearray(self._fits), np.int8)}


def best_value(weights: list[int], values: list[int], capacity: int) -> int:
    """The exact optimum, by dynamic programming over the room used."""
    best = np.zeros(capacity + 1, np.int64)
    for weight, value in zip(weights, values, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return int(best[-1])
