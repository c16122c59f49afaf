"""Learning from pictures: a small task, and real Atari frames."""

import gymnasium as gym
import numpy as np
import pytest

import flowrl as fl


class Catch(gym.Env):
    """A ball falls down an 8×8 screen. The paddle gets 1 for being under it, and −1 if not."""

    observation_space = gym.spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.ball, self.paddle = 3, int(self.np_random.integers(1, 7)), 3
        return self.screen(), {}

    def step(self, action):
        self.height, self.paddle = self.height + 1, min(max(self.paddle + action, 0), 7)
        over = self.height == 7
        return self.screen(), over * (1.0 if self.ball == self.paddle else -1.0), over, False, {}

    def screen(self):
        screen = np.zeros((8, 8, 1), np.uint8)
        screen[self.height, self.ball] = screen[7, self.paddle] = 255
        return screen


SETTINGS = {
    fl.PPO: {"train_batch_size": 256, "num_sgd_iter": 4, "lr": 3e-3},
    fl.DQN: {
        "rollout_fragment_length": 1,
        "lr": 3e-3,
        "exploration_config": {"epsilon_timesteps": 3000},
        "target_network_update_freq": 200,
    },
}


@pytest.mark.parametrize("algorithm", [fl.PPO, pytest.param(fl.DQN, marks=pytest.mark.slow)])
def test_a_cnn_learns_to_catch(algorithm):
    settings = SETTINGS[algorithm] | {"num_envs_per_worker": 8, "min_time_s_per_reporting": 0}
    model = {"fcnet_hiddens": [32], "fcnet_activation": "relu"}
    with algorithm(Catch, seed=0, model=model, **settings) as agent:
        assert agent.evaluate(50)["episode_reward_mean"] < 0
        while (result := agent.train())["episode_reward_mean"] < 0.8:
            assert result["timesteps_total"] < 30_000
        assert agent.evaluate(50)["episode_reward_mean"] == 1
        print(result["timesteps_total"], "steps")


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (fl.PPO, {"num_sgd_iter": 1}),
        (
            fl.DQN,
            {
                "replay_buffer_config": {"capacity": 100, "learning_starts": 16},
                "min_sample_timesteps_per_reporting": 0,
                "min_time_s_per_reporting": 0,
            },
        ),
    ],
)
def test_training_on_pong_moves_the_first_convolution(algorithm, settings):
    pytest.importorskip("ale_py")
    small = {"seed": 0, "train_batch_size": 8, "model": {"fcnet_hiddens": [16]}}
    with algorithm("ALE/Pong-v5", **small, **settings) as agent:
        name = "actor.encoder.pictures.0.layers.0.weight"
        before = agent.get_weights()["default_policy"][name]
        results = [agent.train() for _ in range(2)]
        assert before.shape == (32, 4, 8, 8)
        assert not np.array_equal(agent.get_weights()["default_policy"][name], before)
        assert np.isfinite(results[-1]["learner"]["default_policy"]["total_loss"])
        inputs = agent.get_policy().prepare(agent.workers.local_worker().sample())
        assert inputs["obs"].dtype == np.uint8
        assert inputs["obs"].shape[1:] == (4, 84, 84)


@pytest.mark.slow
def test_100_000_steps_of_pong_replay_take_under_a_gigabyte(run_script):
    pytest.importorskip("ale_py")
    output = run_script(
        """
        import resource
        import flowrl as fl

        def peak_bytes():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

        at_random = {"exploration_config": {"final_epsilon": 1.0}}
        with fl.WorkerSet("ALE/Pong-v5", fl.DQNPolicy, policy_config=at_random, seed=0,
                          num_envs_per_worker=4, rollout_fragment_length=25) as workers:
            buffer = fl.ReplayBuffer(100_000, prioritized_replay_alpha=0.6)
            store = fl.ParallelRollouts(workers).for_each(fl.StoreToReplay(local_buffer=buffer))
            before = peak_bytes()
            while len(buffer) < 100_000:
                next(store)
            assert buffer.replay()["obs"].shape == (32, 4, 84, 84)
            print(peak_bytes() - before)
        """,
        timeout=280,
    )
    print(f"{int(output.stdout) / 1e6:.0f} MB")
    assert int(output.stdout) < 1e9
