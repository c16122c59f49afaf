"""The standard workloads in Stable-Baselines3, or in SBX, its JAX version."""

import importlib
import time
from typing import Any

import numpy as np
import torch
from serving import measure, serve, warm_up_steps
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger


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
        network = {"net_arch": [64, 64], "activation_fn": torch.nn.Tanh}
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
    env_id = "HalfCheetah-v5" if workload == "ppo-cheetah" else "CartPole-v1"
    envs = make_vec_env(env_id, 16, seed=seed)
    return library.PPO("MlpPolicy", envs, n_steps=128, n_epochs=4, batch_size=256, seed=seed), 2048


def run(
    workload: str, seed: int, seconds: float, module: str, threads: int
) -> dict[str, float] | None:
    if workload == "appo-cartpole":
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
