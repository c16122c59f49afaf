"""What SAC and TD3 share: an actor in a bounded space, judged by two critics."""

from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from flowrl.data.batch import SampleBatch
from flowrl.errors import ConfigError
from flowrl.learning.update import Update
from flowrl.models.config import Activation, ModelConfig
from flowrl.models.network import Model, Network
from flowrl.policies.off_policy import OffPolicy, OffPolicyConfig
from flowrl.policies.policy import Columns, Loss, Tensors
from flowrl.settings import Count, Fraction, Whole


class ReluModelConfig(ModelConfig):
    fcnet_activation: Activation = "relu"


class TwinCriticConfig(OffPolicyConfig):
    model: ReluModelConfig = Field(default_factory=ReluModelConfig)
    tau: Fraction = 0.005
    n_step: Count = 1
    random_timesteps: Whole = 1000  # Steps of uniformly random actions to begin with.

    @model_validator(mode="after")
    def _has_no_memory(self) -> Self:
        if self.model.use_lstm:
            raise ValueError(
                "SAC and TD3 cannot use model.use_lstm; PPO, A2C, A3C, IMPALA and APPO can."
            )
        return self


class TwinCritics(Model):
    def __init__(self, policy: "TwinCriticPolicy", outputs_per_action: int) -> None:
        super().__init__()
        size, parts = policy.actions.num_continuous, (policy.observations, policy.config.model)
        self.actor = Network(*parts, outputs_per_action * size)
        self.critics = nn.ModuleList(Network(*parts, 1, extra_inputs=size) for _ in range(2))

    def q(self, critic: int, obs: Tensor, actions: Tensor) -> Tensor:
        return self.critics[critic](obs, extra=actions)[0].squeeze(1)

    def lesser_q(self, obs: Tensor, actions: Tensor) -> Tensor:
        return torch.minimum(self.q(0, obs, actions), self.q(1, obs, actions))


class TwinCriticPolicy(OffPolicy):
    """Its losses see actions scaled to [−1, 1], and unit normal `noise` and `next_noise` for each.

    A subclass defines `next_value` and `actor_loss`.
    """

    model: TwinCritics
    target_model: TwinCritics

    def next_value(self, batch: Tensors) -> Tensor:
        raise NotImplementedError

    def actor_loss(self, batch: Tensors) -> Loss:
        raise NotImplementedError

    def check_spaces(self) -> None:
        actions = self.actions
        with np.errstate(all="ignore"):  # Bounds at float32's limits mean that there are none.
            bounded = np.isfinite(actions.high - actions.low).all()
        if actions.categories or not bounded:
            others = "; SimpleQ, DQN and ApexDQN take a Discrete one" if actions.categories else ""
            raise ConfigError(
                f"{type(self).__name__} needs a bounded, continuous action space, not "
                f"{self.action_space}. PPO, A2C, A3C, IMPALA and APPO take any{others}."
            )
        super().check_spaces()

    def make_updates(self) -> list[Update]:
        return [
            self.update_for(self.loss, self.model.critics),
            self.update_for(self.actor_loss, self.model.actor),
        ]

    def prepare(self, batch: SampleBatch) -> Columns:
        columns = super().prepare(batch)
        low, high = self.actions.low, self.actions.high
        actions = columns[SampleBatch.ACTIONS].reshape(batch.count, -1)
        columns[SampleBatch.ACTIONS] = (2 * actions - low - high) / np.maximum(high - low, 1e-12)
        noise = self.rng.standard_normal((2, *actions.shape), np.float32)
        columns["noise"], columns["next_noise"] = noise
        return columns

    def loss(self, batch: Tensors) -> Loss:
        """The critics' loss."""
        with torch.no_grad():
            target = batch[SampleBatch.REWARDS] + self.discounts(batch) * self.next_value(batch)
        first, second = (self.model.q(i, batch["obs"], batch["actions"]) for i in range(2))
        errors = first - target, second - target
        loss = 0.5 * self.weighted_mean(errors[0].square() + errors[1].square(), batch)
        return loss, {"mean_q": first.mean(), "td_error": 0.5 * (errors[0].abs() + errors[1].abs())}

    def step(self, columns: Columns, minibatches: list[np.ndarray] | None) -> dict[str, Any]:
        results = self.updates[0].step(columns, minibatches)
        return self.step_actor(columns, minibatches) | results

    def step_actor(self, columns: Columns, minibatches: list[np.ndarray] | None) -> dict[str, Any]:
        return self.updates[1].step(columns, minibatches)
