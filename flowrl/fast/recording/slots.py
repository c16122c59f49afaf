"""The tensors that all recordings of a loss leave its gradients in."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrl.fast.recording import torch_state
from flowrl.fast.recording.guard import Guard, has_hooks
from flowrl.fast.recording.reads import is_ordinary
from flowrl.losses.objective import Gradients, Objective


class Slots:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._guard: Guard | None = None
        self.tensors: list[Tensor] = []
        self._tuples: dict[tuple[bool, ...], Gradients] = {}

    def new_guard(self) -> Guard:
        """A guard of what every recording depends on: the loss, the parameters, torch's state."""
        if self._guard is None or self._guard.changed():
            self.tensors = [p.new_zeros(p.shape) for p in self._objective.parameters]
            self._tuples = {}
            self._guard = self._footing()
        guard = self._footing()
        guard.entry(vars(self._objective), "loss", "the loss")
        guard.entry(vars(self), "tensors", "a parameter or its `grad`")
        guard.probe(torch_state, torch_state.settings, "torch's default dtype or device")
        if not self.tensors[0].is_cpu:
            guard.probe(torch.cuda, torch_state.cuda_settings, "a setting of `torch.backends`")
        return guard

    def _footing(self) -> Guard:
        guard, label = Guard(), "the optimizer's list of parameters"
        optimizer = guard.entry(vars(self._objective), "optimizer", label)
        guard.field(vars(torch.optim.Optimizer)["__dict__"], optimizer, label)
        for group in guard.contents(guard.entry(vars(optimizer), "param_groups", label), label):
            for parameter in guard.contents(guard.entry(group, "params", label), label):
                guard.tensor(parameter, "a parameter's memory or `requires_grad`")
        for slot in self.tensors:
            guard.tensor(slot, "the memory of a parameter's `grad`")
        return guard

    def obstacle(self) -> str | None:
        """What keeps these parameters from being recorded."""
        groups = self._objective.optimizer.param_groups
        parameters = self._objective.parameters
        if not all(type(each) is list for each in (groups, *(group["params"] for group in groups))):
            return "the optimizer does not keep its parameters in lists"
        if not all(is_ordinary(p) and not p.is_complex() for p in parameters):
            return "a parameter is sparse, complex or of a subclass"
        if len({p.device for p in parameters}) > 1:
            return "its parameters are on several devices"
        return "a parameter has a hook" if any(map(has_hooks, parameters)) else None

    def those_of(self, gradients: Sequence[object]) -> Gradients:
        """A slot for each that is not None. The same pattern gives the same tuple."""
        pattern = tuple(gradient is not None for gradient in gradients)
        chosen = (slot if used else None for slot, used in zip(self.tensors, pattern, strict=True))
        return self._tuples.setdefault(pattern, tuple(chosen))

    def take_over(self) -> None:
        """Move the gradients that autograd has just computed here, as a replay would leave them."""
        found = self._objective.gradients
        forms = [(p.shape, p.dtype) for p in self._objective.parameters]
        if forms != [(slot.shape, slot.dtype) for slot in self.tensors]:
            return
        if all(gradient is None or gradient.layout is torch.strided for gradient in found):
            self._objective.gradients = self.those_of(found)
            for slot, gradient in zip(self.tensors, found, strict=True):
                if gradient is not None:
                    slot.copy_(gradient.detach())
