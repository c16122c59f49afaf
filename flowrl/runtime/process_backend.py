"""Actors in processes of their own, on the `multiprocess` package."""

import contextlib
import math
import os
import select
import signal
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from multiprocess.util import Finalize

from flowrl.errors import WorkerError
from flowrl.runtime.actor import Actor, ActorDied, Backend, Future
from flowrl.runtime.arena import create_arena
from flowrl.runtime.channel import Channel, Outbox
from flowrl.runtime.hosting import STOP_S, RemoteFuture
from flowrl.runtime.interrupts import uninterrupted
from flowrl.runtime.launch import ChildProcess
from flowrl.runtime.process_host import STOP_MESSAGE, STOP_SIGNAL, serve
from flowrl.runtime.serialization import Message, pack_call
from flowrl.runtime.waiting import Sleepers, Waitable, wait

_SOCKET_BUFFER_BYTES = 1 << 20
# Past this many, calling also reads replies: an actor whose replies nobody reads would stall.
_UNREAD_REPLIES = 32
_KILL_S = 5.0


class ProcessBackend(Backend):
    """Starts one fresh interpreter for each actor."""

    def start(self, factory: Callable[..., Any], *args: Any, name: str) -> Actor:
        construction = pack_call(factory, args, name)
        try:
            with uninterrupted():
                return ProcessActor(name, construction)
        except OSError as error:
            raise WorkerError(
                f"Cannot start {name}: {error}. Use fewer workers, or raise the system's limits "
                "on open files and processes (`ulimit -n`, `ulimit -u`)."
            ) from error


class ProcessActor(Actor):
    """The handle of a process. When it is collected, or the driver exits, the process stops."""

    def __init__(self, name: str, construction: Message) -> None:
        self.name = name
        self.connection = _Connection(name)
        # At exit, every actor is asked to stop before the first is waited for.
        Finalize(self, self.connection.request_stop, exitpriority=1)
        Finalize(self, self.connection.stop, exitpriority=0)
        self.connection.send(construction)

    @property
    def pid(self) -> int:
        return self.connection.process.pid

    def call(self, function: Callable[..., Any], *args: Any) -> Future:
        future = ProcessFuture(self)
        self.connection.send(pack_call(function, args, self.name), future)
        return future

    def request_stop(self) -> None:
        self.connection.request_stop()

    def stop(self) -> None:
        self.connection.stop()

    def kill(self) -> None:
        self.connection.kill("was killed")


class ProcessFuture(RemoteFuture):
    def __init__(self, actor: ProcessActor) -> None:
        super().__init__(actor)
        self._connection = actor.connection

    def done(self) -> bool:
        if self._reply is None:
            self._connection.take_in(until=self)
        return self._reply is not None

    def fileno(self) -> int:
        return self._connection.descriptor_for(self)


