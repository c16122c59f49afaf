"""What SAC, TD3 and TQC share: an actor in a bounded space, and its critics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from flowrl.acting.behavior import Behavior
from flowrl.acting.bounded import BoundedBehavior
from flowrl.acting.held_noise import BoundedHeldNoise
from flowrl.data.batch import SampleBatch
from flowrl.errors import ConfigError
from flowrl.models.config import Activation, ModelConfig
from flowrl.models.sde import SDENetwork
from flowrl.models.twin_critics import TwinCritics
from flowrl.policies.checks import ROWS, blaming, describe
from flowrl.policies.config import OffPolicyConfig
from flowrl.policies.policy import Policy, call_act
from flowrl.policies.q_learning import warn_of_one_step_rows
from flowrl.policies.training import Columns
from flowrl.settings import Count, Fraction, NonNegative, Whole


class ReluModelConfig(ModelConfig):
    sde_log_std_init = -3.0
    fcnet_activation: Activation = "relu"


class TwinCriticPolicy(Policy):
    """The base of the policies that learn a bounded continuous action from replay.

    Its model has an `actor(obs)`, which gives actions before their tanh, and an `nn.ModuleList` of
    `critics`, each called with `(obs, actions)` for actions scaled to [−1, 1]. Without the setting
    `exploration_noise`, the actor gives the means and then the log standard deviations.
    """

    class Config(OffPolicyConfig):
        model: ReluModelConfig = Field(default_factory=ReluModelConfig)
        tau: Fraction = 0.005
        """How far a target update moves the target network toward the model. 1 copies it."""
        n_step: Count = 1
        """Steps of rewards in each return. Shorter fragments are lengthened to this."""
        critic_lr: NonNegative | None = None
        """The critics' learning rate. None is `lr`."""
        random_timesteps: Whole = 1000
        """Env steps of uniformly random actions at the start."""

        @model_validator(mode="after")
        def _is_not_recurrent(self) -> Self:
            if self.model.use_lstm:
                raise ValueError(
                    "SAC, TD3 and TQC cannot use model.use_lstm; PPO, A2C, A3C, IMPALA, APPO and "
                    "the Q-learners can."
                )
            return self

    has_target = True
    _own_state = ("_action_range",)
    _was_trained_offline = False

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """After those of a policy that learned offline, it takes no `random_timesteps`."""
        super().set_weights(weights)
        if getattr(weights, "origin", {}).get("learns_offline"):
            self._was_trained_offline = True

    def acting_extra(self) -> bool:
        return self._was_trained_offline

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return TwinCritics(*spaces, self.config.model, self._outputs_per_action)

    def q_values(self, model: Any, obs: Tensor, actions: Tensor) -> list[Tensor]:
        """The value of each row by each of the model's critics, as a list of `[rows]`.

        Args:
            model: The policy's `model` or `target_model`.
            obs: The observations.
            actions: The actions, scaled to [−1, 1].
        """
        return [critic(obs, actions).reshape(-1) for critic in model.critics]

    def prepare(self, batch: SampleBatch) -> Columns:
        """Scales the actions, and adds standard normal `noise` and `next_noise` in their shape."""
        warn_of_one_step_rows(self, batch)
        columns = super().prepare(batch)
        center, reach = self._action_range
        if SampleBatch.ACTIONS in columns:
            actions = columns[SampleBatch.ACTIONS].reshape(batch.count, -1)
            columns[SampleBatch.ACTIONS] = (actions - center) / reach
        noise = self.rng.standard_normal((2, batch.count, len(center)), np.float32)
        columns["noise"], columns["next_noise"] = noise
        return columns

    def check_spaces(self) -> None:
        actions = self.actions
        with np.errstate(all="ignore"):  # Bounds at float32's limits mean that there are none.
            bounded = np.isfinite(actions.high - actions.low).all()
        if actions.categories or not bounded:
            others = (
                "; SimpleQ, DQN, ApexDQN and PQN take a Discrete one" if actions.categories else ""
            )
            able = f"PPO, A2C, A3C, IMPALA and APPO take any{others}"
            if self.learns_offline:
                able = "BC and MARWIL take any, and CQL a Discrete one too"
            raise ConfigError(
                f"{type(self).__name__} needs a bounded, continuous action space, not "
                f"{self.action_space}. {able}."
            )
        super().check_spaces()
        low, high = actions.low, actions.high
        self._action_range = (high + low) / 2, np.maximum((high - low) / 2, 1e-12)

    @property
    def _outputs_per_action(self) -> int:
        return 1 if "exploration_noise" in self.config else 2

    def _checked_model(self, model: nn.Module) -> nn.Module:
        has_actor = isinstance(getattr(model, "actor", None), nn.Module)
        if not has_actor or not isinstance(getattr(model, "critics", None), nn.ModuleList):
            raise ConfigError(
                f"make_model() must give {type(self).__name__} a module with an `actor`, and an "
                "nn.ModuleList of `critics`."
            )
        return model

    def _check_model(self, obs: Tensor) -> None:
        size = self.actions.num_continuous
        with blaming("The model's actor or a critic", obs):
            outputs = self.model.actor(obs)
            values = self.q_values(self.model, obs, torch.zeros(ROWS, size, device=obs.device))
        if getattr(outputs, "shape", None) != (wanted := (ROWS, self._outputs_per_action * size)):
            what = "the means and then the log stds" if wanted[1] > size else "the actions"
            raise ConfigError(
                f"The model's actor must give {what} of {self.action_space}, before their tanh: "
                f"for {ROWS} observations a tensor of shape {wanted}, not {describe(outputs)}."
            )
        if not values or any(len(column) != ROWS for column in values):
            raise ConfigError("Each of the model's critics must give one number a row.")

    def _acting_parts(self) -> Sequence[str] | None:
        has_act = callable(getattr(self.model, "act", None))
        return super()._acting_parts() or (None if has_act else ("actor",))

    def act_function(self) -> Callable[..., Any]:
        if callable(getattr(self.model, "act", None)):
            return call_act
        return _Greedy(torch.from_numpy(self.actions.low), torch.from_numpy(self.actions.high))

    def make_behavior(self) -> Behavior:
        if callable(getattr(self.model, "act", None)):
            return super().make_behavior()
        if isinstance(self.model.actor, SDENetwork):
            steps = self.config.random_timesteps
            return self._with_held_noise(BoundedHeldNoise, self.model.actor, steps, None)
        model = self._acting_model([self.model.actor], _actor_outputs)
        noise = self.config.get("exploration_noise")
        return BoundedBehavior(self.spec, model, self.config.random_timesteps, noise)


def _actor_outputs(model: Any, obs: Tensor, state: None, noise: None) -> tuple[Tensor, None]:
    return model.actor(obs), None


@dataclass(frozen=True)
class _Greedy:
    """For export: the actor's action, within the bounds."""

    low: Tensor
    high: Tensor

    def __call__(self, model: Any, obs: Tensor, state: None, explore: bool) -> Any:
        unit = model.actor(obs)[:, : len(self.low)].tanh()
        return (self.high + self.low) / 2 + (self.high - self.low) / 2 * unit, {}, None
