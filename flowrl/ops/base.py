"""What the operators have in common."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from flowrl.data.batch import (
    DEFAULT_POLICY_ID,
    Batch,
    SampleBatch,
    by_policy,
    map_policies,
    require_batch,
)
from flowrl.errors import DataError, PlanArgumentError, did_you_mean
from flowrl.flow.operator import Operator
from flowrl.flow.resource import Resource, Use
from flowrl.flow.shards import ShardGroup

if TYPE_CHECKING:
    from flowrl.workers.policy_holder import PolicyHolder
    from flowrl.workers.worker_set import WorkerSet


class WorkersOperator(Operator):
    """An operator that needs the policies.

    As a step of `ParallelRollouts(mode="raw")`, a copy of it runs on each worker, and there
    `self.workers` is that worker.
    """

    applied_with: ClassVar[str | None] = "for_each"

    def __init__(self, workers: "PolicyHolder", policies: Iterable[str] | None = None) -> None:
        name = type(self).__name__
        self._workers: PolicyHolder | None = require_policies(workers, name)
        self.policies = None if policies is None else require_names(policies, f"{name}'s policies")
        for policy_id in self.policies or ():
            if policy_id not in workers.policies:
                raise PlanArgumentError(
                    f"{name} was given the policy {policy_id!r}, but the policies are "
                    f"{list(workers.policies)}.{did_you_mean(policy_id, workers.policies)}"
                )

    @property
    def workers(self) -> Any:
        return self._workers or self.metrics.host

    def policy_ids(self) -> list[str]:
        """Its `policies` that still exist; by default, the workers' `policies_to_train`."""
        if self.policies is None:
            return self.workers.policies_to_train
        known = self._workers.policies if self._workers else self.workers.behaviors
        return [name for name in self.policies if name in known]

    def trainable_parts(self, batch: Batch) -> dict[str, SampleBatch]:
        """The rows of each of its policies that has any in `batch`."""
        batch, policy_ids = require_batch(batch), self.policy_ids()
        if isinstance(batch, SampleBatch) and DEFAULT_POLICY_ID not in policy_ids:
            if len(policy_ids) > 1:
                raise DataError(
                    f"A SampleBatch does not say which of the policies {policy_ids} it is for. "
                    "Name one with policies=[...], or pass a MultiAgentBatch."
                )
            parts = dict.fromkeys(policy_ids, batch)
        else:
            parts = by_policy(batch)
        return {name: parts[name] for name in policy_ids if name in parts and parts[name].count}

    def uses(self) -> Iterable[Use]:
        return [Use(self._workers, "uses")] if self._workers else []

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_workers": None}
        state.pop("metrics", None)
        return state


class PerPolicyOperator(WorkersOperator):
    """Changes the rows of each policy that is being trained, and passes the others by."""

    def __call__(self, batch: Batch) -> Batch:
        batch = require_batch(batch)
        parts = self.trainable_parts(batch)
        if isinstance(batch, SampleBatch) and parts:
            changed = self._change(*parts.popitem())
            changed.source = batch.source
            return changed
        return map_policies(
            batch, lambda name, rows: self._change(name, rows) if name in parts else rows
        )

    def _change(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        raise NotImplementedError


class WeightsOperator(WorkersOperator):
    """An operator that changes the weights that the workers act with."""

    driver_only = True

    def uses(self) -> Iterable[Use]:
        return [Use(self.workers, "writes", "weights")]


def require_policies(workers: Any, taker: str) -> "PolicyHolder":
    if not (isinstance(workers, Resource) and hasattr(workers, "policies")):
        raise PlanArgumentError(f"{taker} takes a WorkerSet or a Learner, not {workers!r:.100}.")
    return workers  # type: ignore[return-value]


def require_workers(workers: Any, taker: str) -> "WorkerSet":
    if not (isinstance(workers, ShardGroup) and hasattr(workers, "policies")):
        raise PlanArgumentError(f"{taker} takes a WorkerSet, not {workers!r:.100}.")
    return workers  # type: ignore[return-value]


def require_names(names: Any, argument: str) -> list[str]:
    if isinstance(names, str):
        raise PlanArgumentError(f"{argument} must be a list: write [{names!r}].")
    if not (listed := list(names) if isinstance(names, Iterable) else []):
        raise PlanArgumentError(f"{argument} must be a list of at least one name, not {names!r}.")
    return listed
