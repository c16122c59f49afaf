"""Deciding by which way each evaluation of a loss goes.

Proofs and scripts give the same bits, and plain torch gives others. So the choice depends only on
what is saved: a new process must record again, but a recording that it finds in `known` is counted
as the replay that the old process would have made.
"""

import copy
from collections.abc import Mapping
from typing import Any

from flowrl.losses.columns import Columns

Shape = tuple[Any, ...]
"""A minibatch's number of rows, and the name, type and shape of each column."""

PROOF, SCRIPT, PLAIN = "proof", "script", "plain"

WARM_UP = 8
"""Plain evaluations of a shape before it is recorded. Each further shape waits as many more."""

MAX_SHAPES = 32
_MAX_COUNTED_SHAPES = 256

# A replay earns one credit. A recording costs about the replays that it takes to pay for it.
_COST = {PROOF: 256, SCRIPT: 64}
_COST_WITH_NO_SCRIPT = 64
_RECORDINGS_IN_HAND = {PROOF: 4, SCRIPT: 12}
FIRST_WAIT, _LONGEST_WAIT = 256, 16384


class Pacing:
    """A loss that runs out of credit goes down one tier, and back to the top after a while."""

    def __init__(self, warm_up: int) -> None:
        self.warm_up = warm_up
        self.waiting: dict[Shape, int] = {}
        self.compiled: set[Shape] = set()
        self.replays = 0
        self.tier = PROOF
        self.obstacles: dict[str, str] = {}
        """Why the last attempt at each tier failed."""
        self.has_been_plain = False
        self._credit = self._most_credit
        self._wait, self._left = FIRST_WAIT, 0
        self._known: dict[Shape, list[int]] = {}
        self._was_replay = True
        self._repeats = False
        """Whether a recording has had to be made again just as it was, as for a rebound tensor."""
        self._owed: dict[Shape, list[int]] = {}
        self._forgiven: set[Shape] = set()

    @property
    def _cost(self) -> int:
        return _COST_WITH_NO_SCRIPT if self.has_been_plain else _COST[self.tier]

    @property
    def _most_credit(self) -> int:
        return _RECORDINGS_IN_HAND[self.tier] * self._cost

    def tier_for(self, shape: Shape) -> str:
        """Count an evaluation, and say which way it goes."""
        if shape not in self.compiled and not self._admits(shape):
            return PLAIN
        if self.tier != PROOF:
            self._left -= 1
            if self._left < 0:
                self._enter(PROOF)
                self._credit = 2 * self._cost
        self.replays += self.tier != PLAIN
        return self.tier

    def _admits(self, shape: Shape) -> bool:
        if len(self.compiled) >= MAX_SHAPES:
            return False
        if (seen := self.waiting.pop(shape, 0)) < self.warm_up * (len(self.compiled) + 1):
            self.waiting[shape] = seen + 1
            if len(self.waiting) > _MAX_COUNTED_SHAPES:
                del self.waiting[next(iter(self.waiting))]
            return False
        self.compiled.add(shape)
        return True

    def replayed(self, count: int = 1) -> None:
        self._was_replay |= count > 0
        self._credit += count
        if self._credit > (most := self._most_credit):
            self._credit = most
            if self.tier == PROOF:
                self._wait = FIRST_WAIT

    def recorded(self, shape: Shape, digest: int, why: str, alone: bool) -> None:
        """A recording succeeded. It is the shape's only one if `alone`, or else one more."""
        self.obstacles.pop(self.tier, None)
        if digest in self._owed.get(shape, ()):
            self._owed[shape].remove(digest)
            return self.replayed()
        known = self._known.setdefault(shape, [])
        is_first, self._was_replay = not known, False
        self._repeats |= digest in known
        if alone and not (self.tier == SCRIPT and self._owed.get(shape)):
            known.clear()
            self._owed.pop(shape, None)
        known.append(digest)
        if not is_first:
            self._pay(self._cost, why)
        return None

    def failed(self, shape: Shape, obstacle: str) -> None:
        if self._owed.get(shape) and shape not in self._forgiven:
            # With no warm-up in this process, that call may have filled a cache, as no later will.
            self._forgiven.add(shape)
            is_first = self._credit == self._most_credit
            return (
                self.replayed() if self._was_replay or is_first else self._pay(self._cost, obstacle)
            )
        known, self._known[shape] = self._known.get(shape), []
        self._owed.pop(shape, None)
        self.obstacles[self.tier] = obstacle
        if known is None:  # The first attempt is free, for the same reason. Two in a row end it.
            return None
        return self._pay(self._most_credit // 2 if known else self._credit, obstacle)

    def _pay(self, cost: int, obstacle: str) -> None:
        self._credit -= cost
        if self._credit > 0:
            return
        self.obstacles[self.tier] = obstacle
        if self.tier == PROOF:
            self._left, self._wait = self._wait, min(4 * self._wait, _LONGEST_WAIT)
            self._enter(SCRIPT)
            self._credit = self._most_credit
        else:
            self._enter(PLAIN)
            self.has_been_plain = True

    def _enter(self, tier: str) -> None:
        self.tier, self._known, self._owed = tier, {}, {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "waiting": list(self.waiting.items()),
            "compiled": sorted(self.compiled, key=repr),
            "replays": self.replays,
            "tier": self.tier,
            "obstacles": dict(self.obstacles),
            "has_been_plain": self.has_been_plain,
            "credit": self._credit,
            "wait": [self._wait, self._left],
            "known": [(shape, list(digests)) for shape, digests in self._known.items()],
            "was_replay": self._was_replay,
            "repeats": self._repeats,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The first version saved no tier, and starts at the top."""
        state = Pacing(self.warm_up).state_dict() | dict(state)
        self.waiting, self.compiled = dict(state["waiting"]), set(state["compiled"])
        self.replays, self.tier, self._credit = state["replays"], state["tier"], state["credit"]
        self.obstacles, self.has_been_plain = dict(state["obstacles"]), state["has_been_plain"]
        self._wait, self._left = state["wait"]
        self._known = {shape: list(digests) for shape, digests in state["known"]}
        self._was_replay, self._repeats = state["was_replay"], state["repeats"]
        # No digest shows that a tensor was rebound, so a loss is taken to go on as it last did.
        self._owed = copy.deepcopy(self._known) if self._was_replay or not self._repeats else {}
        self._forgiven = set()


def layout_of(columns: Columns, whole: bool) -> Shape:
    """The columns' part of a `Shape`: with their lengths if they are used `whole`."""
    skipped = 0 if whole else 1
    return tuple([(name, c.dtype.char, c.shape[skipped:]) for name, c in columns.items()])
