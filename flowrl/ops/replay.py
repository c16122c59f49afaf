"""Operators that write to replay buffers and read from them."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, SampleBatch, by_policy, require_batch
from flowrl.errors import DataError, PlanArgumentError, PlanError, require_amount, require_count
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.node import Node
from flowrl.flow.operator import Operator
from flowrl.flow.resource import Resource, Use
from flowrl.flow.signals import AGAIN, Signal, pending, starved
from flowrl.replay.actor import ReplayActor
from flowrl.replay.simple import SimpleReplayBuffer
from flowrl.runtime.actor import Future
from flowrl.workers.counters import STEPS_SAMPLED_COUNTER

_PRIORITIES = "priorities"  # The label of the edge along which they go back to a buffer.


class StoreToReplay(Operator):
    """An operator that fills a replay buffer. Apply it with `for_each`.

    It adds each batch to the buffer, and passes it on.

    Args:
        local_buffer: A replay buffer in this process.
        actors: In place of `local_buffer`, a list of `ReplayActor`, which are added to in turn.
    """

    applied_with = "for_each"
    driver_only = True

    def __init__(
        self, *, local_buffer: Any = None, actors: Sequence[ReplayActor] | None = None
    ) -> None:
        self.buffers = _buffers(local_buffer, actors, "StoreToReplay")
        self._turn = 0

    def __call__(self, batch: Batch) -> Batch:
        self.buffers[self._turn].add(batch)
        self._turn = (self._turn + 1) % len(self.buffers)
        return batch

    def uses(self) -> Iterable[Use]:
        return _uses(self.buffers, "writes")

    def state_dict(self) -> dict[str, Any]:
        return {"turn": self._turn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._turn = state["turn"] % len(self.buffers)


StoreToReplayBuffer = StoreToReplay
"""RLlib's name for `StoreToReplay`."""


def Replay(
    *, local_buffer: Any = None, actors: Sequence[ReplayActor] | None = None, num_async: int = 4
) -> LocalIterator[Batch]:
    """An endless stream of batches drawn from a replay buffer.

    While the buffers warm up, its branch gives up its turn.

    Args:
        local_buffer: A replay buffer in this process.
        actors: In place of `local_buffer`, a list of `ReplayActor`, which are drawn from in turn.
        num_async: The requests in flight to each actor.
    """
    buffers = _buffers(local_buffer, actors, "Replay")
    num_async = require_count("num_async", num_async)
    if actors is None:
        return LocalIterator(_LocalReplay(buffers))
    return LocalIterator(_ActorReplay(buffers, num_async))


class _LocalReplay(Node):
    title = "Replay"
    can_wait = endless = True

    def __init__(self, buffers: list[Any]) -> None:
        super().__init__()
        self.buffers = buffers
        self._annealing = [buffer for buffer in buffers if getattr(buffer, "anneals_beta", False)]

    def pull(self) -> Any:
        if self._annealing:
            self._tell_steps_sampled()
        batch = self.buffers[0].replay()
        return self._warming_up() if batch is None else batch

    def _tell_steps_sampled(self) -> None:
        """A plan that samples nothing leaves the buffers to count the steps added to them."""
        for buffer in self._annealing:
            buffer.steps_sampled = self.metrics.counters.get(STEPS_SAMPLED_COUNTER) or None

    def _warming_up(self) -> Signal:
        buffer = self.buffers[0]
        added, needed = getattr(buffer, "num_added", 0), getattr(buffer, "learning_starts", 0)
        return starved(self, f"its buffer to warm up: it has {added} of {max(needed, 1)} steps")

    def uses(self) -> Iterable[Use]:
        return _uses(self.buffers, "reads")

    def check(self, plan: Sequence[Node]) -> None:
        if any(getattr(buffer, "ready", True) for buffer in self.buffers):
            return
        uses = (use for node in plan for use in node.uses())
        written = [
            use.resource for use in uses if use.access != "reads" and use.label != _PRIORITIES
        ]
        if not any(resource is buffer for resource in written for buffer in self.buffers):
            raise PlanError(
                f"{self}, reads a buffer that is empty or not warm, and that nothing in the plan "
                "writes. Fill it first, or add a branch with StoreToReplay and join the two with "
                "Concurrently."
            )


class _ActorReplay(_LocalReplay):
    def __init__(self, actors: list[ReplayActor], num_async: int) -> None:
        super().__init__(actors)
        self.num_async = num_async
        self.requests: list[deque[Future]] = [deque() for _ in actors]
        self._turn = 0

    def pull(self) -> Any:
        self._tell_steps_sampled()
        for _ in self.buffers:  # Starting after the last one served, so that none is starved.
            actor, requests = self.buffers[self._turn], self.requests[self._turn]
            self._turn = (self._turn + 1) % len(self.buffers)
            while actor.ready and len(requests) < self.num_async:
                requests.append(actor.request())
            if requests and requests[0].done():
                batch = requests.popleft().outcome()
                return AGAIN if batch is None else batch  # None: the actor has been replaced.
        if busy := [requests[0] for requests in self.requests if requests]:
            return pending(self, "its replay actors", busy, certain=True)
        return self._warming_up()

    def settings(self) -> dict[str, Any]:
        return {"num_async": self.num_async}

    def unsaved(self) -> str | None:
        return "the batches in flight" if any(self.requests) else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for requests in self.requests:
            requests.clear()


