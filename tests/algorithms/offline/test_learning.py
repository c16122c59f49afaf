"""Each offline algorithm does better than its data on average, or as well as an expert."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl

QUICK = {"model": {"fcnet_hiddens": [32, 32]}, "train_batch_size": 64, "lr": 3e-3, "seed": 0}
QUICK |= {"min_sample_timesteps_per_reporting": 6400}


class Walk(gym.Env):
    """Four steps along a line, each of up to 1. Only the last pays: the distance to the right."""

    observation_space = spaces.Box(-5, 5, (2,))

    def __init__(self, discrete):
        self.discrete = discrete
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.float32([np.sum(action), 1])
        ends = bool(self.state[1] == 4)
        return self.state, float(ends * self.state[0]), ends, False, {}


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Folders of aimless walks, which lean to the left. Their mean return is −0.8."""
    rng, folders = np.random.default_rng(0), {}
    for discrete in (False, True):

        def wander(obs, discrete=discrete):
            step = rng.choice([-1, 0, 1], p=[0.5, 0.2, 0.3])
            return step if discrete else np.float32([step * rng.uniform(0.7, 1)])

        folders[discrete] = tmp_path_factory.mktemp("walks")
        policy = fl.scripted_policy(wander)
        with fl.WorkerSet(Walk, policy, env_config={"discrete": discrete}) as player:
            fl.record(player, folders[discrete], 300, num_envs_per_worker=10)
    return folders


@pytest.mark.parametrize(
    ("name", "discrete", "settings"),
    [
        ("MARWIL", True, {"beta": 3}),
        ("IQL", False, {"tau": 0.05}),
        ("CQL", False, {"tau": 0.05, "min_q_weight": 0.3, "num_actions": 3, "initial_alpha": 0.1}),
        ("CQL", True, {"tau": 0.05, "min_q_weight": 0.3}),
    ],
)
def test_a_late_reward_leads_it_to_the_right_where_cloning_goes_left(
    walks, name, discrete, settings
):
    given = QUICK | {"input": walks[discrete], "env_config": {"discrete": discrete}}
    for algorithm, (least, most) in {fl.BC: (-4, 0), getattr(fl, name): (2.8, 4)}.items():
        with algorithm(Walk, **given | ({} if algorithm is fl.BC else settings)) as learner:
            learner.run(
                {"timesteps_total": 64 * (100 if algorithm is fl.BC else 400)}, progress=False
            )
            assert least <= learner.evaluate(1)["episode_reward_mean"] <= most


def test_cloning_a_scripted_expert_solves_cartpole(tmp_path):
    expert = fl.scripted_policy(lambda obs: int(obs @ [0.1, 0.5, 10, 2] > 0))
    with fl.WorkerSet("CartPole-v1", expert, seed=0) as player:
        assert fl.record(player, tmp_path, 4, num_envs_per_worker=4)["episode_reward_mean"] == 500
    with fl.BC("CartPole-v1", input=tmp_path, **QUICK) as bc:
        bc.run({"timesteps_total": 64 * 400}, progress=False)
        assert bc.evaluate(4, num_envs_per_worker=4)["episode_reward_mean"] >= 475


@pytest.mark.slow
@pytest.mark.parametrize("name", ["IQL", "CQL"])
def test_sac_from_an_offline_policy_is_soon_far_ahead_of_one_from_scratch(tmp_path, name):
    env, model = "Pendulum-v1", {"fcnet_hiddens": [64, 64]}
    online = {"lr": 1e-3, "min_time_s_per_reporting": 0, "seed": 0}

    def after_2000_steps(sac):
        sac.run({"timesteps_total": 2000}, progress=False)
        return sac.evaluate(20, num_envs_per_worker=20)["episode_reward_mean"]

    with fl.SAC(env, model=model, **online) as teacher:
        for steps in (0, 1200, 2000, 8000):  # Mostly bad episodes, which the presets are for.
            if steps == 2000:
                from_scratch = after_2000_steps(teacher)
            if steps:
                teacher.run({"timesteps_total": steps + 1}, progress=False)
            fl.record(teacher, tmp_path, 30, explore=True, seed=steps, num_envs_per_worker=30)
    with getattr(fl, name)(env, input=tmp_path, seed=0, **fl.preset(name, env)) as offline:
        offline.run({"timesteps_total": 3000 * 256}, progress=False)
        with offline.go_online(fl.SAC, **online) as sac:
            assert from_scratch < -800 < -400 < after_2000_steps(sac)
