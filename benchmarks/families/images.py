"""Learning from pixels, on MinAtar's Breakout. It needs the extra `packages`."""

from typing import Any

from families.rows import Claim, cached

import flowrl as fl

ENV, STEPS = "MinAtar/Breakout-v1", 4_000_000
SETTINGS = {
    "env_imports": ["minatar.gym:register_envs"],
    "env_config": {"sticky_action_prob": 0.0, "max_episode_steps": 1000},  # As gymnax plays it.
    "model": {"fcnet_hiddens": [128], "fcnet_activation": "relu", "vf_share_layers": True},
    "num_envs_per_worker": 32,
    "train_batch_size": 2048,
    "num_sgd_iter": 3,
    "sgd_minibatch_size": 256,
    "entropy_coeff": 0.01,
    "lr_schedule": [[0, 2.5e-3], [STEPS, 1e-5]],
}


@cached
def breakout(settings: dict[str, Any], seed: int) -> float:
    with fl.PPO(ENV, seed=seed, **settings) as ppo:
        return ppo.run({"timesteps_total": STEPS}, progress=False)["episode_reward_mean"]


CLAIMS = [
    Claim(
        *(ENV, "PPO", "training return at 4M steps"),
        *(lambda seed: breakout(SETTINGS, seed), "gymnax's PPO: 28 at 10M steps"),
    )
]
