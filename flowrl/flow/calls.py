"""The steps that call a function on each item: `for_each`, `filter` and `combine`."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from flowrl.errors import FlowError, PlanError
from flowrl.flow.node import Absorber, Node, Step
from flowrl.flow.operator import Gate, Operator, require_operator, settings_of, title_of, uses_of
from flowrl.flow.resource import Use
from flowrl.flow.signals import AGAIN, PATIENCE, Signal, starved


class Call(Step):
    """A step around a user's function or operator, whose name, state and resources it adopts."""

    def __init__(self, source: Node, function: Callable[[Any], Any]) -> None:
        require_operator(function, self.verb)
        super().__init__(source)
        self.function = function
        self.operator = function if isinstance(function, Operator) else None
        self.call = function
        if self.operator is not None:
            self.operator.metrics = self.metrics
            self.call = self._call_operator

    def _call_operator(self, item: Any) -> Any:
        operator: Any = self.operator
        operator.metrics = self.metrics  # One operator may serve several unconnected plans.
        return operator(item)

    def failure(self, error: Exception, item: Any) -> Exception:
        """What to raise when the function failed on `item`."""
        if item is None and isinstance(error, TypeError | AttributeError | FlowError):
            culprit = self.source
            while isinstance(culprit, Step) and not isinstance(culprit, ForEach):
                culprit = culprit.source
            if isinstance(culprit, ForEach):
                forgot = PlanError(
                    f"{culprit}, returned None, which {self.name} cannot take. "
                    "An operator must return the item that it passes on."
                )
                forgot.__cause__ = error
                return forgot
        return self.blame(error)

    @property
    def title(self) -> str:
        return title_of(self.function)

    def settings(self) -> dict[str, Any]:
        return settings_of(self.function)

    def uses(self) -> Iterable[Use]:
        return uses_of(self.function)

    def source_actor(self) -> Any:
        return self.source.source_actor()

    def check(self, plan: Sequence[Node]) -> None:
        if self.operator is not None:
            self.operator.check(self, plan)

    def prepare(self, seed: np.random.SeedSequence, branch: str | None) -> None:
        if self.operator is not None:
            self.operator.branch = branch
            if "rng" not in vars(self.operator):
                self.operator._plan_seed = seed

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        if self._has_state():
            state["operator"] = self.function.state_dict()  # type: ignore[attr-defined]
        if self.operator is not None:
            rng = vars(self.operator).get("rng")
            if isinstance(rng, np.random.Generator):
                state["rng"] = rng.bit_generator.state
            elif seed := self.operator._plan_seed:
                state["rng"] = np.random.PCG64(seed).state
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "operator" in state and self._has_state():
            self.function.load_state_dict(state["operator"])  # type: ignore[attr-defined]
        if "rng" in state and self.operator is not None:
            self.operator.rng.bit_generator.state = state["rng"]

    def _has_state(self) -> bool:
        return hasattr(self.function, "state_dict") and hasattr(self.function, "load_state_dict")

    def release(self) -> None:
        if self.operator is not None:
            self.operator.close()


class ForEach(Call):
    verb = "for_each"

    def pull(self) -> Any:
        item = self.source.pull()
        if type(item) is Signal:
            return item
        try:
            return self.call(item)
        except Exception as error:
            raise self.failure(error, item)  # noqa: B904


class Filter(Call, Absorber):
    verb = "filter"

    def pull(self) -> Any:
        while True:
            item = self.source.pull()
            if type(item) is Signal:
                return self.relay(item)
            try:
                if self.call(item):
                    self.absorbed = 0
                    return item
            except Exception as error:
                raise self.failure(error, item)  # noqa: B904
            if signal := self._rejected():
                return signal

    def _rejected(self) -> Signal | None:
        return AGAIN if self.absorb() else None


class GateFilter(Filter):
    """A filter by a `Gate`: it gives up its turn at once, and is starved if nothing changes."""

    function: Gate

    def __init__(self, source: Node, gate: Gate) -> None:
        super().__init__(source, gate)
        self._progress: Any = None
        self._futile = 0

    def _rejected(self) -> Signal:
        progress = self.function.progress()
        self._futile = self._futile + 1 if progress == self._progress else 0
        self._progress = progress
        if self._futile > 10 * PATIENCE and self.source.endless:
            return starved(self, self.function.waits_for())
        return AGAIN


class Combine(Call, Absorber):
    verb = "combine"

    def __init__(self, source: Node, function: Callable[[Any], Iterable[Any]]) -> None:
        super().__init__(source, function)
        self.outputs: deque[Any] = deque()

    def pull(self) -> Any:
        while not self.outputs:
            item = self.source.pull()
            if type(item) is Signal:
                return self.relay(item)
            try:
                outputs = self.call(item)
                if _is_list(outputs):
                    self.outputs.extend(outputs)
            except Exception as error:
                raise self.failure(error, item)  # noqa: B904
            if not _is_list(outputs):
                raise PlanError(f"{self}, {self._complaint(outputs)}")
            if not self.outputs and self.absorb():
                return AGAIN
        self.absorbed = 0
        return self.outputs.popleft()

    def _complaint(self, outputs: Any) -> str:
        got = "None" if outputs is None else f"a {type(outputs).__name__}"
        return f"returned {got}, not a list. Return a list of items, or use for_each."

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"outputs": list(self.outputs)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.outputs = deque(state["outputs"])


class Flatten(Combine):
    verb = "flatten"

    def __init__(self, source: Node) -> None:
        super().__init__(source, lambda items: items)

    @property
    def title(self) -> str:
        return "flatten"

    def _complaint(self, outputs: Any) -> str:
        return f"needs a stream of lists, but {self.source.name} gave a {type(outputs).__name__}."


def _is_list(outputs: Any) -> bool:
    """Iterating over a mapping, such as a batch, would silently give its keys."""
    return type(outputs) is list or (
        isinstance(outputs, Iterable) and not isinstance(outputs, Mapping)
    )
