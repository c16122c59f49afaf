"""A recording that the loss's Python is run against, where that cannot be proved needless.

Each call that the loss makes of torch is looked up in a tree of those it has made before. A known
one is carried out at once by bound kernels, into the very tensors that it gave the first time. So
Python always sees true values, and the numbers that it passes are inputs. If it reaches a known
end, the backward pass is replayed.

Those tensors keep their autograd graph, whose saved values are the same memory. So at an unknown
call nothing has to be undone or redone: torch goes on from there, and a new branch is recorded.
"""

import functools
import types
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from flowrl.fast.recording import calls, torch_state
from flowrl.fast.recording.guard import has_hooks
from flowrl.fast.recording.kept import KeptTensors
from flowrl.fast.recording.kernels import Step, steps_for
from flowrl.fast.recording.places import at_users_line
from flowrl.fast.recording.program import Program, Scratch, operations_in_place
from flowrl.fast.recording.proof import aligned
from flowrl.fast.recording.reads import is_ordinary
from flowrl.fast.recording.recorder import Recorder
from flowrl.fast.recording.slots import Slots
from flowrl.fast.recording.trace import Op, digest_of, flatten, replace
from flowrl.losses.columns import Columns, Minibatch, Rows, take
from flowrl.losses.gradients import Cut
from flowrl.losses.objective import Gradients, Objective, has_python_nodes
from flowrl.losses.outputs import Outputs, on_host

_C: Any = torch._C
_redispatch = getattr(_C, "_skip_one_hop_torch_function", None)
_NO_DISPATCH = _C._DisableTorchDispatch
_MAX_BRANCHES = 16
_CHANGES_HISTORY = "it changes a tensor's shape or history in place"


@dataclass
class _Call:
    """One call of torch's, and those that have come after it."""

    steps: list[Step] = field(default_factory=list)
    numbers: list[np.ndarray] = field(default_factory=list)
    """Where its numbers go, or the values that it takes from Python."""
    results: list[int | None] = field(default_factory=list)
    kind: type | None = None
    """Of the sequence that it gives, if it gives one."""
    can_be_redone: bool = True
    swap: tuple[int, int] | None = None
    digest: int = 0
    after: dict[Any, "_Call"] = field(default_factory=dict)
    ends: dict[int, tuple[Program, Gradients]] = field(default_factory=dict)
    """The backward pass, by the identity of the total."""


