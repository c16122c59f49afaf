"""Calling a function of tensors with arrays."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

Seeded = Callable[[], AbstractContextManager[Any]]


class ArrayFunction:
    """`function`, with no gradient, from arrays and hashable constants to arrays of their own.

    This one runs plain torch, for the reason in `obstacle`.
    """

    def __init__(self, function: Callable[..., Any], obstacle: str) -> None:
        self.function = function
        self._obstacle = obstacle

    def __call__(self, *inputs: Any, seeded: Seeded = nullcontext) -> Any:
        """Any random numbers are drawn within `seeded()`."""
        with seeded(), torch.no_grad():
            return as_arrays(self.function(*map(as_tensor, inputs)))

    def proof_for(self, *inputs: Any) -> Any:
        """The recording that stands for a call with such `inputs`, if one does."""

    def obstacle(self) -> str | None:
        """Why it is not on the fast path; None if it is."""
        return self._obstacle

    @property
    def has_given_up(self) -> bool:
        """Whether it tried the fast path and had to leave it."""
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go back to a `state_dict()`."""


def as_tensor(value: Any) -> Any:
    """An array as a tensor of its own, in the standard layout."""
    if not isinstance(value, np.ndarray):
        return value
    return torch.tensor(np.asarray(value, order="C"), device="cpu")


def as_arrays(value: Any) -> Any:
    """Tensors, alone or in tuples and dicts, as arrays of their own."""
    if isinstance(value, Tensor):
        value = value if value.layout is torch.strided else value.to_dense()
        return (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True).copy()
    if isinstance(value, tuple | list):
        return tuple([as_arrays(item) for item in value])
    if isinstance(value, Mapping):
        return {name: as_arrays(item) for name, item in value.items()}
    return value
