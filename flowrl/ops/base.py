"""What the training operators have in common."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, MultiAgentBatch, SampleBatch, by_policy
from flowrl.errors import DataError, PlanArgumentError
from flowrl.flow.operator import Operator
from flowrl.flow.resource import Use
from flowrl.flow.shards import ShardGroup

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet


class WorkersOperator(Operator):
    """An operator that needs the policies. As a step of `ParallelRollouts(mode="raw")` it runs on
    each worker, and there `self.workers` is that worker.
    """

    applied_with = "for_each"

    def __init__(self, workers: "WorkerSet", policies: Iterable[str] | None = None) -> None:
        self._workers: Any = require_workers(workers, type(self).__name__)
        self.policies = None if policies is None else workers.team.known(policies, "policies")

    @property
    def workers(self) -> Any:
        return self._workers or self.metrics.host

    def policy_ids(self) -> list[str]:
        """Its `policies` that still exist; by default, the workers' `policies_to_train`."""
        if self.policies is None:
            return self.workers.policies_to_train
        return [name for name in self.policies if name in self.workers.roster.behaviors]

    def trainable_parts(self, batch: Batch) -> dict[str, SampleBatch]:
        return trainable_parts(batch, self.policy_ids())

    def uses(self) -> Iterable[Use]:
        return [Use(self._workers, "uses")] if self._workers else []

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        state.pop("metrics", None)
        return state | {"_workers": None}


def trainable_parts(batch: Batch, policy_ids: list[str]) -> dict[str, SampleBatch]:
    if isinstance(require_batch(batch), SampleBatch) and len(policy_ids) == 1:
        return {policy_ids[0]: batch} if batch.count else {}  # type: ignore[dict-item]
    if isinstance(batch, SampleBatch) and policy_ids and DEFAULT_POLICY_ID not in policy_ids:
        raise DataError(f"A SampleBatch does not say which of the policies {policy_ids} it is for.")
    parts = by_policy(batch)
    return {name: parts[name] for name in policy_ids if name in parts and parts[name].count}


def require_batch(item: Any) -> Batch:
    if not isinstance(item, SampleBatch | MultiAgentBatch):
        hint = " TrainOneStep gives (batch, info)." if isinstance(item, tuple) else ""
        raise DataError(f"Expected a batch, but got {item!r:.100}.{hint}")
    return item


def require_workers(workers: Any, taker: str) -> "WorkerSet":
    if not (isinstance(workers, ShardGroup) and hasattr(workers, "team")):
        raise PlanArgumentError(f"{taker} takes a WorkerSet first, not {workers!r:.100}.")
    return workers  # type: ignore[return-value]
