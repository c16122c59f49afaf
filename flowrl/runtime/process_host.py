"""What runs in an actor's process."""

import contextlib
import os
import signal
import socket
import sys
from types import FrameType

from flowrl.runtime.channel import Channel
from flowrl.runtime.hosting import FINISH_CALLS_S, Server, exit_code_of
from flowrl.runtime.serialization import Message

# The driver stops an actor with both: the message waits its turn, and the signal limits the wait.
STOP_MESSAGE = Message(b"")
STOP_SIGNAL = signal.SIGUSR2
_INTERPRETER_EXIT_S = 1.0


class _Stop(SystemExit):
    """Ends the serving, from wherever it has got to."""


def serve(name: str, link: int, replies: int, requests: int) -> None:
    """Build the host from the first message, answer the others, and close the host."""
    channel = Channel(socket.socket(fileno=link), outgoing=replies, incoming=requests)
    channel.link.setblocking(True)
    server = None
    try:
        signal.signal(STOP_SIGNAL, _limit_remaining_calls)
        server = Server(name, _next_request(channel))
        while True:
            channel.link.sendall(channel.frame(server.answer(_next_request(channel))))
    except (_Stop, ConnectionError):
        signal.signal(STOP_SIGNAL, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except SystemExit as request:
        _exit_at_once(request)
    if server is not None:
        server.close()
    channel.close()
    _flush_output()
    # Python's own exit waits for threads and children that the host has left running.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, _INTERPRETER_EXIT_S)


def _next_request(channel: Channel) -> Message:
    while (request := channel.next_message()) is None:
        if not channel.receive():
            raise _Stop
    if not request.pickled:
        raise _Stop
    return request


def _limit_remaining_calls(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGALRM, _abandon_call)
    signal.setitimer(signal.ITIMER_REAL, FINISH_CALLS_S)


def _abandon_call(number: int, frame: FrameType | None) -> None:
    raise _Stop


def _exit_at_once(request: SystemExit) -> None:
    if isinstance(request.code, str):
        print(request.code, file=sys.stderr)
    _flush_output()
    os._exit(exit_code_of(request))


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
