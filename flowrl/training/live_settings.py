"""The settings of an algorithm that is already built."""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from flowrl.checkpoint.codec import is_storable
from flowrl.errors import ConfigError, FlowWarning
from flowrl.flow.gather import Gather
from flowrl.flow.node import Node, all_nodes
from flowrl.flow.references import Reach
from flowrl.policies.configuring import with_one_rate
from flowrl.policies.policy import Policy
from flowrl.settings import (
    Settings,
    as_plain,
    changed_settings,
    changes_from_defaults,
    is_equal,
    reads_of,
)
from flowrl.training.rllib_names import translate
from flowrl.workers.config import WorkerConfig
from flowrl.workers.evaluation import check_overrides
from flowrl.workers.worker_set import WorkerSet

_BUILT_IN = ("train_batch_size", "policies", "store_buffer_in_checkpoints", "n_step")


class LiveSettings:
    """Changes `config` in place, so that whoever holds it and reads it again sees the change."""

    def __init__(self, config: Settings, workers: WorkerSet, usual: type[Policy] | None) -> None:
        self._usual = usual
        self.configured: dict[str, Any] = {}
        self._config = config
        self._workers = workers
        self._originals: dict[str, Any] = {}
        self._read: set[str] = set()
        self._copied: set[str] = set()

    def building(self) -> AbstractContextManager[None]:
        """What is read meanwhile is taken to be built in."""
        return reads_of(self._config, self._read)

    def fix_for_workers(self, plan: Node) -> None:
        """A step that runs on the workers has a copy of the settings, which no change reaches."""
        steps = [node.steps for node in all_nodes(plan) if isinstance(node, Gather)]
        reach = Reach([argument for each in steps for step in each for argument in step[1]])
        if id(self._config) in reach.values:
            self._copied = reach.names() | reach.texts()

    def warn_of_unused(self) -> None:
        changes = changes_from_defaults(self._config)
        unused = [f"{k}={v!r}" for k, v in changes if k.partition(".")[0] in self._unused()]
        if unused:
            classes = {type(policy).__name__: None for policy in self._workers.policies.values()}
            message = (
                f"{', '.join(unused)} has no effect, as {', '.join(classes)} lacks that setting."
            )
            warnings.warn(message, FlowWarning, stacklevel=4)
        if self._config.get("hindsight") is not None and "hindsight" not in self._read:
            message = "hindsight has no effect, as the plan does not store by config.storer()."
            warnings.warn(message, FlowWarning, stacklevel=4)

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Nothing changes unless all of `settings` can."""
        config, policies = self._config, self._workers.policies.values()
        settings = translate(settings, type(config))
        of_policies = {name for name in settings for policy in policies if name in policy.config}
        own = {k: v for k, v in settings.items() if k in config or k not in of_policies}
        _, changes = changed_settings(config, with_one_rate(config, own) if "lr" in config else own)
        fixed = {*self._read, *self._copied, *WorkerConfig.names(), *_BUILT_IN}
        for name in changes.keys() & fixed:
            raise ConfigError(
                f"{name} cannot change in a live run, as the workers or the plan were built with "
                f"it. Build a new one, such as by flowrl.load(directory, {name}=...)."
            )
        for name in changes.keys() & self._unused():
            raise ConfigError(f"{name} would have no effect, as no policy has that setting.")
        if not is_storable(stored := {name: as_plain(value) for name, value in changes.items()}):
            raise ConfigError(f"configure takes plain data, which a checkpoint can hold: {stored}.")
        if "evaluation_config" in changes:
            check_overrides(self._workers, changes["evaluation_config"])
        commits = [
            policy.prepare_changes({k: v for k, v in settings.items() if k in policy.config})
            for policy in policies
        ]
        for commit in commits:
            commit()
        self._apply(changes)
        self.configured = self.configured | stored

    def restore(self, configured: Mapping[str, Any]) -> None:
        """Go back to a checkpoint's. The policies have their own."""
        if not is_equal(configured, self.configured):
            wanted = {
                k: v for k, v in (self._originals | dict(configured)).items() if k in self._config
            }
            self._apply(changed_settings(self._config, wanted)[1])
            self.configured = dict(configured)

    def _apply(self, changes: Mapping[str, Any]) -> None:
        for name, value in changes.items():
            self._originals.setdefault(name, self._config[name])
            vars(self._config)[name] = value

    def _unused(self) -> set[str]:
        """The settings of the algorithm's usual policy that those in its place lack."""
        had = {name for policy in self._workers.policies.values() for name in policy.config.names()}
        return set(self._usual.config_class.names() if self._usual else ()) - had - self._read
