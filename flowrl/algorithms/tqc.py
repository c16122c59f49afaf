"""Truncated Quantile Critics (Kuznetsov et al. 2020, arXiv 2005.04269)."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

import flowrl as fl
from flowrl.configs import ControlAlgorithmConfig, Count, Whole


class TQCPolicy(fl.SACPolicy):
    """TQC's policy: SAC's actor, with critics that each give quantiles, `[rows, n_quantiles]`."""

    class Config(fl.SACPolicy.Config):
        n_critics: Count = 2
        """The number of critics."""
        n_quantiles: Count = 25
        """Quantiles of the return that each critic gives."""
        top_quantiles_to_drop_per_net: Whole = 2
        """Highest pooled target quantiles dropped, per critic. More is more pessimistic."""

        @model_validator(mode="after")
        def _some_are_kept(self) -> Self:
            if self.top_quantiles_to_drop_per_net >= self.n_quantiles:
                raise ValueError("top_quantiles_to_drop_per_net must be less than n_quantiles.")
            return self

    def make_model(self) -> nn.Module:
        config, spaces = self.config, (self.observation_space, self.action_space)
        sizes = {"num_critics": config.n_critics, "critic_outputs": config.n_quantiles}
        return fl.TwinCritics(*spaces, config.model, outputs_per_action=2, **sizes)

    def quantiles(self, model: nn.Module, obs: Tensor, actions: Tensor) -> Tensor:
        """[rows, critics, quantiles]"""
        each = [critic(obs, actions) for critic in model.get_submodule("critics").children()]
        return torch.stack(each, dim=1).view(len(obs), len(each), -1)

    def q_values(self, model: nn.Module, obs: Tensor, actions: Tensor) -> list[Tensor]:
        return list(self.quantiles(model, obs, actions).mean(2).unbind(1))

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        """The critics' loss: quantile regression on the lowest of all the targets' quantiles."""
        z = self.quantiles(self.model, batch["obs"], batch["actions"])
        rows, critics, count = z.shape
        with torch.no_grad():
            actions, log_probs = self.sample(batch["new_obs"], batch["next_noise"])
            later = self.quantiles(self.target_model, batch["new_obs"], actions).view(rows, -1)
            kept = critics * (count - self.config.top_quantiles_to_drop_per_net)
            later = later.sort(1).values[:, :kept] - self.alpha() * log_probs[:, None]
            goes_on = batch["terminateds"].logical_not()
            discounts = goes_on * batch.get("discounts", self.config.gamma)
            target = batch["rewards"][:, None] + discounts[:, None] * later
        fractions = ((torch.arange(count, device=z.device) + 0.5) / count).repeat(critics)
        losses = quantile_huber(z.view(rows, -1), fractions, target).mean(1)
        q = z.detach().mean((1, 2))
        stats = {"mean_q": q.mean(), "td_error": q - target.mean(1)}
        return (losses * batch.get("weights", 1.0)).mean(), stats

    def actor_loss(self, batch: fl.Tensors) -> fl.Loss:
        """SAC's, but on the mean of all quantiles, as the truncation has made them cautious."""
        actions, log_probs = self.sample(batch["obs"], batch["noise"])
        alpha, entropy = self.alpha(), -log_probs.mean()
        loss = -alpha * entropy - self.quantiles(self.model, batch["obs"], actions).mean()
        stats = {"actor_loss": loss, "alpha": alpha, "entropy": entropy}
        return loss + self.alpha_loss(entropy, actions), stats


def quantile_huber(z: Tensor, fractions: Tensor, targets: Tensor) -> Tensor:
    """For each quantile z, the mean over its row's targets y of |fraction − [y < z]| Huber(y − z).

    Huber(e) is s e − s² / 2, where its slope s is e clamped to ±1. With s held fixed that has the
    right gradient too, and the backward pass is spared the large [rows, quantiles, targets].
    """
    errors = targets[:, None, :] - z.detach()[:, :, None]

    def huber(slopes: Tensor) -> Tensor:
        pulls = (targets[:, None, :] @ slopes.mT).squeeze(1) - z * slopes.sum(2)
        return (pulls - 0.5 * slopes.norm(dim=2).square()) / targets.shape[1]

    return fractions * huber(errors.clamp(0, 1)) + (1 - fractions) * huber(errors.clamp(-1, 0))


class TQC(fl.Algorithm):
    """Off-policy, for bounded continuous actions: SAC with distributional critics.

    Truncated Quantile Critics (Kuznetsov et al. 2020, arXiv 2005.04269). It reports SAC's
    statistics.
    """

    class Config(TQCPolicy.Config, ControlAlgorithmConfig):
        pass

    policy_class = TQCPolicy
    execution_plan = fl.DQN.execution_plan  # Store and replay in turn, then refresh the target.
