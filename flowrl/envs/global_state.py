"""The global state of an env, from its `state()`: what a centralized critic may see."""

import contextlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from flowrl.data.observations import ObservationCodec
from flowrl.data.spaces import is_nested
from flowrl.envs.layers import layers_of
from flowrl.errors import ConfigError, DataError

StateSource = bool | Literal["auto", "observations"]
"""The type of the setting `env_state`, which says where the global state comes from.

True is the env's `state()`. `"observations"` is those of all `possible_agents` end to end, with
zeros for the absent. `"auto"` is the first if the env has it, or else the second. False is none.
"""


class JointObservations:
    """A state for an env that has none: the observations of all possible agents, end to end, with
    zeros for the absent. Each is as a network gets it, and its images are scaled.
    """

    def __init__(self, by_agent: Mapping[Hashable, spaces.Space]) -> None:
        self._parts: dict[Hashable, tuple[ObservationCodec, slice]] = {}
        scales: list[float] = []
        for agent, space in by_agent.items():
            codec = ObservationCodec(space)
            scale = np.ones(math.prod(codec.feature_shape))
            for image in codec.images:
                scale[image.slice] = 1 / max(image.spans)
            self._parts[agent] = codec, slice(len(scales), len(scales) + len(scale))
            scales += scale.tolist()
        self._scales = np.array(scales, np.float32)

    def __call__(self, observations: Mapping[Hashable, Any]) -> np.ndarray:
        state = np.zeros_like(self._scales)
        for agent, obs in observations.items():
            if agent not in self._parts:
                raise DataError(
                    f"The agent {agent!r} is not among the env's possible_agents, whose "
                    "observations make the global state. List it there, or give the env a state()."
                )
            codec, place = self._parts[agent]
            state[place] = codec.features(codec.encode(obs)[None]).ravel()
        return state * self._scales


def has_state(env: Any) -> bool:
    """Whether `env` has a `state()`. It need not have been reset."""
    core = layers_of(env)[-1]
    if _state_method(env) is not None:
        return _is_implemented(env)
    if isinstance(core, SyncVectorEnv):
        return all(map(_is_implemented, core.envs))
    return isinstance(core, AsyncVectorEnv) and _has_state_in_processes(core)


def require_state(env: Any, name: str) -> None:
    if not has_state(env):
        raise ConfigError(
            f"env_state=True needs an env with a state() method, and {name} has none. Add one "
            "that returns the global state as an array, or leave env_state out. For a PettingZoo "
            "env, env_state='auto' takes all agents' observations instead."
        )


def state_of(env: Any) -> np.ndarray:
    """A copy of the state of one env, in stored form."""
    method = _state_method(env)
    assert method is not None
    return _stored(method(), declared_state_space(env))


def states_of_vector(env: Any) -> np.ndarray:
    """A copy of the state of each slot of a vector env."""
    core = layers_of(env)[-1]
    if method := _state_method(env):
        states = _stored(method(), None)
        if states.shape[:1] != (env.num_envs,):
            raise DataError(
                f"The state() of a vector env of {env.num_envs} must have a row for each env, "
                f"not the shape {states.shape}."
            )
        return states
    if isinstance(core, SyncVectorEnv):
        return stack_states([state_of(member) for member in core.envs])
    return stack_states([_stored(state, None) for state in core.call("state")])


def stack_states(states: Sequence[np.ndarray]) -> np.ndarray:
    try:
        return np.array(states)
    except ValueError:
        shapes = sorted({state.shape for state in states})
        raise DataError(f"The env's state() must keep one shape, but it has {shapes}.") from None


def declared_state_space(env: Any) -> spaces.Space | None:
    found = (getattr(layer, "state_space", None) for layer in layers_of(env))
    return next((space for space in found if isinstance(space, spaces.Space)), None)


def _stored(state: Any, space: spaces.Space | None) -> np.ndarray:
    """Floats become float32. Plain Python numbers count as floats, as one may be whole by luck."""
    if space is not None and is_nested(space) and isinstance(state, Mapping | tuple):
        return ObservationCodec(space).encode(state)
    with contextlib.suppress(TypeError, ValueError):
        values = np.asarray(state)
        if values.dtype.kind in "biuf":
            is_typed = hasattr(state, "dtype") and values.dtype.kind != "f"
            return values.astype(values.dtype if is_typed else np.float32)
    raise DataError(
        f"The env's state() gave {state!r:.200}. It must give an array of numbers, or a member of "
        "the env's state_space."
    )


def _state_method(env: Any) -> Callable[[], Any] | None:
    """The outermost one. Many Gymnasium envs have an array of that name instead."""
    found = (getattr(layer, "state", None) for layer in layers_of(env))
    return next(filter(callable, found), None)


def _is_implemented(env: Any) -> bool:
    """PettingZoo's base classes and wrappers all have a `state()`, which may refuse or forward."""
    for layer in layers_of(env):
        method = getattr(layer, "state", None)
        if callable(method) and not getattr(method, "__module__", "").startswith("pettingzoo.util"):
            try:
                method()
            except NotImplementedError:
                return False
            except Exception:  # It is entitled to a reset first.
                return True
            return True
    return False


def _has_state_in_processes(env: AsyncVectorEnv) -> bool:
    """`call` gives an attribute that is no method as it is, so only a fresh env can tell."""
    with contextlib.closing(env.env_fns[0]()) as member:
        return _is_implemented(member)
