"""Looking up tuned settings for an algorithm on an env."""

import copy
from typing import Any

from flowrl.envs.games.registration import GYMNASIUM_TWINS
from flowrl.errors import ConfigError, did_you_mean
from flowrl.training.presets import classic, exploration, offline, teams
from flowrl.training.presets.parts import Preset
from flowrl.training.registry import canonical_name

PRESETS = {
    **classic.PRESETS,
    **exploration.PRESETS,
    **teams.PRESETS,
    **offline.PRESETS,
}


def preset(algorithm: str | type, env: str) -> dict[str, Any]:
    """Tuned settings for an algorithm on an env, as a new dict.

    Args:
        algorithm: A built-in algorithm's class, or its name, such as "ppo".
        env: The env's id. One with no preset is a `ConfigError` that lists those that have one.
    """
    name = _name_of(algorithm)
    if (found := find_preset(name, env)) is None:
        envs = [known_env for known, known_env in PRESETS if known == name]
        raise ConfigError(
            f"{name} has no preset for {env!r}, only for {envs}.{did_you_mean(str(env), envs)}"
        )
    return copy.deepcopy(found.settings)


def default_stop(algorithm: str | type, env: str) -> dict[str, float]:
    """When a run with that preset is done, as `Algorithm.run` takes it. Empty with no preset."""
    found = find_preset(_name_of(algorithm), env)
    return found.stop if found else {}


def find_preset(name: str | None, env: Any) -> Preset | None:
    """A classic task in torch has those of the Gymnasium env that it equals."""
    if name is None or not isinstance(env, str):
        return None
    return PRESETS.get((name, GYMNASIUM_TWINS.get(env, env)))


def _name_of(algorithm: str | type) -> str:
    return canonical_name(getattr(algorithm, "__name__", str(algorithm)))
