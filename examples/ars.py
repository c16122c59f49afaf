"""Augmented random search (Mania et al. 2018, arXiv 1803.07055), V2-t: no gradients, and no torch.

The driver broadcasts a linear policy. Each shard tries it a little to either side, along directions
of its own, and the driver steps along those that did best.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

import flowrl as fl


def play(weights: np.ndarray, moments: np.ndarray, seed: int) -> tuple[float, np.ndarray]:
    """An episode's return; and the count, the sum and the sum of squares of its observations."""
    mean = moments[1] / moments[0]
    std = np.sqrt(moments[2] / moments[0] - mean**2)
    with gym.make("CartPole-v1") as env:
        seen, total, done = [env.reset(seed=seed)[0]], 0.0, False
        while not done:
            obs, reward, *ends, _ = env.step(np.argmax(weights @ ((seen[-1] - mean) / std)))
            seen.append(obs)
            total, done = total + reward, any(ends)
    return total, np.array([np.power(seen[:-1], n).sum(0) for n in range(3)])


class TryDirection(fl.Operator):
    def __init__(self, policy: fl.Broadcast, noise: float = 0.1) -> None:
        self.policy, self.noise = policy, noise

    def __call__(self, _: int) -> dict[str, Any]:
        weights, moments = self.policy.value
        direction, seed = self.rng.normal(size=weights.shape), int(self.rng.integers(2**31))
        tries = [play(weights + sign * self.noise * direction, moments, seed) for sign in (1, -1)]
        returns, seen = zip(*tries, strict=True)
        return {"direction": direction, "returns": returns, "moments": sum(seen)}


class Step(fl.Operator):
    def __init__(self, policy: fl.Broadcast, lr: float = 0.05, top: int = 4) -> None:
        self.policy, self.lr, self.top = policy, lr, top

    def __call__(self, tries: Sequence[dict[str, Any]]) -> dict[str, float]:
        best = sorted(tries, key=lambda each: max(each["returns"]))[-self.top :]
        returns = np.array([each["returns"] for each in best])
        gains = (returns[:, 0] - returns[:, 1]) / (returns.std() + 1e-8)
        step = np.tensordot(gains, [each["direction"] for each in best], 1) / self.top
        seen, (weights, moments) = sum(each["moments"] for each in tries), self.policy.value
        self.policy.set((weights + self.lr * step, moments + seen))
        self.metrics.counters["num_steps_sampled"] += int(seen[0, 0])
        return {
            "timesteps_total": self.metrics.counters["num_steps_sampled"],
            "episode_reward_mean": float(np.mean([each["returns"] for each in tries])),
        }


def build(seed: int = 0, backend: str = "multiprocess") -> tuple[fl.LocalIterator, fl.Broadcast]:
    policy = fl.Broadcast((np.zeros((2, 4)), np.array([np.ones(4), np.zeros(4), np.ones(4)])))
    tries = fl.from_range(2, repeat=True, backend=backend).for_each(TryDirection(policy))
    plan = tries.gather_sync().batch(8).for_each(Step(policy))
    plan.reseed(seed)
    return plan, policy


def main(seed: int = 0, backend: str = "multiprocess") -> dict[str, float]:
    plan, policy = build(seed, backend)
    with plan:
        result = next(result for result in plan if result["timesteps_total"] >= 30_000)
    returns = [play(*policy.value, seed=episode)[0] for episode in range(100)]
    return {"steps": result["timesteps_total"], "return": sum(returns) / len(returns)}


if __name__ == "__main__":
    print(main())
