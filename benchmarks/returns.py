"""The presets' returns beside published ones: a Markdown table, and learning curves.

Run `python benchmarks/returns.py [--algorithm ppo] [--env Pendulum-v1]`. Each finished run is kept
in runs/returns under its exact settings, so the command goes on where it was stopped.
"""

import argparse
import hashlib
import json
import math
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowrl.algorithms.presets import default_stop, preset
from flowrl.algorithms.registry import algorithm_class, canonical_name

CACHE = Path(__file__).resolve().parents[1] / "runs" / "returns"
GREEDY_EPISODES = 100

Run = dict[str, Any]


def train(name: str, env: str, settings: dict[str, Any], steps: int, seed: int) -> Run:
    """The training mean at each result, and the greedy mean of the last weights."""
    curve, sampled = [], 0
    start = time.process_time()
    with algorithm_class(name)(env, seed=seed, **settings) as algorithm:
        while sampled < steps:
            result = algorithm.train()
            sampled = result["timesteps_total"]
            if result["episodes_total"]:
                curve.append((sampled, result["episode_reward_mean"]))
        seconds = time.process_time() - start
        greedy = algorithm.evaluate(GREEDY_EPISODES, num_envs_per_worker=GREEDY_EPISODES // 2)
    returns = {"training": curve[-1][1], "greedy": greedy["episode_reward_mean"]}
    return returns | {"curve": curve, "cpu_seconds": seconds}


def cached(*arguments: Any) -> Run:
    """`train(*arguments)`, unless that was done before."""
    digest = hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).hexdigest()
    path = CACHE / f"{digest[:16]}.json"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(train(*arguments) | {"arguments": arguments}))
        unfinished.replace(path)
    return json.loads(path.read_text())
