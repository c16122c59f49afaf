"""Built-in networks in numpy: a fraction of torch's cost, and no torch for workers to import."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowrl.data.weights import ActingModel, Forward
from flowrl.fast import native
from flowrl.fast.native import dense

_ACTIVATE_IN_PLACE: dict[str, Callable[[np.ndarray], Any]] = {
    "tanh": lambda x: np.tanh(x, out=x),
    "relu": lambda x: np.maximum(x, 0, out=x),
    "elu": lambda x: np.expm1(x, out=x, where=x < 0),
    "silu": lambda x: np.multiply(x, _sigmoid(x), out=x),
    "linear": lambda x: x,
}


@dataclass(frozen=True)
class NumpyNetwork:
    """A `Network` with no encoder. Each number is the place of an array among the parameters.

    A layer has its matrix and bias, and then their standard deviations if it is noisy.
    """

    layers: Sequence[Sequence[int]]
    activation: str
    lstm: Sequence[int] = ()  # The input's matrix and bias, and the state's matrix.
    norms: Sequence[tuple[Any, ...]] = ()  # Each layer norm's weight and bias, and its epsilon.

    def bind(self, parameters: Sequence[np.ndarray]) -> Forward:
        is_dense_stack = not self.lstm and all(len(layer) == 2 for layer in self.layers)
        if is_dense_stack and self.activation in dense.ACTIVATIONS and not native.missing:
            arrays = [parameters[place] for layer in self.layers for place in layer]
            return dense.Stack(arrays, self.activation, self._norms_in(parameters)).forward
        layers = [[parameters[place].T for place in layer] for layer in self.layers]
        lstm = [parameters[place].T for place in self.lstm]
        features = self.bind_features(parameters)

        def forward(x: np.ndarray, state: Any, noise: Any) -> tuple[np.ndarray, Any]:
            *hidden, last = layers if noise is None else _perturbed(layers, noise)
            x = features(x, hidden)
            if lstm:
                x, state = _lstm_step(x, state, *lstm)
            x = x.dot(last[0])
            x += last[1]
            return x, state

        return forward

    def bind_features(self, parameters: Sequence[np.ndarray]) -> Callable[..., np.ndarray]:
        """A function of the inputs, and of each hidden layer's transposed matrix and bias."""
        norms, activate = self._norms_in(parameters), _ACTIVATE_IN_PLACE[self.activation]

        def features(x: np.ndarray, hidden: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
            if x.ndim != 2:
                x = _flat(x)
            for index, layer in enumerate(hidden):
                x = x.dot(layer[0])
                x += layer[1]
                if norms:
                    _normalize_in_place(x, *norms[index])
                activate(x)
            return x

        return features

    def _norms_in(self, parameters: Sequence[np.ndarray]) -> list[dense.Norm]:
        return [(parameters[weight], parameters[bias], eps) for weight, bias, eps in self.norms]


@dataclass(frozen=True)
class NumpyModel(ActingModel):
    """Networks that see the same observations. If `joined`, their outputs stand side by side.

    Otherwise the first gives the outputs, and each keeps an equal part of the recurrent state.
    """

    networks: Sequence[NumpyNetwork]
    joined: bool = False

    def bind(self, parameters: Sequence[np.ndarray]) -> Forward:
        forwards = [network.bind(parameters) for network in self.networks]
        if len(forwards) == 1:
            return forwards[0]
        return functools.partial(_joined if self.joined else _sharing_state, forwards)


@dataclass(frozen=True)
class NumpySDE(ActingModel):
    """An `SDENetwork`, for serving. Workers run it in torch."""

    network: NumpyNetwork
    log_std: int  # Its place among the parameters.

    def bind(self, parameters: Sequence[np.ndarray]) -> Forward:
        *hidden, last = [[parameters[place].T for place in layer] for layer in self.network.layers]
        features = self.network.bind_features(parameters)

        def forward(x: np.ndarray, state: None, noise: Any) -> tuple[np.ndarray, None]:
            z, sigma = features(x, hidden), np.exp(parameters[self.log_std])
            variance = (z * z).dot(sigma * sigma) + 1e-6
            outputs = [z.dot(last[0]) + last[1], 0.5 * np.log(variance)]
            if noise is not None:
                outputs.append((z[:, :, None] * sigma * noise).sum(1) / np.sqrt(variance))
            return np.concatenate(outputs, axis=1), None

        return forward


def _flat(x: np.ndarray) -> np.ndarray:
    return x.reshape(len(x), -1)


def _normalize_in_place(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float) -> None:
    share = 1 / x.shape[1]
    x -= x.sum(1, keepdims=True) * share
    x *= weight / np.sqrt((x * x).sum(1, keepdims=True) * share + eps)
    x += bias


def _joined(forwards: list[Forward], *inputs: Any) -> tuple[np.ndarray, None]:
    return np.concatenate([forward(*inputs)[0] for forward in forwards], axis=1), None


def _sharing_state(
    forwards: list[Forward], x: np.ndarray, state: Any, noise: Any
) -> tuple[np.ndarray, np.ndarray]:
    parts = state.reshape(len(state), len(forwards), -1)
    results = [forward(x, parts[:, index], noise) for index, forward in enumerate(forwards)]
    return results[0][0], np.concatenate([after for _, after in results], axis=1)


def _perturbed(layers: list[list[np.ndarray]], noise: np.ndarray) -> list[list[np.ndarray]]:
    """`NoisyLinear`'s matrix and bias under `noise`, for each layer."""
    factors, perturbed = np.copysign(np.sqrt(np.abs(noise)), noise), []
    for matrix, bias, matrix_sigma, bias_sigma in layers:
        inputs, both = len(matrix), sum(matrix.shape)
        into, out_of, factors = factors[:inputs], factors[inputs:both], factors[both:]
        spread = matrix_sigma * out_of * into[:, None]
        perturbed.append([matrix + spread, bias + bias_sigma * out_of])
    return perturbed


def _lstm_step(
    x: np.ndarray, state: np.ndarray, matrix: np.ndarray, bias: np.ndarray, recurrent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    size = len(recurrent)
    gates = (x.dot(matrix) + bias + state[:, :size].dot(recurrent)).reshape(-1, 4, size)
    write, keep, _, read = _sigmoid(gates).swapaxes(0, 1)
    cell = keep * state[:, size:] + write * np.tanh(gates[:, 2])
    output = read * np.tanh(cell)
    return output, np.concatenate([output, cell], axis=1)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # No exponential to overflow.
