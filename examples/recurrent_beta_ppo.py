"""PPO with a whole model of one's own: a GRU, a Beta policy and an auxiliary head.

The pendulum's speed is hidden, so the model has to remember. The auxiliary head guesses the speed
that a step will end with, which the env gives in its info. AdamW trains the critic at its own rate.
"""

from typing import Any

import gymnasium as gym
import torch
from torch import Tensor, distributions, nn

import flowrl as fl

STEPS = 120_000


class HideSpeed(gym.ObservationWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-1, 1, (2,))

    def observation(self, obs: Any) -> Any:
        return obs[:2]

    def step(self, action: Any) -> Any:
        obs, *outcome, info = self.env.step(action)
        return obs[:2], *outcome, info | {"speed": obs[2]}


def head(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, outputs))


class Net(nn.Module):
    def __init__(self, size: int = 32) -> None:
        super().__init__()
        self.memory = nn.GRUCell(2, size)
        self.actor, self.critic, self.speed = head(size, 2), head(size, 1), nn.Linear(size, 1)

    def initial_state(self, rows: int) -> Tensor:
        return torch.zeros(rows, self.memory.hidden_size)

    def forward(self, obs: Tensor, state: Tensor, guess: bool = False) -> tuple[Any, ...]:
        state = self.memory(obs, state)
        if guess:
            return self.speed(state)[:, 0], state
        alpha, beta = (1 + nn.functional.softplus(self.actor(state))).chunk(2, dim=1)
        to_bounds = distributions.AffineTransform(-2.0, 4.0)
        torque = distributions.TransformedDistribution(distributions.Beta(alpha, beta), to_bounds)
        return distributions.Independent(torque, 1), self.critic(state), state


class RecurrentBetaPolicy(fl.PPOPolicy):
    class Config(fl.PPOPolicy.Config):
        critic_lr: fl.Schedule = 1e-2
        speed_coeff: fl.Schedule = 1.0

    def make_model(self) -> nn.Module:
        return Net()

    def make_updates(self) -> dict[str, fl.Update]:
        rest = [p for name, p in self.model.named_parameters() if not name.startswith("critic")]
        critic = {"params": self.model.critic.parameters(), "lr": float(self.current("critic_lr"))}
        optimizer = self.make_optimizer([{"params": rest}, critic])
        return {"loss": fl.Update(self.loss, optimizer, grad_clip=self.config.grad_clip)}

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        loss, stats = super().loss(batch)
        error = (self.apply_model(self.model, batch, guess=True) - batch["speed"]).square().mean()
        return loss + self.current("speed_coeff") * error, stats | {"speed_error": error}


SETTINGS = {
    "env": "Pendulum-v1",
    "env_wrappers": [HideSpeed],
    "info_columns": ["speed"],
    "policy": RecurrentBetaPolicy,
    "optimizer": "adamw",
    "lr": [[0, 5e-3], [STEPS, 0]],
    "critic_lr": [[0, 1e-2], [STEPS, 1e-3]],
    "gamma": 0.95,
    "reward_scaling": True,
    "model": {"max_seq_len": 4},
    "num_envs_per_worker": 32,
    "sgd_minibatch_size": 256,
}


def build(seed: int = 0, **settings: Any) -> fl.Algorithm:
    return fl.PPO(config=SETTINGS, seed=seed, **settings)


def main(seed: int = 0) -> dict[str, float]:
    with build(seed) as ppo:
        stats = ppo.run(stop={"timesteps_total": STEPS})["learner"]["default_policy"]
        greedy = ppo.evaluate(100, num_envs_per_worker=100)
    return {"return": greedy["episode_reward_mean"], "speed_error": stats["speed_error"]}


if __name__ == "__main__":
    print(main())
