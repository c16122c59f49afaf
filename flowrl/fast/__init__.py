"""The one door to all that makes flowrl fast: the recorder, the C kernels and the numpy models.

Each name here offers a shortcut, and stands back unless it can prove that it changes nothing.
With the environment variable FLOWRL_FAST=0 none is taken, and all runs on plain torch.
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
