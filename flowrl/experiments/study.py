"""The stages of a study: its trials, and then the finalists on seeds that no trial had."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from flowrl.errors import FlowWarning, WorkerError
from flowrl.experiments.experiment_file import winning_file
from flowrl.experiments.jobs import Job
from flowrl.experiments.lines import Lines, figure, spelled
from flowrl.experiments.pool import Event, Pool
from flowrl.experiments.record import (
    Record,
)
from flowrl.experiments.seeds import train_all
from flowrl.experiments.space import with_values
from flowrl.experiments.trials import Search, Trial
from flowrl.reporting.comparison.estimates import iqm
from flowrl.settings import as_data, overlay
from flowrl.training.folders import replace_text, writing_to
from flowrl.training.metric import Metric
from flowrl.training.run_folder import STUDY_FILE

BASELINE = "baseline"
TRIAL_MILESTONES, _CONFIRMING_MILESTONES = 5, 10
_OVERRUN = 1.25
# Added to the study's seed. They stay clear of each other, and of the seeds that people type.
_CONFIRMING_SEEDS, _TRIAL_SEEDS = 1_000, 100_000


@dataclass(frozen=True)
class Study:
    """What `tune` found.

    Attributes:
        config: The winning settings, whole, to build the algorithm with.
        winner: `"trial_N"`, or `"baseline"` if no trial beat the settings that it started from.
        scores: For the baseline and each finalist, the metric on each new seed; NaN if it failed.
        file: The experiment file of the winning settings.
        trials: Every trial, with its `number`, `settings`, `state`, `score` and `error`.
    """

    config: dict[str, Any]
    winner: str
    scores: dict[str, list[float]]
    file: Path
    trials: list[Trial] = field(repr=False)


@dataclass
class Tuner:
    """`task` is what the study's file says beside its trials."""

    baseline: Job
    optimizer: Search
    pool: Pool
    record: Record
    task: dict[str, Any]
    lines: Lines

    @property
    def metric(self) -> Metric:
        return Metric(self.task["metric"], self.task["mode"])

    def search(self) -> None:
        done = sum(trial.state != "running" for trial in self.optimizer.trials)
        self.lines.say(f"Searching {', '.join(self.task['search'])}.")
        self.lines.say(
            f"{self.task['trials']} trials{f', of which {done} are done' if done else ''}, "
            f"{self.pool.size} at a time, by {self.metric.key}:"
        )
        self._save()
        for event in self.pool.events(map(self._job_of, self._to_train())):
            trial = self.optimizer.trials[int(event.job.out.name.removeprefix("trial_"))]
            self.lines.follow(trial.name, event)
            if event.milestone or event.is_over:
                self._judge(trial, event)
                self._save()

    def _to_train(self) -> Iterator[Trial]:
        yield from [trial for trial in self.optimizer.trials if trial.state == "running"]
        while len(self.optimizer.trials) < self.task["trials"]:
            trial = self.optimizer.propose()
            self._save()
            yield trial

    def _job_of(self, trial: Trial) -> Job:
        """Trials are evaluated on the same episodes, so that luck in those does not rank them."""
        seed, config = _TRIAL_SEEDS + self.task["seed"], self._config_of(trial)
        if self.metric.needs_evaluation:
            config = overlay({"evaluation_config": {"seed": seed}}, config)
        out = self._place("trials", trial.name)
        config |= {"seed": seed + 1 + trial.number}
        return replace(self.baseline, config=config, out=out, milestones=TRIAL_MILESTONES)

    def _judge(self, trial: Trial, event: Event) -> None:
        value = self.metric.value(event.result)
        is_behind = event.milestone and self.optimizer.is_behind(trial, event.milestone, value)
        if event.is_over and not event.error and not math.isfinite(value):
            event = event._replace(error=WorkerError(f"It ended with no {self.metric.key}."))
        if event.error:
            trial.state, trial.error = "failed", event.cause
        elif event.is_over:
            trial.state, trial.score = "complete", value
        elif is_behind and self.task["pruning"]:
            trial.state = "pruned"
            self.pool.drop(event.job)
        else:
            return
        self.optimizer.end(trial)
        is_best = trial is max(self.optimizer.trials, key=lambda t: self.metric.merit(t.score))
        remark = ", the best so far" if is_best and trial.score is not None else ""
        if remark or event.error:
            remark += f"\n    {spelled(as_data(trial.settings))}"
        self.lines.end(trial.name, event, trial.state, remark)

    def confirm(self) -> Study:
        configs = {BASELINE: dict(self.baseline.config)}
        configs |= {trial.name: self._config_of(trial) for trial in self._finalists()}
        first = _CONFIRMING_SEEDS + self.task["seed"]
        seeds = range(first, first + self.task["confirm_seeds"])
        self.lines.say(f"Confirming {', '.join(configs)} on {len(seeds)} new seeds:")
        jobs = [
            replace(
                self.baseline,
                config=config | {"seed": seed},
                out=self._place("confirm", name, f"seed_{seed}"),
                milestones=_CONFIRMING_MILESTONES,
            )
            for name, config in configs.items()
            for seed in seeds
        ]
        ends = train_all(self.pool, jobs, self.lines, lambda job: "/".join(job.out.parts[-2:]))
        scores: dict[str, list[float]] = {name: [] for name in configs}
        for end in ends:
            value = math.nan if end.error else self.metric.value(end.result)
            scores[end.job.out.parent.name].append(value)
        self._warn_of_doubts(ends)
        results = {end.job.out.parent.name: end.result for end in ends if not end.error}
        return self._conclude(configs, scores, results)

    def _warn_of_doubts(self, ends: list[Event]) -> None:
        if failed := sum(bool(end.error) for end in ends):
            message = (
                f"Of the runs on new seeds, {failed} failed, which ranks their settings last. "
                f"Going on in {self.record.folder} tries them again."
            )
            warnings.warn(message, FlowWarning, stacklevel=4)
        budget = self.task["stop"].get("timesteps_total", math.inf)
        steps = max(end.result.get("timesteps_total", 0) for end in ends)
        if steps > _OVERRUN * budget:
            message = (
                f"A run took {steps:,} steps for a budget of {budget:,}, as it stops only at a "
                "result. That favours large batches: raise the budget, or lower train_batch_size."
            )
            warnings.warn(message, FlowWarning, stacklevel=4)

    def _finalists(self) -> list[Trial]:
        """The best complete trials, each with other values."""
        complete = [trial for trial in self.optimizer.trials if trial.state == "complete"]
        if not complete:
            raise WorkerError(
                f"Every trial failed, and going on in {self.record.folder} tries them again. "
                f"{STUDY_FILE} has each cause. The first: {self.optimizer.trials[0].error}"
            )
        distinct: dict[str, Trial] = {}
        for trial in sorted(complete, key=lambda trial: -self.metric.merit(trial.score)):
            distinct.setdefault(repr(trial.settings), trial)
        return list(distinct.values())[: self.task["confirm"]]

    def _conclude(
        self, configs: dict[str, Any], scores: dict[str, list[float]], results: dict[str, Any]
    ) -> Study:
        def standing(name: str) -> tuple[int, float, float]:
            """A failure counts first, as the interquartile mean would hide it."""
            merits = [m for m in map(self.metric.merit, scores[name]) if math.isfinite(m)]
            return len(merits), self.metric.merit(_iqm_of_finite(scores[name])), sum(merits)

        ranking = sorted(configs, key=standing, reverse=True)  # Of equals, the baseline is first.
        winner = ranking[0]
        if not standing(winner)[0]:
            raise WorkerError(f"Every run on the new seeds failed. See {self.record.folder}.")
        self.lines.say(f"Interquartile mean of {self.metric.key}, and each seed:")
        for name in ranking:
            each = " ".join(map(figure, scores[name]))
            self.lines.say(f"  {name:<10} {figure(_iqm_of_finite(scores[name])):>9}   {each}")
        file = self.record.folder / "best.yaml"
        text = winning_file(self.baseline, configs[winner], self.metric, results[winner], winner)
        with writing_to(self.record.folder):
            replace_text(self._place("best.yaml"), text)
        self._save(winner=winner, scores=as_data(scores))
        self.lines.say(f"The winner is {winner}. Its settings are in {file}")
        return Study(configs[winner], winner, scores, file, self.optimizer.trials)

    def _config_of(self, trial: Trial) -> dict[str, Any]:
        return with_values(self.baseline.config, trial.settings)

    def _place(self, *names: str) -> Path:
        """A path in the study's folder, whose parent exists."""
        path = self.baseline.out.parent.joinpath(*names)
        with writing_to(self.record.folder):
            path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _save(self, **outcome: Any) -> None:
        trials = [as_data(vars(trial)) for trial in self.optimizer.trials]
        self.record.write(self.task | outcome | {"record": trials})


def _iqm_of_finite(scores: list[float]) -> float:
    return float(iqm(np.array([*filter(math.isfinite, scores)] or [math.nan])))
