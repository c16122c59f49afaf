"""The presets of PQN and TQC, and those that rest on hindsight or on state-dependent noise."""

from flowrl.training.presets.parts import Preset, decay, epsilon, network, result_every

_PQN = {**decay(2.5e-4, 500_000, 1e-6), **epsilon(250_000, 0.05)}
_TQC = {
    **network(64, "relu"),
    **result_every(1000),
    **decay(2e-3, 20_000, 1e-4),
    "train_batch_size": 128,
    "rollout_fragment_length": 4,
    "training_intensity": 64,
    "n_step": 3,
    "gamma": 0.98,
    "tau": 0.02,
}
_BIT_FLIP = {
    **result_every(2000),
    **epsilon(5000, 0.1),
    "model": {"fcnet_hiddens": [256], "fcnet_activation": "relu"},
    "hindsight": {"strategy": "future", "num_goals": 4},
    "replay_buffer_config": {"capacity": 100_000, "prioritized_replay": False},
    "train_batch_size": 128,
    "gamma": 0.9,
    "lr": 1e-3,
}
_MOUNTAIN_CAR = {
    **result_every(2000),
    "model": {
        "fcnet_hiddens": [64, 64],
        "use_sde": True,
        "sde_sample_freq": 32,
        "log_std_init": -3.67,
    },
    "replay_buffer_config": {"capacity": 50_000, "learning_starts": 0},
    "random_timesteps": 0,
    "rollout_fragment_length": 32,
    "train_batch_size": 512,
    "training_intensity": 512,
    "fixed_alpha": 0.1,
    "gamma": 0.9999,
    "tau": 0.01,
}

PRESETS = {
    ("pqn", "CartPole-v1"): Preset(_PQN, 500_000),
    ("pqn", "Acrobot-v1"): Preset(_PQN, 500_000),
    ("tqc", "Pendulum-v1"): Preset(_TQC, 20_000),
    ("dqn", "flowrl/BitFlip-v0"): Preset(_BIT_FLIP, 20_000),
    ("sac", "MountainCarContinuous-v0"): Preset(_MOUNTAIN_CAR, 50_000),
}
