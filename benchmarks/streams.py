"""What the stream machinery costs: `python benchmarks/streams.py`. Fails on a missed target."""

import itertools
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from flowrl.flow.iterator import LocalIterator
from flowrl.flow.operator import Operator
from flowrl.flow.parallel import from_range

HOPS, ARRAY_BYTES, REPEATS = 10, 4 << 20, 5
GATHERS: dict[str, Callable[[Any], LocalIterator[Any]]] = {
    "gather_sync()": lambda shards: shards.gather_sync(),
    "gather_async()": lambda shards: shards.gather_async(),
    "gather_async(4)": lambda shards: shards.gather_async(4),
}


class Identity(Operator):
    def __call__(self, item: Any) -> Any:
        return item


def seconds_per_item(plan: LocalIterator[Any], items: int, clock: Callable[[], float]) -> float:
    """The best of a few runs, after one to warm up."""
    runs = []
    with plan:
        for _ in range(1 + REPEATS):
            started = clock()
            deque(itertools.islice(plan, items), maxlen=0)
            runs.append(clock() - started)
    return min(runs[1:]) / items


def hop_microseconds(operator: Callable[[Any], Any]) -> float:
    """What each `for_each` adds, with the call of an operator that does nothing."""

    def cost(hops: int) -> float:
        plan: LocalIterator[Any] = LocalIterator(itertools.count())
        for _ in range(hops):
            plan = plan.for_each(operator)
        return seconds_per_item(plan, 50_000, time.process_time)

    return (cost(HOPS) - cost(0)) / HOPS * 1e6


def measurements() -> Iterator[tuple[str, float, str, bool]]:
    for name, operator in (("a function", lambda item: item), ("an Operator", Identity())):
        cost = hop_microseconds(operator)
        yield f"hop through {name}", cost, "µs (target: under 0.5)", cost < 0.5
    for name, gather in GATHERS.items():
        rate = 1 / seconds_per_item(gather(from_range(2, repeat=True)), 4000, time.perf_counter)
        yield f"small items, {name}", rate, "a second (target: 15,000)", rate >= 15_000
    array = np.ones(ARRAY_BYTES, np.uint8)
    for name, gather in GATHERS.items():
        arrays = gather(from_range(2, repeat=True).for_each(lambda _: array))
        rate = ARRAY_BYTES / 2**30 / seconds_per_item(arrays, 100, time.perf_counter)
        yield f"4 MiB arrays, {name}", rate, "GiB/s (target: 3)", rate >= 3


def main() -> int:
    missed = False
    for name, value, unit, met in measurements():
        print(f"{name:32}{value:12,.2f} {unit}{'' if met else '  MISSED'}", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
