"""What the info of an episode's last step adds to results: `is_success`, and `info_metrics`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from flowrl.envs.group import EnvGroup, Step
from flowrl.errors import ConfigError, DataError, did_you_mean

SUCCESS_KEY = "is_success"

InfoValues = dict[str, float]  # By key, those that an info has.


class InfoMetrics:
    """Reads `is_success` and `names` from last infos."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.keys = tuple(dict.fromkeys([SUCCESS_KEY, *names]))
        self._unseen = dict.fromkeys(names, "")  # With its warning, once that has been worded.
        self._other_keys: set[str] = set()
        self._odd_success: list[str] = []

    def read(self, info: Any) -> InfoValues:
        if not (info and isinstance(info, Mapping)):
            return {}
        if not all(self._unseen.values()):
            self._other_keys.update(map(str, info))
        values = {}
        for key in self.keys:
            if (value := info.get(key)) is None:
                continue
            self._unseen.pop(key, None)
            if (number := _as_number(value)) is None:
                self._refuse(key, value)
            elif not math.isnan(number):
                values[key] = number
        return values

    def named(self, values: InfoValues) -> InfoValues:
        return {name: values[name] for name in self.names if name in values}

    def _refuse(self, key: str, value: Any) -> None:
        if key in self.names:
            raise DataError(
                f"info[{key!r}] is {value!r:.100} at an episode's last step, but a value for "
                "info_metrics must be one number or bool."
            )
        self._odd_success = [  # Nobody asked for it, so it must not end the run.
            f"info[{key!r}] is of type {type(value).__name__}, and not one bool or number, so it "
            "does not count as a success."
        ]

    def warnings(self) -> list[str]:
        """What there is to say, now that an episode has ended."""
        for name, message in self._unseen.items():
            self._unseen[name] = message or (
                f"info_metrics has {name!r}, but no episode's last info has had that key so far, "
                f"so it is not reported.{did_you_mean(name, self._other_keys - {name})}"
            )
        return [*self._unseen.values(), *self._odd_success]


class LastInfoReader:
    """Reads the last infos of single-agent envs; ahead of the reset, where the group makes that,
    since an env may write to its info's arrays again.
    """

    def __init__(self, envs: EnvGroup, metrics: InfoMetrics) -> None:
        self._envs, self._metrics = envs, metrics
        self._early: dict[int, InfoValues] = {}
        self._is_lost = not envs.keeps_last_info()
        if self._is_lost and metrics.names:
            raise ConfigError(
                "info_metrics cannot be read from ale-py's vector env, which resets a game before "
                "it gives the last info. Give an Atari id with env_wrappers, which runs plain envs."
            )
        if not envs.is_made_of_tensors:
            envs.before_reset.append(self._read_early)

    def take(self, infos: Any, slot: int) -> InfoValues:
        """From the `infos` of the step that ended a slot's episode."""
        return self._early.pop(slot) if slot in self._early else self._read(infos, slot)

    def clear(self) -> None:
        self._early.clear()

    def _read_early(self, step: Step, slot: int) -> None:
        self._early[slot] = self._read(step.infos, slot)

    def _read(self, infos: Any, slot: int) -> InfoValues:
        if self._is_lost or not infos:
            return {}
        return self._metrics.read(self._envs.info_with(infos, slot, self._metrics.keys))


def mean_over_agents(by_agent: Iterable[InfoValues]) -> InfoValues:
    """For each key, over the agents that have it."""
    lists: dict[str, list[float]] = {}
    for values in by_agent:
        for key, value in values.items():
            lists.setdefault(key, []).append(value)
    return {key: sum(values) / len(values) for key, values in lists.items()}


def _as_number(value: Any) -> float | None:
    try:
        value = value.item() if hasattr(value, "item") else value
    except (ValueError, RuntimeError):  # An array or a tensor of another size than 1.
        return None
    return float(value) if isinstance(value, Real) else None
