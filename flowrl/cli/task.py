"""What `train`, `resume` and `tune` share: the task, its folder, its loggers and their words."""

import contextlib
import json
import os
import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from flowrl.cli import choices
from flowrl.cli.experiment import Experiment, parse_stop
from flowrl.cli.user_code import ENV_CODE, named_code
from flowrl.envs.registry import find_env
from flowrl.errors import ConfigError
from flowrl.experiments.seeds import RUN_OPTIONS
from flowrl.reporting.loggers import TensorBoardLogger
from flowrl.reporting.trackers import MLflowLogger, WandbLogger
from flowrl.training.algorithm import Algorithm
from flowrl.training.folders import fresh_folder
from flowrl.training.presets import default_stop
from flowrl.training.registry import algorithm_class

_RUNS = "runs"


@dataclass(frozen=True)
class Task:
    """An experiment, with the preset and the flags laid in."""

    experiment: Experiment
    name: str
    env: str | None
    settings: dict[str, Any]
    stop: dict[str, float]  # As it was asked for; it may be empty.
    uses_preset: bool

    @property
    def title(self) -> str:
        return f"{self.name} on {self.env}" if self.env else self.name

    def announce_preset(self) -> None:
        if self.uses_preset:
            print(f"Using the preset for {self.title} (--no-preset leaves it out).")

    def stop_for(self, algorithm: Algorithm) -> dict[str, float]:
        """What was asked for, or else the preset's, or else the env's own threshold."""
        preset_stop = default_stop(self.name, str(self.env)) if self.uses_preset else {}
        return self.stop or preset_stop or _solved(algorithm)


def task_of(arguments: Namespace, command: str) -> Task:
    experiment = choices.experiment_of(arguments)
    name, env = str(experiment.algorithm), experiment.env
    if env is None and experiment.env_sweep:
        choices.settings_of(arguments, experiment)  # Refuses it, along with all else.
    if env is None and algorithm_class(name).needs_env:
        raise ConfigError(
            f"Name an env, as in `flowrl {command} {name} CartPole-v1`, or as `env` in the "
            "--config file."
        )
    stop = parse_stop(arguments.stop) or experiment.stop
    if experiment.zoo_entries:  # Its schedules end at n_timesteps, so the run must too.
        stop = experiment.stop | stop
    settings = choices.settings_of(arguments, experiment)
    return Task(experiment, name, env, settings, stop, choices.uses_preset(arguments, experiment))


def _solved(algorithm: Algorithm) -> dict[str, float]:
    if not (algorithm.workers.samples or algorithm.config.evaluation_interval):
        return {}  # It plays no episodes.
    threshold = getattr(find_env(algorithm.workers.spec.env.given), "reward_threshold", None)
    return {} if threshold is None else {"episode_reward_mean": threshold}


def run_options(defaults: Mapping[str, Any], arguments: Namespace) -> dict[str, Any]:
    """The keywords of `Algorithm.run` that the flags give, over `defaults`."""
    if arguments.metric:  # The mode of another metric says nothing of this one.
        defaults = {**defaults, "mode": None}
    return {
        name: value
        for source in (defaults, vars(arguments))
        for name in RUN_OPTIONS
        if (value := source.get(name)) is not None
    }


@dataclass(frozen=True)
class LoggerFlags:
    """From a run's folder to the loggers that were asked for."""

    tensorboard: bool
    wandb: str | None
    mlflow: str | None

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def of(cls, arguments: Namespace) -> "LoggerFlags":
        return cls(*(getattr(arguments, name) for name in cls.names()))

    def __call__(self, out: Path) -> list[Any]:
        loggers: list[Any] = [TensorBoardLogger(out)] if self.tensorboard else []
        if self.wandb is not None:
            loggers.append(WandbLogger(self.wandb))
        if self.mlflow is not None:
            loggers.append(MLflowLogger(self.mlflow))
        return loggers


@contextlib.contextmanager
def folder_for(out: Path | None, *words: str | None) -> Iterator[Path]:
    """`out`, or a fresh folder, which goes again if nothing was written to it."""
    if out is not None:
        yield out
        return
    folder = fresh_folder(_RUNS, "_".join(filter(None, words)))
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            os.removedirs(folder)


def code_flags(env: Any, settings: Mapping[str, Any]) -> list[str]:
    """What a later command must name again, as a checkpoint imports no code."""
    flags = ["--env", env] if env and ":" in env else []
    for key, name in named_code(settings).items():
        flags += ["--set", f"{key}={name}"]
    for key in filter(settings.get, ENV_CODE):
        flags += ["--set", f"{key}={json.dumps(settings[key], default=str)}"]
    return flags


def command_line(name: str, out: Path, flags: list[str]) -> str:
    folder = f"./{out}" if str(out).startswith("-") else str(out)
    return shlex.join(["flowrl", name, folder, *flags])


def resuming(out: Path, arguments: Namespace, code: list[str]) -> str:
    """The command that goes on, with the flags that the folder does not remember."""
    flags = list(code)
    for name in ("ray_address", "parallel", *LoggerFlags.names()):
        if value := getattr(arguments, name, None):
            flags += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return command_line("resume", out, flags)


def spelled_stop(stop: Mapping[str, float], patience: int | None = None) -> str:
    goals = [f"{key}={limit:.12g}" for key, limit in stop.items()]
    return (
        " or ".join(goals + [f"{patience} scores with no improvement"] * bool(patience)) or "Ctrl-C"
    )


def refuse_flags(arguments: Namespace, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if (value := getattr(arguments, name)) is not None and value is not False and value != []:
            raise ConfigError(f"--{name.replace('_', '-')} {reason}.")
