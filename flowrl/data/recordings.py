"""Batches on disk, as `.safetensors` or `.npz` files. Neither ever holds a pickle.

A `SampleBatch` is one array per column, under the column's name. A `MultiAgentBatch` names its
arrays `policy_id/column`, and has one more, `__env_steps__`.
"""

import contextlib
import glob
import os
import uuid
import zipfile
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote

import numpy as np
import safetensors.numpy

from flowrl.data.batch import Batch, MultiAgentBatch, SampleBatch
from flowrl.errors import ConfigError, DataError

_SUFFIXES = (".safetensors", ".npz")
_ENV_STEPS = "__env_steps__"
_TRANSITION = ("obs", "actions", "rewards", "new_obs", "terminateds", "truncateds")

Arrays = dict[str, np.ndarray]


def write_batch(path: str | os.PathLike[str], batch: Batch) -> None:
    """Write a batch to a file, which appears whole or not at all.

    The file has an array for each column, under its name, and never a pickle. A `MultiAgentBatch`
    names its arrays `policy_id/column`, and has one more, `__env_steps__`.

    Args:
        path: The file. Its suffix, `.safetensors` or `.npz`, chooses the format.
        batch: A `SampleBatch` or a `MultiAgentBatch`, with no column of Python objects.
    """
    path = Path(path).expanduser()
    write = _write_npz if _is_npz(path) else _write_safetensors
    arrays = _to_arrays(batch)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            write(file, arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_batch(path: str | os.PathLike[str]) -> Batch:
    """Read a batch from a file.

    Args:
        path: A file from `write_batch`, or any `.safetensors` or `.npz` file whose arrays are
            columns of equal length.
    """
    return _read(Path(path).expanduser(), skips_notes=False)


def read_columns(path: Path) -> Batch:
    """As `read_batch`, but without what people save beside their rows: single values, and arrays
    of Python objects under names of their own.
    """
    return _read(path, skips_notes=True)


def _read(path: Path, skips_notes: bool) -> Batch:
    is_npz = _is_npz(path)
    try:
        arrays = _read_npz(path, skips_notes) if is_npz else safetensors.numpy.load_file(path)
        return _from_arrays({k: v for k, v in arrays.items() if v.ndim or not skips_notes})
    except Exception as error:  # Damage shows as any of a dozen errors from zip, zlib and numpy.
        raise DataError(f"Cannot read a batch from {path}: {error}") from error


def count_rows(path: Path) -> int | None:
    """Of a recording that `read_rows` can read a stretch of; None for any other."""
    with contextlib.suppress(Exception), safetensors.safe_open(path, "np") as file:
        names = file.keys()
        (rows,) = {file.get_slice(name).get_shape()[0] for name in names}
        return None if _ENV_STEPS in names else rows
    return None


def read_rows(path: Path, start: int, stop: int) -> SampleBatch:
    try:
        with safetensors.safe_open(path, "np") as file:
            names = file.keys()
            return SampleBatch({name: file.get_slice(name)[start:stop] for name in names})
    except Exception as error:
        raise DataError(f"Cannot read a batch from {path}: {error}") from error


def recording_files(path: str | os.PathLike[str]) -> list[Path]:
    """The recordings that `path` names, sorted: itself, those in that folder, or a glob's."""
    path = Path(path).expanduser()
    if path.is_dir():
        candidates = [file for file in path.iterdir() if not file.name.startswith(".")]
    elif path.exists():
        candidates = [path]
    else:
        candidates = [Path(match) for match in glob.glob(str(path), recursive=True)]
    files = sorted(file for file in candidates if file.suffix in _SUFFIXES and file.is_file())
    if not files:
        raise ConfigError(
            f"There is no {' or '.join(_SUFFIXES)} recording at {path}. Give a file, a folder of "
            "them, or a pattern such as demos/*.npz."
        )
    return files


def _is_npz(path: Path) -> bool:
    if path.suffix not in _SUFFIXES:
        raise ConfigError(f"A recording's name ends in {' or '.join(_SUFFIXES)}, unlike {path}.")
    return path.suffix == ".npz"


def _to_arrays(batch: Batch) -> Arrays:
    if isinstance(batch, SampleBatch):
        arrays = batch.columns
    elif isinstance(batch, MultiAgentBatch):
        arrays = {_ENV_STEPS: np.array([batch.count])}
        for policy_id, rows in batch.policy_batches.items():
            arrays |= {f"{quote(policy_id, safe='')}/{name}": rows[name] for name in rows}
    else:
        raise DataError(f"Only a batch can be recorded, not a {type(batch).__name__}.")
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise DataError(
                f"Column {name!r} holds Python objects, which a recording cannot. Turn them into "
                "numbers, or delete the column."
            )
    return arrays


def _from_arrays(arrays: Arrays) -> Batch:
    if _ENV_STEPS not in arrays:
        return SampleBatch(arrays)
    env_steps = arrays.pop(_ENV_STEPS).item()
    policy_batches: dict[str, SampleBatch] = {}
    for key, column in arrays.items():
        policy_id, name = key.split("/", 1)
        policy_batches.setdefault(unquote(policy_id), SampleBatch())[name] = column
    return MultiAgentBatch(policy_batches, env_steps)


def _write_safetensors(file: BinaryIO, arrays: Arrays) -> None:
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise DataError(f"Column {name!r} is {array.dtype}, which only an .npz file can hold.")
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    file.write(safetensors.numpy.save(contiguous))


def _write_npz(file: BinaryIO, arrays: Arrays) -> None:
    # `np.savez` takes names as keywords, so it would mistake a column called "file" for its own.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _read_npz(path: Path, skips_notes: bool) -> Arrays:
    arrays = {}
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        for name in archive:
            try:
                arrays[name] = archive[name]
            except ValueError as error:
                if not skips_notes or name in _TRANSITION:
                    raise DataError(f"the column {name!r}: {error}") from error
    return arrays
