"""PQN, TQC, hindsight replay, gSDE and RND as whole algorithms: they train, resume and learn."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl
from flowrl.settings import overlay
from flowrl.testing import check_policy

pytestmark = pytest.mark.filterwarnings("error::flowrl.FlowWarning")

RND = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "rnd.py"))
HINDSIGHT = {"hindsight": {"strategy": "future", "num_goals": 4}}
SMALL = {"seed": 0, "model": {"fcnet_hiddens": [8]}, "min_time_s_per_reporting": 0}
FRESH = {"train_batch_size": 28, "min_sample_timesteps_per_reporting": 0, "num_sgd_iter": 2}
REPLAY = {
    "replay_buffer_config": {"capacity": 200, "learning_starts": 16},
    "train_batch_size": 8,
    "min_sample_timesteps_per_reporting": 13,
    "store_buffer_in_checkpoints": True,
}
CONTROL = REPLAY | {"random_timesteps": 5}
PRIORITIZED = {"replay_buffer_config": {"prioritized_replay": True}, "n_step": 3}
SDE = {"model": {"use_sde": True, "sde_sample_freq": 5}}
BITS = {"env": "flowrl/BitFlip-v0", "env_config": {"num_bits": 7}}
WORKERS = {"num_workers": 2, "num_envs_per_worker": 2, "backend": "inline"}


class Reach(gym.Env):
    """A point must come near a goal. It ends there, but has no `compute_terminated` to say so."""

    plane = spaces.Box(-1, 1, (2,), np.float64)
    observation_space = spaces.Dict(observation=plane, achieved_goal=plane, desired_goal=plane)
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.set_state((*self.np_random.uniform(-1, 1, (2, 2)), 0)), {}

    def step(self, action):
        obs = self.set_state(((self.at + 0.25 * action).clip(-1, 1), self.goal, self.steps + 1))
        reward = float(self.compute_reward(self.at, self.goal, {}))
        return obs, reward, reward == 0, self.steps == 12, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1).astype(np.float32)

    def get_state(self):
        return self.at, self.goal, self.steps

    def set_state(self, state):
        self.at, self.goal, self.steps = state
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}


def build(name, *parts):
    settings = SMALL
    for part in parts:
        settings = overlay(settings, part)
    return getattr(fl, name)(**settings)


CURIOUS = {"policy": RND["CuriousPolicy"], "execution_plan": RND["curious_plan"]}
CASES = {
    "PQN": ("PQN", FRESH, {"env": "CartPole-v1", "sgd_minibatch_size": 14}),
    "TQC": ("TQC", CONTROL, {"env": "Pendulum-v1"}),
    "SimpleQ, hindsight": ("SimpleQ", REPLAY, HINDSIGHT, BITS),
    "DQN, hindsight": ("DQN", REPLAY, HINDSIGHT, BITS, PRIORITIZED, WORKERS),
    "TD3, hindsight": ("TD3", CONTROL, HINDSIGHT, {"env": Reach}),
    "SAC, hindsight, gSDE": ("SAC", CONTROL, HINDSIGHT, SDE, {"env": Reach}),
    "TQC, hindsight, gSDE": ("TQC", CONTROL, HINDSIGHT, SDE, PRIORITIZED, WORKERS, {"env": Reach}),
    "PPO, gSDE": ("PPO", FRESH, SDE, WORKERS, {"env": "Pendulum-v1"}),
    "PPO, RND": ("PPO", FRESH, CURIOUS, {"env": "MountainCar-v0"}),
}


@pytest.mark.parametrize("case", CASES)
def test_it_resumes_to_the_bit(case, flat, tmp_path):
    def finish(algorithm):
        result = [algorithm.train() for _ in range(2)][-1]
        return flat(algorithm).tolist(), result["learner"], result["counters"]

    name, *parts = CASES[case]
    with build(name, *parts) as whole:
        for _ in range(2):
            whole.train()
        whole.save(tmp_path)
        saved, expected = flat(whole).tolist(), finish(whole)
    code = {k: v for part in parts for k, v in part.items() if callable(v)}
    with fl.load(tmp_path, **code) as resumed:
        assert finish(resumed) == expected
    assert expected[0] != saved
    assert ("num_steps_relabelled" in expected[2]) == (HINDSIGHT in parts)


def test_ape_x_stores_copies_in_its_shards_beside_rows_that_come_with_priorities():
    with build("ApexDQN", REPLAY, HINDSIGHT, BITS, WORKERS, {"rollout_fragment_length": 5}) as apex:
        result = apex.run({"counters/num_steps_relabelled": 200}, progress=False)
    counters = result["counters"]
    added = sum(buffer.get("num_added", 0) for buffer in result["buffers"].values())
    assert added == counters["num_steps_sampled"] + counters["num_steps_relabelled"]
    assert counters["num_steps_trained"] > 0


@pytest.mark.parametrize(
    ("policy", "env", "config"),
    [
        (fl.PQNPolicy, "CartPole-v1", {}),
        (fl.TQCPolicy, "Pendulum-v1", {}),
        (fl.SACPolicy, "Pendulum-v1", SDE),
        (fl.PPOPolicy, "Pendulum-v1", SDE),
    ],
)
def test_check_policy(policy, env, config):
    config = overlay({"model": SMALL["model"]}, config)
    check_policy(policy, env, policy_config=config, backend="inline")


def test_bit_flip_pays_and_ends_as_its_functions_say():
    env = gym.make("flowrl/BitFlip-v0", num_bits=3)
    env.set_state(([0, 0, 1], [1, 0, 0], 0))
    assert [env.step(action)[1:4] for action in (0, 2)] == [(-1, False, False), (0, True, False)]
    env.set_state(([0, 0, 1], [1, 0, 0], 0))
    assert [env.step(1)[1:4] for _ in range(3)][1:] == [(-1, False, False), (-1, False, True)]
    achieved, desired = np.array([[[1, 0, 0], [1, 0, 1]], [[1, 0, 0], [1, 0, 0]]])
    assert env.compute_reward(achieved, desired, {}).tolist() == [0, -1]
    assert env.compute_terminated(achieved, desired, {}).tolist() == [True, False]


def greedy_returns(name, env, steps, **settings):
    with getattr(fl, name)(env, **overlay({"seed": 0}, settings)) as algorithm:
        algorithm.run({"timesteps_total": steps}, progress=False)
        return np.array(algorithm.evaluate(50, num_envs_per_worker=50)["episode_rewards"])


def test_ten_bits_are_solved_with_hindsight_and_not_without():
    settings = fl.preset("dqn", BITS["env"]) | {"env_config": {"num_bits": 10}}
    found = [
        np.mean(greedy_returns("DQN", BITS["env"], 6000, **settings | change) > -10)
        for change in ({}, {"hindsight": None})
    ]
    assert found[0] > 0.8 and found[1] < 0.2


@pytest.mark.slow
def test_pqn_learns_cartpole_with_its_defaults():
    with fl.PQN("CartPole-v1", seed=0) as pqn:
        result = pqn.run({"episode_reward_mean": 200, "timesteps_total": 150_000}, progress=False)
    assert result["episode_reward_mean"] >= 200


@pytest.mark.slow
@pytest.mark.parametrize(("name", "more"), [("TQC", {}), ("TQC", SDE)], ids=["TQC", "gSDE"])
def test_tqc_learns_pendulum(name, more):
    settings = overlay(fl.preset(name, "Pendulum-v1"), more)
    assert greedy_returns(name, "Pendulum-v1", 8000, **settings).mean() > -250


@pytest.mark.slow
def test_ppo_learns_pendulum_with_gsde():
    settings = overlay(fl.preset("ppo", "Pendulum-v1"), SDE)
    assert greedy_returns("PPO", "Pendulum-v1", 100_000, **settings).mean() > -300


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SAC", "TD3", "TQC"])
def test_a_sparse_goal_is_reached_with_hindsight(name):
    settings = {"model": {"fcnet_hiddens": [64, 64]}, "lr": 1e-3, "gamma": 0.9, "tau": 0.02}
    settings |= {"train_batch_size": 128, "min_time_s_per_reporting": 0}
    assert np.mean(greedy_returns(name, Reach, 4000, **settings, **HINDSIGHT) > -12) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("is_curious", [True, False])
def test_only_curiosity_finds_the_top_of_the_mountain(is_curious):
    own = CURIOUS if is_curious else {"reward_scaling": True}
    with fl.PPO("MountainCar-v0", seed=100, **own, **RND["SETTINGS"]) as ppo:
        result = ppo.run({"episode_reward_max": -199, "timesteps_total": 200_000}, progress=False)
    assert (result["episode_reward_max"] > -200) == is_curious
