"""How fast two actors deliver small items and large arrays, and what an actor costs to start.

python benchmarks/transport.py [--backend multiprocess] [--seconds 2]

With `--backend ray` it uses the cluster that RAY_ADDRESS names.
"""

import argparse
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from flowrl.runtime.actor import Actor, stop_all
from flowrl.runtime.backends import get_backend
from flowrl.runtime.waiting import wait

ARRAY_BYTES = 4 << 20


class Source:
    def __init__(self) -> None:
        self.array = np.ones(ARRAY_BYTES, np.uint8)


def small_item(source: Source) -> int:
    return 1


def large_array(source: Source) -> np.ndarray:
    return source.array


def measure(
    actors: list[Actor], function: Callable[[Source], Any], depth: int, seconds: float
) -> tuple[float, float]:
    """Replies a second with `depth` calls in flight per actor, and driver CPU seconds per reply."""
    in_flight = {actor: deque(actor.call(function) for _ in range(depth)) for actor in actors}
    replies = 0
    started, cpu_started = time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - started) < seconds:
        wait([futures[0] for futures in in_flight.values()])
        for actor, futures in in_flight.items():
            if futures[0].done():
                futures.popleft().outcome()
                futures.append(actor.call(function))
                replies += 1
    cpu = time.process_time() - cpu_started
    for futures in in_flight.values():
        futures[-1].result()
    return replies / elapsed, cpu / replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="multiprocess", choices=["multiprocess", "ray"])
    parser.add_argument("--seconds", type=float, default=2.0, help="length of each measurement")
    options = parser.parse_args()

    backend = get_backend(options.backend)
    started = time.perf_counter()
    actors = [backend.start(Source, name=f"source {index}") for index in range(2)]
    for actor in actors:
        actor.call(small_item).result()
    print(f"two actors ready in {time.perf_counter() - started:.2f} s")

    for depth in (1, 4):
        rate, cpu = measure(actors, small_item, depth, options.seconds)
        print(f"small items,  {depth} in flight: {rate:9,.0f} /s    {cpu * 1e6:6.1f} µs of driver")
        rate, cpu = measure(actors, large_array, depth, options.seconds)
        rate *= ARRAY_BYTES / (1 << 30)
        print(f"4 MiB arrays, {depth} in flight: {rate:9.2f} GiB/s {cpu * 1e6:6.1f} µs of driver")
    stop_all(actors)


if __name__ == "__main__":
    # Through the module, so that its functions travel by name, as the library's own do.
    import transport

    transport.main()
