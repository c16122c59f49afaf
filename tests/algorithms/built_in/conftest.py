"""Each algorithm that learns from one env by itself, small enough to train in milliseconds."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl
from flowrl.settings import overlay

CONTROL = ["SAC", "TD3", "TQC"]
NAMES = ["PPO", "A2C", "A3C", "IMPALA", "APPO", "SimpleQ", "DQN", "ApexDQN", "PQN", *CONTROL]
SMALL = {
    "seed": 0,
    "backend": "inline",
    "compile": False,
    "model": {"fcnet_hiddens": [8]},
    "train_batch_size": 16,
    "rollout_fragment_length": 8,
    "min_time_s_per_reporting": 0,
    "min_sample_timesteps_per_reporting": 0,
    "num_envs_per_worker": 1,
    "num_sgd_iter": 2,
    "random_timesteps": 8,
    "replay_buffer_config": {"capacity": 1000, "learning_starts": 16},
}
POOLS = {}


class Noise(gym.Env):
    """Random observations, in episodes of five steps. It takes only valid, legal actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.pool = pool_of(observation_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.mask is None or self.mask[action]
        self.steps += 1
        reward = np.tanh(spaces.flatten(self.action_space, action)[0]) + self.np_random.normal()
        return self.observe(), reward, self.steps == 5, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(-1)

    def observe(self):
        obs = self.pool[self.np_random.integers(len(self.pool))]
        self.mask = obs.get("action_mask") if isinstance(obs, dict) else None
        return obs


def pool_of(space):
    """Observations to choose from, as sampling them anew would take most of a test's time."""
    if repr(space) not in POOLS:
        space.seed(0)
        samples = (space.sample() for _ in range(200))
        POOLS[repr(space)] = [
            obs for obs in samples if not isinstance(obs, dict) or any(obs.get("action_mask", [1]))
        ]
    return POOLS[repr(space)]


class Pair(fl.testing.ScriptedMultiAgentEnv):
    """Two agents, of which one leaves early."""

    def __init__(self, action_space):
        super().__init__({"a": (1, 0, 2), "b": (0, 1, 1, 0, 3)})
        for env in self.envs.values():
            env.action_space = action_space


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


@pytest.fixture
def small():
    """Builds an algorithm by its name, on `Noise` or on a `Pair`, and stops it after the test."""
    built = []

    def build(name, *, observations=None, actions=None, pair=False, **settings):
        algorithm = getattr(fl, name)
        if observations is None:
            observations = spaces.Box(-2, 3, (3,))
        if actions is None:
            actions = spaces.Box(-1, 2, (2,)) if name in CONTROL else spaces.Discrete(3)
        base = {key: SMALL[key] for key in algorithm.config_class.names() if key in SMALL}
        env = (lambda: Pair(actions)) if pair else (lambda: Noise(observations, actions))
        built.append(algorithm(env, **overlay(base, settings)))
        return built[-1]

    yield build
    for algorithm in built:
        algorithm.stop()


@pytest.fixture(scope="session")
def flat(vector):
    """All the weights of one of an algorithm's policies, as one array."""
    return lambda algorithm, policy_id="default_policy": vector(
        algorithm.get_policy(policy_id).model
    )
