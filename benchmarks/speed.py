"""flowrl beside its peers on the standard workloads. Run it on an otherwise idle machine.

    python benchmarks/speed.py [WORKLOAD ...] [--only NAME ...] [--chart FILE]

Runs are interleaved, and each figure is the median of `--repeats`. Stable-Baselines3 and RLlib
get the better of one and two torch threads. The other peers run when their environments exist
(`make peers` builds them), or in the interpreters given.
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
    *("ppo-cartpole", "ppo-cartpole-plain", "ppo-cartpole-tensor", "ppo-pendulum"),
    *("ppo-pendulum-workers", "ppo-cheetah", "ppo-own-model", "ppo-wide", "ppo-small-cnn"),
    *("ppo-pong", "simpleq-cartpole", "sac-small", "sac-pendulum", "appo-cartpole", SOLVE),
]
OURS, BASELINE = "flowrl", "SB3"
PEERS = {  # Each has an environment of its own: its script, and its options.
    "SBX": ("with_sb3.py", {"module": "sbx", "threads": 1}),
    "RLlib": ("with_rllib.py", {}),
    "RLtools": ("with_rltools.py", {}),
    "Rejax": ("with_rejax.py", {}),
}
COLOURS = {BASELINE: "#6b7280", "SBX": "#f59e0b", "RLlib": "#10b981"}
COLOURS |= {"RLtools": "#dc2626", "Rejax": "#7c3aed"}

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
        (OURS, sys.executable, "with_flowrl.py", {}),
        (BASELINE, sys.executable, "with_sb3.py", {"module": "stable_baselines3"}),
        *((name, getattr(arguments, name.lower()), *peer) for name, peer in PEERS.items()),
    ]
    return [
        stack.enter_context(contextlib.closing(Contender(name, python, script, **options)))
        for name, python, script, options in entries
        if Path(python).exists() and (name == OURS or name in (arguments.only or [name]))
    ]


def race(contenders: list[Contender], workloads: list[str], repeats: int, seconds: float) -> Runs:
    runs: Runs = {workload: defaultdict(list) for workload in workloads}
    for workload in workloads:
        entrants = [c for c in contenders if workload != SOLVE or c.name in (OURS, BASELINE)]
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


def lead(runs: Runs, workload: str, peer: str) -> float | None:
    """How many times as fast as `peer` flowrl is."""
    ours, theirs = (median(runs, workload, name) for name in (OURS, peer))
    if ours is None or theirs is None:
        return None
    return theirs / ours if workload == SOLVE else ours / theirs


def table(runs: Runs, names: list[str]) -> str:
    def cell(workload: str, name: str) -> str:
        if (value := median(runs, workload, name)) is None:
            return ""
        ratio = None if name == OURS else lead(runs, workload, name)
        figure = f"{value:.1f} s" if workload == SOLVE else f"{value:,.0f}"
        return figure + (f" ({ratio:.{1 if ratio >= 2 else 2}f}×)" if ratio else "")

    def warm_up(name: str) -> str:
        seconds = list(filter(None, (median(runs, w, name, "warm_up_s") for w in runs)))
        return f"{min(seconds):.1f} to {max(seconds):.1f}" if seconds else ""

    rows = [["Workload", *names], ["---", *["--:"] * len(names)]]
    rows += [[f"`{w}`", *(cell(w, name) for name in names)] for w in runs]
    rows.append(["Warm-up, s", *map(warm_up, names)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw_chart(runs: Runs, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1 + 0.38 * len(runs)), layout="constrained")
    axes = figure.subplots()
    for peer, colour in COLOURS.items():
        points = [(x, y) for y, workload in enumerate(runs) if (x := lead(runs, workload, peer))]
        if points:
            axes.scatter(*zip(*points, strict=True), color=colour, label=peer, zorder=3)
        for x, y in points:
            side, text = -11 if peer == "SBX" else 5, f"{x:.{1 if x >= 2 else 2}f}"
            place: Any = {"xytext": (0, side), "textcoords": "offset points", "ha": "center"}
            axes.annotate(text, (x, y), color=colour, fontsize=7.5, **place)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    left = axes.get_xlim()[0] / 1.1
    axes.axvspan(left, 1, color="#fee2e2")
    axes.set(xlim=(left, None), ylim=(len(runs) - 0.4, -0.7))
    axes.set_yticks(range(len(runs)), list(runs))
    axes.grid(axis="y", color="#e5e7eb")
    axes.set_xlabel("flowrl's speed over each peer's. In the red band, the peer is the faster")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=len(COLOURS))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0, help="timed, for each run")
    parser.add_argument("--only", nargs="+", choices=[BASELINE, *PEERS], help="the peers to race")
    for name in map(str.lower, PEERS):
        parser.add_argument(f"--{name}", default=HERE.parent / f".venv-{name}/bin/python")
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
        draw_chart(runs, arguments.chart)


if __name__ == "__main__":
    main()