class UpdatePriorities(Operator):
    """An operator that updates the priorities of replayed rows. Apply it with `for_each`.

    It takes training's `(batch, info)`, sends each row's TD error to the buffer that the batch was
    drawn from, and passes the pair on. The loss must return `td_error` among its statistics.

    Args:
        buffer: That buffer, or a list of actors. Naming it puts the loop in the diagram. A single
            buffer also gets the errors of batches that no longer know their `source`.
        local_buffer: Another name for `buffer`.
    """

    applied_with = "for_each"
    driver_only = True

    def __init__(self, buffer: Any = None, *, local_buffer: Any = None) -> None:
        given = local_buffer if buffer is None else buffer
        listed = given if isinstance(given, list | tuple) else [given]
        self.buffers = [found for found in listed if found is not None]

    def __call__(self, item: tuple[Batch, dict[str, Any]]) -> tuple[Batch, dict[str, Any]]:
        if not isinstance(item, tuple):
            raise DataError("UpdatePriorities takes (batch, info): put it after TrainOneStep.")
        batch, infos = item
        buffer = batch.source
        if buffer is None and len(self.buffers) == 1:
            buffer = self.buffers[0]
        if getattr(buffer, "prioritized", False):
            parts = by_policy(batch)
            for policy_id, info in infos.items():
                # A buffer keeps single-agent rows under the default id, whoever trains on them.
                key = DEFAULT_POLICY_ID if isinstance(batch, SampleBatch) else policy_id
                indexes = parts[key].columns.get(SampleBatch.BATCH_INDEXES)
                if indexes is not None:
                    buffer.update_priorities(indexes, _td_errors(policy_id, info), key)
        return item

    def uses(self) -> Iterable[Use]:
        return _uses(self.buffers, "writes", _PRIORITIES)


class MixInReplay(Operator):
    """An operator that mixes earlier batches in among new ones.

    It takes a batch, and gives a list of that batch and any replayed ones. Apply it with `combine`,
    or with `for_each` and then `flatten`.

    Args:
        num_slots: How many of the newest batches are kept to draw from.
        replay_proportion: The mean number of replayed batches for each new one; 0 is no replay.
    """

    def __init__(self, num_slots: int, replay_proportion: float) -> None:
        self.replay_proportion = require_amount("replay_proportion", replay_proportion)
        self.num_slots = require_count("num_slots", num_slots, minimum=int(replay_proportion > 0))
        self.buffer = SimpleReplayBuffer(num_slots) if replay_proportion else None
        self._credit = 0.0

    def __call__(self, batch: Batch) -> list[Any]:
        if self.buffer is None:
            return [batch]
        self.buffer.add(require_batch(batch))
        self._credit += self.replay_proportion
        times = int(self._credit + 1e-9)  # Ten credits of 0.1 must buy a batch.
        self._credit -= times
        return [batch, *(self.buffer.replay() for _ in range(times))]

    def state_dict(self) -> dict[str, Any]:
        return {"credit": self._credit}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._credit = state["credit"]


def _buffers(local_buffer: Any, actors: Sequence[ReplayActor] | None, taker: str) -> list[Any]:
    if (local_buffer is None) == (actors is None):
        raise PlanArgumentError(f"{taker} takes either local_buffer= or actors=, and not both.")
    if actors is None:
        if not (hasattr(local_buffer, "add") and hasattr(local_buffer, "replay")):
            raise PlanArgumentError(f"local_buffer must be a replay buffer, not {local_buffer!r}.")
        return [local_buffer]
    listed = list(actors) if isinstance(actors, list | tuple) else []
    if not listed or not all(isinstance(actor, ReplayActor) for actor in listed):
        raise PlanArgumentError(f"actors must be a list of ReplayActor, not {actors!r}.")
    return listed


def _td_errors(policy_id: str, info: dict[str, Any]) -> Any:
    if "td_error" not in info:
        raise DataError(
            f"Prioritized replay needs a 'td_error' for each row, but the loss of {policy_id!r} "
            "returns none among its statistics."
        )
    return info["td_error"]


def _uses(buffers: list[Any], access: Literal["reads", "writes"], label: str = "") -> list[Use]:
    return [Use(buffer, access, label) for buffer in buffers if isinstance(buffer, Resource)]
