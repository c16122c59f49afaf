"""The settings of a policy that is already built: schedules, and `configure`."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from flowrl.acting.behavior import Horizon
from flowrl.checkpoint import kinds
from flowrl.checkpoint.inventory import take_inventory
from flowrl.errors import ConfigError
from flowrl.learning.held import is_same
from flowrl.learning.update import Update
from flowrl.learning.weights import copy_of
from flowrl.policies.optimizers import Follower, Trial, changes_between, followers_of, set_option
from flowrl.policies.schedules import CurrentValues
from flowrl.policies.state import PolicyState
from flowrl.runtime.generators import seeded_generators
from flowrl.settings import Settings, as_plain, changed_settings

# Only `make_updates` reads these, so a change that leaves the updates as they were has no effect.
_OF_UPDATES = {"lr", "lr_schedule", "grad_clip", "optimizer_config", "adam_epsilon"}


def with_one_rate(config: Settings, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A new `lr` ends a schedule, and a new schedule replaces `lr`."""
    if "lr" in settings:
        return {"lr_schedule": None, **settings}
    if settings.get("lr_schedule"):
        return {"lr": type(config).model_fields["lr"].default, **settings}
    return settings


class ConfigurablePolicy(PolicyState):
    """It finds out what follows from a setting by calling `make_updates` again, on a copy."""

    _fixed: set[str]  # The settings that were read once, to build something.
    _followers: list[Follower]
    _originals: dict[str, Any]  # What `configure` has replaced.
    _lends_tensors = False

    def make_updates(self) -> Mapping[str, Update]:
        raise NotImplementedError

    def current(self, name: str) -> Tensor:
        """The value of a setting now, as a scalar tensor.

        One that `make_model`, `setup` or `make_updates` asks for is kept up to date.

        Args:
            name: A setting that is a number or a `Schedule`.
        """
        if name not in self._current.tensors:
            raise self._current.not_a_number(name)
        tensor = self._current.tensors[name]
        return tensor if self._lends_tensors else tensor.clone()

    def set_timestep(self, timestep: int) -> None:
        """Move the schedules to `timestep`."""
        current = self._current
        with self.weights_lock:
            current.move_to(timestep)
            for update, group, key, setting, ratio in self._followers:
                set_option(self.updates[update], group, key, ratio * current.values[setting])

    def configure(self, **settings: Any) -> None:
        """Change settings from the next update on.

        Args:
            **settings: The new values. One that cannot change in a live run is a `ConfigError`.
        """
        self.prepare_changes(settings)()

    def prepare_changes(self, settings: Mapping[str, Any]) -> Callable[[], None]:
        """Check all of `settings`, and give what applies them."""
        config, changes = changed_settings(self.config, with_one_rate(self.config, settings))
        if not changes:
            return lambda: None
        for name in changes.keys() & self._fixed:
            raise ConfigError(
                f"{name} cannot change in a live run, as {type(self).__name__} was built with it. "
                f"Build a new one, such as by flowrl.load(directory, {name}=...)."
            )
        with self._at_work():
            before, after = map(self._updates_for, (self.config, config))
            change_updates = changes_between(before.updates, after.updates)
            if not is_same(before.kept, after.kept):
                raise ConfigError(
                    f"{' or '.join(changes)} cannot change in a live run, as make_updates() gave a "
                    "loss that keeps its value. Read the setting inside the loss."
                )
            followers = self._followers_for(config)
        has_effect = change_updates or followers or self._followers or not self.updates
        if not has_effect and changes.keys() <= _OF_UPDATES:
            raise ConfigError(f"make_updates() does not use {' or '.join(changes)}.")

        def apply() -> None:
            with self.lock:
                for name, value in changes.items():
                    self._originals.setdefault(name, self.config[name])
                    vars(self.config)[name] = value
                self.configured = self.configured | {k: as_plain(v) for k, v in changes.items()}
                if change_updates:
                    change_updates(self.updates)
                self._followers = followers
                self._current.read(self.config)
                self.set_timestep(self._current.timestep)
                self.horizon = Horizon(self.config.gamma, self.config.get("n_step", 1))
                self.edits += 1

        return apply

    def _restore_settings(self, configured: Mapping[str, Any]) -> None:
        if configured != self.configured:
            wanted = {"lr_schedule": self.config.lr_schedule} | self._originals | dict(configured)
            self.prepare_changes(wanted)()
            self.configured = dict(configured)

    def _followers_for(self, config: Settings) -> list[Follower]:
        scheduled = CurrentValues(config, self.device).schedules
        return [found for name in scheduled for found in self._followers_of(name, config)]

    def _followers_of(self, name: str, config: Settings) -> list[Follower]:
        return followers_of(name, lambda value: self._updates_for(config, {name: value}))

    def _updates_for(self, config: Settings, values: Mapping[str, float] | None = None) -> Trial:
        """What `make_updates` gives with these settings, and with these current `values`."""
        values, trial = values or {}, copy.copy(self)
        trial.config = config.model_copy(update={k: v for k, v in values.items() if k == "lr"})
        trial.model, trial.rng = copy_of(self.model), np.random.default_rng(0)
        trial._lends_tensors = True
        trial._current = CurrentValues(config, self.device)
        trial._current.move_to(self._current.timestep)
        for name, value in values.items():
            trial._current.set(name, value)
        with seeded_generators(0):
            updates = trial.make_updates()
        live = [trial.config, *trial.model.modules(), *trial._current.tensors.values()]
        live += [update.optimizer for update in updates.values()]
        return Trial(updates, _numbers_in([update.loss for update in updates.values()], live))


def _numbers_in(losses: list[Any], skip: list[Any]) -> list[Any]:
    """Those that they hold, at any depth, but not in the policy or in `skip`."""
    skipped = set(map(id, skip))

    def classify(value: Any) -> str:
        return "skipped" if id(value) in skipped or kinds.is_marked(value) else kinds.kind_of(value)

    found = []
    for entry in take_inventory(dict(enumerate(losses)), classify).values():
        found += [entry.value] if entry.kind in ("tensor", "array") else []
        found += filter(kinds.is_scalar, entry.parts.values())
    return found
