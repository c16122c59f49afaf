"""Holding Ctrl-C back over a step that must not be left half done."""

import _signal  # The `signal` wrappers turn handlers into enums, which costs ten times the call.
import threading
from types import FrameType
from typing import Any

_MAIN_THREAD = threading.main_thread().ident


class uninterrupted:
    """Delays Ctrl-C until the block ends. A second Ctrl-C gets through at once."""

    __slots__ = ("_handler", "_held")

    def __enter__(self) -> None:
        self._held = False
        self._handler: Any = None
        if threading.get_ident() == _MAIN_THREAD:
            handler = _signal.getsignal(_signal.SIGINT)
            is_nested = type(getattr(handler, "__self__", None)) is uninterrupted
            if callable(handler) and not is_nested:
                self._handler = handler
                _signal.signal(_signal.SIGINT, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._held = not self._held
        if not self._held:
            self._handler(number, frame)

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            _signal.signal(_signal.SIGINT, self._handler)
            if self._held:
                self._handler(_signal.SIGINT, None)
