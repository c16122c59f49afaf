"""Hindsight experience replay (Andrychowicz et al. 2017, arXiv 1707.01495)."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from flowrl.data.batch import Batch, MultiAgentBatch, SampleBatch, by_policy
from flowrl.data.trajectories import ENV_SHIFT
from flowrl.envs.goals import Goals
from flowrl.errors import ConfigError, DataError, FlowWarning, PlanArgumentError, require_count
from flowrl.flow.resource import Use
from flowrl.ops.base import require_workers
from flowrl.ops.replay import StoreToReplay
from flowrl.replay.actor import ReplayActor

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet

Strategy = Literal["future", "final", "episode"]
Columns = dict[str, np.ndarray]

_MOST_ROWS_HELD = 1000  # An episode that is longer is taken in parts.


class StoreWithHindsight(StoreToReplay):
    """`StoreToReplay` with hindsight experience replay (HER). Apply it with `for_each`.

    It stores each batch and passes it on. At an episode's end it also stores copies of its rows,
    relabelled with goals that the episode achieved and with rewards from the env's
    `compute_reward`. They are counted in `num_steps_relabelled`. An episode of over 1,000 steps is
    taken in parts.

    Args:
        workers: The `WorkerSet` of a single-agent goal env. Its policy cannot be recurrent.
        strategy: Which achieved goal a copy gets: one at or after its row (`"future"`), the last
            (`"final"`), or any (`"episode"`).
        num_goals: The number of copies of each row.
        local_buffer: A replay buffer in this process.
        actors: In place of `local_buffer`, a list of `ReplayActor`, which are added to in turn.
    """

    def __init__(
        self,
        workers: "WorkerSet",
        strategy: Strategy = "future",
        num_goals: int = 4,
        *,
        local_buffer: Any = None,
        actors: Sequence[ReplayActor] | None = None,
    ) -> None:
        super().__init__(local_buffer=local_buffer, actors=actors)
        if strategy not in get_args(Strategy):
            raise PlanArgumentError(f"strategy is one of {get_args(Strategy)}, not {strategy!r}.")
        self.strategy, self.num_goals = strategy, require_count("num_goals", num_goals)
        self.workers = require_workers(workers, "StoreWithHindsight")
        if workers.multi_agent:
            raise ConfigError("Hindsight replay needs a Gymnasium goal env, which has one agent.")
        policy, local = workers.get_policy(), workers.local_worker()
        width = math.prod(policy.observations.shape)
        self._goals = Goals(lambda: local.env_group.envs[0], policy.observation_space, width)
        if policy.sequence_length > 1:
            raise ConfigError(
                "Hindsight replay gives each row its own goal: it cannot be recurrent."
            )
        self._open: dict[int, list[Columns]] = {}  # By env, the rows of its episode so far.
        self._warned = False

    def __call__(self, batch: Batch) -> Batch:
        super().__call__(batch)
        ((policy_id, rows),) = by_policy(batch).items()
        for episode in self._finished(rows):
            copies = self._relabelled(episode)
            self.metrics.counters["num_steps_relabelled"] += copies.count
            is_bare = isinstance(batch, SampleBatch)
            super().__call__(
                copies if is_bare else MultiAgentBatch({policy_id: copies}, copies.count)
            )
        return batch

    def _finished(self, rows: SampleBatch) -> Iterable[Columns]:
        """The episodes that these rows end, and those that will have no more rows."""
        if SampleBatch.EPS_ID not in rows or SampleBatch.T not in rows:
            raise DataError("StoreWithHindsight needs the columns 'eps_id' and 't' of a fragment.")
        ids, t = rows[SampleBatch.EPS_ID], rows[SampleBatch.T]
        breaks = np.flatnonzero((ids[1:] != ids[:-1]) | (t[1:] != t[:-1] + 1)) + 1
        for start, stop in zip([0, *breaks], [*breaks, rows.count], strict=True):
            part = {name: column[start:stop].copy() for name, column in rows.columns.items()}
            env = int(ids[start]) >> ENV_SHIFT
            held = self._open.setdefault(env, [])
            if held and (held[-1]["eps_id"][-1], held[-1]["t"][-1] + 1) != (ids[start], t[start]):
                yield _joined(held)  # Its worker was replaced, or rows were dropped.
                held.clear()
            held.append(part)
            is_over = part[SampleBatch.TERMINATEDS][-1] or part[SampleBatch.TRUNCATEDS][-1]
            if is_over or t[stop - 1] - held[0]["t"][0] + 1 >= _MOST_ROWS_HELD:
                yield _joined(self._open.pop(env))

    def _relabelled(self, episode: Columns) -> SampleBatch:
        gamma, n_step = self.workers.get_policy().horizon
        spans_steps, length = SampleBatch.DISCOUNTS in episode, len(episode[SampleBatch.T])
        if spans_steps:
            episode = _one_step(episode)
        goals, names = self._goals, self.workers.config.info_columns
        infos = [{name: episode[name][row] for name in names} for row in range(length)]
        new_obs = episode[SampleBatch.NEW_OBS]
        if not spans_steps:
            self._compare_rewards(goals.rewards(new_obs, infos), episode[SampleBatch.REWARDS])
        # Reaching the real goal does not end an episode that has another; a fall does.
        fails = episode[SampleBatch.TERMINATEDS].copy()
        fails[-1:] &= ~goals.terminateds(new_obs[-1:], infos[-1:])

        first = np.tile(np.arange(length), self.num_goals)
        earliest: Any = {"future": first, "final": length - 1, "episode": 0}[self.strategy]
        desired = new_obs[self.rng.integers(earliest, length, len(first))][:, goals.achieved]
        last, rewards = first.copy(), np.zeros(len(first), np.float32)
        terminateds, going = np.zeros(len(first), bool), np.arange(len(first))
        for step in range(n_step if spans_steps else 1):
            rows = last[going] = first[going] + step
            outcome = new_obs[rows], [infos[row] for row in rows]
            outcome[0][:, goals.desired] = desired[going]
            rewards[going] += gamma**step * goals.rewards(*outcome)
            terminateds[going] = fails[rows] | goals.terminateds(*outcome)
            if not len(going := going[~terminateds[going] & (rows < length - 1)]):
                break

        copies = {
            name: column[last if name.startswith("new_") or name == "truncateds" else first]
            for name, column in episode.items()
            if name != SampleBatch.PRIORITIES
        }
        for name in (SampleBatch.OBS, SampleBatch.NEW_OBS):
            copies[name][:, goals.desired] = desired
        copies |= {SampleBatch.REWARDS: rewards, SampleBatch.TERMINATEDS: terminateds}
        if spans_steps:
            copies[SampleBatch.DISCOUNTS] = (gamma ** (last - first + 1)).astype(np.float32)
        return SampleBatch.unchecked(copies, len(first))

    def _compare_rewards(self, computed: np.ndarray, paid: np.ndarray) -> None:
        differs = ~np.isclose(computed, paid, rtol=1e-3, atol=1e-4)
        if not self._warned and differs.mean() > 0.5:  # A few may lie on the edge of a goal.
            self._warned = True
            warnings.warn(
                f"The env paid {paid[differs][0]:g} where its compute_reward gives "
                f"{computed[differs][0]:g}, so real and hindsight rows are on different scales. "
                "Whatever changes the rewards, such as a wrapper, must change compute_reward too.",
                FlowWarning,
                stacklevel=2,
            )

    def uses(self) -> Iterable[Use]:
        return [*super().uses(), Use(self.workers, "uses")]

    def state_dict(self) -> dict[str, Any]:
        held = [(env, _joined(parts)) for env, parts in self._open.items()]
        return super().state_dict() | {"open": held}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._open = {env: [columns] for env, columns in state["open"]}


def _joined(parts: list[Columns]) -> Columns:
    batches = [SampleBatch.unchecked(part, len(part[SampleBatch.T])) for part in parts]
    return SampleBatch.concat_samples(batches).columns


def _one_step(episode: Columns) -> Columns:
    """The outcomes that n-step rows were made from. An episode's last row spans one step anyway."""
    is_last = np.arange(len(episode[SampleBatch.T])) == len(episode[SampleBatch.T]) - 1
    ends = {name: episode[name] & is_last for name in ("terminateds", "truncateds")}
    twins = [name for name in episode if f"new_{name}" in episode]
    after = {f"new_{n}": np.concatenate([episode[n][1:], episode[f"new_{n}"][-1:]]) for n in twins}
    return episode | ends | after
