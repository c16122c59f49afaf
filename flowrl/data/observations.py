"""Observations of any supported space, as one array to store and one to give a network."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from gymnasium import spaces

from flowrl.data.agent_ids import WithAgentId
from flowrl.data.images import as_image, as_legacy_image
from flowrl.data.masks import MASK_KEY as MASK_KEY
from flowrl.data.masks import WithInfoMask
from flowrl.data.spaces import (
    CATEGORICAL,
    Leaf,
    assemble,
    choices_of,
    is_nested,
    leaves_of,
    part_name,
)
from flowrl.errors import DataError

_FLOAT32_EXACT_INTEGERS = 2**24


class ObservationCodec:
    """Converts between an env's observations, their stored form and a network's input.

    A Box, Discrete, MultiDiscrete or MultiBinary is stored as the env gave it. A Dict or Tuple is
    stored as one flat vector in the space's order, with discrete parts one-hot, in the narrowest
    dtype that loses nothing. Its parts that are text are left out.
    """

    def __init__(self, space: spaces.Space, legacy_images: bool = False) -> None:
        self.space = space
        self.info_mask = space if isinstance(space, WithInfoMask) else None
        self.agent_ids = space if isinstance(space, WithAgentId) else None
        self._nested = is_nested(space)
        self._parts = _lay_out(leaves_of(space, "observation"))
        first, width = self._parts[0], self._parts[-1].slice.stop
        self.shape: tuple[int, ...] = (width,) if self._nested else first.shape
        self.dtype: np.dtype = (
            np.result_type(*(_narrowest_dtype(part.space) for part in self._parts))
            if self._nested
            else first.dtype
        )
        rule = as_legacy_image if legacy_images else as_image
        found = (rule(part.space, part.slice) for part in self._parts if not part.is_mask)
        self.images = [image for image in found if image]
        masks = [part.slice for part in self._parts if part.is_mask]  # A Tuple has several parts.
        self.mask_slice = slice(masks[0].start, masks[-1].stop) if masks else None

        keeps_shape = isinstance(space, spaces.Box) and self.shape != ()
        self.feature_shape: tuple[int, ...] = self.shape if keeps_shape else (width,)
        keeps_bytes = keeps_shape and self.dtype == np.uint8 and bool(self.images)
        self._feature_dtype = np.dtype(np.uint8 if keeps_bytes else np.float32)
        self.stored_in_feature_shape = keeps_shape or self._nested

    def encode(self, obs: Any, agent: Hashable | None = None) -> np.ndarray:
        """A copy of one observation, in stored form. `agent` is whose it is."""
        if self.agent_ids is not None:
            return self._encode(self.agent_ids.join(obs, agent), ())
        return self._encode(obs if self.info_mask is None else self.info_mask.complete(obs), ())

    def encode_batch(self, obs: Any) -> np.ndarray:
        """A copy of a vector env's observations, as `[N, *shape]`."""
        return self._encode(obs, np.shape(self._parts[0].pick(obs))[:1] or (1,))

    def _encode(self, obs: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        if not self._nested:
            part = self._parts[0]
            values = part.read(obs, batch_shape)
            return part.unharmed(values.astype(self.dtype, order="C"), values)
        stored = np.zeros(batch_shape + self.shape, self.dtype)
        for part in self._parts:
            part.write(part.read(obs, batch_shape), stored)
        return stored

    def decode(self, stored: np.ndarray) -> Any:
        """The observation that `stored` was made from."""
        if self._nested:
            return assemble(self.space, (part.decode(stored) for part in self._parts))
        return self._parts[0].as_value(stored)

    def features(self, stored: np.ndarray) -> np.ndarray:
        """A network's input for stored rows: `stored` itself, if nothing has to change."""
        if self.stored_in_feature_shape:
            return stored.astype(self._feature_dtype, copy=False)
        features = np.zeros((len(stored), *self.feature_shape), np.float32)
        self._parts[0].write(stored, features)
        return features


class _Part:
    """A leaf of the space, and the stretch of the flat vector that holds it."""

    def __init__(self, leaf: Leaf, offset: int) -> None:
        self.path, self.space = leaf
        self.name = part_name("observation", leaf.path)
        self.shape: tuple[int, ...] = tuple(leaf.space.shape)
        self.dtype = np.dtype(leaf.space.dtype)
        self.slice = slice(offset, offset + self.width())
        self.is_mask = leaf.path[:1] == (MASK_KEY,) and not isinstance(leaf.space, CATEGORICAL)

    def width(self) -> int:
        return math.prod(self.shape)

    def pick(self, obs: Any) -> Any:
        try:
            for key in self.path:
                obs = obs[key]
        except (LookupError, TypeError):
            held = f"the keys {list(obs)}" if isinstance(obs, dict) else f"a {type(obs).__name__}"
            raise DataError(
                f"The env's space has {self.name}, but {key!r} is missing from what the env "
                f"returned: it gave {held} there."
            ) from None
        return obs

    def read(self, obs: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        """This leaf of `obs` as an array, once it is known to fit the space."""
        value = self.pick(obs)
        try:
            values = np.asarray(value)
            if values.dtype.kind not in "biuf":
                values = values.astype(np.float64)
        except (TypeError, ValueError):
            raise DataError(
                f"The env's {self.name} is {value!r:.200}, but its space is {self.space}, which "
                f"holds numbers of shape {self.shape}."
            ) from None
        if values.shape != batch_shape + self.shape:
            raise DataError(
                f"The env's {self.name} has shape {values.shape}, but its space says "
                f"{batch_shape + self.shape}. Correct the observation or the observation_space."
            )
        if values.dtype.kind == "f" and self.dtype.kind != "f" and not np.isfinite(values).all():
            raise DataError(f"The env's {self.name} holds NaN or inf; its space is {self.space}.")
        return values

    def write(self, values: np.ndarray, flat: np.ndarray) -> None:
        """Put `values` in their place in `flat`, which is one vector or a batch of them."""
        target = flat[..., self.slice]
        values = values.reshape(target.shape)
        target[...] = values
        self.unharmed(target, values)

    def unharmed(self, stored: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`stored`, unless an integer dtype has wrapped or truncated the `values` put in it."""
        if stored.dtype != values.dtype and stored.dtype.kind != "f" and (stored != values).any():
            raise self.outside_space(values)
        return stored

    def decode(self, flat: np.ndarray) -> Any:
        return self.as_value(flat[self.slice])

    def as_value(self, values: np.ndarray) -> Any:
        return np.array(values, self.dtype).reshape(self.shape)

    def outside_space(self, values: np.ndarray) -> DataError:
        return DataError(f"The env's {self.name} is {values}, outside its space {self.space}.")


class _OneHotPart(_Part):
    """A Discrete or MultiDiscrete leaf."""

    def __init__(self, leaf: Leaf, offset: int) -> None:
        self._sizes, self._starts = choices_of(leaf.space)
        self._first_columns = offset + np.cumsum(self._sizes) - self._sizes
        self._lowest = self._starts.reshape(leaf.space.shape)
        self._highest = (self._starts + self._sizes - 1).reshape(leaf.space.shape)
        super().__init__(leaf, offset)

    def width(self) -> int:
        return int(self._sizes.sum())

    def read(self, obs: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        values = super().read(obs, batch_shape)
        if values.ndim == 0:
            inside = self._lowest.item() <= values.item() <= self._highest.item()
        else:
            inside = ((self._lowest <= values) & (values <= self._highest)).all()
        if not inside:
            raise self.outside_space(values)
        return values

    def write(self, values: np.ndarray, flat: np.ndarray) -> None:
        indexes = values.reshape(-1, len(self._sizes)).astype(np.int64) - self._starts
        rows = np.arange(len(indexes))[:, None]
        flat.reshape(-1, flat.shape[-1])[rows, self._first_columns + indexes] = 1

    def decode(self, flat: np.ndarray) -> Any:
        columns = self.slice.start + np.flatnonzero(flat[self.slice])
        return self.as_value(columns - self._first_columns + self._starts)

    def as_value(self, values: np.ndarray) -> Any:
        value = super().as_value(values)
        return int(value) if isinstance(self.space, spaces.Discrete) else value


def _lay_out(leaves: list[Leaf]) -> list[_Part]:
    parts: list[_Part] = []
    for leaf in leaves:
        kind = _OneHotPart if isinstance(leaf.space, CATEGORICAL) else _Part
        parts.append(kind(leaf, offset=parts[-1].slice.stop if parts else 0))
    return parts


def _narrowest_dtype(space: spaces.Space) -> type:
    if not isinstance(space, spaces.Box):
        return np.uint8
    if space.low.dtype.kind == "f":
        return np.float32 if space.low.itemsize <= 4 else np.float64
    low, high = int(space.low.min(initial=0)), int(space.high.max(initial=0))
    if low >= 0 and high <= 255:
        return np.uint8
    return np.float32 if max(-low, high) <= _FLOAT32_EXACT_INTEGERS else np.float64


def image_rules_differ(space: spaces.Space) -> bool:
    """Whether `model.legacy_images` changes what a built-in network makes of `space`."""
    return ObservationCodec(space).images != ObservationCodec(space, legacy_images=True).images
