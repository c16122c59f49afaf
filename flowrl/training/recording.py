"""Writing a dataset from the episodes that a trained policy plays."""

from collections import Counter
from typing import Any

import numpy as np

from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, SampleBatch, by_policy, known_policy_id
from flowrl.data.trajectories import ENV_SHIFT
from flowrl.datasets.episodes import OpenEpisodes, cut_short, finished_episodes
from flowrl.datasets.locations import Location, open_writer
from flowrl.datasets.source import Spaces
from flowrl.errors import ConfigError
from flowrl.ops.results import Result
from flowrl.settings import overlay
from flowrl.training.algorithm import Algorithm
from flowrl.workers.evaluation import env_for, evaluation_result, play_episodes
from flowrl.workers.worker_set import WorkerSet


def record(
    player: Algorithm | WorkerSet,
    output: Location,
    num_episodes: int = 20,
    *,
    policy_id: str = DEFAULT_POLICY_ID,
    **overrides: Any,
) -> Result:
    """Play episodes as `Algorithm.evaluate` does, and add them to a dataset.

    It overwrites nothing, so several calls make a dataset of mixed quality. Give each its own
    `seed`, or the same policy plays the same episodes again.

    Args:
        player: An algorithm, such as `load` gives, or a `WorkerSet`.
        output: A folder, which gets the spaces too, or `"minari:DATASET_ID"`.
        num_episodes: How many episodes to play.
        policy_id: The policy whose rows are written.
        **overrides: As for `Algorithm.evaluate`, such as `explore=True` and `seed`.

    Returns:
        The result that `Algorithm.evaluate` would give.
    """
    if isinstance(player, Algorithm):
        workers, overrides = player.workers, overlay(player.config.evaluation_config, overrides)
    elif isinstance(player, WorkerSet):
        workers = player
    else:
        raise ConfigError(
            f"record takes an algorithm, such as flowrl.load gives, or a WorkerSet, not {player!r}."
        )
    policy_id = known_policy_id(policy_id, workers.policies, "There is")
    policy = workers.policies[policy_id]
    spaces = Spaces(policy.observation_space, policy.action_space)
    writer = open_writer(output, spaces, env_for(workers, overrides).gymnasium_spec())
    open_episodes: OpenEpisodes = {}
    wanted: set[int] = set()  # The ids of the episodes that count.
    seen: set[int] = set()
    begun: Counter[int] = Counter()

    def write(episodes: list[SampleBatch]) -> None:
        writer.write([rows for rows in episodes if rows[SampleBatch.EPS_ID][0] in wanted])

    def watch(fragment: Batch, shares: list[int], playing: list[int]) -> None:
        parts = by_policy(fragment)
        ids = {one for rows in parts.values() for one in rows[SampleBatch.EPS_ID].tolist()}
        for episode_id in sorted(ids - seen):
            seen.add(episode_id)
            if (slot := episode_id >> ENV_SHIFT) in playing and begun[slot] < shares[slot]:
                begun[slot] += 1
                wanted.add(episode_id)
        if (rows := parts.get(policy_id)) is not None:  # An env that was cut walks on unseen.
            counts = np.isin(rows[SampleBatch.EPS_ID] >> ENV_SHIFT, playing)
            write(finished_episodes(open_episodes, rows.rows(np.flatnonzero(counts))))

    try:
        episodes = play_episodes(workers, num_episodes, overrides, watch)
        write([cut_short(stretches) for stretches in open_episodes.values()])
    finally:
        writer.flush()
    return evaluation_result(episodes)
