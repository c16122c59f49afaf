"""`flowrl train` and `flowrl resume`."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flowrl.cli import choices, many_runs
from flowrl.cli.experiment import parse_stop
from flowrl.cli.failures import RunFailure, setting_up
from flowrl.cli.task import (
    LoggerFlags,
    code_flags,
    command_line,
    folder_for,
    refuse_flags,
    resuming,
    run_options,
    spelled_stop,
    task_of,
)
from flowrl.cli.user_code import explaining_missing_code, with_code
from flowrl.errors import CheckpointError, ConfigError, DataError, WorkerError
from flowrl.reporting.prometheus import PrometheusLogger
from flowrl.training.algorithm import Algorithm
from flowrl.training.registry import algorithm_class
from flowrl.training.run_folder import SEEDS_FILE, STUDY_FILE, RunFolder
from flowrl.training.stopping import StopRule


def train(arguments: Namespace) -> None:
    task = task_of(arguments, "train")
    if task.experiment.search:
        print("The file's `search` is for `flowrl tune`. This trains the settings it starts from.")
    if arguments.seeds is not None:
        return many_runs.train(arguments, task)
    refuse_flags(arguments, ("parallel",), "says how many of --seeds run at once, so it needs them")
    if arguments.out and RunFolder(arguments.out).checkpoints():
        raise ConfigError(
            f"{arguments.out} already holds a run, which is never overwritten. Choose another "
            f"--out, or go on with: {command_line('resume', arguments.out, [])}"
        )
    default = algorithm_class(task.name).config_class.model_fields["num_workers"].default
    _require_work_for_ray(arguments, task.settings.get("num_workers", default))
    with setting_up(task.title):
        algorithm = algorithm_class(task.name)(task.env, **with_code(task.settings))
    with algorithm:
        stop, options = task.stop_for(algorithm), run_options(vars(task.experiment), arguments)
        task.announce_preset()
        with folder_for(arguments.out, task.name, task.env) as out:
            return _run(
                algorithm, arguments, stop, out, options, code_flags(task.env, task.settings)
            )


def resume(arguments: Namespace) -> None:
    if (arguments.directory / STUDY_FILE).exists():
        return many_runs.resume_study(arguments)
    refuse_flags(arguments, ("trials",), f"is for a study, and {arguments.directory} is not one")
    if (arguments.directory / SEEDS_FILE).exists():
        return many_runs.resume_seeds(arguments)
    refuse_flags(arguments, ("parallel",), f"is for many runs, and {arguments.directory} is one")
    run = choices.run_of(arguments.directory)
    stored = run.options() if run else {}
    stop = parse_stop(arguments.stop) or stored.get("stop") or {}
    options = run_options(stored | {"metric": stored.get("named_metric")}, arguments)
    overrides = choices.loading_overrides(arguments)
    with setting_up(arguments.directory), explaining_missing_code():
        algorithm = Algorithm.load(arguments.directory, **with_code(overrides))
    with algorithm:
        _require_work_for_ray(arguments, algorithm.config.num_workers)
        standing = StopRule(stop).standing(algorithm.last_result)
        if reached := {key: limit for key, (value, limit) in standing.items() if value >= limit}:
            return print(
                f"The run has already reached {spelled_stop(reached)}. Give a new --stop to go on."
            )
        print(f"Resuming after iteration {algorithm.iteration}.")
        env = algorithm.workers.spec.env.given
        name = type(algorithm).__name__.lower()
        with folder_for(arguments.out or (run.path if run else None), name, env) as out:
            return _run(algorithm, arguments, stop, out, options, code_flags(env, overrides))


def _require_work_for_ray(arguments: Namespace, num_workers: Any) -> None:
    if arguments.ray_address and not num_workers:
        raise ConfigError("--ray-address needs workers to put there: add --set num_workers=2.")


def _run(
    algorithm: Algorithm,
    arguments: Namespace,
    stop: Mapping[str, float],
    out: Path,
    options: Mapping[str, Any],
    code: list[str],
) -> None:
    go_on, patience = resuming(out, arguments, code), options.get("patience")
    with _loggers(arguments, out) as loggers:
        print(f"Training until {spelled_stop(stop, patience)}. Results go to {out}", flush=True)
        try:
            result = algorithm.run(stop, out=out, loggers=loggers, **options)
        except KeyboardInterrupt:
            if saved := RunFolder(out).checkpoints():
                print(f"Interrupted. Checkpoint {saved[-1]}. To go on:\n  {go_on}", file=sys.stderr)
            raise
        except (CheckpointError, DataError, WorkerError) as error:
            failure = RunFailure("\n".join([str(error), *getattr(error, "__notes__", ())]))
            if saved := RunFolder(out).checkpoints():
                failure.add_note(f"To go on from {saved[-1]}:\n  {go_on}")
            raise failure from error
    flags = [] if algorithm.workers.spec.env.given else ["--env", "ENV"]
    if not StopRule(stop).is_met(result):
        print(f"The last {patience} scores brought no improvement. A higher --patience goes on.")
        flags.append("--best")
    print(f"Done. To score it: {command_line('evaluate', out, [*flags, *code])}")


@contextlib.contextmanager
def _loggers(arguments: Namespace, out: Path) -> Iterator[list[Any]]:
    loggers = LoggerFlags.of(arguments)(out)
    if arguments.prometheus is None:
        yield loggers
        return
    with contextlib.closing(PrometheusLogger(arguments.prometheus)) as server:
        print(f"Serving metrics at http://{server.host}:{server.port}/metrics")
        yield [*loggers, server]
