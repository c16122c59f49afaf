"""Replay of single steps or short sequences, uniform or prioritized."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, SampleBatch, require_batch
from flowrl.data.memory import require_memory
from flowrl.data.schedules import PiecewiseLinear
from flowrl.errors import ConfigError, DataError, require_amount, require_count
from flowrl.replay.base import Buffer
from flowrl.replay.rows import ColumnType, layout_of
from flowrl.replay.table import Table, TableSettings, saved_layout, stored_columns
from flowrl.runtime.interrupts import uninterrupted

PriorityUpdates = Mapping[str, tuple[np.ndarray, np.ndarray]]


class ReplayBuffer(Buffer):
    """A replay buffer of one policy's newest transitions, uniform or prioritized.

    Every batch added must have the first one's columns; one of integers turns to floats when
    fractions come. Frames of uint8 images are stored once. `len` counts rows, so an empty buffer is
    falsy. It is not safe for several threads.

    A prioritized buffer draws a row in proportion to (|TD error| + ε)^α, and a batch has importance
    `weights`, the largest of them 1. A new row gets the highest priority so far, unless its batch
    has TD errors in a `priorities` column.

    With a `replay_sequence_length` L above 1, a batch is `replay_batch_size // L` sequences, at
    least one, of `replay_burn_in` + L rows each. The drawn row is the first after the burn-in; the
    rest are its neighbours in its episode, or repeats of the nearest one where they run out.
    Burn-in and repeats have `weights` 0 and `batch_indexes` −1. `resets` is True up to and
    including each sequence's first real row.

    Args:
        capacity: The most rows that it holds.
        learning_starts: The env steps that must be added before it gives a batch.
        replay_batch_size: The rows in a batch, which are drawn with replacement.
        prioritized_replay_alpha: The exponent α of the priorities; 0 is uniform replay.
        prioritized_replay_beta: The exponent β of the importance weights, or a schedule
            `[[steps, value], ...]`. That goes by the steps that the plan has sampled, or outside a
            plan by those added.
        prioritized_replay_eps: The ε that is added to each absolute TD error.
        seed: The seed of its draws. By default it comes from the plan that uses it.
        replay_sequence_length: The steps that are trained on in each replayed sequence.
        replay_burn_in: The steps before those, which only warm up the recurrent state.
        store_in_checkpoints: Whether a checkpoint holds the rows. If not, it warms up again after a
            restore.
    """

    num_shards = 1

    def __init__(
        self,
        capacity: int,
        learning_starts: int = 0,
        replay_batch_size: int = 32,
        prioritized_replay_alpha: float = 0.0,
        prioritized_replay_beta: float | Sequence[Sequence[float]] = 0.4,
        prioritized_replay_eps: float = 1e-6,
        seed: int | None = None,
        *,
        replay_sequence_length: int = 1,
        replay_burn_in: int = 0,
        store_in_checkpoints: bool = True,
    ) -> None:
        super().__init__(seed, store_in_checkpoints)
        shards = self.num_shards
        self.capacity = require_count("capacity", capacity, minimum=shards) // shards
        self.learning_starts = require_count("learning_starts", learning_starts, 0) // shards
        self.replay_batch_size = require_count("replay_batch_size", replay_batch_size)
        self._settings = TableSettings(
            self.capacity,
            self.replay_batch_size,
            alpha=require_amount("prioritized_replay_alpha", prioritized_replay_alpha),
            eps=require_amount("prioritized_replay_eps", prioritized_replay_eps),
            sequence_length=require_count("replay_sequence_length", replay_sequence_length),
            burn_in=require_count("replay_burn_in", replay_burn_in, minimum=0),
        )
        self.prioritized = self._settings.prioritized
        self._beta = beta_schedule(prioritized_replay_beta)
        self.anneals_beta = self.prioritized and callable(self._beta)
        self.steps_sampled: int | None = None  # The plan's count, which `Replay` keeps current.
        self._tables: dict[str, Table] = {}  # By policy id, from that policy's first row on.
        self._require_room([ColumnType("the least that a row holds", np.dtype(bool), ())])

    def __len__(self) -> int:
        return sum(map(len, self._tables.values()))

    @property
    def beta(self) -> float:
        """The exponent of the importance weights, as its schedule now has it."""
        return self.beta_at(self.steps_sampled, self.num_added)

    def beta_at(self, steps_sampled: int | None, num_added: int) -> float:
        if not callable(self._beta):
            return self._beta
        return self._beta(num_added * self.num_shards if steps_sampled is None else steps_sampled)

    def add(self, batch: Batch) -> None:
        """Copy a batch in. Once the buffer is full, it replaces the oldest rows.

        Args:
            batch: A `SampleBatch`.
        """
        batch = require_batch(batch)
        if not isinstance(batch, SampleBatch):
            raise DataError("A ReplayBuffer holds one policy's rows: use a MultiAgentReplayBuffer.")
        with uninterrupted():
            self._add_rows(DEFAULT_POLICY_ID, batch)
            self.num_added += batch.count

    def replay(self) -> Batch | None:
        """Draw a batch in new arrays, or give `None` until `learning_starts` steps were added."""
        if self.num_added < self.learning_starts or not self._tables:
            return None
        batch = self._tables[DEFAULT_POLICY_ID].draw(self._rng, self.beta)
        batch.source = self
        return batch

    def update_priorities(
        self,
        indexes: np.ndarray | PriorityUpdates,
        td_errors: np.ndarray | None = None,
        policy_id: str = DEFAULT_POLICY_ID,
    ) -> None:
        """Set the priorities of replayed rows that are still held, as `UpdatePriorities` does.

        Args:
            indexes: A replayed batch's `batch_indexes`, or for several policies at once
                `{policy_id: (indexes, td_errors)}`.
            td_errors: The TD error of each of those rows.
            policy_id: The policy whose rows they are.
        """
        with uninterrupted():
            for name, update in priority_updates(indexes, td_errors, policy_id).items():
                if (table := self._table_meant_by(name)) is not None:
                    table.update_priorities(*update)

    def _table_meant_by(self, policy_id: str) -> Table | None:
        """The default id also stands for the only policy. One that was removed has no table."""
        tables = self._tables
        if policy_id in tables or policy_id != DEFAULT_POLICY_ID:
            return tables.get(policy_id)
        if len(tables) > 1 and self.prioritized:
            raise DataError(
                f"These priorities could be for any of the policies {list(tables)}. Name one with "
                "policy_id=, or pass {policy_id: (indexes, td_errors)}."
            )
        return next(iter(tables.values()), None)

    def check_fits(self, observation_shape: tuple[int, ...], observation_dtype: Any) -> None:
        """Raise `ConfigError` if such observations alone would overfill memory."""
        dtype, shape = np.dtype(observation_dtype), tuple(observation_shape)
        names = (SampleBatch.OBS, SampleBatch.NEW_OBS)
        self._require_room([ColumnType(name, dtype, shape) for name in names])

    def describe(self) -> str:
        prioritized = ", prioritized" if self.prioritized else ""
        return f"{type(self).__name__}(capacity={self.capacity}{prioritized})"

    def statistics(self) -> dict[str, float]:
        beta = {"beta": self.beta} if self.anneals_beta else {}
        return {**super().statistics(), "capacity": self.capacity, **beta}

    def _add_rows(self, policy_id: str, rows: SampleBatch) -> None:
        if not rows.count:
            return
        table = self._tables.get(policy_id)
        if table is None:
            if not (layout := layout_of(stored_columns(rows))):
                raise DataError(f"A replay buffer stores none of the columns {list(rows)}.")
            self._require_room(layout, *(other.layout for other in self._tables.values()))
            table = Table(self._settings, layout)
        table.add(rows)
        self._tables[policy_id] = table

    def _require_room(self, *layouts: list[ColumnType]) -> None:
        """Raise `ConfigError` unless memory can hold a full table for each of `layouts`."""
        require_memory(
            sum(map(self._settings.bytes_when_full, layouts)) * self.num_shards,
            f"A replay buffer of capacity {self.capacity * self.num_shards:,}",
        )

    def _contents(self) -> dict[str, Any]:
        return {"tables": {name: table.state_dict() for name, table in self._tables.items()}}

    def _set_contents(self, contents: dict[str, Any] | None) -> None:
        states = {} if contents is None else contents["tables"]
        self._require_room(*map(saved_layout, states.values()))
        tables = {name: Table(self._settings, saved_layout(states[name])) for name in states}
        for name, table in tables.items():
            table.load_state_dict(states[name])
        self._tables = tables


def beta_schedule(beta: Any) -> float | PiecewiseLinear:
    """`prioritized_replay_beta`, checked."""
    if not isinstance(beta, list | tuple | np.ndarray):
        return require_amount("prioritized_replay_beta", beta)
    try:
        schedule = PiecewiseLinear(beta)
    except ConfigError as error:
        raise ConfigError(f"prioritized_replay_beta is no number or schedule. {error}") from None
    for _, value in beta:
        require_amount("Each value of prioritized_replay_beta", value)
    return schedule


def priority_updates(
    indexes: np.ndarray | PriorityUpdates, td_errors: np.ndarray | None, policy_id: str
) -> PriorityUpdates:
    """Either form of `update_priorities`' arguments as `{policy_id: (indexes, td_errors)}`."""
    if isinstance(indexes, Mapping):
        return indexes
    if td_errors is None:
        raise DataError("update_priorities needs the TD errors as well as the indexes.")
    return {policy_id: (indexes, td_errors)}
