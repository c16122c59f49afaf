"""Acting with state-dependent noise, whose matrix each env holds for some steps."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from flowrl.acting.behavior import ActingSpec, Behavior, Keys
from flowrl.acting.bounded import BoundedBehavior
from flowrl.data.batch import SampleBatch
from flowrl.data.weights import ActingModel, Weights


class HeldNoise(Behavior):
    """For a model that takes the matrices, and gives means, log stds and standard normal noise."""

    def __init__(
        self, spec: ActingSpec, model: ActingModel, shape: tuple[int, ...], steps: int, *others: Any
    ) -> None:
        super().__init__(spec, model, *others)
        self.shape, self.steps = shape, steps
        self._held: dict[Hashable, tuple[np.ndarray, int]] = {}  # With the steps that it has left.

    def gaussian(self, obs: np.ndarray, explore: bool, keys: Keys) -> list[np.ndarray]:
        """The mean, the log std and the action, which is the mean unless it explores."""
        matrices = np.stack([self._matrix(key) for key in keys]) if explore else None
        outputs, _ = self.forward(self.features(obs), None, matrices)
        mean, log_std, *noise = np.split(outputs, 2 + explore, axis=1)
        return [mean, log_std, mean + np.exp(log_std) * noise[0] if explore else mean]

    def _matrix(self, key: Hashable) -> np.ndarray:
        matrix, left = self._held.get(key, (None, 0))
        if matrix is None or not left:
            matrix, left = self.rng.standard_normal(self.shape, np.float32), self.steps
        self._held[key] = matrix, left - 1
        return matrix

    def end_episode(self, key: Hashable) -> None:
        self._held.pop(key, None)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"held": list(self._held.items())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._held = dict(state["held"])


class BoundedHeldNoise(HeldNoise, BoundedBehavior):
    """For SAC and TQC."""

    def unit_actions(self, obs: np.ndarray, explore: bool, keys: Keys) -> np.ndarray:
        return np.tanh(self.gaussian(obs, explore, keys)[2])


class GaussianHeldNoise(HeldNoise):
    """For the policy gradients, whose rows say how likely their action was."""

    def use(self, weights: Weights) -> None:
        super().use(weights)
        self.scale = np.array(weights.others.get("action_scale") or (0, 1), np.float32)

    def act(
        self, obs: np.ndarray, state: np.ndarray | None, explore: bool, keys: Keys
    ) -> tuple[np.ndarray, np.ndarray, None]:
        (center, reach), (mean, log_std, action) = self.scale, self.gaussian(obs, explore, keys)
        inputs = np.concatenate([center + reach * mean, np.log(reach) + log_std], axis=1)
        return self.actions.pack(None, center + reach * action), inputs, None

    def annotate(self, columns: dict[str, np.ndarray], outputs: np.ndarray | None) -> None:
        assert outputs is not None
        mean, log_std = np.split(outputs, 2, axis=1)
        z = (columns[SampleBatch.ACTIONS].reshape(mean.shape) - mean) * np.exp(-log_std)
        columns[SampleBatch.ACTION_LOGP] = -(0.5 * z * z + log_std + math.log(math.tau) / 2).sum(1)
        columns[SampleBatch.ACTION_DIST_INPUTS] = outputs
        columns[SampleBatch.WEIGHTS_VERSION] = np.full(len(mean), self.version)
