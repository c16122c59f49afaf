"""The step that runs a user's iterator-to-iterator function."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flowrl.errors import PlanError
from flowrl.flow.calls import Call
from flowrl.flow.node import Absorber, Node, walk
from flowrl.flow.signals import AGAIN, DONE, Signal

_NEEDS_INPUT = object()


class Transform(Call, Absorber):
    """A generator cannot be left in the middle of reading its input. So where the input may have
    to wait, the generator gets a thread, which runs only while the plan's own thread stands still.
    """

    verb = "transform"

    def __init__(self, source: Node, function: Callable[[Iterator[Any]], Iterable[Any]]) -> None:
        super().__init__(source, function)
        self._threaded = any(node.can_wait for node in walk(source))
        self._outputs: Iterator[Any] | None = None
        self._coroutine: _Coroutine | None = None
        self._failure: BaseException | None = None

    def pull(self) -> Any:
        if self._failure is not None:
            raise PlanError(
                f"{self}, cannot go on after its earlier {self._failure!r}."
            ) from self._failure
        return self._pull_threaded() if self._threaded else self._pull_directly()

    def _pull_directly(self) -> Any:
        try:
            if self._outputs is None:
                self._outputs = iter(self.call(_until_done(self.source.pull)))
            return next(self._outputs, DONE)
        except BaseException as error:
            raise self._fail(error)  # noqa: B904

    def _pull_threaded(self) -> Any:
        coroutine = self._coroutine = self._coroutine or _Coroutine(self.call)
        while (output := coroutine.advance()) is _NEEDS_INPUT:
            item = self.source.pull()
            if type(item) is Signal and item is not DONE:
                return self.relay(item)
            coroutine.feed(item)
            if self.absorb():
                return AGAIN
        self.absorbed = 0
        if coroutine.error is not None:
            raise self._fail(coroutine.error)
        return output

    def _fail(self, error: BaseException) -> BaseException:
        self._failure = error
        return self.blame(error) if isinstance(error, Exception) else error

    def unsaved(self) -> str | None:
        return "the position and local variables of its generator"

    def release(self) -> None:
        super().release()
        if self._coroutine is not None:
            self._coroutine.stop()


class _Coroutine:
    """Runs `function(inputs)` on a thread, one step at a time."""

    def __init__(self, function: Callable[[Iterator[Any]], Iterable[Any]]) -> None:
        self.error: BaseException | None = None
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._last: Any = None
        self._running = True
        self._stopping = False
        self._thread = threading.Thread(
            target=self._run, args=(function,), name="flowrl-transform", daemon=True
        )
        self._thread.start()

    def advance(self) -> Any:
        """The next output, `DONE`, or `_NEEDS_INPUT` until `feed` is called."""
        if not self._running and self._last is not _NEEDS_INPUT and self._last is not DONE:
            self.feed(None)
        if self._running:
            self._last = self._outbox.get()
            self._running = False
        return self._last

    def feed(self, item: Any) -> None:
        self._running = True
        self._inbox.put(item)

    def stop(self) -> None:
        self._stopping = True
        self._inbox.put(None)
        self._thread.join(timeout=1)

    def _run(self, function: Callable[[Iterator[Any]], Iterable[Any]]) -> None:
        try:
            for output in function(_until_done(lambda: self._hand_over(_NEEDS_INPUT))):
                self._hand_over(output)
        except BaseException as error:
            self.error = error
        self._outbox.put(DONE)

    def _hand_over(self, message: Any) -> Any:
        self._outbox.put(message)
        answer = self._inbox.get()
        if self._stopping:
            raise GeneratorExit
        return answer


def _until_done(pull: Callable[[], Any]) -> Iterator[Any]:
    while (item := pull()) is not DONE:
        yield item
