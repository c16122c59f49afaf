"""The devices that these tests run on: a real GPU (`pytest -m cuda`), or else a stand-in.

The stand-in is a backend of torch's spare device type, whose kernels are the CPU's. Its tensors
have addresses, views and gradients of their own. As on CUDA, they cannot meet the CPU's in an
operation, or become arrays. It has no streams, graphs or generator.
"""

import functools
import itertools
import threading
import types

import pytest
import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._pytree import tree_map_only

from flowrl.learning import devices

aten = torch.ops.aten
KEY = "PrivateUse1"
CPU, DEVICE = torch.device("cpu"), torch.device("privateuseone", 0)
CPU_KERNEL = torch.DispatchKeySet(torch.DispatchKey.CPU)
# Those that change only how a tensor sees its memory.
VIEWS = ["as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"]
VIEWS += ["set_.source_Storage", "set_.source_Storage_storage_offset", "set_.source_Tensor"]
# Those that torch would hand to a kernel which the CPU has not.
WHOLE = ["convolution", "convolution_backward", "native_layer_norm"]
RECURRENT = ["gru_cell", "lstm_cell", "gru.input", "lstm.input"]
TAKE_CPU_INDEXES = {"index", "index_put_", "_index_put_impl_"}


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(aten, packet), variant or "default")


def relabelled(storage, device):
    """The same bytes, said to be on `device`."""
    size = storage.nbytes()
    other = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), device, size)
    other.owner = storage
    return other


def seen_from(device, tensor):
    if device == CPU:
        other = torch.empty(0, dtype=tensor.dtype, device=CPU)
    else:
        other = torch._C._acc.create_empty_tensor((0,), tensor.dtype)
    place = tensor.storage_offset(), tensor.shape, tensor.stride()
    storage = relabelled(tensor.untyped_storage(), device)
    aten.set_.source_Storage_storage_offset.redispatch(CPU_KERNEL, other, storage, *place)
    return other


class StandIn:
    """`reads` counts the copies to the CPU, and `writes` those from it.

    `watcher`, if set, is called at every operation.
    """

    device = DEVICE

    def __init__(self):
        self.is_available, self.reads, self.writes, self.watcher = False, 0, 0, None

    def install(self):
        """For good, as torch cannot forget a backend. Outside its tests it is not available."""
        torch.ones((), requires_grad=True).backward()  # Or autograd would start a thread for it.
        module = types.ModuleType(DEVICE.type)
        module.is_available = module.is_initialized = lambda: self.is_available
        module.current_device, module.device_count = lambda: 0, lambda: int(self.is_available)
        module._is_in_bad_fork, module.manual_seed_all = lambda: False, lambda seed: None
        # With no Python frames, which a recording would take for the loss's own callbacks.
        hooks = backend_registration._DummyPrivateUse1Hook
        guard = backend_registration._DummyDeviceGuard
        hooks.has_primary_context = [0].__contains__
        guard.type_ = itertools.repeat(torch._C._autograd.DeviceType.PrivateUse1).__next__
        backend_registration._setup_privateuseone_for_python_backend(DEVICE.type, module)

        with_cpu_kernels = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
        names = [name[6:] for name in with_cpu_kernels if name.startswith("aten::")]
        kernels = {name: functools.partial(self.run, overload(name)) for name in names + WHOLE}
        kernels |= {n: functools.partial(overload(n).redispatch, CPU_KERNEL) for n in VIEWS}
        kernels |= {"_copy_from": self.copy, "resize_": self.resize}
        self._library = torch.library.Library("aten", "IMPL")
        for name, kernel in kernels.items():
            self._library.impl(name, kernel, KEY)
        for name in RECURRENT:
            kernel = functools.partial(self.by_way_of_cpu, overload(name))
            self._library.impl(name, kernel, f"Autograd{KEY}")

    def run(self, operation, *args, **keywords):
        if self.watcher:
            self.watcher()
        name, given = operation.overloadpacket.__name__, {}
        self.reads += name == "_local_scalar_dense"

        def lowered(value, is_out=False):
            if isinstance(value, list | tuple):
                return [lowered(item, is_out) for item in value]
            if isinstance(value, torch.device):
                return CPU
            if not isinstance(value, Tensor):
                return value
            if value.is_cpu:
                is_index = name in TAKE_CPU_INDEXES and not value.is_floating_point()
                if is_out or (value.dim() and not is_index):
                    raise mixed(operation)
                return value
            if is_out and not value.numel():  # The kernel will give it its size.
                twin = torch.empty(0, dtype=value.dtype, device=CPU)
            else:
                twin = seen_from(CPU, value)
            given[id(twin)] = value, twin
            return twin

        def raised(result):
            if id(result) not in given:
                return seen_from(DEVICE, result)
            tensor = given[id(result)][0]
            if tensor.shape != result.shape:
                tensor.set_(seen_from(DEVICE, result))
            return tensor

        schema = operation._schema.arguments
        if schema[0].is_write and isinstance(args[0], Tensor) and args[0].is_cpu:
            raise mixed(operation)
        outs = {argument.name for argument in schema if argument.is_out}
        keywords = {key: lowered(value, key in outs) for key, value in keywords.items()}
        pairs = zip(schema, args, strict=False)
        if any(str(a.type) == "Tensor" and not isinstance(value, Tensor) for a, value in pairs):
            operation = operation.overloadpacket  # A number in a tensor's place has its overload.
        return tree_map_only(Tensor, raised, operation(*lowered(args), **keywords))

    def copy(self, source, target, non_blocking=False):
        if self.watcher:
            self.watcher()
        self.reads += target.is_cpu
        self.writes += source.is_cpu
        into, values = (t if t.is_cpu else seen_from(CPU, t) for t in (target, source))
        into.copy_(values)
        return target

    def resize(self, tensor, size, memory_format=None):
        if torch.Size(size).numel() > tensor.numel():
            tensor.set_(tensor.new_empty(size))
        return aten.resize_.default.redispatch(CPU_KERNEL, tensor, size)

    def by_way_of_cpu(self, operation, *args):
        def lowered(tensor):
            if tensor.is_cpu:
                raise mixed(operation)
            return tensor.cpu()

        results = operation(*tree_map_only(Tensor, lowered, args))
        return tree_map_only(Tensor, lambda tensor: tensor.to(DEVICE), results)


