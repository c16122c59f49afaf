"""A worker's envs as the rows of one `TensorEnv`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from flowrl.checkpoint.attributes import AttributeState
from flowrl.envs.group import EnvGroup, Step
from flowrl.envs.tensor.env import Checked, TensorEnv
from flowrl.errors import CheckpointError
from flowrl.maths.functions import ArrayFunction


class TensorGroup(EnvGroup):
    """It draws from torch's global generator, which its sampler seeds and saves.

    At any episode's end it draws a first state for every row, so that each call has one shape.
    """

    def __init__(self, env: TensorEnv, num_envs: int) -> None:
        super().__init__(num_envs, env.observation_space, env.action_space, masks_in_info=False)
        self.env, self._checked = env, Checked(env)
        self._attributes = AttributeState(env)
        self._all_false = np.zeros(num_envs, bool)  # Shared by steps on which no time is up.
        self._all_false.flags.writeable = False
        self._is_box = isinstance(env.observation_space, Box)
        self._has_warned = False
        self.run_by(lambda function: ArrayFunction(function, "it has no sampler"))

    def run_by(self, make: Callable[[Callable[..., Any]], Any]) -> None:
        self._begin, self._advance = make(self._checked.begin), make(self._checked.advance)

    @property
    def envs(self) -> list[Any]:
        return [self.env] * self.num_envs

    def reset(self, seeds: Sequence[int] | None = None) -> np.ndarray:
        self._state, obs = self._first()
        self._now, self._began = 0, np.zeros(self.num_envs, np.int64)
        self._oldest = 0  # No open episode began before it.
        return obs

    def reseed(self, seeds: Sequence[int]) -> bool:
        return True

    def _first(self) -> tuple[np.ndarray, np.ndarray]:
        state, obs = self._begin(self.num_envs)
        self._checked.require_numbers("reset", state, obs)
        return state, self._stored(obs)

    def _stored(self, obs: Any) -> np.ndarray:
        as_is = self._is_box and obs.dtype == self.observations.dtype
        return obs if as_is else self.observations.encode_batch(obs)

    def step(self, stored_actions: np.ndarray) -> Step:
        parts = self._checked.parts_of(self.actions.decode_batch(stored_actions))
        state, obs, rewards, terminateds = self._advance(self._state, *parts)
        rewards = rewards.astype(np.float64)
        # Sums of squares take one quick pass, and are finite if nothing is wrong.
        squares = rewards.dot(rewards) + np.vdot(state, state)
        if not (self._is_box and math.isfinite(squares + np.vdot(obs, obs))):
            self._checked.require_numbers("step", state, obs, rewards)
        self._state, self._now, new_obs = state, self._now + 1, self._stored(obs)
        over, truncateds, limit = terminateds, self._all_false, self.env.max_episode_steps
        if limit and self._now - self._oldest >= limit:
            truncateds = self._now - self._began >= limit
            over = terminateds | truncateds
        ended = over.nonzero()[0].tolist()
        step = Step(new_obs, rewards, terminateds, truncateds, new_obs, ended, None, None, {}, [])
        return self._begin_next_episodes(step) if ended else step

    def _begin_next_episodes(self, step: Step) -> Step:
        for slot in step.ended:
            for listener in self.before_reset:
                listener(step, slot)
        (state, first), obs = self._first(), step.new_obs.copy()
        for slot in step.ended:
            self._state[slot], obs[slot], self._began[slot] = state[slot], first[slot], self._now
        self._oldest = int(self._began.min())
        return step._replace(obs=obs)

    def info_of(self, step: Step, slot: int) -> dict[str, Any]:
        return {}

    def global_states(self) -> list[np.ndarray]:
        return list(self._state.copy())

    def take_warnings(self) -> list[str]:
        methods = {"step() or observe()": self._advance, "reset() or observe()": self._begin}
        slow = [(name, found) for name, found in methods.items() if found.has_given_up]
        if self._has_warned or not slow:
            return []
        self._has_warned = True
        return [
            f"{type(self.env).__name__}'s {name} cannot be compiled, because {found.obstacle()}. "
            "It runs uncompiled, which is slower: a TensorEnv's methods should be pure functions "
            "of tensors. compile=False turns this warning off."
            for name, found in slow[:1]
        ]

    def close(self) -> None:
        """It holds nothing to release."""

    def state_dict(self) -> dict[str, Any] | None:
        if self._attributes.unsaved():
            return None
        return {
            "kind": type(self.env).__name__,
            "state": self._state.copy(),
            "steps": self._now - self._began,
            "attributes": self._attributes.state_dict(),
            "recordings": [self._begin.state_dict(), self._advance.state_dict()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("kind") != type(self.env).__name__:
            raise CheckpointError(f"The snapshot is not of a {type(self.env).__name__}.")
        self._attributes.load_state_dict(state["attributes"])
        self._state, self._now, self._began = state["state"].copy(), 0, -state["steps"]
        self._oldest = int(self._began.min())
        for function, saved in zip((self._begin, self._advance), state["recordings"], strict=True):
            function.load_state_dict(saved)
