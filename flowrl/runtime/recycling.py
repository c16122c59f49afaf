"""Copies of large buffers, made in memory that earlier copies have finished with.

The allocator gives large blocks back to the system, and faulting fresh pages in costs several times
the copy itself. So recent blocks are remembered, and used again once nothing else refers to them.
"""

import contextlib
import sys
from collections import deque

import numpy as np

_MIN_BYTES = 128 * 1024  # The allocator reuses smaller blocks by itself.
_MAX_BYTES_KEPT = 64 * 1024 * 1024
_MAX_BLOCKS_KEPT = 64

_blocks: deque[np.ndarray] = deque(maxlen=_MAX_BLOCKS_KEPT)


def copy_bytes(source: memoryview | bytearray | np.ndarray, start: int, size: int) -> np.ndarray:
    """A writable copy of part of `source`, which nothing changes while any view of it lives."""
    original = np.frombuffer(source, np.uint8, size, start)
    if not _MIN_BYTES <= size <= _MAX_BYTES_KEPT // 2:
        return original.copy()
    copy = _reuse(size)
    if copy is None:
        copy = _allocate(size)
    copy[:] = original
    return copy


def _reuse(size: int) -> np.ndarray | None:
    # A block is out of the queue while it is looked at, so two threads never take the same one.
    with contextlib.suppress(IndexError):
        for _ in range(len(_blocks)):
            block, unused = _blocks.popleft(), np.empty(0)
            is_free = sys.getrefcount(block) == sys.getrefcount(unused)
            view = block[:size] if is_free and size <= block.size <= size + size // 4 else None
            _blocks.append(block)
            if view is not None:
                return view
    return None


def _allocate(size: int) -> np.ndarray:
    block = np.empty(size + size // 16, np.uint8)  # The next fragment may be a few rows longer.
    view = block[:size]
    _blocks.append(block)
    with contextlib.suppress(IndexError):
        while sum(kept.size for kept in tuple(_blocks)) > _MAX_BYTES_KEPT:
            _blocks.popleft()
    return view
