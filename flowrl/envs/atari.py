"""Atari games with the standard preprocessing, which ale-py's vector env does natively.

Observations are stacks of four 84x84 grey frames, an action lasts four frames, and a game starts
with up to 30 no-ops. An episode is a whole game.
"""

from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from flowrl.envs.group import Step
from flowrl.envs.vector import SameStepGroup
from flowrl.errors import ConfigError, require_count

VECTOR_ENTRY_POINT = "ale_py.vector_env:AtariVectorEnv"

_FRAME_LIMIT = "max_num_frames_per_episode"
_FIXED_SETTINGS = {
    "episodic_life": "scores are reported over whole games",
    "life_loss_info": "scores are reported over whole games",
    "autoreset_mode": "no step is spent on a reset",
    "num_envs": "num_envs_per_worker sets it",
}


class ClippedAtariGroup(SameStepGroup):
    """Trains on the sign of each reward, and reports the game's own score."""

    _is_regular = False

    def _complete(self, step: Step) -> Step:
        step = super()._complete(step)
        return step._replace(rewards=np.sign(step.rewards), scores=step.rewards)


def is_pixel_game(spec: EnvSpec, env_config: dict[str, Any]) -> bool:
    obs_type = {**spec.kwargs, **env_config}.get("obs_type")
    return spec.entry_point == "ale_py.env:AtariEnv" and obs_type != "ram"


def vector_settings(spec: EnvSpec, env_config: dict[str, Any]) -> dict[str, Any]:
    """The arguments of ale-py's vector env for the game that `spec` describes."""
    for name, reason in _FIXED_SETTINGS.items():
        if env_config.get(name):
            raise ConfigError(
                f"env_config cannot set {name!r} for {spec.id}: {reason}. To choose it yourself, "
                "pass a function that makes an ale_py.vector_env.AtariVectorEnv."
            )
    settings = {
        **spec.kwargs,
        "frameskip": 4,
        "num_threads": 1,
        **env_config,
        "reward_clipping": False,
        "autoreset_mode": AutoresetMode.SAME_STEP,
    }
    steps = settings.pop("max_episode_steps", None)
    if steps not in (None, -1):  # To Gymnasium, -1 is no limit.
        frames = require_count("max_episode_steps", steps) * settings["frameskip"]
        settings[_FRAME_LIMIT] = min(frames, settings.get(_FRAME_LIMIT) or frames)
    return settings


def group_class(env_config: dict[str, Any]) -> type[SameStepGroup]:
    return ClippedAtariGroup if env_config.get("reward_clipping", True) else SameStepGroup
