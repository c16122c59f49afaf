"""Training a policy on a batch."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from flowrl.data.batch import SampleBatch
from flowrl.errors import ConfigError, DataError, did_you_mean
from flowrl.learning.held import load_others
from flowrl.learning.minibatches import shuffled_minibatches
from flowrl.learning.sequence import joined, run_updates
from flowrl.learning.update import Update
from flowrl.policies.configuring import ConfigurablePolicy
from flowrl.policies.saturation import warn_if_saturated
from flowrl.runtime.generators import seeded_generators, seeded_torch
from flowrl.runtime.interrupts import uninterrupted

Columns = dict[str, np.ndarray]
Info = dict[str, Any]

_NOTHING = nullcontext()


class TrainablePolicy(ConfigurablePolicy):
    """What the training operators call."""

    _player: Any
    _all_generators = False  # Whether its code seems to draw from numpy's or Python's.
    sequence_length: Any

    def __init__(self, seed: int | None) -> None:
        super().__init__(seed)
        self.first_seed = self.seed = seed
        self._draws = np.random.SeedSequence(seed).generate_state(9)[-1].item()

    def prepare(self, batch: SampleBatch) -> Columns:
        raise NotImplementedError

    def statistics(self, columns: Columns) -> dict[str, float]:
        """Statistics of a whole batch, to report with those of the losses.

        Args:
            columns: What `prepare` gave.
        """
        return {}

    def after_update(self, stats: dict[str, float]) -> None:
        """A hook that runs after each batch has been trained on, such as to adapt a coefficient.

        Args:
            stats: The batch's learner statistics, which it may add to.
        """

    def learn_on_batch(
        self,
        batch: SampleBatch,
        num_sgd_iter: int = 1,
        minibatch_size: int = 0,
        updates: Sequence[str] | None = None,
    ) -> Info:
        """`{"learner_stats": {...}}`, and any per-row results of the losses, such as `td_error`."""
        chosen = self.updates if updates is None else self.named_updates(updates)
        if not chosen:
            return {"learner_stats": {}}
        with self._at_work(), uninterrupted(), self._seeded_beyond_torch():
            columns = self._prepared(batch)
            if not self.num_updates:
                warn_if_saturated(self.model, columns, filtered=self.filter is not None)
            minibatches = shuffled_minibatches(
                batch.count, num_sgd_iter, minibatch_size, self.sequence_length, self.rng
            )
            others = self.weights.others()
            try:
                by_name = run_updates(chosen, columns, minibatches)
            except DataError:
                self._take_back(others)
                raise
            if len(self.updates) == 1:
                (results,) = by_name.values()
            else:
                results = joined(by_name, first=next(iter(self.updates)))
            results |= self.statistics(columns)
            if (versions := batch.columns.get(SampleBatch.WEIGHTS_VERSION)) is not None:
                results["policy_lag"] = self.num_updates - float(versions.mean())
            return self._count_update(_as_info(results), batch.count)

    def named_updates(self, names: Sequence[str]) -> dict[str, Update]:
        """Those of these names, in the policy's own order."""
        for name in names:
            if name not in self.updates:
                raise ConfigError(
                    f"{type(self).__name__} has no update {name!r}, only {list(self.updates)}."
                    + did_you_mean(name, self.updates)
                )
        return {name: update for name, update in self.updates.items() if name in names}

    def compute_gradients(self, batch: SampleBatch) -> tuple[np.ndarray, Info]:
        update = self._only_update()
        with self._at_work(), self._seeded_beyond_torch():
            columns, others = self._prepared(batch), self.weights.others()
            if not self.num_updates:
                warn_if_saturated(self.model, columns, filtered=self.filter is not None)
            try:
                gradient, results = update.gradients(columns)
            except DataError:
                self._take_back(others)
                raise
            return gradient, _as_info(results | self.statistics(columns))

    def apply_gradients(self, gradient: np.ndarray, info: Info, count: int) -> Info:
        with self._at_work(), uninterrupted():
            self._only_update().apply(gradient)
            return self._count_update(info, count)

    def reseed(self, seed: int) -> None:
        """New random streams for its minibatches and its losses."""
        with self.lock:
            self.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
            self.seed, self._draws, self._player = seed, int(self.rng.integers(2**32)), None
            for update in self.updates.values():
                update.reseed(int(self.rng.integers(2**63)))

    def _only_update(self) -> Update:
        if len(self.updates) != 1:
            raise ConfigError(f"{type(self).__name__} has several losses: use TrainOneStep.")
        return next(iter(self.updates.values()))

    def _prepared(self, batch: SampleBatch) -> Columns:
        rewards = batch.columns.get(SampleBatch.REWARDS)
        if rewards is not None and rewards.ndim != 1:
            raise one_number_a_row(SampleBatch.REWARDS, rewards)
        if self._is_built_in("prepare"):
            return self.prepare(batch)
        with self._seeded():
            return self.prepare(batch)

    def _take_back(self, others: Mapping[str, Any]) -> None:
        """A refused batch must not leave NaN in running statistics."""
        buffers = dict(self.model.named_buffers())
        load_others(self.model, {name: value for name, value in others.items() if name in buffers})

    def _count_update(self, info: Info, rows: int) -> Info:
        stats = info.setdefault("learner_stats", {})
        lr = next(iter(self.updates.values())).optimizer.param_groups[0].get("lr")
        if lr is not None:
            stats["lr"] = float(lr)
        if self._is_built_in("after_update"):
            self.after_update(stats)
        else:
            with self._seeded():
                self.after_update(stats)
        self.num_updates += 1
        self.steps_trained += rows
        return info

    def _is_built_in(self, hook: str) -> bool:
        return (getattr(getattr(self, hook), "__module__", None) or "").startswith("flowrl.")

    def _seeded(self) -> AbstractContextManager[None]:
        """For a user's code, which may draw from the global generators."""
        self._draws += 1
        is_quick = self.device.type == "cpu" and not self._all_generators
        return (seeded_torch if is_quick else seeded_generators)(self._draws)

    def _seeded_beyond_torch(self) -> AbstractContextManager[None]:
        """For the losses, whose updates seed torch's generator themselves."""
        return self._seeded() if self._all_generators else _NOTHING

    def replica_state(self) -> dict[str, Any]:
        """What a worker's replica has of its own: its random streams and its recordings."""
        sources = {name: update.source.state_dict() for name, update in self.updates.items()}
        state = {"rng": self.rng.bit_generator.state, "draws": self._draws, "sources": sources}
        return state | {"player": self._player_state()}

    def load_replica_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state, self._draws = state["rng"], state["draws"]
        self._load_player(state.get("player"))
        for name, update in self.updates.items():
            update.source.load_state_dict(state["sources"][name])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"draws": self._draws, "player": self._player_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._draws = state.get("draws", self._draws)
        self._load_player(state.get("player"))

    def _own_player(self) -> Any:
        raise NotImplementedError

    def _player_state(self) -> dict[str, Any]:
        """An operator may explore by `compute_actions`, whose draws must then resume too."""
        seed = None if self.seed is None else int(self.seed)
        return {"seed": seed, "behavior": self._player and self._player.behavior.state_dict()}

    def _load_player(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            self.seed, self._player = state["seed"], None
            if state["behavior"] is not None:
                self._own_player().current_behavior().load_state_dict(state["behavior"])


def one_number_a_row(name: str, column: Any) -> DataError:
    """Or a loss would silently broadcast it to [rows, rows]."""
    return DataError(
        f"The column {name!r} must hold one number a row, but its shape is {tuple(column.shape)}."
    )


def _as_info(results: dict[str, Any]) -> Info:
    """Per-row results stay at the top; single numbers go under `learner_stats`."""
    per_row = {name: rows for name, rows in results.items() if type(rows) is np.ndarray}
    return per_row | {"learner_stats": {k: v for k, v in results.items() if k not in per_row}}
