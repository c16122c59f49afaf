"""Proximal Policy Optimization (Schulman et al. 2017, arXiv 1707.06347)."""

from typing import Any, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import nn

import flowrl as fl
from flowrl.configs import Count, Fraction, NonNegative, Positive, PositiveSchedule, Whole


class PPOPolicy(fl.ActorCriticPolicy):
    """PPO's policy: the clipped surrogate, a value loss, an entropy bonus and a KL penalty."""

    class Config(fl.ActorCriticPolicy.Config):
        lr: NonNegative = 3e-4
        adam_epsilon: Positive = 1e-5
        grad_clip: Positive | None = 0.5
        lambda_: Fraction = 0.95
        clip_param: PositiveSchedule = 0.2
        """How far the probability ratio may move from 1."""
        vf_loss_coeff: NonNegative = 0.5
        """The weight of the value loss."""
        value_clip: Positive | None = None
        """How far a value may move from its old prediction, in reward units. None is no limit."""
        entropy_coeff: fl.Schedule = 0.0
        """The weight of the entropy bonus."""
        kl_coeff: NonNegative = 0.0
        """The initial weight of the adaptive KL penalty. 0 leaves the penalty out."""
        kl_target: Positive = 0.01
        """The KL aimed at. The weight grows by 50% above twice this, and halves below half."""
        early_stop_kl: Positive | None = None
        """Training on a batch stops at the first minibatch with a larger KL. None never stops."""

        @model_validator(mode="after")
        def _kl_is_used(self) -> Self:
            if not self.kl_coeff:
                self.unused_without("kl_coeff", "above 0", "kl_target")
            return self

    def make_model(self) -> nn.Module:
        return fl.ActorCritic(self.observation_space, self.action_space, self.config.model)

    def setup(self) -> None:
        start = self.config.kl_coeff
        self.kl_coeff = torch.tensor(start, device=self.device) if start else None

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        config, advantages, targets = self.config, batch["advantages"], batch["value_targets"]
        distribution, values = self.forward(batch)

        log_ratio = distribution.log_prob(batch["actions"]) - batch["action_logp"]
        ratio, clip = log_ratio.exp(), self.current("clip_param")
        # This is min(r A, clamp(r, 1 ± clip) A): nothing is gained by moving r further from 1.
        policy_loss = -(ratio * advantages).clamp(max=advantages + clip * advantages.abs()).mean()

        errors = (values - targets).square()
        if config.value_clip is not None:
            moved = (values - batch["vf_preds"]).clamp(-config.value_clip, config.value_clip)
            errors = torch.maximum(errors, (batch["vf_preds"] + moved - targets).square())
        value_loss = errors.mean()

        entropy = self.entropy(distribution).mean()
        loss = policy_loss + config.vf_loss_coeff * value_loss
        if config.entropy_coeff:
            loss = loss - self.current("entropy_coeff") * entropy

        kl = (ratio - 1 - log_ratio).mean()  # An estimate, from the actions that were taken.
        if config.kl_coeff:
            if "action_dist_inputs" in batch:
                kl = distribution.with_inputs(batch["action_dist_inputs"]).kl(distribution).mean()
            loss = loss + self.kl_coeff * kl

        stats = {"policy_loss": policy_loss, "vf_loss": value_loss, "entropy": entropy, "kl": kl}
        stats["clip_fraction"] = ((ratio - 1).abs() > clip).float().mean()
        if config.early_stop_kl is not None:
            stats["stop_early"] = kl - config.early_stop_kl
        return loss, stats

    def statistics(self, columns: dict[str, np.ndarray]) -> dict[str, float]:
        if "vf_preds" not in columns or not (spread := columns["value_targets"].var()):
            return {"explained_variance": 0.0}
        unexplained = (columns["value_targets"] - columns["vf_preds"]).var()
        return {"explained_variance": float(1 - unexplained / spread)}

    def after_update(self, stats: dict[str, float]) -> None:
        if self.config.kl_coeff and "kl" in stats:
            stats["kl_coeff"] = adapt_kl_coeff(self.kl_coeff, stats["kl"], self.config.kl_target)


def adapt_kl_coeff(coeff: Any, kl: float, target: float) -> float:
    """It rises when an update moved the policy too far, and falls when it hardly did."""
    factor = 1.5 if kl > 2 * target else 0.5 if kl < target / 2 else 1.0
    return coeff.mul_(factor).clamp_(1e-12, 1e12).item()  # No factor brings it back from 0 or inf.


def ppo_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    batches = fl.ParallelRollouts(workers).combine(fl.ConcatBatches(config.train_batch_size))
    if config.reward_scaling:
        batches = batches.for_each(fl.ScaleRewards(workers))
    train = (
        batches.for_each(fl.ComputeAdvantages(workers))
        .for_each(fl.StandardizeFields(["advantages"]))
        .for_each(fl.TrainOneStep(workers, None, config.num_sgd_iter, config.sgd_minibatch_size))
    )
    return fl.StandardMetricsReporting(train, workers, config)


class PPO(fl.Algorithm):
    """On-policy, for any space: several clipped passes over each fresh batch.

    Proximal Policy Optimization (Schulman et al. 2017, arXiv 1707.06347). It reports `policy_loss`,
    `vf_loss`, `entropy`, `kl`, `clip_fraction`, `explained_variance` and `policy_lag`; and
    `kl_coeff` and `stop_early` if their settings are on. Without `kl_coeff`, `kl` is estimated from
    the actions taken.
    """

    class Config(PPOPolicy.Config, fl.Algorithm.Config):
        num_sgd_iter: Count = 10
        sgd_minibatch_size: Whole = 128
        reward_scaling: bool = False
        """Whether to train on rewards divided by the running standard deviation of the return."""

    policy_class = PPOPolicy
    execution_plan = ppo_plan
