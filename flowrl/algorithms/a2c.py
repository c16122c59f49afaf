"""Advantage actor-critic, synchronous and asynchronous (Mnih et al. 2016, arXiv 1602.01783)."""

import math
from typing import Any, Literal, Self

from pydantic import model_validator
from torch import nn

import flowrl as fl
from flowrl.configs import AlgorithmConfig, Count, NonNegative, NumWorkers, Positive, Whole


class A2CPolicy(fl.ActorCriticPolicy):
    """A2C's policy, whose loss is `−log π A + vf_loss_coeff ½ (V − v)² − entropy_coeff H`."""

    class Config(fl.ActorCriticPolicy.Config):
        lr: NonNegative = 7e-4
        grad_clip: Positive | None = 40.0
        vf_loss_coeff: NonNegative = 0.5
        """The weight of the value loss."""
        entropy_coeff: fl.Schedule = 0.01
        """The weight of the entropy bonus."""

    def make_model(self) -> nn.Module:
        return fl.ActorCritic(self.observation_space, self.action_space, self.config.model)

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        distribution, values = self.forward(batch)
        policy_loss = -(distribution.log_prob(batch["actions"]) * batch["advantages"]).mean()
        value_loss = 0.5 * (values - batch["value_targets"]).square().mean()
        entropy = self.entropy(distribution).mean()
        loss = policy_loss + self.config.vf_loss_coeff * value_loss
        if self.config.entropy_coeff:
            loss = loss - self.current("entropy_coeff") * entropy
        return loss, {"policy_loss": policy_loss, "vf_loss": value_loss, "entropy": entropy}


class A3CPolicy(A2CPolicy):
    """A3C's policy, which has A2C's model and loss. Only the plan differs."""


def a2c_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    size = config.microbatch_size or config.train_batch_size
    batches = fl.ParallelRollouts(workers).combine(fl.ConcatBatches(size))
    if config.get("reward_scaling"):
        batches = batches.for_each(fl.ScaleRewards(workers))
    batches = batches.for_each(fl.ComputeAdvantages(workers))
    if not config.microbatch_size:
        train = batches.for_each(fl.TrainOneStep(workers))
        return fl.StandardMetricsReporting(train, workers, config)
    rounds_per_microbatch = math.ceil(size / workers.steps_per_round)
    count = math.ceil(config.train_batch_size / (rounds_per_microbatch * workers.steps_per_round))
    applied = (
        batches.for_each(fl.ComputeGradients(workers))
        .batch(count)
        .for_each(fl.AverageGradients())
        .for_each(fl.ApplyGradients(workers))
    )
    return fl.StandardMetricsReporting(applied, workers, config)


def a3c_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    gradients = fl.AsyncGradients(workers, config.train_batch_size)
    train = gradients.for_each(fl.ApplyGradients(workers, update_all=False))
    return fl.StandardMetricsReporting(train, workers, config)


class A2C(fl.Algorithm):
    """On-policy, for any space: one gradient step on each fresh batch.

    Mnih et al. 2016, arXiv 1602.01783. It reports `policy_loss`, `vf_loss` and `entropy`.
    """

    class Config(A2CPolicy.Config, AlgorithmConfig):
        train_batch_size: Count = 200
        microbatch_size: Count | None = None
        """Env steps per gradient, averaged over a batch to save memory. None is the whole batch."""
        reward_scaling: bool = False
        """Whether rewards are divided by the running standard deviation of the return."""
        min_sample_timesteps_per_reporting: Whole = 1000

        def fragment_length(self, num_envs: int) -> int:
            if self.microbatch_size and self.rollout_fragment_length == "auto":
                return math.ceil(self.microbatch_size / (num_envs * max(self.num_workers, 1)))
            return super().fragment_length(num_envs)

        @model_validator(mode="after")
        def _microbatches_fit(self) -> Self:
            if self.microbatch_size and self.microbatch_size > self.train_batch_size:
                raise ValueError("microbatch_size cannot be larger than train_batch_size.")
            if self.microbatch_size and self.num_learners > 1:
                raise ValueError("Micro-batches are computed by one learner: set num_learners=1.")
            return self

    policy_class = A2CPolicy
    execution_plan = a2c_plan


class A3C(fl.Algorithm):
    """A2C with the gradients computed on the workers, and applied as they come.

    Only the worker that sent a gradient gets the new weights. Each worker imports torch.
    """

    class Config(A3CPolicy.Config, AlgorithmConfig):
        num_workers: NumWorkers = 2
        train_batch_size: Count = 1
        """The fewest env steps behind a worker's gradient. 1 means one fragment."""
        rollout_fragment_length: Count | Literal["auto"] = 20
        min_sample_timesteps_per_reporting: Whole = 1000

        @model_validator(mode="after")
        def _learns_on_workers(self) -> Self:
            if self.num_learners > 1:
                raise ValueError(
                    "A3C's gradients come from its workers: raise num_workers instead."
                )
            return self

    policy_class = A3CPolicy
    execution_plan = a3c_plan
