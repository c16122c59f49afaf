"""What a module has learned, on its way to workers, other learners, targets and checkpoints."""

import contextlib
import copy
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from flowrl import fast
from flowrl.checkpoint.inventory import take_inventory
from flowrl.checkpoint.kinds import kind_of
from flowrl.data.weights import Layout, Weights, as_views
from flowrl.errors import ConfigError, DataError, FlowWarning, did_you_mean
from flowrl.flow.references import is_builtin
from flowrl.learning.devices import DeviceParameters, flatten_rnns
from flowrl.learning.held import Survey, holder_of, is_stock, load_others

Module = TypeVar("Module", bound=nn.Module)


class ModuleWeights:
    """The parameters, buffers and attributes of `module`, whatever they are at the time.

    With `parts`, only those of the module itself and of the children so named; with `rest`, only
    all the others. The float32 parameters travel as one array, and the others by name.
    """

    def __init__(
        self, module: nn.Module, parts: Sequence[str] | None = None, rest: bool = False
    ) -> None:
        self.module = module
        self._parts, self._rest = parts, rest
        self._unchanged: Callable[[], bool] | None = None
        self._blend: tuple[object, object, Any] = None, None, None
        self._refresh()
        self.layout: Layout = self._layout
        self._known = self._survey().holders

    def _refresh(self) -> None:
        if self._unchanged and self._unchanged():
            return
        owners = dict(_modules_of(self.module, self._parts))
        parameters = _parameters_of(owners)
        if self._rest:
            taken = {id(found) for found in (*owners.values(), *parameters.values())}
            owners = {n: m for n, m in _modules_of(self.module, None) if id(m) not in taken}
            parameters = {n: p for n, p in _parameters_of(owners).items() if id(p) not in taken}
        self._floats = {n: p.detach() for n, p in parameters.items() if p.dtype is torch.float32}
        self._odd = {n: p for n, p in parameters.items() if p.dtype is not torch.float32}
        self._layout = {name: tuple(tensor.shape) for name, tensor in self._floats.items()}
        self._holders = {name: m for name, m in owners.items() if not is_stock(m)}
        # Only a user's module would read what was added to one of torch's layers.
        has_users = any(not is_builtin(type(m)) for m in self._holders.values())
        stock = {name: m for name, m in owners.items() if name not in self._holders}
        self._layers = {n: m for n, m in stock.items() if has_users and not is_builtin(type(m))}
        on_cpu = all(tensor.is_cpu for tensor in self._floats.values())
        self._arrays = tuple(t.numpy() for t in self._floats.values()) if on_cpu else None
        self._unchanged = fast.watch_parameters(self.module)

    @property
    def size(self) -> int:
        """The number of float32 parameters."""
        return sum(map(math.prod, self.layout.values()))

    def copy(self) -> Weights:
        self._refresh_same_layout()
        if not self._floats:
            flat = np.zeros(0, np.float32)
        elif self._arrays is None:
            flat = torch.cat([tensor.reshape(-1) for tensor in self._floats.values()]).cpu().numpy()
        else:
            flat = np.concatenate(self._arrays, axis=None)
        return Weights(flat, self._others())

    def lend(self) -> Weights:
        """Like `copy`, but if it can, with views that are good until the module next changes."""
        self._refresh_same_layout()
        if self._arrays is None or self._unchanged is None:
            return self.copy()
        return Weights(self._arrays, self.others())

    def copy_on_device(self) -> Weights:
        """Like `copy`, but the float32 parameters stay where they are."""
        self._refresh_same_layout()
        return Weights(DeviceParameters(self._floats.values()), self.others())

    def others(self) -> dict[str, Any]:
        """Copies of all but the float32 parameters, in the parts that it last found."""
        return self._others() if self._holders or self._odd else {}

    def load(self, weights: Weights) -> None:
        self._refresh_same_layout()
        arrays = as_views(weights.parameters, self.layout)
        for tensor, array in zip(self._floats.values(), arrays, strict=True):
            tensor.copy_(torch.tensor(array, device="cpu"))
        load_others(self.module, weights.others)

    def blend_from(self, source: "ModuleWeights", tau: float) -> None:
        """Polyak averaging, θ ← τ θ_source + (1 − τ) θ. What is not a float tensor is copied."""
        self._refresh_same_layout()
        source._refresh_same_layout()
        if self._blend[0] is not self._arrays or self._blend[1] is not source._arrays:
            quick = (
                self._arrays and source._arrays and fast.native_blend(self._arrays, source._arrays)
            )
            self._blend = self._arrays, source._arrays, quick
        if tau != 1 and self._blend[2]:
            self._blend[2](tau)
        else:
            for own, theirs in zip(self._floats.values(), source._floats.values(), strict=True):
                own.copy_(theirs) if tau == 1 else own.lerp_(theirs, tau)
        if source._holders or source._odd:
            load_others(self.module, source._others(), tau)

    def _refresh_same_layout(self) -> None:
        self._refresh()
        if self._layout is not self.layout:
            if list(self._layout.items()) != list(self.layout.items()):
                changed = sorted(dict(self._layout.items() ^ self.layout.items()))
                raise ConfigError(
                    f"The model's parameters {changed} were added, removed, or given another shape "
                    "or dtype after its policy was built. Do that in make_model()."
                )
            self._layout = self.layout

    def _others(self) -> dict[str, Any]:
        survey = self._survey()
        if survey.holders.keys() - self._known.keys() and (strays := survey.strays(self._known)):
            self._known |= survey.holders
            warnings.warn(
                f"The model's {strays[0]} was made after its policy was built, so workers and the "
                "target network do not get it. Make it in __init__, or keep it in tensors.",
                FlowWarning,
                stacklevel=2,
            )
        return {n: p.detach().to("cpu", copy=True) for n, p in self._odd.items()} | survey.values

    def _survey(self) -> Survey:
        survey = Survey(self.module)
        for prefix, holder in self._holders.items():
            survey.add(prefix, holder)
        for prefix, layer in self._layers.items():
            survey.add(prefix, layer, stock=True)
        return survey


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Every parameter, and then every buffer."""
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def check_named(module: nn.Module, named: Mapping[str, Any], required: Sequence[str]) -> None:
    """Raise `DataError` unless all of `named` fit `module`, and include the `required` names."""
    parameters = dict(module.named_parameters())
    for name, value in named.items():
        try:
            now = operator.attrgetter(name)(module)
        except (AttributeError, TypeError):
            known = named_tensors(module)
            message = f"The model has no weight named {name!r}.{did_you_mean(name, known)}"
            raise DataError(message) from None
        if name in parameters and tuple(np.shape(value)) != now.shape:
            raise DataError(
                f"{name!r} has shape {tuple(np.shape(value))}, but the model's has "
                f"{tuple(now.shape)}."
            )
    for name in required:
        if name not in named:
            raise DataError(f"These weights lack {name!r}, which the model has.")


def load_named(module: nn.Module, named: Mapping[str, Any]) -> None:
    """Set tensors from arrays or tensors, each in the dtype that it has in the module."""
    tensors = {}
    for name, value in named.items():
        tensor = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        now = getattr(holder_of(module, name), name.rpartition(".")[2], None)
        if isinstance(now, Tensor):
            tensor = tensor.to(now.dtype)
            if tensor.layout != now.layout:
                tensor = tensor.to_sparse(layout=now.layout)
        tensors[name] = tensor
    load_others(module, tensors)


def copy_of(module: Module) -> Module:
    """A deep copy, even where a forward pass has left tensors with a graph in it."""
    held = (entry.value for entry in take_inventory(module, kind_of).values())
    derived = {id(v): v.detach().clone() for v in held if isinstance(v, Tensor) and not v.is_leaf}
    try:
        copied = copy.deepcopy(module, derived)
    except (TypeError, RuntimeError) as error:
        raise ConfigError(
            f"make_model() gave a {type(module).__name__} that cannot be copied, as it must be for "
            f"acting: {error}. It should hold neither its policy, nor a lock or an open file."
        ) from error
    flatten_rnns(copied)
    return copied


def frozen_copy(module: Module, parts: Sequence[str] | None = None) -> Module:
    """A copy in evaluation mode that takes no gradient; with `parts`, of only those children."""
    copied = copy_of(module)
    for name, _ in list(copied.named_children()):
        if parts is not None and name not in parts:
            setattr(copied, name, None)
    for parameter in copied.parameters():
        parameter.grad = None
    return copied.requires_grad_(False).eval()


@contextlib.contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """As the workers run a model: dropout draws nothing, and batch norm learns nothing."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:  # A part that its author put in either mode stays there.
            part.training = training


def _modules_of(module: nn.Module, parts: Sequence[str] | None) -> Iterator[tuple[str, nn.Module]]:
    """Each once, with the prefix of its tensors' names."""
    seen = set()
    for name, found in module.named_modules(remove_duplicate=False):
        is_wanted = parts is None or not name or name.partition(".")[0] in parts
        if is_wanted and id(found) not in seen:
            seen.add(id(found))
            yield name + "." * bool(name), found


def _parameters_of(owners: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    found: dict[int, tuple[str, Tensor]] = {}
    for prefix, owner in owners.items():
        for name, parameter in owner.named_parameters(recurse=False):
            found.setdefault(id(parameter), (prefix + name, parameter))
    return dict(found.values())
