"""Keeping envs apart: distinct objects, each with its own copy of the config.

Only read-only arrays, memory maps, a manager's proxies and what cannot be copied, such as a queue,
are shared. A function that gives an env which is in use already earns a warning, and a copy is
played.
"""

import copy
import warnings
import weakref
from multiprocessing.managers import BaseProxy
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from flowrl.envs.layers import layers_of
from flowrl.errors import ConfigError, FlowWarning

_ADVICE = "Make a new env in each call, as in `lambda: MyEnv()`."

# By the id of an innermost env, which its owner keeps alive: who plays it in this process.
_OWNERS: "weakref.WeakValueDictionary[int, Owner]" = weakref.WeakValueDictionary()


class Owner:
    """The envs of one group. They count as in use until `release`, or until this is collected."""

    def __init__(self) -> None:
        self.cores: dict[int, Any] = {}

    def take(self, env: Any) -> Any:
        for core in _cores_of(env):
            self.cores[id(core)], _OWNERS[id(core)] = core, self
        return env


def release(env: Any) -> None:
    for core in _cores_of(env):
        if owner := _OWNERS.pop(id(core), None):
            del owner.cores[id(core)]


def unshared(env: Any, name: str) -> Any:
    """`env`, or a copy of it if it is being played already."""
    cores = _cores_of(env)
    if len(set(map(id, cores))) < len(cores):
        raise ConfigError(f"The vector env {name} has one env in several slots. {_ADVICE}")
    if not any(id(core) in _OWNERS for core in cores):
        return env
    problem = f"The env function {name} gave an env that is in use already"
    try:
        duplicate = copy.deepcopy(env)
    except Exception as error:
        raise ConfigError(f"{problem}, and cannot be copied ({error}). {_ADVICE}") from error
    if any(id(core) in _OWNERS for core in _cores_of(duplicate)):
        raise ConfigError(f"{problem}. {_ADVICE}")
    warnings.warn(f"{problem}, so a copy is played. {_ADVICE}", FlowWarning, stacklevel=2)
    return duplicate


def own_copy(value: Any) -> Any:
    """A deep copy, which shares what cannot be copied, read-only arrays and managers' proxies."""
    if type(value) is dict:
        return {key: own_copy(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
    if is_read_only or isinstance(value, BaseProxy | np.memmap):
        return value
    try:
        return copy.deepcopy(value)
    except Exception:  # Such as a lock, a queue or a connection.
        return value


def _cores_of(env: Any) -> list[Any]:
    core = layers_of(env)[-1]
    members = core.envs if isinstance(core, SyncVectorEnv) else ()
    return [core, *(layers_of(member)[-1] for member in members)]
