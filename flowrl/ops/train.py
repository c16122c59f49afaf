"""Operators that change weights."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from flowrl.data.batch import Batch, require_batch
from flowrl.errors import DataError, FlowWarning, PlanArgumentError, require_count
from flowrl.flow.metrics import Metrics
from flowrl.ops.base import WeightsOperator, WorkersOperator, require_names
from flowrl.policies.learner_processes import LearnerProcesses
from flowrl.runtime.interrupts import uninterrupted
from flowrl.workers.counters import (
    AGENT_STEPS_TRAINED_COUNTER,
    STEPS_SAMPLED_COUNTER,
    STEPS_TRAINED_COUNTER,
)

if TYPE_CHECKING:
    from flowrl.policies.policy import Policy
    from flowrl.workers.policy_holder import PolicyHolder

Infos = dict[str, dict[str, Any]]  # By policy id.


class TrainOneStep(WeightsOperator):
    """An operator that trains on a batch. Apply it with `for_each`.

    It takes a batch, trains, sends the workers the new weights, and gives `(batch, info)`.
    Statistics are in `info[policy_id]["learner_stats"]`. However many epochs it makes, a batch
    counts once in `num_steps_trained` and `num_agent_steps_trained`. Its time goes to the timer
    `learn`.

    For workers with `num_learners` above 1 it is a `MultiGPUTrainOneStep`, so no plan need change.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
        num_sgd_iter: The epochs over each batch.
        sgd_minibatch_size: The most rows in a shuffled minibatch; 0 is the whole batch.
        updates: The names of the policies' updates to run; by default, all.
    """

    def __new__(cls, workers: Any = None, *args: Any, **kwargs: Any) -> "TrainOneStep":
        several = getattr(getattr(workers, "config", None), "num_learners", 1) > 1
        return super().__new__(MultiGPUTrainOneStep if several and cls is TrainOneStep else cls)

    def __init__(
        self,
        workers: "PolicyHolder",
        policies: Sequence[str] | None = None,
        num_sgd_iter: int = 1,
        sgd_minibatch_size: int = 0,
        *,
        updates: Sequence[str] | None = None,
    ) -> None:
        super().__init__(workers, policies)
        workers.expect("training", self.policies)
        self.updates = None if updates is None else require_names(updates, "updates")
        for policy_id in self.policy_ids() if self.updates else ():
            workers.policies[policy_id].named_updates(self.updates or ())
        self.num_sgd_iter = require_count("num_sgd_iter", num_sgd_iter)
        self.sgd_minibatch_size = require_count("sgd_minibatch_size", sgd_minibatch_size, minimum=0)

    def __call__(self, batch: Batch) -> tuple[Batch, Infos]:
        batch, metrics = require_batch(batch), self.metrics
        with uninterrupted():
            with metrics.timers["learn"]:
                infos = self.learn(batch, metrics.counters.get(STEPS_SAMPLED_COUNTER, 0))
            steps = batch.count, batch.agent_steps()
            record_training(metrics, self.branch, infos, *steps, in_part=bool(self.updates))
            self.workers.sync_weights(infos)
        return batch, infos

    def learn(self, batch: Batch, steps_sampled: int = 0) -> Infos:
        """The training alone: nothing is counted, and no worker is told."""
        infos = {}
        for policy_id, rows in self.trainable_parts(batch).items():
            if policy := self.workers.policies.get(policy_id):  # Another thread may remove it.
                self.workers.before_training(policy_id, rows, steps_sampled)
                sizes = self.num_sgd_iter, self.sgd_minibatch_size
                only = {"updates": self.updates} if self.updates else {}
                infos[policy_id] = policy.learn_on_batch(rows, *sizes, **only)
        return infos


def train_one_step(
    workers: "PolicyHolder", batch: Batch, num_sgd_iter: int = 1, sgd_minibatch_size: int = 0
) -> Infos:
    """Train on one batch: `TrainOneStep` for a plain loop.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        batch: The batch to train on.
        num_sgd_iter: The epochs over the batch.
        sgd_minibatch_size: The most rows in a shuffled minibatch; 0 is the whole batch.

    Returns:
        A dict by policy id, with each policy's statistics under `"learner_stats"`.
    """
    return TrainOneStep(workers, None, num_sgd_iter, sgd_minibatch_size)(batch)[1]


class MultiGPUTrainOneStep(TrainOneStep):
    """`TrainOneStep` with data-parallel learner processes. Apply it with `for_each`.

    It takes a batch, and gives `(batch, info)`. Every minibatch is split among the learners, which
    have one GPU each or are all on CPUs. The update is the one that a single learner would make,
    and is counted as such. The learners start on first use, and end with `workers.stop()`.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
        num_sgd_iter: The epochs over each batch.
        sgd_minibatch_size: The most rows in a minibatch, before it is split; 0 is the whole batch.
        num_learners: The number of learners; by default, the workers' setting of that name.
        updates: The names of the policies' updates to run; by default, all.
    """

    def __init__(
        self,
        workers: "PolicyHolder",
        policies: Sequence[str] | None = None,
        num_sgd_iter: int = 1,
        sgd_minibatch_size: int = 0,
        *,
        num_learners: int | None = None,
        updates: Sequence[str] | None = None,
    ) -> None:
        super().__init__(workers, policies, num_sgd_iter, sgd_minibatch_size, updates=updates)
        wanted = workers.config.num_learners if num_learners is None else num_learners
        self.num_learners = require_count("num_learners", wanted)
        if self.num_learners > 1 and workers.learners is None:
            workers.learners = LearnerProcesses(
                self.num_learners, next(iter(workers.policies.values()))
            )
            workers.on_stop(workers.learners.close)
        if workers.learners is not None and workers.learners.count != self.num_learners:
            raise PlanArgumentError(
                f"These workers already train with {workers.learners.count} learners, "
                f"not {self.num_learners}."
            )

    def learn(self, batch: Batch, steps_sampled: int = 0) -> Infos:
        if self.num_learners > 1:
            self.workers.learners.follow(self.workers.policy_map, self.policy_ids())
        return super().learn(batch, steps_sampled)


def multi_gpu_train_one_step(
    workers: "PolicyHolder",
    batch: Batch,
    num_sgd_iter: int = 1,
    sgd_minibatch_size: int = 0,
    *,
    num_learners: int | None = None,
) -> Infos:
    """Train on one batch with several learners: `MultiGPUTrainOneStep` for a plain loop.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        batch: The batch to train on.
        num_sgd_iter: The epochs over the batch.
        sgd_minibatch_size: The most rows in a minibatch, before it is split; 0 is the whole batch.
        num_learners: The number of learners; by default, the workers' setting of that name.

    Returns:
        A dict by policy id, with each policy's statistics under `"learner_stats"`.
    """
    sizes = (num_sgd_iter, sgd_minibatch_size)
    return MultiGPUTrainOneStep(workers, None, *sizes, num_learners=num_learners)(batch)[1]


class UpdateTargetNetwork(WorkersOperator):
    """An operator that updates target networks every so many steps. Apply it with `for_each`.

    It takes any item, and passes it on. It keeps the counters `num_target_updates` and
    `last_target_update_ts`.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        target_update_freq: The steps between two updates; 0 updates after every item.
        by_steps_trained: Whether those are steps trained on, rather than sampled. With a `Learner`
            they always are.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
        per_policy: Whether each policy counts the rows that it has trained on itself. The items
            must then be training's `(batch, info)`.
    """

    driver_only = True

    def __init__(
        self,
        workers: "PolicyHolder",
        target_update_freq: int,
        by_steps_trained: bool = False,
        policies: Sequence[str] | None = None,
        *,
        per_policy: bool = False,
    ) -> None:
        super().__init__(workers, policies)
        if not any(policy.has_target for policy in workers.policies.values()):
            raise PlanArgumentError("UpdateTargetNetwork needs a policy with a target network.")
        self.target_update_freq = require_count("target_update_freq", target_update_freq, minimum=0)
        self.by_steps_trained = by_steps_trained
        self.per_policy = per_policy
        workers.expect("target updates", self.policies)
        trained = by_steps_trained or per_policy or not workers.samples
        self._counter = STEPS_TRAINED_COUNTER if trained else STEPS_SAMPLED_COUNTER
        self._last_update = 0
        self._warned = False

    def __call__(self, item: Any) -> Any:
        counters = self.metrics.counters
        counters.setdefault("num_target_updates", 0)
        counters.setdefault("last_target_update_ts", 0)
        now = counters[self._counter]
        if self.per_policy:
            self._count_rows(item)
        if self.per_policy or now - self._last_update >= self.target_update_freq:
            self._refresh(now)
        elif not now and counters.get(STEPS_TRAINED_COUNTER, 0) > self.target_update_freq:
            self._warn_of_no_sampling()
        return item

    def _count_rows(self, item: Any) -> None:
        """Not the policy's `steps_trained`, in which a learner thread runs ahead of the plan."""
        if not (isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], dict)):
            raise DataError("With per_policy, UpdateTargetNetwork takes training's (batch, info).")
        batch, infos = item
        for policy_id, rows in self.trainable_parts(batch).items():
            if policy_id in infos:
                self.workers.policies[policy_id].steps_since_target_update += rows.count

    def _refresh(self, now: int) -> None:
        policies = (self.workers.policies[policy_id] for policy_id in self.policy_ids())
        if due := [policy for policy in policies if self._is_due(policy)]:
            with uninterrupted():
                for policy in due:
                    policy.update_target()
                self.metrics.counters["num_target_updates"] += 1
                self.metrics.counters["last_target_update_ts"] = self._last_update = now

    def _is_due(self, policy: "Policy") -> bool:
        if not (policy.has_target and self.per_policy):
            return policy.has_target
        return policy.steps_since_target_update >= max(self.target_update_freq, 1)

    def _warn_of_no_sampling(self) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                "UpdateTargetNetwork counts steps sampled, but this plan has trained without "
                "sampling any, so its target networks stand still. Pass by_steps_trained=True.",
                FlowWarning,
                stacklevel=2,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"last_update": self._last_update}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._last_update = state["last_update"]


