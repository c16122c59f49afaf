"""Running one operator over a list of items, as a plan would."""

import copy
import json
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from flowrl.checkpoint.codec import decode, encode
from flowrl.data.batch import MultiAgentBatch
from flowrl.errors import ConfigError, FlowWarning
from flowrl.flow import driver
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.metrics import Metrics
from flowrl.flow.node import Node
from flowrl.flow.operator import Operator, title_of
from flowrl.flow.saving import load_plan_state, plan_state
from flowrl.flow.seeding import building_with_seed
from flowrl.flow.signals import DONE
from flowrl.ops.replay import MixInReplay

Counters = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

_VERBS = ("for_each", "filter", "combine")


def run_operator(
    op: Callable[[Any], Any],
    items: Iterable[Any],
    counters: Counters = None,
    *,
    applied_with: str | None = None,
) -> tuple[list[Any], Metrics]:
    """Run one operator over some items, in a seeded plan.

    Args:
        op: The operator, or any function of an item.
        items: Its inputs.
        counters: The counters that the plan starts with, or a list of those to set before each
            item.
        applied_with: `"for_each"`, `"filter"` or `"combine"`. By default it is the method that the
            operator is meant for, or else `"for_each"`.

    Returns:
        `(outputs, metrics)`. The outputs of a filter are the items that it kept, and those of a
            `combine` operator are flattened.
    """
    plan = _plan(op, _Feed(list(items), counters), applied_with)
    return list(plan), plan.metrics


def check_restores(
    make_op: Callable[[], Callable[[Any], Any]],
    items: Iterable[Any],
    counters: Counters = None,
    *,
    applied_with: str | None = None,
) -> None:
    """Check that an operator resumes exactly from a checkpoint, or raise `AssertionError`.

    For every n, one operator takes the first n items and is saved, and another is restored and
    takes the rest. Their outputs, counters, buffers and workers must be as in a run without a
    break.

    Args:
        make_op: A function or class that makes the operator, with new buffers and workers each
            time.
        items: The operator's inputs.
        counters: As in `run_operator`.
        applied_with: As in `run_operator`.
    """
    if isinstance(make_op, Operator):
        raise ConfigError(
            f"check_restores makes many operators: pass lambda: {title_of(make_op)}(...)."
        )
    listed = list(items)

    def build(stop: int | None = None) -> LocalIterator[Any]:
        with building_with_seed(0):
            op = make_op()
        return _plan(op, _Feed(copy.deepcopy(listed), counters, stop), applied_with)

    expected = _outcome(build(), [])
    for position in range(len(listed) + 1):
        before, after = build(stop=position), build()
        outputs = list(map(copy.deepcopy, before))
        state, omissions = _saved(before)
        load_plan_state(after.node, through_checkpoint(state))
        if difference := first_difference(_outcome(after, outputs), expected, ""):
            advice = "Its state_dict() and load_state_dict(state) must cover all that it changes."
            if position == 0:
                advice = "It must repeat: draw from self.rng, and make all its state in make_op."
            raise AssertionError(
                f"{after.node.name} does not go on as it should when restored after {position} of "
                f"{len(listed)} items: {difference}\n{omissions or advice}"
            )


class _Feed(Node):
    """The items, up to `stop`, each after the counters that go with it."""

    title = "items"

    def __init__(self, items: list[Any], counters: Counters, stop: int | None = None) -> None:
        super().__init__()
        if counters is None or isinstance(counters, Mapping):
            self.metrics.counters.update(counters or {})
            counters = [{}] * len(items)
        if len(counters) != len(items):
            raise ConfigError(f"There are {len(items)} items, but counters for {len(counters)}.")
        self.steps = list(zip(items, counters, strict=True))[:stop]
        self.position = 0

    def pull(self) -> Any:
        if self.position == len(self.steps):
            return DONE
        item, counters = self.steps[self.position]
        self.position += 1
        self.metrics.counters.update(counters)
        return item

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = state["position"]


def _plan(op: Callable[[Any], Any], feed: _Feed, verb: str | None) -> LocalIterator[Any]:
    usual = "combine" if isinstance(op, MixInReplay) else "for_each"
    verb = verb or getattr(op, "applied_with", None) or usual
    if verb not in _VERBS:
        raise ConfigError(f"applied_with must be one of {_VERBS}, not {verb!r}.")
    plan: LocalIterator[Any] = getattr(LocalIterator(feed), verb)(op)
    driver.prepare(plan.node, seed=0)
    return plan


def _saved(plan: LocalIterator[Any]) -> tuple[dict[str, Any], str]:
    """The plan's state, and what it says that this leaves out."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FlowWarning)
        state = plan_state(plan.node)
    return state, "\n".join(str(warning.message) for warning in caught)


def through_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    encoded, arrays = encode(state)
    return decode(json.loads(json.dumps(encoded)), copy.deepcopy(arrays))


def _outcome(plan: LocalIterator[Any], outputs_so_far: list[Any]) -> dict[str, Any]:
    outputs = [*outputs_so_far, *map(copy.deepcopy, plan)]
    state, _ = _saved(plan)
    resources = [resource["state"] for resource in state["resources"]]
    return {"outputs": outputs, "counters": dict(plan.metrics.counters), "resources": resources}


def first_difference(got: Any, expected: Any, path: str) -> str | None:
    """A sentence on the first place where the two differ, if they do."""
    got, expected = _comparable(got), _comparable(expected)
    if not (isinstance(got, dict) and isinstance(expected, dict)):
        return None if _equal(got, expected) else f"{path} is {got!r:.200}, not {expected!r:.200}."
    for key in expected | got:
        place = f"{path}[{key!r}]" if path else key
        if (key in got) != (key in expected):
            return f"{place} {'should not be there' if key in got else 'is missing'}."
        if found := first_difference(got[key], expected[key], place):
            return found
    return None


def _comparable(value: Any) -> Any:
    """A dict for anything that has parts."""
    if isinstance(value, MultiAgentBatch):
        return value.to_state()
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, Mapping) else value


def _equal(got: Any, expected: Any) -> bool:
    try:
        np.testing.assert_array_equal(got, expected)  # NaN equals NaN.
    except AssertionError:
        return False
    return np.shape(got) == np.shape(expected)
