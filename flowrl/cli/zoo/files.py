"""A hyperparameter file of rl-baselines3-zoo: which entry holds, and the settings that it means."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowrl.cli.experiment import Experiment
from flowrl.cli.user_code import with_code
from flowrl.cli.zoo import algorithms, envs, policies
from flowrl.cli.zoo.entry import Entry, with_flags
from flowrl.envs.atari import is_pixel_game
from flowrl.errors import ConfigError, FlowWarning, collecting_refusals, did_you_mean
from flowrl.foreign_names import STABLE_BASELINES
from flowrl.settings import Count, setting_paths
from flowrl.training.rllib_names import ARGUMENTS

_GENERAL = ("atari", "default")
_ADVICE = {
    "callback": "flowrl's callbacks are other classes; use --set callbacks=module:Name",
    "vec_env_wrapper": "only wrappers of single envs are taken, under env_wrapper",
    "monitor_kwargs": "episodes are always recorded; info_metrics names values of info to report",
    "tensorboard_log": "use --tensorboard",
    "noise_type": "only TD3 adds noise to its actions",
    "noise_std": "only TD3 adds noise to its actions",
    "policy_kwargs": "it should be a dict",
    "replay_buffer_kwargs": "it should be a dict",
    "policy_kwargs.features_extractor_kwargs": "use model.custom_model and its custom_model_config",
}
# After --set, these and the names with a counterpart are the file's.
_ZOO_NAMES = (*_ADVICE, "n_timesteps", "normalize", "frame_stack", "gamma", "normalize_advantage")


def chosen(experiment: Experiment, flags: Mapping[str, Any], stop: Mapping[str, Any]) -> Experiment:
    """With its env's entry as `config`, under those of `flags` that have the zoo's names.

    A `timesteps_total` in `stop` takes the place of `n_timesteps`, so that schedules follow it.
    """
    entries, env = experiment.zoo_entries or {}, experiment.env
    if experiment.algorithm not in algorithms.NAMES:
        raise ConfigError(
            f"A file of the zoo's is read for {', '.join(algorithms.NAMES)}, not for "
            f"{experiment.algorithm}."
        )
    # A name with a colon is code, which a file of data must not choose.
    if env is None and (len(entries) > 1 or (env := next(iter(entries))) in _GENERAL or ":" in env):
        raise ConfigError(
            f"Name an env, as in `flowrl train {experiment.algorithm} ENV --config FILE`. The "
            f"file has entries for {', '.join(entries):.300}."
        )
    written = _entry_for(entries, str(env))
    theirs = {name: value for name, value in flags.items() if _is_theirs(name, value, written)}
    entry = with_flags(written, theirs)
    if "timesteps_total" in stop:
        entry["n_timesteps"] = max(round(stop["timesteps_total"]), 1)
    total = Entry(entry, set()).get("n_timesteps", None, Count)
    return replace(
        experiment,
        env=env,
        config=entry,
        stop={"timesteps_total": total} if total else {},
        zoo_flags=tuple(theirs),
    )


def _entry_for(entries: Mapping[str, Any], env: str) -> dict[str, Any]:
    spec = envs.spec_of(env)
    names = [env, env.rpartition(":")[2], *([spec.id] if spec else [])]
    names += ["atari"] if spec and is_pixel_game(spec, {"obs_type": "rgb"}) else []
    name = next((name for name in (*names, "default") if name in entries), None)
    if name is None:
        raise ConfigError(
            f"The file has no entry for {env}, and none named default.{did_you_mean(env, entries)}"
        )
    if not isinstance(entry := entries[name], dict):
        raise ConfigError(f"The entry {name} must be a mapping, not {entry!r:.80}.")
    if name == "default":
        message = f"The file has no entry for {env}, so its default is used."
        warnings.warn(message + did_you_mean(env, entries), FlowWarning, 2)
    return entry


def _is_theirs(name: str, value: Any, written: Mapping[str, Any]) -> bool:
    if name == "policy":  # Ours is named as module:Name.
        return ":" not in str(value)
    if name == "seed":  # So that --seed, which overrides it, is never taken for the file's.
        return False
    return name in written or name in STABLE_BASELINES or name in _ZOO_NAMES


def translated(experiment: Experiment, algorithm: Any, flags: Mapping[str, Any]) -> Entry:
    """The chosen entry as our settings. `flags` are those that will lie over them."""
    name, env = str(experiment.algorithm), str(experiment.env)
    entry = Entry(experiment.config, set(setting_paths(algorithm.config_class)))
    if "n_timesteps" not in experiment.config:
        entry.refuse("n_timesteps", "it is missing; give it, or --stop timesteps_total=N")
    steps = algorithms.translate_algorithm(entry, name, entry.get("n_timesteps", 1, Count))
    envs.translate_env(entry, env)
    observations, actions = envs.spaces_of(entry, env, flags)
    images = envs.has_images(observations)
    envs.translate_normalize(entry, images)
    policies.translate_networks(entry, name, images)
    policies.translate_optimizer(entry, name)
    if name not in ("dqn", "td3"):
        policies.translate_gaussian(entry, name, actions, steps)
    asked = sorted(entry.asked)
    for key in [key for key in entry.given if key not in asked]:
        if key in _ADVICE:
            entry.refuse(key, _ADVICE[key])
        else:
            entry.refuse(key, f"no such name is read for {name}", did_you_mean(key, asked))
    return entry


def report(entry: Entry, settings: dict[str, Any], algorithm: Any) -> None:
    """Name every difference at once: in an error if the file cannot run, or else in a warning."""
    with warnings.catch_warnings(action="ignore"), collecting_refusals(entry.refusals):
        values = with_code(settings)  # Its warnings come again when the run is built.
        config_class = algorithm._config_class_for(values.get("policy"))
        config_class.parse({key: values[key] for key in values if key not in ARGUMENTS})
    notes = "".join(f"\n  {note}" for note in entry.notes)
    if entry.refusals:
        refusals = "".join(f"\n  {refusal}" for refusal in dict.fromkeys(entry.refusals))
        raise ConfigError(
            f"This file of the zoo's cannot run as it is:{refusals}\n--set NAME=VALUE replaces a "
            "value of the file, and --set NAME=null leaves one out."
            + (notes and f"\nIt will also differ from Stable-Baselines3:{notes}")
        )
    if notes:
        message = f"This file of the zoo's runs with these differences:{notes}"
        warnings.warn(message, FlowWarning, 2)
