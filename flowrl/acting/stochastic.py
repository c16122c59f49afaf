"""Acting by sampling from a policy's action distribution."""

import itertools
import math

import numpy as np

from flowrl.acting.behavior import ActingSpec, Behavior, Keys, log_softmax
from flowrl.data.batch import SampleBatch
from flowrl.data.weights import ActingModel, Weights
from flowrl.maths import ILLEGAL


class StochasticBehavior(Behavior):
    """The numpy side of `ActionDistribution`. Log-probabilities wait until a fragment's end."""

    rule = "stochastic"

    def __init__(self, spec: ActingSpec, model: ActingModel) -> None:
        super().__init__(spec, model)
        bounds = [0, *itertools.accumulate(self.actions.categories)]
        self.choices = [slice(*pair) for pair in itertools.pairwise(bounds)]
        self._logits = slice(bounds[-1])
        self._means = slice(bounds[-1], bounds[-1] + self.actions.num_continuous)
        self._log_std_place = [*spec.layout, "log_std"].index("log_std")
        self.scale: np.ndarray | None = None  # The model's `action_scale`.

    def use(self, weights: Weights) -> None:
        super().use(weights)
        scale = weights.others.get("action_scale")
        self.scale = None if scale is None else np.array(scale, np.float32)

    @property
    def log_std(self) -> np.ndarray:
        assert self.parameters is not None
        log_std = self.parameters[self._log_std_place]
        return log_std if self.scale is None else log_std + np.log(self.scale[1])

    def act(
        self, obs: np.ndarray, state: np.ndarray | None, explore: bool, keys: Keys
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        outputs, state = self.forward(self.features(obs), state, None)
        indexes = continuous = None
        if self.choices:
            indexes = self._choose(outputs[:, self._logits], self.legal_actions(obs), explore)
        if self.actions.num_continuous:
            continuous = outputs[:, self._means]
            if self.scale is not None:
                continuous *= self.scale[1]
                continuous += self.scale[0]
            if explore:
                noise = self.rng.standard_normal(continuous.shape, np.float32)
                continuous = continuous + noise * np.exp(self.log_std)
        return self.actions.pack(indexes, continuous), outputs, state

    def _choose(self, logits: np.ndarray, legal: np.ndarray | None, explore: bool) -> np.ndarray:
        if legal is not None:
            logits[~legal] = ILLEGAL
        if explore:  # The largest of logit + Gumbel noise is a sample of the softmax.
            logits = logits + self.rng.gumbel(size=logits.shape)
        if len(self.choices) == 1:
            return logits.argmax(1)[:, None]
        return np.stack([logits[:, choice].argmax(1) for choice in self.choices], axis=1)

    def annotate(self, columns: dict[str, np.ndarray], outputs: np.ndarray | None) -> None:
        assert outputs is not None
        if self.on_outputs:
            self.on_outputs(self, columns[SampleBatch.OBS], outputs)
        rows = np.arange(len(outputs))
        indexes, continuous = self.actions.unpack(columns[SampleBatch.ACTIONS])
        inputs = outputs[:, : self._means.stop]
        log_prob = np.zeros(len(rows), np.float32)
        if indexes is not None:
            for choice, chosen in zip(self.choices, indexes.T, strict=True):
                log_prob += log_softmax(outputs[:, choice])[rows, chosen]
        if continuous is not None:
            z = (continuous - outputs[:, self._means]) * np.exp(-self.log_std)
            log_prob -= (0.5 * z * z + self.log_std + 0.5 * math.log(math.tau)).sum(1)
            inputs = np.concatenate([inputs, np.broadcast_to(self.log_std, z.shape)], axis=1)
        columns[SampleBatch.ACTION_LOGP] = log_prob
        columns[SampleBatch.ACTION_DIST_INPUTS] = np.ascontiguousarray(inputs)
        columns[SampleBatch.WEIGHTS_VERSION] = np.full(len(rows), self.version)
