"""`tune`: checking what is asked for, and beginning a study or going on with it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowrl.checkpoint.codec import is_storable
from flowrl.checkpoint.store import Directory, as_folder
from flowrl.errors import ConfigError, require_count
from flowrl.experiments.default_spaces import default_space
from flowrl.experiments.jobs import BUDGETS, Job, require_no_change
from flowrl.experiments.lines import Lines
from flowrl.experiments.pool import Pool
from flowrl.experiments.record import (
    Record,
    as_algorithm,
    as_settings,
    code_of,
    training_entries,
)
from flowrl.experiments.space import Space, parse_space
from flowrl.experiments.study import TRIAL_MILESTONES, Study, Tuner
from flowrl.experiments.trials import Search, Trial, import_optuna
from flowrl.runtime.backends import BackendName
from flowrl.settings import as_data
from flowrl.training.algorithm import Algorithm
from flowrl.training.metric import Metric, Mode
from flowrl.training.rllib_names import translate
from flowrl.training.run_folder import STUDY_FILE
from flowrl.training.stopping import StopRule

_RESULTS_IN_A_BUDGET = 50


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
    options = {"metric": scoring.key, "mode": scoring.mode, "keep_checkpoints": 1}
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
        "mode": scoring.mode,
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
        tuner = Tuner(
            baseline,
            Search(space, scoring.mode, seed, earlier),
            pool,
            record,
            task | sizes | {"pruning": bool(pruning)} | outcome,
            Lines(scoring, progress),
        )
        tuner.search()
        return tuner.confirm()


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
    is_coarse = config.min_sample_timesteps_per_reporting > TRIAL_MILESTONES * between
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
