"""The interface through which a sampler steps several single-agent envs at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flowrl.data.actions import ActionCodec
from flowrl.data.masks import OBSERVATION_KEY, with_info_mask
from flowrl.data.observations import ObservationCodec


class Step(NamedTuple):
    """What one step did in each slot of a group. No array in it is ever written again."""

    new_obs: np.ndarray
    """The true successor: at an episode's end, its last observation."""
    rewards: np.ndarray
    """As used for training, in float64."""
    terminateds: np.ndarray
    truncateds: np.ndarray
    obs: np.ndarray
    """What to act on next. It is `new_obs` itself unless a slot was reset after this step."""
    ended: list[int]
    """The slots whose episode ended on this step."""
    valid: np.ndarray | None
    """False for a row that is no transition, after which the slot's `obs` begins an episode: the
    env spent the step on a reset, or it failed. None when every row is a transition."""
    scores: np.ndarray | None
    """The rewards to report, where they differ from those to train on."""
    infos: Any
    """In the group's own form: read it with `EnvGroup.info_of`."""
    restarted: list[int]
    """The slots whose env raised and was rebuilt. Their open episodes are lost."""


class EnvGroup(ABC):
    """`num_envs` slots, each playing one episode after another, in stored form.

    If `step` raises, some slots may have moved and others not, so `reset` before going on.
    """

    keeps_last_state = True  # Whether an episode's last `state()` can be read before the reset.
    is_regular = False  # Whether `valid` and `scores` are None on every step.
    is_made_of_tensors = False

    def __init__(
        self, num_envs: int, observation_space: Any, action_space: Any, masks_in_info: bool
    ) -> None:
        self.num_envs = num_envs
        self.info_mask = with_info_mask(observation_space, action_space) if masks_in_info else None
        self.observations = ObservationCodec(self.info_mask or observation_space)
        self.actions = ActionCodec(action_space)
        # Each is called with the step and a slot that it ended, if the group makes the reset.
        self.before_reset: list[Callable[[Step, int], None]] = []

    def encode(self, obs: Any, info: Any) -> np.ndarray:
        """One env's observation in stored form, with the mask in its `info` if that counts."""
        mask = self.info_mask
        return self.observations.encode(obs if mask is None else mask.join(obs, info))

    def decode(self, stored: np.ndarray) -> Any:
        """The observation as its env gave it."""
        obs = self.observations.decode(stored)
        return obs if self.info_mask is None else obs[OBSERVATION_KEY]

    @property
    @abstractmethod
    def envs(self) -> list[Any]:
        """The env behind each slot; or, when the user made a vector env, that one object."""

    @abstractmethod
    def reset(self, seeds: Sequence[int] | None = None) -> np.ndarray:
        """Begin an episode in every slot, with one seed for each, and give the observations."""

    def reseed(self, seeds: Sequence[int]) -> bool:
        """Give each slot a seed for its next episode. False if only `reset` can do that."""
        return False

    @abstractmethod
    def step(self, stored_actions: np.ndarray) -> Step:
        """Take one action in every slot."""

    @abstractmethod
    def info_of(self, step: Step, slot: int) -> dict[str, Any]:
        """The info that the env gave with the transition in `slot`."""

    def info_with(self, infos: Any, slot: int, keys: Sequence[str]) -> Any:
        """As `info_of`, from a step's `infos`. Only the values of `keys` need be right."""
        return infos[slot]

    def run_by(self, make: Callable[[Callable[..., Any]], Any]) -> None:  # noqa: B027
        """If its envs are functions of tensors, call each through `make(function)`."""

    def take_warnings(self) -> list[str]:
        return []

    def keep_fractions(self, info_keys: Sequence[str]) -> None:  # noqa: B027
        """Have these values reach `info_of` whole, though some envs give them as integers."""

    def keeps_last_info(self) -> bool:
        """False if the info of an episode's last step is that of the reset after it."""
        return True

    @abstractmethod
    def global_states(self) -> list[np.ndarray]:
        """A copy of the `state()` of each slot's env."""

    def global_state(self, slot: int) -> np.ndarray:
        return self.global_states()[slot]

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any] | None:
        """A snapshot of every env, or None if they have no snapshots."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
