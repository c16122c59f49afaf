"""Arrays as the bytes of a safetensors file, piece by piece, so that no large one is copied."""

import json
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

DTYPE_NAMES: dict[np.dtype[Any], str] = {
    np.dtype(bool): "BOOL",
    **{np.dtype(f"<u{size}"): f"U{8 * size}" for size in (1, 2, 4, 8)},
    **{np.dtype(f"<i{size}"): f"I{8 * size}" for size in (1, 2, 4, 8)},
    **{np.dtype(f"<f{size}"): f"F{8 * size}" for size in (2, 4, 8)},
}
_PIECE_BYTES = 1 << 22


def safetensors_pieces(arrays: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    """The file's bytes, in order. Each piece is a copy: what is hashed is what is written."""
    names = sorted(arrays, key=lambda name: -arrays[name].itemsize)  # So that each is aligned.
    entries, offset = {}, 0
    for name in names:
        array = arrays[name]
        entries[name] = {
            "dtype": DTYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": [offset, offset + array.nbytes],
        }
        offset += array.nbytes
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    yield struct.pack("<Q", len(header)) + header
    for name in names:
        yield from _pieces(arrays[name])


def _pieces(array: np.ndarray) -> Iterator[bytes]:
    if array.nbytes <= _PIECE_BYTES:
        yield array.tobytes()
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        middle = len(array) // 2
        yield from _pieces(array[:middle])
        yield from _pieces(array[middle:])
