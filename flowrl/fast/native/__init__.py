"""Kernels in C for small arrays, on which numpy and torch take longer to call than to compute.

They are built when flowrl is installed, if there is a compiler. Whoever uses them first checks that
they are not `missing`, and otherwise has numpy or torch do the same.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowrl.fast.native._kernels import Call as Call
    from flowrl.fast.native._kernels import Step as Step

missing: str | None = None
"""Why there are no kernels, if there are none."""

try:
    from flowrl.fast.native._kernels import bind as bind
    from flowrl.fast.native._kernels import chain as chain
    from flowrl.fast.native._kernels import run as run
    from flowrl.fast.native._kernels import step_envs as step_envs
    from flowrl.fast.native._kernels import unchanged as unchanged
    from flowrl.fast.native._kernels import watch as watch
except ModuleNotFoundError:
    missing = "they were not built (install again, with a C compiler and Python's headers at hand)"
except ImportError as error:
    missing = str(error)
