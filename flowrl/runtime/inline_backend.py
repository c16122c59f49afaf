"""Actors that live in the caller's own process, for breakpoints and tests."""

import os
import threading
from collections.abc import Callable
from typing import Any

from flowrl.errors import WorkerError
from flowrl.runtime.actor import Actor, ActorDied, Backend, Future
from flowrl.runtime.failures import worker_error
from flowrl.runtime.hosting import close_host, exit_code_of


class InlineBackend(Backend):
    """Builds each host at once, and runs each call at once. Nothing is pickled or copied."""

    def start(self, factory: Callable[..., Any], *args: Any, name: str) -> Actor:
        return InlineActor(factory, args, name)


class Finished(Future):
    """The future of a call that was over before it was returned."""

    def __init__(self, value: Any = None, error: WorkerError | None = None) -> None:
        self._value = value
        self.error = error

    def done(self) -> bool:
        return True

    def ready(self) -> bool:
        return True

    def fileno(self) -> int:
        raise ValueError("A finished call has nothing to wait for.")

    def outcome(self) -> Any:
        if self.error is not None:
            raise self.error.with_traceback(None)
        return self._value


class InlineActor(Actor):
    def __init__(self, factory: Callable[..., Any], args: tuple[Any, ...], name: str) -> None:
        self.name = name
        self._lock = threading.RLock()
        self._refusal: WorkerError | None = None
        built = self._run(factory, *args)
        self._refusal = built.error
        self._host = None if built.error else built.outcome()

    @property
    def pid(self) -> int:
        return os.getpid()

    def call(self, function: Callable[..., Any], *args: Any) -> Future:
        with self._lock:
            if self._refusal is not None:
                return Finished(error=self._refusal)
            return self._run(function, self._host, *args)

    def stop(self) -> None:
        host = self._host
        self._end(ActorDied(f"{self.name} was stopped."))
        close_host(host, self.name)

    def kill(self) -> None:
        self._end(ActorDied(f"{self.name} was killed."))

    def _run(self, function: Callable[..., Any], *args: Any) -> Finished:
        try:
            return Finished(function(*args))
        except SystemExit as request:
            code = exit_code_of(request)
            death = ActorDied(f"{self.name} died with exit code {code}.", code)
            death.__cause__ = request
            self._end(death)
            return Finished(error=death)
        except Exception as error:
            return Finished(error=worker_error(error, self.name))

    def _end(self, death: ActorDied) -> None:
        self._host = None
        if not isinstance(self._refusal, ActorDied):
            self._refusal = death
