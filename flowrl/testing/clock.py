"""Time that passes only when a test says so."""

from flowrl.errors import require_amount


class ManualClock:
    """A clock that moves only when told to, as in `OncePerTimeInterval(5, clock=ManualClock())`.

    Args:
        now: The first time that a call gives, in seconds.
    """

    def __init__(self, now: float = 0.0) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        """Move the clock on.

        Args:
            seconds: How far.
        """
        self.now += require_amount("seconds", seconds)
