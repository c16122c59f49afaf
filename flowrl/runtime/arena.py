"""Shared memory that carries large buffers one way between two processes.

It is a file with no name, so the system frees it with the last process that holds it, however that
one ends. It has no lock: the writer alone hands out space, and the reader alone counts the messages
that it has copied out, in the first bytes of the file.
"""

import contextlib
import mmap
import os
import struct
import tempfile
from collections import deque
from collections.abc import Sequence

import numpy as np

from flowrl.runtime.recycling import copy_bytes

CAPACITY = 256 * 1024 * 1024  # Address space only: memory is taken as it is first written.
_COUNT = struct.Struct("Q")
_START = mmap.PAGESIZE


def create_arena() -> int:
    """The descriptor of a new arena. Where memory is short it has no room, and takes nothing."""
    try:
        descriptor = os.memfd_create("flowrl")
    except (AttributeError, OSError):
        descriptor, path = tempfile.mkstemp(prefix="flowrl-")
        os.unlink(path)
    with contextlib.suppress(OSError):
        os.pwrite(descriptor, bytes(_START), 0)
        os.ftruncate(descriptor, CAPACITY)
    return descriptor


class Arena:
    """One process's view of an arena, whose descriptor it owns. It only writes, or only reads."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._memory = memoryview(mmap.mmap(descriptor, 0) if self._size > _START else b"")
        self._backed = _START
        self._unread: deque[tuple[int, int]] = deque()
        self._messages_read = 0

    def write(self, buffers: Sequence[memoryview]) -> int | None:
        """Copy `buffers` in, one after another, and return where; None if there is no room."""
        size = sum(buffer.nbytes for buffer in buffers)
        start = self._find_room(size)
        if start is None or not self._back(start + size):
            return None
        position = start
        for buffer in buffers:
            self._memory[position : position + buffer.nbytes] = buffer
            position += buffer.nbytes
        self._unread.append((start, position))
        return start

    def read(self, position: int, sizes: Sequence[int]) -> list[np.ndarray]:
        """Copy out the oldest message's buffers, and give their space back to the writer."""
        buffers = []
        for size in sizes:
            buffers.append(copy_bytes(self._memory, position, size))
            position += size
        self._messages_read += 1
        self._memory[: _COUNT.size].cast("Q")[0] = self._messages_read
        return buffers

    def close(self) -> None:
        self._memory = memoryview(b"")
        os.close(self._descriptor)

    def _find_room(self, size: int) -> int | None:
        """The lowest gap that fits, which keeps the memory in use small and in the cache."""
        if not self._memory:
            return None
        (messages_read,) = _COUNT.unpack_from(self._memory)
        while self._messages_read < messages_read:
            self._unread.popleft()
            self._messages_read += 1
        position = _START
        for start, end in sorted(self._unread):
            if position + size <= start:
                break
            position = end
        return position if position + size <= self._size else None

    def _back(self, end: int) -> bool:
        """Claim memory up to `end` by writes, which can fail where a store is a bus error."""
        try:
            while self._backed < end:
                zeros = bytes(min(end - self._backed, 1 << 20))
                self._backed += os.pwrite(self._descriptor, zeros, self._backed)
        except OSError:
            return False
        return True
