"""Searching for settings, and confirming the best on seeds that the search never saw."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from flowrl.checkpoint.codec import is_storable
from flowrl.checkpoint.store import Directory, as_folder
from flowrl.errors import ConfigError, FlowWarning, WorkerError, require_count
from flowrl.experiments.default_spaces import default_space
from flowrl.experiments.experiment_file import winning_file
from flowrl.experiments.jobs import BUDGETS, Job, require_no_change
from flowrl.experiments.lines import Lines, figure, spelled
from flowrl.experiments.pool import Event, Pool
from flowrl.experiments.record import (
    Record,
    as_algorithm,
    as_settings,
    code_of,
    training_entries,
)
from flowrl.experiments.seeds import train_all
from flowrl.experiments.space import Space, parse_space, with_values
from flowrl.experiments.trials import Search, Trial, import_optuna
from flowrl.reporting.comparison.estimates import iqm
from flowrl.runtime.backends import BackendName
from flowrl.settings import as_data, overlay
from flowrl.training.algorithm import Algorithm
from flowrl.training.folders import replace_text, writing_to
from flowrl.training.metric import Metric, Mode
from flowrl.training.rllib_names import translate
from flowrl.training.run_folder import STUDY_FILE
from flowrl.training.stopping import StopRule

BASELINE = "baseline"
_TRIAL_MILESTONES, _CONFIRMING_MILESTONES = 5, 10
_RESULTS_IN_A_BUDGET = 50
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


def tune(
    algorithm: str | type[Algorithm],
    env: Any,
    *,
    stop: Mapping[str, float],
    out: Directory,
    config: Mapping[str, Any] | None = None,
    search: Mapping[str, Any] | None = None,
    trials: int = 40,
    confirm: int = 3,
    confirm_seeds: int = 5,
    metric: str | None = None,
    mode: Mode = "max",
    pruning: bool = True,
    seed: int = 0,
    parallel: int | None = None,
    backend: BackendName = "multiprocess",
    progress: bool = True,
) -> Study:
    """Search for settings with Optuna, confirm the best on new seeds, and write `out/best.yaml`.

    Called again with the same `out`, it goes on, also to more trials. A trial that fails is
    recorded, and the search goes on. It needs the extra `tune`.

    Args:
        algorithm: A class, such as `flowrl.PPO`, or its name.
        env: As for the algorithm.
        stop: Each run's budget, such as `{"timesteps_total": 100_000}`, and any other goals.
        out: The study's folder. On Ray, every node must share it.
        config: The settings to start from, without a seed.
        search: For each setting, by its dotted name, a list of choices or a range such as
            `{"low": 1e-5, "high": 1e-2, "log": True}`. By default it is the algorithm's own space,
            less what `config` sets.
        trials: How many, in all.
        confirm: How many of the best are trained again, beside the settings that it started from.
        confirm_seeds: On how many new seeds.
        metric: The result key to improve. By default, the mean return of an evaluation.
        mode: `"min"` if less of the metric is better.
        pruning: Whether to end a trial that has fallen behind.
        seed: Of the search. The seeds of the runs derive from it.
        parallel: How many runs at once. By default, as many as there are cores for.
        backend: Where the runs take place, as for `train_seeds`.
        progress: Whether to print each trial, and the final table.
    """
    import_optuna()
    algorithm, settings = as_algorithm(algorithm), as_settings(config, "tune's seed=")
    goals, folder = _with_budget(stop), as_folder(out)
    settings = translate(settings, algorithm._config_class_for(settings.get("policy")), env)
    scoring = Metric.or_return(metric, mode, evaluates=True)
    if env is None and scoring.needs_evaluation:
        raise ConfigError("Trials are scored by evaluation, which needs an env. Or name a metric.")
    if search is None and not (search := default_space(algorithm, settings, settings, goals)):
        raise ConfigError("The settings fix all that the default space has. Give a search space.")
    options = {"metric": scoring.key, "mode": mode, "keep_checkpoints": 1}
    baseline = Job(algorithm, env, settings, goals, folder.absolute() / "confirm", options, None, 1)
    checked = baseline.checked_config()
    baseline = replace(baseline, config=_reporting_by_steps(checked, goals) | settings)
    space = parse_space(search, type(checked), settings)
    sizes = {
        "trials": require_count("trials", trials),
        "confirm": require_count("confirm", confirm),
        "confirm_seeds": require_count("confirm_seeds", confirm_seeds),
    }
    seed = require_count("seed", seed, minimum=0)
    task = {
        "training": training_entries(algorithm, env, settings),
        "stop": goals,
        "search": {path: entry.as_data() for path, entry in space.items()},
        "searches_code": not is_storable([entry.extremes() for entry in space.values()]),
        "metric": scoring.key,
        "mode": mode,
        "seed": seed,
    }
    record = Record(folder, STUDY_FILE)
    with Pool(checked, parallel, backend) as pool, record.claimed():
        if stored := record.read():
            require_no_change(_comparable(stored), _comparable(task), folder)
        earlier = [_trial_from(entries, space) for entries in stored.get("record", [])]
        if all(trial.state == "failed" for trial in earlier):  # Their cause may have been mended.
            earlier = [Trial(trial.number, trial.settings, trial.drawn) for trial in earlier]
        outcome = {key: stored[key] for key in ("winner", "scores") if key in stored}
        tuner = _Tuner(
            baseline,
            Search(space, mode, seed, earlier),
            pool,
            record,
            task | sizes | {"pruning": bool(pruning)} | outcome,
            Lines(scoring, progress),
        )
        tuner.search()
        return tuner.confirm()


@dataclass
class _Tuner:
    baseline: Job
    trials: Search
    pool: Pool
    record: Record
    task: dict[str, Any]
    lines: Lines

    @property
    def metric(self) -> Metric:
        return Metric(self.task["metric"], self.task["mode"])

    def search(self) -> None:
        done = sum(trial.state != "running" for trial in self.trials.trials)
        self.lines.say(f"Searching {', '.join(self.task['search'])}.")
        self.lines.say(
            f"{self.task['trials']} trials{f', of which {done} are done' if done else ''}, "
            f"{self.pool.size} at a time, by {self.metric.key}:"
        )
        self._save()
        for event in self.pool.events(map(self._job_of, self._to_train())):
            trial = self.trials.trials[int(event.job.out.name.removeprefix("trial_"))]
            self.lines.follow(trial.name, event)
            if event.milestone or event.is_over:
                self._judge(trial, event)
                self._save()

    def _to_train(self) -> Iterator[Trial]:
        yield from [trial for trial in self.trials.trials if trial.state == "running"]
        while len(self.trials.trials) < self.task["trials"]:
            trial = self.trials.propose()
            self._save()
            yield trial

    def _job_of(self, trial: Trial) -> Job:
        """Trials are evaluated on the same episodes, so that luck in those does not rank them."""
        seed, config = _TRIAL_SEEDS + self.task["seed"], self._config_of(trial)
        if self.metric.needs_evaluation:
            config = overlay({"evaluation_config": {"seed": seed}}, config)
        out = self._place("trials", trial.name)
        config |= {"seed": seed + 1 + trial.number}
        return replace(self.baseline, config=config, out=out, milestones=_TRIAL_MILESTONES)

    def _judge(self, trial: Trial, event: Event) -> None:
        value = self.metric.value(event.result)
        is_behind = event.milestone and self.trials.is_behind(trial, event.milestone, value)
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
        self.trials.end(trial)
        is_best = trial is max(self.trials.trials, key=lambda t: self.metric.merit(t.score))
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
        complete = [trial for trial in self.trials.trials if trial.state == "complete"]
        if not complete:
            raise WorkerError(
                f"Every trial failed, and going on in {self.record.folder} tries them again. "
                f"{STUDY_FILE} has each cause. The first: {self.trials.trials[0].error}"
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
        return Study(configs[winner], winner, scores, file, self.trials.trials)

    def _config_of(self, trial: Trial) -> dict[str, Any]:
        return with_values(self.baseline.config, trial.settings)

    def _place(self, *names: str) -> Path:
        """A path in the study's folder, whose parent exists."""
        path = self.baseline.out.parent.joinpath(*names)
        with writing_to(self.record.folder):
            path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _save(self, **outcome: Any) -> None:
        trials = [as_data(vars(trial)) for trial in self.trials.trials]
        self.record.write(self.task | outcome | {"record": trials})


