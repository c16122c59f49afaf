"""Filters that open with time, or with the steps sampled."""

import time
from collections.abc import Callable
from typing import Any

from flowrl.errors import require_amount, require_count
from flowrl.flow.operator import Gate, Operator
from flowrl.workers.counters import STEPS_SAMPLED_COUNTER


class _StepGate(Gate):
    """A filter that is shut until the plan has sampled `opens_at` steps."""

    @property
    def opens_at(self) -> int:
        raise NotImplementedError

    def __call__(self, item: Any) -> bool:
        return self.progress() >= self.opens_at

    def progress(self) -> int:
        return self.metrics.counters[STEPS_SAMPLED_COUNTER]

    def waits_for(self) -> str:
        return f"{self.opens_at} steps to be sampled; so far there are {self.progress()}"


class WaitUntilTimestepsElapsed(_StepGate):
    """An operator that drops items until enough steps are sampled. Apply it with `filter`.

    From then on it lets every item through. While it is shut, its branch gives up its turn.

    Args:
        target_num_timesteps: The env steps that the plan must have sampled.
    """

    def __init__(self, target_num_timesteps: int) -> None:
        self.target_num_timesteps = require_count("The number of steps", target_num_timesteps, 0)

    @property
    def opens_at(self) -> int:
        return self.target_num_timesteps


class OncePerTimestepsElapsed(_StepGate):
    """An operator that lets one item through every so many steps. Apply it with `filter`.

    It drops the other items. While it is shut, its branch gives up its turn.

    Args:
        delay_steps: The env steps that the plan must sample before each item.
    """

    def __init__(self, delay_steps: int) -> None:
        self.delay_steps = require_count("delay_steps", delay_steps, minimum=0)
        self._last = 0

    @property
    def opens_at(self) -> int:
        return self._last + self.delay_steps

    def __call__(self, item: Any) -> bool:
        if is_open := super().__call__(item):
            self._last = self.progress()
        return is_open

    def state_dict(self) -> dict[str, Any]:
        return {"last": self._last}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._last = state["last"]


class OncePerTimeInterval(Operator):
    """An operator that lets one item through every so many seconds. Apply it with `filter`.

    The first item passes. The plan goes on pulling and dropping items in between, and does not
    sleep.

    Args:
        delay: The fewest seconds between two items.
        clock: The function that gives the time in seconds.
    """

    applied_with = "filter"

    def __init__(self, delay: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.delay = require_amount("delay", delay)
        self._clock = clock
        self._opens_at: float | None = None

    def __call__(self, item: Any) -> bool:
        now = self._clock()
        if self._opens_at is not None and now < self._opens_at:
            return False
        self._opens_at = now + self.delay
        return True

    def state_dict(self) -> dict[str, Any]:
        return {"wait": None if self._opens_at is None else self._opens_at - self._clock()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._opens_at = None if state["wait"] is None else self._clock() + state["wait"]
