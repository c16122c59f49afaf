"""A worker's envs as the rows of one `TensorEnv`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from flowrl.checkpoint.attributes import AttributeState
from flowrl.envs.group import EnvGroup, Step
from flowrl.envs.tensor.checked import Checked
from flowrl.envs.tensor.env import TensorEnv
from flowrl.errors import CheckpointError
from flowrl.maths.functions import ArrayFunction


class TensorGroup(EnvGroup):
    """It draws from torch's global generator, which its sampler seeds and saves.

    At any episode's end it draws a first state for every row, so that each call has one shape.
    """

    is_regular = is_made_of_tensors = True

    def __init__(self, env: TensorEnv, num_envs: int) -> None:
        super().__init__(num_envs, env.observation_space, env.action_space, masks_in_info=False)
        self.env, self.checked = env, Checked(env)
        self._attributes = AttributeState(env)
        self._is_box = isinstance(env.observation_space, Box)
        self._has_warned = False
        self.run_by(lambda function: ArrayFunction(function, "it has no sampler"))

    def run_by(self, make: Callable[[Callable[..., Any]], Any]) -> None:
        self.begin, self.advance = make(self.checked.begin), make(self.checked.advance)

    @property
    def envs(self) -> list[Any]:
        return [self.env] * self.num_envs

    def reset(self, seeds: Sequence[int] | None = None) -> np.ndarray:
        self.state, obs = self._first()
        self.lengths = np.zeros(self.num_envs, np.int64)
        return obs

    def reseed(self, seeds: Sequence[int]) -> bool:
        return True

    def _first(self) -> tuple[np.ndarray, np.ndarray]:
        state, obs = self.begin(self.num_envs)
        self.checked.require_numbers("reset", state, obs)
        return state, self._stored(obs)

    def stores_as_is(self, obs: Any) -> bool:
        stored = self.observations.dtype
        return self._is_box and (obs.dtype == stored or obs.dtype.kind == stored.kind == "f")

    def _stored(self, obs: Any) -> np.ndarray:
        codec = self.observations
        return (
            obs.astype(codec.dtype, copy=False)
            if self.stores_as_is(obs)
            else codec.encode_batch(obs)
        )

    def parts_of(self, stored_actions: np.ndarray) -> list[np.ndarray]:
        return self.checked.parts_of(self.actions.decode_batch(stored_actions))

    def proofs(self, stored_actions: np.ndarray) -> tuple[Any, Any] | None:
        """The recordings that stand for a step and a reset, if both do whatever the values are."""
        advance = self.advance.proof_for(self.state, *self.parts_of(stored_actions))
        both = advance, self.begin.proof_for(self.num_envs)
        return both if all(proof and not proof.has_checks for proof in both) else None

    def step(self, stored_actions: np.ndarray) -> Step:
        state, obs, rewards, terminateds = self.advance(self.state, *self.parts_of(stored_actions))
        rewards = rewards.astype(np.float64)
        # Sums of squares take one quick pass, and are finite if nothing is wrong.
        squares = rewards.dot(rewards) + np.vdot(state, state)
        if not (self._is_box and math.isfinite(squares + np.vdot(obs, obs))):
            self.checked.require_numbers("step", state, obs, rewards)
        self.state, new_obs = state, self._stored(obs)
        self.lengths += 1
        truncateds = self.lengths >= (self.env.max_episode_steps or math.inf)
        ended = (terminateds | truncateds).nonzero()[0].tolist()
        step = Step(new_obs, rewards, terminateds, truncateds, new_obs, ended, None, None, {}, [])
        return self._begin_next_episodes(step) if ended else step

    def _begin_next_episodes(self, step: Step) -> Step:
        for slot in step.ended:
            for listener in self.before_reset:
                listener(step, slot)
        (state, first), obs = self._first(), step.new_obs.copy()
        for slot in step.ended:
            self.state[slot], obs[slot], self.lengths[slot] = state[slot], first[slot], 0
        return step._replace(obs=obs)

    def info_of(self, step: Step, slot: int) -> dict[str, Any]:
        return {}

    def global_states(self) -> list[np.ndarray]:
        return list(self.state.copy())

    def take_warnings(self) -> list[str]:
        methods = {"step() or observe()": self.advance, "reset() or observe()": self.begin}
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
            "state": self.state.copy(),
            "steps": self.lengths.copy(),
            "attributes": self._attributes.state_dict(),
            "recordings": [self.begin.state_dict(), self.advance.state_dict()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("kind") != type(self.env).__name__:
            raise CheckpointError(f"The snapshot is not of a {type(self.env).__name__}.")
        self._attributes.load_state_dict(state["attributes"])
        self.state, self.lengths = state["state"].copy(), state["steps"].copy()
        for function, saved in zip((self.begin, self.advance), state["recordings"], strict=True):
            function.load_state_dict(saved)
