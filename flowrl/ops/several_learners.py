"""Data-parallel training: each update is shared among several learner processes."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from flowrl.data.batch import Batch
from flowrl.errors import PlanArgumentError, require_count
from flowrl.ops.base import require_workers
from flowrl.ops.train import Infos, TrainOneStep

if TYPE_CHECKING:
    from flowrl.learning.data_parallel import LearnerGroup
    from flowrl.policies.policy import Policy
    from flowrl.workers.policy_specs import PolicySpec
    from flowrl.workers.team import Team
    from flowrl.workers.worker_set import WorkerSet


class MultiGPUTrainOneStep(TrainOneStep):
    """`TrainOneStep`, with every minibatch split among `num_learners` processes, one GPU each or
    all on CPUs. The update is the one that a single learner would make, and is counted as such.

    The learners belong to the workers: they start on first use, and end with `workers.stop()`.
    """

    def __init__(
        self,
        workers: "WorkerSet",
        policies: Sequence[str] | None = None,
        num_sgd_iter: int = 1,
        sgd_minibatch_size: int = 0,
        *,
        num_learners: int | None = None,
    ) -> None:
        super().__init__(workers, policies, num_sgd_iter, sgd_minibatch_size)
        wanted = workers.config.num_learners if num_learners is None else num_learners
        self.num_learners = require_count("num_learners", wanted)
        if self.num_learners > 1 and workers.learners is None:
            workers.learners = _Learners(self.num_learners, next(iter(workers.policies.values())))
            workers.on_stop(workers.learners.close)
        if workers.learners is not None and workers.learners.count != self.num_learners:
            raise PlanArgumentError(
                f"These workers already train with {workers.learners.count} learners, "
                f"not {self.num_learners}."
            )

    def learn(self, batch: Batch, steps_sampled: int = 0) -> Infos:
        if self.num_learners > 1:
            self.workers.learners.follow(self.workers.team, self.policy_ids())
        return super().learn(batch, steps_sampled)


def multi_gpu_train_one_step(
    workers: "WorkerSet",
    batch: Batch,
    num_sgd_iter: int = 1,
    sgd_minibatch_size: int = 0,
    *,
    num_learners: int | None = None,
) -> Infos:
    """`MultiGPUTrainOneStep` for a plain loop. Gives its `info`."""
    sizes = (num_sgd_iter, sgd_minibatch_size)
    return MultiGPUTrainOneStep(workers, None, *sizes, num_learners=num_learners)(batch)[1]


class _Learners:
    """A `LearnerGroup` that keeps up with the policies being added and removed."""

    def __init__(self, count: int, policy: "Policy") -> None:
        self.count = count
        self._device = policy.config.device
        self._attached: dict[str, Policy] = {}

    @functools.cached_property
    def group(self) -> "LearnerGroup":
        from flowrl.learning.data_parallel import LearnerGroup  # It imports torch.

        return LearnerGroup(self.count, self._device)

    def close(self) -> None:
        if "group" in vars(self):
            self.group.close()

    def follow(self, team: "Team", policy_ids: list[str]) -> None:
        for policy_id, policy in list(self._attached.items()):
            if team.policies.get(policy_id) is not policy:
                self.group.detach(policy_id)
                del self._attached[policy_id]
        for policy_id in policy_ids:
            if policy_id not in self._attached:
                policy = team.policies[policy_id]
                self.group.attach(
                    policy_id,
                    functools.partial(_replica, team.specs[policy_id]),
                    policy.updates,
                    policy.loss_tensors(),
                    row_multiple=policy.sequence_length,
                )
                self._attached[policy_id] = policy


def _replica(spec: "PolicySpec", device: str) -> tuple[Any, Any]:
    policy = spec.build(device=device)
    return policy.updates, policy.loss_tensors()


def trainer(
    workers: "WorkerSet",
    policies: Sequence[str] | None = None,
    num_sgd_iter: int = 1,
    sgd_minibatch_size: int = 0,
) -> TrainOneStep:
    """`TrainOneStep`; or `MultiGPUTrainOneStep`, if the workers have `num_learners` above 1."""
    alone = require_workers(workers, "The learner").config.num_learners == 1
    operator = TrainOneStep if alone else MultiGPUTrainOneStep
    return operator(workers, policies, num_sgd_iter, sgd_minibatch_size)
