"""Replay of whole batches."""

from typing import Any

from flowrl.data.batch import Batch, require_batch
from flowrl.errors import require_count
from flowrl.replay.base import Buffer


class SimpleReplayBuffer(Buffer):
    """A replay buffer of whole batches.

    Batches are copied on the way in and on the way out. `len` counts batches.

    Args:
        num_slots: How many of the newest batches it keeps.
        seed: The seed of its draws. By default it comes from the plan that uses it.
        store_in_checkpoints: Whether a checkpoint holds the batches.
    """

    def __init__(
        self, num_slots: int, seed: int | None = None, *, store_in_checkpoints: bool = True
    ) -> None:
        super().__init__(seed, store_in_checkpoints)
        self.num_slots = require_count("num_slots", num_slots)
        self._batches: list[Batch] = []  # Oldest first.

    def __len__(self) -> int:
        return len(self._batches)

    def add(self, batch: Batch) -> None:
        """Copy a batch in. Once the buffer is full, it replaces the oldest.

        Args:
            batch: A `SampleBatch` or a `MultiAgentBatch`.
        """
        batch = require_batch(batch)
        self._batches.append(batch.copy())
        del self._batches[: -self.num_slots]
        self.num_added += batch.count

    def replay(self) -> Batch | None:
        """A copy of a batch drawn uniformly, or None while there is none."""
        if not self.ready:
            return None
        batch = self._batches[self._rng.integers(len(self))].copy()
        batch.source = self
        return batch

    def describe(self) -> str:
        return f"SimpleReplayBuffer(num_slots={self.num_slots})"

    def statistics(self) -> dict[str, float]:
        return {**super().statistics(), "capacity": self.num_slots}

    def _contents(self) -> list[Batch]:
        return list(self._batches)

    def _set_contents(self, contents: Any) -> None:
        self._batches = [batch.copy() for batch in (contents or [])[-self.num_slots :]]
