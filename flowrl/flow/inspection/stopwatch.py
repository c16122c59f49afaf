"""Timing the nodes of a graph, here or on a shard, by standing in for their `pull` for a while."""

import os
import time
from dataclasses import dataclass
from typing import Any

from flowrl.flow.calls import Call
from flowrl.flow.node import Node, walk
from flowrl.flow.signals import Signal


@dataclass
class Reading:
    name: str
    pid: int
    calls: int = 0  # Items taken in by a node that calls a function; items given by any other.
    self_s: float = 0.0
    wait_s: float = 0.0


class Stopwatch:
    """Is `node.pull` until `stop`. `running` holds the pulls under way, outermost first."""

    def __init__(self, node: Node, running: list["Stopwatch"]) -> None:
        self.reading = Reading(node.name, os.getpid())
        self.is_pending = False  # Whether it last waited for something outside the plan.
        self._node = node
        self._pull = node.pull
        self._own_pull = vars(node).get("pull")
        self._running = running
        self._counts_inputs = isinstance(node, Call)
        vars(node)["pull"] = self

    def __call__(self) -> Any:
        running = self._running
        caller = running[-1] if running else None
        started = time.perf_counter()
        try:
            running.append(self)
            item = self._pull()
        finally:
            running.pop()
            elapsed = time.perf_counter() - started
            self.reading.self_s += elapsed
            if caller is not None:
                caller.reading.self_s -= elapsed
        if type(item) is Signal:
            self.is_pending = bool(item.waitables)
        else:
            self.reading.calls += not self._counts_inputs
            if caller is not None:
                caller.reading.calls += caller._counts_inputs
        return item

    def stop(self) -> Reading:
        if vars(self._node).get("pull") is self:  # Not if the node was closed meanwhile.
            del self._node.pull
            if self._own_pull is not None:
                vars(self._node)["pull"] = self._own_pull
        return self.reading


def start_stopwatches(root: Node) -> dict[Node, Stopwatch]:
    running: list[Stopwatch] = []
    return {node: Stopwatch(node, running) for node in walk(root)}


def start_on_shard(host: Any, stream_id: int) -> None:
    start_stopwatches(host.streams[stream_id])


def stop_on_shard(host: Any, stream_id: int) -> list[Reading]:
    """The source's reading and each step's; none from a worker that was replaced meanwhile."""
    pulls = [node.pull for node in walk(host.streams[stream_id])]
    return [pull.stop() for pull in pulls if isinstance(pull, Stopwatch)]
