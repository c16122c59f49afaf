"""When a run is over."""

import contextlib
import difflib
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flowrl.errors import ConfigError, FlowWarning, did_you_mean
from flowrl.foreign_names import argument_hint
from flowrl.ops.results import Result
from flowrl.reporting.keys import ABSENT, is_number, look_up, number_at
from flowrl.reporting.loggers import flatten

Stop = Mapping[str, Any] | Callable[[Result], Any] | None

# The parts of a result that gain keys as training goes on.
_GROWING = {"counters", "timers", "custom_metrics", "policy_reward_mean", "branches"}
_TYPO_LIKENESS = 0.9


class StopRule:
    """`stop` is a function of a result, or targets by key of which any one ends the run."""

    def __init__(self, stop: Stop) -> None:
        if not (stop is None or callable(stop) or isinstance(stop, Mapping)):
            raise ConfigError(
                "stop must be a dict, such as {'timesteps_total': 100_000}, or a function of a "
                f"result, not {stop!r}."
            )
        self.function = stop if callable(stop) else None
        given = stop if isinstance(stop, Mapping) else {}
        # An infinite goal is one that is switched off, but a run with no other would never end.
        goals = {key: value for key, value in given.items() if not _is_infinite(value)} or given
        self.targets = {str(key): _target(key, value) for key, value in goals.items()}
        self.check = KeyCheck("stop", self.targets)

    def is_met(self, result: Result) -> bool:
        if self.function:
            return bool(self.function(result))
        return any(value >= target for value, target in self.standing(result).values())

    def standing(self, result: Result) -> dict[str, tuple[float, float]]:
        """The value and the target for each key. A value that is not there yet is NaN."""
        return {key: (number_at(result, key), target) for key, target in self.targets.items()}


class KeyCheck:
    """Refuses each key of the `argument` that results will never have a number for."""

    def __init__(self, argument: str, keys: Iterable[str]) -> None:
        self._argument = argument
        self._unchecked = set(keys)

    def __call__(self, result: Result) -> None:
        for key in sorted(self._unchecked):
            value = look_up(result, key)
            if value is ABSENT:
                self._check_absent(key, result)
            elif is_number(value):
                self._unchecked.remove(key)
            elif value is not None:
                raise ConfigError(
                    f"{self._argument} needs a number, but a result's {key!r} is {value!r:.200}."
                )

    def _check_absent(self, key: str, result: Result) -> None:
        *parents, name = re.split(r"[./]", key)
        root, subject = (*parents, name)[0], f"{self._argument} names {key!r}"
        if root == "evaluation" and root not in result:
            raise ConfigError(f"{subject}, which needs evaluation_interval to be set.")
        if name == "success_rate" and parents in ([], ["evaluation"]):
            # It may yet come, from an env that gives `is_success` only when it is true.
            if (result["evaluation"] if parents else result).get("episodes_total"):
                self._warn(key, "but no episode's last info has had is_success so far.")
            return
        names = [*flatten(result), "success_rate"]
        elsewhere = [known for known in names if known.endswith(f"/{name}")]
        hint = argument_hint(key) or did_you_mean(key, names)
        hint = hint or (f" Did you mean {elsewhere[0]!r}?" if elsewhere else "")
        siblings = look_up(result, "/".join(parents))
        is_settled = siblings is not ABSENT and siblings and not _GROWING.intersection(parents)
        if root not in result or is_settled:
            raise ConfigError(f"{subject}, which results do not have.{hint}")
        if difflib.get_close_matches(key, names, cutoff=_TYPO_LIKENESS):
            self._warn(key, f"which no result has had so far.{hint}")

    def _warn(self, key: str, doubt: str) -> None:
        self._unchecked.remove(key)
        warnings.warn(f"{self._argument} names {key!r}, {doubt}", FlowWarning, stacklevel=8)


def _is_infinite(value: Any) -> bool:
    return is_number(value) and value == math.inf


def _target(key: Any, value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if not isinstance(value, bool) and math.isfinite(target := float(value)):
            return int(target) if target.is_integer() else target
    raise ConfigError(f"stop[{key!r}] must be a finite number, not {value!r}.")
