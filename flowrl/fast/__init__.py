"""The one door to all that makes flowrl fast: the recorder, the C kernels and the numpy models.

Each name here offers a shortcut, and stands back unless it can prove that it changes nothing.
With the environment variable FLOWRL_FAST=0 none is taken, and all runs on plain torch.

A loss is tried by a proof, then by a script, then in plain torch. It goes down a step if two
attempts to record it fail, or if it must be recorded again more often than pays. It is tried from
the top again after 256 updates, then after four times as many, up to 16,384. Recording is itself
that update, so a loss never runs twice for one.

A proof follows each instruction of the loss's Python, and of any backward method. It accepts only
instructions, types and C functions that it knows in full, and notes every place that they read:
globals, closures, attributes, classes, containers, hooks, and the memory, shape and `requires_grad`
of each tensor. Those are checked before each replay.

A script carries out each call that the loss makes of torch by kernels that are already bound, and
then replays the backward pass. Numbers in arithmetic, comparisons, `clamp`, `masked_fill` and
`torch.tensor` are inputs. At a call that is new, torch goes on and a branch is recorded, up to 16.

A whole fragment draws its noise ahead. So after an error in the middle of one, it goes on with
other random numbers than the step-by-step loop would.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowrl.fast.adam import adam_class as adam_class
    from flowrl.fast.adam import native_step as native_step
    from flowrl.fast.blend import native_blend as native_blend
    from flowrl.fast.fragments.reel import new_reel as new_reel
    from flowrl.fast.kept_values import KeptValues as KeptValues
    from flowrl.fast.numpy_builder import numpy_model as numpy_model
    from flowrl.fast.numpy_builder import numpy_outputs as numpy_outputs
    from flowrl.fast.numpy_builder import required_numpy_model as required_numpy_model
    from flowrl.fast.recording.functions import recorded_function as recorded_function
    from flowrl.fast.recording.replay import recorded_gradients as recorded_gradients
    from flowrl.fast.unmoved import watch_parameters as watch_parameters
    from flowrl.fast.whole_steps import new_whole_steps as new_whole_steps

SWITCH = "FLOWRL_FAST"
SWITCHED_OFF = f"{SWITCH}=0"

# Imported on first use, as workers unpickle numpy models from this package and need no torch.
_HOMES = {
    "KeptValues": "kept_values",
    "adam_class": "adam",
    "native_step": "adam",
    "native_blend": "blend",
    "new_reel": "fragments.reel",
    "numpy_model": "numpy_builder",
    "numpy_outputs": "numpy_builder",
    "recorded_function": "recording.functions",
    "recorded_gradients": "recording.replay",
    "required_numpy_model": "numpy_builder",
    "watch_parameters": "unmoved",
    "new_whole_steps": "whole_steps",
}


def is_on() -> bool:
    return os.environ.get(SWITCH) != "0"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found
