"""Groups of runs that differ only in their seed, and their labels."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from flowrl.errors import ConfigError
from flowrl.reporting.stored_runs import StoredRun, runs_in
from flowrl.reporting.text import setting_text

Groups = dict[str, list[StoredRun]]

_NAMED_DIFFERENCES = 3
_ADDED_DEFAULTS = {"optimizer": "adam", "model/sde_sample_freq": 8}


def grouped(source: Any, *, labels_lone_runs: bool) -> Groups:
    """The runs by label. With `labels_lone_runs`, a run that was named gives its folder's name."""
    if isinstance(source, Mapping):
        parts = [_once_each(runs_in(part)) for part in source.values()]
        labels = list(map(str, source))
    else:
        parts = _by_setup(_once_each(runs_in(source)))
        labels = _labels(parts, labels_lone_runs)
    groups: Groups = {}
    for label, runs in zip(labels, parts, strict=True):
        if not runs:
            raise ConfigError(f"There are no results under the label {label!r}.")
        while label in groups:
            label = f"{label} #{len(groups) + 1}"
        groups[label] = runs
        for number, run in enumerate(runs, 1):
            if run.path is None:
                run.name = f"run {number} of {label}" if len(runs) > 1 else label
    if not groups:
        raise ConfigError("There are no results: no run was named, or only superseded ones.")
    names = Counter(run.name for run in all_runs(groups))
    for run in all_runs(groups):
        if run.path and names[run.name] > 1:
            run.name = str(run.path)
    return groups


def all_runs(groups: Groups) -> list[StoredRun]:
    return [run for runs in groups.values() for run in runs]


def setup_key(run: StoredRun) -> str:
    """Equal for equal settings."""
    values = ((name, _value_of(run.setup, name)) for name in run.setup)
    return json.dumps(sorted(item for item in values if item[1] is not None))


def _value_of(setup: Mapping[str, Any], name: str) -> Any:
    """None for a setting that is off, as is one that an older release did not have."""
    value = setup.get(name)
    is_off = value is False or value == [] or value == _ADDED_DEFAULTS.get(name)
    return None if is_off and "_config/" not in name else value


def differing_settings(groups: Groups) -> dict[str, dict[str, list[Any]]]:
    """By setting and label, the values in that group. One that a single algorithm has differs only
    if it does so among the runs of that algorithm.
    """
    setups = [run.setup for run in all_runs(groups) if run.setup]
    found = {}
    for name in dict.fromkeys(name for setup in setups for name in setup):
        owners = [setup["algorithm"] for setup in setups if name in setup]
        rivals = [s for s in setups if s["algorithm"] in owners or is_of_the_env(name)]
        if len(_distinct(_value_of(setup, name) for setup in rivals)) > 1:
            found[name.replace("/", ".")] = {
                label: _distinct(run.setup[name] for run in runs if name in run.setup)
                for label, runs in groups.items()
            }
    return found


def is_of_the_env(setting: str) -> bool:
    return setting in ("env", "env_wrappers") or setting.startswith("env_config")


def shared_env(groups: Groups) -> str:
    """Empty if the runs have several, or it is unknown."""
    envs = _distinct(run.setup["env"] for run in all_runs(groups) if run.setup)
    return str(envs[0] or "") if len(envs) == 1 else ""


def _distinct(values: Iterable[Any]) -> list[Any]:
    found: list[Any] = []
    for value in values:
        if value not in found:
            found.append(value)
    return found


def _once_each(runs: Iterable[StoredRun]) -> list[StoredRun]:
    found: dict[object, StoredRun] = {}
    for run in runs:
        found.setdefault(run.path or run, run)
    return list(found.values())


def _by_setup(runs: list[StoredRun]) -> list[list[StoredRun]]:
    alike: dict[object, list[StoredRun]] = {}
    for run in runs:
        alike.setdefault(run.confirms or (setup_key(run) if run.setup else run), []).append(run)
    return [part for group in alike.values() for part in _repeats_apart(group)]


def _repeats_apart(runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Two folders of the same seeds are two experiments, as before and after a change of code."""
    by_folder: dict[Path | None, list[StoredRun]] = {}
    for run in runs:
        by_folder.setdefault(None if _is_lone(run) else run.named, []).append(run)
    seeds = [{run.seed for run in part} - {None} for folder, part in by_folder.items() if folder]
    repeats = any(first & second for first, second in itertools.combinations(seeds, 2))
    return list(by_folder.values()) if repeats else [runs]


def _is_lone(run: StoredRun) -> bool:
    return run.named is None or run.named.resolve() == run.path


def _labels(parts: list[list[StoredRun]], labels_lone_runs: bool) -> list[str]:
    setups = [part[0].setup for part in parts if part[0].setup]
    labels, folders = [], []
    for part in parts:
        others = [run for other in parts if other is not part for run in other]
        first = part[0]
        is_whole = {run.named for run in part} == {first.named} - {run.named for run in others}
        folder = first.confirms
        if not folder and is_whole and first.setup and (labels_lone_runs or not _is_lone(first)):
            folder = first.named
        name = _own_name(part, others)
        if folder:
            labels.append(Path(os.path.abspath(folder)).name)
        else:
            labels.append(_by_settings(first.setup, setups, name) if first.setup else name)
        folders.append(folder if first.setup else first.path)
    return [
        str(folder) if folder and labels.count(label) > 1 else label
        for label, folder in zip(labels, folders, strict=True)
    ]


def _own_name(runs: list[StoredRun], others: list[StoredRun]) -> str:
    """That of the folder which holds these runs and no others, or else that of the first run."""
    if not (paths := [run.path for run in runs if run.path]):
        return runs[0].name
    folder = Path(os.path.commonpath(paths))
    if any(run.path and run.path.is_relative_to(folder) for run in others):
        folder = paths[0]
    return folder.stem if folder.is_file() else folder.name


def _by_settings(setup: dict[str, Any], setups: list[dict[str, Any]], own_name: str) -> str:
    algorithm, env = setup["algorithm"], setup["env"]
    rivals = [other for other in setups if (other["algorithm"], other["env"]) == (algorithm, env)]
    differences = [
        f"{name.replace('/', '.')}={setting_text(value)}"
        for name, value in setup.items()
        if any(_value_of(other, name) != _value_of(setup, name) for other in rivals)
    ]
    if len(differences) > _NAMED_DIFFERENCES:
        differences = [own_name]
    names_env = any(other["env"] != env for other in setups)
    return ", ".join([f"{algorithm} on {env}" if names_env else str(algorithm), *differences])
