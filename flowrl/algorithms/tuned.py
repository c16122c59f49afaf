"""The presets themselves. docs/returns.md has what each achieves."""

from typing import Any, NamedTuple


class Tuned(NamedTuple):
    settings: dict[str, Any]
    steps: int  # The budget that the settings, and any schedule in them, are made for.
    solved_at: float | None = None  # A training mean that ends the run sooner.

    @property
    def stop(self) -> dict[str, float]:
        solved = {} if self.solved_at is None else {"episode_reward_mean": self.solved_at}
        return solved | {"timesteps_total": self.steps}


_TANH = {"model": {"fcnet_hiddens": [64, 64]}}
_RELU = {"model": {"fcnet_hiddens": [64, 64], "fcnet_activation": "relu"}}
_BY_STEPS = {"min_time_s_per_reporting": 0}  # Results fall on the same steps in every run.
_NORMALIZED = {"observation_filter": "MeanStdFilter", "reward_scaling": True}

_Q = {**_RELU, **_BY_STEPS, "num_envs_per_worker": 4, "train_batch_size": 128, "lr": 1e-3}
_ACTOR_LEARNER = {
    **_TANH,
    "num_envs_per_worker": 8,
    "rollout_fragment_length": 32,
    "train_batch_size": 256,
    "lr": 1e-3,
}
_MUJOCO = {
    **_TANH,
    **_NORMALIZED,
    "num_envs_per_worker": 8,
    "sgd_minibatch_size": 256,
    "lr_schedule": [[0, 6e-4], [1_000_000, 0]],
}

TUNED: dict[tuple[str, str], Tuned] = {
    ("ppo", "CartPole-v1"): Tuned(
        {
            **_TANH,
            "num_envs_per_worker": 16,
            "train_batch_size": 512,
            "sgd_minibatch_size": 256,
            "num_sgd_iter": 8,
            "gamma": 0.98,
            "lambda_": 0.8,
            "lr": 2e-3,
            "reward_scaling": True,
        },
        300_000,
        475,
    ),
    ("a2c", "CartPole-v1"): Tuned(
        {**_TANH, "num_envs_per_worker": 16, "train_batch_size": 256, "lr": 2e-3}, 500_000, 475
    ),
    ("a3c", "CartPole-v1"): Tuned({**_TANH, "num_envs_per_worker": 16, "lr": 1e-3}, 1_000_000, 475),
    ("impala", "CartPole-v1"): Tuned(_ACTOR_LEARNER, 2_000_000, 450),
    ("appo", "CartPole-v1"): Tuned(_ACTOR_LEARNER, 2_000_000, 450),
    ("simpleq", "CartPole-v1"): Tuned(_Q, 100_000, 450),
    ("dqn", "CartPole-v1"): Tuned({**_Q, "n_step": 3}, 50_000, 450),
    ("apex", "CartPole-v1"): Tuned({**_RELU, "num_envs_per_worker": 4}, 1_000_000, 450),
    ("ppo", "Pendulum-v1"): Tuned(
        {**_TANH, **_NORMALIZED, "num_envs_per_worker": 8, "gamma": 0.9, "lr": 1e-3}, 100_000
    ),
    ("appo", "Pendulum-v1"): Tuned({**_ACTOR_LEARNER, "gamma": 0.9}, 1_000_000),
    ("sac", "Pendulum-v1"): Tuned({**_RELU, **_BY_STEPS, "lr": 1e-3}, 20_000),
    ("td3", "Pendulum-v1"): Tuned({**_RELU, **_BY_STEPS, "gamma": 0.98}, 20_000),
    ("ppo", "HalfCheetah-v5"): Tuned(_MUJOCO, 1_000_000),
    ("ppo", "Hopper-v5"): Tuned(_MUJOCO, 1_000_000),
}
