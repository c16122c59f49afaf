"""The five classic control tasks in torch, beside Gymnasium's."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import flowrl as fl
from flowrl.envs.maker import EnvMaker
from flowrl.envs.tensor import classic
from flowrl.testing import check_tensor_env

# Each task's twin, a policy that reaches an episode's end, and whether that end is a termination.
TASKS = {
    "CartPole": ("CartPole-v1", lambda obs: int(obs[2] + obs[3] + 0.1 > 0), True),
    "Pendulum": ("Pendulum-v1", lambda obs: np.float32([np.copysign(3, obs[2])]), False),
    "MountainCar": ("MountainCar-v0", lambda obs: 2 * int(obs[1] > 0), True),
    "MountainCarContinuous": ("MountainCarContinuous-v0", lambda obs: np.sign(obs[1:]), True),
    "Acrobot": ("Acrobot-v1", lambda obs: 2 * int(obs[5] > 0), True),
}


class Ends(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = set()

    def step(self, action):
        result = super().step(action)
        self.seen.add(result[2:4])
        return result


@pytest.mark.parametrize("task", TASKS)
def test_each_step_equals_gymnasiums_up_to_an_episodes_end(task):
    twin, policy, terminates = TASKS[task]
    reference = Ends(gymnasium.make(twin))
    check_tensor_env(getattr(classic, task), reference, policy=policy, steps=600)
    assert (terminates, not terminates) in reference.seen


@pytest.mark.parametrize("task", TASKS)
def test_random_steps_equal_gymnasiums(task):
    check_tensor_env(getattr(classic, task), TASKS[task][0], steps=1000)


@pytest.mark.parametrize("task", TASKS)
def test_it_has_an_id_of_its_own(task):
    ours, theirs = gymnasium.spec(f"flowrl/Tensor{task}-v0"), gymnasium.spec(TASKS[task][0])
    assert ours.max_episode_steps == theirs.max_episode_steps
    assert ours.reward_threshold == theirs.reward_threshold
    group = EnvMaker(ours.id).make_group(8)
    assert type(group.env) is getattr(classic, task)
    assert group.env.max_episode_steps == theirs.max_episode_steps
    assert not EnvMaker(theirs.id).make_group(8).is_made_of_tensors


@pytest.mark.filterwarnings("ignore:.*Box (observation|action) space")
@pytest.mark.parametrize("task", TASKS)
def test_gymnasium_makes_it_and_finds_no_fault(task):
    check_env(gymnasium.make(f"flowrl/Tensor{task}-v0").unwrapped, skip_render_check=True)


@pytest.mark.parametrize("limit", [3, 250])
@pytest.mark.parametrize("wrappers", [[], [gymnasium.Wrapper]])
def test_an_id_takes_a_time_limit(limit, wrappers):
    maker = EnvMaker("flowrl/TensorMountainCar-v0", {"max_episode_steps": limit}, wrappers)
    group = maker.make_group(1)
    group.reset([0])
    ends = [group.step(np.ones(1, int)).truncateds[0] for _ in range(limit)]
    assert np.flatnonzero(ends).tolist() == [limit - 1]


def test_it_has_the_presets_of_its_twin():
    assert fl.preset("ppo", "flowrl/TensorCartPole-v0") == fl.preset("ppo", "CartPole-v1")
    assert fl.preset("sac", "flowrl/TensorPendulum-v0") == fl.preset("sac", "Pendulum-v1")
    with pytest.raises(fl.ConfigError, match="no preset for 'flowrl/TensorPendulum-v0'"):
        fl.preset("dqn", "flowrl/TensorPendulum-v0")


def test_ppo_learns_a_policy_that_balances_gymnasiums_pole():
    env = "flowrl/TensorCartPole-v0"
    with fl.PPO(env, **fl.preset("ppo", env), seed=0) as ppo:
        ppo.run(stop={"episode_reward_mean": 200, "timesteps_total": 100_000}, progress=False)
        twin = gymnasium.make("CartPole-v1")
        obs, _ = twin.reset(seed=0)
        for _ in range(200):
            obs, _, terminated, _, _ = twin.step(ppo.compute_action(obs))
            assert not terminated
