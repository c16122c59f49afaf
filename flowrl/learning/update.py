"""`Update`: a loss and the optimizer that minimises it."""

import contextlib
import inspect
import math
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from flowrl import fast
from flowrl.data.batch import SampleBatch
from flowrl.errors import ConfigError, DataError, FlowWarning, require_count
from flowrl.learning.optimizer_state import (
    extras_of,
    load_optimizer_state,
    optimizer_state,
    options_of,
)
from flowrl.learning.sources import GradientSource, LocalSource
from flowrl.learning.stepping import PlainStep, Step, clip_scales
from flowrl.losses.columns import Columns, Rows, as_columns, checked_cuts
from flowrl.losses.objective import Loss, Objective, leaves_of
from flowrl.losses.outputs import (
    GRAD_NORM,
    STOP_EARLY,
    TOTAL_LOSS,
    Outputs,
    Result,
    is_finite,
    not_finite,
    summarize,
)
from flowrl.runtime.interrupts import uninterrupted

_ALL: "weakref.WeakSet[Update]" = weakref.WeakSet()


class Update:
    """A loss and the optimizer that minimises it. Calling it with a batch takes one gradient step.

    It runs on the device of the optimizer's parameters, and only those get a gradient.

    Args:
        loss: A function from a dict of tensors to a scalar, or to a scalar and a dict of other
            outputs. Outputs with no axes are statistics; the others have a row for each of the
            batch's.
        optimizer: Any torch optimizer.
        grad_clip: The largest norm of the gradient. `None` does not clip.
        every: It steps at only one call in so many, as for TD3's delayed actor.
        clip_apart: Parameters whose gradient is clipped by itself, so that however large, it
            leaves that of the others as it is.
        compile: When the loss is recorded for the fast path: after a few calls with `None`, at
            once with `True`, and never with `False`.
    """

    def __init__(
        self,
        loss: Callable[[Any], Loss],
        optimizer: Optimizer,
        *,
        grad_clip: float | None = None,
        every: int = 1,
        clip_apart: Iterable[Tensor] = (),
        compile: bool | None = None,
    ) -> None:
        if not callable(loss):
            raise ConfigError(f"Update takes the loss as a function of the batch, not {loss!r}.")
        if not isinstance(optimizer, Optimizer):
            raise ConfigError(
                "Update takes an optimizer, such as torch.optim.Adam(model.parameters()), not "
                f"{optimizer!r:.100}."
            )
        grad_clip = grad_clip.item() if isinstance(grad_clip, Tensor) else grad_clip
        if grad_clip is not None and not (isinstance(grad_clip, Real) and float(grad_clip) > 0):
            raise ConfigError(f"grad_clip must be a number above 0, or None, not {grad_clip!r}.")
        self.grad_clip = grad_clip
        self.every = require_count("every", every)
        self.objective = Objective(loss, optimizer, "loss")
        self.objective.inspect = _Inspection(self.objective)
        self.settings = options_of(optimizer)
        """The optimizer's hyperparameters as its settings give them, which are not saved."""
        self.own_settings: dict[str, Any] = {"grad_clip": grad_clip, "every": self.every}
        """Likewise its own."""
        self._extras = extras_of(optimizer)
        self.lock = threading.RLock()
        """Held while the parameters change."""
        self._calls = 0
        self._statistics: Result = {}
        closure = inspect.signature(type(optimizer).step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        self._compile = compile
        self._apart = set(clip_apart)
        if not self._apart <= set(self.objective.parameters):
            raise ConfigError("clip_apart has parameters that the optimizer has not.")
        self._choose_path(compile)
        _ALL.add(self)

    def _choose_path(self, compile: bool | None) -> None:
        self.local = LocalSource(fast.recorded_gradients(self.objective, compile))
        self.source: GradientSource = self.local
        self._plain = PlainStep(self.objective, self._apart)
        self._native = None if compile is False else fast.native_step(self.objective, self._apart)
        self._whole = fast.new_whole_steps(self.local.gradients, self._native)

    @property
    def loss(self) -> Callable[[Any], Loss]:
        """The loss function that it was given."""
        return self.objective.loss

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer that it was given."""
        return self.objective.optimizer

    def __call__(self, batch: SampleBatch | Mapping[str, Any]) -> Result:
        """Take one gradient step.

        Args:
            batch: The columns that the loss reads, as arrays.

        Returns:
            The loss's outputs, with `total_loss` and `grad_norm`. A call that `every` skips gives
            the statistics of the last step.
        """
        return self.step(as_columns(batch))

    def step(self, columns: Columns, minibatches: Sequence[np.ndarray] | None = None) -> Result:
        """One step on all rows, or one for each array of row indexes.

        Gives the mean of each statistic, and the per-row outputs in the order of `columns`. At a
        loss or gradient that is not finite it raises `DataError`, and takes no further step.
        """
        cuts = checked_cuts(columns, minibatches)
        with uninterrupted(), np.errstate(all="ignore"):
            return self.summarize(*self.run(columns, cuts), columns)

    def run(self, columns: Columns, cuts: Sequence[Rows]) -> tuple[list[Outputs], Sequence[Rows]]:
        """Step on those of `cuts` that `every` leaves. Gives their outputs, and them."""
        if self.every > 1:
            first = (-self._calls - 1) % self.every
            self._calls += len(cuts)
            if not (cuts := cuts[first :: self.every]):
                return [], cuts
        self.objective.ran_python = True
        if self._needs_closure:
            each = [self._step_with_closure(columns, rows) for rows in cuts]
        else:
            whole = self._whole if self.source is self.local else None
            each = whole.run(columns, cuts, self.grad_clip, self.lock) if whole else []
            if len(each) == len(cuts):
                return each, cuts
            each += self.source.run(columns, cuts[len(each) :], self._descend)
            self.objective.attach_gradients()
        if not is_finite(each[-1]):
            raise not_finite(self.objective.name, each[-1], columns, cuts[len(each) - 1])
        return each, cuts[: len(each)]

    def summarize(self, each: list[Outputs], cuts: Sequence[Rows], columns: Columns) -> Result:
        if not each:
            return dict(self._statistics)
        result = summarize(each, cuts, columns)
        if STOP_EARLY in result:
            result[STOP_EARLY] = float(each[-1][STOP_EARLY] > 0)
        if self.every > 1:
            self._statistics = {k: v for k, v in result.items() if isinstance(v, float)}
        return result

    def _descend(self, outputs: Outputs) -> bool:
        native = self._native
        step: Step = native if native and native.fits() else self._plain
        norms = step.norms()
        norm = outputs[GRAD_NORM] = math.hypot(*norms)
        if not math.isfinite(norm + outputs[TOTAL_LOSS]) or outputs.get(STOP_EARLY, 0) > 0:
            return False
        with self.lock:
            step.step(clip_scales(norms, self.grad_clip))
        return True

    def _step_with_closure(self, columns: Columns, rows: Rows) -> Outputs:
        """For an optimizer, such as L-BFGS, that evaluates the loss as often as it likes."""
        each: list[Outputs] = []

        def closure() -> float:
            (outputs,) = self.source.run(columns, [rows], lambda _: True)
            norms = self._plain.norms()
            each.append(outputs | {GRAD_NORM: math.hypot(*norms)})
            if not is_finite(each[-1]):
                raise not_finite(self.objective.name, each[-1], columns, rows)
            self._plain.clip(clip_scales(norms, self.grad_clip))
            self.objective.ran_python = True
            return outputs[TOTAL_LOSS]

        with self.lock:
            self.optimizer.step(closure)
        return each[0]

    # In two halves, as `ComputeGradients` and `ApplyGradients` have it

    def gradients(self, columns: Columns) -> tuple[np.ndarray, Result]:
        """The flat, unclipped gradient of the trainable parameters, and the loss's outputs."""
        objective = self.objective
        with uninterrupted(), np.errstate(all="ignore"):
            objective.ran_python = True
            (outputs,) = self.source.run(columns, checked_cuts(columns, None), lambda _: True)
            pairs = zip(objective.parameters, objective.gradients, strict=True)
            parts = [
                (torch.zeros_like(p) if grad is None else grad.to_dense()).reshape(-1)
                for p, grad in pairs
                if p.requires_grad
            ]
            flat = torch.cat(parts) if parts else torch.zeros(0)
            gradient = flat.to("cpu", torch.promote_types(flat.dtype, torch.float32)).numpy()
            outputs[GRAD_NORM] = math.sqrt(gradient.dot(gradient))
        if not is_finite(outputs):
            raise not_finite(objective.name, outputs, columns, None)
        return gradient, outputs

    def apply(self, gradient: np.ndarray) -> None:
        """Clip a gradient like those from `gradients`, and take one step along it."""
        objective, parameters = self.objective, self.objective.parameters
        sizes = [p.numel() * p.requires_grad for p in parameters]
        if self._needs_closure:
            raise ConfigError(f"{type(self.optimizer).__name__} needs the loss: use TrainOneStep.")
        if np.shape(gradient) != (sum(sizes),):
            raise DataError(
                f"This gradient has shape {np.shape(gradient)}, but the {objective.name} trains "
                f"{sum(sizes)} weights."
            )
        self._calls += 1
        if self._calls % self.every:
            return
        with uninterrupted(), np.errstate(all="ignore"):
            pairs = zip(parameters, torch.tensor(gradient, device="cpu").split(sizes), strict=True)
            objective.gradients = tuple(
                [part.view(p.shape).to(p) if p.requires_grad else None for p, part in pairs]
            )
            outputs: Outputs = {TOTAL_LOSS: 0.0}
            if not self._descend(outputs):
                raise not_finite(objective.name, outputs, {}, None)

    # For the policy or the plan that holds it

    def belong_to(self, name: str, compile: bool | None, seed: int, lock: Any) -> None:
        """Become a policy's. `compile` holds unless this was given its own."""
        self.objective.name, self.lock = name, lock
        self.objective.inspect = _Inspection(self.objective, trains_all=True)
        if self._compile is None and compile is not None:
            self._choose_path(compile)
        self.reseed(seed)

    def offer_seed(self, seed: int) -> None:
        """Seed the loss's random operations, unless they are seeded already."""
        if self.local.gradients.seeds.first is None:
            self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self.local.gradients.seeds.reseed(seed)
        self.source.load_state_dict(self.local.gradients.state_dict() | {"twins": []})

    def obstacle(self) -> str | None:
        """Why the loss does not run on the fast path; None if it does."""
        return self.local.gradients.obstacle()

    def notes(self) -> list[str]:
        return [path_note(self.objective.name, self.obstacle())]

    def state_dict(self) -> dict[str, Any]:
        """With the optimizer's state, but not the parameters, which are their module's."""
        now = {name: getattr(self, name) for name in self.own_settings}
        return {
            "optimizer": optimizer_state(self.optimizer, self.settings),
            "extras": self._extras and self._extras.state_dict(),
            "changed": dict(now.items() - self.own_settings.items()),
            "source": self.source.state_dict(),
            "calls": self._calls,
            "statistics": dict(self._statistics),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_optimizer_state(self.optimizer, self.settings, state["optimizer"])
        if self._extras and state.get("extras"):
            self._extras.load_state_dict(state["extras"])
        vars(self).update(self.own_settings | state.get("changed", {}))
        self.source.load_state_dict(state["source"])
        self._calls, self._statistics = state["calls"], dict(state["statistics"])

    def __getstate__(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "grad_clip": self.grad_clip,
            "every": self.every,
            "compile": self._compile,
        }
        options["clip_apart"] = list(self._apart)
        progress = self.local.state_dict(), self._calls, self.settings
        return {"arguments": (self.loss, self.optimizer), "options": options, "progress": progress}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Update.__init__(self, *state["arguments"], **state["options"])
        source, self._calls, self.settings = state["progress"]
        self.local.load_state_dict(source)

    def __repr__(self) -> str:
        name = getattr(self.loss, "__name__", type(self.loss).__name__)
        return f"Update({name}, {type(self.optimizer).__name__})"


def path_note(what: str, obstacle: str | None) -> str:
    return f"{what}: fast path" if obstacle is None else f"{what}: plain torch, because {obstacle}"


class _Inspection:
    """Warns once of a loss that trains nothing; with `trains_all`, of parameters it leaves out."""

    def __init__(self, objective: Objective, trains_all: bool = False) -> None:
        self._objective = weakref.proxy(objective)
        self._trains_all = trains_all
        self._warned = False

    def __call__(self, total: Tensor) -> None:
        if not self._warned and (message := self._fault(total)):
            self._warned = True
            warnings.warn(f"The {self._objective.name} {message}", FlowWarning, stacklevel=2)

    def _fault(self, total: Tensor) -> str | None:
        leaves = {id(leaf): leaf for leaf in (total, *leaves_of(total)) if leaf.is_leaf}
        own = [parameter for parameter in self._objective.parameters if parameter.requires_grad]
        if own and not leaves.keys() & set(map(id, own)):
            return (
                "has no gradient for any of its optimizer's parameters, so nothing is learned. "
                "Look for a detach() or a no_grad(), and at which parameters the optimizer has."
            )
        with contextlib.suppress(RuntimeError):  # Another thread may be making an update.
            trained = {id(p) for update in _ALL for p in update.objective.parameters}
            others = [p for key, p in leaves.items() if key not in trained]
            shapes = [tuple(p.shape) for p in others if isinstance(p, nn.Parameter)]
            if shapes and self._trains_all:
                return (
                    f"depends on parameters that no Update trains, of the shapes {shapes[:8]}. Put "
                    "them in the model, or in an optimizer in make_updates(). If they are not to "
                    "learn from this loss, use them under no_grad() or requires_grad_(False)."
                )
        return None
