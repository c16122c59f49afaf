"""What the policy-gradient algorithms share: an action distribution, a value, and advantages."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from flowrl.data.actions import ActionCodec
from flowrl.data.batch import SampleBatch
from flowrl.data.observations import ObservationCodec
from flowrl.errors import FlowWarning, PlanError
from flowrl.maths.distributions import ActionDistribution
from flowrl.maths.returns import generalized_advantages
from flowrl.models.config import ModelConfig
from flowrl.models.network import Memory, Model, Network
from flowrl.policies.acting.stochastic import StochasticBehavior
from flowrl.policies.config import PolicyConfig
from flowrl.policies.policy import Columns, Policy, Tensors
from flowrl.settings import Fraction, NonNegative, Real

# A copy of the rewards that a batch's advantages came from, by which stale ones are noticed.
REWARDS_USED = "rewards_used"


class ActorCriticConfig(PolicyConfig):
    lambda_: Fraction = 1.0


class PolicyGradientConfig(ActorCriticConfig):
    """The settings of `ActorCriticPolicy.total_loss`."""

    vf_loss_coeff: NonNegative = 0.5
    entropy_coeff: Real = 0.0


class ActorCritic(Model):
    """Two networks, or with `vf_share_layers` one whose last output is the value."""

    def __init__(
        self, observations: ObservationCodec, actions: ActionCodec, config: ModelConfig
    ) -> None:
        super().__init__()
        size = sum(actions.categories) + actions.num_continuous
        gains = [0.01] * size + [1.0] * config.vf_share_layers  # Start out near uniform.
        self.actor = Network(observations, config, len(gains))
        self.actor.initialize_orthogonally(torch.tensor(gains))
        self.critic = None if config.vf_share_layers else Network(observations, config, 1)
        if self.critic is not None:
            self.critic.initialize_orthogonally(torch.ones(1))
        log_std = torch.full((actions.num_continuous,), config.log_std_init)
        self.log_std = nn.Parameter(log_std) if actions.num_continuous else None

    @property
    def state_size(self) -> int:
        return self.actor.state_size * (1 if self.critic is None else 2)

    def forward(self, obs: Tensor, memory: Memory | None) -> tuple[Tensor, Tensor]:
        """Logits and means, [rows, n], and values, [rows]."""
        if self.critic is None:
            outputs, _ = self.actor(obs, memory)
            return outputs[:, :-1], outputs[:, -1]
        return self.action_outputs(obs, memory), self.values(obs, memory)

    def action_outputs(self, obs: Tensor, memory: Memory | None) -> Tensor:
        if self.critic is None:
            return self(obs, memory)[0]
        return self.actor(obs, _half(memory, 0))[0]

    def values(self, obs: Tensor, memory: Memory | None) -> Tensor:
        if self.critic is None:
            return self(obs, memory)[1]
        return self.critic(obs, _half(memory, 1))[0].squeeze(1)

    def act(
        self, obs: Tensor, state: Tensor | None, noise: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if state is None or self.critic is None:
            return super().act(obs, state, noise)
        outputs, actor_state = self.actor(obs, _half(Memory(state), 0))
        return outputs, torch.cat([actor_state, self.critic(obs, _half(Memory(state), 1))[1]], 1)


class ActorCriticPolicy(Policy):
    """Takes any action space. Its loss finds `advantages` and `value_targets` in the batch."""

    config_class = ActorCriticConfig
    model: ActorCritic

    def check_spaces(self) -> None:
        super().check_spaces()
        if self.config.model.log_std_init and not self.actions.num_continuous:
            # Not an error, as a policy with continuous actions may share these settings.
            message = f"model.log_std_init has no effect on the actions {self.action_space}."
            warnings.warn(message, FlowWarning, stacklevel=2)

    def make_model(self) -> ActorCritic:
        return ActorCritic(self.observations, self.actions, self.config.model)

    def make_behavior(self) -> StochasticBehavior:
        return StochasticBehavior(self.anatomy, self.weights.layout.get("log_std"))

    def forward(self, batch: Tensors) -> tuple[ActionDistribution, Tensor]:
        """The action distribution and the value of each row's observation."""
        outputs, values = self.model(batch[SampleBatch.OBS], self.memory(batch))
        return self._distribution(outputs, batch, self.model), values

    def distribution(self, batch: Tensors, model: ActorCritic | None = None) -> ActionDistribution:
        """The action distribution alone, by this policy's model or another."""
        model = model or self.model
        outputs = model.action_outputs(batch[SampleBatch.OBS], self.memory(batch))
        return self._distribution(outputs, batch, model)

    def _distribution(
        self, outputs: Tensor, batch: Tensors, model: ActorCritic
    ) -> ActionDistribution:
        obs = batch[SampleBatch.OBS]
        if model.log_std is None:
            return ActionDistribution(self.masked(outputs, obs), self.actions.categories)
        parts = [outputs, model.log_std.expand(len(outputs), -1)]
        if self.observations.mask_slice is not None:
            logits, means = outputs.split([sum(self.actions.categories), len(model.log_std)], 1)
            parts[:1] = [self.masked(logits, obs), means]
        return ActionDistribution(torch.cat(parts, dim=1), self.actions.categories)

    def total_loss(
        self, policy_loss: Tensor, value_loss: Tensor, distribution: ActionDistribution
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The two losses and the entropy bonus, weighted by a `PolicyGradientConfig`."""
        entropy = distribution.entropy().mean()
        loss = policy_loss + self.config.vf_loss_coeff * value_loss
        if self.config.entropy_coeff:
            loss = loss - self.config.entropy_coeff * entropy
        return loss, {"policy_loss": policy_loss, "vf_loss": value_loss, "entropy": entropy}

    def with_advantages(self, batch: SampleBatch) -> SampleBatch:
        """A shallow copy of `batch`, with advantages from its rewards as they now are."""
        added = self.estimate_advantages(self.model_inputs(batch), batch.trajectory_ends())
        added[REWARDS_USED] = batch[SampleBatch.REWARDS].copy()
        return SampleBatch.trusting(batch.columns | added, batch.count)

    def estimate_advantages(self, columns: Columns, ends: np.ndarray) -> Columns:
        values = self.values(columns)
        advantages, targets = generalized_advantages(
            columns[SampleBatch.REWARDS],
            values,
            self.next_values(columns, values, ends),
            columns[SampleBatch.TERMINATEDS],
            ends,
            gamma=self.config.gamma,
            lambda_=self.config.lambda_,
        )
        return {
            SampleBatch.VF_PREDS: values,
            SampleBatch.ADVANTAGES: advantages,
            SampleBatch.VALUE_TARGETS: targets,
        }

    def next_values(self, columns: Columns, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """V(new_obs). Only where a trajectory is cut short is that not the next row's value."""
        next_values = np.roll(values, -1)
        rows = np.flatnonzero(ends & ~columns[SampleBatch.TERMINATEDS].astype(bool))
        if len(rows):
            last = {SampleBatch.OBS: columns[SampleBatch.NEW_OBS][rows]}
            if self.anatomy.state_size:
                last[SampleBatch.STATE_IN] = columns[SampleBatch.STATE_OUT][rows]
            next_values[rows] = self.values(last)
        return next_values

    def values(self, columns: Columns) -> np.ndarray:
        return self.infer(
            lambda batch: [self.model.values(batch[SampleBatch.OBS], self.memory(batch))], columns
        )[0]

    def prepare(self, batch: SampleBatch) -> Columns:
        columns = self.inputs_with_log_probs(batch)
        if REWARDS_USED in columns and not np.array_equal(
            columns[REWARDS_USED], columns[SampleBatch.REWARDS], equal_nan=True
        ):
            raise PlanError(
                "The batch's rewards changed after its advantages were computed, so the advantages "
                "are stale. Move ComputeAdvantages after the operator that changes the rewards."
            )
        if SampleBatch.ADVANTAGES not in columns or SampleBatch.VALUE_TARGETS not in columns:
            columns = self.estimate_advantages(columns, batch.trajectory_ends()) | columns
        return columns

    def inputs_with_log_probs(self, batch: SampleBatch) -> Columns:
        """`model_inputs`. Rows that do not say how likely their action was count as on-policy."""
        columns = self.model_inputs(batch)
        names = (SampleBatch.ACTION_LOGP, SampleBatch.ACTION_DIST_INPUTS)
        if all(name in columns for name in names):
            return columns
        return dict(zip(names, self.log_probs(columns, self.model), strict=True)) | columns

    def log_probs(self, columns: Columns, model: ActorCritic) -> list[np.ndarray]:
        """Each action's log-probability under `model`, and the inputs of its distribution."""

        def compute(batch: Tensors) -> list[Tensor]:
            distribution = self.distribution(batch, model)
            return [distribution.log_prob(batch[SampleBatch.ACTIONS]), distribution.inputs]

        return self.infer(compute, columns)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's loss: nothing is gained by moving a probability ratio further than `clip` from 1."""
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).mean()


def _half(memory: Memory | None, index: int) -> Memory | None:
    return memory and memory._replace(state=memory.state.chunk(2, dim=1)[index])
