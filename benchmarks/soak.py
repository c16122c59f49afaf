"""Ape-X and APPO side by side for a long time: memory, descriptors and mappings must stay flat.

python benchmarks/soak.py [--minutes 15] [--gentle]

With --gentle the env sleeps and the driver rests between results, to leave a shared machine usable.
It reads /proc, so it needs Linux. The exit status is 1 if anything grew.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from slow_env import SlowCartPole

import flowrl as fl

MODEL = {"fcnet_hiddens": [64, 64]}
RUNS = {
    "ApexDQN": {"replay_buffer_config": {"capacity": 10_000}},
    "APPO": {"num_envs_per_worker": 8},
}
WARM_UP_SHARE = 0.3  # The buffers fill, and the losses are compiled, within this part of the run.
SAMPLE_EVERY_S = 5.0
REST_S = 3.0
# PSS also moves as other programs map the same libraries, so the verdict rests on private memory.
ALLOWED_GROWTH = {"private MiB": 5.0, "shared MiB": 1.0, "descriptors": 0, "shared mappings": 0}


def footprint() -> dict[str, float]:
    """Of this process and all that it has started."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {
        "PSS MiB": sum(process.memory_full_info().pss for process in processes) / 2**20,
        "private MiB": sum(status_mib(process, "RssAnon") for process in processes),
        "shared MiB": sum(status_mib(process, "RssShmem") for process in processes),
        "descriptors": sum(process.num_fds() for process in processes),
        "shared mappings": sum(map(count_shared_mappings, processes)),
    }


def status_mib(process: psutil.Process, field: str) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def count_shared_mappings(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    return sum(line.split()[1] == "rw-s" for line in lines)


def soak(name: str, seconds: float, gentle: bool) -> dict:
    """Train, and compare the first and the last quarter of the time after warm-up."""
    samples = []
    env = (lambda: SlowCartPole(0.0005)) if gentle else "CartPole-v1"
    with getattr(fl, name)(env, model=MODEL, seed=0, **RUNS[name]) as algorithm:
        started = sampled_at = time.monotonic()
        while (now := time.monotonic()) < started + seconds:
            result = algorithm.train()
            if now > max(sampled_at + SAMPLE_EVERY_S, started + WARM_UP_SHARE * seconds):
                samples.append(footprint() | {"steps": result["timesteps_total"]})
                sampled_at = now
            time.sleep(REST_S * gentle)
    quarter = max(len(samples) // 4, 1)
    early, late = (
        {key: statistics.median_low(sample[key] for sample in part) for key in samples[0]}
        for part in (samples[:quarter], samples[-quarter:])
    )
    return {"early": early, "late": late, "counters": result["counters"]}


def side_by_side() -> dict[str, dict]:
    command = [sys.executable, *sys.argv, "--only"]
    runs = {name: subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in RUNS}
    return {name: json.loads(run.communicate()[0]) for name, run in runs.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15.0)
    parser.add_argument("--gentle", action="store_true", help="use well under one core")
    parser.add_argument("--only", choices=RUNS, help="run one algorithm, and print JSON")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(soak(options.only, 60 * options.minutes, options.gentle)))
        return 0

    outcomes = side_by_side()
    columns = ["steps", "PSS MiB", *ALLOWED_GROWTH]
    print(f"| Run | Sampled | Trained | {' | '.join(columns)} | Flat |")
    print("|---|" + "--:|" * (len(columns) + 2) + "---|")
    all_flat = True
    for name, outcome in outcomes.items():
        early, late, counters = outcome["early"], outcome["late"], outcome["counters"]
        flat = all(late[key] - early[key] <= allowed for key, allowed in ALLOWED_GROWTH.items())
        all_flat &= flat
        cells = [
            f"{counters[fl.STEPS_SAMPLED_COUNTER]:,}",
            f"{counters[fl.STEPS_TRAINED_COUNTER]:,}",
            *(f"{early[key]:,.0f} → {late[key]:,.0f}" for key in columns),
        ]
        print(f"| {name} | {' | '.join(cells)} | {'yes' if flat else 'NO'} |")
    return int(not all_flat)


if __name__ == "__main__":
    sys.exit(main())
