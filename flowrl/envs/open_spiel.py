"""OpenSpiel's games by name: as one searchable env for AlphaZero, and as agents for the rest.

As agents, a game may have hidden information, simultaneous moves and more than two players. A
player then sees its information state, where the game has one.
"""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from flowrl.data.masks import MASK_KEY, OBSERVATION_KEY
from flowrl.errors import ConfigError, DataError, did_you_mean, import_extra

PREFIX = "OpenSpiel/"

_KEPT_POSITIONS = 4096

Observation = dict[str, np.ndarray]


def factory_for(env_id: str, for_search: bool) -> Callable[..., Any]:
    """What makes the env that `OpenSpiel/<game>` names, from the game's parameters."""
    game = env_id.removeprefix(PREFIX)
    return functools.partial(OpenSpielGame if for_search else OpenSpielAgents, game)


class OpenSpielGame(gymnasium.Env):
    """An OpenSpiel game as the Gymnasium env that AlphaZero searches.

    The game must have perfect information, and be for one player or zero-sum for two. A player
    observes a `Dict` of the game's tensor as `observation`, its own seat as `player`, and the
    `action_mask`. The env plays chance's moves, from its seed.

    Args:
        game: The game's name, such as `"tic_tac_toe"` or `"go(board_size=9)"`.
        render_mode: `"ansi"`, or `None`.
        **parameters: The game's own parameters.

    Attributes:
        position: OpenSpiel's state of the game.
    """

    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self, game: str, /, render_mode: str | None = None, **parameters: Any) -> None:
        self._rules = rules = _Rules(game, parameters, for_search=True)
        self.render_mode = render_mode
        self.observation_space, self.action_space = rules.observation_space, rules.action_space
        self.position = rules.game.new_initial_state()
        self._positions: dict[tuple[int, ...], Any] = {}  # A copy is quicker than a replay.
        self._mover = 0

    @property
    def current_player(self) -> int:
        if self._rules.num_players == 1:
            raise AttributeError("A puzzle has no current_player.")
        return self._mover

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, Any]:
        super().reset(seed=seed)
        self.position = self._rules.begin(self.np_random)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        reward = self._rules.play(self.position, action, self.np_random)[self._mover]
        return self._observe(), reward, self.position.is_terminal(), False, {}

    def get_state(self) -> tuple[int, ...]:
        """The moves so far, with those of chance."""
        history = tuple(self.position.history())
        if history not in self._positions:
            if len(self._positions) >= _KEPT_POSITIONS:
                self._positions.clear()
            self._positions[history] = self.position.clone()
        return history

    def set_state(self, snapshot: tuple[int, ...]) -> Observation:
        kept = self._positions.get(snapshot)
        self.position = self._rules.replay(snapshot) if kept is None else kept.clone()
        return self._observe()

    def render(self) -> Any:
        return str(self.position)

    def _observe(self) -> Observation:
        self._mover = max(self.position.current_player(), 0)  # It is negative at the end.
        return self._rules.observe(self.position, self._mover)


class OpenSpielAgents:
    """An OpenSpiel game as a turn-based PettingZoo env, with the agents `player_0`, `player_1`, ...

    Simultaneous moves are taken in turn, unseen by the others.
    """

    def __init__(self, game: str, /, render_mode: str | None = None, **parameters: Any) -> None:
        self._rules = _Rules(game, parameters, for_search=False)
        self.metadata, self.render_mode = {"render_modes": ["ansi"]}, render_mode
        self.possible_agents = [f"player_{seat}" for seat in range(self._rules.num_players)]
        self._np_random = np.random.default_rng()
        self._enter(self._rules.begin(self._np_random), self.possible_agents)

    def observation_space(self, agent: str) -> spaces.Space:
        return self._rules.observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._rules.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        if seed is not None:
            self._np_random = np.random.default_rng(seed)
        self._enter(self._rules.begin(self._np_random), self.possible_agents)

    def step(self, action: Any) -> None:
        if self.position.is_terminal():
            self._enter(self.position, self.agents[1:])
        else:
            rewards = self._rules.play(self.position, action, self._np_random)
            self._enter(self.position, self.agents)
            self.rewards = dict(zip(self.agents, rewards, strict=True))

    def observe(self, agent: str) -> Observation:
        return self._rules.observe(self.position, self.possible_agents.index(agent))

    def last(self) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        agent = self.agent_selection
        return self.observe(agent), self.rewards[agent], self.terminations[agent], False, {}

    def get_state(self) -> tuple[tuple[int, ...], list[str]]:
        return tuple(self.position.history()), list(self.agents)

    def set_state(self, snapshot: tuple[tuple[int, ...], list[str]]) -> None:
        self._enter(self._rules.replay(snapshot[0]), snapshot[1])

    def render(self) -> str:
        return str(self.position)

    def close(self) -> None:
        """A game holds nothing that needs closing."""

    @property
    def np_random(self) -> np.random.Generator:
        return self._np_random

    def _enter(self, position: Any, agents: list[str]) -> None:
        self.position, self.agents, is_over = position, list(agents), position.is_terminal()
        if agents:
            self.agent_selection = agents[0 if is_over else position.current_player()]
        self.rewards = dict.fromkeys(agents, 0.0)
        self.terminations = dict.fromkeys(agents, is_over)
        self.truncations = dict.fromkeys(agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in agents}


