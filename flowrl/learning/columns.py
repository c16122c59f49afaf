"""Numpy columns as the tensors that a loss reads, converted only when it reads them."""

from collections.abc import Iterator, Mapping, MutableMapping

import numpy as np
import torch
from torch import Tensor

from flowrl.errors import DataError, did_you_mean

Columns = Mapping[str, np.ndarray]
Rows = np.ndarray | None
"""The indexes of a minibatch's rows; None for all rows."""

_TENSOR_TYPES = {
    np.dtype(name): getattr(torch, name)
    for name in "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32".split()  # noqa: SIM905
} | {np.dtype("float64"): torch.float32}


class Minibatch(MutableMapping[str, Tensor]):
    """What a loss receives: a dict of tensors that are its own to change."""

    def __init__(self, columns: Columns, rows: Rows) -> None:
        self.columns = columns
        self.rows = rows
        self._tensors: dict[str, Tensor] = {}
        self._deleted: set[str] = set()

    def cut(self, name: str) -> Tensor:
        """A new tensor with this minibatch's rows of a column."""
        column = self.columns[name]
        if self.rows is not None:
            column = column.take(self.rows, axis=0)
        # Torch aligns its memory, and so keeps the last bit of a product from depending on luck.
        tensor = torch.empty(column.shape, dtype=tensor_type(name, column))
        tensor.numpy()[...] = column
        return tensor

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            if name not in self:
                raise KeyError(
                    f"The batch has no column {name!r}.{did_you_mean(name, self.columns)} "
                    f"Its columns are: {', '.join(self.columns)}."
                )
            self._tensors[name] = self.cut(name)
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors or (name in self.columns and name not in self._deleted)

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        self._tensors[name] = tensor

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._tensors.pop(name, None)
        self._deleted.add(name)

    def __iter__(self) -> Iterator[str]:
        numeric = [name for name in self.columns if self.columns[name].dtype in _TENSOR_TYPES]
        return (name for name in dict.fromkeys([*numeric, *self._tensors]) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def tensor_type(name: str, column: np.ndarray) -> torch.dtype:
    """The dtype that a loss sees a column in: its own, but float32 for float64."""
    if column.dtype not in _TENSOR_TYPES:
        raise DataError(f"The loss reads the column {name!r}, which holds {column.dtype} values.")
    return _TENSOR_TYPES[column.dtype]


def count_rows(columns: Columns) -> int:
    for name in columns:
        return len(columns[name])
    return 0