class Script(TorchFunctionMode):
    """For one shape of minibatch. Once `obstacle` is set, its tensors belong to the user."""

    def __init__(self, objective: Objective, slots: Slots, scratch: Scratch) -> None:
        super().__init__()
        self._objective, self._slots, self._scratch = objective, slots, scratch
        self.guard = slots.new_guard()
        self._recorder = Recorder()
        # With no cycle, the graph lets go of the parameters as soon as this is dropped.
        self._recorder.before_op = functools.partial(Script._before_op, weakref.proxy(self))
        self._kept = KeptTensors()
        self._generators: list[torch.Generator] = []  # Held, as calls are told by their identity.
        self._root = self._at = _Call()
        self._branches = 0
        self.novelty = ""
        """Where the last new branch began."""
        self._is_new = self._expects_ops = False
        if not slots.tensors[0].is_cpu:
            self._recorder.obstacle = "it is not on the CPU"
        elif _redispatch is None or not torch_state.SEES_SAVED_TENSOR_HOOKS:
            self._recorder.obstacle = "this version of torch cannot show all its calls"

    @property
    def obstacle(self) -> str | None:
        return self._recorder.obstacle

    def evaluate(self, columns: Columns, rows: Rows, cut: Cut) -> tuple[Outputs, int | None]:
        """Gives the outputs, and the digest of the branch that was recorded, if one was."""
        self._kept.swap_back()
        self._at, self._is_new, self._expects_ops = self._root, False, False
        self._objective.zero_grad()
        batch = Minibatch(columns, functools.partial(self._column, columns, rows, cut))
        total, outputs = self._objective.evaluate(batch, self._run)
        del batch
        self._expects_ops = True
        end = self._at.ends.get(id(total))
        if unusual := torch_state.unusual():
            self._recorder.refuse(f"it ends while {unusual}")
        if is_known := bool(end and not self.obstacle and not self.guard.hooked()):
            program, self._objective.gradients = end  # type: ignore[misc]
            program.run()
        else:
            self._record_backward(total)
        outputs = on_host(outputs)
        del total
        if not self.obstacle and self._kept.any_is_held():
            self._recorder.refuse("it keeps a tensor of its own beyond the update")
        return outputs, None if is_known else self._at.digest

    def _run(self, batch: Any) -> Any:
        # Their own `with` does more, and takes as long as ten calls.
        _C._push_on_torch_dispatch_stack(self._recorder)
        _C._push_on_torch_function_stack(self)
        try:
            return self._objective.loss(batch)
        finally:
            _C._pop_torch_function_stack()
            _C._pop_torch_dispatch_stack(None)

    def _column(self, columns: Columns, rows: Rows, cut: Cut, name: str) -> Tensor:
        if not self._slots.tensors[0].is_cpu:
            return cut(name)
        if not self.obstacle and (call := self._at.after.get(name)):
            call.numbers[0][...] = take(columns[name], rows)
            self._at = call
            return self._results_of(call)
        with _C.DisableTorchFunction(), _NO_DISPATCH():
            tensor = aligned(cut, name)
            self._recorder.view(tensor, made_here=True)
            self._add(name, _Call(numbers=[tensor.numpy()], results=[self._kept.place(tensor)]), [])
        return tensor

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if type(function) is types.FunctionType:
            function = calls.as_called(function)
        if self._recorder.obstacle:
            self._leave_known_path()
            return calls.recordable(function)(*args, **kwargs)
        if function in calls.READ_THE_FORM:
            return function(*args, **kwargs)
        if type(function) is types.FunctionType:  # Its own Python must run too.
            _C._push_on_torch_function_stack(self)
            try:
                return _redispatch(function, kinds, args, kwargs)  # type: ignore[misc]
            finally:
                _C._pop_torch_function_stack()
        if function in calls.READ_VALUES:
            with _NO_DISPATCH():
                return function(*args, **kwargs)
        if unusual := torch_state.unusual(own_modes=1):
            return self._give_up(f"it calls torch while {unusual}", function, args, kwargs)
        if function in calls.MAKE_FROM_PYTHON and calls.copies_its_data(function, args):
            return self._from_python(function, args, kwargs)
        numbers = calls.numbers_in(function, args, kwargs)
        try:
            key = calls.key_of_call(function, args, kwargs, numbers)
        except TypeError as error:
            return self._give_up(str(error), function, args, kwargs)
        if (call := self._at.after.get(key)) is None:
            return self._record(key, function, args, kwargs, numbers)
        if call.swap and self._kept.all[call.swap[0]]._use_count() > 1:
            return self._give_up(_CHANGES_HISTORY, function, args, kwargs)
        for array, number in zip(call.numbers, numbers.values(), strict=True):
            array[()] = number
        try:
            with _NO_DISPATCH():
                for step in call.steps:
                    step()
        except Exception:
            if not call.can_be_redone:
                raise
        else:
            return self._results_of(call)
        return self._give_up("a check inside torch turned out otherwise", function, args, kwargs)

    def _results_of(self, call: _Call) -> Any:
        self._at, tensors = call, self._kept.all
        if call.swap:
            self._kept.swap(*call.swap)
        results = [None if place is None else tensors[place] for place in call.results]
        return call.kind(results) if call.kind else results[0]

    def _from_python(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        with _NO_DISPATCH():
            made = function(*args, **kwargs)
            key = function, made.shape, made.stride(), made.dtype, made.requires_grad
            if not made.is_cpu or not made.is_leaf or made.dtype is torch.bfloat16:
                self._recorder.refuse(f"it calls `{function.__name__}` for a device or bfloat16")
            elif call := self._at.after.get(key):
                call.numbers[0][...] = made.detach().numpy()
                return self._results_of(call)
            else:
                self._recorder.view(made, made_here=True)
                arrays = [made.detach().numpy()]
                self._add(key, _Call(numbers=arrays, results=[self._kept.place(made)]), [])
        return made

    # Recording

    def _give_up(self, obstacle: str, function: Any, args: Any, kwargs: Any) -> Any:
        self._recorder.refuse(obstacle)
        self._leave_known_path()
        return calls.recordable(function)(*args, **kwargs)

    def _before_op(self) -> None:
        if not self._expects_ops:
            self._recorder.refuse("it reaches torch's kernels other than by torch's functions")
            self._leave_known_path()

    def _leave_known_path(self) -> None:
        if not self._is_new:
            self._is_new = True
            self.novelty = at_users_line("its operations keep changing")
            self._kept.accept_versions()

    def _record(self, key: Any, function: Any, args: Any, kwargs: Any, numbers: Any) -> Any:
        recorder, call, name = self._recorder, _Call(), getattr(function, "__name__", "")
        self._leave_known_path()
        leaves = list(flatten([args, list(kwargs.values())]))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        with _NO_DISPATCH():
            if obstacle := calls.unscriptable(function, args, kwargs) or self._admit(tensors):
                recorder.refuse(obstacle)
            else:
                args, kwargs = calls.with_inputs(args, kwargs, numbers, call.numbers)
        if recorder.obstacle:
            return calls.recordable(function)(*args, **kwargs)
        self._generators += [leaf for leaf in leaves if type(leaf) is torch.Generator]
        before = [_state_of(tensor) for tensor in tensors]
        recorder.ops, known, self._expects_ops = [], len(recorder.storages), True
        try:
            with self._kept.saving():
                if calls.rewrites_history(name, tensors) and self._kept.can_swap(tensors[0]):
                    returned = self._on_a_copy(call, function, args, kwargs)
                    before[0] = _state_of(tensors[0])
                else:
                    returned = calls.recordable(function)(*args, **kwargs)
        except Exception:
            recorder.refuse("it catches an error of torch's")
            raise
        finally:
            self._expects_ops = False
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if before != [_state_of(tensor) for tensor in tensors]:
            recorder.refuse(_CHANGES_HISTORY)
        if not all(isinstance(each, Tensor) for each in results) and name != "__setitem__":
            recorder.refuse(f"it calls `{name}`")
        if not recorder.obstacle:
            with _NO_DISPATCH():
                call.kind = type(returned) if isinstance(returned, tuple | list) else None
                call.results = [
                    None if each is None else self._kept.place(each) for each in results
                ]
                self._bind(call, known)
                self._add(key, call, recorder.ops)
        return returned

    def _bind(self, call: _Call, known: int) -> None:
        recorder = self._recorder
        effects = [op.is_random or min(op.changes, default=known) < known for op in recorder.ops]
        last = max((n for n, op in enumerate(recorder.ops) if op.may_raise), default=len(effects))
        call.can_be_redone = not any(effects[: last + 1])
        if any(effects) and any(op.reads_a_value for op in recorder.ops):
            recorder.refuse("a function of torch's that it calls branches on a tensor's value")
        call.steps = steps_for(operations_in_place(recorder.ops, recorder.storages))

    def _on_a_copy(self, call: _Call, function: Any, args: Any, kwargs: Any) -> Any:
        copy = args[0].clone()
        returned = function(copy, *args[1:], **kwargs)
        call.swap = self._kept.place(args[0]), self._kept.place(copy)
        self._kept.swap(*call.swap)
        return None if returned is None else args[0]

    def _admit(self, tensors: list[Tensor]) -> str | None:
        for tensor in tensors:
            if tensor not in self._kept:
                if not is_ordinary(tensor) or has_hooks(tensor):
                    return "it uses a sparse or subclassed tensor, or one with hooks or a history"
                self.guard.tensor(tensor, "the memory or `requires_grad` of a tensor")
                self._recorder.view(tensor)
                self._kept.place(tensor, made=False)
        return None

    def _add(self, key: Any, call: _Call, ops: list[Op]) -> None:
        self._leave_known_path()
        call.digest = digest_of(ops, self._at.digest)
        self._at.after[key] = call
        self._at = call

    def _record_backward(self, total: Tensor) -> None:
        recorder, objective = self._recorder, self._objective
        self._leave_known_path()
        self._branches += 1
        objective.inspect(total)
        if self._branches > _MAX_BRANCHES:
            recorder.obstacle = recorder.obstacle or self.novelty
        elif has_python_nodes(total):
            recorder.refuse("it has an `autograd.Function`")
        elif obstacle := self._admit([total]) or (self.guard.hooked() and "a parameter has a hook"):
            recorder.refuse(obstacle)
        recorder.ops, known = [], len(recorder.storages)
        with recorder:
            objective.backward(total, keep_graph=True)
        gradients = replace(list(objective.gradients), Tensor, recorder.view)
        self._slots.take_over()
        if any(op.reads_a_value for op in recorder.ops):
            recorder.refuse("its backward pass branches on a tensor's value")
        if not recorder.obstacle:
            trace = recorder.trace(recorder.ops, recorder.outside | set(range(known)))
            trace.gradients = gradients
            program = Program(trace, self._slots.tensors, self._scratch)
            self._at.ends[id(total)] = program, self._slots.those_of(gradients)
            recorder.forget_from(known)


def _state_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.grad_fn, tensor.requires_grad, tensor.shape, tensor.stride(), tensor.data_ptr()
