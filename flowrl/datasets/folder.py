"""Recorded batches as a dataset, and the file beside them that holds their spaces."""

import functools
import json
import math
from pathlib import Path

from flowrl.data.batch import DEFAULT_POLICY_ID, SampleBatch, by_policy
from flowrl.data.recordings import count_rows, read_columns, read_rows, recording_files, write_batch
from flowrl.data.space_state import space_from_json, space_json
from flowrl.datasets.source import Part, Source, Spaces, require_fit
from flowrl.errors import DataError

SPACES_FILE = "spaces.json"
_FILE_BYTES = 16 << 20


class Recordings(Source):
    """The batches in a file, a folder or a glob."""

    def __init__(self, path: str) -> None:
        self.name = path
        self.files = recording_files(path)
        beside = (folder / SPACES_FILE for folder in dict.fromkeys(f.parent for f in self.files))
        self._spaces = {file: _read_spaces(file) for file in beside if file.exists()}

    def spaces(self) -> Spaces | None:
        return next(iter(self._spaces.values()), None)

    def parts(self, spaces: Spaces, policy_id: str, max_bytes: int) -> list[Part]:
        for file, stored in self._spaces.items():
            require_fit(file, stored, spaces)
        parts = []
        for file in self.files:
            pieces = math.ceil(file.stat().st_size / max_bytes)
            if pieces > 1 and (rows := count_rows(file)):
                size = math.ceil(rows / pieces)
                for start in range(0, rows, size):
                    read = functools.partial(read_rows, file, start, min(start + size, rows))
                    parts.append(Part(f"{file}, from row {start}", read, follows=start > 0))
            else:
                parts.append(Part(str(file), functools.partial(_rows_of_policy, file, policy_id)))
        return parts


class FolderWriter:
    """Adds episodes to a folder, many to a file."""

    def __init__(self, folder: Path, spaces: Spaces) -> None:
        self._folder = folder
        self._held: list[SampleBatch] = []
        self._bytes = self._number = 0
        if (file := folder / SPACES_FILE).exists():
            require_fit(file, _read_spaces(file), spaces)
        else:
            folder.mkdir(parents=True, exist_ok=True)
            described = {name: space_json(space) for name, space in spaces._asdict().items()}
            file.write_text(json.dumps(described) + "\n")

    def write(self, episodes: list[SampleBatch]) -> None:
        self._held += episodes
        self._bytes += sum(column.nbytes for rows in episodes for column in rows.values())
        if self._bytes >= _FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._held:
            while (path := self._folder / f"batch-{self._number:08}.safetensors").exists():
                self._number += 1
            write_batch(path, SampleBatch.concat_samples(self._held))
            self._held, self._bytes = [], 0


def _read_spaces(file: Path) -> Spaces:
    try:
        described = json.loads(file.read_text())
        return Spaces(*(space_from_json(described[name]) for name in Spaces._fields))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"Cannot read the spaces in {file}: {error!r}.") from error


def _rows_of_policy(file: Path, policy_id: str) -> SampleBatch:
    found = by_policy(read_columns(file))
    if policy_id in found:
        return found[policy_id]
    if len(found) > 1 or (found and DEFAULT_POLICY_ID not in (policy_id, *found)):
        raise DataError(
            f"{file} holds rows of the policies {list(found)}. Name the one to learn from, as in "
            f"policies=[{next(iter(found))!r}]."
        )
    return next(iter(found.values()), SampleBatch())
