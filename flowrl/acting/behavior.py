"""`Behavior`: the acting half of a policy."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowrl.data.actions import ActionCodec
from flowrl.data.observations import ObservationCodec
from flowrl.data.weights import ActingModel, Forward, Layout, Weights, as_views
from flowrl.maths.moments import RunningMoments

Keys = Sequence[Hashable]

_WITHOUT_WEIGHTS = {"parameters": None, "_own": None, "on_outputs": None}


class Normalizer(NamedTuple):
    """The observation filter as it stands between two broadcasts of the weights."""

    mean: np.ndarray
    scale: np.ndarray
    limit: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = (features - self.mean) * self.scale
        return np.minimum(np.maximum(scaled, -self.limit, out=scaled), self.limit, out=scaled)


class Horizon(NamedTuple):
    """How a policy discounts, for the operators that compute returns."""

    gamma: float
    n_step: int


class Snapshot(NamedTuple):
    """All that a worker takes over from a policy."""

    weights: Weights  # Of the part of the model that acts.
    version: int  # How many times the policy had trained.
    normalizer: Normalizer | None
    horizon: Horizon
    extra: Any = None  # For a behaviour that needs more.
    learning: bytes | None = None  # The rest of the policy. Pickled, as it may need torch.


@dataclass(frozen=True)
class ActingSpec:
    """What a behaviour knows of its policy that never changes."""

    observations: ObservationCodec
    actions: ActionCodec
    layout: Layout
    state_shape: tuple[int, ...] | None  # Of one row; None if the model is not recurrent.
    filters_observations: bool
    compiles: bool = True

    @functools.cached_property
    def state_size(self) -> int:
        return 0 if self.state_shape is None else math.prod(self.state_shape)


class Behavior:
    """Picks actions with the weights that it was last given."""

    sampler_class: Any = None  # For a behaviour that needs more of the envs than observations.
    rule: str  # Set by a class whose `act` is repeated in `fast/fragments` and `device_rules`.
    on_outputs: Callable[..., None] | None = None  # Is shown a fragment's `obs` and `outputs`.
    forward: Forward
    horizon: Horizon

    def __init__(self, spec: ActingSpec, model: ActingModel) -> None:
        self.spec = spec
        self.model = model
        self.observations = spec.observations
        self.actions = spec.actions
        self.version = 0
        self.normalizer: Normalizer | None = None
        self.timestep = 0  # Steps sampled by all workers, as far as this one knows.
        self.rng = np.random.default_rng()
        self.parameters: Sequence[np.ndarray] | None = None
        self._own: tuple[np.ndarray, Sequence[np.ndarray]] | None = None
        self._others: Mapping[str, Any] = {}
        self._seen: RunningMoments | None = None

    def assign(self, seed: np.random.SeedSequence, worker_index: int, num_workers: int) -> None:
        """Tell it which worker it serves."""
        self.rng = np.random.default_rng(seed)
        self.model.reseed(int(seed.generate_state(9, np.uint64)[-1] >> np.uint64(1)))

    def load(self, snapshot: Snapshot) -> None:
        self.use(snapshot.weights)
        self.version, self.normalizer = snapshot.version, snapshot.normalizer
        self.horizon = snapshot.horizon

    def use(self, weights: Weights) -> None:
        """Act by a copy of `weights`; or by themselves, if they are only lent."""
        parameters: Any = weights.parameters
        if isinstance(parameters, np.ndarray):
            if self._own is None:
                flat = np.empty_like(parameters)
                self._own = flat, as_views(flat, self.spec.layout)
            self._own[0][:] = parameters
            parameters = self._own[1]
        if parameters is not self.parameters:
            self.parameters, self.forward = parameters, self.model.bind(parameters)
        self._others = weights.others
        self.model.receive(weights.others)

    @property
    def weights(self) -> Weights:
        """A copy of those that it acts by."""
        flat = np.concatenate([np.zeros(0, np.float32), *(self.parameters or ())], axis=None)
        return Weights(flat, self._others)

    def initial_state(self, rows: int) -> np.ndarray | None:
        shape = self.spec.state_shape
        return None if shape is None else self.model.initial_state(rows, shape)

    def act(
        self, obs: np.ndarray, state: np.ndarray | None, explore: bool, keys: Keys
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """Stored actions for stored observations, what `annotate` will need, and the next state.

        `keys` tell the rows' episodes apart, until `end_episode` is called with one.
        """
        raise NotImplementedError

    def end_episode(self, key: Hashable) -> None:
        """The episode that `key` stood for is over."""

    def annotate(self, columns: dict[str, np.ndarray], outputs: np.ndarray | None) -> None:
        """Add columns to a finished fragment. `outputs` is what `act` gave, row for row."""

    def features(self, obs: np.ndarray) -> np.ndarray:
        features = self.observations.features(obs)
        return features if self.normalizer is None else self.normalizer(features)

    def legal_actions(self, obs: np.ndarray) -> np.ndarray | None:
        """The action mask of each row, if observations have one."""
        mask = self.observations.mask_slice
        return None if mask is None else obs[:, mask] > 0

    def observe(self, obs: np.ndarray) -> None:
        """Count observations towards the filter, if there is one."""
        if self.spec.filters_observations:
            self._seen = self._seen or RunningMoments(self.observations.feature_shape)
            self._seen.push(self.observations.features(obs))

    def take_observed(self) -> RunningMoments | None:
        seen, self._seen = self._seen, None
        return seen

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no weights until it is given some, as views cannot be copied."""
        return {k: v for k, v in vars(self).items() if k != "forward"} | _WITHOUT_WEIGHTS

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state, "model": self.model.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.model.load_state_dict(state.get("model", {}))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = np.asfortranarray(logits)  # Numpy is slow to reduce many short rows.
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
