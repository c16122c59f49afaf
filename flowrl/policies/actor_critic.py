"""What the policy-gradient algorithms share: an action distribution, a value, and advantages."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowrl import fast
from flowrl.acting.behavior import Behavior
from flowrl.acting.held_noise import GaussianHeldNoise
from flowrl.acting.stochastic import StochasticBehavior
from flowrl.acting.torch_model import initial_state_of
from flowrl.data.batch import SampleBatch
from flowrl.errors import FlowWarning
from flowrl.learning.update import Update
from flowrl.learning.weights import copy_of
from flowrl.losses.columns import cut_on_cpu
from flowrl.maths.distributions import sampled_entropy
from flowrl.maths.functions import as_arrays
from flowrl.maths.returns import generalized_advantages
from flowrl.models.actor_critic import ActorCritic
from flowrl.models.network import is_unchanged
from flowrl.models.sde import SDENetwork
from flowrl.policies import advantages
from flowrl.policies.checks import ROWS, dummy_observations
from flowrl.policies.config import PolicyConfig
from flowrl.policies.distribution_actor import (
    DistributionActor,
    ModelForm,
    critic_parameters,
    flat_values,
    form_of,
)
from flowrl.policies.policy import Policy, Tensors, call_act, require_columns
from flowrl.policies.training import Columns, one_number_a_row
from flowrl.settings import Fraction


class ActorCriticPolicy(Policy):
    """The base of the policy-gradient policies. Its loss finds `advantages` and `value_targets`.

    The model's `forward(obs)` gives `(distribution, values)`. With `initial_state(rows)`, it takes
    the recurrent state too, and gives the next one last. It may leave the values to
    `value(obs, ...)`, whose further arguments name columns of the batch. Several values are a dict
    by reward column. Workers act by the distribution's `sample`, and evaluation by its `mode`.
    """

    class Config(PolicyConfig):
        lambda_: Fraction = 1.0
        """The λ of GAE or V-trace: 0 bootstraps after one step, 1 only where a trajectory is cut.
        """
        clip_separately: bool = True
        """Whether a critic that shares no parameter with the actor has `grad_clip` to itself, so
        that large rewards do not starve the actor.
        """

    _form = ModelForm()
    _own_state = ("_form", "_actor", "_kept")
    _kept: Any = None

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorCritic(*spaces, self.config.model, critic=self.learns_values())

    def learns_values(self) -> bool:
        """Whether it has a critic. If not, the built-in model has none, and yours need give no
        values.
        """
        return True

    def make_updates(self) -> Mapping[str, Update]:
        config, optimizer = self.config, self.make_optimizer(self.model.parameters())
        apart = self._critic_parameters() if config.clip_separately else []
        return {"loss": Update(self.loss, optimizer, grad_clip=config.grad_clip, clip_apart=apart)}

    def forward(self, batch: Tensors) -> tuple[Any, Tensor]:
        """The action distribution and the value of each row.

        Args:
            batch: The minibatch.

        Returns:
            `(distribution, values)`. The built-in distribution has `log_prob`, `entropy` and `kl`.
                The values are `[rows]`, or with several heads `[rows, heads]`.
        """
        distribution, values = self._evaluate(self.model, batch)
        if isinstance(values, dict):
            values = torch.stack(list(values.values()), dim=1).squeeze(1)
        targets = batch.get(SampleBatch.VALUE_TARGETS)
        if targets is not None and targets.shape != values.shape:
            raise advantages.other_heads(targets.shape, values.shape)
        return distribution, values

    def distribution(self, batch: Tensors, model: nn.Module | None = None) -> Any:
        """The action distribution of each row, without the values.

        Args:
            batch: The minibatch.
            model: The model to run, such as `target_model`. None is the policy's own.
        """
        model = self.model if model is None else model
        if not is_unchanged(model, ActorCritic):
            return self._evaluate(model, batch, with_values=False)[0]
        assert isinstance(model, ActorCritic)
        state = None if self._state_shape is None else self._states(model, batch)
        return model.distribution(model.run(model.actor, batch["obs"], state)[0], batch["obs"])

    def entropy(self, distribution: Any) -> Tensor:
        """The entropy of each row, estimated from a sample if the distribution has no formula.

        Args:
            distribution: What `forward` or `distribution` gave.
        """
        return distribution.entropy() if self._form.has_entropy else sampled_entropy(distribution)

    def estimator(self, columns: Columns) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        """The function that gives this batch's advantages and value targets. It is called like
        `generalized_advantages`, which it is by default.
        """
        return generalized_advantages

    def log_probs(self, columns: Columns, model: Any = None) -> Columns:
        """`action_logp` under `model`, with no gradient; and if the distribution can be made again
        by its `with_inputs`, the `action_dist_inputs`.
        """
        model = self.model if model is None else model

        def compute(distribution: Any, actions: Tensor) -> dict[str, Tensor]:
            found = {SampleBatch.ACTION_LOGP: distribution.log_prob(actions)}
            if self._form.has_inputs:
                found[SampleBatch.ACTION_DIST_INPUTS] = distribution.inputs
            return found

        if (outputs := self._by_numpy(model, "actor", columns)) is None:
            return self.infer(
                lambda batch: compute(self.distribution(batch, model), batch["actions"]),
                columns,
            )
        obs, actions = (cut_on_cpu(columns, None, name) for name in ("obs", "actions"))
        with self._at_work(), torch.no_grad():
            return as_arrays(compute(model.distribution(torch.from_numpy(outputs), obs), actions))

    def values(self, columns: Columns) -> Any:
        """The value of each row, with no gradient; of several heads, a dict or [rows, heads]."""
        if self._kept and is_unchanged(self.model, ActorCritic):
            with self.lock:
                kept = self._kept.take(self.model.actor, columns[SampleBatch.OBS])
            if kept is not None:
                return kept
        is_central = self._form.value_columns is not None
        outputs = None if is_central else self._by_numpy(self.model, "value_network", columns)
        if outputs is not None:
            return np.ascontiguousarray(outputs[:, -1])
        return self.infer(self._values, columns)

    def prepare(self, batch: SampleBatch) -> Columns:
        """Rows that do not say how likely their action was count as on-policy."""
        columns = self.inputs(batch)
        advantages.require_fresh(columns)
        if SampleBatch.ADVANTAGES not in columns or SampleBatch.VALUE_TARGETS not in columns:
            if SampleBatch.REWARDS in columns or self._is_built_in("loss"):
                columns = advantages.estimate(self, columns, batch) | columns
        elif columns[SampleBatch.ADVANTAGES].ndim != 1 and self._is_built_in("loss"):
            raise one_number_a_row(SampleBatch.ADVANTAGES, columns[SampleBatch.ADVANTAGES])
        return columns

    def with_advantages(self, batch: SampleBatch, **options: Any) -> SampleBatch:
        """A shallow copy of `batch`, with advantages from its rewards as they now are."""
        added = advantages.estimate(self, self.inputs(batch), batch, **options)
        return SampleBatch.unchecked(batch.columns | added, batch.count)

    def inputs(self, batch: SampleBatch, log_probs: bool = True) -> Columns:
        """The batch as the model and its distribution take it, with no advantages yet.

        With `log_probs`, rows that lack them get the model's own.
        """
        require_columns(batch.columns, SampleBatch.OBS)
        columns, form = self._counted_from_zero(Policy.prepare(self, batch)), self._form
        if not form.has_inputs:
            columns.pop(SampleBatch.ACTION_DIST_INPUTS, None)
        if SampleBatch.ACTIONS not in columns:
            return columns
        if form.action_shape is not None:
            actions = columns[SampleBatch.ACTIONS].reshape(-1, *form.action_shape)
            dtype = np.float32 if form.action_is_float else np.int64
            columns[SampleBatch.ACTIONS] = actions.astype(dtype, copy=False)
        has_inputs = SampleBatch.ACTION_DIST_INPUTS in columns or not form.has_inputs
        if not log_probs or (SampleBatch.ACTION_LOGP in columns and has_inputs):
            return columns
        return self.log_probs(columns) | columns

    # Running the model

    def _evaluate(self, model: Any, batch: Tensors, with_values: bool = True) -> tuple[Any, Any]:
        obs = batch[SampleBatch.OBS]
        state = None if self._state_shape is None else self._states(model, batch)
        outputs = model(obs) if state is None else model(obs, state)[:-1]
        distribution, values = self._actor.split(outputs, obs)
        if not (with_values and self.learns_values()):
            return distribution, None
        if (names := self._form.value_columns) is not None:
            values = model.value(obs, *(state if n == "state" else batch[n] for n in names))
        return distribution, flat_values(values, obs.shape[0])

    def _values(self, batch: Tensors) -> Any:
        model = self.model
        if not is_unchanged(model, ActorCritic):
            return self._evaluate(model, batch)[1]
        if model.is_central:
            return model.value(batch[SampleBatch.OBS], batch[SampleBatch.ENV_STATE])
        state = None if self._state_shape is None else self._states(model, batch)
        return model.run(model.value_network, batch[SampleBatch.OBS], state)[0][:, -1]

    @property
    def on_outputs(self) -> Any:
        return self._kept and self._keep_values

    def _keep_values(self, behavior: Any, obs: np.ndarray, outputs: np.ndarray) -> None:
        self._kept.keep(behavior.model.module.actor, behavior.features(obs), outputs[:, -1])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"kept_values": self._kept and self._kept.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self._kept:
            self._kept.load_state_dict(state.get("kept_values") or {})

    def _by_numpy(self, model: Any, network: str, columns: Columns) -> np.ndarray | None:
        if self._state_shape is not None or not is_unchanged(model, ActorCritic):
            return None
        with self.lock:
            return fast.numpy_outputs(getattr(model, network), columns[SampleBatch.OBS])

    @property
    def value_columns(self) -> Sequence[str]:
        """The columns that the critic reads beside `obs`."""
        return [name for name in self._form.value_columns or () if name != "state"]

    # Building and acting

    def check_spaces(self) -> None:
        super().check_spaces()
        start = int(self.actions.pack_discrete(np.zeros((), int)))
        self._fixed.add("clip_separately")
        self._actor = DistributionActor(self.observations.mask_slice, self.actions.shape, start)
        if self.config.model.log_std_init and not self.actions.num_continuous:
            # Not an error, as a policy with continuous actions may share these settings.
            message = f"model.log_std_init has no effect on the actions {self.action_space}."
            warnings.warn(message, FlowWarning, stacklevel=2)
        if not self._is_built_in("forward"):
            warnings.warn(
                f"{type(self).__name__}.forward is used only by the loss: the workers act, and "
                "advantages are computed, by the model. To change those too, put the change in the "
                "forward of a model that make_model() gives.",
                FlowWarning,
                stacklevel=2,
            )

    def _critic_parameters(self) -> list[nn.Parameter]:
        """Those that only the values depend on; none, if the actor shares any with them."""
        model = self.model
        if is_unchanged(model, ActorCritic):
            return [] if model.critic is None else list(model.critic.parameters())
        trial = copy_of(model).eval()
        obs = torch.from_numpy(self.observations.features(dummy_observations(self))).to(self.device)
        apart = critic_parameters(trial, self._actor, obs)
        return [
            p
            for p, copied in zip(model.parameters(), trial.parameters(), strict=True)
            if copied in apart
        ]

    def _checked_model(self, model: nn.Module) -> nn.Module:
        if isinstance(model, ActorCritic) and model.is_central:
            self._form = ModelForm(value_columns=(SampleBatch.ENV_STATE,))
        is_shared = is_unchanged(model, ActorCritic) and model.shares_layers
        if is_shared and self.observations.images and self.config.compile is not False:
            self._kept = fast.KeptValues()
        return model

    def _check_model(self, obs: Tensor) -> None:
        if not is_unchanged(self.model, ActorCritic):
            state = initial_state_of(self.model, ROWS)
            state = None if state is None else state.to(self.device)
            self._form = form_of(
                self.model, self._actor, self.actions, obs, state, self.learns_values()
            )

    def _acting_parts(self) -> Sequence[str] | None:
        is_built_in = is_unchanged(self.model, ActorCritic)
        return list(self.model.acting_networks) if is_built_in else super()._acting_parts()

    def act_function(self) -> Callable[..., Any]:
        if is_unchanged(self.model, ActorCritic):
            return functools.partial(_act_greedily, self._actor.start)
        return call_act if callable(getattr(self.model, "act", None)) else self._actor

    def make_behavior(self) -> Behavior:
        if not is_unchanged(self.model, ActorCritic):
            return super().make_behavior()
        if isinstance(self.model.actor, SDENetwork):
            return self._with_held_noise(GaussianHeldNoise, self.model.actor)
        return StochasticBehavior(self.spec, self._built_in_model())


def _act_greedily(start: int, model: Any, obs: Tensor, state: Tensor | None, explore: bool) -> Any:
    """For export, which needs no critic."""
    outputs, state = model.step(obs, state, None)
    return model.distribution(outputs, obs).mode + start, {}, state