def _iqm_of_finite(scores: list[float]) -> float:
    return float(iqm(np.array([*filter(math.isfinite, scores)] or [math.nan])))


def _with_budget(stop: Mapping[str, float]) -> dict[str, float]:
    goals = StopRule(stop).targets
    budgets = [goal for key, goal in goals.items() if key in BUDGETS]
    if not budgets or min(budgets) <= 0:
        raise ConfigError(
            "Tuning needs a budget for each run: a stop above 0 at timesteps_total, or at one of "
            f"{', '.join(BUDGETS[1:])}."
        )
    return goals


def _reporting_by_steps(config: Any, goals: Any) -> dict[str, Any]:
    """Results that come by the clock, or seldom, would let a trial overrun its budget."""
    steps = goals.get("timesteps_total")
    between = max(int(steps or 0) // _RESULTS_IN_A_BUDGET, 1)
    is_coarse = config.min_sample_timesteps_per_reporting > _TRIAL_MILESTONES * between
    if not (steps and (config.min_time_s_per_reporting or is_coarse)):
        return {}
    return {"min_time_s_per_reporting": 0, "min_sample_timesteps_per_reporting": between}


def _comparable(task: Mapping[str, Any]) -> dict[str, Any]:
    """What a study must keep when it goes on."""
    training = task["training"]
    kept = {key: task[key] for key in ("stop", "search", "metric", "mode", "seed")}
    return as_data(kept | {"config": training["arguments"] | code_of(training)})


def _trial_from(entries: dict[str, Any], space: Space) -> Trial:
    values = {path: entry.value(entries["drawn"][path]) for path, entry in space.items()}
    return replace(Trial(**entries), settings=values)
