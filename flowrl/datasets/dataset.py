"""A checked dataset, and the order in which its rows are trained on."""

import warnings
import zlib
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from flowrl.data.batch import SampleBatch
from flowrl.datasets import returns
from flowrl.datasets.checks import RowChecker, require_single_steps
from flowrl.datasets.source import Part
from flowrl.errors import DataError, FlowWarning

Columns = dict[str, np.ndarray]


class Position(NamedTuple):
    """With the seed, all that it takes to go on."""

    epoch: int = 0
    window: int = 0
    row: int = 0


class _Known(NamedTuple):
    """What reading a part once has shown."""

    part: Part
    rows: int
    checksum: int


class Dataset:
    """Reads and checks every part once, and shows each to `watch`. Then it holds the columns of
    these `names` if they fit in `max_bytes`, and otherwise a window of random parts at a time.

    With `gamma`, it also has the three columns of `Returns`.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        check: RowChecker,
        names: Collection[str],
        max_bytes: int,
        gamma: float | None = None,
        watch: Callable[[SampleBatch], None] = lambda rows: None,
    ) -> None:
        self._check, self._names, self.gamma = check, list(names), gamma
        self._returns = None if gamma is None else returns.Returns(gamma)
        self._known: list[_Known] = []
        self._has_warned = False
        self._row_bytes = self.count = 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        held: dict[int, SampleBatch] = {}
        for part in parts:
            if not (rows := self._read(part)).count:
                continue
            self._note(part, rows)
            watch(rows)
            held[len(self._known) - 1] = rows
            if self.count * self._row_bytes > max_bytes:
                held.clear()
        self._window_rows = max_bytes // max(self._row_bytes, 1)
        self.checksum = zlib.crc32(np.array([known.checksum for known in self._known]).tobytes())
        self.is_whole = bool(held)
        self._loaded: Sequence[int] = range(len(held))
        self._columns = self._load(self._loaded, held)
        self._shuffled: tuple[int, int, int] | None = None

    def _read(self, part: Part) -> SampleBatch:
        if not (rows := part.read()).count:
            return rows
        if not self._returns:
            return self._check(part.name, rows, self._names)
        require_single_steps(rows, f"{part.name}: summing returns")
        names = [*self._names, *returns.NEEDED, *(name for name in returns.HELPFUL if name in rows)]
        return self._check(part.name, rows, dict.fromkeys(names))

    def _note(self, part: Part, rows: SampleBatch) -> None:
        for name in self._names:
            if (shape := rows[name].shape[1:]) != self._shapes.setdefault(name, shape):
                raise DataError(
                    f"{part.name}: the column {name!r} has rows of shape {shape}, unlike the "
                    f"{self._shapes[name]} in {self._known[0].part.name}."
                )
        if not self._known:
            self._row_bytes = sum(rows[name][:1].nbytes for name in self._names)
            self._row_bytes += rows[SampleBatch.OBS][:1].nbytes + 8 if self._returns else 0
        self._known.append(_Known(part, rows.count, _checksum(rows)))
        self.count += rows.count
        if self._returns:
            self._returns.add(rows, part.follows)
            if not self._has_warned and returns.hides_ends(rows):
                self._has_warned = True
                message = (
                    f"{part.name}: a row's new_obs is not the next row's obs, but its return runs "
                    "on there. If a time limit ended the episode, add the column 'truncateds'."
                )
                warnings.warn(message, FlowWarning, stacklevel=2)

    def take(self, seed: int, start: Position, count: int) -> tuple[SampleBatch, Position]:
        """The next `count` rows, and the position after them. An epoch has every row once."""
        pieces, (epoch, window, row) = [], start
        while count:
            self._shuffle(seed, epoch, window)
            rows = self._order[row : row + count]
            pieces.append({name: column.take(rows, 0) for name, column in self._columns.items()})
            count, row = count - len(rows), row + len(rows)
            if row == len(self._order):
                is_last = window + 1 == self._num_windows
                epoch, window, row = (epoch + 1, 0, 0) if is_last else (epoch, window + 1, 0)
        columns = pieces[0]
        if len(pieces) > 1:
            columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in columns}
        return SampleBatch(columns), Position(epoch, window, row)

    def _shuffle(self, seed: int, epoch: int, window: int) -> None:
        if self._shuffled == (seed, epoch, window):
            return
        self._shuffled = None
        windows = [self._loaded] if self.is_whole else self._windows(seed, epoch)
        if windows[window] != self._loaded:
            self._loaded, self._columns = (), {}  # First, so that only one is ever held.
            self._columns, self._loaded = self._load(windows[window], {}), windows[window]
        size = len(next(iter(self._columns.values())))
        self._order = np.random.default_rng([seed, epoch, window + 1]).permutation(size)
        self._num_windows, self._shuffled = len(windows), (seed, epoch, window)

    def _windows(self, seed: int, epoch: int) -> list[Sequence[int]]:
        windows: list[list[int]] = []
        room = 0
        for index in np.random.default_rng([seed, epoch]).permutation(len(self._known)).tolist():
            if self._known[index].rows > room:
                windows.append([])
                room = self._window_rows
            windows[-1].append(index)
            room -= self._known[index].rows
        return list(windows)

    def _load(self, indexes: Sequence[int], held: dict[int, SampleBatch]) -> Columns:
        total, start = sum(self._known[index].rows for index in indexes), 0
        columns: Columns = {}
        for index in indexes:
            rows = held.pop(index, None) or self._read_again(self._known[index])
            found = {name: rows[name] for name in self._names}
            found |= self._returns.columns(index, rows) if self._returns else {}
            for name, column in found.items():
                if name not in columns:
                    columns[name] = np.empty((total, *column.shape[1:]), column.dtype)
                elif not np.can_cast(column.dtype, columns[name].dtype):
                    columns[name] = columns[name].astype(np.result_type(column, columns[name]))
                columns[name][start : start + rows.count] = column
            start += rows.count
        return columns

    def _read_again(self, known: _Known) -> SampleBatch:
        if _checksum(rows := self._read(known.part)) != known.checksum:
            raise DataError(f"{known.part.name} has changed since training began.")
        return rows


def _checksum(rows: SampleBatch) -> int:
    checksum = 0
    for name in sorted(rows):
        checksum = zlib.crc32(np.ascontiguousarray(rows[name]).data, checksum)
    return checksum
