"""Making, locking and writing to folders, so that no kill and no second writer spoils one."""

import contextlib
import fcntl
import itertools
import os
import re
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flowrl.checkpoint.store import Directory, as_folder
from flowrl.errors import ConfigError
from flowrl.reporting.loggers import json_text

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def _close_inherited_locks() -> None:
    """A fork that outlives a killed run must not keep its folder locked."""
    for file in _locks:
        file.close()


os.register_at_fork(after_in_child=_close_inherited_locks)


def fresh_folder(parent: Directory, stem: str) -> Path:
    """Make a folder that no one else has: `stem`, or else `stem_2`, `stem_3` and so on."""
    parent = as_folder(parent)
    stem = re.sub(r"[^\w.-]+", "_", stem)
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    with writing_to(parent):
        parent.mkdir(parents=True, exist_ok=True)
        while True:
            with contextlib.suppress(FileExistsError):
                (folder := parent / next(names)).mkdir()
                return folder


@contextlib.contextmanager
def locked(folder: Path, name: Path) -> Iterator[None]:
    """Make `folder`, and keep it to this process. Messages call it `name`."""
    with writing_to(name):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / ".lock").open("a")
    with file:
        with writing_to(name):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(
                    f"Another run is writing to {name} right now. Choose another folder."
                ) from None
        _locks.add(file)
        try:
            yield
        finally:
            if not file.closed:  # Closing is not enough while any fork has it open.
                fcntl.flock(file, fcntl.LOCK_UN)


def replace_json(path: Path, value: Mapping[str, Any]) -> None:
    replace_text(path, json_text(value, indent=2) + "\n")


def replace_text(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


@contextlib.contextmanager
def writing_to(folder: Path, failure: type[Exception] = ConfigError) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(f"Cannot write to the folder {folder}: {error}.") from error
