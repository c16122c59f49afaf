"""Asynchronous PPO, or IMPACT (Luo et al. 2019, arXiv 1912.00167)."""

import math
from typing import Any, Self

import numpy as np
import torch
from pydantic import model_validator

import flowrl as fl
from flowrl.algorithms.impala import ActorLearnerConfig, actor_learner_plan
from flowrl.algorithms.ppo import adapt_kl_coeff
from flowrl.configs import Count, Fraction, Positive, PositiveSchedule


class APPOPolicy(fl.IMPALAPolicy):
    """APPO's policy: V-trace evaluates the target network, and clipping keeps the policy near it.

    The surrogate is PPO's, on the ratio `π / max(π̄, μ / ρ)` for the target network π̄ and the
    behaviour policy μ. Each policy has its own target network and KL coefficient.
    """

    class Config(fl.IMPALAPolicy.Config):
        clip_param: PositiveSchedule = 0.4
        """How far the probability ratio may move from 1."""
        target_worker_clipping: Positive = 2.0
        """ρ, which caps the ratio at this many times the ratio to the behaviour policy."""
        tau: Fraction = 1.0
        """How far a target update moves the target network toward the model. 1 copies it."""
        use_kl_loss: bool = False
        """Whether to add an adaptive penalty on the KL divergence from the target network."""
        kl_coeff: Positive = 1.0
        """The initial weight of the KL penalty."""
        kl_target: Positive = 0.01
        """The KL aimed at. The weight grows by 50% above twice this, and halves below half."""

        @model_validator(mode="after")
        def _kl_is_used(self) -> Self:
            if not self.use_kl_loss:
                self.unused_without("use_kl_loss", "True", "kl_coeff", "kl_target")
            return self

    has_target = True

    def setup(self) -> None:
        start = self.config.kl_coeff
        self.kl_coeff = torch.tensor(start, device=self.device) if self.config.use_kl_loss else None

    def evaluated_logp(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        for name, column in self.log_probs(columns, self.target_model).items():
            columns[name.replace("action", "target")] = column
        return columns["target_logp"]

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        config, advantages = self.config, batch["advantages"]
        distribution, values = self.forward(batch)

        log_prob = distribution.log_prob(batch["actions"])
        worker_floor = batch["action_logp"] - math.log(config.target_worker_clipping)
        ratio = (log_prob - torch.maximum(batch["target_logp"], worker_floor)).exp()
        best = advantages + self.current("clip_param") * advantages.abs()
        policy_loss = -(ratio * advantages).clamp(max=best).mean()
        value_loss = 0.5 * (values - batch["value_targets"]).square().mean()

        entropy = self.entropy(distribution).mean()
        loss = policy_loss + config.vf_loss_coeff * value_loss
        if config.entropy_coeff:
            loss = loss - self.current("entropy_coeff") * entropy

        if "target_dist_inputs" in batch:
            kl = distribution.with_inputs(batch["target_dist_inputs"]).kl(distribution).mean()
        else:  # An estimate, from the actions that were taken.
            log_ratio = log_prob - batch["target_logp"]
            kl = (log_ratio.exp() - 1 - log_ratio).mean()
        if config.use_kl_loss:
            loss = loss + self.kl_coeff * kl
        return loss, {
            "policy_loss": policy_loss,
            "vf_loss": value_loss,
            "entropy": entropy,
            "kl": kl,
        }

    def after_update(self, stats: dict[str, float]) -> None:
        if self.config.use_kl_loss and "kl" in stats:
            stats["kl_coeff"] = adapt_kl_coeff(self.kl_coeff, stats["kl"], self.config.kl_target)


def appo_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    n, k = config.circular_buffer_num_batches, config.circular_buffer_iterations_per_batch
    interval = math.ceil(config.target_network_update_freq * n * k * config.train_batch_size)
    train = actor_learner_plan(workers, config, fl.CircularBuffer(n, k))
    train = train.for_each(fl.UpdateTargetNetwork(workers, interval, per_policy=True))
    return fl.StandardMetricsReporting(train, workers, config)


class APPO(fl.Algorithm):
    """IMPALA with PPO's clipping, a target network, and each batch used several times.

    IMPACT (Luo et al. 2019, arXiv 1912.00167). Beside IMPALA's statistics it reports `kl`, and
    `kl_coeff` with `use_kl_loss`. It counts `num_target_updates`, `num_steps_dropped` (evicted with
    a use left) and `num_steps_dropped_untrained`, and has the timers `circular_buffer_add` and
    `circular_buffer_sample`.
    """

    class Config(APPOPolicy.Config, ActorLearnerConfig):
        circular_buffer_num_batches: Count = 8
        """Batches in the circular buffer. A new one evicts the oldest."""
        circular_buffer_iterations_per_batch: Count = 2
        """How many times each batch may be drawn for training."""
        target_network_update_freq: Positive = 2
        """Time between target updates, in rounds of every use of every batch in the buffer."""

    policy_class = APPOPolicy
    execution_plan = appo_plan
