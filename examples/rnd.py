"""PPO that explores by random network distillation, with a value head for each kind of reward.

MountainCar pays the same for every step until its goal is first reached, and with these settings
plain PPO does not find it.
"""

from typing import Any

from gymnasium import Space
from torch import Tensor, nn

import flowrl as fl

SETTINGS: dict[str, Any] = {
    "model": {"fcnet_hiddens": [64, 64]},
    "num_envs_per_worker": 16,
    "num_sgd_iter": 8,
    "sgd_minibatch_size": 256,
    "lr": 3e-3,
    "gamma": 0.999,
}


class TwoHeads(fl.ActorCritic):
    def __init__(self, observation_space: Space, action_space: Space, config: Any) -> None:
        super().__init__(observation_space, action_space, config)
        self.curiosity = fl.Network(observation_space, config, 1)

    def forward(self, obs: Tensor, state: Any = None) -> tuple[Any, ...]:
        distribution, values = super().forward(obs)
        return distribution, {"rewards": values, "curiosity": self.curiosity(obs)}


class CuriousPolicy(fl.PPOPolicy):
    def make_model(self) -> nn.Module:
        return TwoHeads(self.observation_space, self.action_space, self.config.model)


def curious_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    train = (
        fl.ParallelRollouts(workers)
        .for_each(fl.ScaleRewards(workers))
        # The heads' advantages are summed. At the paper's 0.5, the noise in the other drowns this.
        .for_each(fl.RND(workers, coeff=10, column="curiosity"))
        .for_each(fl.ComputeAdvantages(workers, rewards="curiosity", gamma=0.99, episodic=False))
        .for_each(fl.ComputeAdvantages(workers))
        .for_each(fl.StandardizeFields(["advantages"]))
        .for_each(fl.TrainOneStep(workers, None, config.num_sgd_iter, config.sgd_minibatch_size))
    )
    return fl.StandardMetricsReporting(train, workers, config)


def build(seed: int) -> fl.PPO:
    code = {"policy": CuriousPolicy, "execution_plan": curious_plan}
    return fl.PPO("MountainCar-v0", seed=seed, **code, **SETTINGS)


if __name__ == "__main__":
    with build(seed=0) as ppo:
        ppo.run({"timesteps_total": 200_000})
