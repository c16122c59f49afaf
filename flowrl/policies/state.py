"""What a policy has learned, and how that is handed to workers and to checkpoints."""

import pickle
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from flowrl.acting.behavior import Horizon, Snapshot
from flowrl.acting.filter import MeanStdFilter
from flowrl.checkpoint.attributes import AttributeState
from flowrl.data.observations import ObservationCodec
from flowrl.data.weights import PolicyWeights, Weights, as_views
from flowrl.errors import CheckpointError, DataError, FlowWarning
from flowrl.flow.shared_variables import SharedVariables
from flowrl.learning.devices import working_on
from flowrl.learning.held import holder_of, is_same, load_others
from flowrl.learning.update import Update
from flowrl.learning.weights import ModuleWeights, check_named, load_named, named_tensors
from flowrl.maths.functions import as_arrays
from flowrl.models.actor_critic import ActorCritic
from flowrl.models.encoders import legacy_hint, scalings_of
from flowrl.policies import origins, stored_state
from flowrl.policies.schedules import CurrentValues
from flowrl.runtime.generators import GENERATOR_LOCK
from flowrl.settings import Settings

_ACTION_SCALE = "action_scale"  # Of an `ActorCritic`, whose weights mean nothing without it.
_COUNTS = (
    "num_updates",
    "steps_trained",
    "steps_since_target_update",
    "updates_at_target_update",
)


