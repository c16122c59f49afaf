"""How soon each algorithm reaches its learning target, seed by seed. Prints a Markdown table.

    python benchmarks/solve.py [--algorithm appo] [--env Pendulum-v1] [--seeds 0 1] [--workers 2]

Seconds are by the wall clock, with the start of the workers and the evaluations, so run it on an
otherwise idle machine. The exit status is 1 if a target is missed on more than one seed in five.
"""

import argparse
import math
import statistics
import sys
import time
from typing import Any, NamedTuple

import flowrl as fl

CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
GREEDY_EPISODES = 20


class Target(NamedTuple):
    algorithm: str
    env: str
    mean: int
    evaluate_every: int | None  # In steps. None judges by the last 100 training episodes.
    steps: float = math.inf
    seconds: float = math.inf
    tuned: bool = True

    def __str__(self) -> str:
        kind = "greedy" if self.evaluate_every else "training"
        limit = f"{self.seconds} s" if self.steps == math.inf else f"{self.steps:,} steps"
        return f"{kind} {self.mean} in {limit}".replace("-", "\N{MINUS SIGN}")


TARGETS = [
    Target("PPO", CARTPOLE, 475, None, steps=200_000),
    Target("SimpleQ", CARTPOLE, 150, None, steps=50_000, tuned=False),
    *(
        Target(algorithm, CARTPOLE, 450, 5000, seconds=90)
        for algorithm in ("PPO", "A2C", "A3C", "IMPALA", "APPO", "SimpleQ", "DQN", "ApexDQN")
    ),
    Target("SAC", PENDULUM, -200, 1000, steps=20_000),
    Target("TD3", PENDULUM, -200, 1000, steps=20_000),
    Target("PPO", PENDULUM, -250, 10_000, steps=200_000),
    Target("APPO", PENDULUM, -300, 10_000, steps=200_000),
]


class Reached(NamedTuple):
    steps: int
    seconds: float


def attempt(target: Target, seed: int, overrides: dict[str, Any]) -> Reached | None:
    """None if the budget ran out first."""
    build = getattr(fl, target.algorithm)
    # Without a preset, only the pace of the results changes: they fall on the same steps each time.
    settings = fl.preset(build, target.env) if target.tuned else {"min_time_s_per_reporting": 0}
    started, evaluations = time.perf_counter(), 0
    with build(target.env, seed=seed, **settings | overrides) as algorithm:
        while True:
            result = algorithm.train()
            steps = result["timesteps_total"]
            mean = -math.inf if target.evaluate_every else result["episode_reward_mean"]
            if target.evaluate_every and steps // target.evaluate_every > evaluations:
                evaluations = steps // target.evaluate_every
                greedy = algorithm.evaluate(GREEDY_EPISODES, num_envs_per_worker=GREEDY_EPISODES)
                mean = greedy["episode_reward_mean"]
            seconds = time.perf_counter() - started
            if steps > target.steps or seconds > target.seconds:
                return None
            if mean >= target.mean:
                return Reached(steps, seconds)


def row(target: Target, attempts: list[Reached | None]) -> str:
    seconds = [reached.seconds for reached in attempts if reached]
    cells = [
        target.algorithm + ("" if target.tuned else ", no preset"),
        target.env,
        str(target),
        ", ".join(f"{reached.steps / 1000:.0f}" if reached else "missed" for reached in attempts),
        f"{statistics.median(seconds):.1f}" if seconds else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = sorted({target.algorithm.lower() for target in TARGETS})
    parser.add_argument("--algorithm", type=str.lower, choices=names)
    parser.add_argument("--env", choices=[CARTPOLE, PENDULUM])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--workers", type=int, help="num_workers, in place of the default")
    options = parser.parse_args()
    overrides = {} if options.workers is None else {"num_workers": options.workers}
    targets = [
        target
        for target in TARGETS
        if options.algorithm in (None, target.algorithm.lower())
        and options.env in (None, target.env)
    ]
    if not targets:
        parser.error(f"There is no target for {options.algorithm} on {options.env}.")

    print("| Algorithm | Env | Target | Thousands of steps, each seed | Median s |")
    print("|---|---|---|---|--:|")
    missed = False
    for target in targets:
        attempts = [attempt(target, seed, overrides) for seed in options.seeds]
        missed |= attempts.count(None) > len(attempts) / 5
        print(row(target, attempts), flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
