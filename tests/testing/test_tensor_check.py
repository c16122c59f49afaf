"""`check_tensor_env` names each kind of difference."""

import gymnasium
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.toy_text import CliffWalkingEnv
from gymnasium.spaces import Box, Discrete

import flowrl as fl
from flowrl.envs.tensor.classic import CartPole
from flowrl.testing import check_tensor_env


def changed(**attributes):
    env = CartPole()
    vars(env).update(attributes)
    return env


def with_results(change):
    return changed(step=lambda state, actions: change(*CartPole().step(state, actions)))


DIFFERENCES = {
    "observations": (changed(observation_space=Box(-1, 1, (4,))), "The observation_space is"),
    "actions": (changed(action_space=Discrete(3)), r"The action_space is Discrete\(3\)"),
    "limit": (changed(max_episode_steps=499), "max_episode_steps is 499, but .* is 500"),
    "starts": (changed(reset=lambda rows: 0.05 * torch.rand(rows, 4)), r"After reset\(\)"),
    "one start for all": (
        changed(reset=lambda rows: CartPole().reset(1).expand(rows, 4)),
        r"After reset\(\), number 0",
    ),
    "physics": (changed(gravity=9.0), r"observe\(\) after step\(\) is .* by the action \d\.$"),
    "reward": (with_results(lambda s, r, t: (s, r * ~t, t)), r"step\(\)'s reward is 0.0, but"),
    "end": (changed(max_angle=0.3), r"step\(\)'s terminated is False, but the reference's is True"),
    "rows": (with_results(lambda s, r, t: (s, r, t | t.any())), "rows of a batch affect each"),
}


@pytest.mark.parametrize(("env", "message"), DIFFERENCES.values(), ids=DIFFERENCES)
def test_a_difference_is_named(env, message):
    with pytest.raises(AssertionError, match=message):
        check_tensor_env(env, "CartPole-v1", steps=100)


def test_a_time_limit_that_no_spec_tells_of_is_found_by_playing():
    reference = gymnasium.wrappers.TimeLimit(CartPoleEnv(), 5)
    check_tensor_env(changed(max_episode_steps=5), reference, steps=20)
    with pytest.raises(AssertionError, match=r"truncation by max_episode_steps is False.* step 4"):
        check_tensor_env(CartPole, reference, steps=20)


def test_the_tolerance_is_for_numbers_and_not_for_ends():
    check_tensor_env(changed(gravity=9.0), "CartPole-v1", steps=100, tolerance=0.01)
    with pytest.raises(AssertionError, match="terminated"):
        check_tensor_env(changed(max_angle=0.3), "CartPole-v1", steps=100, tolerance=2)


class Cliff(fl.TensorEnv):
    observation_space, action_space = Discrete(48), Discrete(4)

    def reset(self, rows):
        return torch.full((rows,), 36)

    def observe(self, state):
        return state

    def step(self, state, actions):
        row = (state // 12 + torch.tensor([-1, 0, 1, 0])[actions]).clamp(0, 3)
        cell = 12 * row + (state % 12 + torch.tensor([0, 1, 0, -1])[actions]).clamp(0, 11)
        falls = (cell > 36) & (cell < 47)
        return cell.masked_fill(falls, 36), -1 - 99 * falls, cell == 47


def test_state_of_finds_a_state_that_has_another_name():
    reference = CliffWalkingEnv()
    check_tensor_env(Cliff, reference, state_of=lambda env: env.s, steps=300)
    with pytest.raises(fl.ConfigError, match=r"no attribute `state`\. Give state_of"):
        check_tensor_env(Cliff, reference)
    with pytest.raises(AssertionError, match=r"state has the shape \(2,\), but a row .* has \(\)"):
        check_tensor_env(Cliff, reference, state_of=lambda env: divmod(env.s, 12))


def test_it_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    check_tensor_env("flowrl/TensorCartPole-v0", "CartPole-v1", steps=10)
    assert torch.get_rng_state().equal(before)


def test_what_is_no_tensor_env_is_refused():
    with pytest.raises(fl.ConfigError, match="a TensorEnv, its class or its id, not 'CartPole-v1'"):
        check_tensor_env("CartPole-v1", CartPole)