class _Connection:
    """A process, the link to it, and the calls that it has not answered, oldest first.

    As a `Waitable`, it is ready once the process is known to be dead.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.RLock()
        self._unanswered: deque[weakref.ref[ProcessFuture]] = deque()
        self._fate: str | None = None
        self._stop_by: float | None = None
        self._death: ActorDied | None = None
        self._exit_code: int | None = None
        self._sleepers = Sleepers()

        link, far_end = socket.socketpair()
        link.setblocking(False)
        for end in (link, far_end):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        requests, replies = create_arena(), create_arena()
        self._channel = Channel(link, outgoing=requests, incoming=replies)
        self._outbox = Outbox(link)
        self._readable = select.poll()
        self._readable.register(link, select.POLLIN)

        descriptors = (far_end.fileno(), replies, requests)
        self.process = ChildProcess(
            target=serve, args=(name, *descriptors), name=name, descriptors=descriptors
        )
        try:
            self.process.start()
        except BaseException:
            far_end.close()
            self._channel.close()
            raise
        threading.Thread(
            target=self._hang_up_on_exit, args=(far_end,), name="flowrl-watch", daemon=True
        ).start()

    def send(self, message: Message, future: ProcessFuture | None = None) -> None:
        with self._lock, uninterrupted():
            if self._death is not None:
                if future is not None:
                    future.settle(self._death)
                return
            try:
                if future is not None:
                    self._unanswered.append(weakref.ref(future))
                self._outbox.send(self._channel.frame(message))
            except BaseException as error:
                self._break_off(error)
                raise
        if len(self._unanswered) > _UNREAD_REPLIES:
            self.take_in()

    def take_in(self, until: Future | None = None) -> None:
        """Hand the replies that have arrived to their futures, at least as far as `until`."""
        with self._lock:
            while self._death is None and self._readable.poll(0):
                with uninterrupted():
                    try:
                        self._read_replies()
                    except BaseException as error:
                        self._break_off(error)
                        raise
                    finally:
                        self._sleepers.wake()
                if until is not None and until.ready():
                    return

    def descriptor_for(self, waitable: Waitable) -> int:
        """What to sleep on for `waitable`. Another thread that reads it first wakes this one."""
        bell = self._sleepers.join(waitable)
        descriptor = self._channel.link.fileno()
        return descriptor if descriptor >= 0 else bell.fileno()

    def ready(self) -> bool:
        return self._death is not None

    def fileno(self) -> int:
        return self.descriptor_for(self)

    def deadline(self) -> float:
        return math.inf

    def request_stop(self) -> None:
        with self._lock, uninterrupted():
            if self._stop_by is None and self._exit_code is None:
                self._stop_by = time.monotonic() + STOP_S
                self._fate = self._fate or "was stopped"
                self.send(STOP_MESSAGE)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.process.pid, STOP_SIGNAL)

    def stop(self) -> None:
        try:
            self.request_stop()
            self._await_death(self._stop_by or 0.0)
        finally:
            self.kill("was stopped")

    def kill(self, fate: str) -> None:
        if self._death is None:
            if self._exit_code is None:
                self._fate = self._fate or fate
                self.process.signal_group(signal.SIGKILL)
            self._await_death(time.monotonic() + _KILL_S)
            with self._lock, uninterrupted():
                self._close()

    def _hang_up_on_exit(self, far_end: socket.socket) -> None:
        """End the stream when the process ends, even if a child of its own still holds it."""
        self._exit_code = self.process.wait_for_exit()
        with far_end, contextlib.suppress(OSError):
            far_end.shutdown(socket.SHUT_RDWR)

    def _read_replies(self) -> None:
        if not self._channel.receive():
            self._close()
        while (reply := self._channel.next_message()) is not None:
            if (future := self._unanswered.popleft()()) is not None:
                future.settle(reply)

    def _await_death(self, deadline: float) -> None:
        """Go on reading meanwhile, as the process may be held up by its own replies."""
        self.take_in()
        while not self.ready() and (left := deadline - time.monotonic()) > 0:
            wait([self], left)
            self.take_in()

    def _break_off(self, error: BaseException) -> None:
        """After a step left half done, a reply could go to the wrong call: better none at all."""
        if self._death is None:
            self._fate = f"was killed, as {error!r} cut a message short"
            self.process.signal_group(signal.SIGKILL)
            self._close()

    def _close(self) -> None:
        if self._death is not None:
            return
        fate = self._fate or _describe_exit(self._exit_code)
        self._death = ActorDied(f"{self._name} (pid {self.process.pid}) {fate}.", self._exit_code)
        while self._unanswered:
            if (future := self._unanswered.popleft()()) is not None:
                future.settle(self._death)
        self._channel.close()
        self._sleepers.wake()


def _describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"died with exit code {code}"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = str(-code)
    hint = "; the system sends that when memory runs out" if -code == signal.SIGKILL else ""
    return f"died with exit code {code} (signal {name}{hint})"
