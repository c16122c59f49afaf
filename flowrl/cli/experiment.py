"""What to train: from an experiment file, or from `KEY=VALUE` arguments."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any

from flowrl.cli.documents import MAX_DEPTH, parse_value, read_document
from flowrl.errors import ConfigError, did_you_mean, require_count
from flowrl.foreign_names import STABLE_BASELINES
from flowrl.training.registry import canonical_name

_KEYS = ("algorithm", "env", "stop", "config")
_FURTHER_KEYS = ("preset", "metric", "mode", "patience", "search")
_SECTIONS = ("model", "multiagent", "optimizer", "ranked_rewards")  # And every *_config.
_RLLIB_STOPS = {
    "sampler_results/episode_reward_mean": "episode_reward_mean",
    "env_runners/episode_reward_mean": "episode_reward_mean",
    "env_runners/episode_return_mean": "episode_reward_mean",
    "evaluation/sampler_results/episode_reward_mean": "evaluation/episode_reward_mean",
    "evaluation/env_runners/episode_return_mean": "evaluation/episode_reward_mean",
    "info/num_steps_trained": "counters/num_steps_trained",
    "num_env_steps_trained": "counters/num_steps_trained",
    "num_agent_steps_sampled": "agent_timesteps_total",
    "num_env_steps_sampled": "timesteps_total",
    "num_env_steps_sampled_lifetime": "timesteps_total",
}
# Tune's own affairs. Every run ends with a checkpoint.
_TUNE_KEYS = (
    "checkpoint_at_end",
    "keep_checkpoints_num",
    "local_dir",
    "max_failures",
    "storage_path",
    "verbose",
)


@dataclass
class Experiment:
    algorithm: str | None = None
    env: str | None = None
    stop: dict[str, float] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    checkpoint_every: int | None = None
    preset: bool = True
    metric: str | None = None
    mode: str | None = None
    patience: int | None = None
    search: dict[str, Any] = field(default_factory=dict)
    # Only for a file of RLlib's, whose problems are all named together once the flags are known.
    is_rllibs: bool = field(default=False, compare=False)
    problems: list[str] = field(default_factory=list, compare=False)
    env_sweep: Any = field(default=None, compare=False)
    # Only for a file of the zoo's: its entries by env, and the --set names already in `config`.
    zoo_entries: dict[str, Any] | None = field(default=None, compare=False)
    zoo_flags: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_ours(self) -> bool:
        return not (self.is_rllibs or self.zoo_entries)


def read_experiment(path: Path) -> Experiment:
    """The experiment in a file of ours, of the zoo's, or of RLlib's with a single experiment."""
    document = read_document(path)
    try:
        return _experiment_from(document)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """Nested settings from `a.b=value` arguments. The last of two for one key wins."""
    settings: dict[str, Any] = {}
    for key, value in _pairs(assignments, "--set", "lr=3e-4"):
        *parents, name = key.split(".")
        if len(parents) > MAX_DEPTH:
            raise ConfigError(f"--set {key:.40}... is nested more than {MAX_DEPTH} levels deep.")
        section = settings
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise ConfigError(f"--set {key}: {parent} was just set to {section!r}.")
        section[name] = value
    return _without_empty_sections(settings)


def parse_stop(assignments: Iterable[str]) -> dict[str, float]:
    return _stop_from(dict(_pairs(assignments, "--stop", "timesteps_total=1e5")))


def _pairs(assignments: Iterable[str], flag: str, example: str) -> Iterable[tuple[str, Any]]:
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip()):
            raise ConfigError(f"{flag} takes KEY=VALUE, such as {example}, not {assignment!r}.")
        yield key.strip(), parse_value(text, f"{flag} {key}")


def _experiment_from(document: Any) -> Experiment:
    if not (isinstance(document, dict) and document):
        raise ConfigError(f"It must be a mapping with the keys {', '.join(_KEYS)}.")
    if _is_zoos(document):
        return Experiment(zoo_entries={str(env): entry for env, entry in document.items()})
    entries = dict(_unnamed(document))
    config = _without_empty_sections(_section(entries, "config"))
    is_rllibs = "run" in entries
    algorithm = _one_name("algorithm", entries.pop("algorithm", None), entries.pop("run", None))
    envs = [entries.pop("env", None), config.pop("env", None)]
    env_sweep = next(filter(_is_sweep, envs), None) if is_rllibs else None
    saving = _section(entries, "checkpoint_config") if is_rllibs else {}
    frequency = entries.pop("checkpoint_freq", saving.get("checkpoint_frequency"))
    experiment = Experiment(
        algorithm=algorithm and canonical_name(algorithm.removeprefix("contrib/")),
        env=None if env_sweep else _one_name("env", *envs),
        stop=_stop_from(_section(entries, "stop")),
        config=config,
        checkpoint_every=require_count("checkpoint_freq", frequency) if frequency else None,
        **_further_entries(entries),
        is_rllibs=is_rllibs,
        env_sweep=env_sweep,
    )
    if is_rllibs and (count := entries.pop("num_samples", 1)) != 1:
        experiment.problems.append(f"num_samples is {count}. Train with --seeds instead.")
    keys = (*_KEYS, *_FURTHER_KEYS)
    experiment.problems += [
        f"Unknown key {key!r}.{did_you_mean(key, keys)} The keys are {', '.join(keys)}; "
        "an algorithm's settings go under config."
        for key in entries
        if key not in (_TUNE_KEYS if is_rllibs else ("checkpoint_at_end",))
    ]
    if not is_rllibs and (problems := [*take_sweeps(config), *experiment.problems]):
        raise ConfigError("\n".join(problems))
    return experiment


def _further_entries(entries: dict[str, Any]) -> dict[str, Any]:
    """Those that are given. What uses each checks it."""
    found = {"search": _section(entries, "search")}
    found |= {k: v for k in _FURTHER_KEYS if (v := entries.pop(k, None)) is not None}
    if not isinstance(found.get("preset", True), bool):
        raise ConfigError(f"preset must be true or false, not {found['preset']!r:.80}.")
    return found


def _is_zoos(document: dict[str, Any]) -> bool:
    """rl-baselines3-zoo's files have an entry for each env, and name no algorithm."""
    names = {name for entry in document.values() if isinstance(entry, dict) for name in entry}
    is_ours = document.keys() & {*_KEYS, "run", "search"} or names & {"run", "algorithm"}
    return not is_ours and bool(names & {"n_timesteps", "policy", *STABLE_BASELINES})


