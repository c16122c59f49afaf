"""The Pendulum workloads in RLtools, which compiles C++ on first use and steps the Python env."""

import itertools
import time

import rltools
from serving import measure, serve, warm_up_steps
from tasks import pendulum

COMMON = {"EPISODE_STEP_LIMIT": 200, "enable_evaluation": False}


def run(workload: str, seed: int, seconds: float) -> dict[str, float] | None:
    started = time.perf_counter()
    if workload.startswith("ppo-pendulum"):
        rounds, steps = 1, 4096
        module = rltools.PPO(
            pendulum,
            N_ENVIRONMENTS=4,
            ON_POLICY_RUNNER_STEPS_PER_ENV=1024,
            BATCH_SIZE=256,
            N_EPOCHS=2,
            GAMMA=0.9,
            TOTAL_STEP_LIMIT=10**8,
            **COMMON,
        )
    elif workload == "sac-small":
        rounds = steps = 100
        module = rltools.SAC(pendulum, STEP_LIMIT=10**5, **COMMON)
    else:
        return None
    state, done = module.State(seed), itertools.count(steps, steps)
    compiling = time.perf_counter() - started

    def advance() -> int:
        for _ in range(rounds):
            state.step()
        return next(done)

    return measure(advance, warm_up_steps(workload), seconds, compiling)


if __name__ == "__main__":
    serve(run)
