"""APPO's queue between sampling and learning (Luo et al., arXiv 1912.00167)."""

import copy
import queue
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from flowrl.data.batch import MultiAgentBatch, SampleBatch
from flowrl.errors import require_count
from flowrl.flow.metrics import Metrics, Timer
from flowrl.flow.resource import Channel
from flowrl.replay.base import Buffer


@dataclass(slots=True)
class _Slot:
    batch: Any
    uses_left: int


class CircularBuffer(Channel, Buffer):
    """A queue that keeps the newest batches, and hands each out several times, as in APPO.

    It goes with `Enqueue`, `Dequeue` and `LearnerThread`. Adding never waits: a learner that falls
    behind loses the oldest batches, and they are counted. `len` is the number of uses left. It is
    safe for several threads.

    Args:
        num_batches: How many batches it keeps.
        iterations_per_batch: The most times that each is handed out.
        seed: The seed of its draws. By default it comes from the plan that uses it.
        store_in_checkpoints: Whether a checkpoint holds the batches.
    """

    kind = "queue"

    def __init__(
        self,
        num_batches: int,
        iterations_per_batch: int,
        seed: int | None = None,
        *,
        store_in_checkpoints: bool = True,
    ) -> None:
        Channel.__init__(self)
        Buffer.__init__(self, seed, store_in_checkpoints)
        self.num_batches = require_count("num_batches", num_batches)
        self.iterations_per_batch = require_count("iterations_per_batch", iterations_per_batch)
        self.num_steps_dropped = self.num_steps_dropped_untrained = 0
        self._slots: deque[_Slot] = deque()  # Oldest first. A spent one stays, without its batch.
        # Entered directly: a Ctrl-C could fall inside the condition's `__enter__`, and leak it.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._add_timer, self._sample_timer = Timer(), Timer()

    def __len__(self) -> int:
        with self._lock:
            return sum(slot.uses_left for slot in self._slots)

    @property
    def filled(self) -> bool:
        """Whether `num_batches` batches have been added."""
        with self._lock:
            return len(self._slots) == self.num_batches

    def add(self, batch: Any) -> int:
        """Add a batch. Once the buffer is filled, it replaces the oldest.

        Args:
            batch: A batch. Any other item counts as one env step.

        Returns:
            The env steps of the batch that it replaced, if that had a use left, and otherwise 0.
        """
        return self._add(batch)[0]

    def sample(self, timeout: float | None = None) -> Any:
        """Hand out a batch, drawn uniformly from the uses that are left.

        Args:
            timeout: The seconds to wait for one before it raises `queue.Empty`; `None` is for ever.
        """
        started = time.perf_counter()
        with self._lock:
            uses = self._changed.wait_for(self.__len__, timeout)
            if not uses:
                raise queue.Empty
            batch = self._spend(int(self._rng.integers(uses)))
            self._sample_timer.push(time.perf_counter() - started)
        return batch

    def try_put(self, item: Any, metrics: Metrics) -> bool:
        with metrics.timers["circular_buffer_add"]:
            dropped, untrained = self._add(item)
        metrics.counters["num_steps_dropped"] += dropped
        metrics.counters["num_steps_dropped_untrained"] += untrained
        return True

    def try_get(self, metrics: Metrics) -> Any:
        started = time.perf_counter()
        batch = self.sample(timeout=0)
        metrics.timers["circular_buffer_sample"].push(time.perf_counter() - started)
        return batch

    def describe(self) -> str:
        return f"CircularBuffer({self.num_batches} batches × {self.iterations_per_batch} uses)"

    def statistics(self) -> dict[str, float]:
        with self._lock:
            return {
                **super().statistics(),
                "capacity": self.num_batches * self.iterations_per_batch,
                "num_steps_dropped": self.num_steps_dropped,
                "num_steps_dropped_untrained": self.num_steps_dropped_untrained,
                "add_time_s": self._add_timer.total,
                "sample_time_s": self._sample_timer.total,
            }

    def state_dict(self) -> dict[str, Any]:
        with self._lock:
            dropped = [self.num_steps_dropped, self.num_steps_dropped_untrained]
            return {**super().state_dict(), "dropped": dropped}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self._lock:
            super().load_state_dict(state)
            self.num_steps_dropped, self.num_steps_dropped_untrained = state["dropped"]
            self._changed.notify_all()
        self.ring()

    def _add(self, batch: Any) -> tuple[int, int]:
        """Add `batch`. Gives the steps that this dropped, and those of them never handed out."""
        started = time.perf_counter()
        dropped = untrained = 0
        with self._lock:
            if self.filled and (evicted := self._slots.popleft()).uses_left:
                dropped = _env_steps(evicted.batch)
                untrained = dropped if evicted.uses_left == self.iterations_per_batch else 0
            self._slots.append(_Slot(batch, self.iterations_per_batch))
            self.num_added += _env_steps(batch)
            self.num_steps_dropped += dropped
            self.num_steps_dropped_untrained += untrained
            self._changed.notify_all()
            self._add_timer.push(time.perf_counter() - started)
        self.ring()
        return dropped, untrained

    def _spend(self, use: int) -> Any:
        """Spend the `use`-th of the remaining uses, and give its batch."""
        for slot in self._slots:
            use -= slot.uses_left
            if use < 0:
                break
        batch = slot.batch
        slot.uses_left -= 1
        if not slot.uses_left:
            slot.batch = None
        elif isinstance(batch, (SampleBatch, MultiAgentBatch)):
            batch = batch.copy(shallow=True)  # The next user must not see this one's columns.
        return batch

    def _contents(self) -> list[tuple[Any, int]]:
        return [(slot.batch, slot.uses_left) for slot in self._slots]

    def _set_contents(self, contents: Any) -> None:
        self._slots = deque(
            _Slot(copy.deepcopy(batch), min(uses_left, self.iterations_per_batch))
            for batch, uses_left in (contents or [])[-self.num_batches :]
        )


def _env_steps(item: Any) -> int:
    return item.env_steps() if hasattr(item, "env_steps") else 1
