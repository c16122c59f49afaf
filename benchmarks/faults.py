"""What faults cost: replacing a worker, memory with two workers, and a driver that is killed.

python benchmarks/faults.py

It reads /proc, so it needs Linux.
"""

import contextlib
import os
import signal
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import psutil

REPEATS = 5
PATIENCE_S = 5.0

# A driver of its own, as PSS would share torch between it and this process if both had loaded it.
DRIVER = """
import sys, time
import flowrl as fl

ppo = fl.PPO("CartPole-v1", num_workers=2)
for _ in range(3):
    ppo.train()
print("trained", flush=True)
input()
ppo.workers.remote_workers()[0].apply(lambda _: print("hanging", flush=True) or time.sleep(600))
"""


def is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def weigh_and_kill_a_driver() -> None:
    segments = set(Path("/dev/shm").iterdir())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", DRIVER], **pipes) as driver:
        driver.stdout.readline()
        children = driver.children(recursive=True)
        memory = [process.memory_full_info() for process in (driver, *children)]
        print(file=driver.stdin, flush=True)
        driver.stdout.readline()
        driver.kill()
    killed = time.monotonic()
    while (left := sum(map(is_running, children))) and time.monotonic() < killed + PATIENCE_S:
        time.sleep(0.001)
    seconds = time.monotonic() - killed
    pss, rss = ([getattr(each, kind) / 2**20 for each in memory] for kind in ("pss", "rss"))
    print(
        f"PPO with two workers: PSS {sum(pss):.0f} MiB, of which {pss[1]:.0f} in each worker "
        f"(RSS {sum(rss):.0f} MiB)"
    )
    print(
        f"{seconds:.3f} s after SIGKILL of the driver, with a worker hanging: {left} processes and "
        f"{len(set(Path('/dev/shm').iterdir()) - segments)} shared segments left"
    )


def time_replacements() -> None:
    import flowrl as fl

    warnings.simplefilter("ignore", fl.FlowWarning)
    seconds = []
    with fl.WorkerSet("CartPole-v1", fl.PPOPolicy, num_workers=2) as workers:
        rollouts = fl.ParallelRollouts(workers)
        next(rollouts)
        for _ in range(REPEATS):
            killed = time.monotonic()
            os.kill(workers.remote_workers()[0].pid, signal.SIGKILL)
            next(rollouts)
            seconds.append(time.monotonic() - killed)
    print(
        f"From SIGKILL of a worker to the next whole batch: median {statistics.median(seconds):.2f}"
        f" s, at most {max(seconds):.2f} s"
    )


if __name__ == "__main__":
    weigh_and_kill_a_driver()
    time_replacements()
