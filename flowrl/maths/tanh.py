"""The quickest way to tanh, which is a third of a small network's update."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

# Without AVX-512, numpy's and torch's own take twice as long as the way through exp2.
_BY_EXP2_FROM = 4096 if torch.backends.cpu.get_cpu_capability() == "AVX2" else math.inf
_ONE, _TWO, _TWO_LOG2_E = (np.array(value, np.float32) for value in (1, 2, 2 / math.log(2)))


def tanh_steps(values: np.ndarray, out: np.ndarray) -> list[Callable[[], object]]:
    """Calls that leave tanh of the float32 `values` in `out`, with an error under 3e-7."""
    if values.size < _BY_EXP2_FROM:
        return [partial(np.tanh, values, out)]
    return [  # 1 − 2 / (e^2x + 1)
        partial(np.multiply, values, _TWO_LOG2_E, out),
        torch.from_numpy(out).exp2_,
        partial(np.add, out, _ONE, out),
        partial(np.divide, _TWO, out, out),
        partial(np.subtract, _ONE, out, out),
    ]
