"""The driver's record of what all workers have done."""

import itertools
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from flowrl.errors import FlowWarning
from flowrl.workers.episodes import EpisodeStats
from flowrl.workers.messages import Report

_TOTALS = ("steps_sampled", "episodes_total", "worker_restarts", "env_restarts")


class Reporter(Protocol):
    episodes_reported: int


class SamplingStatistics:
    """Step counts and finished episodes of all workers. Kept on the driver, so they survive a
    worker's restart. The observations that workers saw go to `observe(policy_id, moments)`.
    """

    def __init__(self, observe: Callable[[str, Any], None] = lambda *_: None) -> None:
        self._observe = observe
        self.steps_sampled = self.episodes_total = self.worker_restarts = self.env_restarts = 0
        self.generations: dict[int, int] = {}  # By worker: how often it has taken new seeds.
        self.episodes: deque[EpisodeStats] = deque()
        self._kept = 1000  # At least; so are all that a reporter has yet to report.
        self._reporters: weakref.WeakSet[Reporter] = weakref.WeakSet()
        self._players: deque[int] = deque()  # The worker of each episode since `interleave`.
        self.sampling_time = self.acting_time = 0.0
        self.env_statistics: dict[int, Any] = {}  # Of normalizing wrappers, by worker.
        self._warned: set[str] = set()

    def record(self, report: Report) -> None:
        self.steps_sampled += report.steps
        if report.episodes:
            self.add_episodes(report.episodes, report.worker_index)
        self.env_restarts += report.env_restarts
        self.sampling_time += report.sampling_time
        self.acting_time += report.acting_time
        self.env_statistics |= report.env_statistics
        for policy_id, moments in report.observed.items():
            self._observe(policy_id, moments)
        self.warn_once(report.warnings)

    def warn_once(self, messages: Sequence[str]) -> None:
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, FlowWarning, stacklevel=2)

    def add_episodes(self, episodes: Sequence[EpisodeStats], worker_index: int = 0) -> None:
        self.episodes_total += len(episodes)
        self.episodes.extend(episodes)
        self._players.extend([worker_index] * len(episodes))
        unreported = [self.episodes_total - one.episodes_reported for one in self._reporters]
        kept = max([self._kept, *unreported])
        for held in (self.episodes, self._players):
            while len(held) > kept:
                held.popleft()

    def keep_for(self, reporter: Reporter, num_episodes: int) -> None:
        """Keep the last `num_episodes`, and all that `reporter` has yet to report."""
        self._reporters.add(reporter)
        self._kept = max(self._kept, num_episodes)

    def interleave(self) -> None:
        """Spread each worker's new episodes evenly among the others'.

        They were played side by side but arrive worker by worker, so the last few of them would
        otherwise all be the last worker's.
        """
        players, self._players = self._players, deque()
        if len(totals := Counter(players)) > 1:
            new = [self.episodes.pop() for _ in players][::-1]
            ranks = {worker: itertools.count(0.5) for worker in totals}
            times = [next(ranks[worker]) / totals[worker] for worker in players]
            self.episodes.extend(new[i] for i in sorted(range(len(new)), key=times.__getitem__))

    def window(self, num_new: int, size: int) -> list[EpisodeStats]:
        """The `num_new` newest episodes, and earlier ones to make up `size`. Newest first.

        Of the earlier ones, those from before a change of the env's parameters are left out.
        """
        recent = list(itertools.islice(reversed(self.episodes), max(num_new, size)))
        version = max((episode.env_version for episode in recent), default=0)
        return recent[:num_new] + [one for one in recent[num_new:] if one.env_version == version]

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _TOTALS} | {
            "generations": {index: n for index, n in self.generations.items() if n},
            "env_statistics": self.env_statistics,
            "episodes": [list(episode) for episode in self.episodes],
            "players": list(self._players),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _TOTALS:
            setattr(self, name, state[name])
        self.generations = dict(state["generations"])
        self.env_statistics = dict(state.get("env_statistics", {}))
        self.episodes.clear()
        self.episodes.extend(EpisodeStats(*fields) for fields in state["episodes"])
        self._players = deque(state.get("players", ()))
