"""QMIX (Rashid et al. 2018, arXiv 1803.11485), and VDN (Sunehag et al. 2017, arXiv 1706.05296)."""

import math
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

import flowrl as fl
from flowrl.configs import (
    Count,
    ExplorationConfig,
    Fraction,
    ModelConfig,
    Positive,
    PrioritizedAlgorithmConfig,
    PrioritizedReplayConfig,
    StateSource,
    Whole,
)


class Mixer(nn.Module):
    """The team's value from its agents' values. Hypernetworks make the weights from the state, and
    none is negative, so the team does best when each agent does what is best by its own values.
    """

    def __init__(self, state_size: int, num_agents: int, embed: int, hypernet_embed: int) -> None:
        super().__init__()
        self.first_weights = hypernetwork(state_size, hypernet_embed, num_agents * embed)
        self.first_bias = nn.Linear(state_size, embed)
        self.second_weights = hypernetwork(state_size, hypernet_embed, embed)
        self.second_bias = hypernetwork(state_size, embed, 1)
        for layer in (self.first_bias, self.second_bias[-1]):  # Or noise drowns small rewards.
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        state = state.reshape(values.shape[0], -1).to(values.dtype)
        weights = self.first_weights(state).abs().view(*values.shape, -1)
        hidden = functional.elu((values[:, :, None] * weights).sum(1) + self.first_bias(state))
        return (hidden * self.second_weights(state).abs()).sum(1) + self.second_bias(state)[:, 0]


def hypernetwork(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class QMIXModelConfig(ModelConfig):
    fcnet_hiddens: list[Count] = Field(default=[64, 64])


class QMIXExplorationConfig(ExplorationConfig):
    final_epsilon: Fraction = 0.05
    epsilon_timesteps: Whole = 50_000


class QMIXPolicy(fl.QPolicy):
    """QMIX's and VDN's policy: one agent's Q-network, and for QMIX a mixer as `model.mixer`.

    The loss is the mean squared TD error of the team's value, in which an absent agent counts as 0.
    """

    class Config(fl.QPolicy.Config):
        mixer: Literal["qmix", "vdn"] = "qmix"
        """How the agents' Q-values combine: by a monotonic network ("qmix") or a sum ("vdn")."""
        mixing_embed_dim: Count = 32
        """The width of the mixer's hidden layer."""
        hypernet_embed: Count = 64
        """The width of the hypernetworks that make the mixer's weights from the state."""
        double_q: bool = True
        """Whether the online network picks the next actions that the target network values."""
        n_step: Count = 1
        """Steps of rewards in each return. Shorter fragments are lengthened to this."""
        grad_clip: Positive | None = 10.0
        model: QMIXModelConfig = Field(default_factory=QMIXModelConfig)
        exploration_config: QMIXExplorationConfig = Field(default_factory=QMIXExplorationConfig)

        @model_validator(mode="after")
        def _sizes_are_used(self) -> Self:
            if self.mixer == "vdn":
                self.unused_without("mixer", "'qmix'", "mixing_embed_dim", "hypernet_embed")
            return self

    has_target = needs_env_state = needs_joint_batches = True

    def setup(self) -> None:
        config = self.config
        if config.mixer == "qmix":
            sizes = config.mixing_embed_dim, config.hypernet_embed
            state_size = math.prod(self.state_space.shape)
            self.add_learning_part("mixer", Mixer(state_size, self.num_agents, *sizes))

    def team_value(
        self, model: Any, q: Tensor, actions: Tensor, alive: Tensor, state: Tensor
    ) -> Tensor:
        """From `q` [steps, agents, actions]. An agent that is absent adds nothing."""
        values = q.gather(2, actions[:, :, None])[:, :, 0] * alive
        return model.mixer(values, state) if hasattr(model, "mixer") else values.sum(1)

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        q = self.apply_model(self.model, batch)
        value = self.team_value(self.model, q, batch["actions"], batch["alive"], batch["env_state"])
        with torch.no_grad():
            later = online = self.apply_model(self.target_model, batch, "new_obs")
            if self.config.double_q:
                online = self.apply_model(self.model, batch, "new_obs")
            best = self.masked(online, batch["new_obs"]).argmax(2)
            then = batch["new_alive"], batch["new_env_state"]
            later = self.team_value(self.target_model, later, best, *then)
            goes_on = batch["terminateds"].logical_not()
            target = batch["rewards"] + goes_on * batch.get("discounts", self.config.gamma) * later
        errors = value - target
        losses = errors.square() * batch["weights"] if "weights" in batch else errors.square()
        return losses.mean(), {"mean_q": value.detach().mean(), "td_error": errors.detach()}


def qmix_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    buffer, steps = config.make_buffer(workers), workers.steps_per_round
    store = (
        fl.ParallelRollouts(workers)
        .combine(fl.JoinAgents(workers))
        .for_each(fl.ComputeNStepReturns(workers))
        .for_each(config.storer(workers, local_buffer=buffer))
        .combine(fl.PaceBySteps(steps))
    )
    train = (
        fl.Replay(local_buffer=buffer)
        .for_each(fl.TrainOneStep(workers))
        .for_each(fl.UpdatePriorities(buffer))
        .for_each(config.target_updater(workers))
    )
    weights = [1, config.updates_per(steps)]
    both = fl.Concurrently([store, train], output_indexes=[1], round_robin_weights=weights)
    return fl.StandardMetricsReporting(both, workers, config)


class QMIXReplayConfig(PrioritizedReplayConfig):
    learning_starts: Whole = 500
    prioritized_replay: bool = False


class QMIX(fl.Algorithm):
    """Off-policy, for cooperating agents with Discrete actions: their Q-values mix into one.

    Rashid et al. 2018, arXiv 1803.11485; with `mixer="vdn"`, Sunehag et al. 2017, arXiv 1706.05296.
    Each agent draws for itself whether to act at random. It reports the team's `mean_q`.
    """

    class Config(QMIXPolicy.Config, PrioritizedAlgorithmConfig):
        env_state: StateSource = "auto"
        obs_agent_id: bool = True
        train_batch_size: Count = 128
        """Env steps drawn from replay for each update, each with all its agents."""
        target_network_update_freq: Whole = 200
        replay_buffer_config: QMIXReplayConfig = Field(default_factory=QMIXReplayConfig)

    policy_class = QMIXPolicy
    execution_plan = qmix_plan
