"""The lines that show how a batch of runs is going."""

import math
import time
from collections.abc import Mapping
from typing import Any

from flowrl.experiments.jobs import ERROR_FILE
from flowrl.experiments.pool import Event
from flowrl.reporting.keys import number_at
from flowrl.training.metric import Metric

_SECONDS_BETWEEN_UPDATES = 10.0


def figure(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.5g}"


def spelled(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={str(value).replace(', ', ',')}" for key, value in settings.items())


class Lines:
    """Prints what it is told, and when that has been nothing for a while, the runs under way."""

    def __init__(self, metric: Metric, is_shown: bool) -> None:
        self._metric = metric
        self._is_shown = is_shown
        self._said_at = time.monotonic()
        self._under_way: dict[str, tuple[float, float]] = {}

    def say(self, line: str) -> None:
        self._said_at = time.monotonic()
        if self._is_shown:
            print(line, flush=True)

    def follow(self, name: str, event: Event) -> None:
        value = self._metric.value(event.result)
        if math.isnan(value) and name in self._under_way:  # As between evaluations.
            value = self._under_way[name][1]
        self._under_way[name] = number_at(event.result, "timesteps_total"), value
        if not event.is_over and time.monotonic() - self._said_at >= _SECONDS_BETWEEN_UPDATES:
            self.say("  " + "; ".join(f"{n}: {self._standing(n)}" for n in self._under_way))

    def end(self, name: str, event: Event, outcome: str = "done", remark: str = "") -> None:
        text = f"failed: {event.cause}" if event.error else f"{outcome}: {self._standing(name)}"
        del self._under_way[name]
        if (event.job.out / ERROR_FILE).exists():
            remark += f"\n    See {event.job.out / ERROR_FILE}"
        self.say(f"{name} {text}{remark}")

    def _standing(self, name: str) -> str:
        steps, value = self._under_way[name]
        return f"{figure(value)} at {steps:,.0f} steps"
