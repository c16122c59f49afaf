"""A model as a worker runs it: a function of numpy arrays, over a flat array of weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

# (features, recurrent state, noise) to (outputs, next state).
Forward = Callable[[np.ndarray, np.ndarray | None, np.ndarray | None], tuple[np.ndarray, Any]]
# The offset and shape of one tensor in the flat weights.
Place = tuple[int, tuple[int, ...]]

_ACTIVATE_IN_PLACE: dict[str, Callable[[np.ndarray], Any]] = {
    "tanh": lambda x: np.tanh(x, out=x),
    "relu": lambda x: np.maximum(x, 0, out=x),
    "elu": lambda x: np.expm1(x, out=x, where=x < 0),
    "silu": lambda x: np.multiply(x, 0.5 + 0.5 * np.tanh(0.5 * x), out=x),
    "linear": lambda x: x,
}


class Twin(Protocol):
    def bind(self, weights: np.ndarray) -> Forward:
        """The model's forward pass over `weights`, which it views and does not copy."""


@dataclass(frozen=True)
class NumpyTwin:
    """A stack of dense layers in numpy: a fifth of torch's cost a call, and no torch to import."""

    layers: Sequence[tuple[Place, Place]]
    activation: str

    def bind(self, weights: np.ndarray) -> Forward:
        *hidden, (last_matrix, last_bias) = (
            (view(weights, matrix).T, view(weights, bias)) for matrix, bias in self.layers
        )
        activate = _ACTIVATE_IN_PLACE[self.activation]

        def forward(x: np.ndarray, state: Any, noise: Any) -> tuple[np.ndarray, None]:
            if x.ndim != 2:
                x = x.reshape(len(x), -1)
            for matrix, bias in hidden:
                x = x.dot(matrix)
                x += bias
                activate(x)
            x = x.dot(last_matrix)
            x += last_bias
            return x, None

        return forward


def view(weights: np.ndarray, place: Place) -> np.ndarray:
    offset, shape = place
    return weights[offset : offset + int(np.prod(shape))].reshape(shape)
