"""Playing episodes for their score alone, on envs that training never sees."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flowrl.envs.maker import EnvMaker
from flowrl.errors import ConfigError, did_you_mean, require_count
from flowrl.settings import overlay
from flowrl.workers.episodes import EpisodeStats
from flowrl.workers.ledger import Ledger
from flowrl.workers.local_worker import LocalWorker
from flowrl.workers.rollout_worker import EVALUATION_STREAM, random_stream

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet

_OVERRIDES = ("explore", "env_config", "num_envs_per_worker", "seed", "policy_mapping_fn")
_STEPS_BETWEEN_LOOKS = 16


def check_overrides(workers: "WorkerSet", overrides: Mapping[str, Any]) -> None:
    """Refuse an `evaluation_config` with a setting that could have no effect."""
    known = [*_OVERRIDES, *(name for p in workers.policies.values() for name in p.acting_settings)]
    for name in overrides.keys() - known:
        raise ConfigError(
            f"evaluation_config cannot override {name!r}, only {sorted(set(known))}."
            + did_you_mean(name, known)
        )
    workers.team.roster(acting=overrides)


def play_episodes(
    workers: "WorkerSet", num_episodes: int, overrides: Mapping[str, Any]
) -> list[EpisodeStats]:
    """Each env plays a fixed share of the episodes; the first to finish would be the shortest."""
    num_episodes = require_count("num_episodes", num_episodes)
    check_overrides(workers, overrides)
    worker = _evaluation_worker(workers, num_episodes, overrides)
    try:
        num_envs = worker.sampler.num_envs
        owed = [len(range(slot, num_episodes, num_envs)) for slot in range(num_envs)]
        episodes = []
        while any(owed):
            worker.sample()
            while worker.ledger.episodes:
                episode = worker.ledger.episodes.popleft()
                if owed[episode.env_index]:
                    owed[episode.env_index] -= 1
                    episodes.append(episode)
        return episodes
    finally:
        worker.close()


def _evaluation_worker(
    workers: "WorkerSet", num_episodes: int, overrides: Mapping[str, Any]
) -> LocalWorker:
    env: EnvMaker = workers.spec.env
    if "env_config" in overrides:
        env = EnvMaker(env.given, overlay(env.env_config, overrides["env_config"]))
    stream = random_stream(overrides.get("seed", workers.seed), EVALUATION_STREAM)
    num_envs = overrides.get("num_envs_per_worker", workers.spec.num_envs)
    spec = replace(
        workers.spec,
        env=env,
        seed=int(stream.generate_state(1, "u8")[0]),
        num_envs=min(require_count("num_envs_per_worker", num_envs), num_episodes),
        rollout_fragment_length=_STEPS_BETWEEN_LOOKS,
        batch_mode="truncate_episodes",
        explore=bool(overrides.get("explore", False)),
    )
    ledger = Ledger(policies={})  # With no policies in it, their filters stay as they are.
    ledger.steps_sampled = workers.ledger.steps_sampled
    ledger.keep_at_least(_STEPS_BETWEEN_LOOKS * workers.num_envs * spec.num_envs)
    roster = workers.team.roster(acting=overrides)
    fixed = overrides.get("env_config", {})
    worker = LocalWorker(spec, workers.policies, ledger)
    worker.set_roster(
        replace(
            roster,
            policy_mapping_fn=overrides.get("policy_mapping_fn", roster.policy_mapping_fn),
            env_parameters={k: v for k, v in roster.env_parameters.items() if k not in fixed},
        )
    )
    return worker


def summarize_episodes(episodes: Sequence[EpisodeStats]) -> dict[str, Any]:
    """The part of a result that is about episodes. With none, its figures are NaN."""
    rewards = [episode.reward for episode in episodes]
    by_policy: dict[str, list[float]] = {}
    custom: dict[str, list[float]] = {}
    for episode in episodes:
        for policy_id, returns in episode.policy_rewards.items():
            by_policy.setdefault(policy_id, []).extend(returns)
        for name, value in episode.custom_metrics.items():
            custom.setdefault(name, []).append(value)
    return {
        "episode_reward_mean": _mean(rewards),
        "episode_reward_min": min(rewards, default=math.nan),
        "episode_reward_max": max(rewards, default=math.nan),
        "episode_len_mean": _mean([episode.length for episode in episodes]),
        "policy_reward_mean": {name: _mean(returns) for name, returns in by_policy.items()},
        "custom_metrics": {
            f"{name}_{label}": reduce(values)
            for name, values in custom.items()
            for label, reduce in (("mean", _mean), ("min", min), ("max", max))
        },
    }


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else math.nan
