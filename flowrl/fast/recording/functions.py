"""A function of tensors with no gradient, such as a model's `act`, replayed under a proof."""

import functools
import itertools
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl import fast
from flowrl.fast.recording import torch_state
from flowrl.fast.recording.guard import Guard
from flowrl.fast.recording.kernels import opened
from flowrl.fast.recording.observer import Observer, is_traced
from flowrl.fast.recording.pacing import PROOF, Pacing, Shape
from flowrl.fast.recording.program import Program, Scratch
from flowrl.fast.recording.proof import Calls, effect_of, no_collection
from flowrl.fast.recording.recorder import Recorder
from flowrl.fast.recording.trace import View, digest_of, replace
from flowrl.maths.functions import ArrayFunction, Seeded, as_arrays, as_tensor


def recorded_function(
    function: Callable[..., Any], warm_up: int | None, pure: bool = False
) -> ArrayFunction:
    """`warm_up` plain calls come before each shape is recorded. With None, all are plain.

    One that must be `pure` is not replayed if it writes to a tensor that it did not make.
    """
    if warm_up is None or not fast.is_on():
        return ArrayFunction(function, "compile=False" if fast.is_on() else fast.SWITCHED_OFF)
    return RecordedFunction(function, warm_up, pure)


class RecordedFunction(ArrayFunction):
    """Where a loss would go on to a script, this goes to plain torch."""

    def __init__(self, function: Callable[..., Any], warm_up: int, pure: bool) -> None:
        super().__init__(function, "")
        self._pure = pure
        self._pacing = Pacing(warm_up)
        self._proofs: dict[Shape, FunctionProof] = {}
        self._scratch: Scratch = {}

    def obstacle(self) -> str | None:
        pacing = self._pacing
        if not pacing.compiled:
            return f"it is recorded after {pacing.warm_up} calls"
        return pacing.obstacles.get(PROOF)

    @property
    def has_given_up(self) -> bool:
        return self._pacing.tier != PROOF

    def __call__(self, *inputs: Any, seeded: Seeded = nullcontext) -> Any:
        shape = _shape_of(inputs)
        if torch_state.unusual() or self._pacing.tier_for(shape) != PROOF:
            return super().__call__(*inputs, seeded=seeded)
        why: str | None = "what it reads keeps changing"
        if proof := self._proofs.get(shape):
            why = "its tracer" if is_traced() else proof.guard.changed()
            if not why and (outputs := proof.replay(inputs, seeded)) is not None:
                self._pacing.replayed()
                return outputs
            why = f"{why} keeps changing" if why else "it branches on a tensor's value"
            del self._proofs[shape]
        with seeded(), no_collection(), torch.no_grad():
            outputs, found = _prove(self.function, inputs, self._scratch, self._pure)
        if isinstance(found, str):
            self._pacing.failed(shape, found)
        else:
            self._proofs[shape] = found
            self._pacing.recorded(shape, found.digest, str(why), alone=True)
        if self.has_given_up:
            self._proofs, self._scratch = {}, {}
        return outputs

    def proof_for(self, *inputs: Any) -> "FunctionProof | None":
        """Whoever runs its `steps` must `count_replays`."""
        proof = self._proofs.get(_shape_of(inputs))
        is_usable = proof and not (proof.has_effects or self.has_given_up)
        return proof if proof and is_usable and proof.is_valid() else None

    def count_replays(self, count: int) -> None:
        self._pacing.replays += count
        self._pacing.replayed(count)

    def state_dict(self) -> dict[str, Any]:
        return self._pacing.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._pacing.load_state_dict(state)
        self._proofs = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_proofs": {}, "_scratch": {}}


def _shape_of(inputs: tuple[Any, ...]) -> Shape:
    return tuple([(x.shape, x.dtype.char) if type(x) is np.ndarray else x for x in inputs])


class FunctionProof:
    """Its `steps` compute `arrays`, which are nested as the outputs are, from `inputs`."""

    def __init__(self, guard: Guard, program: Program, outputs: Any, digest: int) -> None:
        self.guard, self.digest = guard, digest
        self.steps, self.is_random = opened(program.steps), program.is_random
        self.has_checks, self.has_effects = program.has_checks, program.has_effects
        # Whoever runs the steps can take back only what the default generator has drawn.
        self.has_effects |= program.has_checks and program.has_own_generator
        self._run = program.run_whole
        self._inputs = [(int(place), array) for place, array in program.input_arrays]
        self.inputs = [array for _, array in self._inputs]
        places = map(str, itertools.count())
        results = replace(outputs, Tensor, lambda _: program.results[next(places)])
        self._read = _reader(results)
        if any(tensor.dtype is torch.bfloat16 for tensor in program.results.values()):
            self.has_effects = True  # Numpy cannot view those, so each call must convert them.
        else:
            self.arrays = replace(results, Tensor, Tensor.numpy)

    def is_valid(self) -> bool:
        return not (torch_state.unusual() or is_traced() or self.guard.changed())

    def require_valid(self) -> None:
        if not self.is_valid():
            raise ValueError("what a recording depends on has changed")

    def replay(self, inputs: tuple[Any, ...], seeded: Seeded) -> Any:
        """None if a check fails. The function will then take its other branch, or raise."""
        for place, array in self._inputs:
            array[...] = inputs[place]
        try:
            with (seeded if self.is_random else nullcontext)():
                self._run()
        except Exception:
            return None
        return self._read()


def _reader(outputs: Any) -> Callable[[], Any]:
    """What gives `as_arrays(outputs)`, with the values that the tensors have by then."""
    if isinstance(outputs, Tensor) and outputs.dtype is not torch.bfloat16:
        return outputs.numpy().copy
    if type(outputs) is dict:
        named = {name: _reader(part) for name, part in outputs.items()}
        return lambda: {name: read() for name, read in named.items()}
    if type(outputs) in (tuple, list):
        parts = list(map(_reader, outputs))
        return lambda: tuple([read() for read in parts])
    return functools.partial(as_arrays, outputs)


def _prove(
    function: Callable[..., Any], inputs: tuple[Any, ...], scratch: Scratch, pure: bool
) -> tuple[Any, FunctionProof | str]:
    """Call it once. Gives its outputs, and a proof or the reason that there is none."""
    guard, recorder = Guard(), Recorder()
    guard.probe(torch_state, torch_state.settings, "torch's default dtype or device")
    observer, tensors = Observer(guard), list(map(as_tensor, inputs))
    given = {
        str(place): recorder.view(tensor, made_here=True)
        for place, tensor in enumerate(tensors)
        if isinstance(tensor, Tensor)
    }
    with recorder, Calls():
        outputs = observer.run_function(function, tensors)
    results: list[View] = []
    replace(outputs, Tensor, lambda tensor: results.append(recorder.view(tensor)))
    arrays = as_arrays(outputs)
    if obstacle := observer.unknown or recorder.obstacle or effect_of(guard, recorder):
        return arrays, obstacle
    if pure and any(op.changes & recorder.outside for op in recorder.ops):
        return arrays, "it changes a tensor of its own in place"
    trace = recorder.trace(recorder.ops, recorder.outside)
    if any(device.type != "cpu" for _, device in trace.buffers):
        return arrays, "it is not on the CPU"
    trace.inputs, trace.outputs = given, {str(place): view for place, view in enumerate(results)}
    digest = digest_of(trace.ops, guard.digest())
    return arrays, FunctionProof(guard, Program(trace, (), scratch), outputs, digest)
