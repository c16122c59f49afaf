"""`TensorEnv`: an env that is written once, for a whole batch."""

from typing import Any

import gymnasium
from torch import Tensor

from flowrl.envs.tensor.single import SingleEnv
from flowrl.errors import ConfigError


class TensorEnv:
    """The base class of batched envs that are written as three pure functions of tensors.

    Each tensor has a row for each copy of the env. A subclass sets the spaces, and defines `reset`,
    `observe` and `step`. flowrl seeds torch's default generator, resets the rows that have
    finished, truncates, and saves the state. A wrong shape or a NaN is a `DataError` that names the
    method.

    Attributes:
        observation_space: The observation space of one copy.
        action_space: The action space of one copy.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None
    """The steps after which an episode is truncated; `None` is no limit."""

    def reset(self, rows: int) -> Tensor:
        """The first state of new episodes. It may draw from torch's default generator.

        Args:
            rows: The number of episodes.

        Returns:
            One tensor `[rows, ...]`.
        """
        raise ConfigError(f"{type(self).__name__} must define reset(rows), to give the state.")

    def observe(self, state: Tensor) -> Any:
        """The observations of a state.

        Args:
            state: The state, `[rows, ...]`.

        Returns:
            A tensor, or for a Dict or Tuple space a dict or tuple of them. It may hold an
                `action_mask`.
        """
        raise ConfigError(f"{type(self).__name__} must define observe(state).")

    def step(self, state: Tensor, actions: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Take one step in every row.

        Args:
            state: The state, `[rows, ...]`.
            actions: An action for each row.

        Returns:
            The next state, of the same shape and dtype; the rewards, `[rows]`; and `terminated`, as
                bool `[rows]`.
        """
        raise ConfigError(f"{type(self).__name__} must define step(state, actions).")

    def as_gymnasium(self) -> gymnasium.Env:
        """One copy of this env behind Gymnasium's interface."""
        return SingleEnv(self)
