"""A search space: for each setting, a list of choices or a range."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from flowrl.descriptions import settings_of
from flowrl.errors import ConfigError, FlowWarning, did_you_mean
from flowrl.settings import Settings, as_data, overlay_path, unknown_setting

_RANGE_KEYS = ("low", "high", "log")
_FORMS = "a list of choices, or a range such as {low: 1e-5, high: 1e-2, log: true}"
_DIGITS = 4


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    is_whole: bool

    def distribution(self, optuna: Any) -> Any:
        kinds = optuna.distributions
        kind = kinds.IntDistribution if self.is_whole else kinds.FloatDistribution
        return kind(self.low, self.high, log=self.log)

    def value(self, drawn: float) -> float:
        """Rounded, as people will read it and type it."""
        if self.is_whole:
            return drawn
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = _DIGITS + max(math.floor(math.log10(narrowness)), 0)
        return min(max(float(f"{drawn:.{digits}g}"), self.low), self.high)

    def extremes(self) -> Sequence[float]:
        return self.low, self.high

    def as_data(self) -> Any:
        return {"low": self.low, "high": self.high, "log": self.log}


@dataclass(frozen=True)
class Choices:
    """What is drawn is a place in the list. Numbers in order are searched as a scale."""

    values: list[Any]

    def distribution(self, optuna: Any) -> Any:
        places = range(len(self.values))
        if all(map(_is_real, self.values)) and self.values == sorted(self.values):
            return optuna.distributions.IntDistribution(0, places[-1])
        return optuna.distributions.CategoricalDistribution(places)

    def value(self, drawn: int) -> Any:
        return self.values[drawn]

    def extremes(self) -> Sequence[Any]:
        return self.values

    def as_data(self) -> Any:
        return as_data(self.values)


Space = dict[str, Range | Choices]


def parse_space(given: Any, config_class: type[Settings], base: Mapping[str, Any]) -> Space:
    """By dotted path. A name or a value that the algorithm could never take is refused."""
    if not (isinstance(given, Mapping) and given):
        raise ConfigError(f"The search space gives each setting {_FORMS}; it is not {given!r:.80}.")
    known = {setting.path: setting for setting in settings_of(config_class)}
    space: Space = {}
    for path, entry in _entries(given):
        if path in space:
            raise ConfigError(f"The search space has {path} twice.")
        if path == "seed":
            raise ConfigError("The seed is no setting to tune. Each trial gets its own.")
        kind = known[path].kind if path in known else _kind_in_open_dict(path, known, config_class)
        space[path] = _dimension(path, entry, kind)
        for value in space[path].extremes():
            _require_valid(path, value, config_class, base)
    return space


def with_values(base: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with a trial's values. An `lr` and an `lr_schedule` replace each other."""
    settings = dict(base)
    for searched, replaced in (("lr", "lr_schedule"), ("lr_schedule", "lr")):
        if searched in values:
            settings.pop(replaced, None)
    for path, value in values.items():
        settings = overlay_path(settings, path, value)
    return settings


def _entries(given: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Sections may be nested, or spelled with dots."""
    for key, entry in given.items():
        is_section = isinstance(entry, Mapping) and any(map(_is_collection, entry.values()))
        if is_section and "grid_search" in entry:
            raise ConfigError(f"For {prefix}{key}, give the list itself, without grid_search.")
        if is_section:
            yield from _entries(entry, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", entry


def _kind_in_open_dict(path: str, known: Mapping[str, Any], config_class: type[Settings]) -> str:
    """Nothing is known of the keys of a dict such as `env_config`."""
    holders = (setting for name, setting in known.items() if path.startswith(f"{name}."))
    if not any(holder.kind.startswith("dict") and not holder.is_section for holder in holders):
        raise ConfigError(f"In the search space: {unknown_setting(config_class, path)}")
    return ""


def _dimension(path: str, entry: Any, kind: str) -> Range | Choices:
    entry = entry.tolist() if isinstance(entry, np.ndarray) else entry
    if isinstance(entry, list | tuple | range) and entry:
        return Choices(list(entry))
    if not (isinstance(entry, Mapping) and entry):
        raise ConfigError(f"In the search space, {path} must be {_FORMS}, not {entry!r:.80}.")
    return _range(path, entry, kind)


def _range(path: str, entry: Any, kind: str) -> Range:
    for key in entry.keys() - _RANGE_KEYS:
        hint = did_you_mean(key, _RANGE_KEYS)
        raise ConfigError(f"The range of {path} takes low, high and log, not {key!r}.{hint}")
    low, high, log = entry.get("low"), entry.get("high"), entry.get("log", False)
    if not (_is_real(low) and _is_real(high) and low < high and isinstance(log, bool)):
        raise ConfigError(
            f"The range of {path} needs two finite numbers, low below high, and log as true or "
            f"false, not {dict(entry)!r:.100}."
        )
    if log and low <= 0:
        raise ConfigError(f"The range of {path} has log: true, so low must be above 0, not {low}.")
    if kind.startswith("int") or (not kind.startswith("float") and type(low + high) is int):
        if low % 1 or high % 1:
            raise ConfigError(f"{path} is a whole number, so its range cannot be {low} to {high}.")
        return Range(int(low), int(high), log, is_whole=True)
    return Range(float(low), float(high), log, is_whole=False)


def _require_valid(path: str, value: Any, config: type[Settings], base: Mapping[str, Any]) -> None:
    """By itself. A value that only clashes with another setting fails in its trial."""
    problem = problem_with(config, with_values(base, {path: value}))
    if problem.startswith((f"{path} should", f"{path} must", f"{path}.")):
        raise ConfigError(f"In the search space: {problem}")


def problem_with(config: type[Settings], settings: Mapping[str, Any]) -> str:
    """Empty if `config` takes those of `settings` that it knows, and all have an effect."""
    try:
        with warnings.catch_warnings(action="error", category=FlowWarning):
            config(**{key: value for key, value in settings.items() if key in config.names()})
    except (ConfigError, FlowWarning) as error:
        return str(error)
    return ""


def _is_collection(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple | range | np.ndarray)


def _is_real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