def _unnamed(document: dict[str, Any]) -> dict[str, Any]:
    """RLlib's files put each experiment under a name."""
    is_named = not document.keys() & {*_KEYS, "run"} and all(
        isinstance(entry, dict) and entry.keys() & {"run", "algorithm"}
        for entry in document.values()
    )
    if not is_named:
        return document
    if len(document) > 1:
        raise ConfigError(f"It holds the experiments {list(document)}. Give each its own file.")
    return next(iter(document.values()))


def _section(entries: dict[str, Any], name: str) -> dict[str, Any]:
    section = entries.pop(name, None)
    if not isinstance(section, dict | None):
        raise ConfigError(f"{name} must be a mapping of names to values, not {section!r:.80}.")
    return {str(key): value for key, value in (section or {}).items()}


def _one_name(role: str, *given: Any) -> str | None:
    names = [name for name in given if name is not None]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{role} must be one name, not {names[0]!r:.80}.")
    if len(set(names)) > 1:
        raise ConfigError(f"The {role} is given twice, as {names[0]!r} and {names[1]!r}.")
    return names[0].strip() if names else None


def _without_empty_sections(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in config.items()
        if value is not None or not (key in _SECTIONS or key.endswith("_config"))
    }


def _is_sweep(value: Any) -> bool:
    return isinstance(value, dict) and "grid_search" in value


def take_sweeps(config: dict[str, Any]) -> Iterator[str]:
    """Remove each `grid_search` from `config`, and give a refusal for it."""
    for key, value in list(config.items()):
        if _is_sweep(value):
            del config[key]
            yield f"{key} has a grid_search. List its values under `search`, for `flowrl tune`."
        elif isinstance(value, dict):
            yield from take_sweeps(value)


def _stop_from(entries: dict[str, Any]) -> dict[str, float]:
    stop = {}
    for key, given in entries.items():
        limit = parse_value(given, f"stop {key}") if isinstance(given, str) else given
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not isfinite(limit):
            raise ConfigError(f"To stop at {key}, give a finite number, not {given!r:.80}.")
        stop[_RLLIB_STOPS.get(key, key)] = limit
    return stop
