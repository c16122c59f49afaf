"""Playing episodes for their score alone, on envs that training never sees."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flowrl.data.batch import Batch
from flowrl.envs.layers import all_layers_of
from flowrl.envs.maker import EnvMaker
from flowrl.envs.normalizers import pooled, write_statistics
from flowrl.errors import ConfigError, FlowWarning, did_you_mean, require_count
from flowrl.foreign_names import argument_hint
from flowrl.runtime.seeds import EVALUATION_STREAM, derived_seed
from flowrl.settings import overlay
from flowrl.workers.callbacks import Callbacks
from flowrl.workers.episodes import EpisodeStats
from flowrl.workers.messages import WorkerSpec, WorkerState, worker_state_of
from flowrl.workers.rollout_worker import RolloutWorker

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet

_OVERRIDES = (
    "explore",
    "env_config",
    "max_episode_steps",
    "num_envs_per_worker",
    "seed",
    "policy_mapping_fn",
)
_STEPS_BETWEEN_LOOKS = 16
MAX_EPISODE_STEPS = 10_000  # By default, and unless the env's own time limit is longer.
_ATARI_FRAMES = 108_000  # The emulator's own limit.

Watcher = Callable[[Batch, list[int], list[int]], None]
"""Is shown each fragment, each env's share of the episodes, and the envs whose steps count."""


def check_overrides(workers: "WorkerSet", overrides: Mapping[str, Any]) -> None:
    """Refuse an `evaluation_config` with a setting that could have no effect."""
    known = [*_OVERRIDES, *(name for p in workers.policies.values() for name in p.acting_settings)]
    for name in overrides.keys() - known:
        raise ConfigError(
            f"evaluation_config cannot override {name!r}, only {sorted(set(known))}."
            + (argument_hint(name) or did_you_mean(name, known))
        )
    step_limit(overrides)
    _spec_for(workers, overrides)
    worker_state_for(workers, overrides)


def play_episodes(
    workers: "WorkerSet",
    num_episodes: int,
    overrides: Mapping[str, Any],
    watch: Watcher | None = None,
    callbacks: Callbacks | None = None,
) -> list[EpisodeStats]:
    """Played by the weights and the filter as they are now, whatever a learner does meanwhile.

    `callbacks` run after those of the workers.
    """
    num_episodes = require_count("num_episodes", num_episodes)
    check_overrides(workers, overrides)
    spec = _spec_for(workers, overrides)
    worker = RolloutWorker(replace(spec, num_envs=min(spec.num_envs, num_episodes)), 0)
    try:
        worker.hooks.add(callbacks)
        worker.get_ready(worker_state_for(workers, overrides))
        write_statistics(worker.envs, pooled(workers.sampling.env_statistics.values()), frozen=True)
        snapshots = {name: policy.snapshot() for name, policy in workers.policies.items()}
        worker.receive(workers.sampling.steps_sampled, snapshots)
        limit = step_limit(overrides, worker.envs[0])
        episodes = _play_equal_shares(worker, num_episodes, limit, watch)
        workers.sampling.warn_once(worker.sampler.info_metrics.warnings())
        return episodes
    finally:
        worker.close()


def _play_equal_shares(
    worker: RolloutWorker, num_episodes: int, limit: int, watch: Watcher | None
) -> list[EpisodeStats]:
    """Each env plays a fixed share of the episodes; the first to finish would be the shortest."""
    sampler = worker.sampler
    slots = range(sampler.num_envs)
    shares = [len(range(slot, num_episodes, len(slots))) for slot in slots]
    owed = list(shares)
    episodes: list[EpisodeStats] = []
    longest, has_warned = 0, False

    def take_finished() -> None:
        for episode in worker.take_report().episodes:
            if owed[episode.env_index]:
                owed[episode.env_index] -= 1
                episodes.append(episode)

    def playing() -> list[int]:
        return [slot for slot in slots if owed[slot] and slot not in sampler.cut_slots]

    while any(owed):
        sampler.fragment_steps = min(_STEPS_BETWEEN_LOOKS * len(slots), limit - longest)
        counting = playing() if sampler.running else [slot for slot in slots if owed[slot]]
        fragment = worker.sample()
        if watch:
            watch(fragment, shares, counting)
        take_finished()
        lengths = sampler.lengths()
        for slot in playing():
            if lengths[slot] >= limit:
                sampler.cut(slot)
                take_finished()
                if not has_warned:
                    has_warned = True
                    warn_of_cut(worker.spec.env.name, limit)
        longest = max((lengths[slot] for slot in playing()), default=0)
        sampler.running = bool(playing())  # If not, the next fragment resets every env.
    return episodes


