"""Moving the columns of one call to a GPU in one transfer, and cutting minibatches there."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flowrl.learning.columns import Columns, Minibatch, Rows, count_rows, tensor_type

_ALIGNMENT = 64


class Transfer:
    """Sends only the columns that the loss has been seen to read."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._read: set[str] = set()

    def minibatches(self, columns: Columns, cuts: Sequence[Rows]) -> list[Minibatch]:
        """One minibatch on the device for each of `cuts`."""
        names = [name for name in columns if name in self._read]
        arrays = [(name, columns[name]) for name in names]
        # A wrong index must fail here: on the device it would end the whole CUDA context.
        every_row = np.arange(count_rows(columns))
        arrays += [("rows", every_row[rows]) for rows in cuts if rows is not None]
        tensors = iter(self._send(arrays))
        sent = {name: next(tensors) for name in names}
        return [
            _DeviceMinibatch(columns, rows, None if rows is None else next(tensors), sent, self)
            for rows in cuts
        ]

    def send_late(self, name: str, column: np.ndarray) -> Tensor:
        """Send a column that the loss reads for the first time."""
        (tensor,) = self._send([(name, column)])
        self._read.add(name)
        return tensor

    def _send(self, arrays: list[tuple[str, np.ndarray]]) -> list[Tensor]:
        places, end = [], 0
        for name, array in arrays:
            dtype = tensor_type(name, array)
            size = array.size * dtype.itemsize
            places.append((slice(end, end + size), dtype, array.shape))
            end += size + -size % _ALIGNMENT

        def unpack(block: Tensor) -> list[Tensor]:
            return [block[span].view(dtype).view(shape) for span, dtype, shape in places]

        # Torch keeps pinned blocks for reuse, and knows when a transfer is done with one.
        pinned = self._device.type == "cuda"
        block = torch.empty(end, dtype=torch.uint8, pin_memory=pinned)
        for tensor, (_, array) in zip(unpack(block), arrays, strict=True):
            tensor.numpy()[...] = array
        return unpack(block.to(self._device, non_blocking=pinned))


class _DeviceMinibatch(Minibatch):
    def __init__(
        self,
        columns: Columns,
        rows: Rows,
        indexes: Tensor | None,
        sent: dict[str, Tensor],
        transfer: Transfer,
    ) -> None:
        super().__init__(columns, rows)
        self._indexes = indexes
        self._sent = sent
        self._transfer = transfer

    def cut(self, name: str) -> Tensor:
        if name not in self._sent:
            self._sent[name] = self._transfer.send_late(name, self.columns[name])
        column = self._sent[name]
        return column.clone() if self._indexes is None else column.index_select(0, self._indexes)
