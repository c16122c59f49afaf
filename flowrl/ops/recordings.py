"""Writing a stream of batches to files, and reading it back."""

import os
from pathlib import Path
from typing import Any

from flowrl.data.batch import Batch, require_batch
from flowrl.data.recordings import read_batch, recording_files, write_batch
from flowrl.errors import PlanArgumentError
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.operator import Operator


class WriteBatches(Operator):
    """An operator that records batches. Apply it with `for_each`.

    It writes each batch to a new numbered file, as `write_batch` does, and passes it on.

    Args:
        directory: The folder, which is made if need be. Nothing in it is overwritten.
        format: `"safetensors"` or `"npz"`.
    """

    applied_with = "for_each"

    def __init__(self, directory: str | os.PathLike[str], format: str = "safetensors") -> None:
        if format not in ("safetensors", "npz"):
            raise PlanArgumentError(f"format must be 'safetensors' or 'npz', not {format!r}.")
        self.directory = str(directory)
        self.format = format
        self._number = 0

    def __call__(self, batch: Batch) -> Batch:
        directory = Path(self.directory).expanduser()
        worker_index = getattr(self.metrics.host, "worker_index", None)
        prefix = "batch" if worker_index is None else f"worker{worker_index}"
        while (path := directory / f"{prefix}-{self._number:08}.{self.format}").exists():
            self._number += 1
        write_batch(path, require_batch(batch))
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"number": self._number}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._number = state["number"]


def ReadBatches(path: str | os.PathLike[str], repeat: bool = False) -> LocalIterator[Batch]:
    """A stream of recorded batches, read one at a time in the order of their file names.

    Args:
        path: A `.safetensors` or `.npz` file, a folder of them, or a glob.
        repeat: Whether to go through the files for ever.
    """
    files = [str(file) for file in recording_files(path)]
    return LocalIterator(files, repeat).for_each(read_batch).named("ReadBatches")
