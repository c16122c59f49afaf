"""A task that only a policy with memory can solve."""

import gymnasium as gym
import numpy as np
import pytest

import flowrl as fl


class Recall(gym.Env):
    """Shows a cue once, and four steps later pays 1 for naming it and −1 for the other answer."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.t += 1
        over = self.t == 5
        reward = over * (1.0 if action == self.cue else -1.0)
        return np.array([0, self.t == 4], np.float32), reward, over, False, {}


FEED_FORWARD = {"fcnet_hiddens": [16]}
RECURRENT = FEED_FORWARD | {"use_lstm": True, "lstm_cell_size": 16}
COMMON = {"seed": 0, "num_envs_per_worker": 8, "lr": 1e-2, "min_time_s_per_reporting": 0}


def trained(algorithm, steps, **settings):
    with algorithm(Recall, **COMMON | settings) as agent:
        while agent.train()["timesteps_total"] < steps:
            pass
        return agent, agent.evaluate(100)["episode_reward_mean"]


def ppo(model):
    return trained(fl.PPO, 6000, model=model, train_batch_size=256, num_sgd_iter=3)


def dqn(model, **replay):
    return trained(
        fl.DQN,
        6000,
        model=model,
        rollout_fragment_length=2,
        train_batch_size=64,
        replay_buffer_config={"learning_starts": 200} | replay,
        exploration_config={"epsilon_timesteps": 3000},
        target_network_update_freq=200,
    )


@pytest.fixture(scope="module")
def recurrent_ppo():
    return ppo(RECURRENT | {"max_seq_len": 8})


def test_recurrent_ppo_remembers(recurrent_ppo):
    assert recurrent_ppo[1] == 1


def test_recurrent_dqn_remembers_from_sequences_with_burn_in():
    assert dqn(RECURRENT, replay_sequence_length=5, replay_burn_in=2)[1] == 1


@pytest.mark.parametrize("train", [ppo, dqn])
def test_a_feed_forward_policy_can_only_guess(train):
    assert abs(train(FEED_FORWARD)[1]) < 0.35


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [fl.IMPALA, fl.APPO])
def test_recurrent_actor_learners_remember(algorithm):
    sizes = {"rollout_fragment_length": 20, "train_batch_size": 160, "lr": 3e-3}
    reporting = {"min_sample_timesteps_per_reporting": 4000}
    with algorithm(Recall, model=RECURRENT, **COMMON | sizes | reporting) as agent:
        while agent.evaluate(100)["episode_reward_mean"] < 1:
            assert agent.train()["counters"]["num_steps_trained"] < 500_000


def test_compute_action_carries_the_state_or_lets_the_caller(recurrent_ppo):
    agent, env = recurrent_ppo[0], Recall()
    for seed in range(6):
        obs, _ = env.reset(seed=seed)
        state = agent.initial_state()
        for t in range(5):
            action, state = agent.compute_action(obs, state=state)
            assert agent.compute_action(obs, episode_start=t == 0) == action
            obs, reward, *_ = env.step(action)
        assert reward == 1
    with pytest.raises(fl.DataError, match="state must be the 64 numbers"):
        agent.compute_action(obs, state=np.zeros(3))
