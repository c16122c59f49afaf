"""A `TensorEnv` under the algorithms, on workers, and across a checkpoint."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_array_equal

import flowrl as fl

pytestmark = pytest.mark.filterwarnings("error", "ignore:Tiring's step")
SMALL = {"fcnet_hiddens": [8]}
PPO = {"num_envs_per_worker": 2, "train_batch_size": 16, "sgd_minibatch_size": 16}
PPO |= {"num_sgd_iter": 1, "model": SMALL, "seed": 0}


class Walk(fl.TensorEnv):
    """A noisy walk, which pays for going right."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)
    max_episode_steps = 11

    def reset(self, rows):
        return torch.randn(rows, 1)

    def observe(self, state):
        return state.tanh()

    def step(self, state, actions):
        state = state + 0.3 * torch.randn_like(state).sin() + 0.2 * actions[:, None]
        return state, actions, state[:, 0] > 2


class Tiring(Walk):
    steps = 0

    def step(self, state, actions):
        self.steps += 1
        return super().step(state + 1 / self.steps, actions)


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        (fl.PPO, Walk, {"model": {"use_lstm": True}}),
        (fl.PPO, Walk, {"batch_mode": "complete_episodes"}),
        (fl.PPO, Walk, {"restart_failed_envs": True}),
        (fl.PPO, Walk, {"env_state": True}),
        (fl.DQN, Walk, {"learning_starts": 100}),
        (fl.PQN, Walk, {}),
        (fl.IMPALA, Walk, {"num_workers": 1}),
        (fl.SAC, "flowrl/TensorPendulum-v0", {"learning_starts": 100, "model": SMALL}),
    ],
)
def test_an_algorithm_trains_and_evaluates(algorithm, env, settings, flat):
    with algorithm(env, seed=0, **settings) as trainer:
        before = flat(trainer)
        trainer.run(stop={"timesteps_total": 1500}, progress=False)
        assert not np.array_equal(flat(trainer), before)
        assert np.isfinite(trainer.evaluate(2)["episode_reward_mean"])


@pytest.mark.parametrize("iterations", [slow(0, id="0"), 1, slow(2, id="2"), slow(6, id="6")])
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        pytest.param(Walk, {}, id="compiled"),
        pytest.param(Walk, {"env_wrappers": [gymnasium.wrappers.NormalizeReward]}, id="wrapped"),
        pytest.param(Tiring, {}, id="impure"),
        pytest.param(Tiring, {"env_wrappers": [gymnasium.wrappers.NormalizeReward]}, id="both"),
        slow(Walk, {"compile": False}, id="plain"),
        slow(Walk, {"model": {"use_lstm": True}}, id="recurrent"),
        slow(Walk, {"train_batch_size": 2, "sgd_minibatch_size": 2}, id="single steps"),
    ],
)
def test_resume_is_exact(env, settings, iterations, flat, tmp_path):
    def finish(ppo):
        for _ in range(3):
            ppo.train()
        return flat(ppo)

    with fl.PPO(env, **PPO | settings) as first, fl.PPO(env, **PPO | settings) as second:
        for _ in range(iterations):
            first.train()
        second.restore(first.save(tmp_path / "saved"))
        assert_array_equal(finish(second), finish(first))


def test_evaluation_repeats_and_leaves_training_alone(flat):
    with fl.PPO(Walk, **PPO) as first, fl.PPO(Walk, **PPO) as second:
        first.train(), second.train()
        results = [first.evaluate(6) for _ in range(2)]
        for name in ("episode_reward_mean", "episode_len_mean"):
            assert results[0][name] == results[1][name]
        first.train(), second.train()
        assert_array_equal(flat(first), flat(second))


def test_callbacks_see_each_episode_and_change_nothing(flat):
    ends = []

    def on_episode_end(episode, env):
        assert isinstance(env, Walk)
        ends.append((episode.length, episode.last_obs[0]))

    watched = fl.PPO(Walk, callbacks={"on_episode_end": on_episode_end}, **PPO)
    with watched, fl.PPO(Walk, **PPO) as unwatched:
        for _ in range(5):
            result, _ = watched.train(), unwatched.train()
        assert_array_equal(flat(watched), flat(unwatched))
    assert len(ends) == result["episodes_total"] > 5
    assert all(length == 11 or last > np.tanh(2) for length, last in ends)


def test_alphazeros_search_finds_the_paying_move_and_leaves_the_env_as_it_was():
    with fl.AlphaZero(Walk, mcts_config={"num_simulations": 20}, model=SMALL, seed=0) as algorithm:
        env, twin = Walk().as_gymnasium(), Walk().as_gymnasium()
        obs, _ = env.reset(seed=0)
        twin.reset(seed=0)
        assert algorithm.compute_action(obs, env=env) == 1
        assert env.step(1) == twin.step(1)


@pytest.mark.slow
def test_alphazero_trains():
    settings = fl.preset("alphazero", "CartPole-v1") | {"train_batch_size": 512, "gamma": 0.5}
    with fl.AlphaZero(Walk, **settings, seed=0) as algorithm:
        algorithm.run(stop={"timesteps_total": 1500}, progress=False)
        result = algorithm.evaluate(4)
        assert result["episode_reward_mean"] > 0.8 * result["episode_len_mean"]


def test_a_saved_policy_plays_without_the_env(tmp_path):
    with fl.PPO(Walk, **PPO) as ppo:
        ppo.train()
        player = fl.load_policy(ppo.save(tmp_path / "saved"))
        for obs in np.float32([[-1], [0.1], [1]]):
            assert player.compute_action(obs) == ppo.compute_action(obs)


@pytest.mark.slow
def test_the_command_line_trains_by_the_twins_preset_and_evaluates(run_script):
    script = """
    from flowrl.cli.main import main

    main("train ppo flowrl/TensorCartPole-v0 --seed 0 --out run".split())
    main("evaluate run".split())
    """
    assert "episode_reward_mean=475" in run_script(script).stdout


SCRIPT = """
import os, hashlib, gymnasium, torch, flowrl as fl

class Walk(fl.TensorEnv):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space, max_episode_steps = gymnasium.spaces.Discrete(2), 11

    def reset(self, rows):
        return torch.randn(rows, 1)

    def observe(self, state):
        return state.tanh()

    def step(self, state, actions):
        state = state + torch.randn_like(state).sin() + 0.2 * actions[:, None]
        return state, state[:, 0].cos(), state[:, 0] > 2

if os.path.exists("saved"):
    ppo = fl.PPO.load("saved", env=Walk)
else:
    ppo = fl.PPO(Walk, num_workers=2, num_envs_per_worker=4, train_batch_size=128, seed=0)
    ppo.train()
    ppo.save("saved")
for _ in range(3):
    ppo.train()
batch = next(fl.ParallelRollouts(ppo.workers))
starts = batch["obs"][batch["t"] == 0, 0]
assert len(set(starts)) == len(starts) > 8
print(hashlib.sha256(batch["action_logp"].tobytes() + batch["obs"].tobytes()).hexdigest())
"""


@pytest.mark.slow
@pytest.mark.parametrize("fast", "01")
def test_workers_play_apart_and_resume_in_a_new_process(run_script, fast):
    first, resumed = (run_script(SCRIPT, env={"FLOWRL_FAST": fast}) for _ in range(2))
    assert first.stdout == resumed.stdout
    assert first.stderr == resumed.stderr == ""
