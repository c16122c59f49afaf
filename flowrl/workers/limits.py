"""What this machine has room for: batches and workers in its memory, threads on its cores."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from flowrl.data.memory import require_memory
from flowrl.policies.policy import Policy
from flowrl.workers.config import WorkerConfig

_PROCESS_BYTES = 24 * 2**20  # What an interpreter with numpy and Gymnasium shares with no other.
_OTHER_COLUMNS_BYTES = 64
_LARGE_MODEL_WEIGHTS = 500_000  # A second thread slows the updates of a smaller model.
_MAX_AUTO_THREADS = 8
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

_shares: list[int] = []


def require_room_for_batch(policies: Iterable[Policy], steps: int) -> None:
    for policy in policies:
        codec = policy.observations
        row_bytes = 2 * math.prod(codec.shape) * codec.dtype.itemsize + _OTHER_COLUMNS_BYTES
        require_memory(steps * row_bytes, f"A batch of {steps:,} steps")


def require_room_for_processes(count: int) -> None:
    require_memory(count * _PROCESS_BYTES, f"num_workers={count}")


def learner_threads(policies: Iterable[Policy], config: WorkerConfig) -> int:
    """The backend has no say in "auto", as the number of threads changes how sums round."""
    if config.learner_threads != "auto":
        return config.learner_threads
    sizes = [policy.weights.size for policy in policies if policy.device.type == "cpu"]
    if max(sizes, default=0) < _LARGE_MODEL_WEIGHTS or config.num_learners > 1:
        return 1
    return max(min(usable_cores() - config.num_workers, _MAX_AUTO_THREADS), 1)


@contextlib.contextmanager
def sharing_cores(cores: int) -> Iterator[None]:
    """Count on only so many, as other runs have the rest."""
    _shares.append(cores)
    try:
        yield
    finally:
        _shares.remove(cores)


def usable_cores() -> int:
    """Those that this process may run on, or its container's quota or its share if lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # No such file, or it says "max".
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores or 1, quota // period)
    return min([cores or 1, *_shares])
