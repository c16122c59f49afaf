"""Discounted returns of episodes whose rows lie in many parts of a dataset."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowrl.data.batch import SampleBatch
from flowrl.maths.returns import lambda_returns

# A row's return is RETURNS + LAST_DISCOUNTS × V(LAST_OBS).
RETURNS, LAST_DISCOUNTS, LAST_OBS = "recorded_returns", "last_discounts", "last_obs"
NEEDED = (SampleBatch.OBS, SampleBatch.REWARDS, SampleBatch.TERMINATEDS)
HELPFUL = (
    *(SampleBatch.NEW_OBS, SampleBatch.TRUNCATEDS, SampleBatch.CUTS),
    *(SampleBatch.EPS_ID, SampleBatch.AGENT_INDEX, SampleBatch.T),
)


@dataclass(slots=True)
class _Stretch:
    """Consecutive rows of one episode."""

    rewards: float  # Their discounted sum.
    discount: float  # Of what comes after them.
    last_obs: np.ndarray | None  # Kept only while nothing is known to follow.
    last_reward: float | None  # Without `new_obs`, the last row is valued as a whole.
    next: "_Stretch | None" = None
    after: tuple[float, float, Any] | None = None  # The three columns, one step past its end.


class Returns:
    """Is shown every part once, and then gives any part's columns.

    A stretch goes on in the one with its `eps_id`, the next `t` and its last `new_obs`, as far as
    the rows have those; with no ids, only in a part that `follows`. Where none does and the episode
    has not terminated, a value must follow.
    """

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
        self._parts: list[list[_Stretch]] = []
        self._ends: dict[Any, _Stretch] = {}  # By the row that would follow.
        self._starts: dict[Any, _Stretch] = {}  # Of those that nothing has led to yet.
        self._last_row = SampleBatch()

    def add(self, rows: SampleBatch, follows: bool) -> None:
        firsts, lasts = _bounds(rows)
        sums, stretches = self._sums(rows, rows[SampleBatch.REWARDS]), []
        has_new_obs = SampleBatch.NEW_OBS in rows
        final = rows[SampleBatch.NEW_OBS if has_new_obs else SampleBatch.OBS]
        terminated, truncated = rows[SampleBatch.TERMINATEDS], rows.get(SampleBatch.TRUNCATEDS)
        for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
            stretch = _Stretch(
                float(sums[first]),
                self.gamma ** (last - first + 1),
                None if terminated[last] else final[last].copy(),
                None if has_new_obs else float(rows[SampleBatch.REWARDS][last]),
            )
            stretches.append(stretch)
            if SampleBatch.EPS_ID in rows:
                goes_on = not (terminated[last] or (truncated is not None and truncated[last]))
                self._join(stretch, rows, first, last if goes_on else None)
        if follows and SampleBatch.EPS_ID not in rows:
            seam = SampleBatch.concat_samples([self._last_row, rows[:1]])
            if not seam.trajectory_ends()[0]:
                earlier = self._parts[-1][-1]
                earlier.next, earlier.last_obs = stretches[0], None
        self._parts.append(stretches)
        self._last_row = rows[-1:].copy()

    def _join(self, stretch: _Stretch, rows: SampleBatch, first: int, last: int | None) -> None:
        steps = rows.get(SampleBatch.T)
        start = _place(rows, first, SampleBatch.OBS, 0)
        if earlier := self._ends.pop(start, None):
            earlier.next, earlier.last_obs = stretch, None
        elif steps is not None and steps[first]:  # Its beginning may be in a later file.
            self._starts[start] = stretch
        if last is not None:
            end = _place(rows, last, SampleBatch.NEW_OBS, 1)
            if later := self._starts.pop(end, None):
                stretch.next, stretch.last_obs = later, None
            else:
                self._ends[end] = stretch

    def columns(self, part: int, rows: SampleBatch) -> dict[str, np.ndarray]:
        """For the rows that were added as the `part`th."""
        firsts, lasts = _bounds(rows)
        obs, stretches = rows[SampleBatch.OBS], self._parts[part]
        later, discounts, finals = zip(*map(self._after, stretches), strict=True)
        owner = np.repeat(np.arange(len(lasts)), lasts - firsts + 1)
        steps = lasts[owner] - np.arange(rows.count) + 1
        rewards, onward = rows[SampleBatch.REWARDS].astype(np.float64), np.array(discounts)[owner]
        # A last row with no `new_obs` is worth the value of its own observation.
        whole = np.array([s.last_reward is not None and s.last_obs is not None for s in stretches])
        rewards[lasts[whole]], steps = 0, steps - whole[owner]
        rewards[lasts] += self.gamma * np.array(later)
        blank = np.array(obs[0])  # Any observation will do where its discount is 0.
        return {
            RETURNS: self._sums(rows, rewards),
            LAST_DISCOUNTS: (self.gamma**steps * onward).astype(np.float32),
            LAST_OBS: np.stack([blank if final is None else final for final in finals])[owner],
        }

    def _after(self, stretch: _Stretch) -> tuple[float, float, Any]:
        chain = [stretch]
        while chain[-1].after is None and chain[-1].next is not None:
            chain.append(chain[-1].next)
        for one in reversed(chain):
            if one.after is None and one.next is None:
                one.after = 0.0, float(one.last_obs is not None), one.last_obs
            elif one.after is None and one.next is not None:
                one.after = self._from_start(one.next)
        assert stretch.after is not None
        return stretch.after

    def _from_start(self, stretch: _Stretch) -> tuple[float, float, Any]:
        assert stretch.after is not None
        later, onward, final = stretch.after
        rewards, discount = stretch.rewards, stretch.discount
        if stretch.last_reward is not None and stretch.last_obs is not None and self.gamma:
            discount /= self.gamma
            rewards -= discount * stretch.last_reward
        return rewards + discount * later, discount * onward, final

    def _sums(self, rows: SampleBatch, rewards: np.ndarray) -> np.ndarray:
        ends = rows.trajectory_ends()
        return lambda_returns(rewards, np.zeros(len(ends)), ends, ends, gamma=self.gamma, lambda_=1)


def hides_ends(rows: SampleBatch) -> bool:
    """Whether a trajectory seems to end where no column says so, as at a time limit."""
    tells = SampleBatch.TRUNCATEDS, SampleBatch.EPS_ID, SampleBatch.T
    if SampleBatch.NEW_OBS not in rows or any(name in rows for name in tells):
        return False
    differs = rows[SampleBatch.NEW_OBS][:-1] != rows[SampleBatch.OBS][1:]
    return bool(differs[~rows.trajectory_ends()[:-1]].any())


def _bounds(rows: SampleBatch) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last row of each stretch."""
    lasts = np.flatnonzero(rows.trajectory_ends())
    return np.append(0, lasts[:-1] + 1), lasts


def _place(rows: SampleBatch, row: int, seen: str, ahead: int) -> tuple[Any, ...]:
    """What tells a row from all others. Two runs may share ids, so its observation counts too."""
    ids = (SampleBatch.EPS_ID, SampleBatch.AGENT_INDEX)
    return (
        *(rows[name][row].item() for name in ids if name in rows),
        rows[SampleBatch.T][row].item() + ahead if SampleBatch.T in rows else None,
        zlib.crc32(rows[seen][row].tobytes()) if SampleBatch.NEW_OBS in rows else None,
    )
