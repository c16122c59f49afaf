"""`Enqueue` and `Dequeue`: how a plan meets other threads."""

import contextlib
import queue
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from flowrl.checkpoint.storable import InFlight
from flowrl.errors import PlanArgumentError
from flowrl.flow.metrics import Metrics
from flowrl.flow.node import Node
from flowrl.flow.operator import Operator
from flowrl.flow.resource import Channel, Use
from flowrl.flow.signals import AGAIN, Signal, pending
from flowrl.runtime.interrupts import uninterrupted
from flowrl.runtime.waiting import Bell, wait


class QueueChannel(Channel):
    """A `queue.Queue` that rings whenever any thread puts or gets."""

    def __init__(self, wrapped: queue.Queue[Any]) -> None:
        super().__init__()
        self.queue = wrapped
        # Every put and get goes through these two, the hooks that Queue's subclasses override.
        vars(wrapped).update(
            _put=self._ringing(wrapped._put), _get=self._ringing(wrapped._get), channel=self
        )

    def _ringing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def ringing(*args: Any) -> Any:
            result = method(*args)
            self.ring()
            return result

        return ringing

    def try_put(self, item: Any, metrics: Metrics) -> bool:
        try:
            self.queue.put_nowait(item)
        except queue.Full:
            return False
        return True

    def try_get(self, metrics: Metrics) -> Any:
        return self.queue.get_nowait()

    def describe(self) -> str:
        return f"Queue(maxsize={self.queue.maxsize})"

    def statistics(self) -> dict[str, float]:
        return {"size": self.queue.qsize()}

    def state_dict(self) -> dict[str, Any]:
        with self.queue.mutex:
            return {"items": InFlight(self.queue.queue)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self.queue.mutex:
            self.queue.queue.clear()
            self.queue.queue.extend(state["items"])
            self.queue.unfinished_tasks = len(state["items"])
            self.queue.not_empty.notify_all()
            self.queue.not_full.notify_all()
        self.ring()


def as_channel(target: Any) -> Channel:
    if isinstance(target, Channel):
        return target
    if isinstance(target, queue.Queue):
        return vars(target).get("channel") or QueueChannel(target)
    raise PlanArgumentError(f"Expected a queue.Queue or a CircularBuffer, not {target!r}.")


class Listener:
    """Tries an operation on a channel in such a way that a later change is sure to ring `bell`."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.bell = Bell()
        channel.subscribe(self.bell)
        self.close = weakref.finalize(self, channel.unsubscribe, self.bell)

    def put(self, item: Any, metrics: Metrics) -> bool:
        with uninterrupted():  # A Ctrl-C could leave the queue's lock held for good.
            if self.channel.try_put(item, metrics):
                return True
            self.bell.clear()
            return self.channel.try_put(item, metrics)

    def get(self, metrics: Metrics) -> Any:
        with uninterrupted():
            with contextlib.suppress(queue.Empty):
                return self.channel.try_get(metrics)
            self.bell.clear()
            return self.channel.try_get(metrics)


class Enqueue(Operator):
    """An operator that puts each item on a queue, and passes it on. Apply it with `for_each`.

    While a `queue.Queue` is full, its branch waits, and nothing is lost. A `CircularBuffer` drops
    its oldest batch instead, which the counters `num_steps_dropped` and
    `num_steps_dropped_untrained` record.

    Args:
        queue: A `queue.Queue` or a `CircularBuffer`.
    """

    applied_with = "for_each"
    driver_only = True

    def __init__(self, queue: queue.Queue[Any] | Channel) -> None:
        self.channel = as_channel(queue)

    def __call__(self, item: Any) -> Any:
        """Outside a plan there is no other branch to run, so this sleeps until there is room."""
        with contextlib.closing(Listener(self.channel)) as listener:
            while not listener.put(item, self.metrics):
                wait([listener.bell])
        return item


class _QueueEnd(Node):
    can_wait = True

    def __init__(self, channel: Channel, *inputs: Node) -> None:
        super().__init__(*inputs)
        self.channel = channel
        self._listener: Listener | None = None

    @property
    def listener(self) -> Listener:
        if self._listener is None:
            self._listener = Listener(self.channel)
        return self._listener

    def _wait_for(self, what: str) -> Signal:
        return pending(self, what, [self.listener.bell], certain=False)

    def release(self) -> None:
        if self._listener is not None:
            self._listener.close()


class Put(_QueueEnd):
    """What `for_each(Enqueue(...))` builds: it holds an item for as long as there is no room."""

    verb = "for_each"
    title = "Enqueue"

    def __init__(self, source: Node, channel: Channel) -> None:
        super().__init__(channel, source)
        self.source = source
        self.held: list[Any] = []

    def pull(self) -> Any:
        fresh = not self.held
        if fresh:
            item = self.source.pull()
            if type(item) is Signal:
                return item
            self.held.append(item)
        with uninterrupted():  # Or it could be put twice.
            if self.listener.put(self.held[0], self.metrics):
                return self.held.pop()
        return AGAIN if fresh else self._wait_for("room in its queue")

    def uses(self) -> Iterable[Use]:
        return [Use(self.channel, "writes")]

    def source_actor(self) -> Any:
        return self.source.source_actor()

    def state_dict(self) -> dict[str, Any]:
        return {"held": InFlight(self.held)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.held = list(state["held"])


class Get(_QueueEnd):
    """The source that `Dequeue` builds."""

    title = "Dequeue"
    endless = True

    def prepare(self, seed: np.random.SeedSequence, branch: str | None) -> None:
        self.channel.branch = branch

    def pull(self) -> Any:
        try:
            return self.listener.get(self.metrics)
        except queue.Empty:
            return self._wait_for("an item in its queue")

    def uses(self) -> Iterable[Use]:
        return [Use(self.channel, "reads")]