class BroadcastWeights(WeightsOperator):
    """An operator that sends all workers the current weights. Apply it with `for_each`.

    It takes any item, and passes it on. It keeps the counter `num_weight_broadcasts`.

    Args:
        workers: The `WorkerSet` to send them to.
        interval: The items between two broadcasts.
    """

    def __init__(self, workers: "PolicyHolder", interval: int = 1) -> None:
        super().__init__(workers)
        self.interval = require_count("interval", interval)
        self._seen = 0

    def __call__(self, item: Any) -> Any:
        self._seen = (self._seen + 1) % self.interval
        if not self._seen:
            self.workers.sync_weights(self.policy_ids())
            self.metrics.counters["num_weight_broadcasts"] += 1
        return item

    def state_dict(self) -> dict[str, Any]:
        return {"seen": self._seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._seen = state["seen"]


class RefreshWorkerWeights(WeightsOperator):
    """An operator that sends each worker the weights when it is due. Apply it with `for_each`.

    It takes `(worker, batch)` from `zip_with_source_actor()`, and gives the batch. It keeps the
    counter `num_weight_syncs`.

    Args:
        workers: The `WorkerSet` that samples.
        max_steps: The env steps that a worker delivers before it is sent the weights again.
    """

    def __init__(self, workers: "PolicyHolder", max_steps: int) -> None:
        super().__init__(workers)
        self.max_steps = require_count("max_steps", max_steps)
        self._steps: dict[int, int] = {}

    def __call__(self, item: tuple[Any, Batch]) -> Batch:
        if not (isinstance(item, tuple) and hasattr(item[0], "worker_index")):
            raise DataError(
                "RefreshWorkerWeights takes (worker, batch): put zip_with_source_actor() before it."
            )
        worker, batch = item
        steps = self._steps.pop(worker.worker_index, 0) + batch.count
        if steps < self.max_steps:
            self._steps[worker.worker_index] = steps
        else:
            self.workers.sync_weights(self.policy_ids(), to=[worker])
            self.metrics.counters["num_weight_syncs"] += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = dict(state["steps"])


def record_training(
    metrics: Metrics,
    branch: str | None,
    infos: Infos,
    env_steps: int,
    agent_steps: int,
    in_part: bool = False,
) -> None:
    """Count one trained batch, and keep its statistics for the next result.

    With `in_part`, other operators run the other updates, whose statistics stay.
    """
    metrics.counters[STEPS_TRAINED_COUNTER] += env_steps
    metrics.counters[AGENT_STEPS_TRAINED_COUNTER] += agent_steps
    stats = {policy_id: info["learner_stats"] for policy_id, info in infos.items()}
    learner = metrics.info.setdefault("learner", {})
    learner.update({k: learner.get(k, {}) | own for k, own in stats.items()} if in_part else stats)
    if branch is not None:
        branches = metrics.info.setdefault("branches", {})
        own = branches.setdefault(branch, {STEPS_TRAINED_COUNTER: 0, "learner": {}})
        own[STEPS_TRAINED_COUNTER] += env_steps
        own["learner"].update(stats)
