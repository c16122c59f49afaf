"""PettingZoo's parallel and turn-based envs, behind one way of stepping.

An env needs no `possible_agents`: the spaces are then those of its first agents. In a turn-based
game, a row has the info that `last()` gives at the agent's next turn, or where that has no value,
what the agent's own move put there.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from flowrl.data.masks import WithInfoMask, mask_size, with_info_mask
from flowrl.envs import snapshots
from flowrl.envs.global_state import JointObservations, StateSource, state_of
from flowrl.envs.protocol import as_reward, malformed_step, reset_env
from flowrl.envs.restarts import Restarts, close_all, discard
from flowrl.errors import DataError

Agent = Hashable


class Turn(NamedTuple):
    """What a reset or a step led to. Encode its observations before the game moves again."""

    to_act: dict[Agent, Any]
    """The observation of each agent that must act now."""
    rewards: dict[Agent, float]
    """What each agent earned on this step, whether it moved or not."""
    finished: dict[Agent, tuple[Any, bool, bool]]
    """`(last observation, terminated, truncated)` of each agent that has just left."""
    over: bool
    infos: dict[Agent, Any]
    state: np.ndarray | None = None
    """The global state, if the game `reads_state`."""
    mover_info: dict[str, Any] | None = None
    """What a turn-based move put in its mover's info, if the game `reads_moves`."""


