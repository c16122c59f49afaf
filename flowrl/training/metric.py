"""The number by which results, checkpoints, seeds and trials are ranked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from flowrl.errors import ConfigError
from flowrl.reporting.keys import EVALUATION_RETURN, TRAINING_RETURN, has_no_success, number_at

Mode = Literal["max", "min"]


@dataclass(frozen=True)
class Metric:
    """A key of a result, and whether more or less of it is better."""

    key: str
    mode: Mode = "max"

    def __post_init__(self) -> None:
        if not (isinstance(self.key, str) and self.key):
            raise ConfigError(
                f"metric is a result's key, such as 'success_rate', not {self.key!r}."
            )
        if self.mode not in ("max", "min"):
            raise ConfigError(f"mode must be 'max' or 'min', not {self.mode!r}.")

    @classmethod
    def or_return(cls, key: str | None, mode: Mode | None, evaluates: bool) -> Self:
        """With no `key`, the return: that of evaluations, if there are any."""
        default = EVALUATION_RETURN if evaluates else TRAINING_RETURN
        return cls(default if key is None else key, "max" if mode is None else mode)

    @property
    def needs_evaluation(self) -> bool:
        return self.key.startswith(("evaluation/", "evaluation."))

    def value(self, result: Mapping[str, Any]) -> float:
        """NaN if `result` has none."""
        return 0.0 if has_no_success(result, self.key) else number_at(result, self.key)

    def merit(self, value: float | None) -> float:
        """Higher is better, and a value that is missing or not finite is the worst."""
        if value is None or not math.isfinite(value):
            return -math.inf
        return value if self.mode == "max" else -value

    def merit_of(self, result: Mapping[str, Any]) -> float:
        return self.merit(self.value(result))


class Plateau:
    """The best merit so far, and how many results with the metric have come since."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.best = -math.inf
        self.length = 0

    def add(self, result: Mapping[str, Any]) -> None:
        if (merit := self.metric.merit_of(result)) > self.best:
            self.best, self.length = merit, 0
        elif merit > -math.inf:
            self.length += 1
