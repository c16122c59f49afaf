"""Ape-X: distributed prioritized replay (Horgan et al. 2018, arXiv 1803.00933)."""

import warnings
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

import flowrl as fl
from flowrl.configs import (
    Count,
    ExplorationConfig,
    ExplorationType,
    NumWorkers,
    PrioritizedReplayConfig,
    ReplayAlgorithmConfig,
    Whole,
)


class ApexExplorationConfig(ExplorationConfig):
    type: ExplorationType = "PerWorkerEpsilonGreedy"

    @property
    def is_scheduled(self) -> bool:
        """Whether ε's schedule is other than the default."""
        return self.to_dict() != type(self)(type=self.type).to_dict()


class ApexReplayConfig(PrioritizedReplayConfig):
    capacity: Count = 200_000


class ApexDQNPolicy(fl.DQNPolicy):
    """Ape-X's policy: DQN's model and loss, with three-step returns and an ε for each worker."""

    class Config(fl.DQNPolicy.Config):
        n_step: Count = 3
        exploration_config: ApexExplorationConfig = Field(default_factory=ApexExplorationConfig)


def apex_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    shards = config.num_replay_buffer_shards
    options = {"num_shards": shards, "backend": config.backend}
    actors = [config.make_buffer(workers, fl.ReplayActor, **options) for _ in range(shards)]
    learner = fl.LearnerThread(workers)
    store = (
        fl.ParallelRollouts(workers, mode="raw")
        .for_each(fl.ComputeNStepReturns(workers))
        .for_each(fl.ComputePriorities(workers))
        .gather_async(num_async=2)
        .zip_with_source_actor()
        .for_each(fl.RefreshWorkerWeights(workers, config.max_weight_sync_delay))
        .for_each(config.storer(workers, actors=actors))
    )
    replay = fl.Replay(actors=actors, num_async=2).for_each(fl.Enqueue(learner.inqueue))
    update = fl.Dequeue(learner.outqueue).for_each(fl.UpdatePriorities(actors))
    update = update.for_each(config.target_updater(workers))
    all_three = fl.Concurrently([store, replay, update], mode="async", output_indexes=[2])
    return fl.StandardMetricsReporting(all_three, workers, config)


class ApexDQN(fl.Algorithm):
    """Asynchronous DQN: each worker explores at its own rate, into sharded prioritized replay.

    Ape-X (Horgan et al. 2018, arXiv 1803.00933). Sampling, replay and learning never wait for each
    other. Workers compute each row's first priority with their own weights. It reports `mean_q`.
    """

    class Config(ApexDQNPolicy.Config, ReplayAlgorithmConfig):
        num_workers: NumWorkers = 2
        rollout_fragment_length: Count | Literal["auto"] = 50
        train_batch_size: Count = 256
        replay_buffer_config: ApexReplayConfig = Field(default_factory=ApexReplayConfig)
        num_replay_buffer_shards: Annotated[Count, Field(le=1024)] = 2
        """Replay actors, which share `capacity` and `learning_starts` between them."""
        max_weight_sync_delay: Count = 400
        """Env steps that a worker samples before it gets new weights."""
        target_network_update_freq: Whole = 25_000
        target_network_update_by: Literal["sampled", "trained"] = "trained"

        @model_validator(mode="after")
        def _all_are_used(self) -> Self:
            exploration = self.exploration_config
            if not self.num_workers:
                self.unused_without("num_workers", "above 0", "max_weight_sync_delay")
            elif exploration.type == "PerWorkerEpsilonGreedy" and exploration.is_scheduled:
                message = (
                    "Each of Ape-X's workers keeps an ε of its own, whatever the schedule says. To "
                    "follow the schedule, set exploration_config's type to 'EpsilonGreedy'."
                )
                warnings.warn(message, fl.FlowWarning, stacklevel=2)
            return self

    policy_class = ApexDQNPolicy
    execution_plan = apex_plan
