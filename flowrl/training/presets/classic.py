"""The presets of the single-agent, online algorithms. The manual has what each achieves."""

from typing import Any

from flowrl.training.presets.parts import Preset, decay, epsilon, network, result_every

_FILTER = {"observation_filter": "MeanStdFilter"}
_PPO = {**network(64, "tanh"), **_FILTER, "reward_scaling": True, "num_envs_per_worker": 16}
_ONE_CLIP = {"clip_separately": False}  # As these were tuned, on rewards that are scaled.
_OFF_POLICY = {**network(64, "relu"), **result_every(1000), "train_batch_size": 128}
_DQN = {
    **_OFF_POLICY,
    "num_envs_per_worker": 4,
    "rollout_fragment_length": 16,
    "training_intensity": 8,
    "n_step": 5,
}

# CartPole

# Long fragments, as a critic of unscaled rewards is slow to learn what leaving the track costs.
_ACTOR_CRITIC = {
    **network(64, "tanh"),
    **result_every(5000),
    **decay(3e-3, 200_000, 2e-4),
    "num_envs_per_worker": 8,
    "rollout_fragment_length": 64,
    "train_batch_size": 512,
    "gamma": 0.98,
    "entropy_coeff": 0.0,
    "grad_clip": 0.5,
}
_SHORT_BUFFER = {
    "circular_buffer_num_batches": 4,
    "circular_buffer_iterations_per_batch": 4,
    "target_network_update_freq": 1,
    "clip_param": 0.3,
}
# Falls are rare, and the Huber loss caps their pull. Uncorrected priorities restore it.
_RARE_FALLS = {"prioritized_replay_alpha": 0.8, "prioritized_replay_beta": 0}
_CARTPOLE = {
    "ppo": Preset(
        {
            **_PPO,
            **network(32, "tanh"),
            **decay(5e-3, 30_000, 1e-3),
            "train_batch_size": 512,
            "sgd_minibatch_size": 512,
            "num_sgd_iter": 6,
        },
        300_000,
        475,
    ),
    "a2c": Preset({**_ACTOR_CRITIC, **decay(3e-3, 400_000, 2e-5)}, 500_000, 475),
    "a3c": Preset(_ACTOR_CRITIC, 1_000_000, 475),
    "impala": Preset(_ACTOR_CRITIC, 1_000_000, 475),
    "appo": Preset(
        {**_ACTOR_CRITIC, **_SHORT_BUFFER, "target_network_update_freq": 0.5}, 1_000_000, 475
    ),
    "simpleq": Preset(
        {
            **network(128, "relu"),
            **result_every(1000),
            **epsilon(5000, 0.05),
            "num_envs_per_worker": 4,
            "rollout_fragment_length": 1,
            "train_batch_size": 64,
            "replay_buffer_config": {"capacity": 10_000},
            "target_network_update_freq": 6400,  # In steps trained: every 100 updates.
            "lr": 1e-3,
        },
        200_000,
        450,
    ),
    "dqn": Preset(
        {
            **_DQN,
            **_FILTER,
            **decay(3e-3, 50_000, 1e-5),
            **epsilon(8000, 0.04),
            "gamma": 0.98,
            "replay_buffer_config": _RARE_FALLS,
        },
        50_000,
    ),
    "apex": Preset(
        {
            **network(128, "relu"),
            **result_every(5000),
            **_FILTER,
            "rollout_fragment_length": 100,
            "num_replay_buffer_shards": 1,
            "replay_buffer_config": {**_RARE_FALLS, "capacity": 50_000},
            "target_network_update_freq": 8000,
            "n_step": 10,
            "lr": 1e-3,
        },
        300_000,
        450,
    ),
}

# Pendulum

_TWIN_CRITICS = {
    **_OFF_POLICY,
    **decay(2e-3, 20_000, 1e-4),
    "rollout_fragment_length": 4,
    "training_intensity": 64,
    "n_step": 3,
    "gamma": 0.98,
    "tau": 0.02,
}
_PENDULUM = {
    "ppo": Preset(
        {
            **_PPO,
            **network(64, "relu"),
            **decay(3e-3, 100_000, 1e-4),
            "train_batch_size": 1024,
            "sgd_minibatch_size": 256,
            "gamma": 0.95,
            "lambda_": 0.9,
            "entropy_coeff": 0.005,
        },
        100_000,
    ),
    "appo": Preset(
        {
            **network(64, "relu"),
            **_FILTER,
            **result_every(5000),
            **_SHORT_BUFFER,
            **decay(2e-3, 200_000, 3e-4),
            "num_envs_per_worker": 2,  # Few, so that the learner keeps up with the workers.
            "rollout_fragment_length": 64,
            "train_batch_size": 256,
            "num_sgd_iter": 2,
            "gamma": 0.92,
            "lambda_": 0.9,
            "entropy_coeff": 0.0,
        },
        300_000,
    ),
    "sac": Preset(_TWIN_CRITICS, 20_000),
    "td3": Preset(_TWIN_CRITICS, 20_000),
}

