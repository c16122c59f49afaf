"""Mixing streams at fixed shares."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from flowrl.errors import PlanArgumentError
from flowrl.flow.iterator import LocalIterator, nodes_of
from flowrl.flow.node import Node
from flowrl.flow.signals import Signal
from flowrl.ops.base import require_batch


def Mix(
    streams: Sequence[LocalIterator[Any]], weights: Sequence[float], by: str = "steps"
) -> LocalIterator[Any]:
    """The batches of `streams`, each holding its weight's share of the env steps, or of the items.

    The stream that is furthest behind its share goes next, so the shares are right to within one
    batch. It waits for that stream if it must, and ends when that stream does.
    """
    nodes = nodes_of(streams, "Mix")
    if by not in ("steps", "items"):
        raise PlanArgumentError(f"by must be 'steps' or 'items', not {by!r}.")
    listed = list(weights) if isinstance(weights, list | tuple) else []
    valid = all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in listed)
    if len(listed) != len(nodes) or not valid or not any(listed):
        raise PlanArgumentError(
            f"Mix needs {len(nodes)} weights, none negative and not all 0, but got {weights!r}."
        )
    return LocalIterator(_Mix(nodes, listed, by))


class _Mix(Node):
    title = "Mix"

    def __init__(self, nodes: list[Node], weights: list[float], by: str) -> None:
        super().__init__(*nodes)
        self.weights = weights
        self.by = by
        self.given = [0] * len(nodes)

    def pull(self) -> Any:
        shares = enumerate(zip(self.given, self.weights, strict=True))
        _, index = min((given / weight, index) for index, (given, weight) in shares if weight)
        item = self.inputs[index].pull()
        if type(item) is not Signal:
            self.given[index] += require_batch(item).count if self.by == "steps" else 1
        return item

    @property
    def endless(self) -> bool:
        return all(node.endless for node in self.inputs)

    def input_labels(self) -> list[str]:
        return [f"{weight / sum(self.weights):.0%} of {self.by}" for weight in self.weights]

    def state_dict(self) -> dict[str, Any]:
        return {"given": self.given}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.given = list(state["given"])
