"""Which of torch's work the kernels take over. Workers, which have no torch, do not import this."""

from collections.abc import Iterable

import torch

from flowrl.fast import native

_VECTORS = torch.backends.cpu.get_cpu_capability()
_AS_FAST_AS_BLAS = _VECTORS in ("AVX2", "AVX512")  # The product's vectors are as wide as torch's.

MAX_ELEMENTS = 1 << 17
MAX_VECTORIZED = 1 << 24 if _AS_FAST_AS_BLAS else MAX_ELEMENTS
"""The most elements of a tensor for any kernel, and for one that is as fast as torch's."""

_MAX_MULTIPLICATIONS = 1 << (30 if _AS_FAST_AS_BLAS else 22)  # Atari's network just fits.


def takes_product(multiplications: int) -> bool:
    """Of matrices, or a convolution. The libraries block a larger one for the outer caches too."""
    return multiplications <= _MAX_MULTIPLICATIONS


def run_beside_torch(calls: Iterable["native.Step"], times: int = 1) -> None:
    """On as many threads as torch has; or on one where torch's need the cores, for its products."""
    native.run(calls, torch.get_num_threads() if _AS_FAST_AS_BLAS else 1, times)
