"""flowrl beside its peers on the standard workloads. Run it on an otherwise idle machine.

    python benchmarks/speed.py [WORKLOAD ...] [--sbx PYTHON] [--rllib PYTHON] [--chart FILE]

Runs are interleaved, and each figure is the median of `--repeats`. Stable-Baselines3 and RLlib
get the better of one and two torch threads. SBX and RLlib run when `.venv-sbx` and
`.venv-rllib` exist (`make peers` builds them), or in the interpreters given.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
SOLVE = "solve-cartpole"  # In seconds; all others are in steps a second.
WORKLOADS = [
    "ppo-cartpole",
    "ppo-cartpole-plain",
    "ppo-cheetah",
    "simpleq-cartpole",
    "appo-cartpole",
    "sac-pendulum",
    SOLVE,
]
BASELINE = "SB3"

Runs = dict[str, dict[str, list[dict[str, float]]]]  # By workload, then contender.


class Contender:
    def __init__(self, name: str, python: str | Path, script: str, **options: Any) -> None:
        self.name = name
        self.options = options
        self.process = subprocess.Popen(
            [python, HERE / "contenders" / script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, workload: str, seed: int, seconds: float) -> dict[str, float] | None:
        assert self.process.stdin and self.process.stdout
        request = {"workload": workload, "seed": seed, "seconds": seconds, **self.options}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            sys.exit(f"{self.name} failed on {workload}; its error is above.")
        return json.loads(answer)

    def use_better_thread_count(self, workload: str) -> None:
        rates = {}
        for threads in (1, 2):
            self.options["threads"] = threads
            result = self.run("ppo-cartpole" if workload == SOLVE else workload, 0, 1.5)
            rates[threads] = result["value"] if result else 0
        self.options["threads"] = max(rates, key=rates.__getitem__)

    def close(self) -> None:
        self.process.communicate()


def enter_contenders(stack: contextlib.ExitStack, arguments: argparse.Namespace) -> list[Contender]:
    entries: list[tuple[str, Any, str, dict[str, Any]]] = [
        ("flowrl", sys.executable, "with_flowrl.py", {"compile": None}),
        ("flowrl, uncompiled", sys.executable, "with_flowrl.py", {"compile": False}),
        (BASELINE, sys.executable, "with_sb3.py", {"module": "stable_baselines3"}),
        ("SBX", arguments.sbx, "with_sb3.py", {"module": "sbx", "threads": 1}),
        ("RLlib", arguments.rllib, "with_rllib.py", {}),
    ]
    return [
        stack.enter_context(contextlib.closing(Contender(name, python, script, **options)))
        for name, python, script, options in entries
        if Path(python).exists()
    ]


def race(contenders: list[Contender], workloads: list[str], repeats: int, seconds: float) -> Runs:
    runs: Runs = {workload: defaultdict(list) for workload in workloads}
    for workload in workloads:
        entrants = [c for c in contenders if workload != SOLVE or c.name in ("flowrl", BASELINE)]
        for contender in entrants:
            if contender.name in (BASELINE, "RLlib"):
                contender.use_better_thread_count(workload)
        for seed in range(repeats):
            for contender in entrants:
                if result := contender.run(workload, seed, seconds):
                    runs[workload][contender.name].append(result)
                    print(workload, contender.name, result, file=sys.stderr)
    return runs


def median(runs: Runs, workload: str, name: str, field: str = "value") -> float | None:
    values = [run[field] for run in runs.get(workload, {}).get(name, []) if field in run]
    return statistics.median(values) if values else None


def speed_up(runs: Runs, workload: str, name: str) -> float | None:
    """Against Stable-Baselines3, which has no APPO, and so is there represented by its PPO."""
    own = median(runs, workload, name)
    baseline = median(runs, workload.replace("appo", "ppo"), BASELINE)
    if own is None or baseline is None:
        return None
    return baseline / own if workload == SOLVE else own / baseline


def table(runs: Runs, names: list[str]) -> str:
    def cell(workload: str, name: str) -> str:
        if (value := median(runs, workload, name)) is None:
            return ""
        ratio = None if name == BASELINE else speed_up(runs, workload, name)
        figure = f"{value:.1f} s" if workload == SOLVE else f"{value:,.0f}"
        return figure + (f" ({ratio:.1f}×)" if ratio else "")

    def warm_ups(workload: str) -> str:
        seconds = (median(runs, workload, name, "warm_up_s") for name in names)
        return " / ".join("–" if value is None else f"{value:.1f}" for value in seconds)

    rows = [["Workload", *names, "Warm-up, s"], ["---", *["--:"] * len(names), "---"]]
    rows += [[f"`{w}`", *(cell(w, name) for name in names), warm_ups(w)] for w in runs]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw_chart(runs: Runs, names: list[str], path: str) -> None:
    from matplotlib.figure import Figure

    colours = {"flowrl": "#2563eb", BASELINE: "#6b7280", "SBX": "#f59e0b", "RLlib": "#10b981"}
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    other_work = (SOLVE, "appo-cartpole")  # There the baseline makes other updates.
    workloads = [workload for workload in runs if workload not in other_work]
    for row, workload in enumerate(workloads):
        ratios = {name: speed_up(runs, workload, name) for name in names if name in colours}
        bars = [(name, ratio) for name, ratio in ratios.items() if ratio]
        for place, (name, ratio) in enumerate(bars):
            y = row + 0.21 * (place - (len(bars) - 1) / 2)
            bar = axes.barh(y, ratio, 0.19, color=colours[name], label=name)
            axes.bar_label(bar, [f"{ratio:.1f}×"], padding=3, fontsize=8)
    handles, labels = axes.get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    axes.legend(unique.values(), unique.keys(), frameon=False, loc="lower right")
    axes.set_yticks(range(len(workloads)), workloads)
    axes.invert_yaxis()
    axes.set_xlabel("Speed relative to Stable-Baselines3, on the same work")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0, help="timed, for each run")
    parser.add_argument("--sbx", default=HERE.parent / ".venv-sbx/bin/python")
    parser.add_argument("--rllib", default=HERE.parent / ".venv-rllib/bin/python")
    parser.add_argument("--chart", help="a picture to write")
    parser.add_argument("--json", help="a file to write every run to")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload {unknown.pop()!r}; there are {', '.join(WORKLOADS)}")
    with contextlib.ExitStack() as stack:
        contenders = enter_contenders(stack, arguments)
        runs = race(contenders, arguments.workloads, arguments.repeats, arguments.seconds)
    names = [contender.name for contender in contenders]
    print(table(runs, names))
    if arguments.json:
        Path(arguments.json).write_text(json.dumps(runs))
    if arguments.chart:
        draw_chart(runs, names, arguments.chart)


if __name__ == "__main__":
    main()
