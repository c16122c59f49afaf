"""A group of ordinary Gymnasium envs, stepped one by one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from flowrl.envs import snapshots
from flowrl.envs.global_state import state_of
from flowrl.envs.group import EnvGroup, Step
from flowrl.envs.protocol import as_reward, malformed_step, reset_env
from flowrl.envs.restarts import Restarts, close_all, discard
from flowrl.errors import ConfigError


class PlainGroup(EnvGroup):
    """Resets an env as soon as its episode ends. `make_env(slot)` replaces one that has failed."""

    def __init__(
        self,
        envs: list[Any],
        make_env: Callable[[int], Any],
        restart_failed_envs: bool = False,
        masks_in_info: bool = False,
    ) -> None:
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space, masks_in_info)
        _require_one_action_space(envs)
        self._envs = envs
        self._make_env = make_env
        self._restarts = Restarts(restart_failed_envs)
        self._next_seeds: dict[int, int] = {}  # By slot.
        self._batch_shape = (self.num_envs, *self.observations.shape)
        self._all_false = np.zeros(self.num_envs, bool)  # Shared by steps on which nothing ends.
        self._all_false.flags.writeable = False
        self.stores_as_is = isinstance(self.observations.space, spaces.Box)
        self.is_regular = not restart_failed_envs

    @property
    def envs(self) -> list[Any]:
        return self._envs

    def reset(self, seeds: Sequence[int] | None = None) -> np.ndarray:
        self._restarts.seed(seeds)
        obs = np.empty(self._batch_shape, self.observations.dtype)
        for slot in range(self.num_envs):
            try:
                obs[slot] = self.begin_episode(slot, None if seeds is None else int(seeds[slot]))
            except Exception as error:
                obs[slot] = self._restart(slot, error)
        return obs

    def reseed(self, seeds: Sequence[int]) -> bool:
        self._restarts.seed(seeds)
        self._next_seeds = dict(enumerate(seeds))
        return True

    def step(self, stored_actions: np.ndarray) -> Step:
        num_envs = self.num_envs
        new_obs = np.empty(self._batch_shape, self.observations.dtype)
        rewards = np.zeros(num_envs)
        terminateds = truncateds = self._all_false
        infos: list[Any] = [None] * num_envs
        ended: list[int] = []
        errors: dict[int, Exception] = {}
        for slot, action in enumerate(self.actions.decode_rows(stored_actions)):
            try:
                result = self._envs[slot].step(action)
            except Exception as error:
                errors[slot] = error
                continue
            new_obs[slot], rewards[slot], terminated, truncated, infos[slot] = self.read(result)
            if terminated or truncated:
                if not ended:
                    terminateds, truncateds = np.zeros((2, num_envs), bool)
                terminateds[slot], truncateds[slot] = terminated, truncated
                ended.append(slot)
        step = Step(
            new_obs, rewards, terminateds, truncateds, new_obs, ended, None, None, infos, []
        )
        if ended or errors or self._restarts.failures_in_a_row:
            return self._begin_next_episodes(step, errors)
        return step

    def read(self, result: Any) -> tuple[np.ndarray, float, bool, bool, Any]:
        """What an env's `step` gave, checked. The observation may still be the env's own array."""
        try:
            obs, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise malformed_step(result) from None
        codec = self.observations
        is_array = self.stores_as_is and type(obs) is np.ndarray
        if not (is_array and obs.shape == codec.shape and obs.dtype == codec.dtype):
            obs = self.encode(obs, info)
        reward = reward if isinstance(reward, float) else as_reward(reward)
        return obs, reward, bool(terminated), bool(truncated), info

    def _begin_next_episodes(self, step: Step, errors: dict[int, Exception]) -> Step:
        """Complete `step` by resetting the envs that ended, and rebuilding those that raised."""
        obs = step.new_obs.copy() if step.ended else step.new_obs
        for slot in step.ended:
            step.infos[slot] = dict(step.infos[slot] or {})  # The env may reuse its dict.
            for listener in self.before_reset:
                listener(step, slot)
            try:
                obs[slot] = self.begin_episode(slot, None)
            except Exception as error:
                errors[slot] = error
        restarted = sorted(errors)
        for slot in restarted:
            obs[slot] = step.new_obs[slot] = self._restart(slot, errors[slot])
            step.rewards[slot] = 0
            if slot in step.ended:
                step.terminateds[slot] = step.truncateds[slot] = False
        self._restarts.forgive_all_but(restarted)
        if not restarted:
            return step._replace(obs=obs)
        valid = np.ones(self.num_envs, bool)
        valid[restarted] = False
        ended = [slot for slot in step.ended if valid[slot]]
        return step._replace(obs=obs, ended=ended, valid=valid, restarted=restarted)

    def begin_episode(self, slot: int, seed: int | None) -> np.ndarray:
        env, next_seed = self._envs[slot], self._next_seeds.pop(slot, None)
        seed = next_seed if seed is None else seed
        obs, info = reset_env(env) if seed is None else reset_env(env, seed=seed)
        return self.encode(obs, info)

    def _restart(self, slot: int, error: Exception) -> np.ndarray:
        return self._restarts.recover(slot, error, partial(self._rebuild, slot))

    def _rebuild(self, slot: int) -> np.ndarray:
        discard(self._envs[slot])
        self._envs[slot] = self._make_env(slot)
        seeds = self._restarts.next_seeds(1)
        return self.begin_episode(slot, seeds[0] if seeds else None)

    def info_of(self, step: Step, slot: int) -> dict[str, Any]:
        return step.infos[slot] or {}

    def global_states(self) -> list[np.ndarray]:
        return [state_of(env) for env in self._envs]

    def global_state(self, slot: int) -> np.ndarray:
        return state_of(self._envs[slot])

    def close(self) -> None:
        close_all(self._envs)

    def state_dict(self) -> dict[str, Any] | None:
        states = snapshots.capture_all(self._envs)
        if states is None:
            return None
        return {"envs": states, "restarts": self._restarts.state_dict(), "seeds": self._next_seeds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        snapshots.restore_all(self._envs, state["envs"])
        self._restarts.load_state_dict(state["restarts"])
        self._next_seeds = dict(state.get("seeds", {}))


def _require_one_action_space(envs: list[Any]) -> None:
    first = envs[0]
    for slot, env in enumerate(envs[1:], start=1):
        if env.action_space != first.action_space:
            raise ConfigError(
                f"Env {slot} has the action space {env.action_space}, but env 0 has "
                f"{first.action_space}. All the envs of one policy must have the same."
            )
