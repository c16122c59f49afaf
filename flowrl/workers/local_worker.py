"""Worker 0, which lives in the driver beside the policies that learn."""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from flowrl.acting.behavior import Horizon
from flowrl.acting.device_model import DeviceModel, act_on
from flowrl.acting.torch_model import TorchModel
from flowrl.data.batch import DEFAULT_POLICY_ID, Batch
from flowrl.errors import FlowError, WorkerError
from flowrl.foreign_names import AttributeHints
from flowrl.runtime.failures import worker_error
from flowrl.runtime.inline_backend import Finished
from flowrl.workers.device_sampler import DeviceSampler
from flowrl.workers.messages import WorkerSpec, WorkerState
from flowrl.workers.rollout_worker import RolloutWorker
from flowrl.workers.sampler import Sampler
from flowrl.workers.statistics import SamplingStatistics

if TYPE_CHECKING:
    from flowrl.policies.policy import Policy


class LocalWorker(RolloutWorker, AttributeHints):
    """Always acts with the newest weights. It is also a `Shard`, whose calls run at once."""

    def __init__(
        self, spec: WorkerSpec, policies: Mapping[str, "Policy"], sampling: SamplingStatistics
    ) -> None:
        super().__init__(spec, worker_index=0)
        self.policies = policies
        self.sampling = sampling
        self.stopped = False
        self.borrows = True  # Unless another thread trains, it need not copy the weights.

    def sample(self, weights: Mapping[str, Any] | None = None) -> Batch:
        if self.stopped:
            raise WorkerError("The workers have been stopped, and cannot sample.")
        self.catch_up()
        try:
            return super().sample(weights)
        except FlowError:
            raise
        except Exception as error:
            raise worker_error(error, "worker 0") from error
        finally:
            self.sampling.record(self.take_report())

    def catch_up(self) -> None:
        for policy_id, behavior in self.behaviors.items():
            behavior.timestep = self.sampling.steps_sampled
            policy = self.policies[policy_id]
            if type(behavior.model) is DeviceModel:
                behavior.load(policy.snapshot(on_device=True))
                behavior.on_outputs = None
            else:
                behavior.load(policy.snapshot(lent=self.borrows))
                behavior.on_outputs = policy.on_outputs if self.borrows else None

    def set_state(self, worker_state: WorkerState) -> None:
        super().set_state(worker_state)
        for policy_id, behavior in self.behaviors.items():
            if type(behavior.model) is TorchModel and self._may_use_device(policy_id):
                act_on(self.policies[policy_id].device, behavior, behavior.model)

    def _new_sampler(self, group: Any) -> Sampler:
        policy_id, behavior = next(iter(self.behaviors.items()))
        is_usual = behavior.sampler_class is None
        if is_usual and self._may_use_device(policy_id) and DeviceSampler.may_serve(group):
            return DeviceSampler(self, group, self.policies[policy_id])
        return super()._new_sampler(group)

    def _may_use_device(self, policy_id: str) -> bool:
        return not self.spec.num_workers and self.policies[policy_id].device.type != "cpu"

    def horizon(self, policy_id: str) -> Horizon:
        return self.policies[policy_id].horizon

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> "Policy":
        return self.policies[self.known_id(policy_id)]

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        self.catch_up()
        return function(self, *args)

    run = apply

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        return Finished(function(self, *args))

    def install(self, key: Hashable, function: Callable[..., Any], *args: Any) -> Any:
        return self.submit(function, *args)

    def uninstall(self, key: Hashable) -> None:
        """Nothing to forget: this worker is never replaced."""

    def saved_state(self, busy_until: float) -> dict[str, Any] | None:
        if self.stopped:
            return None
        self.catch_up()
        return self.state_dict()
