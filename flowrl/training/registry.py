"""The built-in algorithms, by the names that the command line and checkpoints use."""

import importlib
import re
from typing import Any

from flowrl.errors import ConfigError, did_you_mean

# The module under flowrl.algorithms, and the class in it.
ALGORITHMS = {
    "ppo": ("ppo", "PPO"),
    "a2c": ("a2c", "A2C"),
    "a3c": ("a2c", "A3C"),
    "impala": ("impala", "IMPALA"),
    "appo": ("appo", "APPO"),
    "simpleq": ("simple_q", "SimpleQ"),
    "dqn": ("dqn", "DQN"),
    "apex": ("apex", "ApexDQN"),
    "pqn": ("pqn", "PQN"),
    "sac": ("sac", "SAC"),
    "td3": ("td3", "TD3"),
    "tqc": ("tqc", "TQC"),
    "mappo": ("mappo", "MAPPO"),
    "qmix": ("qmix", "QMIX"),
    "alphazero": ("alphazero", "AlphaZero"),
    "bc": ("marwil", "BC"),
    "marwil": ("marwil", "MARWIL"),
    "iql": ("iql", "IQL"),
    "cql": ("cql", "CQL"),
}


def canonical_name(name: str) -> str:
    """The key in `ALGORITHMS` for any spelling, such as `SimpleQ`, `simple_q` or `Ape-X`."""
    spelling = re.sub(r"[\s_-]", "", str(name)).lower()
    for key, (_, class_name) in ALGORITHMS.items():
        if spelling in (key, class_name.lower()):
            return key
    raise ConfigError(
        f"There is no algorithm {name!r}, only {', '.join(ALGORITHMS)}."
        + did_you_mean(spelling, ALGORITHMS)
    )


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("flowrl.")


def key_of(cls: type) -> str | None:
    """The key in `ALGORITHMS` of this very class, if it is one of them."""
    keys = (key for key, (_, class_name) in ALGORITHMS.items() if class_name == cls.__name__)
    return next(keys, None) if is_built_in(cls) else None


def algorithm_class(name: str) -> type[Any]:
    module, class_name = ALGORITHMS[canonical_name(name)]
    return getattr(importlib.import_module(f"flowrl.algorithms.{module}"), class_name)
