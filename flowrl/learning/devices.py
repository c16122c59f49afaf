"""Choosing the device that a learner runs on, and keeping tensors on the right one."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._device import DeviceContext
from torch.utils._pytree import tree_leaves, tree_map_only

from flowrl.errors import ConfigError
from flowrl.runtime.generators import GENERATOR_LOCK

Module = TypeVar("Module", bound=nn.Module)

CPU = torch.device("cpu")
_C: Any = torch._C
_NOTHING = contextlib.nullcontext()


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


def working_on(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """For work on the CPU, it suspends what `torch.set_default_device` has set."""
    if not _C._len_torch_function_stack() or device.type != "cpu":
        return _NOTHING
    if type(_C._get_function_stack_at(_C._len_torch_function_stack() - 1)) is DeviceContext:
        return _without_top_mode()  # A second mode would keep a loss from being recorded.
    return _NOTHING if torch.get_default_device() == CPU else CPU


@contextlib.contextmanager
def _without_top_mode() -> Iterator[None]:
    mode = _C._pop_torch_function_stack()
    try:
        with working_on(CPU):
            yield
    finally:
        _C._push_on_torch_function_stack(mode)


def moved(module: Module, device: torch.device) -> Module:
    """`module.to(device)`, which alone would leave behind the tensors that are plain attributes."""
    module.to(device)
    for part in module.modules():
        for name, value in vars(part).items():
            if isinstance(value, Tensor):
                vars(part)[name] = value.to(device)
    return module


def flatten_rnns(module: nn.Module) -> None:
    """Put the weights of torch's recurrent layers in one block again, as cuDNN wants them.

    After a copy they are apart, and it would warn and gather them at every call.
    """
    for part in module.modules():
        if isinstance(part, nn.RNNBase):
            part.flatten_parameters()


def move_attributes(owner: Any, device: torch.device) -> None:
    """Those of `owner` and its class that are modules or tensors, or lists and dicts of such."""
    held = {n: v for space in (*type(owner).__mro__[::-1], owner) for n, v in vars(space).items()}
    for name, value in held.items():
        leaves = tree_leaves(value)
        for module in (leaf for leaf in leaves if isinstance(leaf, nn.Module)):
            moved(module, device)
        if any(isinstance(leaf, Tensor) and leaf.device != device for leaf in leaves):
            vars(owner)[name] = tree_map_only(Tensor, lambda tensor: tensor.to(device), value)


class DeviceParameters(Sequence[np.ndarray]):
    """Copies of parameters that stay on their device. One that is read as an array comes over."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.tensors = [parameter.clone() for parameter in parameters]
        self._arrays: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.tensors)

    def __getitem__(self, index: Any) -> Any:
        if index not in self._arrays:
            with GENERATOR_LOCK:
                self._arrays[index] = self.tensors[index].numpy(force=True)
        return self._arrays[index]


def generator_of(device: torch.device) -> torch.Generator | None:
    """The default generator of a device in use, if it has one apart from the CPU's."""
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index or 0]
    return _C._mps_get_default_generator() if device.type == "mps" else None


@contextlib.contextmanager
def seeded_device(device: torch.device, find_seed: Callable[[], int]) -> Iterator[None]:
    """Borrow the generator of `device`, seeded, and put it back as it was."""
    with GENERATOR_LOCK, contextlib.ExitStack() as stack:
        if (generator := generator_of(device)) is not None:
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(find_seed())
        yield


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
