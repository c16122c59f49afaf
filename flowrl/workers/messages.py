"""What the driver tells a worker, and what the worker reports back."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flowrl.acting.behavior import Behavior
from flowrl.envs.global_state import StateSource
from flowrl.envs.maker import EnvMaker
from flowrl.envs.normalizers import Statistics
from flowrl.maths.moments import RunningMoments
from flowrl.runtime.generators import seeded_generators
from flowrl.runtime.seeds import MAKING_STREAM, derived_seed
from flowrl.workers.episodes import EpisodeStats

if TYPE_CHECKING:
    from flowrl.policies.policy import Policy
    from flowrl.policies.policy_map import PolicyMap


@dataclass(frozen=True)
class WorkerSpec:
    """What all the workers of a set have in common."""

    env: EnvMaker
    seed: int
    num_workers: int
    num_envs: int
    batch_mode: str
    restart_failed_envs: bool
    callbacks: Any
    rollout_fragment_length: int = 1  # Settled once the number of envs is known.
    explore: bool = True
    info_columns: tuple[str, ...] = ()
    info_metrics: tuple[str, ...] = ()
    env_state: StateSource = False  # "auto" is settled once there is an env.
    warns_of_masks: bool = False  # Of one in the info that the policy does not get.

    def make_envs(self, worker_index: int) -> Any:
        """A worker's group of envs. What their constructors draw repeats under the seed."""
        with seeded_generators(derived_seed(self.seed, MAKING_STREAM, worker_index)):
            return self.env.make_group(
                self.num_envs,
                worker_index,
                self.num_workers,
                self.restart_failed_envs,
                bool(self.env_state),
            )


@dataclass(frozen=True)
class WorkerState:
    """Who plays, and under which conditions. It may change while training."""

    behaviors: Mapping[str, Behavior]  # Each worker gets its own.
    recipes: Mapping[str, Callable[[], "Policy"] | bytes]  # Pickled, where they need torch.
    policies_to_train: list[str]
    policy_mapping_fn: Callable[..., str] | None
    env_parameters: Mapping[str, Any]
    env_version: int


def worker_state_of(
    policy_map: "PolicyMap", *, pickled: bool = False, acting: Mapping[str, Any] | None = None
) -> WorkerState:
    """The state for one worker. `acting` overrides the settings of its behaviours."""
    return WorkerState(
        policy_map.behaviors(acting),
        policy_map.recipes(pickled),
        list(policy_map.to_train),
        policy_map.mapping,
        copy.deepcopy(policy_map.env_parameters),
        policy_map.env_version,
    )


class Report:
    """What a worker did since its last reply."""

    steps = env_restarts = 0
    sampling_time = acting_time = 0.0

    def __init__(self, worker_index: int = 0) -> None:
        self.worker_index = worker_index
        self.episodes: list[EpisodeStats] = []
        self.warnings: list[str] = []  # For the driver to give, once for all workers.
        self.env_statistics: dict[int, Statistics] = {}  # Of normalizing wrappers, by worker.
        self.observed: dict[str, RunningMoments] = {}
