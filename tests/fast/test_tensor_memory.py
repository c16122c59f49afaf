"""The checks that read bytes see what the slow ones see."""

import ctypes
import types
from collections import OrderedDict

import pytest
import torch
from torch import nn

from flowrl.fast import native, tensor_memory
from flowrl.fast.recording.guard import Guard
from flowrl.fast.unmoved import Unmoved

pytestmark = pytest.mark.skipif(bool(native.missing), reason="The C kernels are missing.")


def watching(guard):
    for _ in range(3):
        assert guard.changed() is None
    assert guard._watch
    return guard


def new_data(make):
    return lambda tensor: setattr(tensor, "data", make(tensor.data))


MOVES = {
    "copy": new_data(torch.clone),
    "fewer rows": new_data(lambda data: data[:2]),
    "turned": new_data(torch.t),
    "integers": new_data(lambda data: data.view(torch.int32)),
    "doubles": new_data(torch.Tensor.double),
    "more axes": lambda tensor: tensor.unsqueeze_(0),
    "six axes": new_data(lambda data: data.view(1, 1, 1, 1, 3, 3)),
    "shared": lambda tensor: tensor.share_memory_(),
    "set": lambda tensor: tensor.set_(torch.ones(3, 3)),
}
CHANGES = MOVES | {
    "negated": new_data(torch._neg_view),
    "class": lambda tensor: setattr(tensor, "__class__", nn.Parameter),
    "trained": lambda tensor: tensor.requires_grad_(True),
    "given a history": lambda tensor: tensor.add_(torch.ones(3, requires_grad=True)),
}
TENSORS = {
    "plain": lambda: torch.ones(3, 3),
    "frozen": lambda: torch.ones(3, 3, requires_grad=True).requires_grad_(False),
    "view": lambda: torch.ones(4, 3)[1:],
}


@pytest.mark.parametrize("make", TENSORS.values(), ids=TENSORS)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_guard_sees_each_change_of_a_tensor_but_its_values(make, change):
    guard, tensor = Guard(), make()
    guard.tensor(tensor, "it")
    watching(guard)
    tensor.mul_(2)
    assert native.unchanged(guard._watch)
    change(tensor)
    assert guard.changed() == "it"


@pytest.mark.parametrize("change", ["trained", "given a history"])
def test_a_guard_sees_a_view_come_to_need_a_gradient_through_its_base(change):
    guard, base = Guard(), TENSORS["frozen"]()
    guard.tensor(base[1], "it")
    watching(guard)
    CHANGES[change](base)
    assert guard.changed() == "it"


def test_a_guard_sees_a_swap():
    guard, tensor = Guard(), torch.ones(3)
    guard.tensor(tensor, "it")
    watching(guard)
    torch.utils.swap_tensors(tensor, torch.ones(3))
    assert guard.changed() == "it"


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_arrays_are_known_to_be_stale(move):
    tensor = torch.ones(3, 3)
    unmoved = Unmoved([], [tensor])
    assert unmoved()
    assert unmoved()
    move(tensor)
    assert not unmoved()


@pytest.mark.parametrize("kind", [dict, OrderedDict])
@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.update(a=2),
        lambda table: table.__ior__({"a": 2}),
        lambda table: table.setdefault("b"),
        lambda table: table.pop("a"),
        lambda table: table.popitem(),
        lambda table: table.clear(),
        lambda table: exec("a = 2", {}, table),
    ],
)
def test_a_guard_sees_each_change_of_a_dict(kind, change):
    guard, table = Guard(), kind(a=1)
    guard.entry(table, "a", "it")
    guard.entry(table, "b", "it")
    watching(guard)
    table["c"] = table.pop("c", 0)
    del table["c"]
    assert guard.changed() is None
    change(table)
    assert guard.changed() == "it"


@pytest.mark.parametrize("kind", [types.SimpleNamespace, type("Plain", (), {})])
def test_a_guard_sees_a_store_that_the_interpreter_has_specialised(kind):
    owner = kind()
    for value in range(100):
        owner.value = value
        if value:
            assert guard.changed() == "it"  # noqa: F821
        guard = Guard()
        guard.entry(vars(owner), "value", "it")
        watching(guard)


def test_a_guard_sees_a_base_class_change():
    base = type("Base", (), {"value": 1})
    guard, kind = Guard(), type("Derived", (base,), {})
    guard.classes.watch(kind)
    guard.classes.contents(items := [1], "it")
    assert kind.value == 1
    watching(guard)
    base.value = items[0] = 2
    assert guard.changed() == "it"


def test_the_bytes_that_are_read_lie_inside_torchs_objects():
    """Under the address sanitizer the sizes are exact."""
    size_of = getattr(ctypes.CDLL(None), "malloc_usable_size", None)
    if size_of is None:
        pytest.skip("This C library does not tell the size of a block.")
    size_of.argtypes, size_of.restype = [ctypes.c_void_p], ctypes.c_size_t
    layout, tensor = tensor_memory._layout(), torch.ones(3, requires_grad=True)
    autograd = ctypes.c_void_p.from_address(tensor._cdata + layout.autograd).value
    assert layout.pointer_end <= torch.Tensor.__basicsize__
    assert layout.form.stop <= size_of(tensor._cdata)
    assert layout.data + 8 <= size_of(tensor.untyped_storage()._cdata)
    assert 8 * tensor_memory._SEARCHED["autograd"] <= size_of(autograd)
