"""Which of torch's work the kernels take over. Workers, which have no torch, do not import this."""

from collections.abc import Iterable

import torch

from flowrl.fast import native

_VECTORS = torch.backends.cpu.get_cpu_capability()
_AS_FAST_AS_BLAS = _VECTORS in ("AVX2", "AVX512")  # The product's vectors are as wide as torch's.

MAX_ELEMENTS = 1 << 17
_MAX_MULTIPLICATIONS = 1 << (25 if _AS_FAST_AS_BLAS else 22)
_MAX_WIDTH = 256


def takes_product(rows: int, inner: int, columns: int) -> bool:
    """A small one. With AVX-512, which torch's BLAS leaves unused on AMD's processors, also that of
    a narrow layer with any number of rows.
    """
    shortest, middle, longest = sorted([rows, inner, columns])
    if _VECTORS == "AVX512" and middle <= _MAX_WIDTH:
        return True
    return middle * longest <= MAX_ELEMENTS and shortest * middle * longest <= _MAX_MULTIPLICATIONS


def run_beside_torch(calls: Iterable["native.Call"]) -> None:
    """On as many threads as torch has; or on one where torch's need the cores, for its products."""
    native.run(calls, torch.get_num_threads() if _AS_FAST_AS_BLAS else 1)
