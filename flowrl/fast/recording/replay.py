"""The gradient of each minibatch of a call: by a proof, else by a script, else by plain torch."""

import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from flowrl import fast
from flowrl.errors import FlowWarning
from flowrl.fast import native
from flowrl.fast.recording import torch_state
from flowrl.fast.recording.observer import is_traced
from flowrl.fast.recording.pacing import (
    PLAIN,
    PROOF,
    SCRIPT,
    WARM_UP,
    Pacing,
    Shape,
    layout_of,
)
from flowrl.fast.recording.program import Scratch
from flowrl.fast.recording.proof import Proof, no_collection, prove
from flowrl.fast.recording.script import Script
from flowrl.fast.recording.slots import Slots
from flowrl.losses.columns import Columns, Rows
from flowrl.losses.gradients import Cut, PlainGradients
from flowrl.losses.objective import Objective
from flowrl.losses.outputs import Outputs

_FORM = operator.attrgetter("dtype", "shape")


def recorded_gradients(objective: Objective, compile: bool | None) -> PlainGradients:
    if compile is False or not fast.is_on():
        return PlainGradients(objective, "compile=False" if fast.is_on() else fast.SWITCHED_OFF)
    return RecordedGradients(objective, compile)


class RecordedGradients(PlainGradients):
    def __init__(self, objective: Objective, compile: bool | None) -> None:
        super().__init__(objective, "")
        self.pacing = Pacing(0 if compile else WARM_UP)
        self._slots = Slots(objective)
        self._unusual: str | None = None
        self._form: list[Any] = []
        self._layout: Shape = ()
        self._forget()

    def _forget(self) -> None:
        self._tier = self.pacing.tier
        self.proofs: dict[Shape, Proof] = {}
        self.scripts: dict[Shape, Script] = {}
        self._scratch: Scratch = {}

    def obstacle(self) -> str | None:
        pacing = self.pacing
        if self._unusual:
            return self._unusual
        if not pacing.compiled:
            waits = f"after {pacing.warm_up} updates" if pacing.warm_up else "at its first update"
            return f"it is recorded {waits}" + " of one shape" * (len(pacing.waiting) > 1)
        if pacing.tier == PLAIN:
            return ", and ".join(dict.fromkeys(map(pacing.obstacles.__getitem__, (PROOF, SCRIPT))))
        return pacing.obstacles.get(pacing.tier)

    def layout_of(self, columns: Columns, cuts: Sequence[Rows]) -> Shape:
        form = [cuts[0] is None, *columns, *map(_FORM, columns.values())]
        if form != self._form:  # Comparing takes a fraction of the time of working it out.
            self._form, self._layout = form, layout_of(columns, whole=cuts[0] is None)
        return self._layout

    def count_replay(self) -> None:
        """One of `proofs` has been run from outside."""
        self._unusual = None
        self.pacing.replays += 1
        self.pacing.replayed()
        self.seeds.evaluations += 1

    def evaluations(
        self, columns: Columns, cuts: Sequence[Rows], undisturbed: Callable[[], bool]
    ) -> Iterator[Outputs]:
        layout = self.layout_of(columns, cuts)
        checked: set[int] | None = None
        for rows, cut in zip(cuts, self._cutters(columns, cuts), strict=True):
            if checked is None or not undisturbed():
                checked, self._unusual = set(), torch_state.unusual()
            shape = (None if rows is None else len(rows), layout)
            tier = PLAIN if self._unusual else self.pacing.tier_for(shape)
            if self._tier != self.pacing.tier:
                self._forget()
            if tier == PLAIN:
                outputs, checked = self._plain(columns, cut), None
            else:
                outputs, why = self._replayed(shape, checked, columns, rows, cut)
                if outputs is None:
                    outputs, checked = self._run_python(shape, why, columns, rows, cut), None
                self.seeds.evaluations += 1
            yield outputs

    def _replayed(
        self, shape: Shape, checked: set[int], columns: Columns, rows: Rows, cut: Cut
    ) -> tuple[Any, str]:
        """The outputs, by the shape's proof; or None, and why that has to be made again."""
        if (proof := self.proofs.get(shape)) is None:
            return None, "what it reads keeps changing"
        if id(proof) not in checked:
            if changed := "its tracer" if is_traced() else proof.guard.changed():
                del self.proofs[shape]
                return None, f"{changed} keeps changing"
            checked.add(id(proof))
        program, on_device = proof.program, cut if self._transfer else None
        try:
            if program.is_random or not torch.is_grad_enabled():
                # Some kernels keep what the backward pass needs only in grad mode.
                with self.seeds.seeded(), torch.enable_grad():
                    outputs = program.outputs(columns, rows, on_device)
            else:
                outputs = program.outputs(columns, rows, on_device)
        except Exception:
            # The loss will now take its other branch, or raise the error from its own line.
            return None, "it branches on a tensor's value"
        self.objective.gradients = proof.gradients
        self.pacing.replayed()
        return outputs, ""

    def _run_python(
        self, shape: Shape, why: str, columns: Columns, rows: Rows, cut: Cut
    ) -> Outputs:
        was_plain = self.pacing.has_been_plain
        with self.seeds.seeded(), no_collection(), torch.enable_grad():
            if self._tier == PROOF:
                outputs = self._prove(shape, why, columns, cut)
            else:
                outputs = self._follow(shape, columns, rows, cut)
        if self._tier != self.pacing.tier:
            self._forget()
        if self.pacing.has_been_plain and not was_plain:
            warnings.warn(
                f"The {self.objective.name} cannot be compiled, because {self.obstacle()}. "
                "Training goes on uncompiled, which is slower; compile=False turns this warning "
                "off.",
                FlowWarning,
                stacklevel=2,
            )
        elif native.missing and self._transfer is None and (self.proofs or self.scripts):
            _warn_once_of_missing_kernels()
        return outputs

    def _prove(self, shape: Shape, why: str, columns: Columns, cut: Cut) -> Outputs:
        if obstacle := self._slots.obstacle():
            return self._refused(shape, obstacle, columns, cut)
        outputs, proof = prove(self.objective, self._slots, self._scratch, columns, cut)
        if isinstance(proof, str):
            self.proofs.pop(shape, None)
            self.pacing.failed(shape, proof)
        else:
            self.proofs[shape] = proof
            self.pacing.recorded(shape, proof.digest, why, alone=True)
        return outputs

    def _follow(self, shape: Shape, columns: Columns, rows: Rows, cut: Cut) -> Outputs:
        script = self.scripts.pop(shape, None)  # For good if the loss raises.
        changed = script and script.guard.changed()
        if is_new := script is None or bool(changed):
            script = None  # Its graph holds on to the parameters as they were.
            if obstacle := self._slots.obstacle():
                return self._refused(shape, obstacle, columns, cut)
            script = Script(self.objective, self._slots, self._scratch)
        assert script is not None
        outputs, digest = script.evaluate(columns, rows, cut)
        if script.obstacle:
            self.pacing.failed(shape, script.obstacle)
            return outputs
        self.scripts[shape] = script
        if digest is None:
            self.pacing.replayed()
        else:
            why = f"{changed} keeps changing" if changed else script.novelty
            self.pacing.recorded(shape, digest, why, alone=is_new)
        return outputs

    def _refused(self, shape: Shape, obstacle: str, columns: Columns, cut: Cut) -> Outputs:
        outputs = self._evaluate(columns, cut)
        self.proofs.pop(shape, None)
        self.pacing.failed(shape, obstacle)
        return outputs

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"tracer": self.pacing.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.pacing.load_state_dict(state.get("tracer", {}))
        self._forget()


@functools.cache
def _warn_once_of_missing_kernels() -> None:
    warnings.warn(
        f"flowrl's C kernels are missing, because {native.missing}. Training goes on without "
        "them, which is slower; compile=False turns this warning off.",
        FlowWarning,
        stacklevel=2,
    )
