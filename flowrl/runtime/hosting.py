"""Both ends of a call to another process: serving it on a host, and reading its reply."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

from flowrl.errors import FlowWarning, WorkerError
from flowrl.runtime.actor import Actor, Future
from flowrl.runtime.failures import Failure, worker_error
from flowrl.runtime.serialization import Message, pack, unpack, unsendable

# Libraries read these as they load, so they must be in a host's environment from its start.
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "MKL_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMEXPR_NUM_THREADS",
    ),
    "1",
)
# How long a stopping actor may go on with its calls, and how long it has in all.
FINISH_CALLS_S = 1.0
STOP_S = 3.0
_UNREAD = object()


class SharedPlace(int):
    """Stands in a call's arguments for the value, of this index, that travels beside the call."""


class Server:
    """Builds a host and answers calls to it. Only `SystemExit` escapes."""

    def __init__(self, name: str, construction: Message, *shared: Message) -> None:
        self._name = name
        self._host: Any = None
        self._failure: Message | None = None
        try:
            factory, args = _unpack_call(construction, shared)
            self._host = factory(*args)
        except SystemExit:
            raise
        except BaseException as error:
            self._failure = pack(Failure.of(error, name))

    def answer(self, request: Message, *shared: Message) -> Message:
        """The reply to a call. `shared` holds the values of its `SharedPlace` arguments."""
        if self._failure is not None:
            return self._failure
        try:
            function, args = _unpack_call(request, shared)
            return _pack_result(function(self._host, *args))
        except SystemExit:
            raise
        except BaseException as error:
            return pack(Failure.of(error, self._name))

    def close(self) -> None:
        close_host(self._host, self._name)


class RemoteFuture(Future):
    """A future whose reply comes as a message. It keeps its actor from collection."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._reply: Message | WorkerError | None = None
        self._value: Any = _UNREAD

    def settle(self, reply: Message | WorkerError) -> None:
        if self._reply is None:
            self._reply = reply

    def ready(self) -> bool:
        return self._reply is not None

    def outcome(self) -> Any:
        reply = self._reply
        if reply is None:
            raise RuntimeError(f"{self._actor.name} has not answered this call yet.")
        if isinstance(reply, WorkerError):
            raise copy.copy(reply)  # Many calls share one death, but each has its own traceback.
        if self._value is _UNREAD:
            try:
                self._value = unpack(reply)
            except Exception as error:
                raise worker_error(error, f"Unpickling a reply from {self._actor.name}") from error
        if type(self._value) is Failure:
            raise self._value.to_error()
        return self._value


def close_host(host: Any, name: str) -> None:
    """Call the host's `close`, if it has one. A failure must not keep anything else running."""
    try:
        if callable(close := getattr(host, "close", None)):
            close()
    except Exception as error:
        warnings.warn(f"{name} failed to close: {error!r}", FlowWarning, stacklevel=2)


def exit_code_of(request: SystemExit) -> int:
    """The code that an interpreter would exit with."""
    return request.code if isinstance(request.code, int) else int(request.code is not None)


def _unpack_call(call: Message, shared: Sequence[Message]) -> tuple[Any, Sequence[Any]]:
    function, args = unpack(call)
    if shared:
        args = [unpack(shared[arg]) if type(arg) is SharedPlace else arg for arg in args]
    return function, args


def _pack_result(value: Any) -> Message:
    try:
        return pack(value)
    except Exception as error:
        raise unsendable({"the result": value}, "back", error) from error
