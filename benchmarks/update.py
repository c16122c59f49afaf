"""Microseconds of CPU time per gradient update: stock torch, flowrl uncompiled, flowrl compiled.

Run `python benchmarks/update.py [ppo] [q] [sac]`. Every path trains the same networks on the same
loss, on one thread.
"""

import argparse
import copy
import itertools
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrl.learning.threads import ThreadLimit
from flowrl.learning.update import Update
from flowrl.learning.weights import FlatWeights

Batch = Mapping[str, Tensor]
LR, GRAD_CLIP = 3e-4, 10.0


@dataclass
class Case:
    model: nn.Module
    losses: list[tuple[Callable[[Batch], Tensor | tuple[Tensor, dict[str, Tensor]]], nn.Module]]
    columns: dict[str, np.ndarray]
    minibatches: list[np.ndarray] | None = None


def mlp(activation: type[nn.Module], *sizes: int) -> nn.Sequential:
    pairs = [(nn.Linear(*pair), activation()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*pairs))[:-1])


def normal(rng: np.random.Generator, **shapes: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def ppo(rng: np.random.Generator) -> Case:
    """Separate 64×64 networks; minibatches of 256 from 2048 rows."""
    actor, critic = mlp(nn.Tanh, 4, 64, 64, 2), mlp(nn.Tanh, 4, 64, 64, 1)
    model = nn.ModuleList([actor, critic])

    def loss(batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        log_p = actor(batch["obs"]).log_softmax(-1)
        ratio = (log_p.gather(1, batch["actions"][:, None])[:, 0] - batch["log_p"]).exp()
        gain = batch["advantages"]
        policy = -torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
        value = (critic(batch["obs"])[:, 0] - batch["targets"]).square().mean()
        entropy = -(log_p.exp() * log_p).sum(-1).mean()
        total = policy + 0.5 * value - 0.01 * entropy
        return total, {"policy": policy, "value": value, "entropy": entropy}

    columns = normal(rng, obs=(2048, 4), advantages=(2048,), targets=(2048,))
    columns |= {"actions": rng.integers(2, size=2048), "log_p": np.full(2048, -0.7, np.float32)}
    return Case(model, [(loss, model)], columns, np.split(rng.permutation(2048), 8))


def q(rng: np.random.Generator) -> Case:
    """A 64×64 network and its target; a batch of 32 in each call."""
    model = mlp(nn.Tanh, 4, 64, 64, 2)
    target = copy.deepcopy(model).requires_grad_(False)

    def loss(batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        chosen = model(batch["obs"]).gather(1, batch["actions"][:, None])[:, 0]
        goal = batch["rewards"] + 0.99 * ~batch["ended"] * target(batch["new_obs"]).amax(1)
        return functional.huber_loss(chosen, goal), {"td_error": chosen - goal}

    columns = normal(rng, obs=(32, 4), new_obs=(32, 4), rewards=(32,))
    columns |= {"actions": rng.integers(2, size=32), "ended": rng.random(32) < 0.1}
    return Case(model, [(loss, model)], columns)


def sac(rng: np.random.Generator) -> Case:
    """256×256 networks, twin critics and a temperature; three steps on a batch of 256."""
    actor = mlp(nn.ReLU, 3, 256, 256, 2)
    critics = nn.ModuleList(mlp(nn.ReLU, 4, 256, 256, 1) for _ in range(2))
    targets = copy.deepcopy(critics).requires_grad_(False)
    log_alpha = nn.ParameterList([torch.zeros(())])

    def act(obs: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = actor(obs).chunk(2, -1)
        noise = torch.randn_like(mean)
        action = (mean + log_std.exp() * noise).tanh()
        log_p = -0.5 * noise.square() - log_std - (1 - action.square() + 1e-6).log()
        return action, log_p.sum(-1)

    def values(networks: nn.ModuleList, obs: Tensor, action: Tensor) -> list[Tensor]:
        inputs = torch.cat([obs, action], -1)
        return [network(inputs)[:, 0] for network in networks]

    def soft_value(networks: nn.ModuleList, obs: Tensor) -> Tensor:
        action, log_p = act(obs)
        return torch.minimum(*values(networks, obs, action)) - log_alpha[0].exp().detach() * log_p

    def critic_loss(batch: Batch) -> Tensor:
        with torch.no_grad():
            goal = batch["rewards"] + 0.99 * soft_value(targets, batch["new_obs"])
        first, second = values(critics, batch["obs"], batch["actions"])
        return ((first - goal).square() + (second - goal).square()).mean()

    losses = [
        (critic_loss, critics),
        (lambda batch: -soft_value(critics, batch["obs"]).mean(), actor),
        (lambda batch: -(log_alpha[0] * (batch["log_p"] - 1)).mean(), log_alpha),
    ]
    columns = normal(
        rng, obs=(256, 3), new_obs=(256, 3), actions=(256, 1), rewards=(256,), log_p=(256,)
    )
    return Case(nn.ModuleList([actor, critics, log_alpha]), losses, columns)


def with_stock_torch(case: Case) -> Callable[[], None]:
    optimizers = [torch.optim.Adam(part.parameters(), LR) for _, part in case.losses]

    def call() -> None:
        for rows in case.minibatches or [slice(None)]:
            batch = {name: torch.from_numpy(column[rows]) for name, column in case.columns.items()}
            for (loss, part), optimizer in zip(case.losses, optimizers, strict=True):
                result = loss(batch)
                optimizer.zero_grad()
                (result[0] if isinstance(result, tuple) else result).backward()
                nn.utils.clip_grad_norm_(part.parameters(), GRAD_CLIP)
                optimizer.step()

    return call


def with_flowrl(case: Case, compile: bool) -> Callable[[], None]:
    weights = FlatWeights(case.model)
    updates = [
        Update(weights, loss, trains=part, lr=LR, grad_clip=GRAD_CLIP, compile=compile, seed=0)
        for loss, part in case.losses
    ]

    def call() -> None:
        for update in updates:
            update.step(case.columns, case.minibatches)

    return call


def seconds_per_call(call: Callable[[], None], duration: float) -> float:
    start, calls = time.thread_time(), 0
    while (elapsed := time.thread_time() - start) < duration or not calls:
        call()
        calls += 1
    return elapsed / calls


def measure(make: Callable[[np.random.Generator], Case]) -> str:
    cases = [make(np.random.default_rng(0)) for _ in range(3)]
    calls = [with_stock_torch(cases[0]), with_flowrl(cases[1], False), with_flowrl(cases[2], True)]
    first = [seconds_per_call(call, 1e-4) for call in calls][-1]
    rounds = [[seconds_per_call(call, 0.2) for call in calls] for _ in range(5)]
    updates = len(cases[0].minibatches or [None])
    times = [statistics.median(column) / updates for column in zip(*rounds, strict=True)]
    return "".join(f"{seconds * 1e6:12,.0f}" for seconds in (*times, first))


def main() -> None:
    cases = {make.__name__: make for make in (ppo, q, sac)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    names = parser.parse_args().cases
    limit = ThreadLimit(1)
    print(f"{'µs':6}{'stock torch':>12}{'uncompiled':>12}{'compiled':>12}{'first call':>12}")
    for name in names:
        print(f"{name:6}{measure(cases[name])}")
    limit.release()


if __name__ == "__main__":
    main()
