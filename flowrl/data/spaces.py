"""Taking nested Gymnasium spaces apart, and putting their values together again."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from flowrl.errors import ConfigError, DataError, FlowWarning

Path = tuple[Any, ...]

CATEGORICAL = (spaces.Discrete, spaces.MultiDiscrete)


class Leaf(NamedTuple):
    """A space that holds no others, and the keys and positions that lead to it."""

    path: Path
    space: Any


def is_nested(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def is_text(space: Any) -> bool:
    """Gymnasium's `Text`, or any other space of strings, such as MiniGrid's missions."""
    return isinstance(space, spaces.Space) and space.dtype is not None and space.dtype.kind == "U"


def leaves_of(space: spaces.Space, role: str) -> list[Leaf]:
    """The leaves of `space` in its own order, but for an observation's text.

    `role` names the space in errors.
    """
    leaves = [
        leaf
        for leaf in _walk(space, ())
        if role == "action" or not (leaf.path and is_text(leaf.space))
    ]
    if not leaves:
        raise ConfigError(
            f"The {role} space {space} is empty: it needs at least one part that holds numbers."
        )
    for path, leaf in leaves:
        if not isinstance(leaf, (*CATEGORICAL, spaces.Box, spaces.MultiBinary)):
            raise ConfigError(
                f"The space of the {part_name(role, path)} is {leaf!r} (from "
                f"{type(leaf).__module__}), which is not supported. Use Gymnasium's Box, Discrete, "
                "MultiDiscrete or MultiBinary, or a Dict or Tuple of those; a wrapper can "
                "convert it."
            )
    return leaves


def warn_of_text(space: spaces.Space) -> None:
    names = [part_name("observation", path) for path, leaf in _walk(space, ()) if is_text(leaf)]
    if names:
        message = (
            f"The policy does not see the text in {' and '.join(names)}. If the task depends on "
            "it, turn it into numbers with a wrapper in env_wrappers."
        )
        warnings.warn(message, FlowWarning, stacklevel=2)


def _walk(space: Any, path: Path) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _walk(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, part in enumerate(space.spaces):
            yield from _walk(part, (*path, position))
    else:
        yield Leaf(path, space)


def part_name(role: str, path: Path) -> str:
    """Such as `observation['arm'][0]`."""
    return role + "".join(f"[{key!r}]" for key in path)


def assemble(space: spaces.Space, leaf_values: Iterator[Any]) -> Any:
    """The value of `space` that has `leaf_values` as its leaves. Its text is empty."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, leaf_values) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple([assemble(part, leaf_values) for part in space.spaces])
    return "" if is_text(space) else next(leaf_values)


def unflatten(space: spaces.Space, obs: Any) -> Any:
    """The parts of a Dict or Tuple observation, from a network's flat input.

    Args:
        space: The observation space.
        obs: An array or a tensor. The parts keep its leading axes, and its gradient.

    Returns:
        The parts, nested as in `space`. A Box or MultiBinary has its own shape, and a Discrete or
            MultiDiscrete stays one-hot.
    """
    shapes = [_feature_shape(leaf.space) for leaf in leaves_of(space, "observation")]
    keeps_shape = isinstance(space, spaces.Box) and space.shape != ()
    expected = shapes[0] if keeps_shape else (sum(map(math.prod, shapes)),)
    if not hasattr(obs, "shape"):
        raise DataError(f"unflatten takes an array or a tensor, not a {type(obs).__name__}.")
    if tuple(obs.shape[-len(expected) :]) != expected:
        raise DataError(
            f"A network gets observations of {space} in the shape {expected}, after any leading "
            f"axes, but unflatten was given the shape {tuple(obs.shape)}."
        )
    if keeps_shape:
        return obs
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(obs[..., start:stop].reshape((*obs.shape[:-1], *shape)))
        start = stop
    return assemble(space, iter(parts))


def _feature_shape(space: Any) -> tuple[int, ...]:
    if isinstance(space, CATEGORICAL):
        return (int(choices_of(space)[0].sum()),)
    return tuple(space.shape)


def choices_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The size and the first value of each choice in a Discrete, MultiDiscrete or MultiBinary."""
    if isinstance(space, spaces.MultiBinary):
        sizes, starts = np.full(space.shape, 2), np.zeros(space.shape)
    else:
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        starts = space.start
    return np.ravel(sizes).astype(np.int64), np.ravel(starts).astype(np.int64)
