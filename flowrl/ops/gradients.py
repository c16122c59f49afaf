"""Training in two halves: computing gradients, here or on the workers, and applying them."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from flowrl.checkpoint.storable import storable
from flowrl.data.batch import Batch, require_batch
from flowrl.errors import DataError, require_count
from flowrl.flow.gather import GatherAsync
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.operator import Operator
from flowrl.flow.shards import RemoteStep
from flowrl.flow.signals import Signal
from flowrl.ops.base import WeightsOperator, WorkersOperator, require_workers
from flowrl.ops.batches import ConcatBatches
from flowrl.ops.train import Infos, record_training
from flowrl.runtime.interrupts import uninterrupted
from flowrl.workers.counters import STEPS_SAMPLED_COUNTER, count_sampled

if TYPE_CHECKING:
    from flowrl.workers.policy_holder import PolicyHolder
    from flowrl.workers.worker_set import WorkerSet


@storable("Gradients")
class Gradients(dict[str, Any]):
    """A flat gradient for each policy id, and what is known of where they came from."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.stats: dict[str, dict[str, float]] = {}
        self.rows: dict[str, int] = {}
        self.worker_index = 0

    def to_state(self) -> dict[str, Any]:
        return {"gradients": dict(self), **vars(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        gradients = cls(state["gradients"])
        gradients.stats, gradients.rows = state["stats"], state["rows"]
        gradients.worker_index = state["worker_index"]
        return gradients


class ComputeGradients(WorkersOperator):
    """An operator that computes gradients, and changes no weights. Apply it with `for_each`.

    It takes a batch, and gives `(gradients, count)`: a flat gradient for each policy id, and the
    batch's env steps. It can run on the workers. Its time goes to the timer `compute_grads`.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
    """

    def __call__(self, batch: Batch) -> tuple[Gradients, int]:
        batch, gradients = require_batch(batch), Gradients()
        gradients.worker_index = getattr(self.workers, "worker_index", 0)
        with self.metrics.timers["compute_grads"]:
            for policy_id, rows in self.trainable_parts(batch).items():
                policy = self.workers.get_policy(policy_id)
                gradients[policy_id], info = policy.compute_gradients(rows)
                gradients.stats[policy_id] = info["learner_stats"]
                gradients.rows[policy_id] = rows.count
        return gradients, batch.count


def AsyncGradients(workers: "WorkerSet", min_batch_size: int = 1) -> LocalIterator[Any]:
    """A stream of `(gradients, count)`, as the workers compute them.

    Each worker computes them from its own samples, with its own weights.

    Args:
        workers: The `WorkerSet` that samples.
        min_batch_size: The fewest env steps behind each gradient.
    """
    require_workers(workers, "AsyncGradients")
    steps: list[RemoteStep] = [("for_each", (ComputeGradients(workers),))]
    if require_count("min_batch_size", min_batch_size) > 1:
        steps.insert(0, ("combine", (ConcatBatches(min_batch_size),)))
    return LocalIterator(_AsyncGradients(workers, steps, num_async=1))


class _AsyncGradients(GatherAsync):
    title = "AsyncGradients"

    def pull(self) -> Any:
        item = super().pull()
        if type(item) is not Signal:
            gradients, count = item
            count_sampled(self.metrics, count, sum(gradients.rows.values()))
        return item

    def settings(self) -> dict[str, Any]:
        return {}


class AverageGradients(Operator):
    """An operator that averages gradients. Apply it with `for_each`, after `batch(n)`.

    It takes a list of `(gradients, count)`, and gives their count-weighted mean and total count.
    """

    applied_with = "for_each"

    def __call__(self, items: Sequence[tuple[Any, int]]) -> tuple[Any, int]:
        if not (isinstance(items, list | tuple) and items and all(map(_is_counted, items))):
            raise DataError(
                f"AverageGradients takes a list of (gradients, count), not {items!r:.100}. "
                "Put batch(n) before it."
            )
        parts, counts = zip(*items, strict=True)
        if all(isinstance(part, Gradients) for part in parts):
            return _mean_by_policy(parts), sum(counts)
        if not sum(counts):
            raise DataError("AverageGradients cannot average gradients whose counts are all 0.")
        return _mean(parts, counts), sum(counts)


class ApplyGradients(WeightsOperator):
    """An operator that takes an optimizer step by given gradients. Apply it with `for_each`.

    It takes `(gradients, count)`, sends out the new weights, and gives `(count, info)`, with `info`
    as from `TrainOneStep`. Its time goes to the timer `apply_grads`.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
        update_all: Whether all workers get the weights, or only the one that sent the gradients.
    """

    def __init__(
        self,
        workers: "PolicyHolder",
        policies: Sequence[str] | None = None,
        update_all: bool = True,
    ) -> None:
        super().__init__(workers, policies)
        workers.expect("training", self.policies)
        self.update_all = update_all

    def __call__(self, item: tuple[Mapping[str, Any], int]) -> tuple[int, Infos]:
        if not (_is_counted(item) and isinstance(item[0], Mapping)):
            raise DataError(
                f"ApplyGradients takes (gradients by policy id, count), not {item!r:.100}."
            )
        given, count = item
        gradients = given if isinstance(given, Gradients) else Gradients(given)
        with uninterrupted(), self.metrics.timers["apply_grads"]:
            policy_ids = [name for name in self.policy_ids() if name in gradients]
            infos = {name: self._apply(name, gradients, count) for name in policy_ids}
            agent_steps = sum(gradients.rows.values()) or count
            record_training(self.metrics, self.branch, infos, count, agent_steps)
            self.workers.sync_weights(infos, to=self._recipients(gradients))
        return count, infos

    def _apply(self, policy_id: str, gradients: Gradients, count: int) -> dict[str, Any]:
        policy = self.workers.policies[policy_id]
        sampled = self.metrics.counters.get(STEPS_SAMPLED_COUNTER, 0)
        self.workers.before_training(policy_id, None, sampled)
        info = {"learner_stats": dict(gradients.stats.get(policy_id, {}))}
        rows = gradients.rows.get(policy_id, count)
        return policy.apply_gradients(gradients[policy_id], info, rows)

    def _recipients(self, gradients: Gradients) -> list[Any] | None:
        """None is every worker, which it also is for gradients that no remote worker sent."""
        if self.update_all or not self.workers.samples:
            return None
        remotes = self.workers.remote_workers()
        return [w for w in remotes if w.worker_index == gradients.worker_index] or None


def _is_counted(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[1], Real)


def _mean_by_policy(parts: Sequence[Gradients]) -> Gradients:
    """Each policy's gradients count for as many rows as that policy had."""
    mean = Gradients()
    for policy_id in dict.fromkeys(name for part in parts for name in part):
        own = [part for part in parts if policy_id in part]
        rows = [part.rows[policy_id] for part in own]
        mean[policy_id] = _mean([part[policy_id] for part in own], rows)
        mean.stats[policy_id] = _mean([part.stats[policy_id] for part in own], rows)
        mean.rows[policy_id] = sum(rows)
    return mean


def _mean(values: Sequence[Any], weights: Sequence[int]) -> Any:
    """The weighted mean of numbers or arrays, or of like dicts or lists of them."""
    first = values[0]
    if isinstance(first, Mapping):
        return {key: _mean([value[key] for value in values], weights) for key in first}
    if isinstance(first, list | tuple):
        return [_mean(column, weights) for column in zip(*values, strict=True)]
    total = sum(weights)
    return sum(value * (weight / total) for value, weight in zip(values, weights, strict=True))
