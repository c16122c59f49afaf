"""A stack of dense layers as calls of the kernels.

`parameters` are each layer's matrix, [outputs, inputs], and bias in turn. The last layer has no
activation.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from flowrl import native

if TYPE_CHECKING:
    from flowrl.native._kernels import Call

ACTIVATIONS = ("tanh", "relu")
_ZERO = np.zeros((), np.float32)
_FEW_ROWS = 64  # Up to which binding the calls takes long enough to be worth keeping them.


class Stack:
    """Gives the outputs for rows of any number, by whatever `parameters` hold at the time."""

    def __init__(self, parameters: Sequence[np.ndarray], activation: str) -> None:
        self._parameters = parameters
        self._activation = activation
        self._idle: dict[int, tuple[list[Call], list[np.ndarray]]] = {}

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if not (rows := len(x)):
            return np.empty((0, len(self._parameters[-1])), np.float32)
        # Taken out while in use, so that another thread makes its own.
        calls, values = bound = self._idle.pop(rows, None) or self._bind(rows)
        values[0][...] = x if x.ndim == 2 else x.reshape(rows, -1)
        native.run(calls)
        outputs = values[-1].copy()
        if rows <= _FEW_ROWS:
            self._idle[rows] = bound
        return outputs

    def _bind(self, rows: int) -> tuple[list["Call"], list[np.ndarray]]:
        x = np.empty((rows, self._parameters[0].shape[1]), np.float32)
        return forward_calls(x, self._parameters, self._activation)


def forward_calls(
    x: np.ndarray, parameters: Sequence[np.ndarray], activation: str
) -> tuple[list["Call"], list[np.ndarray]]:
    """The calls; and the input of each layer and the output of the last, which they fill."""
    calls, values = [], [x]
    for index in range(0, len(parameters), 2):
        if index:
            calls.append(native.bind(activation, x, x))
        matrix, bias = parameters[index], parameters[index + 1]
        out = np.empty((len(x), len(bias)), np.float32)
        calls.append(native.bind("addmm", out, bias, x, matrix.T))
        values.append(x := out)
    return calls, values


def backward_calls(
    slope: np.ndarray,
    inputs: Sequence[np.ndarray],
    parameters: Sequence[np.ndarray],
    activation: str,
    of_x: bool,
) -> tuple[list["Call"], list[np.ndarray]]:
    """The calls; and the gradients, of x if that is wanted and of each parameter, that they fill.

    `slope` is the gradient of the outputs.
    """
    calls, found = [], []
    for layer in reversed(range(len(inputs))):
        x, matrix = inputs[layer], parameters[2 * layer]
        of_bias, of_matrix = np.empty(len(matrix), np.float32), np.empty(matrix.shape, np.float32)
        calls.append(native.bind("sum", of_bias, slope))
        calls.append(native.bind("addmm", of_matrix, _ZERO, slope.T, x))
        found += [of_bias, of_matrix]
        if layer or of_x:
            above, slope = slope, np.empty(x.shape, np.float32)
            calls.append(native.bind("addmm", slope, _ZERO, above, matrix))
        if layer and activation == "tanh":
            calls.append(native.bind("tanh_backward", slope, slope, x))
        elif layer:
            calls.append(native.bind("threshold_backward", slope, slope, x, _ZERO))
    return calls, [*found, slope][::-1] if of_x else found[::-1]