def step_limit(overrides: Mapping[str, Any], env: Any = None) -> int:
    """The steps after which an evaluation episode of `env` is cut."""
    if overrides.get("max_episode_steps") is not None:
        return require_count("max_episode_steps", overrides["max_episode_steps"])
    limits: list[Any] = [MAX_EPISODE_STEPS]
    for layer in all_layers_of(env):
        own = getattr(layer, "__dict__", {})
        limits += [own.get(name) for name in ("_max_episode_steps", "max_episode_steps")]
        limits.append(getattr(type(layer), "max_episode_steps", None))
        if type(layer).__module__.startswith("ale_py"):
            limits.append(_ATARI_FRAMES)
    return max(limit for limit in limits if isinstance(limit, int))


def warn_of_cut(env_name: str, limit: int) -> None:
    warnings.warn(
        f"An evaluation episode of {env_name} had not ended after {limit:,} steps, so it was cut "
        "there and counts with its return so far. Set the limit with "
        "evaluate(max_episode_steps=...), in evaluation_config, or with --max-episode-steps.",
        FlowWarning,
        stacklevel=2,
    )


def env_for(workers: "WorkerSet", overrides: Mapping[str, Any]) -> EnvMaker:
    env = workers.spec.env
    if "env_config" not in overrides:
        return env
    return env.with_config(overlay(env.env_config, overrides["env_config"]))


def _spec_for(workers: "WorkerSet", overrides: Mapping[str, Any]) -> WorkerSpec:
    seed = require_count("seed", overrides.get("seed", workers.seed), minimum=0)
    num_envs = overrides.get("num_envs_per_worker", workers.spec.num_envs)
    return replace(
        workers.spec,
        env=env_for(workers, overrides),
        seed=derived_seed(seed, EVALUATION_STREAM),
        num_envs=require_count("num_envs_per_worker", num_envs),
        rollout_fragment_length=_STEPS_BETWEEN_LOOKS,
        batch_mode="truncate_episodes",
        explore=bool(overrides.get("explore", False)),
        info_columns=(),
        env_state=False,
    )


def worker_state_for(workers: "WorkerSet", overrides: Mapping[str, Any]) -> WorkerState:
    """A curriculum's parameters hold, except those that the overrides' `env_config` fixes."""
    worker_state = worker_state_of(workers.policy_map, acting=overrides)
    fixed = overrides.get("env_config", {})
    return replace(
        worker_state,
        policy_mapping_fn=overrides.get("policy_mapping_fn", worker_state.policy_mapping_fn),
        env_parameters={k: v for k, v in worker_state.env_parameters.items() if k not in fixed},
    )


def summarize_episodes(episodes: Sequence[EpisodeStats]) -> dict[str, Any]:
    """The part of a result that is about episodes. With none, its figures are NaN.

    It has a `success_rate` if any of them says whether it succeeded. The others have then failed,
    since many envs give `is_success` only when it is true.
    """
    successes = [episode.success for episode in episodes if episode.success is not None]
    rewards = [episode.reward for episode in episodes]
    by_policy: dict[str, list[float]] = {}
    custom: dict[str, list[float]] = {}
    for episode in episodes:
        for policy_id, returns in episode.policy_rewards.items():
            by_policy.setdefault(policy_id, []).extend(returns)
        for name, value in episode.custom_metrics.items():
            values = custom.setdefault(name, [])
            if not math.isnan(value):  # NaN says that this episode has no such figure.
                values.append(value)
    return {
        "episode_reward_mean": _mean(rewards),
        "episode_reward_min": min(rewards, default=math.nan),
        "episode_reward_max": max(rewards, default=math.nan),
        "episode_len_mean": _mean([episode.length for episode in episodes]),
        **({"success_rate": sum(successes) / len(episodes)} if successes else {}),
        "policy_reward_mean": {name: _mean(returns) for name, returns in by_policy.items()},
        "custom_metrics": {
            f"{name}_{label}": reduce(values or [math.nan])
            for name, values in custom.items()
            for label, reduce in (("mean", _mean), ("min", min), ("max", max))
        },
    }


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else math.nan


def evaluation_result(episodes: Sequence[EpisodeStats]) -> dict[str, Any]:
    return {
        "episodes_total": len(episodes),
        "episodes_this_iter": len(episodes),
        **summarize_episodes(episodes),
        "episode_rewards": [episode.reward for episode in episodes],
    }
