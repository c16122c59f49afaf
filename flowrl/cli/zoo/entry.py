"""One entry of an rl-baselines3-zoo file, and what has been made of it so far."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from flowrl.cli.zoo.python_literals import code_in, read_literal
from flowrl.foreign_names import counterpart
from flowrl.settings import overlay, overlay_path

# Mappings, which the zoo lets a file write as Python in a string.
_SECTIONS = ("policy_kwargs", "replay_buffer_kwargs", "normalize", "env_kwargs")
_WITH_KNOWN_KEYS = _SECTIONS[:3]


def with_flags(written: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """The entry under `--set`, with names such as `policy_kwargs.net_arch`. Null removes one."""
    entry: dict[str, Any] = {}
    for name, value in overlay(_with_sections(written), _with_sections(flags)).items():
        if name in _WITH_KNOWN_KEYS and isinstance(value, dict):
            entry |= {f"{name}.{key}": part for key, part in value.items()}
        elif name == "env_kwargs" and isinstance(value, dict):
            lifted = flags[name] if isinstance(flags.get(name), dict) else {}
            entry[name] = {k: v for k, v in value.items() if lifted.get(k, True) is not None}
        else:
            entry[str(name)] = value
    return {name: value for name, value in entry.items() if value is not None}


def _with_sections(entry: Mapping[str, Any]) -> dict[str, Any]:
    entry = {
        name: read_literal(value) if name in _SECTIONS and isinstance(value, str) else value
        for name, value in entry.items()
    }
    if (normalize := entry.get("normalize")) is False:
        entry["normalize"] = None
    elif normalize is True or normalize == {}:
        entry["normalize"] = {"norm_obs": True, "norm_reward": True}
    return entry


class Entry:
    """Hands out checked values, and collects settings under our paths, notes and refusals."""

    def __init__(self, given: Mapping[str, Any], known: set[str]) -> None:
        self.given, self.known = dict(given), known
        self.asked: set[str] = set()
        self.settings: dict[str, Any] = {}
        self.notes: list[str] = []
        self.refusals: list[str] = []
        for name, value in given.items():
            if code := next(code_in(value), None):
                del self.given[name]
                self.refusals.append(
                    f"{name} has `{' '.join(code.text.split()):.80}`, which is not plain data. "
                    "Nothing is evaluated: write numbers, text, lists, dict(...) and names such "
                    "as nn.ReLU."
                )

    def get(self, name: str, default: Any, kind: Any = Any) -> Any:
        """The value of `name` as a `kind`; or `default`, if it is left out or refused."""
        self.asked.add(name)
        if name not in self.given:
            return default
        try:
            return TypeAdapter(kind).validate_python(self.given[name])
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ").removeprefix("Input ")
            self.refuse(name, f"it {problem}")
            return default

    def put(self, path: str, value: Any) -> None:
        self.settings = overlay_path(self.settings, path, value)

    def put_for(self, name: str, value: Any) -> None:
        """Set the setting that stands for Stable-Baselines3's `name`."""
        ours = counterpart(name.rpartition(".")[2], self.known)
        assert ours is not None, name
        self.put(ours.path, value)

    def copy(self, name: str, default: Any, kind: Any) -> Any:
        """For one that means the same here."""
        self.put_for(name, value := self.get(name, default, kind))
        return value

    def refuse(self, name: str, reason: str, hint: str = "") -> None:
        self.asked.add(name)
        self.refusals.append(f"{self._spelled(name)}: {reason}.{hint}")

    def require(self, name: str, only: Any, reason: str) -> None:
        """For a choice there that is none here."""
        if self.get(name, only) != only:
            self.refuse(name, reason)

    def prefer(self, name: str, ours: Any, difference: str) -> None:
        """The same, where the difference is small."""
        if self.get(name, ours) != ours:
            self.notes.append(f"{self._spelled(name)}: {difference}.")

    def unused(self, reason: str, *names: str) -> None:
        """For those that Stable-Baselines3 would pass over too."""
        for name in names:
            self.prefer(name, None, f"it has no effect {reason}, as in Stable-Baselines3")

    def _spelled(self, name: str) -> str:
        return f"{name}={self.given[name]!r:.80}" if name in self.given else name
