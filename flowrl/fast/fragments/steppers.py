"""The stage of a fragment that steps the envs by the desk's actions, and resets those that end."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from flowrl.envs.plain import PlainGroup
from flowrl.envs.vector import VectorGroup
from flowrl.fast import native
from flowrl.fast.fragments.stage import Desk, Steps, pointwise

Look = Callable[[Any], None] | None
"""Is shown the info of the first env, or of the vector env."""


class Stepper:
    """This one calls the group's own `step`."""

    def __init__(self, envs: Any, desk: Desk, look: Look) -> None:
        self.envs, self.desk, self._look = envs, desk, look
        self._terminateds, self._truncateds = desk.ends
        self.steps: Steps = [self._step]

    def _step(self) -> None:
        self._take(self.envs.step(self.desk.actions))

    def _take(self, step: Any) -> None:
        desk = self.desk
        desk.new_obs[...], desk.rewards[...], desk.obs[...] = step.new_obs, step.rewards, step.obs
        self._terminateds[...], self._truncateds[...] = step.terminateds, step.truncateds
        desk.infos = infos = step.infos
        if infos:
            for slot in step.ended:
                desk.read_last_info(slot)
            if self._look:
                self._look(infos[0] if type(infos) is list else infos)

    def begin(self) -> None:
        """A fragment is about to be played."""

    def explain(self) -> None:
        """After an error: raise a better one, if there is one."""

    def finish(self, ends: np.ndarray) -> None:
        """It has been played, and episodes ended where `ends`, [2, env, step], says."""


class VectorStepper(Stepper):
    """A `VectorGroup` sees only the steps that end an episode, or give something unusual."""

    def __init__(self, envs: Any, desk: Desk, look: Look) -> None:
        super().__init__(envs, desk, look)
        self._env = envs.boundary or envs.envs[0]
        self._usual = [(np.ndarray, array.shape) for array in (desk.obs, desk.rewards, *desk.ends)]

    def _step(self) -> None:
        desk = self.desk
        result = self._env.step(self.envs.actions.decode_batch(desk.actions))
        if type(result) is tuple and len(result) == 5 and not (self._look and result[4]):
            obs, rewards, terminateds, truncateds, desk.infos = result
            forms = [(type(x), getattr(x, "shape", None)) for x in result[:4]]
            if forms == self._usual and obs.dtype == desk.obs.dtype:
                self._terminateds[...], self._truncateds[...] = terminateds, truncateds
                if 1 not in desk.ends.tobytes():
                    desk.new_obs[...] = desk.obs[...] = obs
                    desk.rewards[...] = rewards
                    return
        self._take(self.envs.step_from(result))


class PlainStepper(Stepper):
    """A `PlainGroup`'s envs, called from C. Python sees only resets, and results of odd types."""

    def __init__(self, envs: Any, desk: Desk, look: Look) -> None:
        super().__init__(envs, desk, look)
        actions, self.steps = envs.actions, []
        decode: Callable[[], Any] = functools.partial(actions.decode_rows, desk.actions)
        if actions.is_discrete:
            decode = desk.actions.tolist
        elif (given := clipped(actions, desk.actions, self.steps)) is not None:
            decode = functools.partial(map, np.ndarray.copy, [row[...] for row in given])
        arrays = desk.new_obs, desk.obs, desk.rewards, desk.ends
        usual = desk.obs.dtype if envs.stores_as_is else None
        others = ("step", "dtype"), usual, envs.envs, decode, self._store, self._reset, look
        self._infos = desk.infos = [None] * desk.rows
        self.steps.append(functools.partial(native.step_envs, *arrays, *others, self._infos))

    def _store(self, slot: int, result: Any) -> None:
        desk = self.desk
        desk.new_obs[slot], desk.rewards[slot], *ends, info = self.envs.read(result)
        self._terminateds[slot], self._truncateds[slot] = ends
        self._infos[slot] = info
        if self._look and not slot:
            self._look(info)

    def _reset(self, slot: int) -> None:
        if self._infos[slot]:
            self.desk.read_last_info(slot)
        self.desk.obs[slot] = self.envs.begin_episode(slot, None)


def stepper_for(envs: Any) -> type[Stepper]:
    if type(envs) is PlainGroup:
        return PlainStepper
    is_vector = getattr(type(envs), "step", None) is VectorGroup.step
    return VectorStepper if is_vector and isinstance(envs.observations.space, Box) else Stepper


def clipped(codec: Any, stored: np.ndarray, steps: Steps) -> np.ndarray | None:
    """If the actions are a Box of float32: where a new one of `steps` puts them, within bounds."""
    if (bounds := codec.float32_bounds) is None or stored.ndim < 2:
        return None
    given = np.zeros_like(stored)
    flat = (array.reshape(len(stored), -1) for array in (given, stored))
    steps.append(pointwise("clamp", *flat, *bounds))
    return given
