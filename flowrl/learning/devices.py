"""Choosing the device that a learner runs on."""

import re

import torch

from flowrl.errors import ConfigError


def resolve_device(name: str | torch.device) -> torch.device:
    """The device called "cpu", "cuda", "cuda:N", "mps" or "auto", if this machine has it."""
    name = str(name)
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda", 0)
        name = "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if name in ("mps", "mps:0"):
        if not torch.backends.mps.is_available():
            raise _absent(name, "it needs a Mac with Metal and a build of torch for it")
        return torch.device("mps")
    if match := re.fullmatch(r"cuda(?::(\d+))?", name):
        return _cuda_device(name, int(match[1] or 0))
    raise ConfigError(f"device must be 'cpu', 'cuda', 'cuda:N', 'mps' or 'auto', not {name!r}.")


def _cuda_device(name: str, index: int) -> torch.device:
    if not torch.backends.cuda.is_built():
        raise _absent(name, f"this build of torch ({torch.__version__}) has no CUDA support")
    if not torch.cuda.is_available():
        raise _absent(name, "CUDA finds no GPU (see the driver and CUDA_VISIBLE_DEVICES)")
    if index >= (count := torch.cuda.device_count()):
        raise _absent(name, f"CUDA finds only {count} GPU(s), numbered from 0")
    return torch.device("cuda", index)


def _absent(name: str, cause: str) -> ConfigError:
    return ConfigError(f"device={name!r} is not available: {cause}. Use device='cpu' or 'auto'.")
