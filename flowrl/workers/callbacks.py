"""The hooks through which a user's code sees episodes and results."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from flowrl.checkpoint.attributes import AttributeState
from flowrl.checkpoint.kinds import is_marked
from flowrl.errors import ConfigError, did_you_mean
from flowrl.runtime.seeds import CALLBACK_STREAM, derived_seed
from flowrl.workers.episodes import Episode
from flowrl.workers.global_generators import GlobalGenerators
from flowrl.workers.keywords import with_accepted_keywords

EPISODE_HOOKS = ("on_episode_start", "on_episode_step", "on_episode_end")
HOOKS = (*EPISODE_HOOKS, "on_train_result")


class Callbacks:
    """The base class of hooks into episodes and results, for the setting `callbacks`.

    Override any of them. Each may leave out the arguments that it does not need.

    The episode hooks run on the worker that plays the episode, in evaluation too. Each remote
    worker has its own copy of the callbacks, so changes to their attributes stay there. A
    checkpoint holds the attributes of every copy, and a warning names those that it cannot.
    """

    def on_episode_start(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        """Called after the reset.

        Args:
            episode: The `Episode` in progress.
            env: The env that plays it, which may be a vector env.
            worker: The worker that it runs on.
            env_index: The episode's place among the worker's envs, or in the vector env.
        """

    def on_episode_step(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        """Called after each step.

        Args:
            episode: The `Episode`, whose `last_` fields are of this step.
            env: The env that plays it, which may be a vector env.
            worker: The worker that it runs on.
            env_index: The episode's place among the worker's envs, or in the vector env.
        """

    def on_episode_end(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        """Called after the last step and before the reset, which a vector env may have made.

        Args:
            episode: The `Episode`. Its `custom_metrics` are reported after this call.
            env: The env that played it, which may be a vector env.
            worker: The worker that it ran on.
            env_index: The episode's place among the worker's envs, or in the vector env.
        """

    def on_train_result(self, *, result: dict[str, Any], algorithm: Any) -> None:
        """Called on the driver, before `train()` returns.

        Args:
            result: The result, which the hook may change.
            algorithm: The algorithm that gave it.
        """


class Hooks(dict[str, Callable[..., Any]]):
    """One process's hooks by name, and the state of the object or the closures behind them.

    `on_train_result` has global generators of its own. The episode hooks share their sampler's.
    """

    def __init__(self, callbacks: Any, seed: int | None = None) -> None:
        self._owner = owner = callbacks() if isinstance(callbacks, type) else callbacks
        super().__init__(_hooks_of(owner))
        self._seed = seed
        self._generators = GlobalGenerators(lambda: derived_seed(self._seed, CALLBACK_STREAM))
        self._attributes = AttributeState(owner) if self else None
        self._kind = sorted(self) if isinstance(owner, Mapping) else type(owner).__name__
        if hook := self.get("on_train_result"):
            # It takes no lock: it may save, and so wait for a learner thread that needs the lock.
            self["on_train_result"] = functools.partial(self._generators.call, hook)

    def add(self, callbacks: Callbacks | None) -> None:
        """Have these run too, after the others. Their state is not saved."""
        for name, hook in _hooks_of(callbacks).items():
            self[name] = functools.partial(_call_both, self[name], hook) if name in self else hook

    def reseed(self, seed: int) -> None:
        self._seed = seed
        self._generators.load_state_dict(None)

    def unsaved(self) -> list[str]:
        """What `state_dict` leaves out, as phrases for a warning."""
        names = self._attributes.unsaved() if self._attributes else []
        # A hook may keep the algorithm or the worker, which it is given again at each call.
        names = [name for name in names if not is_marked(getattr(self._owner, name, None))]
        return [f"what the callbacks hold in {', '.join(names)}"] if names else []

    def state_dict(self) -> dict[str, Any] | None:
        if self._attributes is None:
            return None
        return {
            "kind": self._kind,
            "attributes": self._attributes.state_dict(),
            "seed": self._seed,
            "generators": self._generators.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """Other callbacks than the saved ones stay as they are."""
        if self._attributes and state and state["kind"] == self._kind:
            self._attributes.load_state_dict(state["attributes"])
            self._seed = state["seed"]
            self._generators.load_state_dict(state["generators"])


def _call_both(first: Callable[..., Any], second: Callable[..., Any], **arguments: Any) -> None:
    first(**arguments)
    second(**arguments)


def _hooks_of(owner: Any) -> dict[str, Callable[..., Any]]:
    """The hooks that an object or a dict of functions really defines, by name."""
    if owner is None or owner == {}:
        return {}
    if isinstance(owner, Mapping):
        found = dict(owner)
    else:
        found = {
            name: getattr(owner, name)
            for name in dir(owner)
            if name.startswith("on_") and callable(getattr(owner, name))
        }
    for name in found.keys() - HOOKS:
        raise ConfigError(
            f"There is no callback {name!r}, only {HOOKS}.{did_you_mean(name, HOOKS)}"
        )
    for name, hook in found.items():
        if not callable(hook):
            raise ConfigError(f"The callback {name} must be a function, not {hook!r}.")
    if not found:
        raise ConfigError(f"callbacks must define some of {HOOKS}, but {owner!r} has none.")
    return {
        name: with_accepted_keywords(hook)
        for name, hook in found.items()
        if getattr(hook, "__func__", None) is not getattr(Callbacks, name)
    }


def episode_callbacks(callbacks: Any) -> Any:
    """The part of `callbacks` that remote workers need. The rest may be unfit to travel."""
    if isinstance(callbacks, Mapping):
        return {name: hook for name, hook in callbacks.items() if name in EPISODE_HOOKS}
    owner = callbacks() if isinstance(callbacks, type) else callbacks
    return callbacks if _hooks_of(owner).keys() & EPISODE_HOOKS else None
