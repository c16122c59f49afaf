"""Limiting the threads of torch and BLAS for a while."""

import functools
import threading
import weakref

import torch
from threadpoolctl import LibController, ThreadpoolController

from flowrl.errors import require_count

_lock = threading.RLock()  # Re-entrant, as the collector may release a limit at any moment.
_open_limits: dict[object, int] = {}
_users_own: list[int] = []


class ThreadLimit:
    """Holds this process to `threads` threads for torch, until released or collected.

    Numpy's BLAS gets one: it is given only small work, and its idle threads would spin on the
    cores that torch's need. The newest open limit applies. After the last one, the user's own
    settings come back.
    """

    def __init__(self, threads: int) -> None:
        threads = require_count("The number of threads", threads)
        token = object()
        with _lock:
            first = not _open_limits
            _open_limits[token] = threads
            if first:
                _blas.cache_clear()  # Another library, such as scipy's, may have been loaded since.
                _users_own[:] = [torch.get_num_threads(), *(lib.num_threads for lib in _blas())]
            _apply()
        self._finalizer = weakref.finalize(self, _release, token)
        self._finalizer.atexit = False

    def release(self) -> None:
        self._finalizer()


def _release(token: object) -> None:
    with _lock:
        del _open_limits[token]
        _apply()


def _apply() -> None:
    limits = list(_open_limits.values())
    if limits:  # Where numpy uses MKL, as with conda, that is the same library as torch's.
        for_torch = limits[-1]
        for_blas = [for_torch if library.internal_api == "mkl" else 1 for library in _blas()]
    else:
        for_torch, *for_blas = _users_own
    torch.set_num_threads(for_torch)
    for library, threads in zip(_blas(), for_blas, strict=True):
        library.set_num_threads(threads)


@functools.cache
def _blas() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers
