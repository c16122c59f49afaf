"""The actor interface that every backend implements: start, call, wait, stop."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self

from flowrl.errors import WorkerError
from flowrl.runtime.waiting import wait


class ActorDied(WorkerError):
    """An actor's process ended before it answered."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Future(ABC):
    """The reply to one call. It is a `Waitable`."""

    @abstractmethod
    def done(self) -> bool:
        """Take in what has arrived, without blocking, and say whether `result` would return."""

    @abstractmethod
    def ready(self) -> bool:
        """Like `done`, but from what has been taken in already."""

    @abstractmethod
    def fileno(self) -> int:
        """A descriptor that turns readable when `done` has something to take in."""

    @abstractmethod
    def outcome(self) -> Any:
        """The value of a call that is done, or its exception, raised."""

    def deadline(self) -> float:
        return math.inf

    def result(self, timeout: float | None = None) -> Any:
        """Sleep until the call is done, and return its value or raise its exception."""
        end = math.inf if timeout is None else time.monotonic() + timeout
        while not self.done():
            if (left := end - time.monotonic()) <= 0:
                raise TimeoutError(f"No reply within {timeout} s.")
            wait([self], left)
        return self.outcome()


class Actor(ABC):
    """An object, the *host*, that lives elsewhere and serves calls in the order they were made."""

    name: str

    @abstractmethod
    def call(self, function: Callable[..., Any], *args: Any) -> Future:
        """Run `function(host, *args)` there. Never blocks, even on an actor that hangs.

        The arguments are captured before this returns. If the host could not be built, every call
        fails with the reason; if the actor is dead, with `ActorDied`.
        """

    def request_stop(self) -> None:  # noqa: B027
        """Begin to stop, without waiting. `stop` must follow."""

    @abstractmethod
    def stop(self) -> None:
        """End the actor, after its host's `close()` if it has one. Prompt even if it hangs."""

    @abstractmethod
    def kill(self) -> None:
        """End the actor at once. Its unanswered calls fail with `ActorDied`."""

    @property
    @abstractmethod
    def pid(self) -> int | None:
        """The id of the host's process, once known."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def stop_all(actors: Iterable[Actor]) -> None:
    """Stop `actors` side by side, so that many hung ones take no longer than one."""
    actors = list(actors)
    for actor in actors:
        actor.request_stop()
    for actor in actors:
        actor.stop()


class Backend(ABC):
    """A place to run actors."""

    @abstractmethod
    def start(self, factory: Callable[..., Any], *args: Any, name: str) -> Actor:
        """Start an actor whose host is `factory(*args)`. Does not wait for it to be built."""

    def share(self, value: Any) -> Any:
        """A stand-in for `value` that is cheap to pass, as a direct argument, to many calls.

        The called function receives the value, and must not write to it.
        """
        return value
