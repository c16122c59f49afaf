"""Views of the bytes in which torch keeps a tensor's form, as asking for it takes far longer.

Where they lie is found on scratch tensors, and then tried against each way to change one. If any
change goes unseen, there are no views.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

_WORD = ctypes.sizeof(ctypes.c_void_p)
_MOST_AXES = 5  # Further sizes and strides are kept elsewhere.
_SEARCHED = {"tensor": 32, "storage": 6, "autograd": 20}  # Words.


class _Layout(NamedTuple):
    """Offsets in bytes."""

    pointer_end: int  # In the Python object, of the pointer to torch's.
    form: range  # In torch's: the storage, sizes, strides, offset, dtype and device.
    autograd: int  # In that too, of the pointer to what autograd keeps.
    requires_grad: int  # In what autograd keeps.
    grad_fn: int
    data: int  # In the storage.


def form_views(tensors: Iterable[Tensor]) -> list[memoryview] | None:
    """While these hold the same bytes, each tensor has its type, form, memory and `requires_grad`.

    Compare them in order, and stop at a difference: each is kept alive by an earlier one.
    """
    tensors = list(tensors)
    bases = [tensor._base for tensor in tensors if tensor._base is not None]
    if not all(map(_is_simple, tensors + bases)):
        return None
    return _views(tensors, layout) if (layout := _layout()) else None


def _is_simple(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.dim() <= _MOST_AXES and tensor.is_leaf


def _views(tensors: list[Tensor], layout: _Layout) -> list[memoryview]:
    views = []
    for tensor in tensors:
        views += [
            _bytes(id(tensor) + _WORD, layout.pointer_end - _WORD),
            _bytes(tensor._cdata + layout.form.start, len(layout.form)),
            _bytes(tensor.untyped_storage()._cdata + layout.data, _WORD),
        ]
        views += _autograd_views(tensor, layout)
        if (base := tensor._base) is not None:  # A view needs a gradient as soon as that does.
            views += [_bytes(base._cdata + layout.autograd, _WORD), *_autograd_views(base, layout)]
    return views


def _autograd_views(tensor: Tensor, layout: _Layout) -> list[memoryview]:
    if not (autograd := ctypes.c_void_p.from_address(tensor._cdata + layout.autograd).value):
        return []
    return [_bytes(autograd + layout.requires_grad, 1), _bytes(autograd + layout.grad_fn, _WORD)]


def _bytes(address: int, count: int) -> memoryview:
    return memoryview((ctypes.c_ubyte * count).from_address(address))


def _offset(address: int, kind: str, value: int) -> int:
    """It reads no further than it must, so as to stay inside the object."""
    offsets = range(0, _SEARCHED[kind] * _WORD, _WORD)
    return next(at for at in offsets if ctypes.c_size_t.from_address(address + at).value == value)


@functools.cache
def _layout() -> _Layout | None:
    if sys.implementation.name != "cpython":  # Where `id` is an address.
        return None
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        try:
            layout = _found()
        except (StopIteration, ValueError):
            return None
        return layout if all(_sees(change, layout) for change in _CHANGES) else None


def _scratch() -> Tensor:
    with torch.inference_mode(False):
        return torch.zeros(3, 3, dtype=torch.float32, device="cpu")


def _give_a_history(tensor: Tensor) -> None:
    with torch.inference_mode(False), torch.enable_grad():
        tensor.add_(_scratch().requires_grad_(True))


def _found() -> _Layout:
    tensor = _scratch()
    own, storage = tensor._cdata, tensor.untyped_storage()._cdata
    keys = torch._C._dispatch_keys(tensor).raw_repr()
    form = range(_offset(own, "tensor", storage), _offset(own, "tensor", keys) + _WORD)
    words = _bytes(own + form.start, len(form)).cast("B").cast("P")
    before = words.tolist()
    tensor.requires_grad_(True)
    (autograd,) = (n for n, word in enumerate(words) if word != before[n] and not before[n])
    flags = _bytes(words[autograd], _SEARCHED["autograd"] * _WORD).cast("B")
    before = flags.tolist()
    tensor.requires_grad_(False)
    (flag,) = (n for n, byte in enumerate(flags) if (before[n], byte) == (1, 0))
    pointers = flags[: flag - flag % _WORD].cast("P")
    before = pointers.tolist()
    _give_a_history(tensor)
    grad_fn = next(n for n, word in enumerate(pointers) if word and not before[n])
    return _Layout(
        _offset(id(tensor), "storage", own) + _WORD,
        form,
        form.start + autograd * _WORD,
        flag,
        grad_fn * _WORD,
        _offset(storage, "storage", tensor.data_ptr()),
    )


def _sees(change: Callable[[Tensor], object], layout: _Layout) -> bool:
    tensor = _scratch().requires_grad_(True).requires_grad_(False)
    views = _views([tensor], layout)
    before = list(map(bytes, views))
    change(tensor)
    return any(bytes(view) != then for view, then in zip(views, before, strict=True))


_CHANGES: list[Callable[[Tensor], object]] = [
    lambda tensor: tensor.requires_grad_(True),
    _give_a_history,
    lambda tensor: tensor.t_(),
    lambda tensor: tensor.resize_(2, 3),
    lambda tensor: tensor.untyped_storage().resize_(1024),
    lambda tensor: setattr(tensor, "data", tensor.clone()),
    lambda tensor: setattr(tensor, "data", tensor.view(torch.int32)),
    lambda tensor: setattr(tensor, "__class__", torch.nn.Parameter),
]
