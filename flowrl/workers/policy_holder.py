"""What the training operators need of a `WorkerSet` or a `Learner`."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal, Self

from flowrl.acting.behavior import Horizon
from flowrl.data.batch import DEFAULT_POLICY_ID, SampleBatch, known_policy_id
from flowrl.data.weights import PolicyWeights
from flowrl.errors import FlowWarning
from flowrl.flow.resource import Resource
from flowrl.foreign_names import AttributeHints
from flowrl.learning.threads import ThreadLimit
from flowrl.learning.update import path_note
from flowrl.maths.moments import RunningMoments
from flowrl.policies.policy import Policy
from flowrl.policies.policy_map import PolicyMap
from flowrl.workers.config import WorkerConfig
from flowrl.workers.statistics import SamplingStatistics

Expected = Literal["training", "target updates", "learner thread"]


class PolicyHolder(Resource, AttributeHints):
    """The policies that learn, by id."""

    kind = "workers"
    samples: ClassVar[bool]
    config: WorkerConfig
    seed: int
    learners: Any = None  # The processes that `MultiGPUTrainOneStep` shares updates with.
    _unsaved: str | None = None

    def __init__(self, seed: int, mapping: Callable[..., str] | None = None) -> None:
        self.seed = seed
        self.policy_map = PolicyMap(seed, mapping)
        self.sampling = SamplingStatistics(self.policy_map.observe)
        self._targets_kept: set[str | None] = set()  # None stands for all that are trained.
        self._trained: set[str] = set()
        self._fitted: set[str] = set()  # Those whose filter has seen all the data.
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(ThreadLimit(1).release)  # So that a seed's first weights repeat.
        weakref.finalize(self, self._cleanup.close)

    @property
    def policies(self) -> dict[str, Policy]:
        """The policies in the driver, by id."""
        return self.policy_map.policies

    @property
    def policies_to_train(self) -> list[str]:
        """The ids of the policies that the training operators update by default."""
        return self.policy_map.to_train

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Policy:
        """The policy that learns, in the driver.

        Args:
            policy_id: Its id, which may be left out if there is only one.
        """
        return self.policies[known_policy_id(policy_id, self.policies, "There is")]

    def get_weights(self) -> dict[str, PolicyWeights]:
        """A copy of the weights, as `{policy_id: {name: array}}`."""
        return {name: policy.get_weights() for name, policy in self.policies.items()}

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        """Set the weights of policies, with their target networks and filters, on every worker.

        Args:
            weights: What `get_weights` gave, for some of the policies or all.
        """
        for policy_id in self.policy_map.known(weights, "weights"):
            self.policies[policy_id].set_weights(weights[policy_id])

    def horizon(self, policy_id: str) -> Horizon:
        return self.policies[policy_id].horizon

    # For the operators

    def expect(self, what: Expected, policy_ids: Iterable[str] | None = None) -> None:
        """An operator has been made that will do this; by default for all that are trained."""
        if what == "training":
            self.policy_map.also_trained.update(policy_ids or ())
        elif what == "target updates":
            self._targets_kept.update(policy_ids or [None])

    def before_training(self, policy_id: str, batch: SampleBatch | None, steps: int) -> None:
        """Move a policy's schedules to `steps` sampled; where none are, to those it trained on."""
        policy, sampled = self.policies[policy_id], self.sampling.steps_sampled
        policy.set_timestep(steps or sampled or policy.steps_trained)
        learns_filter = not sampled and policy_id not in self._fitted
        if policy.filter and learns_filter and batch is not None and SampleBatch.OBS in batch:
            obs = batch[SampleBatch.OBS]
            rows = obs[batch["alive"]] if policy.needs_joint_batches else obs
            policy.filter.learn(policy.observations.features(rows))
        if policy.has_target and not policy.target_was_updated:
            self._look_after_target(policy_id)

    def fit_filter(self, policy_id: str, moments: RunningMoments) -> None:
        """Give a policy's filter a whole dataset's statistics, unless it has some, and no more."""
        self._fitted.add(policy_id)
        if (found := self.policies[policy_id].filter) and not found.moments.count:
            found.moments.merge(moments)
            found.refresh()

    def _look_after_target(self, policy_id: str) -> None:
        if policy_id in self._trained and not self._targets_kept & {policy_id, None}:
            self._targets_kept.add(policy_id)
            warnings.warn(
                f"The policy {policy_id!r} is being trained, but nothing refreshes its target "
                "network. Put for_each(UpdateTargetNetwork(...)) after the training, or call the "
                "policy's update_target().",
                FlowWarning,
                stacklevel=2,
            )
        self._trained.add(policy_id)

    def sync_weights(self, policies: Iterable[str] | None = None, to: Any = None) -> None:
        """With no workers, there is nobody to tell."""

    def collect_reports(self, timeout_s: float = 0.0) -> None:
        """With no workers, there are none."""

    # As a plan's resource

    def fast_path(self) -> dict[str, dict[str, str | None]]:
        """`Policy.fast_path()` for each policy."""
        return {name: policy.fast_path() for name, policy in self.policies.items()}

    def notes(self) -> list[str]:
        return [
            path_note(f"{policy_id}, {name}", obstacle)
            for policy_id, paths in self.fast_path().items()
            for name, obstacle in paths.items()
            if self.samples or name != "acting"
        ]

    def reseed(self, seed: int) -> None:
        self.policy_map.reseed(seed)

    def unsaved(self) -> str | None:
        return self._unsaved

    # Life cycle

    def stop(self) -> None:
        """End every process. The policies stay usable."""
        self._cleanup.close()

    def on_stop(self, callback: Callable[[], Any]) -> None:
        """Have `callback` run first at `stop`, at the latest at interpreter exit."""
        self._cleanup.callback(callback)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @contextlib.contextmanager
    def _stopped_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> Any:
        name = type(self).__name__
        raise TypeError(f"A {name} stays in the driver, and cannot be sent to a worker.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.describe()})"
