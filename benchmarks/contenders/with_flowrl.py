"""The standard workloads in flowrl."""

import math
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from modules import Residual
from serving import measure, serve, warm_up_steps
from tasks import Pictures, pendulum
from torch import Tensor, nn

import flowrl as fl


class Pole(fl.TensorEnv):
    """CartPole as a user would write it."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Discrete(2)
    max_episode_steps = 500

    def reset(self, rows: int) -> Tensor:
        return torch.empty(rows, 4).uniform_(-0.05, 0.05)

    def observe(self, state: Tensor) -> Tensor:
        return state

    def step(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, speed, angle, spin = state.unbind(1)
        force = torch.where(actions == 1, 10.0, -10.0)
        sin, cos = torch.sin(angle), torch.cos(angle)
        push = (force + 0.05 * spin**2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        x, speed = x + 0.02 * speed, speed + 0.02 * (push - 0.05 * turn * cos / 1.1)
        angle, spin = angle + 0.02 * spin, spin + 0.02 * turn
        fallen = (x.abs() > 2.4) | (angle.abs() > math.radians(12))
        return torch.stack([x, speed, angle, spin], 1), torch.ones(len(state)), fallen


class OwnModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body, self.logits, self.value = Residual(4), nn.Linear(64, 2), nn.Linear(64, 1)

    def forward(self, obs: Tensor) -> tuple[Any, Tensor]:
        features = self.body(obs)
        return torch.distributions.Categorical(logits=self.logits(features)), self.value(features)


class OwnPolicy(fl.PPO.policy_class):  # type: ignore[misc,name-defined]
    def make_model(self) -> nn.Module:
        return OwnModel()


class OwnPPO(fl.PPO):
    policy_class = OwnPolicy


def cartpole() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1")


def rounds(envs: int, steps: int, epochs: int, minibatch: int) -> dict[str, int]:
    return {
        "num_envs_per_worker": envs,
        "rollout_fragment_length": steps,
        "train_batch_size": envs * steps,
        "num_sgd_iter": epochs,
        "sgd_minibatch_size": minibatch,
    }


SMALL = {"fcnet_hiddens": [64, 64]}
PPO = {"model": SMALL, **rounds(16, 128, 4, 256)}
PENDULUM = {"model": SMALL | {"fcnet_activation": "relu"}, "gamma": 0.9, **rounds(4, 1024, 2, 256)}
TWO_WORKERS = {"num_workers": 2, "num_envs_per_worker": 8}
BY_STEPS = {"min_time_s_per_reporting": 0, "min_sample_timesteps_per_reporting": 100}
TWO_THREADS = {"learner_threads": 2}
SHARED = {"vf_share_layers": True, "fcnet_activation": "relu"}
SAC = BY_STEPS | {"random_timesteps": 100, "replay_buffer_config": {"learning_starts": 100}}

WORKLOADS: dict[str, tuple[Any, Any, dict[str, Any]]] = {
    "ppo-pendulum": (fl.PPO, pendulum, PENDULUM),
    "ppo-pendulum-workers": (
        fl.PPO,
        pendulum,
        PENDULUM | {"num_workers": 2, "num_envs_per_worker": 2},
    ),
    "sac-small": (fl.SAC, pendulum, SAC | {"model": SMALL, "train_batch_size": 100}),
    "ppo-cartpole-tensor": (fl.PPO, Pole, PPO),
    "ppo-own-model": (OwnPPO, cartpole, rounds(8, 128, 4, 128)),
    "ppo-wide": (fl.PPO, cartpole, rounds(16, 128, 4, 256) | TWO_THREADS),
    "ppo-small-cnn": (
        fl.PPO,
        Pictures,
        {"model": {"fcnet_hiddens": [128], **SHARED}, **rounds(16, 64, 4, 256), **TWO_THREADS},
    ),
    "ppo-pong": (
        fl.PPO,
        "ALE/Pong-v5",
        {"model": {"fcnet_hiddens": [512], **SHARED}, **rounds(8, 64, 4, 256), **TWO_THREADS},
    ),
    "ppo-cartpole": (fl.PPO, "CartPole-v1", PPO),
    "ppo-cartpole-plain": (fl.PPO, cartpole, PPO),
    "ppo-cheetah": (fl.PPO, "HalfCheetah-v5", PPO | TWO_WORKERS),
    "simpleq-cartpole": (
        fl.SimpleQ,
        "CartPole-v1",
        BY_STEPS
        | {
            "model": SMALL,
            "target_network_update_by": "sampled",
            "exploration_config": {"initial_epsilon": 0.05, "final_epsilon": 0.05},
        },
    ),
    "appo-cartpole": (
        fl.APPO,
        "CartPole-v1",
        {
            "model": SMALL,
            "num_workers": 1,
            "num_envs_per_worker": 16,
            "rollout_fragment_length": 32,
            "train_batch_size": 512,
            "circular_buffer_iterations_per_batch": 1,
            "min_time_s_per_reporting": 0.1,
        },
    ),
    "sac-pendulum": (
        fl.SAC,
        "Pendulum-v1",
        SAC | TWO_THREADS | {"min_sample_timesteps_per_reporting": 20},
    ),
}


def solve(seed: int) -> dict[str, float]:
    build, settings = fl.PPO, fl.preset("ppo", "CartPole-v1")
    started = time.perf_counter()
    with build("CartPole-v1", seed=seed, **settings) as algorithm:
        result = algorithm.run({"episode_reward_mean": 475}, progress=False)
        return {"value": time.perf_counter() - started, "steps": result["timesteps_total"]}


def run(workload: str, seed: int, seconds: float) -> dict[str, float]:
    if workload == "solve-cartpole":
        return solve(seed)
    build, env, settings = WORKLOADS[workload]
    counter = fl.STEPS_TRAINED_COUNTER if build is fl.APPO else fl.STEPS_SAMPLED_COUNTER
    with build(env, seed=seed, **settings) as algorithm:
        warm_up = warm_up_steps(workload) * (4 if build is fl.APPO else 1)
        return measure(lambda: algorithm.train()["counters"][counter], warm_up, seconds)


if __name__ == "__main__":
    serve(run)
