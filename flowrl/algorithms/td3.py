"""Twin Delayed DDPG (Fujimoto et al. 2018, arXiv 1802.09477)."""

import functools

import torch
from torch import nn

import flowrl as fl
from flowrl.configs import ControlAlgorithmConfig, Count, NonNegative


class TD3Policy(fl.TwinCriticPolicy):
    """TD3's policy: a deterministic actor, two critics, and noise on the target's actions.

    Actions are scaled to [−1, 1] here. A batch has standard normal `next_noise`.
    """

    class Config(fl.TwinCriticPolicy.Config):
        lr: NonNegative = 1e-3
        policy_delay: Count = 2
        """Critic updates for each update of the actor and the target networks."""
        exploration_noise: NonNegative = 0.1
        """The standard deviation of the noise on actions taken, in half-widths of the space."""
        target_noise: NonNegative = 0.2
        """The standard deviation of the noise on target actions, in half-widths of the space."""
        target_noise_clip: NonNegative = 0.5
        """The limit on the noise on target actions, in half-widths of the space."""

    acting_settings = ("exploration_noise",)

    def make_model(self) -> nn.Module:
        return fl.TwinCritics(self.observation_space, self.action_space, self.config.model)

    def make_updates(self) -> dict[str, fl.Update]:
        config, clip = self.config, self.config.grad_clip
        critics = self.make_optimizer(self.model.critics.parameters(), config.critic_lr)
        actor = self.make_optimizer(self.model.actor.parameters())
        return {
            "critic": fl.Update(self.loss, critics, grad_clip=clip),
            "actor": fl.Update(self.actor_loss, actor, grad_clip=clip, every=config.policy_delay),
        }

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        """The critics' loss."""
        config, new_obs = self.config, batch["new_obs"]
        with torch.no_grad():
            limit = config.target_noise_clip
            smoothing = (config.target_noise * batch["next_noise"]).clamp(-limit, limit)
            actions = (self.target_model.actor(new_obs).tanh() + smoothing).clamp(-1, 1)
            later = functools.reduce(
                torch.minimum, self.q_values(self.target_model, new_obs, actions)
            )
            discounts = batch["terminateds"].logical_not() * batch.get("discounts", config.gamma)
        q = torch.stack(self.q_values(self.model, batch["obs"], batch["actions"]))
        errors = q - (batch["rewards"] + discounts * later)
        losses = 0.5 * errors.square().sum(0) * batch.get("weights", 1.0)
        return losses.mean(), {"mean_q": q[0].mean(), "td_error": errors.abs().mean(0)}

    def actor_loss(self, batch: fl.Tensors) -> fl.Loss:
        """The actor's loss, `−Q₁(s, π(s))`.

        Args:
            batch: The minibatch.
        """
        actions = self.model.actor(batch["obs"]).tanh()
        return -self.model.critics[0](batch["obs"], actions).mean()

    def after_update(self, stats: dict[str, float]) -> None:
        stats.setdefault("actor_loss", 0.0)  # Until the actor's first update.

    def update_target(self) -> None:
        """The targets are as delayed as the actor: they move only if it has moved."""
        delay = self.config.policy_delay
        if self.num_updates // delay > self.updates_at_target_update // delay:
            super().update_target()


class TD3(fl.Algorithm):
    """Off-policy, for bounded continuous actions: a deterministic actor and two critics.

    Twin Delayed DDPG (Fujimoto et al. 2018, arXiv 1802.09477). It reports `mean_q`, `critic_loss`
    and `actor_loss`.
    """

    class Config(TD3Policy.Config, ControlAlgorithmConfig):
        pass

    policy_class = TD3Policy
    execution_plan = fl.DQN.execution_plan  # Store and replay in turn, then refresh the target.
