"""What the Q-learners share: a Q-network, and the ways to explore."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from gymnasium.spaces import Discrete
from pydantic import Field, model_validator
from torch import Tensor, nn

from flowrl.acting import q_values
from flowrl.acting.behavior import Behavior
from flowrl.acting.q_values import QReader
from flowrl.acting.torch_model import initial_state_of
from flowrl.data.batch import SampleBatch
from flowrl.data.schedules import PiecewiseLinear
from flowrl.errors import ConfigError, FlowWarning
from flowrl.maths.distributions import masked
from flowrl.maths.q_head import QHead
from flowrl.models.network import is_unchanged
from flowrl.models.q_network import QNetwork
from flowrl.policies.checks import ROWS, blaming, describe
from flowrl.policies.config import OffPolicyConfig
from flowrl.policies.policy import Policy, call_act
from flowrl.policies.training import Columns
from flowrl.settings import Fraction, Positive, Settings, Whole

ExplorationType = Literal["EpsilonGreedy", "PerWorkerEpsilonGreedy", "SoftQ", "ParameterNoise"]
"""The type of the setting that names how a Q-learner explores.

- `"EpsilonGreedy"` acts at random with probability ε.
- `"PerWorkerEpsilonGreedy"` does too, but worker i of W keeps `ε = 0.4^(1 + 7i / (W − 1))`, from i
  = 0. With no remote workers, the schedule holds.
- `"SoftQ"` samples from `softmax(Q / temperature)`.
- `"ParameterNoise"` acts greedily, by a copy of the weights with N(0, σ²) added for each episode.
  Then σ grows by 1% if the mean KL between the clean and the noisy softmax(Q) was at most
  `−ln(1 − ε + ε / actions)`, and otherwise shrinks. It switches to
  `batch_mode="complete_episodes"`, and cannot go with `noisy`.
