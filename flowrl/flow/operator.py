"""The base class of operators, and what a plan can find out about any callable."""

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from flowrl.checkpoint.kinds import placeholder
from flowrl.errors import PlanArgumentError
from flowrl.flow.metrics import Metrics
from flowrl.flow.node import Node
from flowrl.flow.references import discovered_uses
from flowrl.flow.resource import Use
from flowrl.flow.seeding import early_seed


class Operator:
    """The base class of operators: callables that have their plan's metrics and a seeded generator.

    Define `__call__(item)`. It returns the item to pass on; for `combine` a list, and for `filter`
    a truth value. There is no `__init__` to call. The attributes are saved with the plan, unless
    the class defines `state_dict` and `load_state_dict`.

    An object that an operator holds may define three hooks, as `Update` does. `offer_seed(seed)` is
    called before the first pull, with a seed of its own from the plan's. `reseed(seed)` is called
    when the plan is reseeded. `notes()` returns lines for `profile` to show under its table.
    """

    applied_with: ClassVar[str | None] = None
    """`"for_each"`, `"filter"` or `"combine"`, to have the other two methods refuse it."""
    driver_only: ClassVar[bool] = False
    """Whether a `ParallelIterator` refuses it, as it changes something that workers lack."""
    branch: str | None = None  # The name of the `Concurrently` branch it is in, if that has one.
    worker: Any = None
    """On a shard, the worker that this copy runs on; on the driver, `None`.

    It is a rollout worker, or for `from_items` and `from_range` an object with the shard's `index`.
    """

    @functools.cached_property
    def metrics(self) -> Metrics:
        """The plan's `counters` and `timers`, which appear in results. Outside a plan, its own."""
        return Metrics()

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """A numpy generator that is seeded from the plan's seed, and saved with the plan.

        Each operator has a random stream of its own, also on each shard, and also if `__init__`
        drew from it.
        """
        seed, self._plan_seed = self._plan_seed, None
        if seed is not None:
            return np.random.default_rng(seed)
        self._early_rng = np.random.default_rng(early_seed())
        return self._early_rng

    _plan_seed: np.random.SeedSequence | None = None
    _early_rng: np.random.Generator | None = None  # Its `rng`, until a plan has seeded that.

    def __call__(self, item: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, item).")

    def uses(self) -> Iterable[Use]:
        """The workers, buffers and queues that it uses. By default, those in its attributes."""
        return discovered_uses(self)

    def check(self, node: Node, plan: Sequence[Node]) -> None:
        """Raise `PlanError` if it cannot work as `node` among the nodes of `plan`."""

    @placeholder
    def state_dict(self) -> dict[str, Any]:
        """The state to save, as plain data. Define it only if the attributes cannot be saved.

        Plain data is `None`, numbers, text, bytes, lists, tuples, sets, deques, dicts, numpy
        arrays, scalars and generators, torch tensors and batches. Anything else is a
        `CheckpointError` that gives the path to it. A `defaultdict` comes back as a `dict`.
        """
        return {}

    @placeholder
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to a saved state.

        Args:
            state: What `state_dict` gave.
        """

    def close(self) -> None:
        """Release what it holds. The plan calls this when it closes."""

    def __repr__(self) -> str:
        return call_text(type(self).__name__, settings_of(self))


class Gate(Operator):
    """A filter that only a change in the plan's metrics can open, so a stall can be told."""

    applied_with = "filter"

    def progress(self) -> Any:
        """The value that must change for it to open."""
        raise NotImplementedError

    def waits_for(self) -> str:
        raise NotImplementedError


def seed_operator(operator: Operator, seed: np.random.SeedSequence) -> None:
    """Give it the plan's stream, unless it has one from an earlier plan, or made its own `rng`."""
    early = vars(operator).pop("_early_rng", None)
    if "rng" not in vars(operator):
        operator._plan_seed = seed
    elif early is not None and early is operator.rng:  # In place, as it may have been passed on.
        early.bit_generator.state = np.random.PCG64(seed).state


def require_operator(function: Any, verb: str) -> None:
    """Refuse, with the fix, what cannot work as the argument of the stream method `verb`."""
    if isinstance(function, type) and issubclass(function, Operator):
        name = function.__name__
        raise PlanArgumentError(f"{verb}({name}) was given the class. Write {verb}({name}(...)).")
    if not callable(function):
        raise PlanArgumentError(f"{verb}() takes a function or an operator, not {function!r}.")
    right_verb = function.applied_with if isinstance(function, Operator) else None
    if right_verb not in (None, verb):
        name = title_of(function)
        raise PlanArgumentError(
            f"{verb}({name}(...)) cannot work. Write {right_verb}({name}(...)) instead."
        )


def title_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name: str = getattr(function, "__name__", type(function).__name__)
    return "lambda" if name == "<lambda>" else name


def settings_of(operator: Any) -> dict[str, Any]:
    """Constructor arguments that it keeps under the same name, if plain and not at the default."""
    if inspect.isroutine(operator) or isinstance(operator, type):
        return {}
    kind = type(operator)  # Its own signature is that of `__new__`, if it has both.
    constructor = kind.__init__ if inspect.isfunction(kind.__init__) else kind
    try:
        parameters = inspect.signature(constructor).parameters
    except ValueError:
        return {}
    values = {name: getattr(operator, name, None) for name in parameters}
    return {
        name: value
        for name, value in values.items()
        if _is_plain(value) and value != parameters[name].default
    }


def call_text(name: str, settings: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in settings.items())})"


def uses_of(function: Any) -> Iterable[Use]:
    return function.uses() if isinstance(function, Operator) else discovered_uses(function)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 8 and all(map(_is_plain, value))
    return isinstance(value, str | int | float)
