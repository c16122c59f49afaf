"""Acting in a bounded continuous space, through tanh."""

import numpy as np

from flowrl.acting.behavior import ActingSpec, Behavior, Keys, Snapshot
from flowrl.data.weights import ActingModel

LOG_STD_RANGE = (-20.0, 2.0)


class BoundedBehavior(Behavior):
    """Uniform for the first `random_timesteps`, then the network's action with noise.

    The noise has the fixed standard deviation `stddev` and comes after the tanh; or, with None,
    has the one that the network gives and comes before it.
    """

    rule, log_std_range = "bounded", LOG_STD_RANGE

    def __init__(
        self, spec: ActingSpec, model: ActingModel, random_timesteps: int, stddev: float | None
    ) -> None:
        super().__init__(spec, model)
        self.random_timesteps = random_timesteps
        self.stddev = stddev
        self._is_trained = False  # Already, from a dataset.
        self.center = (self.actions.high + self.actions.low) / 2
        self.reach = (self.actions.high - self.actions.low) / 2

    def load(self, snapshot: Snapshot) -> None:
        super().load(snapshot)
        self._is_trained = bool(snapshot.extra)

    @property
    def acts_at_random(self) -> bool:
        return self.timestep < self.random_timesteps and not self._is_trained

    def act(
        self, obs: np.ndarray, state: np.ndarray | None, explore: bool, keys: Keys
    ) -> tuple[np.ndarray, None, None]:
        if explore and self.acts_at_random:
            unit = 2 * self.rng.random((len(obs), self.actions.num_continuous), np.float32) - 1
        else:
            unit = self.unit_actions(obs, explore, keys)
        return self.actions.pack(None, self.center + self.reach * unit), None, None

    def unit_actions(self, obs: np.ndarray, explore: bool, keys: Keys) -> np.ndarray:
        """The network's actions, in [−1, 1]."""
        size = self.actions.num_continuous
        outputs, _ = self.forward(self.features(obs), None, None)
        mean = outputs[:, :size]
        if not explore:
            return np.tanh(mean)
        noise = self.rng.standard_normal(mean.shape, np.float32)
        if self.stddev is None:
            return np.tanh(mean + noise * np.exp(outputs[:, size:].clip(*LOG_STD_RANGE)))
        return (np.tanh(mean) + self.stddev * noise).clip(-1, 1)
