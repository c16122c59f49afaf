"""`evaluate(opponent=...)`: from what a user names as the opponent to a result."""

import os
from collections.abc import Mapping
from typing import Any

from flowrl.errors import ConfigError, require_count
from flowrl.policies.player import Player
from flowrl.policies.policy import Policy
from flowrl.runtime.seeds import EVALUATION_STREAM, env_seeds, random_stream
from flowrl.search import matches
from flowrl.search.matches import Contestant, Match
from flowrl.search.player import SearchPlayer
from flowrl.search.sampler import spare_envs
from flowrl.training.algorithm import Algorithm
from flowrl.training.loading import load_policy
from flowrl.workers.episodes import EpisodeStats
from flowrl.workers.evaluation import (
    check_overrides,
    env_for,
    evaluation_result,
    step_limit,
    warn_of_cut,
    worker_state_for,
)
from flowrl.workers.info_metrics import SUCCESS_KEY, InfoMetrics
from flowrl.workers.worker_set import WorkerSet

_GAMES_AT_ONCE = 64


def play_against(workers: WorkerSet, num_games: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The agent has seat 0 in the first game, seat 1 in the second, and so on."""
    num_games = require_count("num_episodes", num_games)
    opening_moves = require_count("opening_moves", settings.get("opening_moves", 0), minimum=0)
    check_overrides(workers, settings)
    policy = workers.get_policy()
    stream = random_stream(settings.get("seed", workers.seed), EVALUATION_STREAM)
    seeds = env_seeds(stream, num_games)
    worker_state = worker_state_for(workers, settings)
    behavior: Any = next(iter(worker_state.behaviors.values()))
    behavior.assign(stream, worker_index=0, num_workers=0)
    behavior.load(policy.snapshot())
    agent = matches.by_behavior(behavior, bool(settings.get("explore")))
    opponent = _contestant(settings["opponent"], policy)

    width = min(num_games, int(settings.get("num_envs_per_worker", _GAMES_AT_ONCE)))
    played: list[Match] = []
    with spare_envs(env_for(workers, settings), width, worker_state.env_parameters) as envs:
        limit = step_limit(settings, envs[0])
        while len(played) < num_games:
            games = zip(range(len(played), num_games), envs, strict=False)
            group = [Match(env, policy.observations, n % 2, seeds[n]) for n, env in games]
            matches.play_out(group, agent, opponent, opening_moves, limit)
            played += group
    if not all(match.over for match in played):
        warn_of_cut(workers.spec.env.name, limit)
    scores = [match.score for match in played]
    metrics, episodes = InfoMetrics(workers.spec.info_metrics), []
    for match in played:
        values = metrics.read(match.info)
        figures = metrics.named(values), values.get(SUCCESS_KEY)
        episodes.append(EpisodeStats(match.score, match.length, 0, 0, {}, *figures))
    workers.sampling.warn_once(metrics.warnings())
    return {
        **evaluation_result(episodes),
        **matches.tally(scores),
        "by_seat": [matches.tally(scores[seat::2]) for seat in (0, 1)],
    }


def _contestant(opponent: Any, policy: Policy) -> Contestant:
    if opponent == "random":
        return matches.at_random
    if isinstance(opponent, str | os.PathLike) and os.path.isdir(os.path.expanduser(opponent)):
        opponent = load_policy(opponent)
    elif isinstance(opponent, Algorithm):
        opponent = opponent.player()
    if isinstance(opponent, Player):
        for name in ("observation_space", "action_space"):
            if (theirs := getattr(opponent.policy, name)) != getattr(policy, name):
                raise ConfigError(f"The opponent plays another game: its {name} is {theirs}.")
        if isinstance(opponent, SearchPlayer):
            return matches.by_behavior(opponent.current_behavior())
        opponent = opponent.compute_action
    if not callable(opponent):
        raise ConfigError(
            "opponent must be 'random', a function of obs or of (obs, env), the folder of a "
            f"checkpoint, or an algorithm, not {opponent!r}."
        )
    return matches.by_function(opponent)
