"""The operator that makes a puzzle a game against the agent's own recent returns."""

import math
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from flowrl.data.batch import Batch, SampleBatch, map_policies, require_batch
from flowrl.envs.protocol import as_reward
from flowrl.errors import DataError, PlanArgumentError
from flowrl.ops.base import WeightsOperator
from flowrl.search.behavior import PLAYER
from flowrl.search.config import RankedRewardsConfig
from flowrl.search.policy import SearchPolicy
from flowrl.search.ranking import Bar
from flowrl.search.sampler import spare_envs
from flowrl.search.simulator import random_move

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet


class RankRewards(WeightsOperator):
    """An operator that adds `value_targets`: +1 or −1, by the rank of each episode's return.

    It keeps one history of returns for all workers, which checkpoints hold, and tells their
    searches where the threshold stands. Until its first batch, they use raw rewards. A tie wins if
    it equals the best return ever seen, and loses if it equals the worst. Between them, and while
    all returns have been the same, it counts 0. The rewards stay as they are.

    Args:
        workers: Workers whose policy is a `SearchPolicy`.
        percentile: A return above this percentile of the history wins, and one below it loses.
        buffer_max_length: How many returns the history keeps.
        num_init_rewards: Episodes of random play that the history starts with.
    """

    def __init__(
        self,
        workers: "WorkerSet",
        percentile: float = 75,
        buffer_max_length: int = 1000,
        num_init_rewards: int = 100,
    ) -> None:
        super().__init__(workers)
        if not all(isinstance(policy, SearchPolicy) for policy in workers.policies.values()):
            raise PlanArgumentError("RankRewards needs workers with an AlphaZeroPolicy.")
        checked = RankedRewardsConfig(
            percentile=percentile,
            buffer_max_length=buffer_max_length,
            num_init_rewards=num_init_rewards,
        )
        self.percentile = checked.percentile
        self.buffer_max_length = checked.buffer_max_length
        self.num_init_rewards = checked.num_init_rewards
        self.returns: deque[float] = deque(maxlen=self.buffer_max_length)
        self.worst, self.best = math.inf, -math.inf

    def __call__(self, batch: Batch) -> Batch:
        return map_policies(require_batch(batch), self._rank)

    def _rank(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        if PLAYER in rows:
            raise DataError("RankRewards is for puzzles: a two-player game has its own outcome.")
        if not rows.count:
            return rows
        ends = rows.trajectory_ends()
        episodes = np.cumsum(ends) - ends
        returns = np.bincount(episodes, rows[SampleBatch.REWARDS]).tolist()
        self._remember(returns if self.returns else [*self._random_returns(), *returns])
        bar = Bar.over(self.returns, self.percentile, self.worst, self.best)
        self.workers.get_policy(policy_id).bar = bar
        self.workers.sync_weights()
        self.metrics.counters["num_episodes_ranked"] += len(returns)
        rows = rows.copy(shallow=True)
        outcomes = np.array([bar.outcome(value) for value in returns], np.float32)
        rows[SampleBatch.VALUE_TARGETS] = outcomes[episodes]
        return rows

    def _remember(self, returns: list[float]) -> None:
        if not np.isfinite(returns).all():
            raise DataError("RankRewards met an episode whose rewards hold NaN or inf.")
        self.returns.extend(returns)
        self.worst, self.best = min(self.worst, *returns), max(self.best, *returns)

    def _random_returns(self) -> list[float]:
        workers, returns = self.workers, []
        codec = workers.get_policy().observations
        with spare_envs(workers.spec.env, 1, workers.worker_state.env_parameters) as (env,):
            for _ in range(self.num_init_rewards):
                obs, _ = env.reset(seed=int(self.rng.integers(2**31)))
                total, ended = 0.0, False
                while not ended:
                    move = random_move(codec, env.action_space, obs, self.rng)
                    obs, reward, terminated, truncated, _ = env.step(move)
                    total, ended = total + as_reward(reward), terminated or truncated
                returns.append(total)
        return returns

    def state_dict(self) -> dict[str, Any]:
        return {"returns": np.array(self.returns), "worst": self.worst, "best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns = deque(state["returns"].tolist(), maxlen=self.buffer_max_length)
        self.worst, self.best = state["worst"], state["best"]
