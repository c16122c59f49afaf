import gymnasium as gym
import numpy as np
import pytest


class Counter(gym.Env):
    """Observes `[episode, step]`, always in the same array, and earns its action as an int."""

    observation_space = gym.spaces.Box(0, 1000, (2,))
    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self, length=2, truncates=False):
        self.length, self.truncates = length, truncates
        self.obs = np.float32([-1, 0])
        self.seeds, self.is_closed = [], False

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.obs[:] = self.obs[0] + 1, 0
        return self.obs, {"began": True}

    def step(self, action):
        assert action in self.action_space
        self.obs[1] += 1
        over = self.obs[1] == self.length
        info = {"step": int(self.obs[1])}
        return self.obs, int(action), over and not self.truncates, over and self.truncates, info

    def close(self):
        self.is_closed = True


@pytest.fixture
def counter():
    return Counter


@pytest.fixture
def play():
    """Steps a group with random actions that depend on nothing else."""

    def play(group, num_steps):
        rng, codec, size = np.random.default_rng(0), group.actions, group.num_envs

        def actions():
            if codec.categories:
                return codec.pack(rng.integers(codec.categories[0], size=(size, 1)), None)
            return codec.pack(None, rng.normal(size=(size, codec.num_continuous)))

        return [group.step(actions()) for _ in range(num_steps)]

    return play
