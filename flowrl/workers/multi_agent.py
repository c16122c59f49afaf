"""The sampler for PettingZoo envs, parallel or turn-based."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

from flowrl.data.agent_ids import own_space
from flowrl.data.batch import MultiAgentBatch, SampleBatch
from flowrl.envs.global_state import stack_states
from flowrl.envs.info_masks import has_mask
from flowrl.envs.multi_agent import Agent, Game, GameGroup, ParallelGame, Turn
from flowrl.errors import ConfigError
from flowrl.workers.episodes import Episode
from flowrl.workers.info_metrics import InfoValues, mean_over_agents
from flowrl.workers.sampler import Sampler, Worker

Row = dict[str, Any]

# In an env that has paid none late yet, an agent's last rows wait for rewards so many env steps,
# and only in the first so many episodes that an agent leaves early.
_PATIENCE_STEPS = 1000
_PATIENCE_EPISODES = 100
_INFO = "info values"  # A row's `InfoColumns.read`, until the fragment is assembled.
_STATES = (SampleBatch.ENV_STATE, SampleBatch.NEW_ENV_STATE)


@dataclass
class _Track:
    """One agent's part in one episode. A row stays open until the agent next observes."""

    policy_id: str
    agent_index: int
    obs: np.ndarray | None = None  # What it must act on now, if it is its turn.
    state: np.ndarray | None = None
    open_row: Row | None = None
    rows: list[Row] = field(default_factory=list)
    moves: int = 0
    total_reward: float = 0.0
    left_at: int | None = None  # The episode's length when it left, until it acts again.
    last_values: InfoValues = field(default_factory=dict)  # From its info when it left.


@dataclass
class _Match:
    episode: Episode
    tracks: dict[Agent, _Track] = field(default_factory=dict)
    env_state: Any = None  # As of the latest turn.


