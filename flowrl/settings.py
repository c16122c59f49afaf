"""Typed, frozen settings, whose mistakes are reported in the user's own words."""

import contextlib
import json
import math
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from flowrl.descriptions import WithSettings
from flowrl.errors import ConfigError, FlowWarning, did_you_mean
from flowrl.foreign_names import setting_hint


def as_number(value: Any) -> Any:
    """Numbers may come as numpy's, or as text such as `1e5`, which YAML leaves unparsed."""
    if isinstance(value, bool | np.bool_):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for parse in (int, float):
            with contextlib.suppress(ValueError):
                return parse(value)
    return value.item() if isinstance(value, np.generic) else value


_AS_NUMBER = BeforeValidator(as_number)

Count = Annotated[int, Field(ge=1), _AS_NUMBER]
"""The type of a setting that is an integer of at least 1."""
Whole = Annotated[int, Field(ge=0), _AS_NUMBER]
"""The type of a setting that is an integer of at least 0."""
Real = Annotated[float, Field(allow_inf_nan=False), _AS_NUMBER]
"""The type of a setting that is any finite number."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _AS_NUMBER]
"""The type of a setting that is a finite number above 0."""
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), _AS_NUMBER]
"""The type of a setting that is a finite number of at least 0."""
Fraction = Annotated[float, Field(ge=0, le=1), _AS_NUMBER]
"""The type of a setting that is a number from 0 to 1."""


# By the id of the settings whose reads are being noted: where to, and under which prefix.
_NOTED: dict[int, tuple[tuple[set[str], str], ...]] = {}


class Settings(BaseModel):
    """The base of every `Config`: typed, checked and frozen settings.

    Read one as `config.lr` or `config["lr"]`. A docstring under a field describes it to `help()`.

    Args:
        **values: The settings. An unknown name or a bad value is a `ConfigError`.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        arbitrary_types_allowed=True,
        defer_build=True,
        protected_namespaces=(),
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            problems = dict.fromkeys(_explain(type(self), found) for found in error.errors())
            raise ConfigError(" ".join(problems)) from None

    # Tells pydantic to validate nested settings itself, so that a problem keeps its full path.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def __getattribute__(self, name: str) -> Any:
        if _NOTED:
            for names, prefix in _NOTED.get(id(self), ()):
                names.add(prefix + name)
        return object.__getattribute__(self, name)

    @model_validator(mode="before")
    @classmethod
    def _none_is_no_entries(cls, values: Any) -> Any:
        """`env_config=None` means `{}`, as does a YAML key with nothing under it."""
        if not isinstance(values, dict):
            return values
        empty = (name for name, field in cls.model_fields.items() if field.default == {})
        return values | {name: {} for name in empty if values.get(name, {}) is None}

    @classmethod
    def parse(cls, values: "Mapping[str, Any] | Settings | None") -> Self:
        """From a dict, all of whose keys must be known; or the known part of other settings."""
        if isinstance(values, cls):
            return values
        if isinstance(values, Settings):
            values = {key: as_plain(values[key]) for key in cls.names() if key in values}
        if not isinstance(values, Mapping | None):
            raise ConfigError(f"Settings must be given as a dict, not as {values!r}.")
        return cls(**{str(key): value for key, value in (values or {}).items()})

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.model_fields)

    def to_dict(self) -> dict[str, Any]:
        """Every setting, with nested settings as dicts."""
        return {key: as_plain(value) for key, value in self.items()}

    def to_json(self) -> str:
        """Every setting as strict JSON. Code is named as `module:Name`, as an experiment file
        names it, and any other object by its `repr`.
        """
        return json.dumps(as_data(self), indent=2)

    def unused_without(self, switch: str, needed: str, *names: str) -> None:
        """For validators: `names` have no effect as `switch` stands; they need it to be `needed`.

        Changing one is an error if the switch was left out, as it was probably forgotten. If it
        was turned off on purpose, say over a preset, that earns only a warning.
        """
        for name in names:
            if self[name] != type(self).model_fields[name].default:
                message = f"{name}={self[name]!r} has no effect unless {switch} is {needed}."
                if switch not in self.model_fields_set:
                    raise ValueError(message)
                warnings.warn(message, FlowWarning, stacklevel=2)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"There is no setting {name!r}.{_nearest(type(self), str(name))}")
        return getattr(self, name)

    if not TYPE_CHECKING:  # Or any name would pass a type check.

        def __getattr__(self, name: str) -> Any:
            if name.startswith(("_", "model_")) or hasattr(type(self), name):
                return super().__getattr__(name)
            raise AttributeError(f"There is no setting {name!r}.{_nearest(type(self), name)}")

    def __contains__(self, name: object) -> bool:
        return name in type(self).model_fields

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name) if name in self else default

    def keys(self) -> list[str]:
        return self.names()

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((name, getattr(self, name)) for name in self.names())


