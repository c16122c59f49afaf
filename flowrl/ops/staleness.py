"""Bounding how old the weights may be that a batch was sampled with."""

from typing import TYPE_CHECKING, Any

from flowrl.data.batch import Batch, SampleBatch
from flowrl.errors import DataError, require_count
from flowrl.ops.base import WeightsOperator

if TYPE_CHECKING:
    from flowrl.workers.policy_holder import PolicyHolder


class DropStale(WeightsOperator):
    """An operator that bounds the policy lag. Apply it with `filter`.

    It takes batches that have `weights_version`, and lets through those that are fresh enough. It
    counts the rest in `num_batches_dropped_stale` and `num_steps_dropped_stale`, and sends the
    workers the current weights.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        max_lag: The most times that a policy may have trained since any of its rows was sampled.
    """

    applied_with = "filter"

    def __init__(self, workers: "PolicyHolder", max_lag: int) -> None:
        super().__init__(workers)
        self.max_lag = require_count("max_lag", max_lag, minimum=0)
        self._sent: dict[str, int] = {}

    def __call__(self, batch: Batch) -> bool:
        parts = self.trainable_parts(batch)
        versions = {name: self.workers.get_policy(name).num_updates for name in parts}
        is_stale = any(versions[name] - _oldest(parts[name]) > self.max_lag for name in parts)
        self.metrics.counters["num_batches_dropped_stale"] += is_stale
        self.metrics.counters["num_steps_dropped_stale"] += is_stale * batch.count
        if is_stale and versions != self._sent:
            # Or, where only training sends the weights, no fresh batch might ever come.
            self._sent = versions
            self.workers.sync_weights(versions)
        return not is_stale

    def state_dict(self) -> dict[str, Any]:
        return {"sent": self._sent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sent = dict(state["sent"])


def _oldest(rows: SampleBatch) -> int:
    if SampleBatch.WEIGHTS_VERSION not in rows:
        raise DataError(
            f"DropStale needs the column {SampleBatch.WEIGHTS_VERSION!r}, which the policy "
            f"gradients add, and any model with an act() of its own. This batch has {list(rows)}."
        )
    return int(rows[SampleBatch.WEIGHTS_VERSION].min())