"""


class ExplorationConfig(Settings):
    """The settings under `exploration_config`: how a Q-learner explores. Evaluation is greedy."""

    type: ExplorationType = "EpsilonGreedy"
    """The strategy: ε-greedy on a schedule, ε-greedy with a fixed ε for each worker, Boltzmann
    exploration, or noise on the weights that is drawn for each episode.
    """
    initial_epsilon: Fraction = 1.0
    """The probability ε of a random action at the start."""
    final_epsilon: Fraction = 0.02
    """The probability ε of a random action after `epsilon_timesteps`."""
    epsilon_timesteps: Whole = 10_000
    """Env steps, over all workers, in which ε moves linearly to its final value. 0 starts there."""
    temperature: Positive = 1.0
    """The temperature of "SoftQ", which samples from softmax(Q / temperature)."""
    initial_stddev: Positive = 0.1
    """The initial standard deviation of the noise that "ParameterNoise" adds to the weights."""

    @model_validator(mode="after")
    def _settings_fit_type(self) -> Self:
        if self.type == "SoftQ":
            epsilons = "initial_epsilon", "final_epsilon", "epsilon_timesteps"
            self.unused_without("type", "other than 'SoftQ'", *epsilons)
        else:
            self.unused_without("type", "'SoftQ'", "temperature")
        if self.type != "ParameterNoise":
            self.unused_without("type", "'ParameterNoise'", "initial_stddev")
        return self

    def schedule(self) -> PiecewiseLinear:
        start = [[0, self.initial_epsilon]] if self.epsilon_timesteps else []
        return PiecewiseLinear([*start, [self.epsilon_timesteps, self.final_epsilon]])


class QPolicy(Policy):
    """The base of the policies that act on Q-values, in a Discrete space.

    The model's `forward(obs)` gives them as `[rows, actions]`; or with a `support`, their logits as
    `[rows, actions, atoms]`. With `initial_state(rows)`, it takes the recurrent state too and gives
    the next. It explores as `exploration_config` says, unless it has an `act` of its own.
    """

    class Config(OffPolicyConfig):
        grad_clip: Positive | None = 40.0
        exploration_config: ExplorationConfig = Field(default_factory=ExplorationConfig)
        """How the policy explores while it samples. Evaluation is greedy."""

    acting_settings = ("exploration_config",)
    _own_state = ("support",)
    support: Tensor | None = None
    """The returns that a distributional model's atoms stand for. `setup` may set it."""

    def make_model(self) -> nn.Module:
        return QNetwork(self.observation_space, self.action_space, self.config.model)

    def prepare(self, batch: SampleBatch) -> Columns:
        """Actions are counted from zero. A row that leaves no legal action counts as terminated."""
        warn_of_one_step_rows(self, batch)
        columns = self._counted_from_zero(super().prepare(batch))
        if SampleBatch.ACTIONS in columns:
            columns[SampleBatch.ACTIONS] = columns[SampleBatch.ACTIONS].astype(np.int64, copy=False)
            if self.needs_joint_batches:  # The zeros of the absent must stay an index.
                columns[SampleBatch.ACTIONS] = columns[SampleBatch.ACTIONS] * columns["alive"]
        mask = self.observations.mask_slice
        if mask is not None and SampleBatch.NEW_OBS in columns:
            is_stuck = (columns[SampleBatch.NEW_OBS][..., mask] <= 0).all(axis=-1)
            if self.needs_joint_batches:
                columns["new_alive"] = columns["new_alive"] & ~is_stuck
                is_stuck = ~columns["new_alive"].any(axis=1)
            ended = columns.get(SampleBatch.TERMINATEDS, False)
            columns[SampleBatch.TERMINATEDS] = np.logical_or(ended, is_stuck)
        return columns

    def check_spaces(self) -> None:
        if not isinstance(self.action_space, Discrete):
            raise ConfigError(
                f"{type(self).__name__} needs a Discrete action space, not {self.action_space}. "
                "PPO, A2C, A3C, IMPALA, APPO and MAPPO take any; SAC, TD3 and TQC take a bounded "
                "Box."
            )
        super().check_spaces()

    def _check_model(self, obs: Tensor) -> None:
        state = initial_state_of(self.model, ROWS)
        with blaming("The model's forward()", obs):
            scores = self.model(obs) if state is None else self.model(obs, state.to(obs.device))[0]
        atoms = () if self.support is None else self.support.shape
        if getattr(scores, "shape", None) != (wanted := (ROWS, *self.actions.categories, *atoms)):
            raise ConfigError(
                f"The model's forward() must give a Q-value for each of {self.action_space}: "
                f"for {ROWS} observations a tensor of shape {wanted}, not {describe(scores)}."
            )

    @property
    def needs_complete_episodes(self) -> bool:
        return self.config.exploration_config.type == "ParameterNoise"

    def act_function(self) -> Callable[..., Any]:
        if callable(getattr(self.model, "act", None)):
            return call_act
        start = int(self.actions.pack_discrete(np.zeros((), int)))
        with self.weights_lock:
            support = None if self.support is None else self.support.cpu()
        return _Greedy(self.observations.mask_slice, start, support)

    def make_behavior(self) -> Behavior:
        if self._state_shape is not None and self.horizon.n_step > 1:
            raise ConfigError("A recurrent model, as with model.use_lstm, needs n_step=1.")
        if callable(getattr(self.model, "act", None)):
            return super().make_behavior()
        with self.weights_lock:
            support = None if self.support is None else self.support.numpy(force=True)
        if is_unchanged(self.model, QNetwork):
            model = self._built_in_model()
            reader = QReader(self.model.head, support, self.model.noise_size)
        else:
            model = self._torch_model(_scores)
            atoms = 1 if support is None else len(support)
            reader = QReader(QHead(self.actions.categories[0], num_atoms=atoms), support)
        config, parts = self.config.exploration_config, (self.spec, model, reader)
        config.to_dict()  # All of it counts as read: it checks itself for what has no effect.
        match config.type:
            case "SoftQ":
                return q_values.SoftQ(*parts, config.temperature)
            case "ParameterNoise":
                return q_values.ParameterNoise(*parts, config.schedule(), config.initial_stddev)
            case "PerWorkerEpsilonGreedy":
                return q_values.PerWorkerEpsilonGreedy(*parts, config.schedule())
        return q_values.EpsilonGreedy(*parts, config.schedule())


def warn_of_one_step_rows(policy: Policy, batch: SampleBatch) -> None:
    if policy.horizon.n_step > 1 and SampleBatch.DISCOUNTS not in batch.columns:
        message = (  # Not an error: such rows are sound, and n_step may come from a preset.
            f"n_step is {policy.horizon.n_step}, but it is training on one-step rows. Put "
            "for_each(ComputeNStepReturns(workers)) before StoreToReplay."
        )
        warnings.warn(message, FlowWarning, stacklevel=1)


def _scores(model: nn.Module, obs: Tensor, state: Tensor | None, noise: None) -> Any:
    return (model(obs), None) if state is None else model(obs, state)


@dataclass(frozen=True)
class _Greedy:
    """For export: the legal action with the highest Q-value."""

    mask: slice | None
    start: int
    support: Tensor | None

    def __call__(self, model: nn.Module, obs: Tensor, state: Tensor | None, explore: bool) -> Any:
        scores, state = _scores(model, obs, state, None)
        if self.support is not None:
            scores = scores.softmax(-1) @ self.support
        return masked(scores, obs, self.mask).argmax(1) + self.start, {}, state
