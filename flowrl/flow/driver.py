"""Running a graph from its root: checking and seeding it, then pulling and sleeping."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flowrl.errors import PlanError
from flowrl.flow.node import Node, resources_of, walk
from flowrl.flow.signals import AGAIN, DONE, Signal
from flowrl.runtime.waiting import wait

_PLAN_STREAM = 0x706C616E  # Keeps a plan's random streams apart from its workers'.


def check(root: Node) -> None:
    nodes = walk(root)
    for node in nodes:
        node.check(nodes)


def prepare(root: Node, seed: int | None = None) -> None:
    """Give every new node and resource a random stream of its own, from the workers' seed."""
    nodes = walk(root)
    resources = resources_of(nodes)
    if seed is None:
        seeds = (found.seed for found in resources if found.kind == "workers")
        seed = next(seeds, None)
    streams = np.random.SeedSequence(seed, spawn_key=[_PLAN_STREAM])
    branches = _branch_names(nodes)
    for node, stream in zip(nodes, streams.spawn(len(nodes)), strict=True):
        node.in_branch |= node in branches
        if not node.prepared:
            node.prepare(stream, branches.get(node))
            node.prepared = True
    for resource, stream in zip(resources, streams.spawn(len(resources)), strict=True):
        if not resource.seed_offered:
            resource.offer_seed(int(stream.generate_state(1)[0]))
            resource.seed_offered = True


def sleep(signal: Signal) -> None:
    """Sleep until something that `signal` waits for happens. Raises if nothing ever can."""
    if not signal.waitables:
        waits = "".join(f"\n  {node}, waits for {reason}." for node, reason in signal.reasons)
        raise PlanError(f"The plan has stalled, as no branch can ever move:{waits}")
    wait(signal.waitables)


def settle(root: Node, signal: Signal, sleep: Callable[[Signal], None] = sleep) -> Any:
    """Go on from `signal` until `root` gives an item or `DONE`."""
    item: Any = signal
    while type(item) is Signal and item is not DONE:
        if item is not AGAIN:
            sleep(item)
        item = root.pull()
    return item


def _branch_names(nodes: list[Node]) -> dict[Node, str | None]:
    """For each node, the last name given between it and the join that it feeds, or a later join."""
    names: dict[Node, str | None] = {}
    for node in reversed(nodes):
        for source in node.inputs:
            if len(node.inputs) > 1:
                names[source] = source.given_name or names.get(node)
            elif node in names:
                names[source] = names[node] or source.given_name
    return names
