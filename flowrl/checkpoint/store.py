"""A checkpoint on disk: a JSON manifest, and the safetensors file that it names.

A write puts its arrays in a file with a new name, and then renames its manifest into place. That
one rename is the switch from the old checkpoint to the new, so there is always a whole one.
"""

import contextlib
import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from flowrl.checkpoint.codec import decode, encode
from flowrl.checkpoint.tensors import safetensors_pieces
from flowrl.errors import CheckpointError, ConfigError

FORMAT = "flowrl-checkpoint"
VERSION = 2
MANIFEST = "flowrl-checkpoint.json"
_OWN_FILE = re.compile(r"flowrl-[0-9a-f]{16}\.(safetensors|draft)")

Directory = str | os.PathLike[str]


def write_checkpoint(directory: Directory, state: dict[str, Any]) -> Path:
    """Store the plain data `state` in `directory`, in place of any checkpoint that is there."""
    folder = as_folder(directory)
    encoded, arrays = encode(state)
    stem = f"flowrl-{secrets.token_hex(8)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _sweep(folder)  # What a killed write left may be what fills the disk.
        entry = _write_file(folder / f"{stem}.safetensors", safetensors_pieces(arrays))
        manifest = {"format": FORMAT, "version": VERSION, "arrays": entry, "state": encoded}
        text = json.dumps({"sha256": _checksum(manifest), **manifest})
        _write_file(folder / f"{stem}.draft", [text.encode()])
        _sync(folder)
        os.replace(folder / f"{stem}.draft", folder / MANIFEST)
        _sync(folder)
    except OSError as error:
        raise CheckpointError(
            f"Cannot write a checkpoint to {folder}: {error}. Any earlier one there is whole."
        ) from error
    finally:
        _sweep(folder)
    return folder


def read_checkpoint(directory: Directory, plain_only: bool = False) -> dict[str, Any]:
    """The state that `write_checkpoint` stored, once its checksums are found right."""
    folder = as_folder(directory)
    try:
        manifest = _read_manifest(folder)
        return decode(manifest["state"], _read_arrays(folder, manifest["arrays"]), plain_only)
    except OSError as error:
        raise CheckpointError(f"Cannot read the checkpoint in {folder}: {error}.") from error
    except (LookupError, TypeError, ValueError, RecursionError, SafetensorError) as error:
        raise _damaged(folder, f"it was altered, and cannot be decoded ({error!r})") from error


def is_checkpoint(directory: Directory) -> bool:
    """Whether `directory` holds a checkpoint, whole or not."""
    return os.path.isfile(as_folder(directory) / MANIFEST)


def as_folder(directory: Directory) -> Path:
    if not isinstance(directory, str | os.PathLike):
        raise ConfigError(f"A folder must be given as a path, not as {directory!r}.")
    return Path(directory).expanduser()


def _write_file(path: Path, pieces: Iterable[bytes]) -> dict[str, Any]:
    digest = hashlib.sha256()
    with path.open("xb") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
        return {"file": path.name, "bytes": file.tell(), "sha256": digest.hexdigest()}


def _sync(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _sweep(folder: Path) -> None:
    """Delete what earlier writes left, except the file that the manifest now names."""
    with contextlib.suppress(OSError):
        manifest = (folder / MANIFEST).read_bytes() if (folder / MANIFEST).exists() else b""
        for path in folder.iterdir():
            if _OWN_FILE.fullmatch(path.name) and path.name.encode() not in manifest:
                path.unlink()


def _checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, separators=(",", ":")).encode()).hexdigest()


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not is_checkpoint(folder):
        missing = MANIFEST if folder.is_dir() else "that folder"
        raise CheckpointError(f"There is no checkpoint in {folder}: {missing} is missing.")
    text = (folder / MANIFEST).read_bytes()
    try:
        manifest = json.loads(text)
    except ValueError as error:
        fault = "was altered" if text.count(b"{") == text.count(b"}") > 0 else "is truncated"
        raise _damaged(folder, f"{MANIFEST} {fault}") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _damaged(folder, f"{MANIFEST} was altered")
    if manifest["version"] > VERSION:
        raise CheckpointError(
            f"The checkpoint in {folder} has format version {manifest['version']}, which is newer "
            f"than the version {VERSION} that this flowrl reads. Upgrade flowrl."
        )
    if manifest.pop("sha256", None) != _checksum(manifest):
        raise _damaged(folder, f"{MANIFEST} was altered, as its checksum does not match")
    return manifest


def _read_arrays(folder: Path, entry: dict[str, Any]) -> dict[str, np.ndarray]:
    name = entry["file"]
    if not _OWN_FILE.fullmatch(name):
        raise ValueError(f"{name!r} is not a file of the checkpoint")
    path = folder / name
    if not path.is_file():
        raise _damaged(folder, f"{name} is missing")
    if (size := path.stat().st_size) < entry["bytes"]:
        raise _damaged(folder, f"{name} is truncated, to {size} of its {entry['bytes']} bytes")
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != entry["sha256"]:
            raise _damaged(folder, f"{name} was altered, as its checksum does not match")
    return load_file(path)


def _damaged(folder: Path, fault: str) -> CheckpointError:
    return CheckpointError(f"The checkpoint in {folder} is damaged: {fault}.")
