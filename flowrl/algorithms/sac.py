"""Soft Actor-Critic (Haarnoja et al. 2018, arXiv 1812.05905)."""

import math
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

import flowrl as fl
from flowrl.configs import ControlAlgorithmConfig, NonNegative, Positive, Real


class SACPolicy(fl.TwinCriticPolicy):
    """SAC's policy: a tanh-squashed Gaussian actor, two critics and a learned temperature α.

    Actions are scaled to [−1, 1] here. A batch has standard normal `noise` and `next_noise`.
    """

    class Config(fl.TwinCriticPolicy.Config):
        lr: NonNegative = 3e-4
        fixed_alpha: NonNegative | None = None
        """A constant temperature α, the weight of the entropy. None learns it."""
        initial_alpha: Positive = 1.0
        """The initial value of the learned temperature."""
        target_entropy: Real | Literal["auto"] = "auto"
        """The entropy that α is tuned for. "auto" is minus the number of action dimensions."""

        @model_validator(mode="after")
        def _alpha_is_learned(self) -> Self:
            if self.fixed_alpha is not None:
                self.unused_without("fixed_alpha", "None", "initial_alpha", "target_entropy")
            return self

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return fl.TwinCritics(*spaces, self.config.model, outputs_per_action=2)

    def setup(self) -> None:
        # Part of the actor, so that one update moves both.
        start = torch.tensor(math.log(self.config.initial_alpha), device=self.device)
        self.model.actor.log_alpha = nn.Parameter(start)

    def make_updates(self) -> dict[str, fl.Update]:
        config = self.config
        critics = self.make_optimizer(self.model.critics.parameters(), config.critic_lr)
        actor = self.make_optimizer(self.model.actor.parameters())
        return {
            "critic": fl.Update(self.loss, critics, grad_clip=config.grad_clip),
            "actor": fl.Update(self.actor_loss, actor, grad_clip=config.grad_clip),
        }

    def sample(self, obs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action for each row, tanh(u) for a Gaussian u, and its log-probability.

        Args:
            obs: The observations.
            noise: Standard normal numbers, in the actions' shape.
        """
        mean, log_std = self.model.actor(obs).chunk(2, dim=1)
        log_std = log_std.clamp(-20, 2)
        u = mean + log_std.exp() * noise
        gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(math.tau)
        squashing = 2 * (math.log(2) - u - functional.softplus(-2 * u))  # log(1 − tanh²u), finite.
        return u.tanh(), (gaussian - squashing).sum(1)

    def alpha(self) -> Tensor:
        """The temperature now, with no gradient."""
        if self.config.fixed_alpha is not None:
            return self.current("fixed_alpha")
        return self.model.actor.log_alpha.detach().exp()

    def min_q(self, model: nn.Module, obs: Tensor, actions: Tensor) -> Tensor:
        least, *others = self.q_values(model, obs, actions)
        for q in others:
            least = torch.minimum(least, q)
        return least

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        """The critics' loss."""
        with torch.no_grad():
            actions, log_probs = self.sample(batch["new_obs"], batch["next_noise"])
            later = (
                self.min_q(self.target_model, batch["new_obs"], actions) - self.alpha() * log_probs
            )
            goes_on = batch["terminateds"].logical_not()
            target = batch["rewards"] + goes_on * batch.get("discounts", self.config.gamma) * later
        q = torch.stack(self.q_values(self.model, batch["obs"], batch["actions"]))
        losses = 0.5 * (q - target).square().sum(0) * batch.get("weights", 1.0)
        return losses.mean(), {"mean_q": q[0].mean(), "td_error": (q - target).abs().mean(0)}

    def actor_loss(self, batch: fl.Tensors) -> fl.Loss:
        """The actor's loss, `α log π(a) − min Q(s, a)`, plus the temperature's.

        Args:
            batch: The minibatch.
        """
        actions, log_probs = self.sample(batch["obs"], batch["noise"])
        alpha, entropy = self.alpha(), -log_probs.mean()
        loss = -alpha * entropy - self.min_q(self.model, batch["obs"], actions).mean()
        stats = {"actor_loss": loss, "alpha": alpha, "entropy": entropy}
        return loss + self.alpha_loss(entropy, actions), stats

    def alpha_loss(self, entropy: Tensor, actions: Tensor) -> Tensor | float:
        if self.config.fixed_alpha is not None:
            return 0.0
        wanted = self.config.target_entropy
        wanted = -actions.shape[1] if wanted == "auto" else wanted
        return self.model.actor.log_alpha * (entropy.detach() - wanted)


class SAC(fl.Algorithm):
    """Off-policy, for bounded continuous actions: maximises return plus entropy.

    Soft Actor-Critic (Haarnoja et al. 2018, arXiv 1812.05905). It reports `mean_q`, `critic_loss`,
    `actor_loss`, `alpha` and `entropy`.
    """

    class Config(SACPolicy.Config, ControlAlgorithmConfig):
        pass

    policy_class = SACPolicy
    execution_plan = fl.DQN.execution_plan  # Store and replay in turn, then refresh the target.
