"""The behaviours' ways to pick actions, in torch, with no look at a tensor's values.

A rule repeats the arithmetic of one behaviour's `act`, and draws the same random numbers from its
generator, but ahead of all the steps.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrl.acting.behavior import Behavior

Acted = tuple[Tensor, Any, Tensor | None]


class Rule:
    """Plays `steps` steps of `rows` envs, for a behaviour that has a `DeviceModel`."""

    def __init__(self, behavior: Any, explore: bool, steps: int, rows: int) -> None:
        self.behavior, self.explore, self.model = behavior, explore, behavior.model
        self._normalizer = [self.upload(part) for part in behavior.normalizer or ()]
        codec = behavior.observations
        self._dtype = torch.from_numpy(
            codec.features(np.zeros((1, *codec.shape), codec.dtype))
        ).dtype
        self._stored = torch.from_numpy(np.zeros(0, behavior.actions.dtype)).dtype
        self.start = int(behavior.actions.pack_discrete(np.zeros((), int)))
        self.prepare()
        first, draws = behavior.timestep, []
        for step in range(steps * explore):
            behavior.timestep = first + step * rows
            draws.append(self.draw(rows))
        behavior.timestep = first
        self._noise = [self.upload(np.stack(part)) for part in zip(*draws, strict=True)]

    def upload(self, array: Any) -> Tensor:
        """In float32 at most, which is all that some devices have."""
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=dtype, device=self.model.device)

    def act(self, step: int, obs: Tensor, state: Tensor | None) -> Acted:
        """Stored actions, what `outputs` will need, and the next state."""
        # Copies, as a user's model may write to what it is given.
        features = obs.to(self._dtype, copy=True)
        state = None if state is None else state.clone()
        if self._normalizer:
            mean, scale, limit = self._normalizer
            features = ((features - mean) * scale).clamp(-limit, limit)
        actions, outputs, after = self.choose(features, state, *(n[step] for n in self._noise))
        actions = actions.to(self._stored).reshape(len(obs), *self.behavior.actions.shape)
        return actions, outputs, None if state is None else after

    def prepare(self) -> None:
        """Upload what every step reads."""

    def draw(self, rows: int) -> tuple[Any, ...]:
        """The random numbers of one step, which `choose` gets as tensors if it explores."""
        return ()

    def choose(self, features: Tensor, state: Tensor | None, *noise: Tensor) -> Acted:
        raise NotImplementedError

    def outputs(self, given: Any, rows: int) -> np.ndarray | None:
        """What `annotate` takes, from a step's outputs as arrays."""
        return given


class _Stochastic(Rule):
    def prepare(self) -> None:
        behavior = self.behavior
        self._scale = None if behavior.scale is None else self.upload(behavior.scale)

    def draw(self, rows: int) -> tuple[Any, ...]:
        behavior, codec = self.behavior, self.behavior.actions
        if codec.categories:
            return (behavior.rng.gumbel(size=(rows, sum(codec.categories))),)
        noise = behavior.rng.standard_normal((rows, codec.num_continuous), np.float32)
        return (noise * np.exp(behavior.log_std),)

    def choose(self, features: Tensor, state: Tensor | None, *noise: Tensor) -> Acted:
        outputs, state = self.model.step(features, state, None)
        codec, choices = self.behavior.actions, self.behavior.choices
        values = outputs[:, : sum(codec.categories) or codec.num_continuous]
        if self._scale is not None:
            values.mul_(self._scale[1]).add_(self._scale[0])
        values = values + noise[0] if noise else values
        if choices:
            values = torch.stack([values[:, part].argmax(1) for part in choices], 1) + self.start
        return values, outputs, state


class _EpsilonGreedy(Rule):
    def prepare(self) -> None:
        support = self.behavior.reader.support
        self._support = None if support is None else self.upload(support)

    def draw(self, rows: int) -> tuple[Any, ...]:
        behavior, rng = self.behavior, self.behavior.rng
        at_random = rng.random(rows) < behavior.epsilon
        noise = np.zeros(behavior.reader.noise_size, np.float32)
        if len(noise) and not (at_random.all() and behavior.spec.state_shape is None):
            noise = rng.standard_normal(len(noise), np.float32)
        forced = np.full(rows, -1)
        forced[at_random] = rng.random(at_random.sum()) * behavior.num_actions
        return (forced, noise) if len(noise) else (forced,)

    def choose(self, features: Tensor, state: Tensor | None, *noise: Tensor) -> Acted:
        outputs, state = self.model.step(features, state, noise[1] if noise[1:] else None)
        scores = self.behavior.reader.head.scores(outputs)
        if self._support is not None:
            scores = scores.float().softmax(-1) @ self._support
        best = scores.argmax(1)
        chosen = torch.where(noise[0] < 0, best, noise[0]) if noise else best
        return chosen + self.start, None, state


class _Bounded(Rule):
    def prepare(self) -> None:
        self._center, self._reach = map(self.upload, (self.behavior.center, self.behavior.reach))

    def draw(self, rows: int) -> tuple[Any, ...]:
        rng, shape = self.behavior.rng, (rows, self.behavior.actions.num_continuous)
        if self.behavior.acts_at_random:
            return 2 * rng.random(shape, np.float32) - 1, True
        return rng.standard_normal(shape, np.float32), False

    def choose(self, features: Tensor, state: Tensor | None, *noise: Tensor) -> Acted:
        behavior, size = self.behavior, self.behavior.actions.num_continuous
        outputs, _ = self.model.step(features, None, None)
        mean, log_std = outputs[:, :size], outputs[:, size:]
        if not noise:
            return self._center + self._reach * mean.tanh(), None, None
        drawn, at_random = noise
        if behavior.stddev is None:
            unit = (mean + drawn * log_std.clamp(*behavior.log_std_range).exp()).tanh()
        else:
            unit = (mean.tanh() + behavior.stddev * drawn).clamp(-1, 1)
        return self._center + self._reach * torch.where(at_random, drawn, unit), None, None


class _OwnAct(Rule):
    def choose(self, features: Tensor, state: Tensor | None, *noise: Tensor) -> Acted:
        actions, columns, state = self.model.step(features, state, bool(self.explore))
        kept = {name: self._own(column) for name, column in (columns or {}).items()}
        return self._own(actions), kept, None if state is None else self._own(state)

    def _own(self, value: Any) -> Tensor:
        return torch.as_tensor(value, device=self.model.device).clone()

    def outputs(self, given: Any, rows: int) -> np.ndarray | None:
        return self.behavior.records(given, rows)


_RULES: dict[str, type[Rule]] = {
    "stochastic": _Stochastic,
    "epsilon greedy": _EpsilonGreedy,
    "bounded": _Bounded,
    "own act": _OwnAct,
}


def rule_for(behavior: Behavior) -> type[Rule] | None:
    """None for a subclass that does not name a rule itself, as it may act otherwise."""
    return None if "act" in vars(behavior) else _RULES.get(vars(type(behavior)).get("rule", ""))
