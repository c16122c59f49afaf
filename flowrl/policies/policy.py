"""The learning half of a policy: a model, a loss, and the update that joins them."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from flowrl.data.actions import ActionCodec
from flowrl.data.batch import SampleBatch
from flowrl.data.observations import ObservationCodec
from flowrl.data.schedules import PiecewiseLinear
from flowrl.errors import CheckpointError, ConfigError, DataError
from flowrl.learning.columns import Minibatch, cut_on_cpu
from flowrl.learning.update import Update
from flowrl.learning.weights import FlatWeights
from flowrl.models.network import Memory, Model
from flowrl.policies.acting.behavior import ILLEGAL, Anatomy, Behavior, Snapshot
from flowrl.policies.config import PolicyConfig
from flowrl.policies.filter import MeanStdFilter
from flowrl.policies.twinning import twin_of
from flowrl.runtime.interrupts import uninterrupted
from flowrl.settings import Settings

Columns = dict[str, np.ndarray]
Tensors = Mapping[str, Tensor]
Loss = Tensor | tuple[Tensor, dict[str, Tensor]]
Info = dict[str, Any]

_REQUIRED = (SampleBatch.OBS, SampleBatch.ACTIONS)
_COUNTS = ("num_updates", "steps_trained", "steps_at_target_update", "updates_at_target_update")


class Policy:
    """A subclass defines `make_model`, `make_behavior` and `loss`; the rest is shared."""

    config_class: ClassVar[type[PolicyConfig]] = PolicyConfig
    has_target: ClassVar[bool] = False
    acting_settings: ClassVar[tuple[str, ...]] = ()  # Those that `make_behavior` reads.
    model: Any
    target_model: Any

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: Mapping[str, Any] | Settings | None = None,
        seed: int | None = None,
    ) -> None:
        self.config: Any = self.config_class.parse(config)
        self.observation_space, self.action_space = observation_space, action_space
        self.observations = ObservationCodec(observation_space)
        self.actions = ActionCodec(action_space)
        self.check_spaces()
        self.rng = np.random.default_rng(seed)
        self.lock = threading.RLock()  # Held while training, which another thread may be doing.
        self.num_updates = 0
        self.steps_trained = 0
        self.steps_at_target_update = self.updates_at_target_update = 0
        self.coefficients: dict[str, Tensor] = {}
        filtered = self.config.observation_filter == "MeanStdFilter"
        self.filter = MeanStdFilter(self.observations) if filtered else None
        self._lr_schedule = self.config.lr_schedule and PiecewiseLinear(self.config.lr_schedule)
        self._model_seed = int(self.rng.integers(2**63))
        self.model = self._new_model()
        self.weights = FlatWeights(self.model, self.config.device)
        self.device = self.weights.data.device
        if self.has_target:
            self.target_model = self._new_model().requires_grad_(False).eval()
            self.target_weights = FlatWeights(self.target_model, self.device)
            self.target_weights.blend_from(self.weights, 1.0)
        self.setup()
        self.updates = self.make_updates()
        self.anatomy = Anatomy(
            self.observations,
            self.actions,
            twin_of(self.model, self.weights, self._new_model),
            num_weights=self.weights.size,
            state_size=self.model.state_size,
            filters_observations=filtered,
            gamma=self.config.gamma,
            n_step=self.config.get("n_step", 1),
        )

    # What a subclass defines

    def make_model(self) -> Model:
        raise NotImplementedError

    def make_behavior(self) -> Behavior:
        """A new acting half, for one worker."""
        raise NotImplementedError

    def loss(self, batch: Tensors) -> Loss:
        """A scalar to minimise, alone or with a dict of statistics."""
        raise NotImplementedError(f"{type(self).__name__} has no loss: use its with_loss().")

    @classmethod
    def with_loss(cls, loss: Callable[[Self, Tensors], Loss]) -> type[Self]:
        """This policy class, but trained on `loss(policy, batch)`."""
        return type(getattr(loss, "__name__", cls.__name__), (cls,), {"loss": loss})

    def check_spaces(self) -> None:
        """Raise `ConfigError` if it cannot serve its spaces."""
        mask = self.observations.mask_slice
        if mask is not None and mask.stop - mask.start != sum(self.actions.categories):
            raise ConfigError(
                f"The action_mask has {mask.stop - mask.start} entries, but {self.action_space} "
                f"has {sum(self.actions.categories)} discrete options."
            )

    @property
    def needs_complete_episodes(self) -> bool:
        return False

    def setup(self) -> None:
        """Make any other state that the loss reads, once the model is there."""

    def make_updates(self) -> list[Update]:
        return [self.update_for(self.loss)]

    def prepare(self, batch: SampleBatch) -> Columns:
        """The columns that the loss will read. Work that needs no gradient belongs here."""
        return self.model_inputs(batch)

    def step(self, columns: Columns, minibatches: list[np.ndarray] | None) -> dict[str, Any]:
        return self.updates[0].step(columns, minibatches)

    def after_update(self, stats: dict[str, float]) -> None:
        """Adapt coefficients, or add to `stats`."""

    # What a subclass may call

    def update_for(self, loss: Callable[[Tensors], Loss], part: nn.Module | None = None) -> Update:
        return Update(
            self.weights,
            loss,
            trains=part,
            lr=self.config.lr,
            adam_epsilon=self.config.adam_epsilon,
            grad_clip=self.config.grad_clip,
            compile=self.config.compile,
            seed=int(self.rng.integers(2**63)),
            name=f"{type(self).__name__}'s loss",
        )

    def add_coefficient(self, name: str, value: float | np.ndarray) -> Tensor:
        """A tensor for the loss to read and others to change in place. It is checkpointed."""
        self.coefficients[name] = torch.tensor(value, dtype=torch.float32, device=self.device)
        return self.coefficients[name]

    def model_inputs(self, batch: SampleBatch) -> Columns:
        """The batch, with observations as the model takes them and choices counted from zero."""
        columns = dict(batch.columns)
        normalizer = self.filter and self.filter.normalizer
        for name in (SampleBatch.OBS, SampleBatch.NEW_OBS):
            if name in columns:
                features = self.observations.features(columns[name])
                columns[name] = normalizer(features) if normalizer else features
        if start := getattr(self.action_space, "start", 0) if self.actions.shape == () else 0:
            columns[SampleBatch.ACTIONS] = columns[SampleBatch.ACTIONS] - start
        if self.anatomy.state_size and SampleBatch.RESETS not in columns:
            columns[SampleBatch.RESETS] = np.roll(batch.trajectory_ends(), 1)
        return columns

    def memory(self, batch: Tensors, state: str = SampleBatch.STATE_IN) -> Memory | None:
        if not self.anatomy.state_size:
            return None
        learns = batch[SampleBatch.WEIGHTS] > 0 if SampleBatch.WEIGHTS in batch else None
        return Memory(batch[state], batch.get(SampleBatch.RESETS), learns)

    def masked(self, scores: Tensor, obs: Tensor) -> Tensor:
        """`scores` [rows, options], with those of illegal actions far below all others."""
        mask = self.observations.mask_slice
        return scores if mask is None else scores.masked_fill(obs[:, mask] <= 0, ILLEGAL)

    def infer(self, function: Callable[[Tensors], Any], columns: Columns) -> list[np.ndarray]:
        """The tensors that `function` makes of `columns`, with no gradient, as arrays."""
        tensors = Minibatch(columns, lambda name: cut_on_cpu(columns, None, name).to(self.device))
        with self.lock, torch.no_grad():
            return [found.cpu().numpy() for found in function(tensors)]

    # Training

    def learn_on_batch(
        self, batch: SampleBatch, num_sgd_iter: int = 1, minibatch_size: int = 0
    ) -> Info:
        """`{"learner_stats": {...}}`, and any per-row results of the loss, such as `td_error`."""
        with self.lock, uninterrupted():
            columns = self._prepared(batch)
            minibatches = self._minibatches(batch.count, num_sgd_iter, minibatch_size)
            return self._count_update(
                self._as_info(self.step(columns, minibatches), batch), batch.count
            )

    def compute_gradients(self, batch: SampleBatch) -> tuple[np.ndarray, Info]:
        if len(self.updates) > 1:
            raise ConfigError(f"{type(self).__name__} has several losses: use TrainOneStep.")
        with self.lock:
            gradient, results = self.updates[0].gradients(self._prepared(batch))
        return gradient, self._as_info(results, batch)

    def apply_gradients(self, gradient: np.ndarray, info: Info, count: int) -> Info:
        with self.lock, uninterrupted():
            self.updates[0].apply(gradient)
            return self._count_update(info, count)

    @property
    def sequence_length(self) -> int:
        """How many consecutive rows must stay together."""
        return self.config.model.max_seq_len if self.anatomy.state_size else 1

    def set_timestep(self, timestep: int) -> None:
        """Move the schedules to `timestep`."""
        if self._lr_schedule:
            for update in self.updates:
                update.lr = self._lr_schedule(timestep)

    def update_target(self) -> None:
        with self.lock:
            self.target_weights.blend_from(self.weights, self.config.tau)
            self.steps_at_target_update = self.steps_trained
            self.updates_at_target_update = self.num_updates

    def _prepared(self, batch: SampleBatch) -> Columns:
        for name in _REQUIRED:
            if name not in batch.columns:
                raise DataError(f"Cannot train on a batch with no {name!r} column: {batch!r}.")
        return self.prepare(batch)

    def _minibatches(self, rows: int, epochs: int, size: int) -> list[np.ndarray] | None:
        """Shuffled parts of near-equal size, so that no epoch ends on a noisy handful of rows."""
        if not 0 < size < rows:
            return None if epochs == 1 else [np.arange(rows)] * epochs
        run = self.sequence_length
        runs = math.ceil(rows / run)
        parts = min(math.ceil(rows / size), runs)
        minibatches = []
        for _ in range(epochs):
            for part in np.array_split(self.rng.permutation(runs), parts):
                if run > 1:
                    part = (np.sort(part)[:, None] * run + np.arange(run)).ravel()
                    part = part[part < rows]
                minibatches.append(part)
        return minibatches

    def _as_info(self, results: dict[str, Any], batch: SampleBatch) -> Info:
        if (versions := batch.columns.get(SampleBatch.WEIGHTS_VERSION)) is not None:
            results["policy_lag"] = self.num_updates - float(versions.mean())
        info = {name: rows for name, rows in results.items() if type(rows) is np.ndarray}
        for name in info:
            del results[name]
        return info | {"learner_stats": results}

    def _count_update(self, info: Info, rows: int) -> Info:
        stats = info.setdefault("learner_stats", {})
        stats["lr"] = self.updates[0].lr
        self.after_update(stats)
        self.num_updates += 1
        self.steps_trained += rows
        return info

    # Weights and state

    @property
    def version(self) -> tuple[int, ...]:
        """Changes whenever `snapshot()` would."""
        return self.weights.version, self.num_updates, self.filter.version if self.filter else 0

    def snapshot(self) -> Snapshot:
        normalizer = self.filter and self.filter.normalizer
        return Snapshot(self.weights.numpy(), self.num_updates, normalizer)

    def load_snapshot(self, snapshot: Snapshot) -> None:
        self.weights.load(snapshot.weights)
        self.num_updates = snapshot.version
        if self.filter is not None:
            self.filter.normalizer = snapshot.normalizer

    def get_weights(self) -> dict[str, np.ndarray]:
        return self.weights.named()

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.weights.load_named(weights)

    def adopt_from(self, other: "Policy") -> None:
        """Having been given `other`'s weights, take what else is needed to act and learn by them."""
        if self.has_target:
            self.target_weights.blend_from(self.weights, 1.0)
        if self.filter and other.filter and self.observation_space == other.observation_space:
            self.filter.load_state_dict(other.filter.state_dict())

    def loss_tensors(self) -> list[Tensor]:
        """Everything that the loss reads besides its batch."""
        target = [self.target_weights.data] if self.has_target else []
        return [self.weights.data, *target, *self.coefficients.values()]

    def state_dict(self) -> dict[str, Any]:
        with self.lock:
            return {
                "weights": self.weights.named(),
                "target": self.target_weights.named() if self.has_target else None,
                "updates": [update.state_dict() for update in self.updates],
                "coefficients": {k: v.cpu().numpy().copy() for k, v in self.coefficients.items()},
                "filter": self.filter and self.filter.state_dict(),
                "rng": self.rng.bit_generator.state,
                "counts": {name: getattr(self, name) for name in _COUNTS},
            }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (state["filter"] is None) != (self.filter is None):
            raise CheckpointError("The checkpoint was made with another observation_filter.")
        with self.lock:
            try:
                self.weights.load_named(state["weights"])
            except DataError as error:
                raise CheckpointError(f"The checkpoint is of another model. {error}") from None
            if self.has_target:
                self.target_weights.load_named(state["target"] or state["weights"])
            for update, saved in zip(self.updates, state["updates"], strict=True):
                lr = update.lr  # A setting, which may be overridden on loading.
                update.load_state_dict(saved)
                update.lr = lr
            for name in self.coefficients.keys() & state["coefficients"].keys():
                self.coefficients[name].copy_(torch.tensor(state["coefficients"][name]))
            if self.filter is not None:
                self.filter.load_state_dict(state["filter"])
            self.rng.bit_generator.state = state["rng"]
            for name in _COUNTS:
                setattr(self, name, state["counts"][name])

    def _new_model(self) -> Model:
        with torch.random.fork_rng(devices=[]):  # Layers draw from torch's global generator.
            torch.default_generator.manual_seed(self._model_seed)
            return self.make_model()