class Game(ABC):
    """One multi-agent env.

    With `masks_in_info`, an agent with discrete actions observes a Dict of `observation` and
    `action_mask`, just as if the env had put its mask there and not in the info.
    """

    reads_state: StateSource = False
    reads_moves = False

    def __init__(self, env: Any, masks_in_info: bool = False) -> None:
        self.env = env
        self.possible_agents = _possible_agents(env)
        self._newcomers: list[Agent] = []  # This episode's agents that are not among those.
        self._masks_in_info = masks_in_info
        self._masked_spaces: dict[Agent, WithInfoMask | None] = {}
        self._in_play: dict[Agent, Any] = {}  # The latest observation of each agent.
        self.steps_taken = 0
        self.next_seed: int | None = None  # For the next reset that is given none.

    def index_of(self, agent: Agent) -> int:
        """A number that no other agent of this episode has."""
        if agent in self.possible_agents:
            return self.possible_agents.index(agent)
        if agent not in self._newcomers:
            self._newcomers.append(agent)
        return len(self.possible_agents) + self._newcomers.index(agent)

    def observation_space(self, agent: Agent) -> spaces.Space:
        masked = self._masked_space(agent) if self._masks_in_info else None
        return masked or self.env.observation_space(agent)

    def maskable_agents(self) -> list[Agent]:
        """Those that could use a mask, and observe none."""
        return [
            agent
            for agent in self.possible_agents
            if mask_size(self.observation_space(agent), self.action_space(agent))
        ]

    def _masked_space(self, agent: Agent) -> WithInfoMask | None:
        if agent not in self._masked_spaces:
            own = self.env.observation_space(agent)
            self._masked_spaces[agent] = with_info_mask(own, self.action_space(agent))
        return self._masked_spaces[agent]

    def action_space(self, agent: Agent) -> spaces.Space:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None) -> Turn:
        self._in_play, self._newcomers, self._masked_spaces = {}, [], {}
        seed, self.next_seed = self.next_seed if seed is None else seed, None
        turn = self._reset(None if seed is None else int(seed))
        if turn.over:
            raise DataError("The multi-agent env has no agent left to act right after reset().")
        return turn

    def step(self, actions: dict[Agent, Any]) -> Turn:
        """Play the actions of the agents in the last turn's `to_act`."""
        turn = self._step(actions)
        self.steps_taken += 1
        return turn

    @abstractmethod
    def _reset(self, seed: int | None) -> Turn: ...

    @abstractmethod
    def _step(self, actions: dict[Agent, Any]) -> Turn: ...

    def _with_mask(self, agent: Agent, obs: Any, infos: Mapping[Agent, Any]) -> Any:
        masked = self._masked_space(agent) if self._masks_in_info else None
        return obs if masked is None else masked.join(obs, infos.get(agent))

    def _turn(
        self,
        to_act: dict[Agent, Any],
        rewards: dict[Agent, float],
        finished: dict[Agent, tuple[Any, bool, bool]],
        infos: dict[Agent, Any],
        state: np.ndarray | None,
    ) -> Turn:
        """The turn, in which an agent that the env dropped without a word counts as terminated."""
        present = set(self.env.agents) if to_act else set()
        for agent in list(self._in_play):
            if agent in finished or agent not in present:
                finished.setdefault(agent, (self._in_play.pop(agent), True, False))
        self._in_play.update(to_act)
        return Turn(to_act, rewards, finished, not to_act, infos, state)

    def _state(self, present: Callable[[], Mapping[Agent, Any]]) -> np.ndarray | None:
        """`present()` gives the observation of each agent that is there."""
        if self.reads_state == "observations":
            return self._joint_observations(present())
        return state_of(self.env) if self.reads_state else None

    @cached_property
    def _joint_observations(self) -> JointObservations:
        return JointObservations({a: self.observation_space(a) for a in self.possible_agents})

    def state_dict(self) -> dict[str, Any]:
        """The game's own state, without that of its env."""
        return {"in_play": self._in_play, "next_seed": self.next_seed, "newcomers": self._newcomers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._in_play = copy.deepcopy(state["in_play"])
        self.next_seed = state.get("next_seed")
        self._newcomers = list(state.get("newcomers", ()))


class ParallelGame(Game):
    """All the agents in play act at once."""

    def _reset(self, seed: int | None) -> Turn:
        observations, infos = reset_env(self.env, seed=seed)
        to_act = {agent: self._observe(agent, observations, infos) for agent in self.env.agents}
        return self._turn(to_act, {}, {}, infos, self._state(to_act.copy))

    def _step(self, actions: dict[Agent, Any]) -> Turn:
        result = self.env.step(actions)
        try:
            observations, rewards, terminations, truncations, infos = result
        except (TypeError, ValueError):
            raise malformed_step(result) from None
        finished = {}
        for agent, last_obs in self._in_play.items():
            ending = bool(terminations.get(agent)), bool(truncations.get(agent))
            if any(ending):
                observed = agent in observations
                obs = self._observe(agent, observations, infos) if observed else last_obs
                finished[agent] = (obs, *ending)
        to_act = {
            agent: self._observe(agent, observations, infos)
            for agent in self.env.agents
            if not (terminations.get(agent) or truncations.get(agent))
        }
        # Where a time limit ends the episode, the state is still worth something.
        state = self._state(
            lambda: to_act or {a: end[0] for a, end in finished.items() if not end[1]}
        )
        return self._turn(to_act, _as_rewards(rewards), finished, infos, state)

    def _observe(
        self, agent: Agent, observations: dict[Agent, Any], infos: dict[Agent, Any]
    ) -> Any:
        if agent not in observations:
            raise DataError(f"The agent {agent!r} is in env.agents, but got no observation.")
        return self._with_mask(agent, observations[agent], infos)


class TurnBasedGame(Game):
    """One agent acts at a time."""

    def _reset(self, seed: int | None) -> Turn:
        self.env.reset(seed=seed)
        return self._advance({})

    def _step(self, actions: dict[Agent, Any]) -> Turn:
        env, mover = self.env, self.env.agent_selection
        if not self.reads_moves:
            env.step(actions[mover])
            return self._advance(_as_rewards(env.rewards))
        before = dict(env.infos.get(mover) or {})  # It may stay, until the round is complete.
        env.step(actions[mover])
        after = env.infos.get(mover) or {}
        news = {key: value for key, value in after.items() if value is not before.get(key)}
        return self._advance(_as_rewards(env.rewards))._replace(mover_info=news)

    def _advance(self, rewards: dict[Agent, float]) -> Turn:
        """Step finished agents out of the env, until one has to act or none is left."""
        env, infos, state = self.env, dict(self.env.infos), self._state(self._observe_all)
        finished: dict[Agent, tuple[Any, bool, bool]] = {}
        # An env that never removes its finished agents comes round to one of them again.
        while env.agents and (agent := env.agent_selection) not in finished:
            obs = self._with_mask(agent, env.observe(agent), env.infos)
            infos[agent] = env.infos.get(agent, {})  # Observing may have changed it.
            ending = bool(env.terminations[agent]), bool(env.truncations[agent])
            if not any(ending):
                return self._turn({agent: obs}, rewards, finished, infos, state)
            finished[agent] = (copy.deepcopy(obs), *ending)  # The next observe may rewrite it.
            env.step(None)
        return self._turn({}, rewards, finished, infos, state)

    def _observe_all(self) -> dict[Agent, Any]:
        env = self.env
        present = (agent for agent in env.agents if not env.terminations[agent])
        # Copies, as the next observe may rewrite one.
        return {a: copy.deepcopy(self._with_mask(a, env.observe(a), env.infos)) for a in present}


class GameGroup:
    """A worker's games. `make_env(slot)` replaces the env of one that has failed."""

    def __init__(
        self,
        envs: list[Any],
        make_env: Callable[[int], Any],
        restart_failed_envs: bool = False,
        masks_in_info: bool = False,
    ) -> None:
        self.num_envs = len(envs)
        self._make_env = make_env
        self._restarts = Restarts(restart_failed_envs)
        self._as_game = partial(game_class_for(envs[0]), masks_in_info=masks_in_info)
        self.games = [self._as_game(env) for env in envs]

    @property
    def envs(self) -> list[Any]:
        return [game.env for game in self.games]

    def read(self, state: StateSource, moves: bool) -> None:
        """Choose whether turns carry a `state` and a `mover_info`."""
        for game in self.games:
            game.reads_state, game.reads_moves = state, moves

    def reseed(self, seeds: Sequence[int]) -> bool:
        """As `EnvGroup.reseed`."""
        for game, seed in zip(self.games, seeds, strict=True):
            game.next_seed = seed
        return True

    def rebuild(self, slot: int) -> Game:
        """Put a new env in `slot`. The game that is returned has yet to be reset."""
        broken = self.games[slot]
        discard(broken.env)
        self.games[slot] = self._as_game(self._make_env(slot))
        self.read(broken.reads_state, broken.reads_moves)
        return self.games[slot]

    def recover(self, slot: int, error: Exception, seed: int | None = None) -> Turn:
        """Answer an error from a game with the first turn of a new one, as `PlainGroup` does.

        Raises the error without `restart_failed_envs`, and after several failures in a row.
        """
        if self.games[slot].steps_taken:
            self._restarts.failures_in_a_row.pop(slot, None)
        return self._restarts.recover(slot, error, lambda: self.rebuild(slot).reset(seed))

    def close(self) -> None:
        close_all(self.envs)

    def state_dict(self) -> dict[str, Any] | None:
        """A snapshot of every game, or None if their envs have no snapshots."""
        states = snapshots.capture_all(self.envs)
        if states is None:
            return None
        return {"envs": states, "games": [game.state_dict() for game in self.games]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        snapshots.restore_all(self.envs, state["envs"])
        for game, game_state in zip(self.games, state["games"], strict=True):
            game.load_state_dict(game_state)


def game_class_for(env: Any) -> Callable[..., Game]:
    return TurnBasedGame if hasattr(env, "observe") and hasattr(env, "last") else ParallelGame


def is_game(env: Any) -> bool:
    return hasattr(env, "step") and callable(getattr(env, "action_space", None))


def _possible_agents(env: Any) -> list[Agent]:
    """An env that makes up its agents as it goes has no list, so its first ones stand for all."""
    if getattr(env, "possible_agents", None):
        return list(env.possible_agents)
    env.reset(seed=0)
    return list(env.agents)


def _as_rewards(rewards: Mapping[Agent, Any]) -> dict[Agent, float]:
    return {agent: as_reward(reward) for agent, reward in rewards.items()}
