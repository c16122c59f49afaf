"""Behaviour cloning, and its weighting by advantages: MARWIL (Wang et al., NeurIPS 2018)."""

import math
from typing import Self

import numpy as np
import torch
from pydantic import model_validator

import flowrl as fl
from flowrl.configs import Fraction, NonNegative, Positive


class BCPolicy(fl.ActorCriticPolicy):
    """The policy of behaviour cloning, whose loss is `−log π(a)`. Its model has no critic."""

    class Config(fl.ActorCriticPolicy.Config):
        lr: NonNegative = 1e-3

    optional_weights = ("critic",)

    def learns_values(self) -> bool:
        return False

    def prepare(self, batch: fl.SampleBatch) -> dict[str, np.ndarray]:
        return self.inputs(batch, log_probs=False)

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        distribution = self.distribution(batch)
        loss = -distribution.log_prob(batch["actions"]).mean()
        return loss, {"policy_loss": loss, "entropy": self.entropy(distribution).mean()}


class MARWILPolicy(BCPolicy):
    """MARWIL's policy, whose loss is `−exp(beta A / c) log π(a) + vf_coeff ½ A²`.

    A is the discounted return less V(s), and c² a moving average of A². Where the record stops
    before the episode terminates, V of the last observation stands for the rest.
    """

    class Config(BCPolicy.Config):
        beta: NonNegative = 1.0
        """The inverse temperature of the advantage weights. 0 is behaviour cloning."""
        vf_coeff: NonNegative = 1.0
        """The weight of the value loss."""
        max_weight: Positive = 20.0
        """The cap on a row's exponential advantage weight."""
        moving_average_sqd_adv_norm_update_rate: Fraction = 0.01
        """The step size of the moving average of squared advantages, which normalises them."""

        @model_validator(mode="after")
        def _advantages_are_used(self) -> Self:
            if not self.beta:
                rate = "moving_average_sqd_adv_norm_update_rate"
                self.unused_without("beta", "above 0", "vf_coeff", "max_weight", rate)
            return self

    def learns_values(self) -> bool:
        return self.config.beta > 0

    def setup(self) -> None:
        self.mean_square = torch.tensor(100.0, device=self.device)  # Of the advantages.

    def prepare(self, batch: fl.SampleBatch) -> dict[str, np.ndarray]:
        """A dataset's shuffled rows come with their returns. Rows that are in order need not."""
        if self.learns_values() and "value_targets" not in batch:
            batch = self.with_advantages(batch)
        return super().prepare(batch)

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        if not self.learns_values():
            return super().loss(batch)
        config, (distribution, values) = self.config, self.forward(batch)
        advantages = batch["value_targets"] - values
        exponents = config.beta * advantages.detach() / (self.mean_square.sqrt() + 1e-8)
        weights = exponents.clamp(max=math.log(config.max_weight)).exp()
        policy_loss = -(weights * distribution.log_prob(batch["actions"])).mean()
        value_loss = 0.5 * advantages.square().mean()
        stats = {"policy_loss": policy_loss, "vf_loss": value_loss}
        stats["entropy"] = self.entropy(distribution).mean()
        return policy_loss + config.vf_coeff * value_loss, stats

    def after_update(self, stats: dict[str, float]) -> None:
        if "vf_loss" in stats:  # A plain mean at first, so that the start leaves no trace.
            rate = self.config.moving_average_sqd_adv_norm_update_rate
            rate = max(rate, 1 / (self.num_updates + 1))
            self.mean_square.mul_(1 - rate).add_(rate * 2 * stats["vf_loss"])


class BC(fl.OfflineAlgorithm):
    """Offline, for any space: imitates the dataset's actions.

    Behaviour cloning. It reports `policy_loss` and `entropy`. `gamma` only goes to `go_online`.
    """

    class Config(BCPolicy.Config, fl.OfflineAlgorithm.Config):
        pass

    policy_class = BCPolicy


class MARWIL(fl.OfflineAlgorithm):
    """Offline, for any space: imitates most those actions that did better than expected.

    Wang et al., NeurIPS 2018. It reports `policy_loss`, `vf_loss` and `entropy`. The columns
    `eps_id` and `t` let it follow an episode from one file to the next. It refuses n-step rows.
    """

    class Config(MARWILPolicy.Config, fl.OfflineAlgorithm.Config):
        pass

    policy_class = MARWILPolicy
