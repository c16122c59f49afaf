"""Loading a checkpoint into an env with other settings."""

import gymnasium
import numpy as np
import pytest

import flowrl as fl

PPO = {"model": {"fcnet_hiddens": [8]}, "train_batch_size": 32, "num_sgd_iter": 1, "seed": 0}


def saved(folder, env, **settings):
    with fl.PPO(env, **PPO, **settings) as algo:
        algo.train()
        algo.save(folder)


@pytest.mark.parametrize(
    "change",
    [{"env_config": {"g": 3.0}}, {"env": lambda: gymnasium.make("Pendulum-v1", g=3.0)}],
)
def test_a_snapshot_does_not_undo_a_change_of_the_env(tmp_path, change):
    saved(tmp_path, env="Pendulum-v1")
    with fl.load(tmp_path, **change) as algo:
        assert algo.workers.local_worker().sample()["t"][0] == 0
        assert algo.workers.foreach_env(lambda env: env.unwrapped.g) == [3]


def test_episodes_go_on_in_an_env_with_equal_settings(tmp_path):
    def env(config):
        return gymnasium.make("Pendulum-v1")

    config = {"map": np.eye(2), "name": "a", "parts": [None, {"x": np.nan}, {1}], "code": len}
    saved(tmp_path, env=env, env_config=config)
    with fl.PPO(env, env_config=dict(reversed(config.items())), **PPO) as algo:
        algo.restore(tmp_path)
        assert algo.workers.local_worker().sample()["t"][0] == 32
