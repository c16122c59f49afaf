"""The bit-flipping task of Andrychowicz et al. 2017 (arXiv 1707.01495)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from flowrl.errors import DataError, require_count

Observation = dict[str, np.ndarray]


class BitFlip(gymnasium.Env):
    """An action flips one bit. Each step costs 1 until the bits equal the goal, or time is up."""

    def __init__(self, num_bits: int = 15) -> None:
        self.num_bits = require_count("num_bits", num_bits)
        self.action_space = spaces.Discrete(self.num_bits)
        bits = spaces.MultiBinary(self.num_bits)
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        bits = goal = None
        while bits == goal:
            bits, goal = self.np_random.integers(0, 2, (2, self.num_bits)).tolist()
        return self.set_state((bits, goal, 0)), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.num_bits:
            raise DataError(f"The action {action!r} is not in {self.action_space}.")
        self.bits[action] ^= 1
        self.steps += 1
        solved, is_late = self.bits == self.goal, self.steps >= self.num_bits
        return self._observe(), solved - 1.0, solved, is_late and not solved, {"is_success": solved}

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def get_state(self) -> tuple[Any, ...]:
        return tuple(self.bits), tuple(self.goal), self.steps

    def set_state(self, snapshot: Any) -> Observation:
        bits, goal, self.steps = snapshot
        self.bits, self.goal = list(bits), list(goal)
        return self._observe()

    def _observe(self) -> Observation:
        bits, goal = np.array([self.bits, self.goal], np.int8)
        return {"achieved_goal": bits, "desired_goal": goal}
