"""Replay that keeps each policy's rows apart."""

from typing import Any

from flowrl.data.batch import Batch, MultiAgentBatch, by_policy, require_batch
from flowrl.errors import require_count
from flowrl.replay.buffer import ReplayBuffer
from flowrl.runtime.interrupts import uninterrupted


class MultiAgentReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` that keeps `capacity` rows for each policy.

    `learning_starts` counts env steps, and `len` the rows of all policies.

    Args:
        *args: The arguments of `ReplayBuffer`.
        num_shards: How many such buffers make up the whole. Each takes that share of `capacity` and
            of `learning_starts`.
        **settings: The keywords of `ReplayBuffer`.
    """

    def __init__(self, *args: Any, num_shards: int = 1, **settings: Any) -> None:
        self.num_shards = require_count("num_shards", num_shards)
        super().__init__(*args, **settings)
        self._multi_agent = False

    def add(self, batch: Batch) -> None:
        """Copy each policy's rows in.

        Args:
            batch: A `MultiAgentBatch`, or a `SampleBatch` for the default policy.
        """
        batch = require_batch(batch)
        with uninterrupted():
            self._multi_agent |= isinstance(batch, MultiAgentBatch)
            for policy_id, rows in by_policy(batch).items():
                self._add_rows(policy_id, rows)
            self.num_added += batch.count

    def replay(self) -> Batch | None:
        """Draw `replay_batch_size` rows of every policy, or give `None` during warm-up.

        The batch is a `MultiAgentBatch` once one was added, and until then a `SampleBatch`.
        """
        if not (self._multi_agent and self.ready):
            return super().replay()
        beta = self.beta
        parts = {name: table.draw(self._rng, beta) for name, table in self._tables.items()}
        batch = MultiAgentBatch(parts, self.replay_batch_size)
        batch.source = self
        for rows in parts.values():
            rows.source = self
        return batch

    def remove_policy(self, policy_id: str) -> None:
        """Forget a policy's rows, if there are any."""
        self._tables.pop(policy_id, None)

    def sizes(self) -> dict[str, int]:
        """The number of rows held for each policy."""
        return {policy_id: len(table) for policy_id, table in self._tables.items()}

    def _contents(self) -> dict[str, Any]:
        return {**super()._contents(), "multi_agent": self._multi_agent}

    def _set_contents(self, contents: dict[str, Any] | None) -> None:
        super()._set_contents(contents)
        self._multi_agent = contents is not None and contents["multi_agent"]
