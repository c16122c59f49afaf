"""GAIL (Ho and Ermon 2016, arXiv 1606.03476): PPO is paid for looking like an expert.

An operator trains a discriminator, and puts its verdict in place of the env's rewards. Pendulum's
episodes all have one length, so nothing is gained by merely staying alive.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

import flowrl as fl

STEPS = 60_000


def swing_up(obs: np.ndarray) -> np.ndarray:
    """The expert: pump until the pendulum has the energy to stand, and catch it near the top."""
    cos, sin, speed = obs
    missing = 15 * (1 - cos) - speed**2 / 2
    torque = -10 * sin - 2 * speed if cos > 0.9 else missing * np.copysign(1, speed)
    return np.clip([torque], -2, 2)


class Discriminate(fl.Operator):
    def __init__(self, demonstrations: fl.SampleBatch) -> None:
        self.demonstrations = demonstrations
        hidden = nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh()
        self.net = nn.Sequential(*hidden, nn.Linear(32, 1))
        self.update = fl.Update(self.loss, torch.optim.Adam(self.net.parameters(), 3e-3))

    def logits(self, obs: Tensor, actions: Tensor) -> Tensor:
        """The log odds that a row is the expert's."""
        return self.net(torch.cat([obs, actions.clamp(-2, 2)], dim=1))[:, 0]

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        own = softplus(self.logits(batch["obs"], batch["actions"]))  # −log(1 − D)
        expert = softplus(-self.logits(batch["expert_obs"], batch["expert_actions"]))  # −log D
        return (own + expert).mean(), {"rewards": own}

    def __call__(self, batch: fl.SampleBatch) -> fl.SampleBatch:
        for _ in range(4):
            rows = self.rng.integers(self.demonstrations.count, size=batch.count)
            shown = self.demonstrations.rows(rows)
            both = fl.SampleBatch(batch, expert_obs=shown["obs"], expert_actions=shown["actions"])
            outputs = self.update(both)
        self.metrics.info["custom_metrics"]["discriminator_loss"] = outputs["total_loss"]
        return fl.SampleBatch(batch, rewards=outputs["rewards"])


def gail_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    expert = fl.scripted_policy(swing_up)
    with fl.WorkerSet("Pendulum-v1", expert, num_envs_per_worker=20, seed=0) as teacher:
        demonstrations = next(fl.ParallelRollouts(teacher))
    train = (
        fl.ParallelRollouts(workers)
        .for_each(Discriminate(demonstrations))
        .for_each(fl.ComputeAdvantages(workers))
        .for_each(fl.StandardizeFields(["advantages"]))
        .for_each(fl.TrainOneStep(workers, None, config.num_sgd_iter, config.sgd_minibatch_size))
    )
    return fl.StandardMetricsReporting(train, workers, config)


def only_play(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    return fl.StandardMetricsReporting(fl.ParallelRollouts(workers), workers, config)


SETTINGS = {
    "env": "Pendulum-v1",
    "execution_plan": gail_plan,
    "lr": [[0, 2e-3], [STEPS, 0]],
    "gamma": 0.95,
    "train_batch_size": 1024,
    "num_envs_per_worker": 16,
    "model": {"fcnet_hiddens": [64, 64]},
}


def build(seed: int = 0, **settings: Any) -> fl.Algorithm:
    return fl.PPO(config=SETTINGS, seed=seed, **settings)


def main(seed: int = 0) -> dict[str, float]:
    with build(seed) as gail:
        gail.run(stop={"timesteps_total": STEPS})
        learned = gail.evaluate(100, num_envs_per_worker=100)["episode_reward_mean"]
    script = {"policy": fl.scripted_policy(swing_up), "seed": seed}
    with fl.Algorithm("Pendulum-v1", script, execution_plan=only_play) as expert:
        shown = expert.evaluate(100, num_envs_per_worker=100)["episode_reward_mean"]
    return {"return": learned, "expert": shown}


if __name__ == "__main__":
    print(main())
