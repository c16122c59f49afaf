"""One copy of a `TensorEnv` as a Gymnasium env: for wrappers, for search, and for other tools."""

from typing import Any

import gymnasium
import numpy as np

from flowrl.checkpoint.attributes import AttributeState
from flowrl.data.actions import ActionCodec
from flowrl.data.observations import ObservationCodec
from flowrl.envs.tensor.checked import Checked
from flowrl.maths.functions import ArrayFunction
from flowrl.runtime.generators import seeded_torch

_PLAIN = "it steps one env at a time"
_SETTINGS = ("observation_space", "action_space", "max_episode_steps")


class SingleEnv(gymnasium.Env):
    """It seeds torch's generator from `np_random` for each call, and then puts it back."""

    def __init__(self, env: Any) -> None:
        self.env, self._checked = env, Checked(env)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._observations = ObservationCodec(env.observation_space)
        self._actions = ActionCodec(env.action_space)
        self._begin = ArrayFunction(self._checked.begin, _PLAIN)
        self._advance = ArrayFunction(self._checked.advance, _PLAIN)
        self._attributes = AttributeState(env, skip_names=_SETTINGS)
        self._now: Any = None  # The state, the stored observation and the steps so far.

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        state, obs = self._call(self._begin, 1)
        self._checked.require_numbers("reset", state, obs)
        return self._arrive(state, self._observations.encode_batch(obs)[0], 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._now is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        state, _, steps = self._now
        parts = self._checked.parts_of(
            self._actions.decode_batch(self._actions.encode(action)[None])
        )
        state, obs, rewards, terminated = self._call(self._advance, state, *parts)
        self._checked.require_numbers("step", state, obs, rewards)
        obs = self._arrive(state, self._observations.encode_batch(obs)[0], steps + 1)
        truncated = steps + 1 >= (self.env.max_episode_steps or np.inf)
        return obs, float(rewards[0]), bool(terminated[0]), bool(truncated), {}

    def _call(self, function: ArrayFunction, *inputs: Any) -> Any:
        with seeded_torch(int(self.np_random.integers(2**32))):
            return function(*inputs)

    def _arrive(self, state: np.ndarray, stored: np.ndarray, steps: int) -> Any:
        self._now = state.copy(), stored.copy(), steps
        return self._observations.decode(stored)

    def state(self) -> np.ndarray:
        return self._now[0][0].copy()

    def get_state(self) -> Any:
        """It holds the env's attributes too, as one that is not pure keeps state there."""
        if self._now is None:
            return None
        state, stored, steps = self._now
        return state.copy(), stored.copy(), steps, self._attributes.state_dict()

    def set_state(self, snapshot: Any) -> Any:
        if snapshot is None:
            self._now = None
            return None
        state, stored, steps, attributes = snapshot
        self._attributes.load_state_dict(attributes)
        return self._arrive(state, stored, steps)
