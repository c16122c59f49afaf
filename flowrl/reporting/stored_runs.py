"""Finding runs, and reading their results and settings."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowrl.errors import ConfigError, did_you_mean
from flowrl.reporting.loggers import flatten, json_object
from flowrl.reporting.text import printable

_LOG, _OPTIONS, _STUDY = "progress.jsonl", "run.json", "study.json"
_DEPTH = 3  # As in runs/ENV/ALGORITHM/seed_0.

# These say where a run is computed and how often it reports, and not what it learns.
_INCIDENTAL = {
    *("seed", "backend", "device", "compile", "learner_threads", "resources_per_worker"),
    *("max_worker_restarts", "sample_timeout_s", "store_buffer_in_checkpoints", "env_imports"),
    *("min_time_s_per_reporting", "min_sample_timesteps_per_reporting"),
    *("metrics_episode_collection_timeout_s", "evaluation_interval", "evaluation_duration"),
    "info_metrics",
}


@dataclass(eq=False)
class StoredRun:
    name: str  # For messages: the end of its path.
    results: list[dict[str, Any]]  # Flat.
    path: Path | None = None  # Resolved: its folder, or a log that stands alone.
    named: Path | None = None  # What the user named, that led to it.
    confirms: Path | None = None  # The candidate of a study of which it is a seed.
    setup: dict[str, Any] = field(default_factory=dict)  # Flat; empty if unknown.
    seed: int | None = None
    stop: dict[str, float] = field(default_factory=dict)
    has_patience: bool = False
    has_diverged: bool = False


def runs_in(source: Any) -> Iterator[StoredRun]:
    """`source` is a path, a list of results, or a list of sources."""
    if isinstance(source, str | os.PathLike):
        yield from _runs_at(Path(source).expanduser())
        return
    if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
        raise ConfigError(f"A run is a folder, a file or a list of results, not {source!r:.80}.")
    items = list(source)
    if items and all(isinstance(item, Mapping) for item in items):
        yield StoredRun("results", list(map(flatten, items)))
    else:
        for item in items:
            yield from runs_in(item)


def flat_key(name: str, runs: Iterable[StoredRun]) -> str:
    """The key that `name` stands for, by dots or slashes, in any of the runs."""
    if not isinstance(name, str):
        raise ConfigError(f"A result's key is a string, not {name!r:.80}.")
    keys = {key for run in runs for row in run.results for key in row}
    if name in keys or not keys:
        return name
    for key in sorted(keys):
        if key.replace("/", ".") == name.replace("/", "."):
            return key
    nested = sorted(key for key in keys if name in key.split("/"))
    hint = f" There is {', '.join(nested[:8])}." if nested else did_you_mean(name, keys)
    raise ConfigError(printable(f"No result has a figure named {name!r}.{hint}"))


def _runs_at(named: Path) -> list[StoredRun]:
    try:
        if named.is_file():
            runs = [_read_run(named.parent) if named.name == _LOG else _read_alone(named)]
        elif _is_superseded(named):
            return []
        else:
            runs = list(_runs_under(named, _DEPTH)) if named.is_dir() else []
    except OSError as error:
        raise ConfigError(printable(f"Cannot read {named}: {error}.")) from error
    if not runs:
        problem = f"There is no {_LOG} in {named}, nor in the folders under it."
        raise ConfigError(printable(problem))
    for run in runs:
        run.named = named.parent if named.name == _LOG else named
        if named.is_absolute():  # A page that is passed on need not tell where it was made.
            run.name = os.path.relpath(run.name, run.named.parent)
    return runs


def _runs_under(folder: Path, depth: int) -> Iterator[StoredRun]:
    if os.path.isfile(folder / _STUDY):
        yield from _confirmations(folder)
    elif os.path.isfile(folder / _LOG) or _read_options(folder):  # It may have no result yet.
        yield _read_run(folder)
    elif depth:
        for child in _folders_in(folder):
            yield from _runs_under(child, depth - 1)


def _confirmations(study: Path) -> list[StoredRun]:
    """A study's trials are left out: they have one seed each, and were picked for their luck."""
    runs = []
    finalists = json_object(study / _STUDY).get("scores")  # Those of earlier rounds are left out.
    for candidate in _folders_in(study / "confirm"):
        for run in (
            _runs_under(candidate, 1) if not finalists or candidate.name in finalists else ()
        ):
            run.confirms = candidate
            runs.append(run)
    if not runs:
        problem = (
            f"The study in {study} has confirmed no trial yet, so it has no runs to show. "
            f"For the search itself, name {study / 'trials'}."
        )
        raise ConfigError(printable(problem))
    return runs


def _folders_in(folder: Path) -> list[Path]:
    folders = (path for path in sorted(folder.glob("[!.]*")) if os.path.isdir(path))
    return [path for path in folders if not _is_superseded(path)]


def _is_superseded(folder: Path) -> bool:
    return folder.name.startswith("superseded")


def _read_alone(log: Path) -> StoredRun:
    return StoredRun(str(log), _read_log(log), log.resolve())


def _read_run(folder: Path) -> StoredRun:
    results = _read_log(folder / _LOG) if (folder / _LOG).exists() else []
    return StoredRun(str(folder), results, folder.resolve(), **_read_options(folder))


def _read_log(log: Path) -> list[dict[str, Any]]:
    results = []
    for number, line in enumerate(log.read_bytes().splitlines(keepends=True), 1):
        try:
            results.append(flatten(json.loads(line)))
        except (ValueError, AttributeError):
            if line.strip() and line.endswith((b"\n", b"\r")):  # A running job may be mid-line.
                problem = f"{log}, line {number}, is not a result in JSON."
                raise ConfigError(printable(problem)) from None
    return results


def _read_options(folder: Path) -> dict[str, Any]:
    """The fields of a `StoredRun` that run.json gives: none if it is missing or damaged."""
    options = json_object(folder / _OPTIONS)
    try:
        config = {k: v for k, v in options["config"].items() if k not in _INCIDENTAL}
        if schedule := config.pop("lr_schedule", None):  # Which takes the place of lr.
            config["lr"] = schedule
        stop = options.get("stop") or {}
        return {
            "setup": {name: options[name] for name in ("algorithm", "env")} | flatten(config),
            "seed": options["config"].get("seed"),
            "stop": {key: goal for key, goal in stop.items() if isinstance(goal, int | float)},
            "has_patience": bool(options.get("patience")),
            "has_diverged": bool(options.get("diverged")),
        }
    except (LookupError, TypeError, AttributeError):
        return {}
