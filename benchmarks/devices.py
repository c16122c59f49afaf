"""The CPU beside a CUDA GPU: the time of an update, and the speed of a whole run.

Run `python benchmarks/devices.py [updates] [runs]`. Each figure is the median of five timings by
the wall clock, after a warm-up.
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

import flowrl as fl
from flowrl.fast.recording import graphs
from flowrl.learning.threads import ThreadLimit

VECTOR, FRAMES = Box(-1, 1, (64,)), Box(0, 255, (4, 84, 84), np.uint8)
ATARI = {"fcnet_hiddens": [512], "fcnet_activation": "relu", "vf_share_layers": True}
MODELS = {
    "64×64": (VECTOR, {"fcnet_hiddens": [64, 64]}),
    "1024×1024": (VECTOR, {"fcnet_hiddens": [1024, 1024]}),
    "Atari CNN": (FRAMES, ATARI),
}
ROWS, MINIBATCH, EPOCHS = 1024, 256, 4
# The device, its threads, `compile`, and whether a recording is captured as a graph.
WAYS = {
    "CPU": ("cpu", 1, None, False),
    "CPU, 8 threads": ("cpu", 8, None, False),
    "CUDA, plain": ("cuda", 1, False, False),
    "CUDA, no graph": ("cuda", 1, None, False),
    "CUDA": ("cuda", 1, None, True),
}
RUNS = [(16, 64), (4096, 64), (4096, 512)]  # Envs, and the width of the two hidden layers.
FRAGMENT = 32


def seconds_per_call(call: Callable[[], object], warm_up: int) -> float:
    def timing() -> float:
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < 0.2:
            call()
            torch.cuda.synchronize()
            calls += 1
        return (time.perf_counter() - start) / calls

    for _ in range(warm_up):
        call()
    return statistics.median(timing() for _ in range(5))


@contextlib.contextmanager
def learning(model: str, way: str) -> Iterator[Callable[[], object]]:
    """PPO's training on one batch, with its transfer, clipping and Adam's steps."""
    (space, config), (device, threads, compile, graph) = MODELS[model], WAYS[way]
    settings = {"model": config, "device": device, "compile": compile, "lr": 1e-5}
    policy = fl.PPOPolicy(space, Discrete(6), settings, seed=0)
    rng = np.random.default_rng(0)
    columns: dict[str, Any] = {
        "obs": rng.uniform(space.low, space.high, (ROWS, *space.shape)).astype(space.dtype),
        "actions": rng.integers(6, size=ROWS),
        "action_logp": np.full(ROWS, -np.log(6), np.float32),
    }
    for name in ("advantages", "value_targets", "vf_preds"):
        columns[name] = rng.standard_normal(ROWS, np.float32)
    batch = fl.SampleBatch(columns)
    with contextlib.ExitStack() as stack:
        stack.callback(ThreadLimit(threads).release)
        if not graph:
            stack.enter_context(mock.patch.object(graphs, "can_be_captured", return_value=False))
        yield lambda: policy.learn_on_batch(batch, EPOCHS, MINIBATCH)


def ppo(envs: int, width: int, way: str) -> fl.PPO:
    device, threads, compile, _ = WAYS[way]
    return fl.PPO(
        "flowrl/TensorPendulum-v0",
        device=device,
        learner_threads=threads,
        compile=compile,
        model={"fcnet_hiddens": [width, width]},
        num_envs_per_worker=envs,
        train_batch_size=envs * FRAGMENT,
        sgd_minibatch_size=envs * FRAGMENT // 4,
        num_sgd_iter=EPOCHS,
        min_time_s_per_reporting=0,
        seed=0,
    )


def updates() -> None:
    print(f"{'ms an update':20}" + "".join(f"{way:>16}" for way in WAYS))
    for model in MODELS:
        print(f"{model:20}", end="")
        for way in WAYS:
            with learning(model, way) as call:
                seconds = seconds_per_call(call, 1) / (EPOCHS * ROWS / MINIBATCH)
            print(f"{seconds * 1e3:16.2f}", end="", flush=True)
        print()


def runs() -> None:
    ways = [way for way in WAYS if way != "CUDA, no graph"]
    print(f"{'steps/s':20}" + "".join(f"{way:>16}" for way in ways))
    for envs, width in RUNS:
        print(f"{f'{envs} envs, {width}×{width}':20}", end="")
        for way in ways:
            with ppo(envs, width, way) as run:
                seconds = seconds_per_call(run.train, 1)
            print(f"{envs * FRAGMENT / seconds:16,.0f}", end="", flush=True)
        print()


def main() -> None:
    parts = {part.__name__: part for part in (updates, runs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    names = parser.parse_args().parts
    if not torch.cuda.is_available():
        parser.error("CUDA finds no GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
