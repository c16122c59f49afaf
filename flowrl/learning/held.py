"""What a module holds beside its parameters, as plain data by dotted name.

A name leads through attributes, and through containers by position: `stats.mean`, `banks.0.size`.
"""

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.distributions import Distribution

from flowrl.checkpoint import kinds
from flowrl.settings import Settings

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_STOCK_LAYERS = (nn.Linear, nn.Conv2d, nn.ReLU, nn.Sequential, nn.ModuleList)
_OF_STOCK_LAYERS = _OF_EVERY_MODULE | {*nn.Linear.__constants__, *nn.Conv2d.__constants__}
_OF_STOCK_LAYERS |= {"inplace", "transposed", "_reversed_padding_repeated_twice"}
_SCALARS = (bool, int, float, str, type(None), np.generic)
_DICTS = (dict, OrderedDict, defaultdict, Counter)
_SEQUENCES = (list, tuple, deque, set)
_ABSENT: Any = object()


def is_stock(module: nn.Module) -> bool:
    """Whether it has nothing to find unless a user adds it. Looking costs microseconds."""
    kind = type(module)
    is_ours = kind.__module__.startswith("flowrl.") and not getattr(kind, "holds_state", False)
    return (is_ours or kind in _STOCK_LAYERS) and not module._buffers


class Survey:
    """Copies of what the modules of one `model` hold, in `values`.

    `holders` has the class of each object that was looked into, which a receiver must have too.
    """

    def __init__(self, model: nn.Module) -> None:
        self.values: dict[str, Any] = {}
        self.holders: dict[str, type] = {}
        self._model = model
        self._seen: set[int] = set()

    def add(self, prefix: str, module: nn.Module, stock: bool = False) -> None:
        attributes = vars(module)
        for name, buffer in module._buffers.items():
            if buffer is not None:
                self.values[prefix + name] = buffer.detach().to("cpu", copy=True)
        usual = _OF_STOCK_LAYERS if stock else _OF_EVERY_MODULE
        for name in [name for name in attributes if name not in usual]:
            if _is_constant(value := attributes[name]):
                self.values[prefix + name] = value
            else:
                self._add(prefix + name, value)

    def _add(self, path: str, value: Any) -> None:
        if not self._seen:
            model = self._model
            self._seen.update(map(id, (*model.modules(), *model.parameters(), *model.buffers())))
        if _is_data(value, self._seen):
            self.values[path] = _on(torch.device("cpu"), value)
        elif id(value) not in self._seen and (parts := _parts_of(value)):
            self._seen.add(id(value))
            self.holders[path] = type(value)
            for key, part in parts.items():
                self._add(f"{path}.{key}", part)

    def strays(self, known: Mapping[str, type]) -> list[str]:
        """The holders with values that a copy which has only the `known` ones cannot take."""
        new = [path for path, cls in self.holders.items() if known.get(path) is not cls]
        caches = tuple(f"{path}." for path in new if issubclass(self.holders[path], Distribution))
        names = [name for name in self.values if not name.startswith(caches)]
        return [path for path in new if any(name.startswith(f"{path}.") for name in names)]


def _is_constant(value: Any) -> bool:
    """It needs no copy, and no search of the model for what else holds it."""
    return all(map(_is_constant, value)) if type(value) is tuple else isinstance(value, _SCALARS)


def _parts_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, Settings):
        return vars(value)
    if isinstance(value, dict | list | tuple | deque):
        return dict(enumerate(value.values() if isinstance(value, dict) else value))
    if isinstance(value, Space) or kinds.is_marked(value):
        return {}
    kind = kinds.kind_of(value)
    if kind == "module":  # One that is kept out of the model's parameters.
        return kinds.parts_of(value, kind)
    is_users = kind in ("object", "stateful") and not type(value).__module__.startswith("flowrl.")
    return kinds.parts_of(value, "object") if is_users else {}


def _is_data(value: Any, others: Container[int]) -> bool:
    """Tensors among `others` travel by themselves, and a forward pass derived any with a graph."""
    if isinstance(value, Tensor):
        return value.grad_fn is None and id(value) not in others
    if type(value) in _DICTS:
        return all(_is_data(item, others) for item in value.items())
    if type(value) in _SEQUENCES:
        return all(_is_data(item, others) for item in value)
    return isinstance(value, _SCALARS) or (type(value) is np.ndarray and not value.dtype.hasobject)


def _tensors_in(data: Any) -> Iterator[Tensor]:
    if isinstance(data, Tensor):
        yield data
    elif isinstance(data, _DICTS + _SEQUENCES):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _tensors_in(item)


def _on(device: torch.device, data: Any) -> Any:
    """A deep copy, with its tensors on `device`."""
    moved = {id(tensor): tensor.detach().to(device, copy=True) for tensor in _tensors_in(data)}
    return copy.deepcopy(data, moved)


def holder_of(module: nn.Module, path: str) -> Any:
    """What has the last name of `path`; None if this module has no such thing."""
    holder = module
    for name in path.split(".")[:-1]:
        if (holder := _part(holder, name)) is _ABSENT:
            return None
    return holder


def _part(holder: Any, name: str) -> Any:
    if isinstance(holder, dict | list | tuple | deque):
        items = list(holder.values() if isinstance(holder, dict) else holder)
        return items[int(name)] if name.isdigit() and int(name) < len(items) else _ABSENT
    return getattr(holder, name, _ABSENT)


def _bind(holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, nn.Module):
        setattr(holder, name, value)
    elif not isinstance(holder, dict | list | tuple | deque):
        kinds.set_part(holder, "object", name, value)  # It may be frozen.
    elif not isinstance(holder, tuple) and _part(holder, name) is not _ABSENT:
        holder[list(holder)[int(name)] if isinstance(holder, dict) else int(name)] = value


@torch.no_grad()
def load_others(module: nn.Module, others: Mapping[str, Any], tau: float = 1.0) -> None:
    """Set the tensors and attributes of these dotted names, in place where they fit."""
    for path, value in others.items():
        if (holder := holder_of(module, path)) is None:
            continue
        name = path.rpartition(".")[2]
        now = _part(holder, name)
        if isinstance(value, Tensor) and isinstance(now, Tensor) and _form(now) == _form(value):
            is_registered = isinstance(holder, nn.Module) and name not in vars(holder)
            if tau != 1 and is_registered and value.is_floating_point() and not value.is_sparse:
                now.lerp_(value.to(now.device), tau)
            else:
                now.copy_(value)
        elif isinstance(value, _SCALARS):
            _bind(holder, name, value)
        elif not is_same(now, value):
            like = next(_tensors_in([now, *module.parameters()]), None)
            _bind(holder, name, _on(torch.device("cpu") if like is None else like.device, value))


def _form(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.layout


def is_same(first: Any, second: Any) -> bool:
    """`==` for the values of a `Survey`."""
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor):
        alike = (first.dtype, first.device) == (second.dtype, second.device)
        return alike and torch.equal(first.to_dense(), second.to_dense())
    if isinstance(first, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second)
    if isinstance(first, dict):
        return is_same(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple | deque):
        return len(first) == len(second) and all(map(is_same, first, second))
    return bool(first == second)
