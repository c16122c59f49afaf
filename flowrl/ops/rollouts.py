"""The sources that sample."""

import warnings
from typing import TYPE_CHECKING, Any, Literal, overload

from flowrl.data.batch import Batch, concat_batches
from flowrl.errors import FlowWarning, PlanArgumentError, did_you_mean
from flowrl.flow.gather import GatherAsync, GatherRounds
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.parallel import ParallelIterator
from flowrl.flow.signals import Signal
from flowrl.ops.base import require_workers

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet

_MODES = ("bulk_sync", "async", "raw")


@overload
def ParallelRollouts(
    workers: "WorkerSet", *, mode: Literal["bulk_sync", "async"] = ..., num_async: int = ...
) -> LocalIterator[Batch]: ...
@overload
def ParallelRollouts(workers: "WorkerSet", *, mode: Literal["raw"]) -> ParallelIterator[Batch]: ...
def ParallelRollouts(workers: "WorkerSet", *, mode: str = "bulk_sync", num_async: int = 1) -> Any:
    """A stream of the experience that the workers sample.

    With no remote workers, the local one samples. Steps are counted as they are delivered, in
    `num_steps_sampled` and `num_agent_steps_sampled`.

    Args:
        workers: The `WorkerSet` that samples.
        mode: `"bulk_sync"` gives one batch joined from all workers, sampled with the newest
            weights. `"async"` gives each worker's fragments as they come. `"raw"` gives a
            `ParallelIterator` of fragments, whose steps run on the workers.
        num_async: In `"async"` mode, the requests in flight to each worker.
    """
    require_workers(workers, "ParallelRollouts")
    if mode not in _MODES:
        raise PlanArgumentError(
            f"mode must be one of {_MODES}, not {mode!r}.{did_you_mean(mode, _MODES)}"
        )
    if mode == "async":
        return LocalIterator(_AsyncRollouts(workers, (), num_async))
    if num_async != 1:
        message = f"num_async={num_async!r} has no effect, as it needs mode='async'."
        warnings.warn(message, FlowWarning, stacklevel=2)
    return ParallelIterator(workers) if mode == "raw" else LocalIterator(_SyncRollouts(workers, ()))


def synchronous_parallel_sample(workers: "WorkerSet", concat: bool = True) -> Any:
    """Sample one fragment from each worker: `ParallelRollouts` for a plain loop.

    Args:
        workers: The `WorkerSet` that samples.
        concat: Whether to return one joined batch, or the list of fragments.
    """
    shards = require_workers(workers, "synchronous_parallel_sample").open_shards()
    calls = [shard.submit(_sample) for shard in shards]
    fragments = [call.result() for call in calls]
    return concat_batches(fragments) if concat else fragments


class _SyncRollouts(GatherRounds):
    title = "ParallelRollouts"

    def pull(self) -> Any:
        fragments = super().pull()
        return fragments if type(fragments) is Signal else concat_batches(fragments)

    def settings(self) -> dict[str, Any]:
        return {"mode": "bulk_sync"}


class _AsyncRollouts(GatherAsync):
    title = "ParallelRollouts"

    def settings(self) -> dict[str, Any]:
        return {"mode": "async"} | super().settings()


def _sample(worker: Any) -> Batch:
    return worker.sample()
