"""The user's own classes and functions, named as `package.module:Name`."""

import contextlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from flowrl.errors import CheckpointError, ConfigError
from flowrl.reporting.keys import look_up
from flowrl.settings import overlay_path

_SETTINGS = ("callbacks", "execution_plan", "model.custom_model", "policy", "policy_mapping_fn")
ENV_CODE = ("env_imports", "env_wrappers")  # These stay names, which the env's maker imports.
_NAME = re.compile(r"[\w.]+:[\w.]+")
_DOTTED_NAME = re.compile(r"(\w+(?:\.\w+)*)\.(\w+)")


def importable_env(env: str) -> str:
    """`env`, with the current directory ready to be searched for the module that it names."""
    if found := _DOTTED_NAME.fullmatch(env):
        raise ConfigError(f"To name an env in a module, write {found[1]}:{found[2]}, not {env}.")
    if ":" in env:
        _prepare_import(env)
    return env


def named_code(settings: Mapping[str, Any]) -> dict[str, str]:
    """The names of the code that `settings` ask for, by dotted key."""
    values = {key: look_up(settings, key) for key in _SETTINGS}
    return {key: value for key, value in values.items() if isinstance(value, str)}


def with_code(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with each such name replaced by what it names."""
    if any(settings.get(key) for key in ENV_CODE):
        _prepare_import("")
    for key, name in named_code(settings).items():
        settings = overlay_path(settings, key, _imported(key, name))
    return dict(settings)


def with_code_choices(search: Mapping[str, Any]) -> dict[str, Any]:
    """A search space, with each choice that names code replaced by that code."""
    space = dict(search)
    for key in _SETTINGS:
        if isinstance(names := space.get(key), list):
            space[key] = [_imported(key, name) if isinstance(name, str) else name for name in names]
    return space


@contextlib.contextmanager
def explaining_missing_code() -> Iterator[None]:
    """A checkpoint asks for its code in Python's terms. This adds the command line's."""
    try:
        yield
    except CheckpointError as error:
        asked = str(error).partition("pass this again")[2]
        flags = {"env": "--env "} | {key: f"--set {key}=" for key in _SETTINGS}
        missing = [
            f"{flag}module:Name"
            for key, flag in flags.items()
            if re.search(rf"\b{key.rpartition('.')[2]}(=|':)", asked)
        ]
        missing += [f"--set '{key}=[...]'" for key in ENV_CODE if f"{key}=" in asked]
        if missing:
            error.add_note(f"On the command line: {' '.join(missing)}")
        raise


def _imported(key: str, name: str) -> Any:
    _prepare_import(name)
    if not _NAME.fullmatch(name):
        raise ConfigError(f"{key} is code: name it as package.module:Name, not {name!r}.")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot import {name} for {key}: {error}.") from error


def _prepare_import(name: str) -> None:
    """As under `python -m`, the current directory comes first. Workers inherit the path."""
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        file = PurePath(module)
        where = f" Run flowrl in {file.parent}, or put that on PYTHONPATH." * bool(file.parent.name)
        raise ConfigError(f"Name a module, not a file: {file.stem}:{attribute}.{where}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
