"""The folder of one run: its options, its logs and its checkpoints."""

import contextlib
import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from flowrl.checkpoint.store import MANIFEST, Directory, as_folder, is_checkpoint
from flowrl.errors import CheckpointError, ConfigError, DataError
from flowrl.reporting.keys import TRAINING_RETURN
from flowrl.reporting.loggers import CSVLogger, JSONLogger, json_object
from flowrl.training.folders import fresh_folder, locked, replace_json, writing_to
from flowrl.training.metric import Metric

_OPTIONS, _LOG, _TABLE, _RESULT = "run.json", "progress.jsonl", "progress.csv", "result.json"
STUDY_FILE, SEEDS_FILE = "study.json", "seeds.json"  # They mark a folder of many runs.
_CHECKPOINT = re.compile(r"checkpoint_(\d+)")


def holds_many_runs(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (SEEDS_FILE, STUDY_FILE))


class RunFolder:
    """Making one touches nothing on disk. One that is `pinned` stays put after a `chdir`."""

    def __init__(self, path: Directory, pinned: bool = False) -> None:
        self._as_given = as_folder(path)  # For messages.
        self.path = self._as_given.absolute() if pinned else self._as_given
        self._loggers = JSONLogger(self.path / _LOG), CSVLogger(self.path / _TABLE)

    # Reading

    @property
    def name(self) -> str:
        """For a seed, with that of the folder which holds them all."""
        parent = self.path.parent
        return f"{parent.name}/{self.path.name}" if holds_many_runs(parent) else self.path.name

    def exists(self) -> bool:
        return os.path.isfile(self.path / _OPTIONS)

    def options(self) -> dict[str, Any]:
        """`algorithm`, `env`, `stop` (None for a function), and the options of `run()`."""
        if not self.exists():
            raise CheckpointError(f"There is no run in {self.path}: {_OPTIONS} is missing.")
        if not (options := self._stored_options()):
            raise CheckpointError(f"{self.path / _OPTIONS} is damaged, or is not flowrl's.")
        return options

    def options_of(self, run_id: str | None) -> dict[str, Any]:
        """Empty unless this is that run's folder."""
        options = self._stored_options()
        return options if options.get("id") == run_id else {}

    def _stored_options(self) -> dict[str, Any]:
        options = json_object(self.path / _OPTIONS)
        return options if {"id", "keep_checkpoints"} <= options.keys() else {}

    def checkpoints(self) -> list[Path]:
        """The finished ones, oldest first."""
        return [folder for folder in self._numbered().values() if is_checkpoint(folder)]

    def latest_checkpoint(self) -> Path:
        if not (checkpoints := self.checkpoints()):
            raise CheckpointError(f"There is no checkpoint in the run folder {self.path}.")
        return checkpoints[-1]

    def best_checkpoint(self) -> Path:
        """The best by the run's metric, on its present env; of equals, the latest."""
        return max([self.latest_checkpoint(), *reversed(self._rivals())], key=self._merit())

    def best_merit(self) -> float:
        return max(map(self._merit(), self._rivals()), default=-math.inf)

    def results(self) -> list[dict[str, Any]]:
        """For a folder that is claimed, whose log is whole."""
        log = self.path / _LOG
        return list(map(json.loads, log.read_bytes().splitlines())) if log.exists() else []

    def _rivals(self) -> list[Path]:
        since = self._stored_options().get("env_changed_at") or -1
        return [path for n, path in self._numbered().items() if n > since and is_checkpoint(path)]

    def _merit(self) -> Callable[[Path], float]:
        options = self._stored_options()
        metric = Metric(options.get("metric", TRAINING_RETURN), options.get("mode", "max"))
        return lambda checkpoint: metric.merit_of(json_object(checkpoint / _RESULT))

    def _numbered(self) -> dict[int, Path]:
        matches = (_CHECKPOINT.fullmatch(path.name) for path in self.path.glob("checkpoint_*"))
        return dict(sorted((int(match[1]), self.path / match[0]) for match in matches if match))

    # Writing

    @contextlib.contextmanager
    def claimed(
        self, run_id: str | None, iteration: int, options: Mapping[str, Any]
    ) -> Iterator[str]:
        """Keep the folder to ourselves, and give its run's id.

        If that is `run_id`, the run goes on from `iteration`. Any other run's folder is refused.
        """
        with locked(self.path, self._as_given):
            with writing_to(self._as_given):
                if run_id and self.options_of(run_id):
                    self._go_back_to(iteration)
                else:
                    self._require_unused()
                    run_id = secrets.token_hex(8)
                replace_json(self.path / _OPTIONS, {**options, "id": run_id})
            try:
                yield run_id
            except DataError as error:  # For `compare`, which must not take it for unfinished.
                with contextlib.suppress(OSError):
                    noted = {**options, "id": run_id, "diverged": str(error).partition("\n")[0]}
                    replace_json(self.path / _OPTIONS, noted)
                raise

    def log(self, result: dict[str, Any]) -> None:
        for logger in self._loggers:
            logger(result)

    def add_checkpoint(
        self, save: Callable[[Path], Any], result: Mapping[str, Any], keep: int
    ) -> None:
        """`save` into a folder for `result`. Then keep only the last `keep`, and the best."""
        folder = self.path / f"checkpoint_{result.get('training_iteration', 0):06d}"
        with writing_to(self._as_given, CheckpointError):
            folder.mkdir(exist_ok=True)
            # First, so that no kill leaves a checkpoint without the score that keeps it.
            replace_json(folder / _RESULT, result)
            save(folder)
            highest = max(reversed(self.checkpoints()), key=self._merit())  # On any env.
            kept = {*self.checkpoints()[-keep:], self.best_checkpoint(), highest}
            for old in set(self._numbered().values()) - kept:
                (old / MANIFEST).unlink(missing_ok=True)  # First, so that half of one is none.
                shutil.rmtree(old)

    def _require_unused(self) -> None:
        """A run that failed before its first result has left nothing to keep."""
        is_foreign = self.exists() and not self._stored_options()
        has_files = any((self.path / name).exists() for name in (_LOG, _TABLE, MANIFEST))
        if is_foreign or has_files or holds_many_runs(self.path) or self._numbered():
            resume = ", or resume that run" if self.checkpoints() else ""
            raise ConfigError(
                f"The folder {self._as_given} already holds another run, which is never "
                f"overwritten. Choose another folder{resume}."
            )

    def _go_back_to(self, iteration: int) -> None:
        """Set later checkpoints aside with their log, and drop results that are to come again."""
        log, (_, table) = self.path / _LOG, self._loggers
        later = [path for n, path in self._numbered().items() if n > iteration]
        if later := list(filter(is_checkpoint, later)):
            aside = fresh_folder(self.path, "superseded")
            if log.exists():
                shutil.copy(log, aside)
            for folder in later:
                folder.rename(aside / folder.name)
        if not log.exists() or (size := _bytes_up_to(log, iteration)) == log.stat().st_size:
            return
        table.path.unlink(missing_ok=True)
        with log.open("rb") as lines:
            while lines.tell() < size:
                table(json.loads(lines.readline()))
        os.truncate(log, size)  # Last, so that after a kill all this is done again.


def _bytes_up_to(log: Path, iteration: int) -> int:
    """The size of the log's first lines, which are whole and no later than `iteration`."""
    size = 0
    with log.open("rb") as lines, contextlib.suppress(ValueError, LookupError, TypeError):
        for line in lines:
            if not line.endswith(b"\n") or json.loads(line)["training_iteration"] > iteration:
                break
            size += len(line)
    return size
