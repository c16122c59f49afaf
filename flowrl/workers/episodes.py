"""Episodes: as callbacks see them while they run, and as results count them afterwards."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowrl.errors import ConfigError, DataError, did_you_mean

EPISODE_HOOKS = ("on_episode_start", "on_episode_step", "on_episode_end")
HOOKS = (*EPISODE_HOOKS, "on_train_result")


class EpisodeStats(NamedTuple):
    """A finished episode."""

    reward: float
    length: int
    env_index: int
    env_version: int  # How many times env parameters had been set when it began.
    policy_rewards: dict[str, list[float]]  # Each agent's return, in a multi-agent env.
    custom_metrics: dict[str, float]


@dataclass
class Episode:
    """An episode in progress. In a multi-agent env the `last_` fields are dicts by agent."""

    episode_id: int
    env_index: int
    length: int = 0
    total_reward: float = 0.0
    custom_metrics: dict[str, float] = field(default_factory=dict)  # These reach the results.
    user_data: dict[str, Any] = field(default_factory=dict)  # Scratch space for callbacks.
    last_obs: Any = None
    last_action: Any = None
    last_reward: Any = None
    last_info: Any = None

    def numeric_metrics(self) -> dict[str, float]:
        metrics = {}
        for name, value in self.custom_metrics.items():
            try:
                metrics[name] = float(value)
            except (TypeError, ValueError):
                raise DataError(
                    f"custom_metrics[{name!r}] must be a number, not {value!r:.80}. "
                    "Keep anything else in episode.user_data."
                ) from None
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("last_")}


class Callbacks:
    """Override any of these. Each may leave out the arguments that it does not need.

    The episode hooks run on the worker that plays the episode. Where a vector env plays it, `env`
    is that vector env, and `env_index` the episode's place in it.
    """

    def on_episode_start(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        """After the reset."""

    def on_episode_step(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        """After each step."""

    def on_episode_end(self, *, episode: Episode, env: Any, worker: Any, env_index: int) -> None:
        """After the last step and before the reset, which a vector env may have made already."""

    def on_train_result(self, *, result: dict[str, Any], algorithm: Any) -> None:
        """On the driver, before `train()` returns `result`, which it may change."""


def hooks_of(callbacks: Any) -> dict[str, Callable[..., Any]]:
    """The hooks that a class, an object or a dict of functions really defines, by name."""
    if callbacks is None or callbacks == {}:
        return {}
    if isinstance(callbacks, Mapping):
        found = dict(callbacks)
    else:
        owner = callbacks() if isinstance(callbacks, type) else callbacks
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
        raise ConfigError(f"callbacks must define some of {HOOKS}, but {callbacks!r} has none.")
    return {
        name: accommodating(hook)
        for name, hook in found.items()
        if getattr(hook, "__func__", None) is not getattr(Callbacks, name)
    }


def episode_callbacks(callbacks: Any) -> Any:
    """The part of `callbacks` that remote workers need. The rest may be unfit to travel."""
    if isinstance(callbacks, Mapping):
        return {name: hook for name, hook in callbacks.items() if name in EPISODE_HOOKS}
    return callbacks if hooks_of(callbacks).keys() & EPISODE_HOOKS else None


def accommodating(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, to be called with keywords, of which it gets those that it asks for.

    A required parameter of another name gets the next keyword in order, or None.
    """
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A built-in, such as `str`.
        return lambda **offered: function(next(iter(offered.values())))
    if [p.kind for p in parameters] == [inspect.Parameter.VAR_POSITIONAL]:
        return lambda **offered: function(*offered.values())
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]

    def call(**offered: Any) -> Any:
        asked = {p.name: offered.pop(p.name) for p in named if p.name in offered}
        args, keywords = [], {}
        for p in named:
            if p.name not in asked and p.default is p.empty:
                takes_next = offered and p.kind is not p.KEYWORD_ONLY
                asked[p.name] = offered.pop(next(iter(offered))) if takes_next else None
            if p.kind is p.POSITIONAL_ONLY:
                args.append(asked.get(p.name, p.default))
            elif p.name in asked:
                keywords[p.name] = asked[p.name]
        return function(*args, **keywords, **(offered if takes_any else {}))

    return call
