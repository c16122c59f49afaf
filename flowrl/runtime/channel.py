"""Messages over a socket, with their large buffers in shared memory while there is room."""

import contextlib
import select
import socket
import struct
import threading
from collections import deque

import numpy as np

from flowrl.runtime.arena import Arena
from flowrl.runtime.recycling import copy_bytes
from flowrl.runtime.serialization import Message

# A frame is this header, the buffers' sizes, the pickle, and any buffers that found no room.
_HEADER = struct.Struct("QQQQ")  # Frame size, pickle size, buffer count, place in the arena or 0.
_READ_BYTES = 256 * 1024


class Channel:
    """One end of a two-way link. It owns its socket and its views of the two arenas."""

    def __init__(self, link: socket.socket, outgoing: int, incoming: int) -> None:
        self.link = link
        self._outgoing = Arena(outgoing)
        self._incoming = Arena(incoming)
        self._scratch = memoryview(bytearray(_READ_BYTES))
        self._received = bytearray()

    def frame(self, message: Message) -> bytes:
        """The bytes to send for `message`. Its buffers are copied before this returns."""
        pickled, buffers = message
        if not buffers:
            return _HEADER.pack(_HEADER.size + len(pickled), len(pickled), 0, 0) + pickled
        place = self._outgoing.write(buffers)
        sizes = struct.pack(f"{len(buffers)}Q", *map(len, buffers))
        parts = [sizes, pickled] if place else [sizes, pickled, *buffers]
        size = _HEADER.size + sum(map(len, parts))
        return b"".join([_HEADER.pack(size, len(pickled), len(buffers), place or 0), *parts])

    def receive(self) -> bool:
        """Read from the socket once. False means that the other end has gone."""
        try:
            count = self.link.recv_into(self._scratch)
        except ConnectionError:
            return False
        self._received += self._scratch[:count]
        return count > 0

    def next_message(self) -> Message | None:
        """The oldest message that has been received whole. It shares memory with nothing."""
        received = self._received
        if len(received) < _HEADER.size:
            return None
        size, pickle_size, count, place = _HEADER.unpack_from(received)
        if len(received) < size:
            return None
        start = _HEADER.size + 8 * count
        end = start + pickle_size
        buffers = self._buffers(count, place, end) if count else ()
        message = Message(received[start:end], buffers)
        del received[:size]
        return message

    def close(self) -> None:
        self.link.close()
        self._outgoing.close()
        self._incoming.close()
        self._received = bytearray()

    def _buffers(self, count: int, place: int, position: int) -> list[np.ndarray]:
        sizes = struct.unpack_from(f"{count}Q", self._received, _HEADER.size)
        if place:
            return self._incoming.read(place, sizes)
        buffers = []
        for size in sizes:
            buffers.append(copy_bytes(self._received, position, size))
            position += size
        return buffers


class Outbox:
    """Sends on a non-blocking socket. What does not fit waits its turn in a thread."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._lock = threading.RLock()
        self._backlog: deque[memoryview] = deque()

    def send(self, frame: bytes) -> None:
        with self._lock:
            if self._backlog:
                self._backlog.append(memoryview(frame))
            elif (sent := _send_some(self._link, frame)) < len(frame):
                self._backlog.append(memoryview(frame)[sent:])
                # On a duplicate, so that closing the socket cannot hand its number to another file.
                threading.Thread(
                    target=self._flush, args=(self._link.dup(),), name="flowrl-send", daemon=True
                ).start()

    def _flush(self, link: socket.socket) -> None:
        writable = select.poll()
        writable.register(link, select.POLLOUT)
        with contextlib.closing(link):
            while True:
                frame = self._backlog[0]
                while frame:
                    writable.poll()
                    frame = frame[_send_some(link, frame) :]
                with self._lock:
                    self._backlog.popleft()
                    if not self._backlog:
                        return


def _send_some(link: socket.socket, data: bytes | memoryview) -> int:
    """How many bytes are dealt with: all, if the other end has gone, which reading will show."""
    try:
        return link.send(data, getattr(socket, "MSG_NOSIGNAL", 0))
    except BlockingIOError:
        return 0
    except ConnectionError:
        return len(data)
