"""Population-based training (Jaderberg et al. 2017, arXiv 1711.09846), as one plan.

Its items are whole algorithms. Each trains for a while on counters of its own, and then the worst
take the weights of the best, and half or twice their learning rate. The first rates are too low.
"""

from collections.abc import Sequence
from typing import Any

import flowrl as fl

SETTINGS = {
    "env": "CartPole-v1",
    "train_batch_size": 512,
    "num_envs_per_worker": 8,
    "num_sgd_iter": 4,
    "model": {"fcnet_hiddens": [32]},
    "min_sample_timesteps_per_reporting": 2048,
    "evaluation_interval": 1,  # Training returns would lag behind the weights that a loser takes.
    "evaluation_duration": 32,
    "evaluation_config": {"explore": True, "num_envs_per_worker": 32, "seed": 0},
}


def train(member: fl.Algorithm) -> fl.Algorithm:
    member.train()
    return member


def score(member: fl.Algorithm) -> float:
    return member.last_result["evaluation"]["episode_reward_mean"]


class ExploitAndExplore(fl.Operator):
    def __init__(self, replaced: int = 1) -> None:
        self.replaced = replaced

    def __call__(self, members: Sequence[fl.Algorithm]) -> dict[str, Any]:
        result = {"scores": list(map(score, members)), "lrs": [one.config.lr for one in members]}
        ranked = sorted(members, key=score)
        for loser, winner in zip(ranked[: self.replaced], reversed(ranked), strict=False):
            loser.set_weights(winner.get_weights())
            loser.configure(lr=winner.config.lr * self.rng.choice([0.5, 2.0]))
            self.metrics.counters["num_replaced"] += 1
        return result


def build(seed: int = 0, replaced: int = 1) -> fl.LocalIterator[dict[str, Any]]:
    rates = [1e-5, 3e-5, 1e-4, 3e-4]
    members = [fl.PPO(config=SETTINGS, lr=lr, seed=4 * seed + i) for i, lr in enumerate(rates)]
    rounds = fl.LocalIterator(members, repeat=True).for_each(train).batch(len(members))
    plan = rounds.for_each(ExploitAndExplore(replaced))
    plan.reseed(seed)
    return plan


def main(seed: int = 0, rounds: int = 12) -> dict[str, float]:
    """The best member's score, beside that of the same members left to themselves."""
    figures = {}
    for name, replaced in [("pbt", 1), ("apart", 0)]:
        with build(seed, replaced) as plan:
            figures[name] = max(plan.take(rounds)[-1]["scores"])
    return figures


if __name__ == "__main__":
    with build() as population:
        print(population)
    print(main())
