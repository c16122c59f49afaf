"""Actions of any supported space, as categorical choices plus continuous values."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from flowrl.data.spaces import assemble, choices_of, is_nested, leaves_of
from flowrl.errors import DataError

_NO_BOUND = 1e9  # Envs write such numbers, or a dtype's limits, where they mean no bound.


class ActionCodec:
    """Converts between a policy's outputs, stored actions and what the env is given.

    A policy sees every space as `categories`, the sizes of some choices, and `num_continuous`
    numbers between `low` and `high`. A Discrete action is stored as the env's own value, and a Box
    action as float32 in its shape, unclipped. Any other is stored as a flat vector: zero-based
    indexes first, then the continuous values.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        leaves = [leaf.space for leaf in leaves_of(space, "action")]
        self.categories: tuple[int, ...] = tuple(
            int(size)
            for leaf in leaves
            if not isinstance(leaf, spaces.Box)
            for size in choices_of(leaf)[0]
        )
        self._parts = _lay_out(leaves, len(self.categories))
        boxes = [part for part in self._parts if isinstance(part, _BoxPart)]
        self.low = _joined([box.low for box in boxes])
        self.high = _joined([box.high for box in boxes])
        self.num_continuous = len(self.low)

        self.is_discrete = isinstance(space, spaces.Discrete)
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else 0
        self._nested = is_nested(space)
        self._width = len(self.categories) + self.num_continuous
        keeps_shape = isinstance(space, spaces.Discrete | spaces.Box)
        self.shape: tuple[int, ...] = self._parts[0].shape if keeps_shape else (self._width,)
        self.dtype = np.dtype(np.float32 if boxes else np.int64)

    @property
    def float32_bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """If decoding does nothing but clip to these."""
        if not isinstance(self.space, spaces.Box) or self.space.dtype != np.float32:
            return None
        low, high = _castable_bounds(self.space)
        return low.ravel(), high.ravel()

    def scale(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """The middle and the half-width of each continuous value; None if all are 0 and 1.

        Without both bounds, a half-width is 1, and the middle is as near 0 as that allows.
        """
        low, high = self.low.astype(np.float64), self.high.astype(np.float64)
        low, high = (
            np.where(low > -_NO_BOUND, low, -np.inf),
            np.where(high < _NO_BOUND, high, np.inf),
        )
        bounded = np.isfinite(high - low)
        with np.errstate(invalid="ignore"):
            center = np.where(bounded, (low + high) / 2, np.clip(0, low + 1, high - 1))
        reach = np.where(bounded & (high > low), (high - low) / 2, 1.0)
        if center.any() or (reach != 1).any():
            return tuple(center.tolist()), tuple(reach.tolist())
        return None

    def pack(self, indexes: np.ndarray | None, continuous: np.ndarray | None) -> np.ndarray:
        """Stored actions, from zero-based `indexes` [B, k] and `continuous` values [B, c]."""
        if continuous is None:
            assert indexes is not None, "an action has choices, continuous values or both"
            flat = indexes + self._start if self._start else indexes
        elif indexes is None:
            flat = continuous
        else:
            flat = np.concatenate([indexes, continuous], axis=1)
        return flat.astype(self.dtype, copy=False).reshape((len(flat), *self.shape))

    def pack_discrete(self, indexes: np.ndarray) -> np.ndarray:
        """`pack` for a Discrete space, from `indexes` [B], in a fraction of the time."""
        return indexes + self._start if self._start else indexes

    def unpack(self, stored: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The inverse of `pack`. A kind of part that the space lacks is None."""
        flat = stored.reshape(len(stored), self._width)
        if not self.num_continuous:
            indexes = flat.astype(np.int64, copy=False)
            return (indexes - self._start if self._start else indexes), None
        num_choices = len(self.categories)
        continuous = flat[:, num_choices:].astype(np.float32, copy=False)
        return (flat[:, :num_choices].astype(np.int64) if num_choices else None), continuous

    def encode(self, action: Any) -> np.ndarray:
        """A member of the space as one stored action."""
        stored = np.zeros(self._width, self.dtype)
        for leaf, part in zip(leaves_of(self.space, "action"), self._parts, strict=True):
            value = functools.reduce(operator.getitem, leaf.path, action)
            is_box = isinstance(part, _BoxPart)
            if np.size(value) != math.prod(part.shape) or not (
                is_box or leaf.space.contains(np.reshape(value, part.shape).astype(part.dtype)[()])
            ):
                raise DataError(f"The action {action!r} is not in the space {self.space}.")
            stored[part.slice] = np.ravel(value) - (0 if is_box else choices_of(leaf.space)[1])
        return (stored + self._start).reshape(self.shape)

    def decode(self, stored_row: np.ndarray) -> Any:
        """One stored action as a member of the space."""
        return self.decode_rows(np.asarray(stored_row)[None])[0]

    def decode_rows(self, stored: np.ndarray) -> list[Any]:
        """Each of the stored actions as a member of the space."""
        if self.is_discrete:
            return stored.tolist()
        if not self._nested:
            return self._parts[0].rows(self.decode_batch(stored))
        columns = [part.rows(part.decode(stored[:, part.slice])) for part in self._parts]
        return [assemble(self.space, iter(row)) for row in zip(*columns, strict=True)]

    def decode_batch(self, stored: np.ndarray) -> Any:
        """The stored actions in the form that a vector env takes."""
        if self.is_discrete:
            return stored.astype(self._parts[0].dtype)
        if not self._nested:
            return self._parts[0].decode(stored)
        return assemble(self.space, (part.decode(stored[:, part.slice]) for part in self._parts))


class _Part(ABC):
    """A leaf of the space, and the columns of the flat action that hold it."""

    def __init__(self, space: Any, offset: int) -> None:
        self.shape: tuple[int, ...] = tuple(space.shape)
        self.dtype = np.dtype(space.dtype)
        self.slice = slice(offset, offset + math.prod(self.shape))
        self._batch_shape = (-1, *self.shape)

    @abstractmethod
    def decode(self, columns: np.ndarray) -> np.ndarray:
        """A new array `[N, *shape]` whose rows are all in the leaf's space."""

    def rows(self, batch: np.ndarray) -> list[Any]:
        # The Ellipsis keeps the row of a scalar Box an array, as its space requires.
        return [batch[row, ...] for row in range(len(batch))]


class _ChoicePart(_Part):
    def __init__(self, space: spaces.Space, offset: int) -> None:
        super().__init__(space, offset)
        _, self._starts = choices_of(space)
        self._is_discrete = isinstance(space, spaces.Discrete)

    def decode(self, columns: np.ndarray) -> np.ndarray:
        values = columns.astype(np.int64) + self._starts
        return values.astype(self.dtype, copy=False).reshape(self._batch_shape)

    def rows(self, batch: np.ndarray) -> list[Any]:
        return batch.tolist() if self._is_discrete else super().rows(batch)


class _BoxPart(_Part):
    def __init__(self, space: spaces.Box, offset: int) -> None:
        super().__init__(space, offset)
        self.low = np.where(space.bounded_below, space.low, -np.inf).ravel()
        self.high = np.where(space.bounded_above, space.high, np.inf).ravel()
        self._is_float = self.dtype.kind == "f"
        # With an axis for the rows, as numpy 1 would round a 0-d bound to the actions' float32.
        self._floor, self._ceiling = (np.asarray(bound)[None] for bound in _castable_bounds(space))

    def decode(self, columns: np.ndarray) -> np.ndarray:
        values = columns.reshape(self._batch_shape)
        if not self._is_float:
            values = np.rint(values)
        # Several times faster than np.clip on small arrays.
        clipped = np.minimum(np.maximum(values, self._floor), self._ceiling)
        return clipped.astype(self.dtype, copy=False)


def _castable_bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Finite float bounds, between which every value is still in the space once cast to it."""
    if space.low.dtype.kind == "f":
        largest = np.finfo(space.low.dtype).max
        return np.maximum(space.low, -largest), np.minimum(space.high, largest)
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    # Beyond 2**53 the conversion may have rounded a bound outwards.
    return (
        np.where(np.abs(low) >= 2**53, np.nextafter(low, np.inf), low),
        np.where(np.abs(high) >= 2**53, np.nextafter(high, -np.inf), high),
    )


def _lay_out(leaves: list[spaces.Space], num_choices: int) -> list[_Part]:
    parts: list[_Part] = []
    next_choice, next_value = 0, num_choices
    for leaf in leaves:
        if isinstance(leaf, spaces.Box):
            parts.append(_BoxPart(leaf, next_value))
            next_value = parts[-1].slice.stop
        else:
            parts.append(_ChoicePart(leaf, next_choice))
            next_choice = parts[-1].slice.stop
    return parts


def _joined(bounds: list[np.ndarray]) -> np.ndarray:
    with np.errstate(over="ignore"):  # A bound beyond float32's range is as good as infinite.
        return np.concatenate([np.empty(0), *bounds]).astype(np.float32)
