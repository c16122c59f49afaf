"""What the engine itself costs: `python benchmarks/overheads.py`, on an otherwise idle machine.

A plan against a loop over the same parts, the time to the first result, and the cost of a step
when the buffer, the number of envs or the run is ten times as large.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import flowrl as fl

MODEL = {"model": {"fcnet_hiddens": [64, 64]}}
FIRST_RESULT = """
import flowrl as fl
with fl.PPO("CartPole-v1", num_workers=2) as algorithm:
    algorithm.train()
    print(flush=True)
"""

Step = Callable[[], object]


def ppo_parts() -> tuple[fl.WorkerSet, list[Any]]:
    workers = fl.WorkerSet(
        "CartPole-v1",
        fl.PPOPolicy,
        num_envs_per_worker=16,
        rollout_fragment_length=128,
        policy_config=MODEL,
        seed=0,
    )
    train = fl.TrainOneStep(workers, num_sgd_iter=4, sgd_minibatch_size=256)
    return workers, [fl.ComputeAdvantages(workers), fl.StandardizeFields(["advantages"]), train]


def ppo_as_plan() -> Step:
    workers, (advantages, standardize, train) = ppo_parts()
    plan = fl.ParallelRollouts(workers).for_each(advantages).for_each(standardize).for_each(train)
    return plan.__next__


def ppo_as_loop() -> Step:
    workers, (advantages, standardize, train) = ppo_parts()
    return lambda: train(standardize(advantages(workers.local_worker().sample())))


def q_parts(capacity: int) -> tuple[fl.WorkerSet, fl.ReplayBuffer, Any, Any]:
    workers = fl.WorkerSet(
        "CartPole-v1", fl.SimpleQPolicy, rollout_fragment_length=4, policy_config=MODEL, seed=0
    )
    buffer = fl.ReplayBuffer(capacity, seed=0)
    filling = fl.concat_batches([workers.local_worker().sample() for _ in range(2500)])
    while len(buffer) < capacity:
        buffer.add(filling)
    refresh = fl.UpdateTargetNetwork(workers, 500, by_steps_trained=True)
    return workers, buffer, fl.TrainOneStep(workers), refresh


def q_as_plan(capacity: int = 50_000) -> Step:
    workers, buffer, train, refresh = q_parts(capacity)
    store = fl.ParallelRollouts(workers).for_each(fl.StoreToReplay(local_buffer=buffer))
    learn = fl.Replay(local_buffer=buffer).for_each(train).for_each(refresh)
    return fl.Concurrently([store, learn], output_indexes=[1]).__next__


def q_as_loop() -> Step:
    workers, buffer, train, _ = q_parts(50_000)
    worker, policy = workers.local_worker(), workers.get_policy()

    def step() -> None:
        buffer.add(worker.sample())
        train(buffer.replay())
        if policy.num_updates % 16 == 0:
            policy.update_target()

    return step


def ppo_algorithm(num_envs: int) -> Step:
    """The same batches and updates, from any number of envs."""
    settings = {"train_batch_size": 2560, "num_sgd_iter": 4, "sgd_minibatch_size": 256, **MODEL}
    return fl.PPO("CartPole-v1", num_envs_per_worker=num_envs, seed=0, **settings).train


def after(step: Step, calls: int) -> Step:
    for _ in range(calls):
        step()
    return step


def ratio(step: Step, baseline: Step, calls: int) -> float:
    """The time that `step` takes over that of `baseline`: the median of interleaved pairs."""

    def seconds(function: Step) -> float:
        started = time.perf_counter()
        after(function, calls)
        return time.perf_counter() - started

    return statistics.median(seconds(step) / seconds(baseline) for _ in range(41))


def first_result_seconds() -> float:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", FIRST_RESULT], stdout=subprocess.PIPE) as script:
        assert script.stdout and script.stdout.readline()
        return time.perf_counter() - started


def main() -> None:
    first = statistics.median(first_result_seconds() for _ in range(5))
    print(f"First result, two workers, from starting Python: {first:.1f} s")
    comparisons: dict[str, Callable[[], float]] = {
        "PPO, plan over loop": lambda: ratio(ppo_as_plan(), ppo_as_loop(), 1),
        "SimpleQ, plan over loop": lambda: ratio(q_as_plan(), q_as_loop(), 100),
        "A buffer of 500,000 over 50,000": lambda: ratio(q_as_plan(500_000), q_as_plan(), 100),
        "160 envs over 16": lambda: ratio(ppo_algorithm(160), ppo_algorithm(16), 1),
        "After 200,000 steps over 20,000": lambda: ratio(
            after(q_as_plan(), 50_000), after(q_as_plan(), 5_000), 25
        ),
    }
    for name, compare in comparisons.items():
        print(f"{name}: {compare():.3f}× the time per step")


if __name__ == "__main__":
    main()