# Acrobot and MountainCar, which pay nothing different until the goal is first reached

_SPARSE_DQN = {
    **_DQN,
    "rollout_fragment_length": 32,
    "training_intensity": 16,
    "replay_buffer_config": {"capacity": 20_000, "prioritized_replay": False},
}
_ACROBOT = {
    "ppo": Preset(
        {
            **_PPO,
            **_ONE_CLIP,
            "train_batch_size": 4096,
            "sgd_minibatch_size": 64,
            "num_sgd_iter": 4,
            "lambda_": 0.94,
        },
        1_000_000,
    ),
    "dqn": Preset(
        {
            **_SPARSE_DQN,  # With MeanStdFilter it never finds the goal.
            **network(128, "tanh"),
            **decay(2e-3, 90_000, 1e-5),
            **epsilon(5000, 0.03),
            "training_intensity": 64,
            "replay_buffer_config": {"capacity": 50_000, "prioritized_replay": False},
            "target_network_update_freq": 128,
            "n_step": 2,  # Longer returns count exploration's mistakes, and end in a slower swing.
        },
        100_000,
    ),
}
_MOUNTAIN_CAR = Preset(
    {
        **_SPARSE_DQN,
        **network(64, "tanh"),
        **_FILTER,
        **decay(3e-3, 120_000, 1e-5),
        **epsilon(10_000, 0.05),
        "target_network_update_freq": 600,
        "n_step": 3,
        "gamma": 0.98,
    },
    120_000,
)

# MuJoCo

_MUJOCO = {**_PPO, **_ONE_CLIP, "sgd_minibatch_size": 256}
_CHEETAH = Preset({**_MUJOCO, **decay(8e-4, 1_000_000, 1e-5)}, 1_000_000)
# A longer horizon, so that the fall which follows a leap counts against it.
_HOPPER = Preset(
    {**_MUJOCO, **decay(5e-4, 1_000_000, 1e-5), "gamma": 0.995, "lambda_": 0.97}, 1_000_000
)

# Atari: the settings usual in papers. Neither has been run to the end.

_FOR_IMAGES = {"fcnet_hiddens": [512], "fcnet_activation": "relu"}
_PONG = {
    "ppo": Preset(
        {
            **decay(2.5e-4, 10_000_000, 1e-6),
            "model": {**_FOR_IMAGES, "vf_share_layers": True},
            "num_envs_per_worker": 8,
            "train_batch_size": 1024,
            "sgd_minibatch_size": 256,
            "num_sgd_iter": 4,
            "clip_param": 0.1,
            "entropy_coeff": 0.01,
        },
        10_000_000,
    ),
    "dqn": Preset(
        {
            **epsilon(1_000_000, 0.01),
            "model": _FOR_IMAGES,
            "replay_buffer_config": {"capacity": 100_000, "learning_starts": 80_000},
            "target_network_update_freq": 1000,
            "training_intensity": 8,
            "lr": 1e-4,
        },
        10_000_000,
    ),
}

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

_ALPHAZERO = {
    ("alphazero", "flowrl/TicTacToe-v0"): Preset(_SELF_PLAY, 40_000),
    ("alphazero", "flowrl/ConnectFour-v0"): Preset(
        {
            **_SELF_PLAY,
            "model": {**_SELF_PLAY["model"], "legacy_images": True},  # Dense, as it was tuned.
            "num_envs_per_worker": 64,
            "train_batch_size": 6144,
            "sgd_minibatch_size": 256,
            "lr": 2e-3,
        },
        120_000,
    ),
    ("alphazero", "flowrl/Knapsack-v0"): Preset(
        {**_SELF_PLAY, **_UNRANKED, "gamma": 1.0},
        30_000,
    ),
    ("alphazero", "CartPole-v1"): Preset(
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

PRESETS: dict[tuple[str, str], Preset] = {
    **{(name, "CartPole-v1"): tuned for name, tuned in _CARTPOLE.items()},
    **{(name, "Pendulum-v1"): tuned for name, tuned in _PENDULUM.items()},
    **{(name, "Acrobot-v1"): tuned for name, tuned in _ACROBOT.items()},
    ("dqn", "MountainCar-v0"): _MOUNTAIN_CAR,
    ("ppo", "HalfCheetah-v5"): _CHEETAH,
    ("ppo", "Hopper-v5"): _HOPPER,
    **{(name, "ALE/Pong-v5"): preset for name, preset in _PONG.items()},
    **_ALPHAZERO,
}
