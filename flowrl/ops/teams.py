"""From a row for each agent to a row for each step of the whole team."""

from typing import TYPE_CHECKING, Any

import numpy as np

from flowrl.data.batch import Batch, MultiAgentBatch, SampleBatch, by_policy, require_batch
from flowrl.data.trajectories import ENV_SHIFT
from flowrl.envs.multi_agent import TurnBasedGame
from flowrl.errors import ConfigError, DataError
from flowrl.flow.operator import Operator
from flowrl.ops.base import require_workers

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet

Columns = dict[str, np.ndarray]

_OF_THE_TEAM = ("eps_id", "env_state", "new_env_state")
_USED_UP = (
    *("env_t", "team_size", "new_team_size", "team_adjustment"),
    *("t", "agent_index", "rewards", "terminateds", "truncateds", "cuts"),
)
_ADDED = ("alive", "new_alive", "starts")


class JoinAgents(Operator):
    """An operator that makes a team's joint batches. Apply it with `combine`.

    It takes batches with a row for each agent, and gives ones with a row for each env step. An
    agent's columns there are `[steps, agents, ...]`, in the order of `possible_agents` and with
    zeros for the absent. Steps wait here until all their rows have come.

    `alive` says who acted, `new_alive` whose `new_obs` has a value, and `starts` who began a
    trajectory. `rewards` is the sum of all that the step paid, and `terminateds` or `truncateds`
    holds once no agent is left.

    Args:
        workers: The `WorkerSet` of a parallel PettingZoo env, with one shared policy and
            `env_state`.
    """

    applied_with = "combine"

    def __init__(self, workers: "WorkerSet") -> None:
        _require_team(require_workers(workers, "JoinAgents"))
        self.num_agents = workers.get_policy().num_agents
        self.waiting: SampleBatch | None = None

    def __call__(self, batch: Batch) -> list[Batch]:
        parts = by_policy(require_batch(batch))
        if len(parts) > 1:
            raise DataError(f"JoinAgents needs the rows of one policy, not of {list(parts)}.")
        if not (parts and (rows := next(iter(parts.values()))).count):
            return []
        self._check(rows)
        if self.waiting is not None:
            rows = SampleBatch.concat_samples([self.waiting, rows])
        rows = rows.rows(np.lexsort((rows["env_t"], rows["eps_id"])))
        steps = _Steps(rows.columns, self.num_agents)
        is_ready = steps.ready()
        waits = (~is_ready & steps.may_go_on())[steps.of_row]
        self.waiting = rows.rows(waits) if waits.any() else None
        if not is_ready.any():
            return []
        joint = SampleBatch({name: column[is_ready] for name, column in steps.joined().items()})
        return [MultiAgentBatch(dict.fromkeys(parts, joint), joint.count)]

    def state_dict(self) -> dict[str, Any]:
        return {"waiting": self.waiting}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.waiting = state["waiting"]

    def _check(self, rows: SampleBatch) -> None:
        if missing := [name for name in (*_OF_THE_TEAM, *_USED_UP[:-1]) if name not in rows]:
            raise DataError(f"JoinAgents takes rows as they were sampled; these lack {missing}.")
        if taken := [name for name in _ADDED if name in rows]:
            raise DataError(f"JoinAgents adds the columns {taken}, which these rows have already.")
        if rows["agent_index"].max() >= self.num_agents:
            raise DataError(
                f"An agent has joined that is not among the env's {self.num_agents} "
                "possible_agents, and a joint batch has a place only for those."
            )


class _Steps:
    """The env steps of rows that are sorted by episode and step."""

    def __init__(self, columns: Columns, num_agents: int) -> None:
        self.columns, self.num_agents = columns, num_agents
        episodes, times = columns["eps_id"], columns["env_t"]
        is_first = np.append(True, (episodes[1:] != episodes[:-1]) | (times[1:] != times[:-1]))
        self.firsts, self.of_row = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        self.episodes, self.times = episodes[self.firsts], times[self.firsts]
        self.alive = self._by_agent(np.ones(len(times), bool))
        self.terminated = self._by_agent(columns["terminateds"])
        self.stays = self.alive & ~self.terminated & ~self._by_agent(columns["truncateds"])
        self.new_sizes = columns["new_team_size"][self.firsts]
        self.has_joiners = self.new_sizes > self.stays.sum(1)

    def ready(self) -> np.ndarray:
        """The steps that are whole, as are all before them in their episode.

        The first observation of an agent that joins comes only with the next step's rows.
        """
        is_whole = self.alive.sum(1) == self.columns["team_size"][self.firsts]
        has_next = (np.diff(self.episodes) == 0) & (np.diff(self.times) == 1)
        # A step whose agents have all left may have no row yet.
        has_gap = np.append(False, (np.diff(self.episodes) == 0) & ~has_next)
        lacks = ~is_whole | has_gap | self.has_joiners & ~np.append(has_next & is_whole[1:], False)
        lacking = np.cumsum(lacks)
        return lacking == (lacking - lacks)[np.searchsorted(self.episodes, self.episodes)]

    def may_go_on(self) -> np.ndarray:
        """False in an episode that was lost, as its env has begun another."""
        envs = self.episodes >> ENV_SHIFT
        return self.episodes == self.episodes[np.searchsorted(envs, envs, side="right") - 1]

    def joined(self) -> Columns:
        columns, is_over = self.columns, self.new_sizes == 0
        joint = {
            name: column[self.firsts] if name in _OF_THE_TEAM else self._by_agent(column)
            for name, column in columns.items()
            if name not in _USED_UP
        }
        joins = np.roll(self.alive, -1, axis=0) & ~self.stays & self.has_joiners[:, None]
        for before, after in (("obs", "new_obs"), ("state_in", "state_out")):
            if after in joint and joins.any():
                joint[after][joins] = np.roll(joint[before], -1, axis=0)[joins]
        new_alive = np.where(is_over[:, None], self.alive & ~self.terminated, self.stays | joins)
        paid = np.add.reduceat(columns["rewards"] + columns["team_adjustment"], self.firsts)
        return joint | {
            "alive": self.alive,
            "new_alive": new_alive,
            "starts": self._by_agent(columns["t"] == 0),
            "rewards": paid.astype(np.float32),
            "terminateds": ~new_alive.any(1),
            "truncateds": is_over & new_alive.any(1),
            "t": self.times,
        }

    def _by_agent(self, column: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(self.firsts), self.num_agents, *column.shape[1:]), column.dtype)
        spread[self.of_row, self.columns["agent_index"]] = column
        return spread


def _require_team(workers: "WorkerSet") -> None:
    name, needs = workers.spec.env.name, "Joint batches, as QMIX learns from, need"
    if not workers.multi_agent:
        raise ConfigError(f"{needs} a PettingZoo env with several agents, and {name} has one.")
    if isinstance(workers.local_worker().env_group.games[0], TurnBasedGame):
        raise ConfigError(
            f"{needs} a parallel env, whose agents act at once, and {name} is turn-based. Use its "
            "parallel_env, or pettingzoo.utils.aec_to_parallel. MAPPO takes either kind."
        )
    if len(workers.policies) > 1:
        raise ConfigError(
            f"{needs} agents that share one policy, not {list(workers.policies)}. Leave policies "
            "out, and pad any spaces that differ. MAPPO takes several policies."
        )
    if not workers.spec.env_state:
        raise ConfigError(f"{needs} the workers' setting env_state, such as env_state='auto'.")
