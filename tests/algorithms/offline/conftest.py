"""The offline algorithms, small enough to train in a few milliseconds, on random rows."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl
from flowrl.settings import overlay

OBSERVATIONS, DISCRETE, BOX = spaces.Box(-2, 3, (3,)), spaces.Discrete(3), spaces.Box(-1, 2, (2,))
CASES = {
    "BC": ("BC", DISCRETE),
    "MARWIL": ("MARWIL", BOX),
    "IQL": ("IQL", BOX),
    "CQL": ("CQL", BOX),
    "discrete CQL": ("CQL", DISCRETE),
}
SMALL = {
    "seed": 0,
    "compile": False,
    "model": {"fcnet_hiddens": [8]},
    "train_batch_size": 16,
    "min_sample_timesteps_per_reporting": 32,
}


class Noise(gym.Env):
    """Random observations, in episodes of five steps. It takes only valid, legal actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.mask is None or self.mask[action]
        self.steps += 1
        ends, terminates = self.steps == 5, self.np_random.random() < 0.5
        ending = ends and terminates, ends and not terminates
        return self.observe(), self.np_random.normal(), *ending, {}

    def observe(self):
        obs = self.observation_space.sample()
        self.mask = obs.get("action_mask") if isinstance(obs, dict) else None
        return obs if self.mask is None or self.mask.any() else self.observe()


@pytest.fixture(params=CASES)
def case(request):
    return request.param


@pytest.fixture(scope="session")
def noise(tmp_path_factory):
    """For a pair of spaces, the env and a folder of eight of its episodes."""
    found = {}

    def noise(observations, actions):
        if (key := repr((observations, actions))) not in found:
            env, folder = (lambda: Noise(observations, actions)), tmp_path_factory.mktemp("noise")
            with fl.PPO(env, seed=0, model=SMALL["model"]) as player:
                fl.record(player, folder, 8, explore=True)
            found[key] = env, folder
        return found[key]

    return noise


@pytest.fixture
def small(noise, cleanup):
    """Builds one of `CASES` with its env and its dataset, and stops it after the test."""

    def build(case, *, observations=None, actions=None, **settings):
        name, usual = CASES[case]
        env, folder = noise(
            OBSERVATIONS if observations is None else observations,
            usual if actions is None else actions,
        )
        settings = overlay(SMALL | {"env": env, "input": folder}, settings)
        return cleanup.enter_context(getattr(fl, name)(**settings))

    return build


@pytest.fixture
def trained(flat):
    """An algorithm's weights after so many more results."""

    def trained(algorithm, results=2):
        for _ in range(results):
            algorithm.train()
        weights = flat(algorithm)
        assert np.isfinite(weights).all()
        return weights

    return trained
