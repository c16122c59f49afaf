"""A recording that is replayed with no Python, for as long as its guard proves that is the same."""

import contextlib
import gc
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from flowrl.fast.recording import torch_state
from flowrl.fast.recording.calls import as_called, recordable
from flowrl.fast.recording.guard import Guard
from flowrl.fast.recording.observer import Observer, observed_call
from flowrl.fast.recording.program import Program, Scratch
from flowrl.fast.recording.recorder import Recorder
from flowrl.fast.recording.slots import Slots
from flowrl.fast.recording.trace import View, digest_of, replace
from flowrl.losses.columns import Columns, Minibatch
from flowrl.losses.gradients import Cut
from flowrl.losses.objective import Gradients, Objective
from flowrl.losses.outputs import Outputs, copied, on_host


@dataclass
class Proof:
    guard: Guard
    program: Program
    gradients: Gradients
    digest: int


def prove(
    objective: Objective, slots: Slots, scratch: Scratch, columns: Columns, cut: Cut
) -> tuple[Outputs, Proof | str]:
    """Evaluate the loss once. Gives its outputs, and a proof or the reason that there is none."""
    guard, recorder = slots.new_guard(), Recorder()
    observer = Observer(guard)
    inputs: dict[str, View] = {}

    def cut_input(name: str) -> Tensor:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            tensor = aligned(cut, name)
            inputs[name] = recorder.view(tensor, made_here=True)
        return tensor

    def run(batch: Any) -> Any:
        with Calls():
            return observer.run(objective.loss, batch)

    observer.vet(observer.reads.lookup, Tensor, "backward")
    observer.vet(observer.reads.entry, vars(torch.autograd), "backward")
    objective.zero_grad()
    with recorder:
        total, outputs = objective.evaluate(Minibatch(columns, cut_input), run)
        objective.inspect(total)
        # On a GPU, the backward pass has a thread of its own, which no tracer would see.
        with torch.autograd.set_multithreading_enabled(False), observer.tracing():
            objective.backward(total)
    views = replace((outputs, list(objective.gradients)), Tensor, recorder.view)
    slots.take_over()
    outputs = on_host(outputs) if slots.tensors[0].is_cpu else copied(outputs)
    if obstacle := observer.unknown or recorder.obstacle or effect_of(guard, recorder):
        return outputs, obstacle
    trace = recorder.trace(recorder.ops, recorder.outside)
    trace.inputs, (trace.outputs, trace.gradients) = inputs, views
    program = Program(trace, slots.tensors, scratch)
    digest = digest_of(trace.ops, guard.digest())
    return outputs, Proof(guard, program, slots.those_of(trace.gradients), digest)


def aligned(cut: Cut, name: str) -> Tensor:
    """A column in torch's own memory, as in a replay: the last bit of a product depends on it."""
    with torch.inference_mode(False):
        return cut(name).clone()


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Finalizers would pass for the loss's own code, and come at other times in each process."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def effect_of(guard: Guard, recorder: Recorder) -> str | None:
    """What the recorded call did that a replay would not, if anything."""
    if changed := guard.changed():
        return f"it changes {changed}"
    if unusual := torch_state.unusual():
        return f"it ends while {unusual}"
    guarded = guard.storages()
    for number in recorder.outside - recorder.literals:
        if (storage := recorder.storages[number])._cdata not in guarded and storage.nbytes():
            return "it uses a tensor that torch made out of sight"
    return None


class Calls(TorchFunctionMode):
    """Swaps functions as a script does. Some of torch's layers also go by whether a mode is on."""

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if type(function := as_called(function)) is types.FunctionType:
            return observed_call(function, args, kwargs or {})
        return recordable(function)(*args, **kwargs or {})
