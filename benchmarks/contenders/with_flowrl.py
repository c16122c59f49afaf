"""The standard workloads in flowrl."""

import time
from typing import Any

import gymnasium
from serving import measure, serve, warm_up_steps

import flowrl as fl

SMALL = {"fcnet_hiddens": [64, 64]}
PPO = {
    "model": SMALL,
    "num_envs_per_worker": 16,
    "rollout_fragment_length": 128,
    "train_batch_size": 2048,
    "num_sgd_iter": 4,
    "sgd_minibatch_size": 256,
}
TWO_WORKERS = {"num_workers": 2, "num_envs_per_worker": 8}
BY_STEPS = {"min_time_s_per_reporting": 0, "min_sample_timesteps_per_reporting": 100}

WORKLOADS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "ppo-cartpole": ("PPO", "CartPole-v1", PPO),
    "ppo-cartpole-plain": ("PPO", lambda: gymnasium.make("CartPole-v1"), PPO),
    "ppo-cheetah": ("PPO", "HalfCheetah-v5", PPO | TWO_WORKERS),
    "simpleq-cartpole": (
        "SimpleQ",
        "CartPole-v1",
        BY_STEPS
        | {
            "model": SMALL,
            "target_network_update_by": "sampled",
            "exploration_config": {"initial_epsilon": 0.05, "final_epsilon": 0.05},
        },
    ),
    "appo-cartpole": (
        "APPO",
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
        "SAC",
        "Pendulum-v1",
        BY_STEPS
        | {
            "min_sample_timesteps_per_reporting": 20,
            "learner_threads": 2,
            "random_timesteps": 100,
            "replay_buffer_config": {"learning_starts": 100},
        },
    ),
}


def solve(seed: int, compile: bool | None) -> dict[str, float]:
    build, settings = fl.PPO, fl.preset("ppo", "CartPole-v1")
    started = time.perf_counter()
    with build("CartPole-v1", seed=seed, compile=compile, **settings) as algorithm:
        result = algorithm.run({"episode_reward_mean": 475}, progress=False)
        return {"value": time.perf_counter() - started, "steps": result["timesteps_total"]}


def run(workload: str, seed: int, seconds: float, compile: bool | None) -> dict[str, float]:
    if workload == "solve-cartpole":
        return solve(seed, compile)
    name, env, settings = WORKLOADS[workload]
    counter = fl.STEPS_TRAINED_COUNTER if name == "APPO" else fl.STEPS_SAMPLED_COUNTER
    with getattr(fl, name)(env, seed=seed, compile=compile, **settings) as algorithm:
        warm_up = warm_up_steps(workload) * (4 if name == "APPO" else 1)
        return measure(lambda: algorithm.train()["counters"][counter], warm_up, seconds)


if __name__ == "__main__":
    serve(run)