class PolicyState:
    """The part of a `Policy` that changes: weights, target, optimizers, attributes and filter."""

    saved_by_owner = True  # By its workers, so an operator that holds it saves no second copy.
    has_target: ClassVar[bool] = False
    """Whether it has a `target_model`, which `UpdateTargetNetwork` moves by the setting `tau`."""
    optional_weights: ClassVar[tuple[str, ...]] = ()
    """Parts of the model, by name, that may be missing on either side of a `set_weights`."""
    learns_offline: ClassVar[bool] = False
    """Whether it learns from a dataset, so that a policy that takes its weights skips its random
    start.
    """
    config: Any
    observation_space: Space
    action_space: Space
    observations: ObservationCodec
    device: torch.device
    model: Any
    target_model: Any
    updates: dict[str, Update]
    filter: MeanStdFilter | None
    horizon: Horizon
    _current: CurrentValues
    configured: dict[str, Any]  # What `configure` has changed.
    _attributes: dict[str, AttributeState]
    _shared: SharedVariables

    def __init__(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)
        self.lock = threading.RLock()  # Held while training, which another thread may be doing.
        self.num_updates = self.steps_trained = 0
        self.updates_at_target_update = 0
        self.steps_since_target_update = 0  # As the plan counts them, behind a learner thread.
        self.edits = 0  # How often its weights or settings were set from outside.
        self.target_was_updated = False

    def _track_weights(self, acting_parts: Any) -> None:
        # Held only for a step, so that a snapshot need not wait for a whole batch.
        self.weights_lock = threading.RLock()
        if self.device.type != "cpu":
            # A device takes one thread at a time, whichever policy's. Sampling and losses take the
            # generators' lock too, and two locks could be taken in either order.
            self.lock = self.weights_lock = GENERATOR_LOCK
        self.weights = self._acting = ModuleWeights(self.model)
        self._rest = None
        if acting_parts is not None:
            self._acting = ModuleWeights(self.model, acting_parts)
            self._rest = ModuleWeights(self.model, acting_parts, rest=True)
        self._target = ModuleWeights(self.target_model) if self.has_target else None
        buffers = named_tensors(self.model)
        self._first_attributes = {k: v for k, v in self._own_others().items() if k not in buffers}
        self._first_tensors = {name: tensor.requires_grad for name, tensor in buffers.items()}

    def _own_others(self) -> dict[str, Any]:
        """Without the settings that the model may hold, which no other policy takes over."""
        others = self.weights.lend().others.items()
        return {k: v for k, v in others if not isinstance(holder_of(self.model, k), Settings)}

    def _at_work(self) -> AbstractContextManager[Any]:
        """Its lock; and for a policy on the CPU, none of the user's default device."""
        return self._locked_on_own_device() if torch._C._len_torch_function_stack() else self.lock

    @contextmanager
    def _locked_on_own_device(self) -> Iterator[None]:
        with self.lock, working_on(self.device):
            yield

    def update_target(self) -> None:
        """Move the target network `tau` of the way to the model."""
        assert self._target is not None
        with self.lock:
            self._target.blend_from(self.weights, self.config.tau)
            self.steps_since_target_update = 0
            self.updates_at_target_update = self.num_updates
            self.target_was_updated = True

    # For workers and other learners

    def acting_extra(self) -> Any:
        """What its behaviour needs beside the weights."""
        return None

    def snapshot(
        self, *, lent: bool = False, whole: bool = False, on_device: bool = False
    ) -> Snapshot:
        """What a worker needs to act, and if `whole`, to compute its losses too.

        One that is `lent` may view the weights, so it is good only until they next change. One
        `on_device` is for a behaviour that acts there.
        """
        with self.weights_lock:
            copy = self._acting.lend if lent else self._acting.copy
            return Snapshot(
                self._acting.copy_on_device() if on_device else copy(),
                self.num_updates,
                self.filter.normalizer if self.filter else None,
                self.horizon,
                self.acting_extra(),
                pickle.dumps(self._learning_state(), 5) if whole else None,
            )

    def acts_as(self, snapshot: Snapshot) -> bool:
        now = self.snapshot(lent=True)
        old, new = (as_views(s.weights.parameters, self._acting.layout) for s in (snapshot, now))
        return all(map(_has_same_bits, old, new)) and is_same(
            dict(snapshot.weights.others), dict(now.weights.others)
        )

    def _learning_state(self) -> dict[str, Any]:
        """All that its losses read, beyond what acts."""
        return {
            "rest": self._rest and self._rest.copy(),
            "target": self._target and self._target.copy(),
            "attributes": {
                name: found.state_dict()
                for name, found in self._attributes.items()
                if name not in ("model", "target")
            },
            "configured": self.configured,
            "timestep": self._current.timestep,
            "steps_trained": self.steps_trained,
            "training": [module.training for module in self.model.modules()],
            "trainable": [parameter.requires_grad for parameter in self.model.parameters()],
        }

    def load_snapshot(self, snapshot: Snapshot) -> None:
        """Become a replica of the policy that gave it."""
        self._acting.load(snapshot.weights)
        self.num_updates = snapshot.version
        if self.filter:
            self.filter.normalizer = snapshot.normalizer
        if snapshot.learning is None:
            return
        state = pickle.loads(snapshot.learning)
        for weights, saved in ((self._rest, state["rest"]), (self._target, state["target"])):
            if weights:
                weights.load(saved)
        for name, saved in state["attributes"].items():
            self._attributes[name].load_state_dict(saved)
        self._restore_settings(state["configured"])
        self.set_timestep(state["timestep"])
        self.steps_trained = state["steps_trained"]
        for module, training in zip(self.model.modules(), state["training"], strict=True):
            module.training = training
        for parameter, trains in zip(self.model.parameters(), state["trainable"], strict=True):
            parameter.requires_grad_(trains)

    def acting_weights(self) -> Weights:
        with self.weights_lock:
            return self._acting.copy()

    def set_timestep(self, timestep: int) -> None:
        raise NotImplementedError

    def _restore_settings(self, configured: Mapping[str, Any]) -> None:
        raise NotImplementedError

    # For users

    def get_weights(self) -> PolicyWeights:
        """A copy of each parameter and floating-point buffer, by name.

        It also carries the model's other buffers and the observation filter, for `set_weights`.
        """
        with self.weights_lock:
            weights = PolicyWeights(as_arrays(_listed_tensors(self.model)))
            others = self._own_others()
        # An attribute that has never changed is a setting, of which a copy keeps its own.
        first = {k: v for k, v in self._first_attributes.items() if k != _ACTION_SCALE}
        weights.others = {
            name: value
            for name, value in others.items()
            if name not in weights and not (name in first and is_same(first[name], value))
        }
        weights.filter = self.filter.state_dict() if self.filter else None
        weights.origin = origins.origin_of(self)
        return weights

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Take over weights, also in the target network and on all workers.

        Args:
            weights: What `get_weights` gave.
        """
        if not isinstance(weights, Mapping):
            raise DataError(f"Weights are a dict of arrays by name, not {weights!r:.100}.")
        with self.lock, self.weights_lock:
            own = list(_listed_tensors(self.model))
            unshared = origins.unshared_names(self, own, weights)
            shared = {name: value for name, value in weights.items() if name not in unshared}
            self._check_named(shared, [name for name in own if name not in unshared])
            if activation := origins.other_activation(self, weights):
                _warn(
                    "These weights were trained with another activation, so this policy will act "
                    f"differently. Give it model={{'fcnet_activation': {activation!r}}}.",
                    stacklevel=3,
                )
            self._take_filter(weights)
            load_named(self.model, shared)
            others = (
                {**self._first_attributes, **weights.others} if hasattr(weights, "others") else {}
            )
            load_others(self.model, others)
            self._current.refill()
            if self._target:
                self._target.blend_from(self.weights, 1.0)
            self.edits += 1

    def _check_named(self, weights: Mapping[str, Any], required: list[str]) -> None:
        try:
            check_named(self.model, weights, required)
        except DataError as error:
            raise DataError(f"{error}{legacy_hint(self.observations)}") from None

    def _take_filter(self, weights: Mapping[str, Any]) -> None:
        state = getattr(weights, "filter", None)
        if self.filter and state:
            self.filter.load_state_dict(state)
        elif state and state["normalizer"]:
            _warn(
                "These weights were trained on filtered observations, but this policy has no "
                "filter. Give it observation_filter='MeanStdFilter'."
            )
        elif self.filter and not self.filter.moments.count:
            _warn(
                "These weights come without an observation filter's statistics, and this policy's "
                "filter has none yet. To copy them too, pass on what get_weights() gave, or that "
                "with changes as weights | {name: array}."
            )

    # For checkpoints

    def state_dict(self) -> dict[str, Any]:
        with self.lock:
            return {
                "spaces": stored_state.spaces_of(self),
                "weights": as_arrays(_listed_tensors(self.model)),
                _ACTION_SCALE: getattr(self.model, _ACTION_SCALE, None),
                "buffers": as_arrays(_other_tensors(self.model)),
                "altered": stored_state.alterations(self.model, self._first_tensors),
                "target": as_arrays(named_tensors(self.target_model)) if self.has_target else None,
                "updates": {name: update.state_dict() for name, update in self.updates.items()},
                "attributes": {name: held.state_dict() for name, held in self._attributes.items()},
                "configured": dict(self.configured),
                "timestep": self._current.timestep,
                "filter": self.filter.state_dict() if self.filter else None,
                "rng": self.rng.bit_generator.state,
                "counts": {name: getattr(self, name) for name in _COUNTS},
            }

    def unsaved(self) -> list[str]:
        """The names of what it holds, and `state_dict` cannot."""
        if not type(self).state_dict.__module__.startswith("flowrl."):
            return []  # Its author has seen to that.
        with self.lock:
            held = self._attributes.items()
            names = [f"{owner}.{name}" for owner, found in held for name in found.unsaved()]
            saved = {key for _, found in held for key in found.ids()}
            return names + [
                f"the global or class variable {n}" for n in self._shared.changed(saved)
            ]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if stored_state.is_version_1(state):
            state = stored_state.from_version_1(self, state)
        if (state["filter"] is None) != (self.filter is None):
            raise CheckpointError("The checkpoint was made with another observation_filter.")
        with self._at_work(), self.weights_lock:
            altered = state.get("altered", {})
            stored_state.make_room(self.model, self._first_tensors, altered)
            if self.has_target:
                stored_state.make_room(self.target_model, self._first_tensors, {})
            try:
                parameters = [name for name, _ in self.model.named_parameters()]
                required = parameters + scalings_of(self.model)
                self._check_named(state["weights"] | state["buffers"], required)
            except DataError as error:
                raise CheckpointError(f"The checkpoint is of another model. {error}") from None
            stored_state.check_spaces(self, state["spaces"])
            self._restore_settings(state["configured"])
            for name in self._attributes.keys() & state["attributes"].keys():
                self._attributes[name].load_state_dict(state["attributes"][name])
            load_named(self.model, state["weights"] | state["buffers"])
            for name, parameter in self.model.named_parameters():
                first = self._first_tensors.get(name, parameter.requires_grad)
                parameter.requires_grad_(altered.get("trainable", {}).get(name, first))
            if self.has_target:
                load_named(self.target_model, state["target"] or state["weights"])
            for model in (self.model, getattr(self, "target_model", None)):
                if isinstance(model, ActorCritic):
                    model.action_scale = state.get(_ACTION_SCALE)  # Version 1 had none.
            self._load_updates(state)
            self.set_timestep(state["timestep"])
            self._current.refill()
            if self.filter:
                self.filter.load_state_dict(state["filter"])
            self.rng.bit_generator.state = state["rng"]
            for name in _COUNTS:
                setattr(self, name, state["counts"][name])
            self.edits += 1

    def _load_updates(self, state: dict[str, Any]) -> None:
        if state["updates"] is None:  # It is loaded only to act.
            return
        if list(state["updates"]) != list(self.updates):
            raise CheckpointError(
                f"The checkpoint's policy had the updates {list(state['updates'])}, but this one "
                f"has {list(self.updates)}."
            )
        for name, update in self.updates.items():
            update.load_state_dict(state["updates"][name])


def _listed_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    tensors = named_tensors(module).items()
    return {n: t for n, t in tensors if t.is_floating_point() or isinstance(t, nn.Parameter)}


def _other_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    return {
        name: buffer for name, buffer in module.named_buffers() if not buffer.is_floating_point()
    }


def _has_same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((first.view(np.int32) == second.view(np.int32)).all())


def _warn(message: str, stacklevel: int = 4) -> None:
    warnings.warn(message, FlowWarning, stacklevel=stacklevel)
