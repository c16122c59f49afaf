"""Conservative Q-Learning, in its variant CQL(H) (Kumar et al. 2020, arXiv 2006.04779)."""

import math

import numpy as np
import torch
from gymnasium import Space, spaces
from pydantic import Field
from torch import Tensor

import flowrl as fl
from flowrl.configs import Count, ExplorationConfig, Fraction, NonNegative, Whole


class CQLPolicy(fl.SACPolicy):
    """CQL's policy: SAC's, whose critics also lower the values of actions that the dataset lacks.

    The penalty is `log ∫ exp Q(s, ·) − Q(s, a)`, with a fixed weight: there is no Lagrange variant.
    """

    class Config(fl.SACPolicy.Config):
        min_q_weight: NonNegative = 5.0
        """The weight of the conservative penalty. The larger, the closer to behaviour cloning."""
        num_actions: Count = 10
        """Actions per row drawn from the policy, and as many uniformly, to estimate the penalty."""
        random_timesteps: Whole = 0
        """Env steps of random actions at the start. It cannot be set offline."""

    learns_offline = True

    @classmethod
    def for_spaces(cls, observation_space: Space, action_space: Space) -> type[fl.Policy]:
        is_discrete = isinstance(action_space, spaces.Discrete)
        return DiscreteCQLPolicy if is_discrete and cls is CQLPolicy else cls

    def prepare(self, batch: fl.SampleBatch) -> dict[str, np.ndarray]:
        columns = super().prepare(batch)
        shape = batch.count, self.config.num_actions, self.actions.num_continuous
        columns["uniform_actions"] = 2 * self.rng.random(shape, np.float32) - 1
        columns["action_noise"] = self.rng.standard_normal(shape, np.float32)
        return columns

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        """The critics' loss."""
        config, obs, new_obs = self.config, batch["obs"], batch["new_obs"]
        with torch.no_grad():
            next_actions, _ = self.sample(new_obs, batch["next_noise"])
            discounts = batch["terminateds"].logical_not() * batch.get("discounts", config.gamma)
            later = self.min_q(self.target_model, new_obs, next_actions)
            target = batch["rewards"] + discounts * later
            drawn, log_densities = self.proposals(batch)
            actions = torch.cat([batch["actions"][:, None], drawn], dim=1)
            repeated = obs[:, None].expand(-1, actions.shape[1], *obs.shape[1:]).flatten(0, 1)
        values = torch.stack(self.q_values(self.model, repeated, actions.flatten(0, 1)))
        values = values.view(len(values), *actions.shape[:2])
        q, others = values[:, :, 0], values[:, :, 1:]
        # log ∫ exp Q(s, a) da, by importance sampling (the paper's appendix F).
        soft_maximum = (others - log_densities).logsumexp(2) - math.log(drawn.shape[1])
        gap = (soft_maximum - q).mean(1).sum()
        td_loss = 0.5 * (q - target).square().mean(1).sum()
        stats = {"td_loss": td_loss, "cql_loss": gap, "mean_q": q[0].mean()}
        return td_loss + config.min_q_weight * gap, stats

    def proposals(self, batch: fl.Tensors) -> tuple[Tensor, Tensor]:
        """Uniform actions and the policy's, [rows, 2 × num_actions, size], and their densities."""
        uniform, noise = batch["uniform_actions"], batch["action_noise"]
        mean, log_std = self.model.actor(batch["obs"])[:, None].chunk(2, dim=2)
        log_std = log_std.clamp(-20, 2)
        u = mean + log_std.exp() * noise
        # log(1 − tanh²u), in a form that stays finite.
        squashing = 2 * (math.log(2) - u.abs() - (1 + (-2 * u.abs()).exp()).log())
        own = (-0.5 * noise.square() - log_std - 0.5 * math.log(math.tau) - squashing).sum(2)
        flat = torch.zeros_like(own) - uniform.shape[2] * math.log(2)
        return torch.cat([uniform, u.tanh()], dim=1), torch.cat([flat, own], dim=1)


class DiscreteCQLPolicy(fl.QPolicy):
    """CQL's policy for Discrete actions: double Q-learning on DQN's model, with an exact penalty.

    `CQL` picks it by itself. Pass it as `policy=` to set `dueling` too.
    """

    class Config(fl.QPolicy.Config):
        lr: NonNegative = 3e-4
        tau: Fraction = 0.005
        """How far a target update moves the target network toward the model. 1 copies it."""
        min_q_weight: NonNegative = 5.0
        """The weight of the conservative penalty. The larger, the closer to behaviour cloning."""
        dueling: bool = True
        """Whether the output layer gives a state value and zero-mean advantages."""
        exploration_config: ExplorationConfig = Field(
            default_factory=lambda: ExplorationConfig(epsilon_timesteps=0)
        )

    has_target = True

    def make_model(self) -> torch.nn.Module:
        spaces, config = (self.observation_space, self.action_space), self.config
        return fl.QNetwork(*spaces, config.model, dueling=config.dueling)

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        config, obs, new_obs = self.config, batch["obs"], batch["new_obs"]
        with torch.no_grad():
            best = self.masked(self.model(new_obs), new_obs).argmax(1, keepdim=True)
            later = self.target_model(new_obs).gather(1, best).squeeze(1)
            discounts = batch["terminateds"].logical_not() * batch.get("discounts", config.gamma)
        values = self.model(obs)
        q = values.gather(1, batch["actions"].view(-1, 1)).squeeze(1)
        gap = (self.masked(values, obs).logsumexp(1) - q).mean()
        td_loss = 0.5 * (q - batch["rewards"] - discounts * later).square().mean()
        stats = {"td_loss": td_loss, "cql_loss": gap, "mean_q": q.mean()}
        return td_loss + config.min_q_weight * gap, stats


class CQL(fl.OfflineAlgorithm):
    """Offline, for Discrete or bounded continuous actions: distrusts those the dataset lacks.

    Conservative Q-Learning (Kumar et al. 2020, arXiv 2006.04779). It reports `td_loss`, `cql_loss`
    and `mean_q`, and for continuous actions SAC's statistics too.
    """

    class Config(CQLPolicy.Config, fl.OfflineAlgorithm.Config):
        min_sample_timesteps_per_reporting: Whole = 5120

    policy_class = CQLPolicy
