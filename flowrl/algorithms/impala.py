"""IMPALA (Espeholt et al. 2018, arXiv 1802.01561)."""

import functools
import queue
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

import flowrl as fl
from flowrl.configs import Count, NonNegative, NumWorkers, Positive, Whole


class IMPALAPolicy(fl.A2CPolicy):
    """IMPALA's policy: A2C's model and loss, on the advantages and value targets of V-trace."""

    class Config(fl.A2CPolicy.Config):
        lr: NonNegative = 5e-4
        vtrace_clip_rho_threshold: Positive = 1.0
        """V-trace's ρ̄: the cap on the importance weights in the value targets."""
        vtrace_clip_pg_rho_threshold: Positive = 1.0
        """The cap on the importance weights in the policy gradient."""

    def prepare(self, batch: fl.SampleBatch) -> dict[str, np.ndarray]:
        """V-trace depends on the weights as they now are, so any earlier advantages are ignored."""
        stale = [
            name for name in batch if name.endswith(("advantages", "value_targets", "vf_preds"))
        ]
        if stale:
            batch = fl.SampleBatch(
                {k: v for k, v in batch.items() if k not in (*stale, "rewards_used")}
            )
        return super().prepare(batch)

    def estimator(self, columns: dict[str, np.ndarray]) -> Callable[..., Any]:
        return functools.partial(
            fl.vtrace,
            self.evaluated_logp(columns) - columns["action_logp"],
            rho_bar=self.config.vtrace_clip_rho_threshold,
            pg_rho_bar=self.config.vtrace_clip_pg_rho_threshold,
        )

    def evaluated_logp(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        """The actions' log-probabilities under the policy that V-trace evaluates."""
        columns["target_logp"] = self.log_probs(columns)["action_logp"]
        return columns["target_logp"]


class ActorLearnerConfig(fl.Algorithm.Config):
    """The settings of `actor_learner_plan`."""

    num_workers: NumWorkers = 2
    rollout_fragment_length: Count | Literal["auto"] = 50
    train_batch_size: Count = 500
    broadcast_interval: Count = 1
    """Batches trained between two broadcasts of the weights to all workers."""
    max_requests_in_flight_per_worker: Count = 2
    """Fragments asked of a worker at once. 1 lowers the policy lag; 2 keeps the worker busy."""
    replay_proportion: NonNegative = 0.0
    """Old fragments replayed for each new one. 0 turns replay off."""
    replay_buffer_num_slots: Whole = 100
    """Fragments kept for that replay."""
    min_time_s_per_reporting: NonNegative = 1.0

    @model_validator(mode="after")
    def _all_are_used(self) -> Self:
        if not self.replay_proportion:
            self.unused_without("replay_proportion", "above 0", "replay_buffer_num_slots")
        elif not self.replay_buffer_num_slots:
            raise ValueError("replay_proportion needs replay_buffer_num_slots of at least 1.")
        if not self.num_workers:  # The local worker always acts by the newest weights.
            remote = "broadcast_interval", "max_requests_in_flight_per_worker"
            self.unused_without("num_workers", "above 0", *remote)
        return self


def actor_learner_plan(workers: fl.WorkerSet, config: Any, inqueue: Any) -> fl.LocalIterator[Any]:
    """Workers feed a learner thread through `inqueue`. Gives its `(batch, info)`."""
    passes = config.num_sgd_iter, config.sgd_minibatch_size
    learner = fl.LearnerThread(workers, inqueue, None, *passes)
    in_flight = config.max_requests_in_flight_per_worker if config.num_workers else 1
    rows = fl.ParallelRollouts(workers, mode="async", num_async=in_flight)
    if proportion := config.replay_proportion:
        rows = rows.combine(fl.MixInReplay(config.replay_buffer_num_slots, proportion))
    feed = rows.combine(fl.ConcatBatches(config.train_batch_size)).for_each(fl.Enqueue(inqueue))
    broadcast = fl.BroadcastWeights(workers, config.broadcast_interval)
    learn = fl.Dequeue(learner.outqueue).for_each(broadcast)
    return fl.Concurrently([feed, learn], mode="async", output_indexes=[1])


def impala_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    train = actor_learner_plan(workers, config, queue.Queue(config.learner_queue_size))
    return fl.StandardMetricsReporting(train, workers, config)


class IMPALA(fl.Algorithm):
    """Asynchronous, for any space: workers run ahead, and V-trace corrects for their lag.

    Espeholt et al. 2018, arXiv 1802.01561. It reports `policy_loss`, `vf_loss`, `entropy` and
    `policy_lag`, and counts `num_weight_broadcasts`.
    """

    class Config(IMPALAPolicy.Config, ActorLearnerConfig):
        learner_queue_size: Count = 2
        """Batches that may wait for the learner. A full queue holds the workers back."""

    policy_class = IMPALAPolicy
    execution_plan = impala_plan
