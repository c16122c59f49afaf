"""A replay buffer in a process of its own."""

import copy
import math
import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, SampleBatch, by_policy, require_batch
from flowrl.errors import FlowWarning, WorkerError
from flowrl.flow.resource import Resource
from flowrl.replay.base import warn_of_unexpected_contents
from flowrl.replay.buffer import PriorityUpdates, priority_updates
from flowrl.replay.multi_agent import MultiAgentReplayBuffer
from flowrl.runtime.actor import Actor, ActorDied, Future
from flowrl.runtime.backends import get_backend

_MAX_UNANSWERED_WRITES = 8
_MAX_RESTARTS_IN_A_ROW = 10  # With no batch between. Generous, as a warm-up may be long.
_WARN_AFTER_S = 30.0
# Each replacement's batch indexes start this much higher, so none of them names an earlier row.
_INDEXES_PER_LIFE = 1 << 44


class ReplayActor(Resource):
    """A `MultiAgentReplayBuffer` in a process of its own, from first use until `stop()`.

    The actor serves calls in order. `add` and `update_priorities` wait only when it is several
    calls behind, so their errors are raised by a later call. An actor that dies is replaced by an
    empty one, with a warning, unless it keeps dying before it gives a batch. An empty one is falsy:
    compare it with `None`.

    Args:
        *args: The arguments of `ReplayBuffer`.
        backend: Where it runs: `"multiprocess"`, `"ray"`, or `"inline"` for this process.
        **settings: The keywords of `MultiAgentReplayBuffer`.
    """

    kind = "buffer"

    def __init__(self, *args: Any, backend: str = "multiprocess", **settings: Any) -> None:
        self._blank = blank = MultiAgentReplayBuffer(*args, **settings)
        # On Ray, the CPUs are the rollout workers'.
        self._backend = get_backend(backend, resources={"CPU": 0})
        self.capacity = blank.capacity
        self.learning_starts = blank.learning_starts
        self.prioritized = blank.prioritized
        self.anneals_beta = blank.anneals_beta
        self.steps_sampled: int | None = None  # The plan's count, which `Replay` keeps current.
        self.store_in_checkpoints = blank.store_in_checkpoints
        self.seed = blank.seed
        self.num_added = self.num_restarts = 0
        self._sizes: dict[str, int] = {}  # As they will be once every write is served.
        self._writes: deque[Future] = deque()
        self._actor: Actor | None = None
        self._refusal: str | None = None
        self._restarts_in_a_row = 0
        self._warned_of_silence = False

    @property
    def ready(self) -> bool:
        """Whether a request made now would give a batch. Does not ask the actor."""
        return self.num_added >= self.learning_starts and any(self._sizes.values())

    @property
    def pid(self) -> int | None:
        """The id of the actor's process, while there is one."""
        return None if self._actor is None else self._actor.pid

    def __len__(self) -> int:
        return self._ask(len)

    def add(self, batch: Batch) -> None:
        """Send a batch to the buffer.

        Args:
            batch: A `SampleBatch` or a `MultiAgentBatch`.
        """
        batch = require_batch(batch)
        self._write(MultiAgentReplayBuffer.add, batch)
        self.num_added += batch.count
        for policy_id, rows in by_policy(batch).items():
            self._sizes[policy_id] = min(self._sizes.get(policy_id, 0) + rows.count, self.capacity)

    def replay(self) -> Batch | None:
        """Draw a batch and wait for it. It is `None` during warm-up, or if the actor dies first."""
        batch = self.request().result()
        self._settle_writes()
        return batch

    def request(self) -> Future:
        """`replay()` without waiting. The outcome is None if the actor dies first."""
        self._settle_writes()
        return _Request(self, _replay, self.steps_sampled)

    def update_priorities(
        self,
        indexes: np.ndarray | PriorityUpdates,
        td_errors: np.ndarray | None = None,
        policy_id: str = DEFAULT_POLICY_ID,
    ) -> None:
        """Send new priorities. Those for rows of an actor that has since died are ignored.

        Args:
            indexes: A replayed batch's `batch_indexes`, or for several policies at once
                `{policy_id: (indexes, td_errors)}`.
            td_errors: The TD error of each of those rows.
            policy_id: The policy whose rows they are.
        """
        updates = priority_updates(indexes, td_errors, policy_id)
        if self.prioritized:
            self._settle_writes(leave=_MAX_UNANSWERED_WRITES - 1)  # It may reveal a death.
            offset = self.num_restarts * _INDEXES_PER_LIFE
            self._writes.append(_Call(self, _update_priorities, dict(updates), offset))

    def remove_policy(self, policy_id: str) -> None:
        self._ask(MultiAgentReplayBuffer.remove_policy, policy_id)
        self._sizes.pop(policy_id, None)

    def sizes(self) -> dict[str, int]:
        return self._ask(MultiAgentReplayBuffer.sizes)

    def check_fits(self, observation_shape: tuple[int, ...], observation_dtype: Any) -> None:
        self._blank.check_fits(observation_shape, observation_dtype)

    def stop(self) -> None:
        """End the actor for good."""
        self._refusal = f"{self.describe()} was stopped. Make a new one to go on."
        if (actor := self._let_go()) is not None:
            actor.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def describe(self) -> str:
        return self._blank.describe().replace(type(self._blank).__name__, type(self).__name__)

    @property
    def beta(self) -> float:
        """As `ReplayBuffer.beta`. Does not ask the actor."""
        return self._blank.beta_at(self.steps_sampled, self.num_added)

    def statistics(self) -> dict[str, float]:
        return {
            "size": sum(self._sizes.values()),
            "num_added": self.num_added,
            "capacity": self.capacity,
            "num_restarts": self.num_restarts,
            **({"beta": self.beta} if self.anneals_beta else {}),
        }

    def offer_seed(self, seed: int) -> None:
        self._blank.offer_seed(seed)
        self.seed = self._blank.seed
        if self._actor is not None:
            self._write(MultiAgentReplayBuffer.offer_seed, seed)

    def reseed(self, seed: int) -> None:
        self._blank.reseed(seed)
        self.seed = seed
        if self._actor is not None:
            self._write(MultiAgentReplayBuffer.reseed, seed)

    def state_dict(self) -> dict[str, Any]:
        state = self._ask(_save, self.store_in_checkpoints)
        return {**state, "num_restarts": self.num_restarts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._started()
        self.num_added, self._sizes = self._ask(_load, state)
        self.num_restarts = state.get("num_restarts", 0)
        warn_of_unexpected_contents(state, self.store_in_checkpoints, self.describe())

    def _started(self) -> Actor:
        self._refuse_if_stopped()
        if self._actor is None:
            self._actor = self._backend.start(copy.deepcopy, self._blank, name="replay actor")
        return self._actor

    def _refuse_if_stopped(self) -> None:
        if self._refusal is not None:
            raise WorkerError(self._refusal)

    def _write(self, function: Callable[..., None], *args: Any) -> None:
        self._settle_writes(leave=_MAX_UNANSWERED_WRITES - 1)
        self._writes.append(_Call(self, function, *args))

    def _ask(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(buffer, *args)`, after every earlier call. Needs no actor before the first."""
        self._refuse_if_stopped()
        self._settle_writes(leave=0)
        if self._actor is None:
            return function(copy.deepcopy(self._blank), *args)
        while True:
            try:
                return _Call(self, function, *args).result()
            except ActorDied as death:
                self._replace(death)

    def _settle_writes(self, leave: int = _MAX_UNANSWERED_WRITES) -> None:
        """Take in the writes that are done, and wait until at most `leave` are not."""
        while self._writes and (len(self._writes) > leave or self._writes[0].done()):
            try:
                self._writes[0].result()
            except ActorDied as death:
                self._replace(death)
            except WorkerError:
                self._writes.popleft()
                self.num_added, self._sizes = self._ask(_counts)
                raise
            else:
                self._writes.popleft()

    def _replace(self, death: ActorDied) -> None:
        if (dead := self._let_go()) is not None:
            dead.kill()
        self.num_added = 0
        if self._restarts_in_a_row >= _MAX_RESTARTS_IN_A_ROW:
            self._refusal = (
                f"The {death} Giving up on it, after {self._restarts_in_a_row} restarts with no "
                "batch between. If it runs out of memory, lower its capacity."
            )
            raise WorkerError(self._refusal) from death
        self._restarts_in_a_row += 1
        self.num_restarts += 1
        self._started()
        warnings.warn(
            f"The {death} It was replaced by an empty one, which warms up again.",
            FlowWarning,
            stacklevel=2,
        )

    def _let_go(self) -> Actor | None:
        actor, self._actor = self._actor, None
        self._writes.clear()
        self._sizes = {}
        return actor


class _Call(Future):
    """`function(buffer, *args)` on its way. Warns once for each silence of the actor."""

    def __init__(self, handle: ReplayActor, function: Callable[..., Any], *args: Any) -> None:
        self._handle, self._actor = handle, handle._started()
        self._reply = self._actor.call(function, *args)
        self._offset = handle.num_restarts * _INDEXES_PER_LIFE
        self._overdue_at = time.monotonic() + _WARN_AFTER_S

    def done(self) -> bool:
        if self._reply.done():
            self._handle._warned_of_silence = False
            return True
        if time.monotonic() >= self.deadline():
            self._handle._warned_of_silence = True
            message = (
                f"The replay actor (pid {self._actor.pid}) has not answered in {_WARN_AFTER_S:g} "
                "s. If it hangs, kill it, and it will be replaced."
            )
            warnings.warn(message, FlowWarning, stacklevel=2)
        return False

    def ready(self) -> bool:
        return self._reply.ready()

    def fileno(self) -> int:
        return self._reply.fileno()

    def deadline(self) -> float:
        return math.inf if self._handle._warned_of_silence else self._overdue_at

    def outcome(self) -> Any:
        return self._reply.outcome()


class _Request(_Call):
    """A `replay()` on its way. Its batch comes to name the handle, and the life that it is from."""

    def outcome(self) -> Batch | None:
        try:
            batch = super().outcome()
        except ActorDied as death:
            if self._handle._actor is self._actor:
                self._handle._replace(death)
            return None
        if batch is None:
            return None
        self._handle._restarts_in_a_row = 0
        batch = batch.copy(shallow=True)
        batch.source = self._handle
        for rows in by_policy(batch).values():
            rows.source = self._handle
            if self._offset:
                indexes = rows[SampleBatch.BATCH_INDEXES]
                rows[SampleBatch.BATCH_INDEXES] = np.where(indexes < 0, -1, indexes + self._offset)
        return batch


def _replay(buffer: MultiAgentReplayBuffer, steps_sampled: int | None) -> Batch | None:
    buffer.steps_sampled = steps_sampled
    return buffer.replay()


def _update_priorities(
    buffer: MultiAgentReplayBuffer, updates: PriorityUpdates, offset: int
) -> None:
    """Indexes from an earlier life come out negative, which the buffer ignores."""
    for policy_id, (indexes, td_errors) in updates.items():
        buffer.update_priorities(np.asarray(indexes, np.int64) - offset, td_errors, policy_id)


def _counts(buffer: MultiAgentReplayBuffer) -> tuple[int, dict[str, int]]:
    return buffer.num_added, buffer.sizes()


def _save(buffer: MultiAgentReplayBuffer, with_contents: bool) -> dict[str, Any]:
    buffer.store_in_checkpoints = with_contents
    return buffer.state_dict()


def _load(buffer: MultiAgentReplayBuffer, state: dict[str, Any]) -> tuple[int, dict[str, int]]:
    buffer.store_in_checkpoints = state.get("contents") is not None  # Warning is the handle's job.
    buffer.load_state_dict(state)
    return _counts(buffer)
