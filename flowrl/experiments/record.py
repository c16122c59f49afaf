"""The file that says what a folder of seeds, or a study, was asked to do."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from operator import getitem
from pathlib import Path
from typing import Any

from flowrl.errors import CheckpointError, ConfigError
from flowrl.reporting.loggers import json_object
from flowrl.settings import as_data
from flowrl.training.algorithm import Algorithm
from flowrl.training.folders import locked, replace_text, writing_to
from flowrl.training.registry import algorithm_class, key_of
from flowrl.training.run_folder import SEEDS_FILE, STUDY_FILE, RunFolder
from flowrl.training.stored_arguments import arguments_from, stored_arguments


def as_algorithm(algorithm: str | type[Algorithm]) -> type[Algorithm]:
    if isinstance(algorithm, str):
        return algorithm_class(algorithm)
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise ConfigError(
            f"algorithm is a class, such as flowrl.PPO, or a name, not {algorithm!r}."
        )
    return algorithm


def as_settings(config: Mapping[str, Any] | None, seeds_come_from: str) -> dict[str, Any]:
    if not isinstance(config, Mapping | None):
        raise ConfigError(f"config is a dict of settings, not {config!r:.100}.")
    if (config := dict(config or {})).pop("seed", None) is not None:
        raise ConfigError(f"config has a seed, but each run gets its own, from {seeds_come_from}.")
    return config


def name_of(algorithm: type[Algorithm]) -> str:
    """As the command line names a built-in one, and any other as `module:Name`."""
    return key_of(algorithm) or as_data(algorithm)


def training_entries(algorithm: type[Algorithm], env: Any, config: Mapping[str, Any]) -> Any:
    """What is trained, as data. As in a checkpoint, code is only listed."""
    stored = stored_arguments(given := {**config, "env": env})
    names = {path: as_data(functools.reduce(getitem, path, given)) for path in stored["missing"]}
    return {
        "algorithm": name_of(algorithm),
        "arguments": as_data(stored["arguments"], finite=False),
        "code": [[list(path), name] for path, name in names.items()],
    }


def code_of(training: Mapping[str, Any]) -> dict[str, Any]:
    """The algorithm, the env, and the name of each setting that is code."""
    code = {".".join(map(str, path)): name for path, name in training["code"]}
    return {"algorithm": training["algorithm"], "env": training["arguments"]["env"]} | code


def training_from(
    entries: Mapping[str, Any], overrides: Mapping[str, Any]
) -> tuple[type[Algorithm], Any, dict[str, Any]]:
    """The algorithm, the env and the settings again. `overrides` must bring the code."""
    if ":" in entries["algorithm"]:
        raise CheckpointError(
            f"{entries['algorithm']} is code. Run the script that began it again."
        )
    missing = {tuple(path): name for path, name in entries["code"]}
    config = arguments_from({"arguments": entries["arguments"], "missing": missing}, overrides)
    return algorithm_class(entries["algorithm"]), config.pop("env"), config


class Record:
    """`name` is the file's. Making one touches nothing on disk."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self._path = folder.absolute() / name

    def read(self) -> dict[str, Any]:
        """Empty if nothing was begun."""
        entries = json_object(self._path)
        if self._path.exists() and "training" not in entries:
            raise CheckpointError(f"{self._path} is damaged, or is not flowrl's.")
        return entries

    def write(self, entries: Mapping[str, Any]) -> None:
        with writing_to(self.folder, CheckpointError):
            replace_text(self._path, json.dumps(entries, indent=1) + "\n")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        folder = self._path.parent
        others = {SEEDS_FILE: "several seeds", STUDY_FILE: "a study"}
        held = [kind for name, kind in others.items() if (folder / name).exists()]
        if RunFolder(folder).exists() or (held and not self._path.exists()):
            raise ConfigError(
                f"{self.folder} already holds {held[0] if held else 'a run'}, which is never "
                "overwritten. Choose another folder."
            )
        with locked(folder, self.folder):
            yield
