"""A stack of dense layers as calls of the kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowrl.fast import native

ACTIVATIONS = ("tanh", "relu", "elu", "silu")
Norm = tuple[np.ndarray, np.ndarray, float]  # Its weight, its bias and its epsilon.
_KEPT_PASSES, _BLOCK = 16, 256


class Stack:
    """Computes by whatever `parameters` hold at the time. Several threads may use it at once.

    They are each layer's matrix, [outputs, inputs], and bias. The last layer has no activation. The
    others each have one of `norms` before theirs, if there are any.
    """

    def __init__(
        self, parameters: Sequence[np.ndarray], activation: str, norms: Sequence[Norm]
    ) -> None:
        self._norms = norms
        self._layers = list(zip(parameters[::2], parameters[1::2], strict=True))
        self._activation = activation
        self._idle: dict[int, _Pass] = {}

    def forward(self, x: np.ndarray, state: Any = None, noise: None = None) -> Any:
        """The outputs, and the state as it came."""
        if not (rows := len(x)):
            return np.empty((0, len(self._layers[-1][1])), np.float32), state
        if rows >= 2 * _BLOCK:  # Each block's values then stay in the cache.
            blocks = [x[start : start + _BLOCK] for start in range(0, rows, _BLOCK)]
            return np.concatenate([self.forward(block)[0] for block in blocks]), state
        work = self._idle.pop(rows, None) or self.new_pass(rows)
        work.inputs[...] = x if x.shape == work.shape else x.reshape(work.shape)
        native.run(work.calls)
        outputs = work.outputs.copy()
        if len(self._idle) >= _KEPT_PASSES:
            self._idle.clear()
        self._idle[rows] = work
        return outputs, state

    def new_pass(self, rows: int) -> "_Pass":
        return _Pass(rows, self._layers, self._activation, self._norms)


class _Pass:
    """The memory and the calls for one number of rows. Binding them costs more than making them."""

    def __init__(
        self,
        rows: int,
        layers: list[tuple[np.ndarray, np.ndarray]],
        activation: str,
        norms: Sequence[Norm],
    ) -> None:
        widths = [layers[0][0].shape[1], *(len(bias) for _, bias in layers)]
        values = [np.empty((rows, width), np.float32) for width in widths]
        self.inputs, self.outputs, self.shape = values[0], values[-1], values[0].shape
        self.calls = []
        for index, (matrix, bias) in enumerate(layers):
            x, out = values[index : index + 2]
            after = [] if out is self.outputs else [native.bind(activation, out, out)]
            if after and norms:
                *affine, epsilon = norms[index]
                moments = np.empty((2, rows, 1), np.float32)
                operands = out, *moments, out, *affine, np.array(epsilon, np.float32)
                after.insert(0, native.bind("layer_norm", *operands))
            self.calls += [native.bind("addmm", out, bias, x, matrix.T), *after]
