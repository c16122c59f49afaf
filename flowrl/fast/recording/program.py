"""A trace made ready to replay: a list of calls over memory that is laid out once."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from flowrl.fast.recording import graphs
from flowrl.fast.recording.kernels import Operation, Step, steps_for
from flowrl.fast.recording.native_rules import MAY_OVERWRITE_AN_INPUT
from flowrl.fast.recording.trace import Op, Trace, View, flatten, replace
from flowrl.losses.columns import Columns, Rows, take
from flowrl.losses.outputs import Outputs, copied, on_host

Scratch = dict[tuple[int, torch.device], list[Tensor]]
"""Blocks of bytes by size and device. Programs that never run at once can share them."""

_READ_ONLY_THE_SHAPE = {
    *("zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty"),
}


class Program:
    """Computes what `trace` did for any minibatch of its shape, with gradients into `slots`."""

    def __init__(self, trace: Trace, slots: Sequence[Tensor], scratch: Scratch) -> None:
        results = [view for view in trace.outputs.values() if isinstance(view, View)]
        kept = {view.buffer for view in (*results, *trace.gradients) if view}
        once, always = _split_constants(_needed(trace, kept))
        self.is_random = any(op.is_random for op in always)
        self.has_own_generator = any(map(_generators_of, always))
        self.has_checks = any(op.reads_a_value for op in always)
        self.has_effects = any(op.changes & trace.outside.keys() for op in always)

        memory = _Memory(trace, scratch)
        copies = memory.place_gradients(slots, {b for op in always for b in op.writes})
        for op in once:
            memory.reserve(op.writes)
        memory.reuse([view.buffer for view in trace.inputs.values()], always, kept)

        self._undo = _Undo(always, memory)
        for step in steps_for(memory.operations(once)):
            step()
        operations = memory.operations(always)
        for slot, view in copies:
            operations.append(
                (torch.ops.aten.copy_.default, (slot, memory.tensor(view)), {}, [None])
            )
        self.steps = steps_for(operations)
        self._inputs = {name: memory.tensor(view) for name, view in trace.inputs.items()}
        self.results = replace(trace.outputs, View, memory.tensor)
        if not slots or slots[0].is_cpu:
            self.input_arrays = [(name, tensor.numpy()) for name, tensor in self._inputs.items()]
            self.readers = [(name, _reader(value)) for name, value in self.results.items()]
        elif graphs.can_be_captured(trace):
            self.steps = graphs.captured(self.steps, slots[0].device)
        self.run_whole: Step = self.steps[0] if len(self.steps) == 1 else self.run
        """As `run`, but if it raises, it did nothing."""
        if self._undo.is_needed:
            self.run_whole = functools.partial(self._undo.around, self.run)

    def run(self) -> None:
        for step in self.steps:
            step()

    def outputs(self, columns: Columns, rows: Rows, cut: Callable[[str], Tensor] | None) -> Outputs:
        """Run on a minibatch, which on a device comes from `cut`. If it raises, it did nothing."""
        if cut:
            for name, tensor in self._inputs.items():
                tensor.copy_(cut(name))
        else:
            for name, array in self.input_arrays:
                array[...] = take(columns[name], rows)
        self.run_whole()
        return copied(self.results) if cut else {name: read() for name, read in self.readers}


class _Undo:
    """Takes back what a failed replay did outside, so that the loss can start afresh."""

    def __init__(self, ops: list[Op], memory: "_Memory") -> None:
        last = max((index for index, op in enumerate(ops) if op.may_raise), default=-1)
        views: dict[View, None] = {}
        generators: set[torch.Generator] = set()
        for op in ops[: last + 1]:
            leaves = list(flatten([op.args, list(op.kwargs.values())]))
            written = op.changes & memory.outside
            views |= {v: None for v in leaves if isinstance(v, View) and v.buffer in written}
            if op.is_random:
                generators.update(_generators_of(op) or [torch.default_generator])
        self._generators = list(generators)
        self._tensors = [memory.tensor(view) for view in views]
        self._backups = [tensor.clone() for tensor in self._tensors]
        self.is_needed = bool(self._tensors or self._generators)

    def around(self, run: Callable[[], None]) -> None:
        states = [generator.get_state() for generator in self._generators]
        if self._tensors:
            torch._foreach_copy_(self._backups, self._tensors)
        try:
            run()
        except Exception:
            for generator, state in zip(self._generators, states, strict=True):
                generator.set_state(state)
            for tensor, backup in zip(self._tensors, self._backups, strict=True):
                tensor.copy_(backup)
            raise


def _generators_of(op: Op) -> list[torch.Generator]:
    leaves = flatten([op.args, list(op.kwargs.values())])
    return [leaf for leaf in leaves if isinstance(leaf, torch.Generator)]


def _reader(output: Any) -> Callable[[], Any]:
    if isinstance(output, Tensor) and output.dtype == torch.float32:
        return output.numpy().copy if output.dim() else output.numpy().item
    return lambda: on_host({"": output})[""]


def _depends_on(op: Op) -> set[int]:
    return set() if op.name in _READ_ONLY_THE_SHAPE else op.reads


def _needed(trace: Trace, kept: set[int]) -> list[Op]:
    """The operations that lead to a result, or have an effect of their own."""
    live = kept | trace.outside.keys()
    needed = []
    for op in reversed(trace.ops):
        if op.writes & live or op.is_random or op.may_raise:
            needed.append(op)
            live |= _depends_on(op)
    return needed[::-1]


def _split_constants(ops: list[Op]) -> tuple[list[Op], list[Op]]:
    """The operations that always give the same, and the others."""
    changed = {buffer for op in ops for buffer in op.changes}
    constant: set[int] = set()
    once, always = [], []
    for op in ops:
        if _depends_on(op) <= constant and not op.writes & changed and not op.is_random:
            once.append(op)
            constant |= op.writes
        else:
            always.append(op)
    return once, always


class _Memory:
    """Gives each buffer of a trace its bytes."""

    def __init__(self, trace: Trace, scratch: Scratch) -> None:
        self._trace = trace
        self._scratch = scratch
        self._homes = dict(trace.outside)
        self.outside = set(trace.outside)

    def place_gradients(
        self, slots: Sequence[Tensor], computed: set[int]
    ) -> list[tuple[Tensor, View]]:
        """Have gradients computed straight into their slots. Returns those that must be copied."""
        copies = []
        for slot, view in zip(slots, self._trace.gradients, strict=True):
            if view is None:
                continue
            whole = self._trace.buffers[view.buffer] == (slot.nbytes, slot.device)
            in_order = all(
                size == 1 or stride == wanted
                for size, stride, wanted in zip(view.shape, view.stride, slot.stride(), strict=True)
            )
            if (
                whole
                and in_order
                and slot.numel()
                and view.buffer in computed
                and view.buffer not in self._homes
            ):
                self._homes[view.buffer] = slot.view(-1).view(torch.uint8)
            else:
                copies.append((slot, view))
        return copies

    def reserve(self, buffers: set[int]) -> None:
        """Give these buffers memory of their own."""
        for buffer in buffers - self._homes.keys():
            size, device = self._trace.buffers[buffer]
            self._homes[buffer] = torch.empty(size, dtype=torch.uint8, device=device)

    def reuse(self, inputs: list[int], ops: list[Op], kept: set[int]) -> None:
        """Place the other buffers in scratch blocks, each reused as soon as it is free.

        That keeps an update's working set in the processor's cache.
        """
        last_use = {b: index for index, op in enumerate(ops) for b in op.reads | op.writes}
        free = defaultdict(list, {kind: blocks[::-1] for kind, blocks in self._scratch.items()})
        borrowed: dict[int, tuple[int, torch.device]] = {}
        for index, made in enumerate([inputs, *(sorted(op.writes) for op in ops)], start=-1):
            for buffer in made:
                if buffer not in self._homes and index >= 0:
                    ending = [b for b in borrowed if last_use.get(b) == index and b not in kept]
                    if (spent := self._overwritable(ops[index], ending)) is not None:
                        self._homes[buffer], borrowed[buffer] = (
                            self._homes[spent],
                            borrowed.pop(spent),
                        )
                if buffer not in self._homes:
                    size, device = self._trace.buffers[buffer]
                    kind = borrowed[buffer] = (1 << max(size - 1, 63).bit_length(), device)
                    self._homes[buffer] = free[kind].pop() if free[kind] else self._new_block(kind)
            for buffer in [b for b in borrowed if last_use.get(b, 0) <= index and b not in kept]:
                free[borrowed.pop(buffer)].append(self._homes[buffer])

    def _overwritable(self, op: Op, ending: list[int]) -> int | None:
        """One of `ending` whose memory may take the result of `op`, element for element."""
        if op.name not in MAY_OVERWRITE_AN_INPUT or op.changes or not (result := op.results[0]):
            return None
        views = [leaf for leaf in flatten([op.args, [*op.kwargs.values()]]) if type(leaf) is View]
        for buffer in dict.fromkeys(view.buffer for view in views if view.buffer in ending):
            same = dataclasses.replace(result, buffer=buffer)
            is_as_large = self._trace.buffers[buffer] == self._trace.buffers[result.buffer]
            if is_as_large and all(view == same for view in views if view.buffer == buffer):
                return buffer
        return None

    def _new_block(self, kind: tuple[int, torch.device]) -> Tensor:
        block = torch.empty(kind[0], dtype=torch.uint8, device=kind[1])
        self._scratch.setdefault(kind, []).append(block)
        return block

    def tensor(self, view: View) -> Tensor:
        self.reserve({view.buffer})  # One that is asked only for its shape has no home yet.
        home = self._homes[view.buffer]
        offset = int(home.storage_offset()) // view.dtype.itemsize + view.offset
        return _tensor_at(home.untyped_storage(), offset, view)

    def operations(self, ops: list[Op]) -> list[Operation]:
        return [replace((o.function, o.args, o.kwargs, o.results), View, self.tensor) for o in ops]


def operations_in_place(ops: list[Op], storages: Sequence[torch.UntypedStorage]) -> list[Operation]:
    """`ops`, on the memory that they were recorded on."""

    def tensor(view: View) -> Tensor:
        return _tensor_at(storages[view.buffer], view.offset, view)

    return [replace((o.function, o.args, o.kwargs, o.results), View, tensor) for o in ops]


def _tensor_at(storage: torch.UntypedStorage, offset: int, view: View) -> Tensor:
    empty = torch.empty(0, dtype=view.dtype, device=storage.device)
    return empty.set_(storage, offset, view.shape, view.stride)
