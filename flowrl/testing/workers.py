"""Workers that read their fragments from a script, in the calling thread."""

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from flowrl.acting.behavior import Horizon
from flowrl.data.batch import DEFAULT_POLICY_ID, Batch, MultiAgentBatch, SampleBatch, require_batch
from flowrl.errors import ConfigError, require_count
from flowrl.flow.iterator import LocalIterator
from flowrl.flow.metrics import Metrics
from flowrl.flow.node import Node
from flowrl.flow.shards import ShardGroup
from flowrl.ops.base import require_names
from flowrl.runtime.inline_backend import Finished
from flowrl.testing.batches import make_batch
from flowrl.testing.policy import FakePolicy
from flowrl.workers.counters import count_delivered
from flowrl.workers.episodes import EpisodeStats
from flowrl.workers.statistics import SamplingStatistics

Script = Sequence[Batch] | Callable[["FakeWorker"], Batch]


class _PolicyHolder:
    """How operators reach the policies, on the driver and on a worker alike."""

    policies: dict[str, FakePolicy]

    @property
    def policies_to_train(self) -> list[str]:
        return list(self.policies)

    @property
    def behaviors(self) -> dict[str, FakePolicy]:
        return self.policies

    @property
    def worker_state(self) -> Self:
        return self

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> FakePolicy:
        return self.policies[policy_id]

    def horizon(self, policy_id: str) -> Horizon:
        return self.policies[policy_id].horizon

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class FakeWorker(_PolicyHolder):
    """`versions[policy_id]` is how many updates are behind the weights that it was last sent."""

    def __init__(
        self,
        worker_index: int,
        script: Script,
        policies: dict[str, FakePolicy],
        sampling: SamplingStatistics,
    ) -> None:
        self.worker_index = worker_index
        self.policies = policies
        self.versions = dict.fromkeys(policies, 0)
        self.num_fragments = 0
        self.streams: dict[int, Node] = {}
        self._script = script
        self._sampling = sampling
        self._open_rewards: list[float] = []

    def sample(self) -> Batch:
        script = self._script
        if callable(script):
            fragment = require_batch(script(self))
        else:
            fragment = copy.deepcopy(script[self.num_fragments % len(script)])
        self.num_fragments += 1
        self._sampling.steps_sampled += fragment.count
        if isinstance(fragment, SampleBatch):
            self._record_episodes(fragment)
        return fragment

    def _record_episodes(self, rows: SampleBatch) -> None:
        blank = np.zeros(rows.count)
        names = (SampleBatch.REWARDS, SampleBatch.TERMINATEDS, SampleBatch.TRUNCATEDS)
        for reward, *ends in zip(*(rows.get(name, blank) for name in names), strict=True):
            self._open_rewards.append(float(reward))
            if any(ends):
                rewards, self._open_rewards = self._open_rewards, []
                episode = EpisodeStats(sum(rewards), len(rewards), 0, 0, {}, {})
                self._sampling.add_episodes([episode])

    def items(self) -> LocalIterator[Batch]:
        return LocalIterator(iter(self.sample, None))

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        return Finished(function(self, *args))

    def install(self, key: Hashable, function: Callable[..., Any], *args: Any) -> Any:
        return self.submit(function, *args)

    def uninstall(self, key: Hashable) -> None:
        """Nothing to forget: it is never replaced."""

    def state_dict(self) -> dict[str, Any]:
        return {"versions": self.versions, "at": self.num_fragments, "open": self._open_rewards}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.versions, self.num_fragments = dict(state["versions"]), state["at"]
        self._open_rewards = list(state["open"])

    def __repr__(self) -> str:
        return f"<fake worker {self.worker_index}>"


