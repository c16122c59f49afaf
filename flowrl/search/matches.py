"""Playing a two-player game against an opponent, from both seats."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from flowrl.data.observations import ObservationCodec
from flowrl.envs.protocol import as_reward
from flowrl.errors import DataError
from flowrl.search.behavior import SearchBehavior
from flowrl.search.mcts import Game
from flowrl.search.simulator import Simulator, legal_moves, random_move
from flowrl.workers.keywords import with_accepted_keywords


class Match:
    """One game, in which the agent has `seat`. `score` is its rewards less its opponent's."""

    def __init__(self, env: Any, codec: ObservationCodec, seat: int, seed: int) -> None:
        self.env, self.codec, self.seat = env, codec, seat
        self.rng = np.random.default_rng([seed, 1])  # Not the stream that the env gets.
        self.obs, _ = env.reset(seed=seed)
        self.simulator = Simulator(env)
        self.score, self.length, self.over = 0.0, 0, False
        self.info: Any = None  # Of the last move.

    @property
    def agents_turn(self) -> bool:
        return self.simulator.player() == self.seat

    def random_move(self) -> int:
        return random_move(self.codec, self.env.action_space, self.obs, self.rng)

    def play(self, action: int) -> None:
        sign = 1 if self.agents_turn else -1
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        self.info = copy.copy(info)  # The env may reuse its dict.
        self.score += sign * as_reward(reward)
        self.length += 1
        self.over = bool(terminated or truncated)


class Contestant(Protocol):
    def __call__(self, matches: Sequence[Match], /) -> list[int]:
        """A move in each."""


def at_random(matches: Sequence[Match]) -> list[int]:
    return [match.random_move() for match in matches]


def by_behavior(behavior: SearchBehavior, explore: bool = False) -> Contestant:
    """It makes the moves that `compute_action` would, for all its matches at once."""

    def moves(matches: Sequence[Match]) -> list[int]:
        obs = np.stack([behavior.observations.encode(match.obs) for match in matches])
        if not behavior.searches:
            return behavior.act_without_search(obs, explore).tolist()
        games = [Game(match.simulator) for match in matches]
        return [result.action for result in behavior.search(games, obs, explore)]

    return moves


def by_function(function: Callable[..., Any]) -> Contestant:
    """`function` takes `obs`, `env` or both. It may step the env, which is put back afterwards."""
    ask = with_accepted_keywords(function)

    def move(match: Match) -> int:
        space = match.env.action_space
        legal = space.start + legal_moves(match.codec, match.codec.encode(match.obs), space.n)
        with match.simulator.borrowed(match.rng):
            action = ask(obs=match.obs, env=match.env)
        if np.ndim(action) or action not in legal.tolist():
            raise DataError(f"The opponent chose {action!r}, but only {legal.tolist()} are legal.")
        return int(action)

    return lambda matches: [move(match) for match in matches]


def play_out(
    matches: Sequence[Match],
    agent: Contestant,
    opponent: Contestant,
    opening_moves: int,
    max_moves: int,
) -> None:
    """Play all `matches` to their ends or to `max_moves`, the first `opening_moves` at random."""
    while live := [match for match in matches if not match.over and match.length < max_moves]:
        turns: dict[Contestant, list[Match]] = {}
        for match in live:
            mover = agent if match.agents_turn else opponent
            turns.setdefault(at_random if match.length < opening_moves else mover, []).append(match)
        for mover, waiting in turns.items():
            for match, action in zip(waiting, mover(waiting), strict=True):
                match.play(action)


def tally(scores: Sequence[float]) -> dict[str, int]:
    signs = np.sign(np.round(scores, 9)).tolist()  # Rounding undoes the error of summing rewards.
    return {"wins": signs.count(1), "draws": signs.count(0), "losses": signs.count(-1)}
