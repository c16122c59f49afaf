"""What runs in a Ray actor, and the form that messages take in the object store."""

import os
import sys
from typing import Any

import numpy as np
import threadpoolctl

from flowrl.runtime.hosting import ONE_THREAD, Server
from flowrl.runtime.recycling import copy_bytes
from flowrl.runtime.serialization import Message

# Ray passes bare bytes without pickling them, and arrays without copying them again.
Stored = bytes | tuple[bytes, list[np.ndarray]]


def to_store(message: Message) -> Stored:
    pickled = bytes(message.pickled)
    if not message.buffers:
        return pickled
    return pickled, [np.frombuffer(buffer, np.uint8) for buffer in message.buffers]


def from_store(stored: Stored) -> Message:
    """A message with writable buffers of its own, so that it pins nothing in the store."""
    if isinstance(stored, bytes):
        return Message(stored)
    pickled, buffers = stored
    return Message(pickled, [copy_bytes(buffer, 0, buffer.size) for buffer in buffers])


class RayHost:
    """Ray fetches the shared values among a call's arguments before it calls these methods."""

    def __init__(self, name: str, driver_path: list[str]) -> None:
        self._name = name
        os.environ.update(ONE_THREAD)
        threadpoolctl.threadpool_limits(1)  # For the libraries that Ray has loaded already.
        sys.path.extend(entry for entry in driver_path if entry not in sys.path)

    def __repr__(self) -> str:
        return getattr(self, "_name", "actor")  # Ray puts this before each line that is printed.

    def pid(self) -> int:
        return os.getpid()

    def build(self, construction: Stored, *shared: Any) -> None:
        self._server = Server(self._name, from_store(construction), *map(from_store, shared))

    def answer(self, request: Stored, *shared: Any) -> Stored:
        return to_store(self._server.answer(from_store(request), *map(from_store, shared)))

    def close(self) -> None:
        self._server.close()
