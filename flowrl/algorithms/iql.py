"""Implicit Q-Learning (Kostrikov et al. 2021, arXiv 2110.06169)."""

import functools
import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

import flowrl as fl
from flowrl.configs import NonNegative, Positive, Real, Whole


class IQLPolicy(fl.TwinCriticPolicy):
    """IQL's policy. Its model is SAC's with a `value(obs)`, and actions are scaled to [−1, 1].

    With `A = min Q̄(s, a) − V(s)`, V minimises the expectile loss of A, each critic
    `(Q − r − γ V(s′))²`, and the actor `−exp(beta A) log π(a)`.
    """

    class Config(fl.TwinCriticPolicy.Config):
        lr: NonNegative = 3e-4
        expectile: Annotated[Real, Field(gt=0, lt=1)] = 0.7
        """The expectile of Q that V learns: 0.5 values the data's policy, near 1 its best."""
        beta: NonNegative = 3.0
        """The inverse temperature of the advantage weights. 0 is behaviour cloning."""
        max_weight: Positive = 100.0
        """The cap on a row's exponential advantage weight."""
        random_timesteps: Whole = 0
        """Env steps of random actions at the start. It cannot be set offline."""

    optional_weights = ("value", "actor.log_alpha")
    learns_offline = True

    def make_model(self) -> nn.Module:
        config = self.config.model
        model = fl.TwinCritics(self.observation_space, self.action_space, config, 2)
        model.value = fl.Network(self.observation_space, config, 1, hiddens=config.critic_hiddens)
        return model

    def make_updates(self) -> dict[str, fl.Update]:
        """The paper's three losses share no gradient, so one pass serves them all."""
        model, config = self.model, self.config
        critics = [*model.critics.parameters(), *model.value.parameters()]
        groups = [{"params": list(model.actor.parameters())}, {"params": critics}]
        if config.critic_lr is not None:
            groups[1]["lr"] = config.critic_lr
        optimizer = self.make_optimizer(groups)
        return {
            "loss": fl.Update(self.loss, optimizer, grad_clip=config.grad_clip, clip_apart=critics)
        }

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        config, obs, actions = self.config, batch["obs"], batch["actions"]
        with torch.no_grad():
            least = functools.reduce(torch.minimum, self.q_values(self.target_model, obs, actions))
            discounts = batch["terminateds"].logical_not() * batch.get("discounts", config.gamma)
            target = batch["rewards"] + discounts * self.model.value(batch["new_obs"]).reshape(-1)

        q = torch.stack(self.q_values(self.model, obs, actions))
        critic_loss = (q - target).square().mean()

        advantages = least - self.model.value(obs).reshape(-1)
        sides = (config.expectile - (advantages < 0).float()).abs()
        value_loss = (sides * advantages.square()).mean()

        weights = (config.beta * advantages.detach()).clamp(max=math.log(config.max_weight)).exp()
        actor_loss = -(weights * self.log_prob(obs, actions)).mean()

        stats = {"critic_loss": critic_loss, "value_loss": value_loss, "actor_loss": actor_loss}
        return critic_loss + value_loss + actor_loss, stats | {"mean_q": q[0].mean()}

    def log_prob(self, obs: Tensor, actions: Tensor) -> Tensor:
        """Under a Gaussian around the squashed mean, which has a density on the bounds too."""
        mean, log_std = self.model.actor(obs).chunk(2, dim=1)
        log_std = log_std.clamp(-5, 2)
        z = (actions - mean.tanh()) * (-log_std).exp()
        return (-0.5 * z.square() - log_std - 0.5 * math.log(math.tau)).sum(1)


class IQL(fl.OfflineAlgorithm):
    """Offline, for bounded continuous actions: values only actions that the dataset has.

    Implicit Q-Learning (Kostrikov et al. 2021, arXiv 2110.06169). It reports `value_loss`,
    `critic_loss`, `actor_loss` and `mean_q`.
    """

    class Config(IQLPolicy.Config, fl.OfflineAlgorithm.Config):
        pass

    policy_class = IQLPolicy
