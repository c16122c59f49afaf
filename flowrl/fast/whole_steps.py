"""An update's whole step, from the minibatch's rows to the new weights, in two calls of C."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowrl.fast import native
from flowrl.fast.adam import NativeStep
from flowrl.fast.native.with_torch import run_beside_torch
from flowrl.fast.recording import torch_state
from flowrl.fast.recording.kernels import opened
from flowrl.fast.recording.observer import is_traced
from flowrl.fast.recording.proof import Proof
from flowrl.fast.recording.replay import RecordedGradients
from flowrl.losses.columns import Columns, Rows, take
from flowrl.losses.outputs import GRAD_NORM, STOP_EARLY, TOTAL_LOSS, Outputs

_GRAD = vars(torch._C.TensorBase)["grad"]


def new_whole_steps(gradients: object, step: NativeStep | None) -> "WholeSteps | None":
    is_recorded = isinstance(gradients, RecordedGradients) and gradients.device.type == "cpu"
    return WholeSteps(gradients, step) if is_recorded and step else None  # type: ignore[arg-type]


class _Series(NamedTuple):
    proof: Proof
    binding: object  # Of the optimizer's step.
    steps: tuple["native.Step", ...]
    attached: object  # A watch that the parameters' `grad` are the proof's.


class WholeSteps:
    """Takes the steps that `Update` would take by a proof and the native Adam, with the same bits.

    It leaves anything else to that, untouched: a recording that is due, a check that fails, a loss
    that is not finite or that stops early.
    """

    def __init__(self, gradients: RecordedGradients, step: NativeStep) -> None:
        self._gradients, self._step = gradients, step
        self._limit = np.zeros(())
        self._series: dict[int | None, _Series | None] = {}

    def run(
        self, columns: Columns, cuts: Sequence[Rows], grad_clip: float | None, lock: Any
    ) -> list[Outputs]:
        """The outputs of the first of `cuts`, as far as it got."""
        gradients, step, each = self._gradients, self._step, list[Outputs]()
        limit = math.inf if grad_clip is None else grad_clip
        is_double = isinstance(limit, int | float) and limit > 0  # A float32 rounds otherwise.
        if not (gradients.proofs and is_double) or torch_state.unusual() or is_traced():
            self._series.clear()
            return each
        layout, size, series = gradients.layout_of(columns, cuts), -1, None
        self._limit[()] = limit
        for rows in cuts:
            if size != (size := None if rows is None else len(rows)):  # type: ignore[assignment]
                series = self._series_for(size, layout)
            if series is None:
                break
            program = series.proof.program
            for name, array in program.input_arrays:
                array[...] = columns[name] if rows is None else take(columns[name], rows)
            try:
                if program.is_random:
                    with gradients.seeds.seeded():
                        run_beside_torch(series.steps)
                else:
                    run_beside_torch(series.steps)
            except Exception:
                break
            outputs = {name: read() for name, read in program.readers}
            outputs[GRAD_NORM] = math.hypot(*map(math.sqrt, step.totals.tolist()))
            with lock:
                native.run(step.descent)
            gradients.count_replay()
            each.append(outputs)
        if series and not native.unchanged(series.attached):
            gradients.objective.attach_gradients()
        return each

    def _series_for(self, size: int | None, layout: Any) -> _Series | None:
        gradients, step = self._gradients, self._step
        proof = gradients.proofs.get((size, layout))
        if proof is None or proof.program.has_effects or proof.guard.changed():
            return None
        objective = gradients.objective
        objective.gradients, objective.ran_python = proof.gradients, True
        if not (torch.is_grad_enabled() and step.fits()):
            return None
        series = self._series.get(size)
        if series is None or series.proof is not proof or series.binding is not step.descent:
            series = self._series[size] = self._joined(proof)
        return series

    def _joined(self, proof: Proof) -> _Series | None:
        program, objective = proof.program, self._gradients.objective
        numbers = [program.results.get(name, 0.0) for name in (TOTAL_LOSS, STOP_EARLY)]
        # A step that is left to `Update` is evaluated again, and must then draw the same numbers.
        is_seeded = self._gradients.seeds.first is not None and not program.has_own_generator
        if not all(map(_is_float32, numbers)) or (program.is_random and not is_seeded):
            return None
        arrays = [x.numpy() if isinstance(x, Tensor) else np.array(x, np.float32) for x in numbers]
        steps = *opened(program.steps), *self._step.clipping(self._limit, *arrays)
        pairs = zip(objective.parameters, proof.gradients, strict=True)
        fields = tuple(item for parameter, grad in pairs for item in (parameter, _GRAD, grad))
        return _Series(proof, self._step.descent, steps, native.watch((), fields, (), self))


def _is_float32(number: Any) -> bool:
    if isinstance(number, Tensor):
        return number.dtype is torch.float32 and not number.dim()
    return type(number) is float and number == 0