def mixed(operation):
    return RuntimeError(f"Expected all tensors to be on the same device, in {operation}.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("It needs a GPU.")


@pytest.fixture(params=["stand_in", pytest.param("cuda", marks=pytest.mark.cuda)])
def gpu(request):
    """Each in turn of the two things that `device="cuda"` can mean."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def cuda():
    """The real GPU. Its convolutions are in full float32, so as to be comparable with the CPU's."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield types.SimpleNamespace(device=torch.device("cuda", 0))
    torch.set_default_device(None)


@pytest.fixture
def launches(monkeypatch):
    """A list that gets each CUDA graph as it is launched."""
    launched, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: launched.append(g) or replay(g))
    return launched


@pytest.fixture(scope="session")
def installed():
    if torch.cuda.is_available():
        pytest.skip("Torch would take the stand-in for its one accelerator, in place of the GPU.")
    if not hasattr(torch._C, "_acc"):
        pytest.skip("This torch cannot take a backend that is written in Python.")
    (stand_in := StandIn()).install()
    return stand_in


@pytest.fixture
def stand_in(installed, monkeypatch):
    """The stand-in, which `device="cuda"` means during the test."""
    run, clone = threading.Thread.run, torch.UntypedStorage.clone

    def run_with_own_backward(thread):
        with torch.autograd.set_multithreading_enabled(False):
            run(thread)

    def clone_without_allocator(storage):
        if storage.device != DEVICE:
            return clone(storage)
        return relabelled(clone(relabelled(storage, CPU)), DEVICE)

    monkeypatch.setattr(devices, "_cuda_device", lambda name, index: DEVICE)
    monkeypatch.setattr(threading.Thread, "run", run_with_own_backward)
    monkeypatch.setattr(torch.UntypedStorage, "clone", clone_without_allocator)
    installed.is_available, installed.reads, installed.writes = True, 0, 0
    with torch.autograd.set_multithreading_enabled(False):
        yield installed
    installed.is_available, installed.watcher = False, None
    torch.set_default_device(None)