class FakeWorkers(_PolicyHolder, ShardGroup):
    """A stand-in for a `WorkerSet` that samples scripted fragments, and starts no process.

    The episodes in single-agent fragments reach the results.

    Args:
        fragments: A list of batches that each worker goes round and round, or a function from a
            worker to its next batch. By default, an episode of 10 steps for each policy.
        num_workers: The number of fake remote workers.
        policies: A list of ids, a dict from id to `FakePolicy`, or one `FakePolicy`.

    Attributes:
        syncs: Each `sync_weights` so far, as `(policy ids, worker indexes)`.
    """

    source_name = "sample"
    seed = 0
    config = SimpleNamespace(num_learners=1)
    learners = None
    samples = True

    def __init__(
        self,
        fragments: Script | None = None,
        *,
        num_workers: int = 0,
        policies: FakePolicy | Mapping[str, FakePolicy] | Sequence[str] = (DEFAULT_POLICY_ID,),
    ) -> None:
        self.policies = _by_id(policies)
        self.sampling = SamplingStatistics()
        self.syncs: list[tuple[list[str], list[int]]] = []
        script = [_one_episode(self.policies)] if fragments is None else _checked(fragments)
        indexes = range(1 + require_count("num_workers", num_workers, minimum=0))
        self._workers = [
            FakeWorker(index, script, self.policies, self.sampling) for index in indexes
        ]
        self._cleanup = contextlib.ExitStack()

    def local_worker(self) -> FakeWorker:
        return self._workers[0]

    def remote_workers(self) -> list[FakeWorker]:
        return self._workers[1:]

    def foreach_worker(self, fn: Callable[[FakeWorker], Any]) -> list[Any]:
        return [fn(worker) for worker in self._workers]

    def sync_weights(
        self, policies: Iterable[str] | None = None, to: Sequence[FakeWorker] | None = None
    ) -> None:
        policy_ids = list(self.policies if policies is None else policies)
        recipients = self.open_shards() if to is None else to
        for worker in recipients:
            worker.versions |= {name: self.policies[name].num_updates for name in policy_ids}
        self.syncs.append((policy_ids, [worker.worker_index for worker in recipients]))

    def expect(self, what: str, policy_ids: Iterable[str] | None = None) -> None:
        """Nothing here depends on which operators there are."""

    def before_training(self, policy_id: str, batch: SampleBatch | None, steps: int) -> None:
        policy = self.policies[policy_id]
        policy.set_timestep(steps or self.sampling.steps_sampled or policy.steps_trained)

    def collect_reports(self, timeout_s: float = 0.0) -> None:
        """The statistics are always up to date."""

    def on_stop(self, callback: Callable[[], Any]) -> None:
        self._cleanup.callback(callback)

    def stop(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def open_shards(self) -> Sequence[FakeWorker]:
        return self.remote_workers() or self._workers

    def delivered(self, item: Any, metrics: Metrics) -> None:
        count_delivered(metrics, item)

    def state_dict(self) -> dict[str, Any]:
        return {
            "policies": {name: policy.state_dict() for name, policy in self.policies.items()},
            "workers": [worker.state_dict() for worker in self._workers],
            "ledger": self.sampling.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, policy in self.policies.items():
            policy.load_state_dict(state["policies"][name])
        for worker, saved in zip(self._workers, state["workers"], strict=True):
            worker.load_state_dict(saved)
        self.sampling.load_state_dict(state["ledger"])


def _by_id(
    policies: FakePolicy | Mapping[str, FakePolicy] | Sequence[str],
) -> dict[str, FakePolicy]:
    if isinstance(policies, FakePolicy):
        return {DEFAULT_POLICY_ID: policies}
    if isinstance(policies, Mapping):
        return dict(policies)
    return {name: FakePolicy() for name in require_names(policies, "policies")}


def _one_episode(policy_ids: Iterable[str]) -> Batch:
    parts = {name: make_batch(10, ending="terminated") for name in policy_ids}
    return MultiAgentBatch(parts, 10) if len(parts) > 1 else parts.popitem()[1]


def _checked(fragments: Script) -> Script:
    if callable(fragments):
        return fragments
    if not (isinstance(fragments, list | tuple) and fragments):
        raise ConfigError(
            f"fragments must be a list of batches, or a function of the worker, not {fragments!r}."
        )
    return [require_batch(fragment) for fragment in fragments]
