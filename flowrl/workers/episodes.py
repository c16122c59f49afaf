"""Episodes: as callbacks see them while they run, and as results count them afterwards."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowrl.envs.snapshots import is_plain
from flowrl.errors import DataError


class EpisodeStats(NamedTuple):
    """A finished episode.

    Attributes:
        reward: Its return; in a multi-agent env, the sum over the agents.
        length: Its env steps.
        env_index: Which of its worker's envs played it.
        env_version: How many times env parameters had been set when it began.
        policy_rewards: In a multi-agent env, each agent's return, by policy id.
        custom_metrics: What callbacks recorded, and the values that `info_metrics` names.
        success: The `is_success` of its last info, or None if that had none.
    """

    reward: float
    length: int
    env_index: int
    env_version: int
    policy_rewards: dict[str, list[float]]
    custom_metrics: dict[str, float]
    success: float | None = None


@dataclass
class Episode:
    """An episode in progress, as callbacks and a `policy_mapping_fn` see it.

    In a multi-agent env the `last_` fields are dicts by agent.

    Attributes:
        episode_id: An id that no other episode of the run has, as in the column `eps_id`.
        env_index: Which of its worker's envs plays it.
        length: The env steps so far.
        total_reward: The return so far; in a multi-agent env, the sum over the agents.
        custom_metrics: Numbers to report. A result's `custom_metrics` has the `_mean`, `_min`
            and `_max` of each over the episodes, leaving out NaNs.
        user_data: Scratch space for callbacks. If it holds anything but plain data, checkpoints
            leave out the open episodes, with a warning.
        last_obs: The latest observation, as the env gave it.
        last_action: The latest action, as the env got it.
        last_reward: The latest step's reward.
        last_info: The latest step's info.
    """

    episode_id: int
    env_index: int
    length: int = 0
    total_reward: float = 0.0
    custom_metrics: dict[str, float] = field(default_factory=dict)
    user_data: dict[str, Any] = field(default_factory=dict)
    last_obs: Any = None
    last_action: Any = None
    last_reward: Any = None
    last_info: Any = None

    def numeric_metrics(self) -> dict[str, float]:
        metrics = {}
        for name, value in self.custom_metrics.items():
            try:
                metrics[name] = float(value)
            except (TypeError, ValueError):
                raise DataError(
                    f"custom_metrics[{name!r}] must be a number, not {value!r:.80}. "
                    "Keep anything else in episode.user_data."
                ) from None
        return metrics

    def unsavable(self) -> list[str]:
        """The names of what callbacks have put in it that a checkpoint cannot hold."""
        names = []
        for field_name in ("user_data", "custom_metrics"):
            held, name = getattr(self, field_name), f"episode.{field_name}"
            if type(held) is dict:
                names += [f"{name}[{key!r}]" for key in held if not is_plain((key, held[key]))]
            elif not is_plain(held):
                names.append(name)
        return names

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("last_")}
