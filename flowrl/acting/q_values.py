"""Acting on Q-values, with each of the ways to explore."""

import copy
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowrl.acting.behavior import ActingSpec, Behavior, Keys, log_softmax
from flowrl.data.batch import SampleBatch
from flowrl.data.schedules import PiecewiseLinear
from flowrl.data.weights import ActingModel, Forward, as_views
from flowrl.maths import ILLEGAL
from flowrl.maths.q_head import QHead

Acted = tuple[np.ndarray, None, np.ndarray | None]


@dataclass(frozen=True)
class QReader:
    """How a behaviour gets Q-values from its model."""

    head: QHead
    support: np.ndarray | None = None  # C51's atoms.
    noise_size: int = 0

    def q_values(self, outputs: np.ndarray) -> np.ndarray:
        scores = self.head.scores(outputs)
        return scores if self.support is None else np.exp(log_softmax(scores)) @ self.support


class QBehavior(Behavior):
    """Takes the legal action with the highest Q-value. Subclasses say how to explore."""

    def __init__(self, spec: ActingSpec, model: ActingModel, reader: QReader) -> None:
        super().__init__(spec, model)
        self.reader = reader
        self.num_actions = reader.head.num_actions
        self.reads_as_is = reader.support is None and not reader.head.dueling

    def act(self, obs: np.ndarray, state: np.ndarray | None, explore: bool, keys: Keys) -> Acted:
        legal = self.legal_actions(obs)
        if explore:
            indexes, state = self.explore(obs, state, legal, keys)
        else:
            q_values, state = self.q_values(obs, state, legal)
            indexes = q_values.argmax(1)
        return self.actions.pack_discrete(indexes), None, state

    def explore(
        self, obs: np.ndarray, state: np.ndarray | None, legal: np.ndarray | None, keys: Keys
    ) -> tuple[np.ndarray, np.ndarray | None]:
        raise NotImplementedError

    def q_values(
        self,
        obs: np.ndarray,
        state: np.ndarray | None,
        legal: np.ndarray | None,
        *,
        noisy: bool = False,
        forward: Forward | None = None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        noise = None
        if noisy and self.reader.noise_size:
            noise = self.rng.standard_normal(self.reader.noise_size, np.float32)
        outputs, state = (forward or self.forward)(self.features(obs), state, noise)
        q_values = outputs if self.reads_as_is else self.reader.q_values(outputs)
        return (q_values if legal is None else np.where(legal, q_values, ILLEGAL)), state

    def td_errors(self, batch: SampleBatch) -> np.ndarray:
        """Each row's error by these weights alone, with no target network."""
        new_obs = batch[SampleBatch.NEW_OBS]
        legal = self.legal_actions(new_obs)
        q_values, _ = self.q_values(batch[SampleBatch.OBS], batch.get(SampleBatch.STATE_IN), None)
        next_values = self.q_values(new_obs, batch.get(SampleBatch.STATE_OUT), legal)[0].max(1)
        goes_on = ~batch[SampleBatch.TERMINATEDS] & (next_values > ILLEGAL)
        discounts = batch.get(SampleBatch.DISCOUNTS, self.horizon.gamma) * goes_on
        indexes, _ = self.actions.unpack(batch[SampleBatch.ACTIONS])
        assert indexes is not None
        taken = np.take_along_axis(q_values, indexes, axis=1)[:, 0]
        return taken - (batch[SampleBatch.REWARDS] + discounts * next_values)


class EpsilonGreedy(QBehavior):
    """A random legal action with probability ε."""

    rule = "epsilon greedy"

    def __init__(
        self, spec: ActingSpec, model: ActingModel, reader: QReader, schedule: PiecewiseLinear
    ) -> None:
        super().__init__(spec, model, reader)
        self.schedule = schedule

    @property
    def epsilon(self) -> float:
        return self.schedule(self.timestep)

    def explore(
        self, obs: np.ndarray, state: np.ndarray | None, legal: np.ndarray | None, keys: Keys
    ) -> tuple[np.ndarray, np.ndarray | None]:
        epsilon = self.epsilon
        if len(obs) == 1:  # The same draw, in a third of the time.
            at_random = [0] if self.rng.random() < epsilon else []
        else:
            draws = self.rng.random(len(obs)).tolist()
            at_random = [row for row, draw in enumerate(draws) if draw < epsilon]
        if len(at_random) == len(obs) and state is None:
            indexes = np.empty(len(obs), np.int64)
        else:
            q_values, state = self.q_values(obs, state, legal, noisy=True)
            indexes = q_values.argmax(1)
        for row in at_random:
            choices = range(self.num_actions) if legal is None else np.flatnonzero(legal[row])
            indexes[row] = choices[int(self.rng.random() * len(choices))] if len(choices) else 0
        return indexes, state


class PerWorkerEpsilonGreedy(EpsilonGreedy):
    """Ape-X: each remote worker keeps an ε of its own. The local one follows the schedule."""

    rule = "epsilon greedy"

    def assign(self, seed: np.random.SeedSequence, worker_index: int, num_workers: int) -> None:
        super().assign(seed, worker_index, num_workers)
        if worker_index:
            exponent = 1 + 7 * (worker_index - 1) / max(num_workers - 1, 1)
            self.schedule = PiecewiseLinear([[0, 0.4**exponent]])


class SoftQ(QBehavior):
    """A sample of softmax(Q / temperature)."""

    def __init__(
        self, spec: ActingSpec, model: ActingModel, reader: QReader, temperature: float
    ) -> None:
        super().__init__(spec, model, reader)
        self.temperature = temperature

    def explore(
        self, obs: np.ndarray, state: np.ndarray | None, legal: np.ndarray | None, keys: Keys
    ) -> tuple[np.ndarray, np.ndarray | None]:
        q_values, state = self.q_values(obs, state, None, noisy=True)
        scores = q_values / self.temperature + self.rng.gumbel(size=q_values.shape)
        return (scores if legal is None else np.where(legal, scores, -np.inf)).argmax(1), state


@dataclass(slots=True)
class _NoisyEpisode:
    weights: np.ndarray
    forward: Forward
    kl_sum: float = 0.0
    steps: int = 0


class ParameterNoise(EpsilonGreedy):
    """Each episode is played greedily by a noisy copy of the weights (arXiv 1706.01905).

    σ adapts until the noise changes the policy about as much as ε-greedy would.
    """

    def __init__(
        self,
        spec: ActingSpec,
        model: ActingModel,
        reader: QReader,
        schedule: PiecewiseLinear,
        stddev: float,
    ) -> None:
        super().__init__(spec, model, reader, schedule)
        self.stddev = stddev
        self._episodes: dict[Hashable, _NoisyEpisode] = {}

    def explore(
        self, obs: np.ndarray, state: np.ndarray | None, legal: np.ndarray | None, keys: Keys
    ) -> tuple[np.ndarray, np.ndarray | None]:
        clean, next_state = self.q_values(obs, state, legal)
        indexes = np.empty(len(obs), np.int64)
        for row, key in enumerate(keys):
            episode = self._episodes.get(key) or self._begin(key, self._perturbed())
            own = [None if rows is None else rows[row : row + 1] for rows in (state, legal)]
            (noisy,), _ = self.q_values(obs[row : row + 1], *own, forward=episode.forward)
            log_p, log_q = log_softmax(clean[row]), log_softmax(noisy)
            episode.kl_sum += float(np.exp(log_p) @ (log_p - log_q))
            episode.steps += 1
            indexes[row] = noisy.argmax()
        return indexes, next_state

    def _perturbed(self) -> np.ndarray:
        weights = np.asarray(self.weights.parameters)
        return weights + np.float32(self.stddev) * self.rng.standard_normal(
            len(weights), np.float32
        )

    def _begin(self, key: Hashable, weights: np.ndarray) -> _NoisyEpisode:
        forward = copy.deepcopy(self.model).bind(as_views(weights, self.spec.layout))
        episode = self._episodes[key] = _NoisyEpisode(weights, forward)
        return episode

    def end_episode(self, key: Hashable) -> None:
        if episode := self._episodes.pop(key, None):
            allowed = -math.log(1 - self.epsilon + self.epsilon / self.num_actions)
            self.stddev *= 1.01 if episode.kl_sum <= allowed * episode.steps else 1 / 1.01

    def state_dict(self) -> dict[str, Any]:
        episodes = [(key, e.weights, e.kl_sum, e.steps) for key, e in self._episodes.items()]
        return super().state_dict() | {"stddev": self.stddev, "episodes": episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.stddev = state.get("stddev", self.stddev)
        self._episodes.clear()
        for key, weights, kl_sum, steps in state.get("episodes", ()):
            episode = self._begin(key, weights.copy())
            episode.kl_sum, episode.steps = kl_sum, steps
