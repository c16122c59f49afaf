"""CrossQ (Bhatt et al. 2024, arXiv 1902.05605): SAC with batch norm, and no target network.

The critics see the rows and their successors in one batch, so that both are normalised alike. The
paper's are 2,048 wide. It also normalises the actor, and uses batch renormalisation, for long runs.
"""

from typing import Any

import torch
from torch import Tensor, nn

import flowrl as fl
from flowrl.configs import Count


class Critic(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.BatchNorm1d(inputs, momentum=0.01)]
        for size in (inputs, width):
            layers += [nn.Linear(size, width), nn.ReLU(), nn.BatchNorm1d(width, momentum=0.01)]
        self.layers = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.layers(torch.cat([obs, actions], dim=1))


class CrossQPolicy(fl.SACPolicy):
    class Config(fl.SACPolicy.Config):
        critic_width: Count = 128
        policy_delay: Count = 3

    has_target = False

    def make_model(self) -> nn.Module:
        model = super().make_model()
        inputs = self.observation_space.shape[0] + self.action_space.shape[0]
        model.critics = nn.ModuleList(Critic(inputs, self.config.critic_width) for _ in range(2))
        return model

    def make_updates(self) -> dict[str, fl.Update]:
        critics = self.make_optimizer(self.model.critics.parameters(), self.config.critic_lr)
        actor = self.make_optimizer(self.model.actor.parameters())
        clip, delay = self.config.grad_clip, self.config.policy_delay
        return {
            "critic": fl.Update(self.loss, critics, grad_clip=clip),
            "actor": fl.Update(self.actor_loss, actor, grad_clip=clip, every=delay),
        }

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        with torch.no_grad():
            next_actions, log_probs = self.sample(batch["new_obs"], batch["next_noise"])
        obs = torch.cat([batch["obs"], batch["new_obs"]])
        actions = torch.cat([batch["actions"], next_actions])
        q, next_q = torch.stack(self.q_values(self.model, obs, actions)).chunk(2, dim=1)
        later = next_q.detach().amin(0) - self.alpha() * log_probs
        target = batch["rewards"] + self.config.gamma * ~batch["terminateds"] * later
        return 0.5 * (q - target).square().sum(0).mean(), {"mean_q": q.mean()}

    def actor_loss(self, batch: fl.Tensors) -> fl.Loss:
        """SAC's, by the critics' running statistics, which it must not move."""
        self.model.critics.eval()
        loss = super().actor_loss(batch)
        self.model.critics.train()
        return loss


def crossq_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    buffer = config.make_buffer(workers)
    store = fl.ParallelRollouts(workers).for_each(fl.StoreToReplay(local_buffer=buffer))
    train = fl.Replay(local_buffer=buffer).for_each(fl.TrainOneStep(workers))
    both = fl.Concurrently([store, train], output_indexes=[1])
    return fl.StandardMetricsReporting(both, workers, config)


SETTINGS = {
    "env": "Pendulum-v1",
    "policy": CrossQPolicy,
    "execution_plan": crossq_plan,
    "lr": 1e-3,
    "optimizer_config": {"betas": (0.5, 0.999)},
    "model": {"fcnet_hiddens": [64, 64]},
    "train_batch_size": 128,
    "min_time_s_per_reporting": 0,
    "store_buffer_in_checkpoints": True,
}


def build(seed: int = 0, **settings: Any) -> fl.Algorithm:
    return fl.SAC(config=SETTINGS, seed=seed, **settings)


def main(seed: int = 0) -> dict[str, float]:
    with build(seed) as crossq:
        crossq.run(stop={"timesteps_total": 8000})
        return {"return": crossq.evaluate(100, num_envs_per_worker=100)["episode_reward_mean"]}


if __name__ == "__main__":
    print(main())
