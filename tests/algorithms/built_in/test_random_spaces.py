"""Through real sampling and training, on random nested spaces: the env gets only actions of its
own, and every stored observation is the one that it gave.
"""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl


def random_space(rng, depth=0):
    shape = tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist())
    match (
        rng.integers(7 if depth < 2 else 5) if depth or rng.random() < 0.3 else rng.integers(5, 7)
    ):
        case 0:
            low, high = rng.choice([-np.inf, -0.3]), rng.choice([0.1, np.inf])
            return spaces.Box(low, high, shape, rng.choice([np.float32, np.float64]))
        case 1:
            return spaces.Box(1, 100, shape, rng.choice([np.uint8, np.int64]))
        case 2:
            return spaces.Discrete(rng.integers(1, 5), start=rng.integers(-2, 3))
        case 3:
            return spaces.MultiDiscrete(rng.integers(1, 4, shape), start=rng.integers(-2, 3, shape))
        case 4:
            return spaces.MultiBinary(shape)
        case 5:
            return spaces.Tuple([random_space(rng, depth + 1) for _ in range(rng.integers(1, 4))])
    keys = rng.permutation(list("abz"))[: rng.integers(1, 4)].tolist()
    return spaces.Dict([(key, random_space(rng, depth + 1)) for key in keys])


def reordered(obs):
    return {key: reordered(obs[key]) for key in reversed(obs)} if isinstance(obs, dict) else obs


class Recorder(gym.Env):
    """Keeps each `(obs, action, new_obs)`, and gives the keys of every other Dict backwards."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space
        self.log = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        before, self.obs = self.obs, self.observation_space.sample()
        self.log.append((before, action, self.obs))
        obs = reordered(self.obs) if len(self.log) % 2 else self.obs
        return obs, 1, len(self.log) % 3 == 0, False, {}


@pytest.mark.parametrize("seed", range(60))
def test_random_spaces(seed):
    rng = np.random.default_rng(seed)
    observations, actions = random_space(rng), random_space(rng)
    sizes = {"num_workers": int(seed < 2), "num_envs_per_worker": 2, "rollout_fragment_length": 4}
    config = {"model": {"fcnet_hiddens": [4]}}
    with fl.WorkerSet(
        lambda: Recorder(observations, actions), fl.PPOPolicy, policy_config=config, seed=0, **sizes
    ) as workers:
        batch, info = next(fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers)))
        log = [
            step for steps in workers.foreach_env(lambda env: env.unwrapped.log) for step in steps
        ]
        policy = workers.get_policy()
    assert batch.count == len(log) == 8
    for row, (obs, action, new_obs) in enumerate(log):
        assert actions.contains(action)
        np.testing.assert_equal(policy.actions.decode(batch["actions"][row]), action)
        np.testing.assert_equal(policy.observations.decode(batch["obs"][row]), obs)
        np.testing.assert_equal(policy.observations.decode(batch["new_obs"][row]), new_obs)
    # The learner finds the actions as likely as the worker did.
    assert info["default_policy"]["learner_stats"]["kl"] == pytest.approx(0, abs=1e-6)
