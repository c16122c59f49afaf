"""Envs with goals, in the manner of Gymnasium-Robotics."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from flowrl.data.masks import OBSERVATION_KEY, WithInfoMask
from flowrl.data.spaces import unflatten
from flowrl.envs.layers import all_layers_of
from flowrl.errors import ConfigError, DataError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_ROWS_COMPARED = 256.0


class Goals:
    """Where the goals lie in a stored observation, and what the env would pay for others."""

    def __init__(self, get_env: Callable[[], Any], space: Space, width: int) -> None:
        self._get_env = get_env  # Asked each time, as an env may be closed or replaced.
        places = unflatten(space, np.arange(width)) if isinstance(space, spaces.Dict) else {}
        if isinstance(space, WithInfoMask):
            space, places = space[OBSERVATION_KEY], places[OBSERVATION_KEY]
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        if not {ACHIEVED, DESIRED} <= parts.keys() or not self._function("reward"):
            lacks = "compute_reward" if {ACHIEVED, DESIRED} <= parts.keys() else "such keys"
            raise ConfigError(
                f"Hindsight replay needs a goal env: a Dict observation with {ACHIEVED!r} and "
                f"{DESIRED!r}, and a method compute_reward(achieved_goal, desired_goal, info). "
                f"This env, which observes {space}, has no {lacks}."
            )
        self.space = parts[DESIRED]
        self.achieved, self.desired = _flat(places[ACHIEVED]), _flat(places[DESIRED])
        if len(self.achieved) != len(self.desired):
            raise ConfigError(
                f"Hindsight replay puts an {ACHIEVED} in place of the {DESIRED}, so the two must "
                f"be alike, not {parts[ACHIEVED]} and {self.space}."
            )
        self._rows_to_compare = dict.fromkeys(("reward", "terminated"), _ROWS_COMPARED)

    def rewards(self, new_obs: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        rewards = self._compute("reward", new_obs, infos).astype(np.float32)
        if not np.isfinite(rewards).all():
            raise DataError("The env's compute_reward gave NaN or inf.")
        return rewards

    def terminateds(self, new_obs: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        """Whether each row's goal ends the episode; never, if the env does not say."""
        if self._function("terminated"):
            # The base class of such envs raises that.
            with _undisturbed(self._get_env()), contextlib.suppress(NotImplementedError):
                return self._compute("terminated", new_obs, infos).astype(bool)
        return np.zeros(len(new_obs), bool)

    def _function(self, name: str) -> Any:
        """The outermost one, as a wrapper may have changed the goals or the rewards."""
        found = (getattr(env, f"compute_{name}", None) for env in all_layers_of(self._get_env()))
        return next(filter(None, found), None)

    def _compute(self, name: str, obs: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        """In one call, if the env's function is seen to take many rows; or else row by row."""
        function, together = self._function(name), None
        goals = self._decoded(obs[:, self.achieved]), self._decoded(obs[:, self.desired])
        with contextlib.suppress(Exception):  # If it is a fault, it comes again below.
            together = np.asarray(function(*goals, np.array(infos)), float).reshape(len(obs))
        if together is not None and self._rows_to_compare[name] <= 0:
            return together
        try:
            each = np.array([function(*row) for row in zip(*goals, infos, strict=True)], float)
            each = each.reshape(len(obs))
        except Exception as error:
            if together is not None:  # It takes nothing but many rows.
                return together
            if isinstance(error, KeyError):
                raise DataError(
                    f"The env's compute_{name} reads {error} from its info. Keep that key for it, "
                    f"with info_columns=[{error}]."
                ) from error
            raise
        if together is None or not np.allclose(together, each, atol=1e-6):
            self._rows_to_compare[name] = math.inf
            return each
        self._rows_to_compare[name] -= len(obs) if np.ptp(each) else 0
        return together  # As after the comparison, to the bit, so that a resumed run repeats.

    def _decoded(self, rows: np.ndarray) -> Any:
        if isinstance(self.space, spaces.Box | spaces.MultiBinary):
            return rows.astype(self.space.dtype).reshape(len(rows), *self.space.shape)
        return np.array([spaces.unflatten(self.space, row) for row in rows])


@contextlib.contextmanager
def _undisturbed(env: Any) -> Iterator[None]:
    """Some mazes draw their next goal in `compute_terminated`, and this one is being played."""
    tables = [(vars(layer), dict(vars(layer))) for layer in all_layers_of(env)]
    generators = [v for _, t in tables for v in t.values() if isinstance(v, np.random.Generator)]
    states = [(each.bit_generator, each.bit_generator.state) for each in generators]
    try:
        yield
    finally:
        for table, before in tables:
            table.update(before)
        for generator, state in states:
            generator.state = state


def _flat(places: Any) -> np.ndarray:
    if isinstance(places, Mapping | tuple):
        parts = places.values() if isinstance(places, Mapping) else places
        return np.concatenate([_flat(part) for part in parts])
    return places.ravel()
