"""AlphaZero's presets. docs/alphazero.md has what they achieve."""

from typing import Any

from flowrl.algorithms.tuned import Tuned

_SELF_PLAY: dict[str, Any] = {
    "num_envs_per_worker": 32,
    "rollout_fragment_length": 16,
    "train_batch_size": 4096,
    "sgd_minibatch_size": 128,
    "num_sgd_iter": 1,
    "lr": 3e-3,
    "model": {"fcnet_hiddens": [128, 128], "fcnet_activation": "relu", "vf_share_layers": True},
    "mcts_config": {"puct_coefficient": 2.0, "temperature": 1.0, "dirichlet_noise": 1.0},
    "replay_buffer_config": {"capacity": 50},
}
_UNRANKED = {"ranked_rewards": {"enable": False}}

TUNED: dict[tuple[str, str], Tuned] = {
    ("alphazero", "flowrl/TicTacToe-v0"): Tuned(_SELF_PLAY, 40_000),
    ("alphazero", "flowrl/ConnectFour-v0"): Tuned(
        {
            **_SELF_PLAY,
            "num_envs_per_worker": 64,
            "train_batch_size": 6144,
            "sgd_minibatch_size": 256,
            "lr": 2e-3,
        },
        120_000,
    ),
    ("alphazero", "flowrl/Knapsack-v0"): Tuned(
        {**_SELF_PLAY, **_UNRANKED, "gamma": 1.0},
        30_000,
    ),
    ("alphazero", "CartPole-v1"): Tuned(
        {
            **_SELF_PLAY,
            **_UNRANKED,
            "num_envs_per_worker": 16,
            "rollout_fragment_length": 32,
            "gamma": 0.97,
            "model": {"fcnet_hiddens": [64, 64], "fcnet_activation": "relu"},
            "mcts_config": {"num_simulations": 10, "dirichlet_noise": 1.0},
            "replay_buffer_config": {"capacity": 20},
        },
        300_000,
        450,
    ),
}
