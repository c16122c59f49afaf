"""Noting every kernel that a loss calls, as it runs.

Each is carried out as a replay would carry it out. So an evaluation gives the same bits whether it
is recorded or replayed, and none has to be made twice.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from flowrl.fast.native.with_torch import run_beside_torch
from flowrl.fast.recording.decompositions import decomposition_of
from flowrl.fast.recording.native_rules import native_calls
from flowrl.fast.recording.places import at_users_line
from flowrl.fast.recording.trace import READ, Op, Trace, View, flatten, replace

aten = torch.ops.aten

READS_VALUES = "it reads a tensor's value in Python"
# Batch normalisation writes these although its schema does not say so.
_UNDECLARED_WRITES = ("running_mean", "running_var")


class Recorder(TorchDispatchMode):
    """If `obstacle` is set afterwards, `ops` must not be used."""

    def __init__(self) -> None:
        super().__init__()
        self.ops: list[Op] = []
        self.obstacle: str | None = None
        self.before_op: Callable[[], None] = lambda: None
        self.outside: set[int] = set()
        """The buffers that no recorded operation made."""
        self.literals: set[int] = set()
        """Those of them that hold values from Python."""
        self.storages: list[Any] = []
        """Of each buffer. They are held, so that no identity is reused."""
        self._numbers: dict[int, int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operation imports torch._dynamo, which takes seconds.

    def refuse(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or at_users_line(obstacle)

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        self.before_op()
        with torch._C.DisableTorchFunction():
            if not all(map(_is_plain, _tensors_in(args, kwargs))):
                self.refuse("it uses a sparse, complex or subclassed tensor")
                return function(*args, **kwargs)
            if simpler := decomposition_of(function, args):
                torchs = _for_its_form(function, args, kwargs)
                with self:
                    return _laid_out_like(torchs, simpler(*args, **kwargs))
            if function is aten.lift_fresh.default:
                self.literals.add(self.view(args[0]).buffer)
                if args[0].untyped_storage().resizable():  # Not numpy's memory.
                    function = aten.clone.default  # `torch.tensor(0.0)` starts afresh each time.
            return self._record(function, args, kwargs)

    def _record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        changed = self._written_by(function, args, kwargs)
        if changed & self.literals:
            self.refuse("it writes to a tensor that shares memory with a numpy array")
        views = replace((args, kwargs), Tensor, self.view)
        try:
            returned = _carry_out(function, args, kwargs)
        except Exception:
            self.refuse("it catches an error of torch's")
            raise
        if obstacle := _obstacle_in(function, args, returned):
            self.refuse(obstacle)
        known = len(self.storages)
        made = [
            self.view(leaf, made_here=True) if isinstance(leaf, Tensor) else None
            for leaf in flatten(returned)
        ]
        results = [view if view and view.buffer >= known else None for view in made]
        if torch.Tag.data_dependent_output in function.tags:
            self.ops.append(Op(READ, (function, returned, *views[0]), views[1], [], set()))
        elif changed or any(results) or (returned is None and function.namespace == "aten"):
            if "out" in kwargs:  # It may have been resized.
                views = replace((args, kwargs), Tensor, self.view)
            self.ops.append(Op(function, views[0], views[1], results, changed))
        return returned

    def _written_by(self, function: Any, args: Any, kwargs: dict[str, Any]) -> set[int]:
        changed: set[int] = set()
        if torch.Tag.inplace_view not in function.tags:
            for index, argument in enumerate(function._schema.arguments):
                alias = argument.alias_info
                if (alias and alias.is_write) or argument.name in _UNDECLARED_WRITES:
                    value = args[index] if index < len(args) else kwargs.get(argument.name)
                    changed |= {self.view(t).buffer for t in flatten(value) if t is not None}
        return changed

    def view(self, tensor: Tensor, made_here: bool = False) -> View:
        if not _is_plain(tensor):
            self.refuse("it uses a sparse, complex or subclassed tensor")
            tensor = torch.empty(0, device="cpu")
        storage = tensor.untyped_storage()
        number = self._numbers.setdefault(storage._cdata, len(self.storages))
        if number == len(self.storages):
            self.storages.append(storage)
            if not made_here:
                self.outside.add(number)
        offset = int(tensor.storage_offset())
        return View(number, tensor.dtype, offset, tuple(tensor.shape), tensor.stride())

    def trace(self, ops: list[Op], outside: set[int]) -> Trace:
        """`ops`, which find the buffers in `outside` where they are now."""
        return Trace(
            ops,
            buffers=[(storage.nbytes(), storage.device) for storage in self.storages],
            outside={number: bytes_of(self.storages[number]) for number in outside},
        )

    def forget_from(self, first: int) -> None:
        """Let go of the buffers from this number on."""
        for storage in self.storages[first:]:
            del self._numbers[storage._cdata]
        del self.storages[first:]
        self.outside = {number for number in self.outside if number < first}
        self.literals &= self.outside


def _carry_out(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Torch checks the arguments and lays out the result; a C kernel, if one fits, computes it."""
    in_place = function._schema.is_mutable
    returned = None if in_place else function(*args, **kwargs)
    with torch.no_grad():
        calls = native_calls(function, args, kwargs, list(flatten(returned)))
    if not calls:
        return function(*args, **kwargs) if in_place else returned
    if in_place:
        returned = args[0]
        like = returned.new_empty_strided(returned.shape, returned.stride())
        function(like, *args[1:], **kwargs)
    run_beside_torch([bound.call for bound in calls])
    return returned


def _for_its_form(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Torch's result, for its checks and its strides. It uses up no random numbers."""
    if torch.Tag.nondeterministic_seeded in function.tags:
        kwargs = kwargs | {"generator": torch.Generator()}
    return function(*args, **kwargs)


def _laid_out_like(model: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_laid_out_like, model, result))
    if (result.shape, result.stride()) == (model.shape, model.stride()):
        return result
    return result.new_empty_strided(model.shape, model.stride()).copy_(result.view(model.shape))


def _obstacle_in(function: Any, args: tuple[Any, ...], returned: Any) -> str | None:
    if function is aten.index.Tensor:
        masks = [i for i in args[1] if i is not None and i.dtype in (torch.bool, torch.uint8)]
        return "it indexes with a mask, so a shape depends on the data" if masks else None
    if torch.Tag.dynamic_output_shape in function.tags:
        return f"the shape that `{function.overloadpacket.__name__}` gives depends on the data"
    if torch.Tag.data_dependent_output in function.tags and type(returned) is not bool:
        return READS_VALUES
    if function.namespace not in ("aten", "prim", "prims"):
        return f"it calls the operator `{function}`"
    return None


def _tensors_in(args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    return [leaf for leaf in flatten([args, list(kwargs.values())]) if isinstance(leaf, Tensor)]


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        and tensor.layout is torch.strided
        and not (tensor.is_complex() or tensor.is_neg() or tensor.is_nested or tensor.is_meta)
        and not (tensor.is_quantized or tensor._is_zerotensor())
    )


def bytes_of(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
