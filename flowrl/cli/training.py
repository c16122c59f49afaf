"""`flowrl train` and `flowrl resume`."""

import contextlib
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flowrl.algorithms.algorithm import Algorithm
from flowrl.algorithms.presets import default_stop
from flowrl.algorithms.registry import algorithm_class
from flowrl.algorithms.run_folder import RunFolder, fresh_folder
from flowrl.algorithms.stopping import StopRule
from flowrl.cli import choices
from flowrl.cli.experiment import parse_stop
from flowrl.cli.failures import RunFailure
from flowrl.envs.registry import find_env
from flowrl.errors import CheckpointError, ConfigError
from flowrl.reporting.loggers import TensorBoardLogger
from flowrl.reporting.prometheus import PrometheusLogger

_RUNS = "runs"
_CHECKPOINT_OPTIONS = ("checkpoint_every", "keep_checkpoints")


def train(arguments: Namespace) -> None:
    experiment = choices.experiment_of(arguments)
    name, env = str(experiment.algorithm), experiment.env
    if env is None:
        raise ConfigError(
            f"Name an env, as in `flowrl train {name} CartPole-v1`, or as `env` in the --config file."
        )
    is_tuned = choices.uses_preset(arguments, experiment)
    stop = (
        parse_stop(arguments.stop)
        or experiment.stop
        or (default_stop(name, env) if is_tuned else {})
        or _solved(env)
    )
    settings = choices.settings_of(arguments, experiment)
    with algorithm_class(name)(env, **settings) as algorithm:
        if is_tuned:
            print(f"Using the preset for {name} on {env} (--no-preset leaves it out).")
        with _folder(arguments.out, f"{name}_{env}") as out:
            _run(algorithm, arguments, stop, out, {"checkpoint_every": experiment.checkpoint_every})


def resume(arguments: Namespace) -> None:
    run = choices.run_of(arguments.directory)
    options = run.options() if run else {}
    stop = parse_stop(arguments.stop) or options.get("stop") or {}
    with Algorithm.load(arguments.directory, **choices.loading_overrides(arguments)) as algorithm:
        if algorithm.last_result and StopRule(stop).is_met(algorithm.last_result):
            print(f"The run has already reached {_spelled(stop)}. Give a new --stop to go on.")
            return
        print(f"Resuming after iteration {algorithm.iteration}.")
        stem = f"{type(algorithm).__name__.lower()}_{algorithm.workers.spec.env.name}"
        with _folder(arguments.out or (run and run.path), stem) as out:
            _run(algorithm, arguments, stop, out, options)


def _solved(env: str) -> dict[str, float]:
    threshold = getattr(find_env(env), "reward_threshold", None)
    return {} if threshold is None else {"episode_reward_mean": threshold}


@contextlib.contextmanager
def _folder(out: Path | None, stem: str) -> Iterator[Path]:
    """`out`, or a fresh folder, which goes again if nothing was written to it."""
    if out is not None:
        yield out
        return
    folder = fresh_folder(_RUNS, stem)
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            os.removedirs(folder)


def _run(
    algorithm: Algorithm,
    arguments: Namespace,
    stop: Mapping[str, float],
    out: Path,
    defaults: Mapping[str, Any],
) -> None:
    options = {
        name: value
        for source in (defaults, vars(arguments))
        for name in _CHECKPOINT_OPTIONS
        if (value := source.get(name)) is not None
    }
    with _loggers(arguments, out) as loggers:
        print(f"Training until {_spelled(stop)}. Results go to {out}", flush=True)
        try:
            algorithm.run(stop, out=out, loggers=loggers, **options)
        except KeyboardInterrupt:
            _say_how_to_resume(algorithm, arguments, out)
            raise
        except CheckpointError as error:
            raise RunFailure(str(error)) from error
    print(f"Done. To see it play: {_command('evaluate', algorithm, out)}")


@contextlib.contextmanager
def _loggers(arguments: Namespace, out: Path) -> Iterator[list[Any]]:
    loggers = [TensorBoardLogger(out)] if arguments.tensorboard else []
    if arguments.prometheus is None:
        yield loggers
        return
    with contextlib.closing(PrometheusLogger(arguments.prometheus)) as server:
        print(f"Serving metrics at http://{server.host}:{server.port}/metrics")
        yield [*loggers, server]


def _say_how_to_resume(algorithm: Algorithm, arguments: Namespace, out: Path) -> None:
    if checkpoints := RunFolder(out).checkpoints():
        cluster = ["--ray-address", arguments.ray_address] if arguments.ray_address else []
        command = _command("resume", algorithm, out, *cluster)
        print(f"Interrupted. Saved {checkpoints[-1]}. To go on:\n  {command}", file=sys.stderr)


def _command(name: str, algorithm: Algorithm, out: Path, *more: str) -> str:
    env = algorithm.workers.spec.env.given
    folder = f"./{out}" if str(out).startswith("-") else str(out)
    return shlex.join(["flowrl", name, folder, *(["--env", env] if ":" in env else []), *more])


def _spelled(stop: Mapping[str, float]) -> str:
    return " or ".join(f"{key}={limit:.12g}" for key, limit in stop.items()) or "Ctrl-C"
