import gymnasium as gym
import numpy as np
import pytest

from flowrl.envs.maker import EnvMaker
from flowrl.envs.restarts import MAX_FAILURES_IN_A_ROW
from flowrl.errors import ConfigError, DataError, FlowWarning


def test_an_episodes_end_keeps_its_last_observation_though_the_env_rewrites_it(counter):
    group = EnvMaker(lambda config: counter(length=2 + config.vector_index)).make_group(2)
    first_obs = group.reset([7, 8])
    first, second = group.step(np.array([-1, 0])), group.step(np.array([1, 1]))
    group.step(np.array([0, 0]))

    assert [env.seeds for env in group.envs] == [[7, None], [8, None]]
    assert first_obs.tolist() == [[0, 0], [0, 0]]
    assert first.obs is first.new_obs
    assert (first.new_obs.tolist(), first.ended) == ([[0, 1], [0, 1]], [])
    assert (first.rewards.tolist(), first.rewards.dtype) == ([-1, 0], np.float64)
    assert (second.new_obs.tolist(), second.obs.tolist()) == ([[0, 2], [0, 2]], [[1, 0], [0, 2]])
    assert (second.terminateds.tolist(), second.ended) == ([True, False], [0])
    assert (second.valid, second.scores, second.restarted) == (None, None, [])
    assert group.info_of(second, 0) == {"step": 2}


def test_an_array_rewritten_inside_a_dict_is_stored_right(counter, play):
    space = gym.spaces.Dict(x=counter.observation_space)
    maker = EnvMaker(
        lambda: gym.wrappers.TransformObservation(counter(), lambda x: {"x": x}, space)
    )
    group = maker.make_group(1)
    group.reset()
    assert [step.new_obs[0].tolist() for step in play(group, 3)] == [[0, 1], [0, 2], [1, 1]]


def returning(counter, result):
    class Scripted(counter):
        def step(self, action):
            return result

    group = EnvMaker(Scripted).make_group(1, restart_failed_envs=True)
    group.reset()
    return group


@pytest.mark.parametrize("reward", [2, np.int8(2), np.float32(2), np.array([2.0])])
def test_a_reward_may_be_any_kind_of_number(counter, play, reward):
    (step,) = play(returning(counter, ([0, 1], reward, False, False, {})), 1)
    assert (step.rewards.tolist(), step.new_obs.tolist()) == ([2], [[0, 1]])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((np.zeros(2), 0, False, {}), "4 values .* old Gym"),
        (None, "returned None. It must return 5"),
        ((np.zeros(1, np.float32), 0, False, False, {}), r"shape \(1,\).* \(2,\)"),
        ((np.zeros(2), np.zeros(2), False, False, {}), "reward must be one number"),
        ((np.zeros(2), None, False, False, {}), "reward must be one number"),
    ],
)
def test_a_malformed_step_is_explained_and_never_restarted(counter, play, result, message):
    with pytest.raises(DataError, match=message):
        play(returning(counter, result), 1)


@pytest.mark.parametrize("seeds", [None, [0]])
def test_old_gyms_reset_is_explained(counter, seeds):
    class OldGym(counter):
        def reset(self):
            return self.obs

    with pytest.raises(DataError, match="old Gym"):
        EnvMaker(OldGym).make_group(1).reset(seeds)


def test_envs_with_different_action_spaces_are_refused_and_closed(counter):
    made = []

    def make(config):
        made.append(counter())
        made[-1].action_space = gym.spaces.Discrete(2 + config.vector_index)
        return made[-1]

    with pytest.raises(ConfigError, match=r"Env 1 has the action space Discrete\(3\)"):
        EnvMaker(make).make_group(2)
    assert [env.is_closed for env in made] == [True, True]


@pytest.fixture
def fragile(counter):
    """Makes envs that raise on the action -1."""

    class Fragile(counter):
        def step(self, action):
            if action == -1:
                raise RuntimeError("the simulator crashed")
            return super().step(action)

    return EnvMaker(Fragile, {"length": 9})


def test_an_envs_error_is_raised_as_it_is(fragile):
    group = fragile.make_group(1)
    group.reset()
    with pytest.raises(RuntimeError, match="crashed"):
        group.step(np.array([-1]))


def test_a_failed_env_is_rebuilt_with_a_new_seed_that_repeats(fragile):
    new_seeds = []
    for _ in range(2):
        group = fragile.make_group(2, restart_failed_envs=True)
        group.reset([1, 2])
        broken = group.envs[0]
        with pytest.warns(FlowWarning, match="Env 0 raised .*crashed"):
            step = group.step(np.array([-1, 1]))
        assert (step.restarted, step.valid.tolist(), step.ended) == ([0], [False, True], [])
        assert step.obs.tolist() == [[0, 0], [0, 1]]
        assert broken.is_closed
        new_seeds += group.envs[0].seeds
    assert new_seeds[0] == new_seeds[1] not in (None, 1, 2)


@pytest.mark.filterwarnings("ignore::flowrl.errors.FlowWarning")
def test_only_failures_in_a_row_end_the_restarts(fragile):
    group = fragile.make_group(1, restart_failed_envs=True)
    group.reset()
    almost_too_many = [-1] * (MAX_FAILURES_IN_A_ROW - 1)
    for action in [*almost_too_many, 0, *almost_too_many]:
        group.step(np.array([action]))
    with pytest.raises(RuntimeError, match="times in a row"):
        group.step(np.array([-1]))


def test_an_env_that_fails_in_reset_is_rebuilt(counter):
    class PlaysOnce(counter):
        def reset(self, **arguments):
            if self.seeds:
                raise OSError("lost the connection")
            return super().reset(**arguments)

    group = EnvMaker(PlaysOnce, {"length": 1}).make_group(1, restart_failed_envs=True)
    group.reset()
    with pytest.warns(FlowWarning, match="lost the connection"):
        step = group.step(np.array([1]))
    assert (step.restarted, step.ended, step.obs.tolist()) == ([0], [], [[0, 0]])


def test_a_reset_may_give_none_as_its_info(counter):
    class Terse(counter):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], None

    assert EnvMaker(Terse).make_group(1).reset([0]).tolist() == [[0, 0]]
