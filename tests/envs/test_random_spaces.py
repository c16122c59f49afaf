"""Whatever the spaces, the env gets actions of its own, and its observations are kept exactly."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flowrl.envs.maker import EnvMaker

shapes = st.sampled_from([(1,), (3,), (2, 2)])
float_boxes = st.builds(
    lambda bounds, shape, dtype: spaces.Box(*bounds, shape, dtype),
    st.sampled_from([(-0.1, 0.3), (0.7, np.inf), (-np.inf, -2.0), (-np.inf, np.inf)]),
    shapes | st.just(()),
    st.sampled_from([np.float16, np.float32, np.float64]),
)
integer_boxes = st.builds(
    lambda kind, shape: spaces.Box(*kind[:2], shape, kind[2]),
    st.sampled_from(
        [(0, 255, np.uint8), (-3, 4, np.int8), (0, 2**30, np.int32), (-np.inf, np.inf, np.int64)]
    ),
    shapes,
)
starts = st.integers(-2, 2)
leaves = st.one_of(
    float_boxes,
    integer_boxes,
    st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 4), starts),
    st.builds(spaces.MultiBinary, shapes),
    st.builds(
        lambda shape, start: spaces.MultiDiscrete(
            2 + np.arange(np.prod(shape)).reshape(shape), start=np.full(shape, start)
        ),
        shapes,
        starts,
    ),
)
nested_spaces = st.recursive(
    leaves,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), parts, min_size=1).map(
            lambda named: spaces.Dict(list(named.items()))
        )
    ),
    max_leaves=5,
)


class Recorder(gym.Env):
    """Gives random observations, in episodes of two steps, and keeps what it gave and got."""

    def __init__(self, observation_space, action_space, log):
        self.observation_space, self.action_space, self.log = observation_space, action_space, log

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        self.log.append((action, self.observation_space.sample()))
        return self.log[-1][1], 0, self.steps == 2, False, {}


def random_actions(codec, rng):
    indexes = rng.integers(codec.categories, size=(2, len(codec.categories)))
    scales = rng.choice([1, 1e3, 1e30], (2, codec.num_continuous))
    continuous = (rng.normal(size=scales.shape) * scales).astype(np.float32)
    parts = indexes if indexes.size else None, continuous if continuous.size else None
    stored = codec.pack(*parts)
    assert (stored.shape[1:], stored.dtype) == (codec.shape, codec.dtype)
    np.testing.assert_equal(codec.unpack(stored), parts)
    return stored


# SyncVectorEnv hands on the action of a scalar Box as a numpy scalar, which Box warns of.
@pytest.mark.filterwarnings("ignore:.*Casting input x")
@settings(derandomize=True, deadline=None, max_examples=120, suppress_health_check=HealthCheck)
@given(nested_spaces, nested_spaces, st.booleans())
def test_any_spaces(observation_space, action_space, vectorised):
    log, rng = [], np.random.default_rng(0)
    observation_space.seed(0)

    def make_plain():
        return Recorder(observation_space, action_space, log)

    def make_vector():
        return gym.vector.SyncVectorEnv([make_plain] * 2, autoreset_mode="SameStep")

    group = EnvMaker(make_vector if vectorised else make_plain).make_group(2)
    codec = group.observations
    group.reset()
    steps = [group.step(random_actions(group.actions, rng)) for _ in range(3)]
    stored = np.concatenate([step.new_obs for step in steps])

    assert len(log) == 6
    for (action, obs), row, features in zip(log, stored, codec.features(stored), strict=True):
        assert action_space.contains(action)
        assert observation_space.contains(codec.decode(row))
        np.testing.assert_equal(codec.decode(row), obs)
        flat = spaces.flatten(observation_space, obs).astype(np.float32)
        assert data_equivalence(features.ravel(), flat, exact=True)
