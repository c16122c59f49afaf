"""Mixing streams at fixed shares."""

from collections.abc import Iterable, Sequence
from typing import Any

from flowrl.data.batch import require_batch
from flowrl.errors import PlanArgumentError, require_amount
from flowrl.flow.iterator import LocalIterator, nodes_of
from flowrl.flow.node import Node
from flowrl.flow.signals import Signal


def Mix(
    streams: Sequence[LocalIterator[Any]], weights: Sequence[float], by: str = "steps"
) -> LocalIterator[Any]:
    """A stream that mixes the batches of several streams at fixed shares.

    The stream that is furthest behind its share goes next, so the shares are right to within one
    batch, whatever the batch sizes. It waits for that stream if it must, and ends when that stream
    does.

    Args:
        streams: The streams to mix.
        weights: Their relative shares. A stream of weight 0 is never pulled.
        by: Whether the shares are of env `"steps"` or of `"items"`.
    """
    nodes = nodes_of(streams, "Mix")
    if by not in ("steps", "items"):
        raise PlanArgumentError(f"by must be 'steps' or 'items', not {by!r}.")
    listed = list(weights) if isinstance(weights, Iterable) else []
    listed = [require_amount("Each of Mix's weights", weight) for weight in listed]
    if len(listed) != len(nodes) or not any(listed):
        raise PlanArgumentError(f"Mix needs {len(nodes)} weights, not all 0, but got {weights!r}.")
    return LocalIterator(_Mix(nodes, listed, by))


class _Mix(Node):
    title = "Mix"

    def __init__(self, nodes: list[Node], weights: list[float], by: str) -> None:
        super().__init__(*nodes)
        self.weights = weights
        self.by = by
        self.given = [0] * len(nodes)
        self._used = [index for index, weight in enumerate(weights) if weight]

    def pull(self) -> Any:
        index = min(self._used, key=lambda index: self.given[index] / self.weights[index])
        item = self.inputs[index].pull()
        if type(item) is not Signal:
            self.given[index] += require_batch(item).count if self.by == "steps" else 1
        return item

    @property
    def endless(self) -> bool:
        return all(self.inputs[index].endless for index in self._used)

    def input_labels(self) -> list[str]:
        return [f"{weight / sum(self.weights):.0%} of {self.by}" for weight in self.weights]

    def state_dict(self) -> dict[str, Any]:
        return {"given": self.given}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.given = list(state["given"])
