"""The envs that more than one contender needs. It imports no torch."""

from typing import Any

import gymnasium
import numpy as np


def pendulum() -> gymnasium.Env:
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)


class Pictures(gymnasium.Env):
    """Stored random pictures, so that the network takes all the time."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 10, 10), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self) -> None:
        self.pictures = np.random.default_rng(0).integers(256, size=(101, 4, 10, 10), dtype="B")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.steps = 0
        return self.pictures[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.steps += 1
        return self.pictures[self.steps], float(action == 0), self.steps == 100, False, {}
