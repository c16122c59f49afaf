"""Parallelised Q-Network (Gallici et al. 2024, arXiv 2407.04811)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor, nn

import flowrl as fl
from flowrl.configs import (
    Activation,
    Count,
    ExplorationConfig,
    Fraction,
    ModelConfig,
    NonNegative,
    Positive,
    Whole,
)


class PQNModelConfig(ModelConfig):
    fcnet_hiddens: list[Count] = Field(default=[120, 84])
    fcnet_activation: Activation = "relu"
    layer_norm: bool = True  # What keeps it stable with no target network.


class PQNExplorationConfig(ExplorationConfig):
    final_epsilon: Fraction = 0.05
    epsilon_timesteps: Whole = 50_000


class PQNPolicy(fl.QPolicy):
    """PQN's policy, which regresses Q on the Q(λ) returns of a fresh batch."""

    class Config(fl.QPolicy.Config):
        lr: NonNegative = 2.5e-4
        optimizer: str | Callable[..., Any] = "radam"
        grad_clip: Positive | None = 10.0
        lambda_: Fraction = 0.65
        """The λ of the Q(λ) returns. 0 is one-step Q-learning."""
        model: PQNModelConfig = Field(default_factory=PQNModelConfig)
        exploration_config: PQNExplorationConfig = Field(default_factory=PQNExplorationConfig)

    def make_model(self) -> nn.Module:
        return fl.QNetwork(self.observation_space, self.action_space, self.config.model)

    def prepare(self, batch: fl.SampleBatch) -> dict[str, np.ndarray]:
        """The targets are computed once, and stay as they are for all passes over the batch."""
        columns = super().prepare(batch)
        later = self.infer(self.best_next_value, columns)
        steps = columns["rewards"], later, columns["terminateds"], batch.trajectory_ends()
        returns = fl.lambda_returns(*steps, gamma=self.config.gamma, lambda_=self.config.lambda_)
        return columns | {"value_targets": returns}

    def best_next_value(self, batch: fl.Tensors) -> Tensor:
        return self.masked(self.apply_model(self.model, batch, "new_obs"), batch["new_obs"]).amax(1)

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        q = self.apply_model(self.model, batch).gather(1, batch["actions"].view(-1, 1)).squeeze(1)
        return (q - batch["value_targets"]).square().mean(), {"mean_q": q.mean()}


def pqn_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    batches = fl.ParallelRollouts(workers).combine(fl.ConcatBatches(config.train_batch_size))
    passes = config.num_sgd_iter, config.sgd_minibatch_size
    train = batches.for_each(fl.TrainOneStep(workers, None, *passes))
    return fl.StandardMetricsReporting(train, workers, config)


class PQN(fl.Algorithm):
    """For Discrete actions: Q-learning on fresh batches, with no replay and no target network.

    Parallelised Q-Network (Gallici et al. 2024, arXiv 2407.04811). It reports `mean_q`.
    """

    class Config(PQNPolicy.Config, fl.Algorithm.Config):
        num_envs_per_worker: Count = 4
        train_batch_size: Count = 512
        num_sgd_iter: Count = 4
        sgd_minibatch_size: Whole = 128
        min_sample_timesteps_per_reporting: Whole = 1000

    policy_class = PQNPolicy
    execution_plan = pqn_plan
