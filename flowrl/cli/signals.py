"""What Ctrl-C and SIGTERM do to a run on the command line."""

import os
import signal
import sys
import threading
from types import FrameType
from typing import Any, Self

_SHOW_CURSOR = b"\x1b[?25h"


class StopSignals:
    """Turns the first Ctrl-C or SIGTERM into `KeyboardInterrupt`. A second Ctrl-C exits at once."""

    def __init__(self) -> None:
        self._number = signal.SIGINT
        self._stopping = False
        self._previous: dict[int, Any] = {}

    @property
    def exit_status(self) -> int:
        return 128 + self._number

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            handlers = {signal.SIGINT: self._interrupt, signal.SIGTERM: self._terminate}
            self._previous = {n: signal.signal(n, handler) for n, handler in handlers.items()}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _terminate(self, number: int, frame: FrameType | None) -> None:
        """Goes the way of Ctrl-C, which an update holds back. Supervisors may send several."""
        if not self._stopping and self._number != signal.SIGTERM:
            self._number = signal.SIGTERM
            signal.raise_signal(signal.SIGINT)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        # While an update has its own handler in place, only a second Ctrl-C gets this far.
        is_mid_update = signal.getsignal(signal.SIGINT) != self._interrupt
        if self._stopping or is_mid_update:
            if sys.stdout.isatty():
                os.write(sys.stdout.fileno(), _SHOW_CURSOR + b"\n")
            os._exit(128 + signal.SIGINT)  # Workers die with their driver.
        self._stopping = True
        raise KeyboardInterrupt