def as_plain(value: Any) -> Any:
    return value.to_dict() if isinstance(value, Settings) else value


def as_data(value: Any, finite: bool = True) -> Any:
    """`value` in JSON's types alone. If it must be `finite`, infinities and NaN become text."""
    if isinstance(value := as_plain(value), np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) or not finite else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {_as_key(key): as_data(item, finite) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [as_data(item, finite) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', None)}:{value.__qualname__}"
    return re.sub(r" at 0x\w+", "", repr(value))  # An address differs from run to run.


def _as_key(key: Any) -> int | str:
    return key if type(key) is int else str(as_data(key))


@contextlib.contextmanager
def reads_of(settings: Settings, names: set[str], prefix: str = "") -> Iterator[None]:
    """Add to `names` each of `settings` that is read meanwhile, nested ones as `model.use_lstm`."""
    with contextlib.ExitStack() as stack:
        for name, value in vars(settings).items():
            if isinstance(value, Settings):
                stack.enter_context(reads_of(value, names, f"{prefix}{name}."))
        earlier = _NOTED.get(id(settings), ())
        _NOTED[id(settings)] = (*earlier, (names, prefix))
        try:
            yield
        finally:
            if earlier:
                _NOTED[id(settings)] = earlier
            else:
                del _NOTED[id(settings)]


def changes_from_defaults(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and value of each setting that is not at its default."""
    for name, field in type(settings).model_fields.items():
        if isinstance(value := vars(settings)[name], Settings):
            yield from changes_from_defaults(value, f"{prefix}{name}.")
        elif not is_equal(value, field.get_default(call_default_factory=True)):
            yield prefix + name, value


def changed_settings(settings: Settings, values: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """New settings with `values` laid over these, and those of them that differ."""
    now = {name: as_plain(value) for name, value in vars(settings).items()}
    changed = type(settings).parse(overlay(now, values))
    return changed, {
        name: value for name, value in changed.items() if not is_equal(value, now[name])
    }


def adopt_config(cls: Any) -> None:
    """For `__init_subclass__`: a nested class `Config` and `config_class` name the same, and
    `help()` lists its settings.
    """
    own = vars(cls).get("Config") or vars(cls).get("config_class")
    if own is not None:
        if not (isinstance(own, type) and issubclass(own, Settings)):
            base = next(base for base in cls.__mro__[1:] if hasattr(base, "Config")).__name__
            raise ConfigError(f"Write {cls.__name__}'s settings as `class Config({base}.Config)`.")
        cls.Config = cls.config_class = own
    describe_settings(cls)


def describe_settings(cls: Any, config: type[Settings] | None = None) -> None:
    """Have `help(cls)` list the settings of `config`, by default those of `cls.Config`."""
    cls.__doc__ = WithSettings.of(vars(cls).get("__doc__"), config)


def overlay_path(base: Mapping[str, Any], path: str, value: Any) -> dict[str, Any]:
    """`base` with the setting at a dotted `path` set to `value`."""
    for name in reversed(path.split(".")):
        value = {name: value}
    return overlay(base, value)


def is_equal(first: Any, second: Any) -> bool:
    """`==` for the values of settings, which may hold arrays."""
    try:
        return first is second or bool(as_plain(first) == as_plain(second))
    except (ValueError, RuntimeError):
        return False


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it. Nested dicts are merged, not replaced."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = overlay(merged[key], value) if nested else value
    return merged


def _explain(root: type[Settings], problem: Mapping[str, Any]) -> str:
    path = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return unknown_setting(root, path)
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "model_type":
        message = "should be a dict"
    if not path or message.endswith((".", "?")):  # A whole sentence, from one of our own checks.
        return message
    return f"{path} {message[0].lower()}{message[1:]}, not {problem['input']!r:.80}."


def unknown_setting(root: type[Settings], path: str) -> str:
    return f"Unknown setting {path!r}.{_nearest(root, path)}"


def _nearest(root: type[Settings], path: str) -> str:
    """Ours for another library's name, the same name at another depth, or the nearest sibling."""
    parent, _, name = path.rpartition(".")
    paths = list(setting_paths(root))
    if hint := setting_hint(path, paths):
        return hint
    siblings = [known.rpartition(".")[2] for known in paths if known.rpartition(".")[0] == parent]
    elsewhere = [known for known in paths if known.rpartition(".")[2] == name]
    if elsewhere and elsewhere[0] != path:
        return f" Did you mean {elsewhere[0]!r}?"
    return did_you_mean(name, siblings)


def setting_paths(settings: type[Settings]) -> Iterator[str]:
    for name, field in settings.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                yield from (f"{name}.{inner}" for inner in setting_paths(kind))
