"""The calls of a `TensorEnv`'s methods, with their results checked."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from flowrl.data.spaces import assemble, leaves_of, part_name
from flowrl.errors import ConfigError, DataError, require_count


class Checked:
    """Calls the methods of `env`, and raises a `DataError` that names one whose result is wrong.

    Shapes are checked on tensors, which costs nothing in a replay, and values on arrays.
    """

    def __init__(self, env: Any) -> None:
        self.env, self._name = env, type(env).__name__
        for name in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, name, None), gymnasium.Space):
                raise ConfigError(f"{self._name}.{name} must be a Gymnasium space, not {space!r}.")
        if env.max_episode_steps is not None:
            require_count(f"{self._name}.max_episode_steps", env.max_episode_steps)
        leaves = leaves_of(env.observation_space, "observation")
        self._observed = [(path, tuple(space.shape or ())) for path, space in leaves]
        self._acted = [path for path, _ in leaves_of(env.action_space, "action")]
        self._nesting = assemble(env.action_space, iter(range(len(self._acted))))

    def begin(self, rows: int) -> tuple[Tensor, Any]:
        """The first state and observation."""
        state = self.env.reset(rows)
        if not (isinstance(state, Tensor) and state.shape[:1] == (rows,)):
            raise self._fault(f"reset({rows})", f"a state tensor [{rows}, ...]", state)
        return state, self._observe(state)

    def advance(self, state: Tensor, *parts: Tensor) -> tuple[Tensor, Any, Tensor, Tensor]:
        """The next state and observation, the rewards and the terminations."""
        actions = _nested(self._nesting, parts)
        shape, dtype, rows = state.shape, state.dtype, state.shape[0]
        result = self.env.step(state, actions)
        if not (isinstance(result, tuple | list) and len(result) == 3):
            raise self._fault("step()", "(state, rewards, terminated)", result)
        after, rewards, terminated = result
        if not (isinstance(after, Tensor) and (after.shape, after.dtype) == (shape, dtype)):
            raise self._fault("step()", f"a state like the one it got, {_form(state)}", after)
        if not (isinstance(rewards, Tensor) and rewards.shape == (rows,)):
            raise self._fault("step()", f"rewards of shape ({rows},)", rewards)
        is_tensor = isinstance(terminated, Tensor)
        if not (is_tensor and (terminated.shape, terminated.dtype) == ((rows,), torch.bool)):
            raise self._fault("step()", f"terminated as bool of shape ({rows},)", terminated)
        return after, self._observe(after), rewards, terminated

    def _observe(self, state: Tensor) -> Any:
        obs = self.env.observe(state.clone())  # It may edit what it gets, as `step` may.
        for path, shape in self._observed:
            part, wanted = _part_at(obs, path), (state.shape[0], *shape)
            if not (isinstance(part, Tensor) and part.shape == wanted):
                what = f"{part_name('an observation', path)} of shape {wanted}"
                raise self._fault("observe()", what, part)
        return obs

    def parts_of(self, actions: Any) -> list[np.ndarray]:
        """The arguments of `advance` for actions in the form that a vector env takes."""
        return [_part_at(actions, path) for path in self._acted]

    def parts_of_observation(self, obs: Any) -> list[np.ndarray]:
        return [_part_at(obs, path) for path, _ in self._observed]

    def require_numbers(self, method: str, state: np.ndarray, obs: Any, rewards: Any = ()) -> None:
        """A state may hold infinities, but not NaN."""
        if state.dtype.kind == "f" and np.isnan(state).any():
            raise DataError(f"{self._name}.{method}() gave a state with NaN in it.")
        if not np.isfinite(rewards).all():
            raise DataError(f"{self._name}.step() gave a reward that is NaN or inf.")
        if not all(np.isfinite(part).all() for part in self.parts_of_observation(obs)):
            raise DataError(f"{self._name}.observe() gave an observation with NaN or inf in it.")

    def _fault(self, call: str, wanted: str, found: Any) -> DataError:
        return DataError(f"{self._name}.{call} must give {wanted}, not {_form(found)}.")


def _nested(nesting: Any, parts: tuple[Tensor, ...]) -> Any:
    """`nesting`, with each number replaced by that one of `parts`."""
    if isinstance(nesting, dict):
        return {key: _nested(inner, parts) for key, inner in nesting.items()}
    if isinstance(nesting, tuple):
        return tuple([_nested(inner, parts) for inner in nesting])
    return parts[nesting]


def _part_at(value: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        if isinstance(value, Mapping):
            value = value.get(key)
        else:
            has_it = isinstance(value, tuple | list) and key in range(len(value))
            value = value[key] if has_it else None
    return value


def _form(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape)}"
    return f"{len(value)} values" if isinstance(value, tuple) else f"a {type(value).__name__}"
