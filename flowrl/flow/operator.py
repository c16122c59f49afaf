"""The base class of operators, and what a plan can find out about any callable."""

import contextlib
import functools
import inspect
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from flowrl.errors import PlanArgumentError
from flowrl.flow.metrics import Metrics
from flowrl.flow.resource import Resource, Use

if TYPE_CHECKING:
    from flowrl.flow.node import Node


class Operator:
    """A callable that knows its plan. Define `__call__`; there is no `__init__` to call.

    `self.metrics` are the plan's, and `self.rng` is seeded from the plan's workers and is saved
    with it. Outside a plan both are the operator's own. Define `state_dict` and `load_state_dict`
    to have any other state checkpointed, and `close` to be told when the plan closes.
    """

    # "for_each", "filter" or "combine", for an operator that makes sense with only one of them.
    applied_with: ClassVar[str | None] = None
    branch: str | None = None  # The name of the `Concurrently` branch it is in, if that has one.

    @functools.cached_property
    def metrics(self) -> Metrics:
        return Metrics()

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        seed, self._plan_seed = self._plan_seed, None
        return np.random.default_rng(seed)

    _plan_seed: np.random.SeedSequence | None = None

    def __call__(self, item: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, item).")

    def uses(self) -> Iterable[Use]:
        """The workers, buffers and queues that it uses. By default, those in its attributes."""
        return _discovered_uses(self)

    def check(self, node: "Node", plan: Sequence["Node"]) -> None:
        """Raise `PlanError` if it cannot work as `node` among the nodes of `plan`."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to a `state_dict()`."""

    def close(self) -> None:
        """Release what it holds."""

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
    try:
        parameters = inspect.signature(type(operator)).parameters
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
    return function.uses() if isinstance(function, Operator) else _discovered_uses(function)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 8 and all(map(_is_plain, value))
    return isinstance(value, str | int | float)


def _discovered_uses(function: Any) -> list[Use]:
    """The resources that a callable can reach in a few steps, so that lambdas need declare none."""
    seen = {id(function)}
    frontier = [function]
    uses = []
    for _ in range(3):
        reached = [value for holder in frontier for value in _held_by(holder)]
        frontier = []
        for value in reached:
            if id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, Resource):
                    uses.append(Use(value, "uses"))
                else:
                    frontier.append(value)
    return uses


def _held_by(holder: Any) -> Iterator[Any]:
    if isinstance(holder, FunctionType):
        for cell in holder.__closure__ or ():
            with contextlib.suppress(ValueError):  # Not assigned yet.
                yield cell.cell_contents
        yield from holder.__defaults__ or ()
        names = _global_names(holder.__code__)
        yield from (holder.__globals__[name] for name in names if name in holder.__globals__)
    elif isinstance(holder, MethodType):
        yield holder.__self__
    elif isinstance(holder, functools.partial):
        yield from (holder.func, *holder.args, *holder.keywords.values())
    elif isinstance(holder, list | tuple | dict):
        if len(holder) <= 256:  # Longer ones hold data.
            yield from holder.values() if isinstance(holder, dict) else holder
    elif not isinstance(holder, type | ModuleType):
        yield from getattr(holder, "__dict__", {}).values()


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
