"""IQL and CQL beside d3rlpy's, in updates a second of CPU time on one thread.

    python benchmarks/offline.py [--seconds 2] [--rounds 3] [--only TEXT]

Both draw batches of 256 from the same 100,000 rows, of HalfCheetah's sizes. It needs d3rlpy.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import d3rlpy
import numpy as np
import structlog
import torch
from families.offline import d3rlpy_algorithm
from gymnasium.spaces import Box

import flowrl as fl

ROWS, OBSERVED, ACTED, EPISODE = 100_000, 17, 6, 1000
WARM_UP = 12  # Updates, after which flowrl has recorded its losses.
# For each row, d3rlpy's CQL values 30 drawn actions, and the paper's 20.
RACES = {
    "IQL": ("IQL", {}),
    "CQL, 20 actions a row": ("CQL", {}),
    "CQL, 30 actions a row": ("CQL", {"num_actions": 15}),
}

Update = Callable[[], Any]


def random_rows() -> fl.SampleBatch:
    rng = np.random.default_rng(0)
    obs = rng.standard_normal((ROWS + 1, OBSERVED), np.float32)
    return fl.SampleBatch(
        obs=obs[:-1],
        new_obs=obs[1:],
        actions=rng.uniform(-1, 1, (ROWS, ACTED)).astype(np.float32),
        rewards=rng.standard_normal(ROWS, np.float32),
        terminateds=np.arange(1, ROWS + 1) % EPISODE == 0,
    )


def ours(name: str, width: int, file: str, settings: dict[str, Any]) -> fl.Algorithm:
    return getattr(fl, name)(
        input=file,
        observation_space=Box(-np.inf, np.inf, (OBSERVED,)),
        action_space=Box(-1, 1, (ACTED,)),
        model={"fcnet_hiddens": [width, width]},
        min_sample_timesteps_per_reporting=0,
        learner_threads=1,
        seed=0,
        **settings,
    )


def theirs(name: str, width: int, rows: fl.SampleBatch) -> Update:
    """What `fit` does for each update, without its logging."""
    data = d3rlpy.dataset.MDPDataset(
        *(rows[n] for n in ("obs", "actions", "rewards", "terminateds"))
    )
    algorithm = d3rlpy_algorithm(name, False, {"model": {"fcnet_hiddens": [width, width]}}, None)
    algorithm.build_with_dataset(data)
    return lambda: algorithm.update(data.sample_transition_batch(algorithm.batch_size))


def rate(update: Update, seconds: float) -> float:
    started, count = time.process_time(), 0
    while (spent := time.process_time() - started) < seconds:
        update()
        count += 1
    return count / spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2, help="for each library in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the rows that name this, such as 'CQL 64'")
    options = parser.parse_args()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    torch.set_num_threads(1)
    print("| Algorithm | Network | flowrl | d3rlpy | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        fl.write_batch(file := f"{folder}/rows.safetensors", rows := random_rows())
        for label, width in ((label, width) for label in RACES for width in (64, 256)):
            if not all(word in f"{label} {width}" for word in options.only.split()):
                continue
            name, settings = RACES[label]
            with ours(name, width, file, settings) as algorithm:
                updates = algorithm.train, theirs(name, width, rows)
                for update in updates * WARM_UP:
                    update()
                rounds = [
                    [rate(u, options.seconds) for u in updates] for _ in range(options.rounds)
                ]
            own, other = map(statistics.median, zip(*rounds, strict=True))
            cells = label, f"{width}×{width}", f"{own:,.1f}", f"{other:,.1f}", f"{own / other:.1f}×"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
