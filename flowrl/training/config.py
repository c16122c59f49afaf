"""The settings that every algorithm has."""

import functools
import math
from typing import Any, Literal

from pydantic import Field

from flowrl.ops.results import ReportingConfig
from flowrl.settings import Count, Settings, Whole
from flowrl.workers.config import WorkerConfig


class AlgorithmConfig(WorkerConfig, ReportingConfig):
    """The settings that every algorithm has, apart from its policy's."""

    rollout_fragment_length: Count | Literal["auto"] = "auto"  # type: ignore[assignment]
    """Steps from each env in a fragment. "auto" makes one round of fragments fill a train batch."""
    train_batch_size: Count = 2048
    """Env steps in a training batch."""

    policies: dict[str, Any] | list[str] | None = None
    """Several policies: a list of ids, or a dict from id to settings, a class or a `PolicySpec`.
    None is one policy for all agents.
    """

    evaluation_interval: Count | None = None
    """Training iterations between evaluations, which add `evaluation` to a result. None is never.
    """
    evaluation_duration: Count = 10
    """Episodes in each of those evaluations."""
    evaluation_config: dict[str, Any] = Field(default={})
    """Overrides while evaluating, such as `explore`, `env_config` or `max_episode_steps`."""

    store_buffer_in_checkpoints: bool = False
    """Whether checkpoints hold the contents of replay buffers too."""

    def fragment_length(self, num_envs: int) -> int:
        if self.rollout_fragment_length == "auto":
            return math.ceil(self.train_batch_size / (num_envs * max(self.num_workers, 1)))
        return self.rollout_fragment_length


class MinibatchConfig(AlgorithmConfig):
    """For plans that may go over a batch several times."""

    num_sgd_iter: Count = 1
    """Epochs: passes over each training batch."""
    sgd_minibatch_size: Whole = 0
    """The most rows in a minibatch; a pass is cut into near-equal parts. 0 is the whole batch."""


@functools.cache
def joined_config(
    algorithm: type[AlgorithmConfig], policy: type[Settings]
) -> type[AlgorithmConfig]:
    """A config class with the settings of both."""
    if issubclass(algorithm, policy):
        return algorithm
    return type(algorithm.__name__, (policy, algorithm), {"__module__": __name__})
