"""Tuned settings for an algorithm on an env."""

import copy
from typing import Any

from flowrl.algorithms.registry import canonical_name
from flowrl.errors import ConfigError, did_you_mean

_SMALL = {"fcnet_hiddens": [64, 64]}

PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", "CartPole-v1"): {
        "model": _SMALL,
        "num_envs_per_worker": 8,
        "train_batch_size": 256,
        "sgd_minibatch_size": 256,
        "num_sgd_iter": 20,
        "gamma": 0.98,
        "lambda_": 0.8,
        "lr": 1e-3,
    },
}


def preset(algorithm: str | type, env: str) -> dict[str, Any]:
    """Tuned settings for `algorithm` on the env with this id, as a dict of your own."""
    name = canonical_name(getattr(algorithm, "__name__", str(algorithm)))
    if (name, env) not in PRESETS:
        envs = [known_env for known, known_env in PRESETS if known == name]
        raise ConfigError(
            f"{name} has no preset for {env!r}, only for {envs}.{did_you_mean(env, envs)}"
        )
    return copy.deepcopy(PRESETS[name, env])
