"""A model's weights in the forms that travel, none of which needs torch."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from flowrl.checkpoint.storable import storable
from flowrl.errors import DataError

Layout = dict[str, tuple[int, ...]]
"""The shape of each float32 parameter, in their order."""


class Weights(NamedTuple):
    """What a worker, or another learner, gets of a model."""

    parameters: np.ndarray | Sequence[np.ndarray]  # The float32 ones: end to end, or apart.
    others: Mapping[str, Any]  # Other parameters, buffers and plain attributes, by dotted name.


Forward = Callable[..., Any]
"""A model as a function of arrays: features, a recurrent state or None, and what else it takes."""


class ActingModel:
    """A worker's copy of a model. One that holds nothing but parameters defines only `bind`."""

    runs_user_code = False

    def obstacle(self, *inputs: Any) -> str | None:
        """Why its forward pass on such `inputs` is not on the fast path; None if it is."""
        return None

    def proof_for(self, *inputs: Any) -> Any:
        """The recording that stands for its forward pass on such `inputs`, if one does."""

    def bind(self, parameters: Sequence[np.ndarray]) -> Forward:
        """Its forward pass over `parameters`, which it views and does not copy."""
        raise NotImplementedError

    def initial_state(self, rows: int, shape: tuple[int, ...]) -> np.ndarray:
        return np.zeros((rows, *shape), np.float32)

    def receive(self, others: Mapping[str, Any]) -> None:
        """Take over the rest of new `Weights`."""

    def reseed(self, seed: int) -> None:
        """Seed its random operations."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def unsaved(self) -> list[str]:
        """The names of what `state_dict` leaves out."""
        return []

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go back to a `state_dict()`."""


def as_views(parameters: np.ndarray | Sequence[np.ndarray], layout: Layout) -> Sequence[np.ndarray]:
    """An array for each parameter."""
    if not isinstance(parameters, np.ndarray):
        return parameters
    views, start = [], 0
    for shape in layout.values():
        views.append(parameters[start : (start := start + math.prod(shape))].reshape(shape))
    return tuple(views)


def replaced(weights: Weights, layout: Layout, named: Mapping[str, Any]) -> Weights:
    """A copy of `weights` with the arrays in `named`, which must have every parameter."""
    for name, shape in layout.items():
        if name not in named or tuple(np.shape(named[name])) != shape:
            raise DataError(
                f"These weights lack {name!r}, of the shape {shape}, which the model has."
            )
    flat = np.concatenate([np.zeros(0), *(_as_array(named[name]) for name in layout)], axis=None)
    given = {**getattr(named, "others", {}), **named}
    others = {name: _like(own, given.get(name, own)) for name, own in weights.others.items()}
    return Weights(flat.astype(np.float32), others)


def _as_array(value: Any) -> Any:
    """Weights that a gradient step gave are tensors, which may still have their graph."""
    return value.detach().float().cpu().numpy() if hasattr(value, "detach") else value


def _like(own: Any, given: Any) -> Any:
    return (
        own.new_tensor(given)
        if hasattr(own, "new_tensor") and isinstance(given, np.ndarray)
        else given
    )


@storable("PolicyWeights")
class PolicyWeights(dict[str, np.ndarray]):
    """An array for each parameter and floating-point buffer.

    Beside those it carries what `set_weights` needs for the copy to act alike: `others`, the
    model's other buffers and plain attributes, and the state of the observation `filter`. Its
    `origin` tells of the policy that gave it: "optional_weights", "learns_offline", "activation".
    """

    others: Mapping[str, Any] = {}
    filter: dict[str, Any] | None = None
    origin: Mapping[str, Any] = {}

    def copy(self) -> Self:
        copied = type(self)(self)
        vars(copied).update(vars(self))
        return copied

    def __or__(self, changes: Any) -> Self:  # type: ignore[override]
        merged = self.copy()
        merged.update(changes)
        return merged

    def to_state(self) -> dict[str, Any]:
        carried = {"others": dict(self.others), "filter": self.filter, "origin": dict(self.origin)}
        return {"arrays": dict(self), **carried}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        weights = cls(state["arrays"])
        weights.others, weights.filter = state["others"], state["filter"]
        weights.origin = state.get("origin", {})
        return weights
