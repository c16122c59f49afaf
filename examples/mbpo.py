"""MBPO (Janner et al. 2019, arXiv 1906.08253): SAC that trains mostly on imagined steps.

One branch stores real steps. A second fits an ensemble of models to them, and imagines one step on
from real states, as the paper does for its inverted pendulum. The third takes ten SAC updates for
each real step, nineteen in twenty of them on imagined rows.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import flowrl as fl


class Ensemble(nn.Module):
    """Each member gives a Gaussian of the change in the observation, and of the reward."""

    def __init__(self, members: int, inputs: int, outputs: int, width: int = 64) -> None:
        super().__init__()
        sizes = [(inputs, width), (width, width), (width, 2 * outputs)]
        self.weights = nn.ParameterList(torch.randn(members, i, o) / i**0.5 for i, o in sizes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, o) for _, o in sizes)

    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Means and log stds, [members, rows, outputs]."""
        x = torch.cat([obs, actions], dim=1) @ self.weights[0] + self.biases[0]
        for layer in (1, 2):
            x = nn.functional.silu(x) @ self.weights[layer] + self.biases[layer]
        mean, spread = x.chunk(2, dim=2)
        return mean, 5 * spread.sigmoid() - 4


class Imagine(fl.Operator):
    def __init__(self, workers: fl.WorkerSet, members: int = 3) -> None:
        self.policy, self.members = workers.get_policy(), members
        (size,), (actions,) = self.policy.observation_space.shape, self.policy.action_space.shape
        self.models = Ensemble(members, size + actions, size + 1)
        self.update = fl.Update(self.loss, torch.optim.Adam(self.models.parameters(), 3e-3))

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        mean, log_std = self.models(batch["obs"], batch["actions"])
        errors = mean - torch.cat([batch["new_obs"] - batch["obs"], batch["rewards"][:, None]], 1)
        surprise = 0.5 * (errors / log_std.exp()).square() + log_std
        return surprise.mean(), {"error": errors.abs().mean()}

    def predict(self, batch: fl.Tensors) -> Tensor:
        """A draw for each row, from a member that is itself drawn."""
        mean, log_std = self.models(batch["obs"], batch["actions"])
        drawn = mean + log_std.exp() * torch.randn_like(mean)
        return drawn[batch["member"], torch.arange(len(batch["obs"]))]

    def __call__(self, real: fl.SampleBatch) -> fl.SampleBatch:
        self.metrics.info["custom_metrics"]["model_error"] = self.update(real)["error"]
        obs = real["obs"]
        actions = np.array(self.policy.compute_actions(obs, explore=True))
        member = self.rng.integers(self.members, size=real.count)
        step = self.policy.infer(self.predict, {"obs": obs, "actions": actions, "member": member})
        self.metrics.counters["num_steps_imagined"] += real.count
        never = np.zeros(real.count, bool)  # Only a time limit ends Pendulum's episodes.
        outcome = {"new_obs": obs + step[:, :-1], "rewards": step[:, -1], "terminateds": never}
        return fl.SampleBatch(outcome, obs=obs, actions=actions)


def mbpo_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    real = config.make_buffer(workers, fl.ReplayBuffer)
    imagined = fl.ReplayBuffer(20_000, replay_batch_size=config.train_batch_size)
    store = fl.ParallelRollouts(workers).for_each(fl.StoreToReplay(local_buffer=real))
    imagine = fl.Replay(local_buffer=real).for_each(Imagine(workers))
    imagine = imagine.for_each(fl.StoreToReplay(local_buffer=imagined))
    mixed = fl.Mix([fl.Replay(local_buffer=real), fl.Replay(local_buffer=imagined)], [0.05, 0.95])
    train = mixed.for_each(fl.TrainOneStep(workers)).for_each(config.target_updater(workers))
    branches = [store.named("store"), imagine.named("imagine"), train.named("train")]
    turns = fl.Concurrently(branches, output_indexes=[2], round_robin_weights=[1, 2, 10])
    return fl.StandardMetricsReporting(turns, workers, config)


SETTINGS = {
    "env": "Pendulum-v1",
    "execution_plan": mbpo_plan,
    "lr": 2e-3,
    "train_batch_size": 128,
    "random_timesteps": 200,
    "replay_buffer_config": {"learning_starts": 200},
    "model": {"fcnet_hiddens": [64, 64]},
    "min_sample_timesteps_per_reporting": 200,
    "min_time_s_per_reporting": 0,
    "store_buffer_in_checkpoints": True,
}


def build(seed: int = 0, **settings: Any) -> fl.Algorithm:
    return fl.SAC(config=SETTINGS, seed=seed, **settings)


def main(seed: int = 0) -> dict[str, float]:
    with build(seed) as mbpo:
        mbpo.run(stop={"timesteps_total": 2000})
        return {"return": mbpo.evaluate(100, num_envs_per_worker=100)["episode_reward_mean"]}


if __name__ == "__main__":
    print(main())