class MultiAgentSampler(Sampler):
    """An env step is one move in a turn-based game, and one joint move in a parallel one."""

    envs: GameGroup

    def __init__(self, worker: Worker, envs: GameGroup) -> None:
        super().__init__(worker, envs)
        self.matches: list[_Match] = []
        self._unmasked = set(envs.games[0].maskable_agents() if worker.spec.warns_of_masks else ())
        self._pays_late = False  # Whether an agent has been paid after it left.
        self._left_early = 0  # Episodes that went on after an agent left.
        self._pairs_that_fit: set[tuple[Agent, str]] = set()
        self._marks_teams = bool(worker.spec.env_state) and isinstance(envs.games[0], ParallelGame)
        envs.read(state=worker.spec.env_state, moves=bool(self.infos.names))

    def reset(self, seeds: list[int] | None) -> None:
        for match in self.matches:
            self._release(match)
        self.matches = [
            self._begin(slot, seeds[slot] if seeds else None) for slot in range(self.num_envs)
        ]

    def collect(self) -> MultiAgentBatch:
        over: list[_Match] = []
        steps = 0
        while steps < self.fragment_steps:
            for slot, actions in enumerate(self._act()):
                steps += self._step(slot, actions, over)
            for behavior in self.worker.behaviors.values():
                behavior.timestep += self.num_envs
        return self._assemble(over, [] if self.whole_episodes else self.matches, steps)

    def _step(self, slot: int, actions: dict[Agent, Any], over: list[_Match]) -> int:
        """Gives the env steps that this adds to the fragment. A match that ends joins `over`."""
        match = self.matches[slot]
        try:
            turn = self.envs.games[slot].step(actions)
        except Exception as error:
            self._release(match)
            self.matches[slot] = self._open(slot, self._recover(slot, error))
            over += [] if self.whole_episodes else [match]
            return 0
        self._take_turn(match, turn, actions)
        if self._unmasked and not slot and has_mask([turn.infos.get(a) for a in self._unmasked]):
            self._unmasked = set()
            self.warn_of_unused_mask()
        if turn.over:
            over.append(self._end(match))
            self.matches[slot] = self._begin(slot, None)
        if self.whole_episodes:
            return match.episode.length if turn.over else 0
        return 1

    def _act(self) -> list[dict[Agent, Any]]:
        """The actions for each game, with one forward pass for each policy."""
        started = time.perf_counter()
        movers: dict[str, list[tuple[int, Agent, _Track]]] = defaultdict(list)
        for slot, match in enumerate(self.matches):
            for agent, track in match.tracks.items():
                if track.obs is not None:
                    movers[track.policy_id].append((slot, agent, track))
        actions: list[dict[Agent, Any]] = [{} for _ in self.matches]
        for policy_id, group in movers.items():
            for (slot, agent, _), action in zip(group, self._act_as(policy_id, group), strict=True):
                actions[slot][agent] = action
        self.worker.report.acting_time += time.perf_counter() - started
        return actions

    def _act_as(self, policy_id: str, group: list[tuple[int, Agent, _Track]]) -> list[Any]:
        behavior = self.worker.behaviors[policy_id]
        tracks = [track for _, _, track in group]
        columns = {
            SampleBatch.OBS: np.array([track.obs for track in tracks]),
            SampleBatch.T: np.array([track.moves for track in tracks]),
        }
        self.require_finite(columns)
        state = None if tracks[0].state is None else np.array([track.state for track in tracks])
        keys = [(slot, track.agent_index) for slot, _, track in group]
        actions, outputs, next_state = behavior.act(columns["obs"], state, self.explore, keys)
        columns[SampleBatch.ACTIONS] = actions
        if state is not None and next_state is not None:
            columns |= {SampleBatch.STATE_IN: state, SampleBatch.STATE_OUT: next_state}
        behavior.annotate(columns, outputs)  # Now, as a row may stay open until new weights come.
        if self.worker.spec.env_state:
            states = [self.matches[slot].env_state for slot, _, _ in group]
            columns[SampleBatch.ENV_STATE] = stack_states(states)
        for index, track in enumerate(tracks):
            track.open_row = {name: values[index] for name, values in columns.items()}
            track.open_row[SampleBatch.REWARDS] = 0.0
            track.obs, track.state = None, track.open_row.get(SampleBatch.STATE_OUT)
            track.moves, track.left_at = track.moves + 1, None
        return behavior.actions.decode_rows(actions)

    def _begin(self, slot: int, seed: int | None) -> _Match:
        try:
            turn = self.envs.games[slot].reset(seed)
        except Exception as error:
            turn = self._recover(slot, error)
        return self._open(slot, turn)

    def _recover(self, slot: int, error: Exception) -> Turn:
        (seed,) = self.env_seeds(1, slot, self._episodes_begun[slot])
        turn = self.envs.recover(slot, error, seed)
        self.worker.envs_restarted(1)
        return turn

    def _release(self, match: _Match) -> None:
        """Tell the behaviours that a match will not be finished."""
        for track in match.tracks.values():
            if behavior := self.worker.behaviors.get(track.policy_id):
                behavior.end_episode((match.episode.env_index, track.agent_index))

    def _open(self, slot: int, turn: Turn) -> _Match:
        match = _Match(Episode(self.begin_episode(slot), slot))
        self._observe(match, turn)
        self.notify("on_episode_start", match.episode)
        return match

    def _take_turn(self, match: _Match, turn: Turn, actions: dict[Agent, Any]) -> None:
        episode = match.episode
        if self._marks_teams:
            self._mark_team(match, turn, actions)
        for agent, reward in turn.rewards.items():
            if not math.isfinite(reward):
                raise self.not_finite(SampleBatch.REWARDS, reward, episode.length)
            track = self._track(match, agent)
            track.total_reward += reward
            episode.total_reward += reward
            if track.open_row is not None:
                track.open_row[SampleBatch.REWARDS] += reward
            elif reward and track.left_at is not None:
                self._pay_late(agent, track, reward)
        if self.infos.names:
            for agent in actions:
                row = match.tracks[agent].open_row
                assert row is not None
                row[_INFO] = self.infos.read(turn.mover_info)
        self._observe(match, turn)
        episode.length += 1
        episode.last_action, episode.last_reward = actions, turn.rewards
        self.notify("on_episode_step", episode)

    def _mark_team(self, match: _Match, turn: Turn, actions: dict[Agent, Any]) -> None:
        """Note in each row of this step what `JoinAgents` cannot tell from the rows alone."""
        for_absent = sum(reward for agent, reward in turn.rewards.items() if agent not in actions)
        for index, agent in enumerate(actions):
            row = match.tracks[agent].open_row
            assert row is not None
            row[SampleBatch.ENV_T] = match.episode.length
            row[SampleBatch.TEAM_SIZE] = len(actions)
            row[SampleBatch.NEW_TEAM_SIZE] = len(turn.to_act)
            row[SampleBatch.TEAM_ADJUSTMENT] = 0.0 if index else float(for_absent)

    def _pay_late(self, agent: Agent, track: _Track, reward: float) -> None:
        """A reward for an agent that has left goes to its last row, which `_assemble` held back."""
        self._pays_late = True
        if track.rows:
            track.rows[-1][SampleBatch.REWARDS] += reward
            if self._marks_teams:
                track.rows[-1][SampleBatch.TEAM_ADJUSTMENT] -= reward
        else:
            self.worker.report.warnings.append(
                f"The agent {agent!r} was paid after it left, which this env had not done before, "
                "too late to be trained on. From here on, last rows wait for the episode's end."
            )

    def _observe(self, match: _Match, turn: Turn) -> None:
        match.episode.last_obs, match.episode.last_info = turn.to_act, turn.infos
        match.env_state = turn.state
        if self.infos.names:
            for agent in (*turn.finished, *turn.to_act):
                if row := self._track(match, agent).open_row:
                    row[_INFO] = self.infos.read(turn.infos.get(agent), row[_INFO])
        for agent, (obs, terminated, truncated) in turn.finished.items():
            self._close_row(match, agent, obs, terminated, truncated)
            self._read_last_info(match, agent)
        for agent, obs in turn.to_act.items():
            track = self._track(match, agent)
            track.obs = self._close_row(match, agent, obs, False, False)
            if track.left_at is not None:  # It is back, and begins a new trajectory.
                track.state, track.moves = self._initial_state(track.policy_id), 0

    def _read_last_info(self, match: _Match, agent: Agent) -> None:
        infos = match.episode.last_info
        info = infos.get(agent) if isinstance(infos, Mapping) else None
        match.tracks[agent].last_values = self.info_metrics.read(info)

    def _close_row(
        self, match: _Match, agent: Agent, obs: Any, terminated: bool, truncated: bool
    ) -> np.ndarray:
        track = self._track(match, agent)
        behavior = self.worker.behaviors[track.policy_id]
        stored = behavior.observations.encode(obs, agent)
        if track.open_row is not None:
            closing = {
                SampleBatch.NEW_OBS: stored,
                SampleBatch.TERMINATEDS: terminated,
                SampleBatch.TRUNCATEDS: truncated,
                SampleBatch.EPS_ID: match.episode.episode_id,
                SampleBatch.AGENT_INDEX: track.agent_index,
                SampleBatch.CUTS: False,
            }
            if match.env_state is not None:
                closing[SampleBatch.NEW_ENV_STATE] = match.env_state
            track.rows.append(track.open_row | closing)
            track.open_row = None
            if terminated or truncated:
                track.left_at = match.episode.length
        if terminated or truncated:
            behavior.end_episode((match.episode.env_index, track.agent_index))
        return stored

    def _track(self, match: _Match, agent: Agent) -> _Track:
        if agent not in match.tracks:
            policy_id = self.worker.policy_for(agent, match.episode)
            game = self.envs.games[match.episode.env_index]
            if (agent, policy_id) not in self._pairs_that_fit:
                self._require_fit(game, agent, policy_id)
            state = self._initial_state(policy_id)
            match.tracks[agent] = _Track(policy_id, game.index_of(agent), state=state)
        return match.tracks[agent]

    def _initial_state(self, policy_id: str) -> np.ndarray | None:
        states = self.worker.behaviors[policy_id].initial_state(1)
        return None if states is None else states[0]

    def _require_fit(self, game: Game, agent: Agent, policy_id: str) -> None:
        """A mapping may change with the episode, so only now is it known who plays whom."""
        behavior = self.worker.behaviors[policy_id]
        own = game.observation_space(agent), game.action_space(agent)
        expected = own_space(behavior.observations.space), behavior.actions.space
        if list(map(flatdim, own)) != list(map(flatdim, expected)):
            raise ConfigError(
                f"The agent {agent!r} has the spaces {own}, but its policy {policy_id!r} is for "
                f"{expected}. Map it to another, or give add_policy a like= that has its spaces."
            )
        if agent in game.possible_agents:  # Other names may never end.
            self._pairs_that_fit.add((agent, policy_id))

    def _end(self, match: _Match) -> _Match:
        returns: dict[str, list[float]] = {}
        for track in match.tracks.values():
            returns.setdefault(track.policy_id, []).append(track.total_reward)
        episode = match.episode
        self._left_early += len({track.left_at for track in match.tracks.values()}) > 1
        self.notify("on_episode_end", episode)
        values = mean_over_agents(track.last_values for track in match.tracks.values())
        self.report_episode(
            episode.env_index, episode.total_reward, episode.length, episode, values, returns
        )
        return match

    def _may_be_paid(self, match: _Match, track: _Track) -> bool:
        if track.left_at is None:
            return False
        is_recent = match.episode.length - track.left_at <= _PATIENCE_STEPS
        return self._pays_late or (is_recent and self._left_early < _PATIENCE_EPISODES)

    def _assemble(self, over: list[_Match], going: list[_Match], env_steps: int) -> MultiAgentBatch:
        rows: dict[str, list[Row]] = defaultdict(list)
        open_ids = {match.episode.episode_id for match in going}
        for match in sorted(over + going, key=lambda match: match.episode.episode_id):
            is_open = match.episode.episode_id in open_ids
            for track in match.tracks.values():
                # They wait together: a cut before the last would hide the end from their returns.
                if track.rows and not (is_open and self._may_be_paid(match, track)):
                    track.rows[-1][SampleBatch.CUTS] = True
                    rows[track.policy_id] += track.rows
                    track.rows = []
        batches = {}
        for policy_id, own in rows.items():
            columns = {
                name: (stack_states if name in _STATES else np.array)([row[name] for row in own])
                for name in own[0]
                if name != _INFO
            }
            if self.infos.names:
                self.infos.add_to(columns, [row[_INFO] for row in own])
            columns[SampleBatch.REWARDS] = columns[SampleBatch.REWARDS].astype(np.float32)
            self.accept(columns, self.worker.behaviors[policy_id])
            batches[policy_id] = SampleBatch.unchecked(columns, len(own))
        return MultiAgentBatch(batches, env_steps)

    def episodes(self) -> list[Episode]:
        return [match.episode for match in self.matches]

    def lengths(self) -> list[int]:
        return [match.episode.length for match in self.matches]

    def end_early(self, slot: int) -> None:
        match = self.matches[slot]
        for agent, track in match.tracks.items():
            if track.left_at is None:
                self._read_last_info(match, agent)
        self._end(match)

    def open_episodes(self) -> dict[str, Any]:
        return {
            "matches": [
                (match.episode.state_dict(), {a: vars(t) for a, t in match.tracks.items()})
                for match in self.matches
            ],
            "env_states": [match.env_state for match in self.matches],
            "pays_late": self._pays_late,
            "left_early": self._left_early,
        }

    def reopen_episodes(self, state: dict[str, Any]) -> None:
        self.matches = [
            _Match(Episode(**episode), {agent: _Track(**saved) for agent, saved in tracks.items()})
            for episode, tracks in state["matches"]
        ]
        self._pays_late = state.get("pays_late", False)
        self._left_early = state.get("left_early", 0)
        for match, env_state in zip(self.matches, state.get("env_states", ()), strict=False):
            match.env_state = env_state
