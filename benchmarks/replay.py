"""Times the replay buffers and the return calculations: `python benchmarks/replay.py`.

Figures are CPU time, the median of five runs.
"""

import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np

from flowrl.data.batch import SampleBatch
from flowrl.maths.returns import generalized_advantages, n_step_returns
from flowrl.replay.buffer import ReplayBuffer

RNG = np.random.default_rng(0)
Figures = Iterator[tuple[str, str]]


def microseconds(work: Callable[[], object], calls: int) -> str:
    runs = []
    for _ in range(5):
        started = time.process_time()
        for _ in range(calls):
            work()
        runs.append((time.process_time() - started) / calls)
    return f"{statistics.median(runs) * 1e6:,.1f} µs"


def cartpole_rows(count: int) -> SampleBatch:
    return SampleBatch(
        obs=RNG.random((count, 4), np.float32),
        new_obs=RNG.random((count, 4), np.float32),
        actions=RNG.integers(2, size=count),
        rewards=np.ones(count, np.float32),
        terminateds=np.zeros(count, bool),
        truncateds=np.zeros(count, bool),
        cuts=np.zeros(count, bool),
        eps_id=np.zeros(count, np.int64),
        t=np.arange(count),
        weights_version=np.zeros(count, np.int64),
    )


def atari_rows(count: int) -> SampleBatch:
    frames = RNG.integers(256, size=(count + 4, 84, 84), dtype=np.uint8)
    stacks = frames[np.arange(count + 1)[:, None] + np.arange(4)]
    return SampleBatch(cartpole_rows(count), obs=stacks[:-1], new_obs=stacks[1:])


def uniform() -> Figures:
    buffer, rows = ReplayBuffer(50_000, seed=0), cartpole_rows(4)
    buffer.add(cartpole_rows(50_000))
    yield "uniform: add 4, draw 32", microseconds(lambda: (buffer.add(rows), buffer.replay()), 4000)


def prioritized(capacity: int, batch_size: int) -> Figures:
    buffer = ReplayBuffer(capacity, 0, batch_size, prioritized_replay_alpha=0.6, seed=0)
    buffer.add(cartpole_rows(capacity))
    errors = RNG.random(batch_size)
    yield (
        f"prioritized, {capacity:,} rows: draw {batch_size}, update",
        microseconds(
            lambda: buffer.update_priorities(buffer.replay()["batch_indexes"], errors), 300
        ),
    )


def sequences() -> Figures:
    buffer = ReplayBuffer(50_000, 0, 640, seed=0, replay_sequence_length=20, replay_burn_in=10)
    buffer.add(cartpole_rows(50_000))
    yield "sequences: draw 32 of 10 + 20 rows", microseconds(buffer.replay, 300)


def frames(capacity: int = 10_000) -> Figures:
    tracemalloc.start()
    buffer = ReplayBuffer(capacity, seed=0)
    while buffer.num_added < 1.5 * capacity:
        buffer.add(atari_rows(500))
    yield "4×84×84 frames: memory a step", f"{tracemalloc.get_traced_memory()[0] / capacity:,.0f} B"
    tracemalloc.stop()
    rows = atari_rows(4)
    yield "4×84×84 frames: draw 32", microseconds(buffer.replay, 100)
    yield "4×84×84 frames: add 4", microseconds(lambda: buffer.add(rows), 100)


def returns(count: int, calls: int) -> Figures:
    rewards, values = RNG.random((2, count), np.float32)
    ends = RNG.random(count) < 0.005
    yield (
        f"GAE, {count:,} rows",
        microseconds(
            lambda: generalized_advantages(
                rewards, values, values, ends, ends, gamma=0.99, lambda_=0.95
            ),
            calls,
        ),
    )
    yield (
        f"3-step returns, {count:,} rows",
        microseconds(lambda: n_step_returns(rewards, ends, gamma=0.99, n=3), calls),
    )


def main() -> None:
    for benchmark in (
        uniform(),
        prioritized(10_000, 32),
        prioritized(1_000_000, 32),
        prioritized(1_000_000, 512),
        sequences(),
        frames(),
        returns(4, calls=2000),
        returns(2048, calls=300),
        returns(100_000, calls=10),
    ):
        for name, figure in benchmark:
            print(f"{name:<50}{figure:>12}")


if __name__ == "__main__":
    main()
