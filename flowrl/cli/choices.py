"""From a command's arguments to an algorithm's: the preset, then the file, then the flags."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowrl.cli import rllib_files
from flowrl.cli.experiment import Experiment, parse_settings, parse_stop, read_experiment
from flowrl.cli.user_code import importable_env
from flowrl.cli.zoo import files as zoo_files
from flowrl.errors import ConfigError, collecting_refusals
from flowrl.settings import overlay, setting_paths
from flowrl.training.presets import find_preset, preset
from flowrl.training.registry import algorithm_class, canonical_name
from flowrl.training.rllib_names import translate, translation
from flowrl.training.run_folder import RunFolder


def experiment_of(arguments: Namespace) -> Experiment:
    """The file's experiment, if there is one, for the algorithm and the env that were typed."""
    experiment = read_experiment(arguments.config) if arguments.config else Experiment()
    if not (algorithm := arguments.algorithm or experiment.algorithm):
        elsewhere = "" if experiment.zoo_entries else ", or as `algorithm` in the --config file"
        raise ConfigError(f"Name an algorithm, as in `flowrl train ppo CartPole-v1`{elsewhere}.")
    env = arguments.env or experiment.env
    name = canonical_name(algorithm)
    experiment = replace(experiment, algorithm=name, env=env and importable_env(env))
    if not experiment.zoo_entries:
        return experiment
    stop = parse_stop(getattr(arguments, "stop", ()))
    return zoo_files.chosen(experiment, parse_settings(arguments.set), stop)


def uses_preset(arguments: Namespace, experiment: Experiment) -> bool:
    is_wanted = experiment.preset and experiment.is_ours and not arguments.no_preset
    return is_wanted and find_preset(experiment.algorithm, experiment.env) is not None


def settings_of(arguments: Namespace, experiment: Experiment) -> dict[str, Any]:
    """The algorithm's settings as plain data, in which code is still a name."""
    if experiment.zoo_entries:
        return _zoo_settings(arguments, experiment)
    algorithm, env = str(experiment.algorithm), experiment.env
    config_class = algorithm_class(algorithm).config_class
    known = set(setting_paths(config_class))
    config, flags = _with_replacements(experiment.config, overrides_of(arguments), known)
    if experiment.is_rllibs:
        layers, found = rllib_files.rllib_layers(replace(experiment, config=config), config_class)
        with collecting_refusals(found.refusals):
            layers.append(translate(flags, config_class, env))
    else:
        layers = [preset(algorithm, str(env))] if uses_preset(arguments, experiment) else []
        layers += [translate(layer, config_class, env) for layer in (config, flags)]
    settings = _stacked(layers)
    if experiment.is_rllibs:
        rllib_files.report(found, settings, algorithm_class(algorithm))
    if "config" in settings:
        raise ConfigError(
            "config is not a setting. Name each setting without it: lr, not config.lr."
        )
    return settings


def own_settings(arguments: Namespace, experiment: Experiment) -> dict[str, Any]:
    """What was set on purpose. Another library's file brings all of its defaults, so is not."""
    config_class = algorithm_class(str(experiment.algorithm)).config_class
    layers = [experiment.config if experiment.is_ours else {}, overrides_of(arguments)]
    return _stacked([translation(layer, config_class, experiment.env).values for layer in layers])


def _zoo_settings(arguments: Namespace, experiment: Experiment) -> dict[str, Any]:
    algorithm = algorithm_class(str(experiment.algorithm))
    flags = {k: v for k, v in overrides_of(arguments).items() if k not in experiment.zoo_flags}
    flags = translate(flags, algorithm.config_class, experiment.env)
    entry = zoo_files.translated(experiment, algorithm, flags)
    settings = _stacked([entry.settings, flags])
    zoo_files.report(entry, settings, algorithm)
    return settings


def _stacked(layers: list[dict[str, Any]]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for layer in layers:
        if layer.get("lr_schedule"):
            settings.pop("lr", None)
        settings = overlay(settings, _decisive(layer) if settings else layer)
    return settings


def _with_replacements(
    config: dict[str, Any], flags: dict[str, Any], known: set[str], prefix: str = ""
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The file's settings and the flags', after each flag has replaced its namesake in the file.

    So a value that would be refused never meets the checks. Null removes a name that is not ours.
    """
    config, flags = dict(config), dict(flags)
    for key in config.keys() & flags.keys():
        old, new, path = config[key], flags[key], f"{prefix}{key}"
        if isinstance(old, dict) and isinstance(new, dict) and "grid_search" not in old:
            config[key], flags[key] = _with_replacements(old, new, known, f"{path}.")
            if not flags[key]:
                del flags[key]
        elif path in known or path.startswith(("env_config.", "evaluation_config.")):
            config[key] = new
        elif flags.pop(key) is None:
            del config[key]
        else:
            config[key] = new
    return config, flags


def overrides_of(arguments: Namespace) -> dict[str, Any]:
    """What `--set` and the flags that stand for settings ask for."""
    settings = parse_settings(arguments.set)
    if "env" in settings:
        raise ConfigError("env is not a setting. It follows the algorithm, or --env when loading.")
    if getattr(arguments, "seed", None) is not None:
        settings["seed"] = arguments.seed
    if address := getattr(arguments, "ray_address", None):
        if settings.setdefault("backend", "ray") != "ray":
            raise ConfigError(f"--ray-address contradicts backend={settings['backend']}.")
        os.environ["RAY_ADDRESS"] = address
    return settings


def loading_overrides(arguments: Namespace) -> dict[str, Any]:
    """What to load the checkpoint in `arguments.directory` with."""
    overrides = _decisive(overrides_of(arguments))
    if arguments.env:
        return overrides | {"env": importable_env(arguments.env)}
    run = run_of(arguments.directory)
    if run is not None and ((env := run.options().get("env")) is None or ":" in env):
        raise ConfigError(
            f"The env of this run is code, and a checkpoint imports none. Add --env "
            f"{env or 'package.module:MyEnv'}"
        )
    return overrides


def run_of(directory: Path) -> RunFolder | None:
    """The run that `directory` is, or is a checkpoint of."""
    is_numbered = directory.resolve().name.startswith("checkpoint_")
    candidates = [directory, directory.resolve().parent] if is_numbered else [directory]
    return next((run for run in map(RunFolder, candidates) if run.exists()), None)


def _decisive(layer: dict[str, Any]) -> dict[str, Any]:
    """A schedule from the layer below would leave this layer's `lr` without effect."""
    return {"lr_schedule": None} | layer if "lr" in layer else layer
