"""`flowrl train --seeds` and `flowrl tune`, and going on with either."""

import contextlib
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowrl.cli import choices
from flowrl.cli.experiment import parse_stop
from flowrl.cli.failures import RunFailure, setting_up
from flowrl.cli.task import (
    LoggerFlags,
    Task,
    code_flags,
    command_line,
    folder_for,
    refuse_flags,
    resuming,
    run_options,
    spelled_stop,
    task_of,
)
from flowrl.cli.user_code import (
    explaining_missing_code,
    importable_env,
    with_code,
    with_code_choices,
)
from flowrl.errors import ConfigError, WorkerError
from flowrl.experiments import tuning
from flowrl.experiments.default_spaces import default_space
from flowrl.experiments.record import Record, training_from
from flowrl.experiments.seeds import train_seeds
from flowrl.training.presets import default_stop
from flowrl.training.registry import algorithm_class
from flowrl.training.run_folder import SEEDS_FILE, STUDY_FILE, holds_many_runs

_OF_A_STUDY = ("search", "trials", "confirm", "confirm_seeds", "metric", "mode", "pruning", "seed")


def train(arguments: Namespace, task: Task) -> None:
    if "seed" in choices.overrides_of(arguments):
        raise ConfigError("Give --seeds or one seed, not both.")
    settings = _for_each_run(task.settings | {"seed": None}, arguments)
    algorithm = algorithm_class(task.name)
    with setting_up(task.title), warnings.catch_warnings(action="ignore"):
        config = with_code(settings)
        with algorithm.unstarted(task.env, **config) as example:
            stop = task.stop_for(example)
    task.announce_preset()
    options = run_options(vars(task.experiment), arguments)
    with folder_for(arguments.out, task.name, task.env) as out:
        plan = {"seeds": arguments.seeds, "stop": stop, "config": config, **options}
        _train(arguments, algorithm, task.env, out, code_flags(task.env, settings), plan)


def resume_seeds(arguments: Namespace) -> None:
    stored, algorithm, env, config, code = _begun(arguments, SEEDS_FILE)
    stop = parse_stop(arguments.stop) or stored["stop"] or {}
    options = run_options(stored["options"], arguments)
    plan = {"seeds": stored["seeds"], "stop": stop, "config": config, **options}
    _train(arguments, algorithm, env, arguments.directory, code, plan)


def _train(
    arguments: Namespace, algorithm: Any, env: Any, out: Path, code: list[str], plan: dict[str, Any]
) -> None:
    refuse_flags(arguments, ("prometheus",), "serves one run, so it cannot serve several seeds")
    if not (plan["stop"] or plan.get("patience")):
        raise ConfigError("Several seeds need a stop, such as --stop timesteps_total=1e5.")
    goals = spelled_stop(plan["stop"], plan.get("patience"))
    print(f"Training until {goals}. Results go to {out}", flush=True)
    loggers = LoggerFlags.of(arguments)
    loggers(out)  # A missing extra is then one mistake, and not a failure of every seed.
    with _under_way(arguments, out, code):
        train_seeds(algorithm, env, out=out, make_loggers=loggers, **plan, **_places(arguments))
    print(f"Done. To sum them up: {command_line('compare', out, [])}")
    print(f"To score the best: {command_line('evaluate', out, ['--best', *code])}")


def tune(arguments: Namespace) -> None:
    task = task_of(arguments, "tune")
    algorithm, experiment = algorithm_class(task.name), task.experiment
    if experiment.patience:
        raise ConfigError("Trials are pruned, so `flowrl tune` takes no patience. Leave it out.")
    settings = _for_each_run(task.settings, arguments)
    seed = settings.pop("seed", None)
    budget = default_stop(task.name, str(task.env)).get("timesteps_total")
    if not (stop := task.stop or (budget and {"timesteps_total": budget})):
        raise ConfigError("Give each trial a budget, such as --stop timesteps_total=1e5.")
    with setting_up(task.title):
        config, search = with_code(settings), with_code_choices(experiment.search)
    fixed = choices.own_settings(arguments, experiment)
    if not (search := search or default_space(algorithm, config, fixed, stop)):
        raise ConfigError("The settings fix all that the default space has. Give a `search`.")
    task.announce_preset()
    options = run_options(vars(experiment), arguments)
    asked = vars(arguments) | options | {"search": search, "seed": seed}
    plan = {key: asked[key] for key in _OF_A_STUDY if asked[key] is not None}
    with folder_for(arguments.out, "tune", task.name, task.env) as out:
        plan |= {"stop": stop, "config": config}
        _tune(arguments, algorithm, task.env, out, code_flags(task.env, settings), plan)


def resume_study(arguments: Namespace) -> None:
    unused = ("stop", "metric", "mode", "patience", "checkpoint_every", "keep_checkpoints")
    refuse_flags(arguments, (*unused, *LoggerFlags.names(), "prometheus"), "is not for a study")
    stored, algorithm, env, config, code = _begun(arguments, STUDY_FILE)
    if stored["searches_code"]:
        raise ConfigError(
            "This study chooses among code, and a folder imports none. To go on, repeat the "
            "command or the call that began it."
        )
    plan = {key: stored[key] for key in (*_OF_A_STUDY, "stop")} | {"config": config}
    if arguments.trials is not None:
        plan["trials"] = arguments.trials
    _tune(arguments, algorithm, env, arguments.directory, code, plan)


def _tune(
    arguments: Namespace, algorithm: Any, env: Any, out: Path, code: list[str], plan: dict[str, Any]
) -> None:
    print(
        f"Each run trains until {spelled_stop(plan['stop'])}. The study goes to {out}", flush=True
    )
    with _under_way(arguments, out, code):
        study = tuning.tune(algorithm, env, out=out, **plan, **_places(arguments))
    print(f"To compare them: {command_line('compare', out, [])}")
    print(f"To train with it: {shlex.join(['flowrl', 'train', '--config', str(study.file)])}")


def _begun(arguments: Namespace, file: str) -> tuple[dict[str, Any], Any, Any, Any, list[str]]:
    """A folder's record; its algorithm, env and settings; and the flags that name its code."""
    refuse_flags(arguments, ("out",), "is for one run: many go on in their own folder")
    stored = Record(arguments.directory, file).read()
    overrides = _for_each_run(choices.overrides_of(arguments), arguments)
    env = {"env": importable_env(arguments.env)} if arguments.env else {}
    with setting_up(arguments.directory), explaining_missing_code():
        training = training_from(stored["training"], with_code(overrides) | env)
    return stored, *training, code_flags(arguments.env, overrides)


def _for_each_run(settings: dict[str, Any], arguments: Namespace) -> dict[str, Any]:
    """With many runs, `--ray-address` places the runs, and each keeps its workers beside it."""
    return {k: v for k, v in settings.items() if not (k == "backend" and arguments.ray_address)}


def _places(arguments: Namespace) -> dict[str, Any]:
    backend = "ray" if arguments.ray_address else "multiprocess"
    return {"parallel": arguments.parallel, "backend": backend}


@contextlib.contextmanager
def _under_way(arguments: Namespace, out: Path, code: list[str]) -> Iterator[None]:
    go_on = f"To go on:\n  {resuming(out, arguments, code)}"
    try:
        with setting_up(out):
            yield
    except KeyboardInterrupt:
        if holds_many_runs(out):
            print(f"Interrupted. {go_on}", file=sys.stderr)
        raise
    except WorkerError as error:
        raise RunFailure(str(error)) from error
