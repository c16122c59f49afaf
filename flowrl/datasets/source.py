"""What all kinds of dataset have in common."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from flowrl.data.agent_ids import AGENT_KEY
from flowrl.data.batch import SampleBatch
from flowrl.data.space_state import meaning_of
from flowrl.data.spaces import leaves_of
from flowrl.errors import DataError

MINARI_PREFIX = "minari:"


class Spaces(NamedTuple):
    observation_space: Space
    action_space: Space


class Part(NamedTuple):
    """As much of a dataset as is read at a time: a file, a stretch of one, or an episode."""

    name: str  # For messages.
    read: Callable[[], SampleBatch]
    follows: bool = False  # Whether its rows come right after those of the part before.


class Source:
    """A dataset on disk."""

    name: str

    def spaces(self) -> Spaces | None:
        """Those that it was recorded in, if it says."""
        raise NotImplementedError

    def parts(self, spaces: Spaces, policy_id: str, max_bytes: int) -> list[Part]:
        """Its rows, as batches store them for these spaces. A part larger than `max_bytes` is cut
        up, if its format allows.
        """
        raise NotImplementedError


def require_fit(where: object, stored: Spaces, wanted: Spaces, *, in_order: bool = True) -> None:
    """That a dataset's spaces are a policy's, but for the bounds of observations. The parts of a
    Dict must be `in_order` where stored rows are laid out by it.
    """
    for column, then, now in zip(("obs", "actions"), stored, wanted, strict=True):
        had, has = dict(meaning_of(then)), dict(meaning_of(now))
        if had != has or (in_order and list(had) != list(has)):
            lacks_id = (AGENT_KEY,) in had.keys() - has.keys()
            hint = " Set obs_agent_id=True." if lacks_id else ""
            raise DataError(_misfit(where, column, then, now) + hint)
    if not _has_same_bounds(stored.action_space, wanted.action_space):
        misfit = _misfit(where, "actions", stored.action_space, wanted.action_space)
        raise DataError(f"{misfit} Actions in other bounds would mean something else.")


def _has_same_bounds(stored: Space, wanted: Space) -> bool:
    own = dict(leaves_of(wanted, "action"))
    return all(
        np.allclose([box.low, box.high], [own[path].low, own[path].high])
        for path, box in leaves_of(stored, "action")
        if isinstance(box, Box) and box.is_bounded()
    )


def _misfit(where: object, column: str, then: Space, now: Space) -> str:
    return f"{where}: the column {column!r} was recorded in {then}, but the policy has {now}."
