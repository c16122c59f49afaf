"""The same training on several seeds."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from flowrl.checkpoint.store import Directory, as_folder
from flowrl.errors import ConfigError, WorkerError, did_you_mean, require_count
from flowrl.experiments.jobs import Job, require_no_change
from flowrl.experiments.lines import Lines
from flowrl.experiments.pool import Event, Pool
from flowrl.experiments.record import Record, as_algorithm, as_settings, code_of, training_entries
from flowrl.ops.results import Result
from flowrl.runtime.backends import BackendName
from flowrl.settings import as_data
from flowrl.training.algorithm import Algorithm
from flowrl.training.metric import Metric
from flowrl.training.run import Logger
from flowrl.training.run_folder import SEEDS_FILE, RunFolder
from flowrl.training.stopping import Stop, StopRule

RUN_OPTIONS = ("checkpoint_every", "keep_checkpoints", "metric", "mode", "patience")


def train_seeds(
    algorithm: str | type[Algorithm],
    env: Any,
    seeds: Iterable[int],
    *,
    stop: Stop,
    out: Directory,
    config: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    backend: BackendName = "multiprocess",
    make_loggers: Callable[[Path], Iterable[Logger]] | None = None,
    progress: bool = True,
    **options: Any,
) -> dict[int, Result]:
    """Train once for each seed, several at a time, into the run folders `out/seed_N`.

    Called again with the same `out`, it goes on from each run's last checkpoint, also to further
    seeds or a later stop. A run that fails does not end the others: a `WorkerError` comes last.

    Args:
        algorithm: A class, such as `flowrl.PPO`, or its name.
        env: As for the algorithm.
        seeds: Such as `range(10)`.
        stop: As for `Algorithm.run`.
        out: The folder. On Ray, every node must share it.
        config: The algorithm's settings, without a seed.
        parallel: How many runs at once. By default, as many as there are cores for.
        backend: Where the runs take place: in processes of their own, `"ray"` on a cluster, or
            `"inline"` in this process, for a debugger.
        make_loggers: From a run's folder to a list of its loggers. It is called where the run is.
        progress: Whether to print how the runs are going.
        **options: `checkpoint_every`, `keep_checkpoints`, `metric`, `mode` and `patience`, as for
            `Algorithm.run`.

    Returns:
        The last result of each seed, as its log has it.
    """
    algorithm, settings = as_algorithm(algorithm), as_settings(config, "seeds")
    seeds, folder, rule = _checked(seeds), as_folder(out), StopRule(stop)
    for name in options.keys() - RUN_OPTIONS:
        hint = did_you_mean(name, RUN_OPTIONS) or " An algorithm's settings go in config={...}."
        raise ConfigError(f"train_seeds does not take {name!r}.{hint}")
    if not (rule.function or rule.targets or options.get("patience")):
        raise ConfigError("Several seeds need a stop, or the first would train for ever.")
    record, training = Record(folder, SEEDS_FILE), training_entries(algorithm, env, settings)
    options = _with_metric_of(record.read(), as_data(options), folder)

    def job_of(seed: int) -> Job:
        place = folder.absolute() / f"seed_{seed}"
        return Job(algorithm, env, settings | {"seed": seed}, stop, place, options, make_loggers)

    checked = job_of(seeds[0]).checked_config()
    evaluates = bool(checked.evaluation_interval)
    metric = Metric.or_return(options.get("metric"), options.get("mode"), evaluates)
    lines, jobs = Lines(metric, progress), list(map(job_of, seeds))
    with Pool(checked, parallel, backend) as pool, record.claimed():
        stored = record.read()
        begun = [seed for seed in stored.get("seeds", ()) if RunFolder(job_of(seed).out).exists()]
        if begun:  # Further seeds must be runs of the same.
            require_no_change(code_of(stored["training"]), code_of(training), folder)
            if seeds[0] not in begun:  # Or its settings were held against the folder's above.
                job_of(begun[0]).checked_config()
        record.write(
            {
                "training": training,
                "seeds": list(dict.fromkeys([*stored.get("seeds", ()), *seeds])),
                "stop": None if rule.function else rule.targets,
                "options": options,
            }
        )
        lines.say(f"Training {min(pool.size, len(seeds))} at a time, scored by {metric.key}:")
        ends = train_all(pool, jobs, lines, lambda job: f"seed {job.config['seed']}")
    if failed := [end for end in ends if end.error]:
        names = ", ".join(str(end.job.config["seed"]) for end in failed)
        raise WorkerError(
            f"These seeds failed: {names}. Any others are in {folder}, and going on there tries "
            f"these again. In the first, {failed[0].error}"
        ) from failed[0].error
    return {seed: end.result for seed, end in zip(seeds, ends, strict=True)}


def _with_metric_of(stored: Mapping[str, Any], options: dict[str, Any], folder: Path) -> Any:
    """All seeds have one metric, or the best of them could not be told."""
    options = {name: value for name, value in options.items() if value is not None}
    if not stored:
        return options
    kept = {"metric": None, "mode": "max"}
    kept = {name: stored["options"].get(name, default) for name, default in kept.items()}
    require_no_change(
        kept, {name: options.get(name, value) for name, value in kept.items()}, folder
    )
    return options | {name: stored["options"][name] for name in kept if name in stored["options"]}


def train_all(pool: Pool, jobs: list[Job], lines: Lines, name: Callable[[Job], str]) -> list[Event]:
    """The last event of each job."""
    ends = {}
    for event in pool.events(jobs):
        lines.follow(name(event.job), event)
        if event.is_over:
            ends[event.job.out] = event
            lines.end(name(event.job), event)
    return [ends[job.out] for job in jobs]


def _checked(seeds: Iterable[int]) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise ConfigError(f"seeds is a list, such as range(10) or [0, 1, 2], not {seeds!r}.")
    if not (seeds := [require_count("A seed", seed, minimum=0) for seed in seeds]):
        raise ConfigError("seeds is empty.")
    if twice := [seed for seed, count in Counter(seeds).items() if count > 1]:
        raise ConfigError(f"Seed {twice[0]} is given twice, and would only repeat itself.")
    return seeds
