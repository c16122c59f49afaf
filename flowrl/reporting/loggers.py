"""Operators that write each result to a file, and pass it on.

They add to what is there, and have the file open only while they write, so none needs closing.
"""

import csv
import json
import math
import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowrl.errors import ConfigError, PlanError, import_extra
from flowrl.flow.operator import Operator

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def flatten(result: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined by slashes, with numpy's and torch's values as Python's."""
    flat = {}
    for key, value in result.items():
        if isinstance(value, int | str) or type(value) is float:
            flat[f"{prefix}{key}"] = value
        elif isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}/"))
        else:
            flat[f"{prefix}{key}"] = value.tolist() if hasattr(value, "tolist") else value
    return flat


def finite_numbers(result: Mapping[str, Any]) -> dict[str, float]:
    """By flattened key. A bool is 0 or 1."""
    return {
        name: value + 0
        for name, value in flatten(result).items()
        if isinstance(value, int | float) and math.isfinite(value)
    }


def require_result(logger: object, result: Any) -> None:
    if not isinstance(result, Mapping):
        raise PlanError(
            f"{type(logger).__name__} logs results, but got a {type(result).__name__}. Put it "
            "after StandardMetricsReporting."
        )


def json_text(value: Any, indent: int | None = None) -> str:
    """Strict JSON: NaN and infinities are null, and what JSON has no type for is text."""
    return json.dumps(_json_value(value), indent=indent)


def json_object(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def _json_value(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    return _json_value(value.tolist()) if hasattr(value, "tolist") else str(value)


class _FileLogger(Operator, ABC):
    applied_with = "for_each"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"{type(self).__name__} takes a path, not {path!r}.")
        self.path = Path(path).expanduser().absolute()  # Whatever `chdir` comes later.

    def __call__(self, result: Any) -> Any:
        require_result(self, result)
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.begin()
        self.write(result)
        return result

    def begin(self) -> None:
        """Called before a write when there is no file."""

    @abstractmethod
    def write(self, result: Mapping[str, Any]) -> None: ...


class JSONLogger(_FileLogger):
    """A logger that writes a line of strict JSON for each result. NaN is `null`.

    Args:
        path: The file to add to. It is open only during a write, so needs no closing.
    """

    def write(self, result: Mapping[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(json_text(result).encode() + b"\n")


class CSVLogger(_FileLogger):
    """A logger that writes a CSV row for each result, with nested keys joined by slashes.

    NaN is an empty cell. A key that first appears later adds a column, which is empty in the
    earlier rows. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Args:
        path: The file to add to. It is open only during a write, so needs no closing.
    """

    _columns: dict[str, None] | None = None

    def begin(self) -> None:
        self.path.touch()
        self._columns = None

    def write(self, result: Mapping[str, Any]) -> None:
        cells = {_as_text(name): _cell(value) for name, value in flatten(result).items()}
        if self._columns is None:
            with _open_table(self.path, "r") as file:
                self._columns = dict.fromkeys(next(csv.reader(file), []))
        if not cells.keys() <= self._columns.keys():
            self._columns = self._widened(self._columns | dict.fromkeys(cells))
        with _open_table(self.path, "a") as file:
            csv.writer(file).writerow(map(cells.get, self._columns))

    def _widened(self, columns: dict[str, None]) -> dict[str, None]:
        draft = self.path.with_name(f"{self.path.name}.draft")
        with _open_table(self.path, "r") as old, _open_table(draft, "w") as new:
            rows, writer = csv.reader(old), csv.writer(new)
            next(rows, None)
            writer.writerow(columns)
            writer.writerows(row + [""] * (len(columns) - len(row)) for row in rows)
        draft.replace(self.path)
        return columns


def _open_table(path: Path, mode: str) -> Any:
    return path.open(mode, newline="", encoding="utf-8", errors="backslashreplace")


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if value is None or isinstance(value, int):
        return value
    return json_text(value) if isinstance(value, list | tuple) else _as_text(str(value))


def _as_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


class TensorBoardLogger(_FileLogger):
    """A logger that writes every finite number of each result as a TensorBoard scalar.

    The step is `timesteps_total`. When a run goes on from an earlier step, TensorBoard drops what
    the folder has after that. It needs the extra `tensorboard`.

    Args:
        directory: The folder to add an event file to.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        super().__init__(directory)
        import_extra("tensorboard", package="tensorboard", needed_for="TensorBoardLogger")
        # Files are read in the order of their names.
        self.path /= f"events.out.tfevents.{time.time():.6f}.{secrets.token_hex(4)}"
        self._results = 0
        self._step: int | None = None
        self._abandoned_from: int | None = None

    def begin(self) -> None:
        self._append(file_version="brain.Event:2")

    def start_run(self, info: Mapping[str, Any]) -> None:
        """The next result follows `info["last_result"]`, so steps logged after that are void."""
        if steps := info["last_result"].get("timesteps_total"):
            self._abandoned_from = int(steps) + 1

    def write(self, result: Mapping[str, Any]) -> None:
        self._results += 1
        scalars = [{"tag": k, "simple_value": v} for k, v in finite_numbers(result).items()]
        step = int(result.get("timesteps_total") or self._results)
        if self._abandoned_from or self._step is None or step < self._step:
            for _ in range(2):  # TensorBoard's server takes the first one for the run's start.
                start = min(step, self._abandoned_from or step)
                self._append(step=start, session_log={"status": "START"})
        self._step, self._abandoned_from = step, None
        self._append(step=step, summary={"value": scalars})

    def _append(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with self.path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
