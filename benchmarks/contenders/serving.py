"""What `speed.py` says to a contender, which runs in a process, and maybe a venv, of its own."""

import json
import os
import sys
import time
from collections.abc import Callable

# Trains a little more, and gives the steps done since the start.
Advance = Callable[[], int]

_WARM_UPS = {"simpleq-cartpole": 1200, "sac-pendulum": 130, "sac-small": 300, "ppo-pong": 1024}


def measure(
    advance: Advance, warm_up_steps: int, seconds: float, compiling_s: float = 0.0
) -> dict[str, float]:
    """Steps a second, once `warm_up_steps` are done. The warm-up covers any compilation."""
    began = time.perf_counter()
    while (warm := advance()) < warm_up_steps:
        pass
    started = time.perf_counter()
    steps = advance()
    while time.perf_counter() - started < seconds:
        steps = advance()
    rate = (steps - warm) / (time.perf_counter() - started)
    return {"value": rate, "warm_up_s": started - began + compiling_s}


def warm_up_steps(workload: str) -> int:
    """Past the start of learning, and past the first updates."""
    return _WARM_UPS.get(workload, 4096)


def serve(run: Callable[..., dict[str, float] | None]) -> None:
    """Answer each line of arguments with a line of results: null for a workload that it lacks."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print.
    for line in sys.stdin:
        print(json.dumps(run(**json.loads(line))), file=answers)
