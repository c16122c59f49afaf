"""Filming the episodes that a trained policy plays."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from flowrl.errors import ConfigError, require_count
from flowrl.ops.results import Result
from flowrl.reporting.video import Camera
from flowrl.settings import overlay
from flowrl.training.algorithm import Algorithm
from flowrl.workers.evaluation import env_for, evaluation_result, play_episodes
from flowrl.workers.worker_set import WorkerSet


def record_video(
    player: Algorithm | WorkerSet,
    path: str | os.PathLike[str],
    *,
    num_episodes: int = 1,
    num_filmed: int | None = None,
    **overrides: Any,
) -> Result:
    """Play episodes as `Algorithm.evaluate` does, and film them one after another.

    Training is not affected, and your own callbacks run too. It needs the extra `video`.

    The env is made with `render_mode="rgb_array"` if it takes that, and its `render()` must return
    an image. Of a vector env, only the episodes of its first env are filmed. Atari games are filmed
    as the policy sees them, 84 × 84 and grey. MuJoCo needs OpenGL: with no display, set
    `MUJOCO_GL=egl` or `osmesa`.

    Args:
        player: An algorithm, such as `flowrl.load` gives, or a `WorkerSet`.
        path: The file to write: an `.mp4`, or a `.gif`, which ends after 2,000 frames.
        num_episodes: How many episodes to play and score.
        num_filmed: How many of them to film, from the first on. None is all.
        **overrides: As for `Algorithm.evaluate`, such as `seed`, `explore`, `env_config` or
            `max_episode_steps`, which cuts the film with the episode.

    Returns:
        The result of the evaluation.
    """
    if not isinstance(player, Algorithm | WorkerSet):
        raise ConfigError(
            "record_video takes an algorithm, such as flowrl.load gives, or a WorkerSet, not "
            f"{player!r}."
        )
    num_episodes = require_count("num_episodes", num_episodes)
    num_filmed = num_episodes if num_filmed is None else require_count("num_filmed", num_filmed)
    workers = player.workers if isinstance(player, Algorithm) else player
    usual = player.config.evaluation_config if isinstance(player, Algorithm) else {}
    overrides = overlay(overlay(usual, _rendering(workers, usual)), overrides)
    if overrides.get("opponent") is not None:
        raise ConfigError("Games against an opponent cannot be filmed. Set opponent to None.")
    with _without_devices(), Camera(path, num_episodes, num_filmed) as camera:
        return evaluation_result(play_episodes(workers, num_episodes, overrides, callbacks=camera))


def _rendering(workers: WorkerSet, usual: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides that make an evaluation fit to be filmed."""
    drawing = {"env_config": {"render_mode": "rgb_array"}}
    try:
        env_for(workers, overlay(usual, drawing))
    except ConfigError:  # It takes no render_mode, but may draw all the same.
        drawing = {}
    return {"num_envs_per_worker": 1, **drawing}


@contextlib.contextmanager
def _without_devices() -> Iterator[None]:
    """Or pygame looks for a screen and a sound card, loudly."""
    unset = {"SDL_AUDIODRIVER", "SDL_VIDEODRIVER"} - os.environ.keys()
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)
