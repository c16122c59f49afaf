"""Time that passes only when a test says so."""

from flowrl.errors import require_amount


class ManualClock:
    """Stands in for `time.monotonic`, as in `OncePerTimeInterval(5, clock=ManualClock())`."""

    def __init__(self, now: float = 0.0) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        self.now += require_amount("seconds", seconds)