class _Rules:
    """A loaded game, with chance played out and positions shown as observations."""

    def __init__(self, name: str, parameters: dict[str, Any], for_search: bool) -> None:
        game = _load(name, parameters)
        if obstacle := _obstacle(game) or (for_search and _obstacle_to_search(game)):
            raise ConfigError(f"The OpenSpiel game {name} {obstacle}.")
        if game.get_type().dynamics.name == "SIMULTANEOUS":
            game = _pyspiel().convert_to_turn_based(game)
        kind = game.get_type()
        self.game, self.num_players = game, game.num_players()
        is_open = kind.information.name == "PERFECT_INFORMATION"
        self._recalls = kind.provides_information_state_tensor and not (
            is_open and kind.provides_observation_tensor
        )
        shape = (
            game.information_state_tensor_shape()
            if self._recalls
            else game.observation_tensor_shape()
        )
        self._shape, self._num_actions = tuple(shape), game.num_distinct_actions()
        self._seats = np.eye(self.num_players, dtype=np.int8)
        self.action_space = spaces.Discrete(self._num_actions)
        self.observation_space = spaces.Dict(
            {
                OBSERVATION_KEY: spaces.Box(-np.inf, np.inf, self._shape, np.float32),
                "player": spaces.MultiBinary(self.num_players),  # Many boards do not show it.
                MASK_KEY: spaces.MultiBinary(self._num_actions),
            }
        )

    def begin(self, rng: np.random.Generator) -> Any:
        position = self.game.new_initial_state()
        _play_chance(position, rng)
        return position

    def replay(self, history: tuple[int, ...]) -> Any:
        position = self.game.new_initial_state()
        for action in history:
            position.apply_action(action)
        return position

    def play(self, position: Any, action: Any, rng: np.random.Generator) -> list[float]:
        """Make a move and what chance adds to it. Gives what that earned each player."""
        if (action := int(action)) not in (legal := position.legal_actions()):
            raise DataError(f"The move {action} is illegal: the action_mask allows {legal}.")
        before = position.returns()
        position.apply_action(action)
        _play_chance(position, rng)
        return [now - then for now, then in zip(position.returns(), before, strict=True)]

    def observe(self, position: Any, player: int) -> Observation:
        read = position.information_state_tensor if self._recalls else position.observation_tensor
        mask = np.zeros(self._num_actions, np.int8)
        mask[position.legal_actions(player)] = 1
        return {
            OBSERVATION_KEY: np.array(read(player), np.float32).reshape(self._shape),
            "player": self._seats[player].copy(),
            MASK_KEY: mask,
        }


def _play_chance(position: Any, rng: np.random.Generator) -> None:
    while position.is_chance_node():
        outcomes, chances = zip(*position.chance_outcomes(), strict=True)
        ends = np.cumsum(chances)
        position.apply_action(outcomes[ends.searchsorted(rng.random() * ends[-1], "right")])


def _obstacle(game: Any) -> str | None:
    kind = game.get_type()
    if kind.dynamics.name == "MEAN_FIELD":
        return "is a mean-field game, which flowrl cannot play"
    if kind.chance_mode.name == "SAMPLED_STOCHASTIC":
        return "draws its own random numbers, which neither a seed nor a snapshot would reach"
    if not (kind.provides_observation_tensor or kind.provides_information_state_tensor):
        return "gives no observation as a tensor"
    return None


def _obstacle_to_search(game: Any) -> str | None:
    kind, advice = game.get_type(), "Train it with another algorithm, such as PPO"
    if kind.information.name != "PERFECT_INFORMATION" or kind.dynamics.name != "SEQUENTIAL":
        return f"hides things from its players, which AlphaZero's search would see. {advice}"
    if game.num_players() > 2 or (game.num_players() == 2 and kind.utility.name != "ZERO_SUM"):
        return f"is neither a puzzle nor a zero-sum game for two, as AlphaZero needs. {advice}"
    return None


def _load(name: str, parameters: dict[str, Any]) -> Any:
    """`name` may hold parameters too, as in `go(board_size=9)`."""
    pyspiel = _pyspiel()
    short_name = name.partition("(")[0]
    kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if short_name not in kinds:
        raise ConfigError(f"OpenSpiel has no game {short_name!r}.{did_you_mean(short_name, kinds)}")
    known = list(kinds[short_name].parameter_specification)
    for key in parameters.keys() - known:
        raise ConfigError(
            f"The OpenSpiel game {short_name} has no parameter {key!r}.{did_you_mean(key, known)} "
            f"It has {', '.join(known) or 'none'}."
        )
    try:
        given = pyspiel.game_parameters_from_string(name) | parameters
        return pyspiel.load_game(given.pop("name"), given)
    except (pyspiel.SpielError, TypeError) as error:
        raise ConfigError(f"OpenSpiel cannot load {name} with {parameters}: {error}") from None


def _pyspiel() -> Any:
    return import_extra("pyspiel", package="open_spiel", needed_for="An OpenSpiel game")
