"""A program's steps as one launch of a CUDA graph."""

import contextlib
import functools
import warnings
from typing import Any

import torch

from flowrl.errors import FlowWarning
from flowrl.fast.recording.kernels import Step
from flowrl.fast.recording.trace import Trace

_C: Any = torch._C


def can_be_captured(trace: Trace) -> bool:
    """A CUDA graph can neither wait for a value, nor see one change on the CPU."""
    on_gpu = all(device.type == "cuda" for _, device in trace.buffers)
    return on_gpu and not any(op.reads_a_value or not op.writes for op in trace.ops)


def captured(steps: list[Step], device: torch.device) -> list[Step]:
    """The steps as one launch of a CUDA graph, or as they are if CUDA refuses."""
    try:
        with torch.cuda.device(device):
            graph = _capture(steps, device)
    except RuntimeError as error:
        cause = str(error.__context__ or error).partition("\n")[0]
        message = f"CUDA could not capture an update as a graph, which is slower: {cause}"
        warnings.warn(message, FlowWarning, stacklevel=2)
        return steps
    # The graph holds only addresses; the steps own the memory.
    return [functools.partial(_replay, graph, steps)]


def _capture(steps: list[Step], device: torch.device) -> torch.cuda.CUDAGraph:
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    stream = torch.cuda.current_stream(device)
    try:
        with torch.cuda.graph(graph, pool, torch.cuda.Stream(), "thread_local"):
            for step in steps:
                step()
    except BaseException:
        torch.cuda.set_stream(stream)
        _end_failed_capture(pool, device)
        raise
    return graph


def _end_failed_capture(pool: Any, device: torch.device) -> None:
    """Torch leaves its allocator and its generator capturing.

    The one would then never free memory, and the other would refuse every draw.
    """
    with contextlib.suppress(RuntimeError):  # Torch got as far as this itself.
        _C._cuda_endAllocateToPool(device.index, pool)
        _C._cuda_releasePool(device.index, pool)
    scratch = torch.empty(1, device=device)
    with torch.cuda.graph(torch.cuda.CUDAGraph(), None, torch.cuda.Stream(), "thread_local"):
        scratch.zero_()  # Only a capture that ends well releases the generator.


def _replay(graph: torch.cuda.CUDAGraph, _owners: list[Step]) -> None:
    graph.replay()
