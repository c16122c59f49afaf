"""Sleeping until any of several things happens, without polling."""

import contextlib
import functools
import math
import os
import select
import threading
import time
import weakref
from collections.abc import Collection
from typing import Protocol


class Waitable(Protocol):
    """Something that will need attention: a reply on its way, a queue, a time limit."""

    def ready(self) -> bool:
        """Whether it is already known to need attention. Reads nothing, so it hides nothing."""

    def fileno(self) -> int:
        """A descriptor that turns readable when it may be ready. Asked only while it is not."""

    def deadline(self) -> float:
        """The `time.monotonic()` at which it needs attention anyway; infinity for never."""


def wait(waitables: Collection[Waitable], timeout: float | None = None) -> None:
    """Sleep until one of `waitables` may need attention. The caller must look again to be sure."""
    seconds = math.inf if timeout is None else timeout
    poller = select.poll()
    now = time.monotonic()
    for waitable in waitables:
        if waitable.ready():
            return
        poller.register(waitable.fileno(), select.POLLIN)
        seconds = min(seconds, waitable.deadline() - now)
    bell = _this_thread.bell
    poller.register(bell.fileno(), select.POLLIN)
    events = poller.poll(None if seconds == math.inf else min(max(seconds, 0.0), 86_400.0) * 1000)
    if (bell.fileno(), select.POLLIN) in events:
        bell.clear()


class Bell:
    """Lets any thread wake one that sleeps in `wait`.

    The sleeper calls `clear`, looks at its condition once more, and only then waits; a ring that
    comes in between is kept.
    """

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        for descriptor in (self._read, self._write):
            os.set_blocking(descriptor, False)
            weakref.finalize(self, os.close, descriptor).atexit = False

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):  # A full pipe is as loud as it gets.
            os.write(self._write, b"\0")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._read, 1 << 20)

    def ready(self) -> bool:
        return False

    def fileno(self) -> int:
        return self._read

    def deadline(self) -> float:
        return math.inf


class _ThreadBell(threading.local):
    """Each thread's own bell, which `wait` always listens to."""

    @functools.cached_property
    def bell(self) -> Bell:
        return Bell()


_this_thread = _ThreadBell()
os.register_at_fork(after_in_child=lambda: vars(_this_thread).clear())


class Sleepers:
    """The threads that wait for something which another thread may be the one to take in."""

    def __init__(self) -> None:
        self._bells: set[Bell] = set()

    def join(self, waitable: Waitable) -> Bell:
        """Have this thread's `wait` end at the next `wake`, or at once if `waitable` is ready."""
        bell = _this_thread.bell
        self._bells.add(bell)
        if waitable.ready():
            bell.ring()
        return bell

    def wake(self) -> None:
        """Wake those that have joined, except this thread, which is plainly awake."""
        own = vars(_this_thread).get("bell")
        for bell in tuple(self._bells):
            self._bells.discard(bell)
            if bell is not own:
                bell.ring()
