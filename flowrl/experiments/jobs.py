"""One run among many, and the host that trains it a slice at a time in a process of its own."""

import contextlib
import json
import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from flowrl.errors import ConfigError
from flowrl.ops.results import Result
from flowrl.reporting.loggers import flatten, json_text
from flowrl.runtime.interrupts import uninterrupted
from flowrl.search.algorithm import SearchAlgorithm
from flowrl.training.algorithm import Algorithm
from flowrl.training.metric import Metric
from flowrl.training.run import Logger, Run, identity_of
from flowrl.training.run_folder import RunFolder
from flowrl.training.stopping import Stop
from flowrl.workers.limits import sharing_cores

# The keys of a result that only grow, so that a goal for one is a budget.
BUDGETS = (
    "timesteps_total",
    "agent_timesteps_total",
    "episodes_total",
    "training_iteration",
    "time_total_s",
)
# Where a run takes place, which may change when it goes on.
PLACEMENT = ("backend", "device", "resources_per_worker", "max_worker_restarts", "sample_timeout_s")
ERROR_FILE = "error.txt"  # In the folder of a run that failed.
_SLICE_S = 0.5


@dataclass(frozen=True)
class Job:
    algorithm: type[Algorithm]
    env: Any
    config: Mapping[str, Any]
    stop: Stop
    out: Path
    options: Mapping[str, Any] = field(default_factory=dict)  # Those of `Algorithm.run`.
    make_loggers: Callable[[Path], Iterable[Logger]] | None = None
    milestones: int = 0  # Equal parts of the budget, after each of which it is scored.

    def checked_config(self) -> Any:
        """Raise here what would be raised in every process. It starts none, and writes nothing."""
        with warnings.catch_warnings(action="ignore"):  # The run itself gives them.
            algorithm = self.algorithm.unstarted(self.env, **self.config)
            with algorithm:
                _JobRun(algorithm, self, ())
                _require_same(algorithm, self.out)
                return algorithm.config


class Report(NamedTuple):
    result: Result
    is_over: bool
    milestone: int | None  # The one that it has just passed.
    warnings: list[tuple[str, type[Warning]]]


class _JobRun(Run):
    def __init__(self, algorithm: Algorithm, job: Job, loggers: Iterable[Logger]) -> None:
        self.milestones = job.milestones
        self.passed: int | None = None
        self._evaluates = job.milestones > 0 and Metric(job.options["metric"]).needs_evaluation
        super().__init__(algorithm, job.stop, out=job.out, loggers=loggers, **job.options)
        if self._evaluates and _plays_itself(algorithm):
            raise ConfigError(
                "A game against itself says nothing of a player's strength. Name an opponent to "
                "score it against, as in evaluation_config={'opponent': 'random'}."
            )

    def evaluates(self) -> bool:
        return self._evaluates or super().evaluates()

    def next_result(self) -> Result:
        before = self._milestone(self.algorithm.last_result)
        result = self.algorithm.train()
        self.passed = now if (now := self._milestone(result)) > before else None
        if self.passed and self._evaluates and "evaluation" not in result:
            self.algorithm._add_evaluation(result)
        return result

    def _milestone(self, result: Result) -> int:
        if not (self.milestones and result) or self.rule.is_met(result):
            return self.milestones if result else 0
        standing = self.rule.standing(result)
        used = max(value / goal for key, (value, goal) in standing.items() if key in BUDGETS)
        return math.floor(used * self.milestones)


def _plays_itself(algorithm: Algorithm) -> bool:
    is_game = isinstance(algorithm, SearchAlgorithm) and algorithm.has_two_players(
        algorithm.workers
    )
    return is_game and algorithm.config.evaluation_config.get("opponent") is None


class Host:
    """Trains one job after another, so that torch is imported once."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._open = contextlib.ExitStack()
        self._run: _JobRun | None = None

    def advance(self, job: Job | None) -> Report:
        """Begin `job`, or go on with the last, until a milestone, its end or a moment from now."""
        with uninterrupted(), warnings.catch_warnings(record=True, action="default") as caught:
            try:
                run = self._run = self._begin(job) if job else self._run
                assert run is not None
                deadline, run.passed = time.monotonic() + _SLICE_S, None
                is_over = run.is_over()
                while not is_over:
                    run.step()
                    is_over = run.is_over()
                    if run.passed or time.monotonic() > deadline:
                        break
                if is_over:
                    run.conclude()
                    self.close()
            except Exception:
                self._run = None
                with self._open:  # So that the run's folder learns of the error.
                    raise
        given = [(str(warning.message), warning.category) for warning in caught]
        result = json.loads(json_text(run.algorithm.last_result))  # As its log has it.
        return Report(result, is_over, run.passed, given)

    def pause(self) -> None:
        """Write a checkpoint to go on from."""
        if self._run:
            with warnings.catch_warnings(action="ignore"):
                self._run.save()
        self.close()

    def close(self) -> None:
        self._run = None
        self._open.close()

    def _begin(self, job: Job) -> _JobRun:
        if not job.out.parent.is_dir():
            raise ConfigError(
                f"This machine has no folder {job.out.parent}. On a cluster, every node must share "
                "the folder that the runs are written to."
            )
        (job.out / ERROR_FILE).unlink(missing_ok=True)
        self._open.enter_context(sharing_cores(self._cores))
        algorithm = self._open.enter_context(job.algorithm(job.env, job.config))
        _require_same(algorithm, job.out)
        if (folder := RunFolder(job.out)).exists():
            if folder.checkpoints():
                algorithm.restore(job.out)
            algorithm.run_id = folder.options()["id"]  # With no checkpoint, it starts over.
        run = _JobRun(algorithm, job, job.make_loggers(job.out) if job.make_loggers else ())
        self._open.enter_context(run.opened())
        return run


def _require_same(algorithm: Algorithm, out: Path) -> None:
    if (folder := RunFolder(out)).exists():
        asked, stored = json.loads(json_text(identity_of(algorithm))), folder.options()
        stored["config"] = asked["config"] | stored["config"]  # A later release may add settings.
        require_no_change({key: stored[key] for key in asked}, asked, out)


def require_no_change(stored: Mapping[str, Any], asked: Mapping[str, Any], folder: Path) -> None:
    """Refuse to go on in `folder` with anything but what was begun there."""
    before, now = flatten(stored), flatten(asked)
    changes = [
        f"{key.removeprefix('config/').replace('/', '.')} was {before.get(key)!r:.60} and is now "
        f"{now.get(key)!r:.60}"
        for key in before | now
        if before.get(key) != now.get(key) and not key.removeprefix("config/").startswith(PLACEMENT)
    ]
    if changes:
        raise ConfigError(
            f"{folder} was begun with other settings, and is never overwritten: "
            f"{'; '.join(changes[:5])}. Choose another folder."
        )
