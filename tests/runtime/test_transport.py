"""The parts that carry a message: pickling, shared memory and the memory of copies."""

import os
from collections import deque

import numpy as np
import pytest

from flowrl.runtime import arena
from flowrl.runtime.recycling import copy_bytes
from flowrl.runtime.serialization import pack, unpack


@pytest.mark.parametrize(
    "array",
    [
        np.array(2.5),
        np.array(["a", "bc"]),
        np.array([{"a": 1}, None]),
        np.zeros(3, dtype=[("x", "f4"), ("y", "i2")]),
        np.broadcast_to(np.arange(3), (4, 3)),
        np.frombuffer(b"read-only", np.uint8),
        np.asfortranarray(np.arange(6).reshape(2, 3)),
    ],
)
def test_odd_arrays_come_back_equal_and_writable(array):
    copy = unpack(pack(array))
    np.testing.assert_array_equal(copy, array, strict=True)
    assert copy.flags.writeable


def test_only_large_arrays_travel_apart_from_the_pickle():
    message = pack([np.ones(10), np.ones(10_000), np.ones(20_000)[::2]])
    assert [len(buffer) for buffer in message.buffers] == [80_000, 80_000]
    assert len(message.pickled) < 1000


def test_an_arena_never_overwrites_what_is_unread_and_reuses_the_rest(monkeypatch):
    monkeypatch.setattr(arena, "CAPACITY", 64 * 1024)
    descriptor = arena.create_arena()
    writer, reader = arena.Arena(descriptor), arena.Arena(os.dup(descriptor))
    rng = np.random.default_rng(0)
    unread = deque()
    refusals = 0
    for _ in range(1000):
        if unread and rng.random() < 0.45:
            place, parts = unread.popleft()
            assert [bytes(part) for part in reader.read(place, list(map(len, parts)))] == parts
            continue
        parts = [rng.bytes(size) for size in rng.integers(1, 6000, size=2)]
        place = writer.write(list(map(memoryview, parts)))
        if place is None:
            assert unread
            refusals += 1
        else:
            unread.append((place, parts))
    assert 0 < refusals < 200
    writer.close()
    reader.close()


def test_memory_is_recycled_only_when_no_view_of_it_lives():
    size = 777_777
    view = copy_bytes(np.full(size, 1, np.uint8), 0, size)[-5:]
    address = view.base.ctypes.data
    others = [copy_bytes(np.full(size, 2, np.uint8), 0, size) for _ in range(3)]
    assert view.tolist() == [1] * 5
    assert address not in [other.ctypes.data for other in others]
    del view
    later = [copy_bytes(np.full(size, 3, np.uint8), 0, size) for _ in range(64)]
    assert address in [copy.ctypes.data for copy in later]
    assert all((other == 2).all() for other in others)
