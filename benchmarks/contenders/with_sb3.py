"""The standard workloads in Stable-Baselines3, or in SBX, its JAX version."""

import importlib
import time
from typing import Any

import numpy as np
import torch
from modules import Residual
from serving import measure, serve, warm_up_steps
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from tasks import Pictures, pendulum
from torch import nn

ONLY_IN_TORCH = ("ppo-own-model", "ppo-small-cnn", "ppo-pong")


class Features(BaseFeaturesExtractor):
    def __init__(self, space: Any, module: nn.Module, size: int) -> None:
        super().__init__(space, size)
        self.module = module

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.module(obs)


def shared(module: nn.Module, size: int) -> dict[str, Any]:
    """The settings of a policy whose two heads sit right on `module`."""
    options = {"module": module, "size": size}
    return {
        "net_arch": [],
        "features_extractor_class": Features,
        "features_extractor_kwargs": options,
    }


class UntilSolved(BaseCallback):
    def _on_step(self) -> bool:
        if not self.locals["dones"].any():
            return True
        returns = [episode["r"] for episode in self.model.ep_info_buffer]
        return not returns or np.mean(returns) < 475


def solve(library: Any, seed: int) -> dict[str, float]:
    """With the settings of rl-baselines3-zoo."""
    started = time.perf_counter()
    in_torch = library.__name__ == "stable_baselines3"
    model = library.PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed=seed),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=(lambda left: 0.2 * left) if in_torch else 0.2,
        seed=seed,
    )
    model.learn(100_000, callback=UntilSolved())
    return {"value": time.perf_counter() - started, "steps": model.num_timesteps}


def build(library: Any, workload: str, seed: int) -> tuple[Any, int]:
    """A model, and the steps to ask of it at a time."""
    if workload == "simpleq-cartpole":
        in_torch = library.__name__ == "stable_baselines3"
        network = {"net_arch": [64, 64], "activation_fn": nn.Tanh}
        return library.DQN(
            "MlpPolicy",
            "CartPole-v1",
            buffer_size=50_000,
            learning_starts=1000,
            batch_size=32,
            train_freq=4,
            target_update_interval=500,
            exploration_initial_eps=0.05,
            exploration_final_eps=0.05,
            policy_kwargs=network if in_torch else {"net_arch": [64, 64]},
            seed=seed,
        ), 400
    if workload == "sac-pendulum":
        return library.SAC("MlpPolicy", "Pendulum-v1", learning_starts=100, seed=seed), 50
    if workload == "sac-small":
        options = {
            "learning_starts": 100,
            "batch_size": 100,
            "policy_kwargs": {"net_arch": [64, 64]},
        }
        return library.SAC("MlpPolicy", pendulum(), seed=seed, **options), 50
    envs, options = ppo_work(workload, seed)
    policy = "CnnPolicy" if workload == "ppo-pong" else "MlpPolicy"
    options = {"n_steps": 128, "n_epochs": 4, "batch_size": 256} | options
    return library.PPO(policy, envs, seed=seed, **options), envs.num_envs * options["n_steps"]


def ppo_work(workload: str, seed: int) -> tuple[Any, dict[str, Any]]:
    """The envs, and the settings that differ from those of `ppo-cartpole`."""
    if workload.startswith("ppo-pendulum"):
        options: dict[str, Any] = {"n_steps": 1024, "n_epochs": 2, "gamma": 0.9}
        return make_vec_env(pendulum, 4, seed=seed), options
    if workload == "ppo-own-model":
        options = {"batch_size": 128, "policy_kwargs": shared(Residual(4), 64)}
        return make_vec_env("CartPole-v1", 8, seed=seed), options
    if workload == "ppo-small-cnn":
        layers = nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU()
        options = {"n_steps": 64, "policy_kwargs": shared(nn.Sequential(*layers), 128)}
        return make_vec_env(Pictures, 16, seed=seed), options
    if workload == "ppo-pong":
        envs = make_atari_env("ale_py:PongNoFrameskip-v4", 8, seed=seed)
        return VecFrameStack(envs, 4), {"n_steps": 64}
    options = {"policy_kwargs": {"net_arch": [256, 256]}} if workload == "ppo-wide" else {}
    env_id = "HalfCheetah-v5" if workload == "ppo-cheetah" else "CartPole-v1"
    return make_vec_env(env_id, 16, seed=seed), options


def run(
    workload: str, seed: int, seconds: float, module: str, threads: int
) -> dict[str, float] | None:
    if workload == "appo-cartpole" or (module == "sbx" and workload in ONLY_IN_TORCH):
        return None
    library = importlib.import_module(module)
    torch.set_num_threads(threads)
    if workload == "solve-cartpole":
        return solve(library, seed)
    model, steps = build(library, workload, seed)
    model.set_logger(Logger(None, []))
    try:
        return measure(
            lambda: model.learn(steps, reset_num_timesteps=False).num_timesteps,
            warm_up_steps(workload),
            seconds,
        )
    finally:
        model.env.close()


if __name__ == "__main__":
    serve(run)
