"""The standard workloads in RLlib, on a Ray that it starts for itself, on loopback alone."""

import tempfile
from typing import Any

from loopback import keep_ray_on_loopback
from serving import measure, serve, warm_up_steps


def configure(workload: str) -> Any:
    from ray.rllib.algorithms.appo import APPOConfig
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.ppo import PPOConfig

    sixteen = {"num_env_runners": 0, "num_envs_per_env_runner": 16}
    if workload == "ppo-cartpole":
        config = PPOConfig().env_runners(rollout_fragment_length=128, **sixteen)
        return config.training(
            train_batch_size_per_learner=2048, num_epochs=4, minibatch_size=256, use_kl_loss=False
        )
    if workload == "appo-cartpole":
        config = APPOConfig().env_runners(
            rollout_fragment_length=32, **sixteen | {"num_env_runners": 1}
        )
        return config.learners(num_learners=0).training(
            train_batch_size_per_learner=512, circular_buffer_iterations_per_batch=1
        )
    if workload == "simpleq-cartpole":
        config = DQNConfig().env_runners(num_env_runners=0, rollout_fragment_length=4)
        return config.training(
            train_batch_size_per_learner=32,
            double_q=False,
            dueling=False,
            epsilon=0.05,
            num_steps_sampled_before_learning_starts=1000,
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 50_000},
        )
    return None


def run(workload: str, seed: int, seconds: float, threads: int) -> dict[str, float] | None:
    if (config := configure(workload)) is None:
        return None
    import ray
    import torch

    torch.set_num_threads(threads)
    if not ray.is_initialized():
        ray.init(address="local", include_dashboard=False, num_cpus=4, log_to_driver=False)
    model = {"fcnet_hiddens": [64, 64], "head_fcnet_hiddens": [], "vf_share_layers": False}
    config = config.environment("CartPole-v1").rl_module(model_config=model).debugging(seed=seed)
    config = config.reporting(min_time_s_per_iteration=0.5, min_sample_timesteps_per_iteration=0)
    algorithm = config.build_algo()

    def advance() -> int:
        result = algorithm.train()
        if workload == "appo-cartpole":
            totals = result.get("learners", {}).get("__all_modules__", {})
            return int(totals.get("num_module_steps_trained_lifetime", 0))
        return int(result["num_env_steps_sampled_lifetime"])

    try:
        return measure(advance, warm_up_steps(workload), seconds)
    finally:
        algorithm.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_home:
        keep_ray_on_loopback(scratch_home)
        serve(run)
