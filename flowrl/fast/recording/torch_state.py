"""The settings of torch, in this thread, that decide which operations a call makes."""

from typing import Any

import torch
from torch.utils._device import DeviceContext

_C: Any = torch._C
_saved_tensor_hooks = getattr(_C._autograd, "_top_saved_tensors_default_hooks", None)

SEES_SAVED_TENSOR_HOOKS = _saved_tensor_hooks is not None


def settings() -> tuple[Any, ...]:
    """Those that a recording is good for only while they stay the same."""
    modes = _C._len_torch_function_stack()
    return (
        torch.get_default_dtype(),
        modes and _C._get_function_stack_at(0),
        _C._get_mkldnn_enabled(),
    )


def cuda_settings() -> tuple[Any, ...]:
    """Those that choose the kernels of a CUDA graph, once and for all."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    if hasattr(cudnn, "conv"):  # From torch 2.9 on, reading `allow_tf32` may raise.
        precisions = [each.fp32_precision for each in (matmul, cudnn.conv, cudnn.rnn)]
    else:
        precisions = [matmul.allow_tf32, cudnn.allow_tf32]
    is_deterministic = cudnn.deterministic, torch.are_deterministic_algorithms_enabled()
    return *precisions, *is_deterministic, cudnn.enabled, cudnn.benchmark


def unusual(own_modes: int = 0) -> str | None:
    """What is in force, if anything, under which no recorded operation stands for a real one."""
    if _C._is_any_autocast_enabled():
        return "autocast is on"
    if _C.is_inference_mode_enabled():
        return "inference mode is on"
    if _C.is_anomaly_enabled():
        return "anomaly detection is on"
    if _saved_tensor_hooks and _saved_tensor_hooks(True):
        return "checkpointing or other hooks for saved tensors are on"
    if _C._are_functorch_transforms_active() or not _C._is_fwd_grad_enabled():
        return "an `autograd.Function` or a transform of `torch.func` is running"
    if _C._len_torch_dispatch_stack() != own_modes:
        return "a dispatch mode is on"
    modes = _C._len_torch_function_stack()
    if modes and (modes > 1 or type(_C._get_function_stack_at(0)) is not DeviceContext):
        return "a function mode is on"
    return None
