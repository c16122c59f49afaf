"""Following every instruction of a loss's Python, to prove what it depends on.

The loss runs as ever, under a tracer. An instruction is passed if it is a known one and its
operands are understood; what it can read is then guarded. At the first that is not, tracing stops.
"""

import abc
import collections
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils._device import DeviceContext

from flowrl.fast.recording.callables import call
from flowrl.fast.recording.cpython import readable
from flowrl.fast.recording.guard import Guard
from flowrl.fast.recording.instructions import Frame
from flowrl.fast.recording.places import at_users_line
from flowrl.fast.recording.reads import NOTES_READS, Reads, Unknown, is_a
from flowrl.losses.columns import Minibatch

# Known code, which reads nothing that matters but its arguments.
_TRUSTED_MODULES = (
    *("flowrl.fast.recording.", "flowrl.losses.columns"),
    *(
        "torch._ops",
        "torch._library.simple_registry",
        "torch.utils._device",
    ),  # On the way to the recorder.
)
_TRUSTED = {
    getattr(function, "__code__", None)
    for function in (
        torch.overrides.handle_torch_function,
        torch.autograd.grad,
        abc.ABCMeta.__instancecheck__,
        abc.ABCMeta.__subclasscheck__,
        NOTES_READS,
    )
}
_TOOLS = getattr(sys, "monitoring", None)
_CALL_BACK = {  # Trusted or unobserved, but the way to a backward method or to a property.
    torch.autograd.graph._engine_run_backward.__code__,
    getattr(NOTES_READS, "__code__", None),
}


def observed_call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """The way from trusted code back into code that is observed."""
    return function(*args, **kwargs)


class Observer:
    """If `unknown` is None afterwards, `guard` covers all that the observed Python depends on."""

    def __init__(self, guard: Guard) -> None:
        self.reads = Reads(guard)
        self.unknown: str | None = None
        if is_traced():
            self.unknown = "a debugger or a coverage tool is tracing it"
        elif not readable():
            self.unknown = "flowrl cannot follow this version of Python"
        self._bridges: tuple[CodeType, ...] = ()
        self.made: set[CodeType] = set()
        """The code of the functions that the loss defined as it ran."""

    def run(self, loss: Callable[[Any], Any], batch: Minibatch) -> Any:
        self.vet(self.reads.admit, batch.columns, "the batch's arrays")
        self.vet(lambda: call(self.reads, self.reads.admit(loss, "the loss"), [batch]))
        self._bridges = _BRIDGE, _DEFAULT_DEVICE
        with self.tracing():
            result = observed_call(loss, [batch], {})
        self._bridges = ()
        self.reads.guard.seen.pop(id(batch.columns), None)  # Or the proof would keep this batch.
        self.vet(self._returned, result)
        return result

    def run_function(self, function: Callable[..., Any], args: list[Any]) -> Any:
        """For a function that gives tensors, alone or in tuples, lists and dicts."""
        self.vet(lambda: call(self.reads, self.reads.admit(function, "the function"), args))
        self._bridges = _BRIDGE, _DEFAULT_DEVICE
        with self.tracing():
            result = observed_call(function, args, {})
        self._bridges = ()
        self.vet(self._returned_tensors, result)
        return result

    def _returned_tensors(self, result: object) -> None:
        if type(result) in (tuple, list, dict):
            for item in self.reads.contents(result):
                self._returned_tensors(item)
        elif type(result) not in (torch.Tensor, torch.nn.Parameter, str, type(None)):
            raise Unknown(f"gives a `{type(result).__name__}`")

    def _returned(self, result: object) -> None:
        self.reads.iterate(result)
        if is_a(result, tuple):
            total, *others = self.reads.contents(result)
            if not all(type(other) in (dict, collections.OrderedDict) for other in others):
                raise Unknown("gives its statistics in what is not a plain dict")
            self.reads.operand(
                [total, *(x for other in others for x in self.reads.contents(other))]
            )

    @contextmanager
    def tracing(self) -> Iterator[None]:
        tracer = self._on_call
        if not self.unknown:
            sys._getframe().f_trace_opcodes = True  # Python 3.12 wants to know beforehand.
            sys.settrace(tracer)
        try:
            yield
        finally:
            if sys.gettrace() is tracer:
                sys.settrace(None)
            elif not self.unknown:
                self.unknown = "its tracing was interrupted"

    def vet(self, check: Callable[..., object], *args: object) -> None:
        if self.unknown:
            return
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                check(*args)
        except Exception as error:  # Such as a call with the wrong arguments, about to fail anyway.
            what = error if isinstance(error, Unknown) else f"cannot be followed ({error!r})"
            self.unknown = at_users_line(f"it {what}")
            self._stop()

    def _stop(self) -> None:
        """Leave the running frames as a debugger expects them, should the loss start one."""
        if getattr(sys.gettrace(), "__self__", None) is self:
            sys.settrace(None)
        frame = sys._getframe().f_back
        while frame:
            if type(frame.f_trace) is Frame:
                frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = None, True, False
            frame = frame.f_back

    def _on_call(self, frame: FrameType, event: str, arg: object) -> "Frame | None":
        caller, module = frame.f_back, str(frame.f_globals.get("__name__"))
        if caller is None or frame.f_code in _TRUSTED or module.startswith(_TRUSTED_MODULES):
            return None
        is_callback = caller.f_code in _CALL_BACK and module != "logging"
        if not (type(caller.f_trace) is Frame or caller.f_code in self._bridges or is_callback):
            return None
        observed = Frame(self, frame)
        self.vet(observed.enter)
        if self.unknown:
            return None
        frame.f_trace = observed
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return observed


_BRIDGE = observed_call.__code__
_DEFAULT_DEVICE = DeviceContext.__torch_function__.__code__


def is_traced() -> bool:
    """Whether a debugger or a coverage tool wants to see Python run."""
    in_use = _TOOLS and (_TOOLS.get_tool(_TOOLS.DEBUGGER_ID) or _TOOLS.get_tool(_TOOLS.COVERAGE_ID))
    return sys.gettrace() is not None or bool(in_use)
