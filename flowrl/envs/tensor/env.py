"""`TensorEnv`: an env that is written once, for a whole batch."""

from typing import Any

import gymnasium
from torch import Tensor

from flowrl.envs.tensor.single import SingleEnv
from flowrl.errors import ConfigError


class TensorEnv:
    """An env as three pure functions of tensors, which have a row for each copy of the env.

    A subclass sets the spaces of one env, and maybe `max_episode_steps`. flowrl seeds torch's
    generator, resets the rows that have finished, truncates, and saves the state.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None

    def reset(self, rows: int) -> Tensor:
        """The first state, [rows, ...], of so many episodes. It may draw from torch's generator."""
        raise ConfigError(f"{type(self).__name__} must define reset(rows), to give the state.")

    def observe(self, state: Tensor) -> Any:
        """A tensor of observations, or for a Dict or Tuple space a dict or tuple of such."""
        raise ConfigError(f"{type(self).__name__} must define observe(state).")

    def step(self, state: Tensor, actions: Any) -> tuple[Tensor, Tensor, Tensor]:
        """The next state, and for each row its reward and whether it has terminated."""
        raise ConfigError(f"{type(self).__name__} must define step(state, actions).")

    def as_gymnasium(self) -> gymnasium.Env:
        """One copy of this env behind Gymnasium's interface."""
        return SingleEnv(self)
