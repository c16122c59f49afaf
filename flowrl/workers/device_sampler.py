"""The sampler for envs whose tensors are on the learner's device."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from flowrl.acting.device_model import DeviceFunction, DeviceModel, act_on
from flowrl.acting.device_rules import Rule, rule_for
from flowrl.acting.torch_model import TorchModel
from flowrl.data.batch import Batch, SampleBatch
from flowrl.envs.group import Step
from flowrl.envs.snapshots import is_stock
from flowrl.envs.tensor_boundary import on_host
from flowrl.envs.vector import NextStepGroup, SameStepGroup, VectorGroup
from flowrl.learning.devices import CPU, move_attributes, seeded_device
from flowrl.maths.functions import as_arrays
from flowrl.policies.policy import Policy
from flowrl.runtime.generators import GENERATOR_LOCK
from flowrl.workers.device_envs import (
    DeviceEnvs,
    NextStepRows,
    Row,
    SameStepRows,
    TensorRows,
    by_row,
    has_plain_spaces,
)
from flowrl.workers.sampler import Worker
from flowrl.workers.single_agent import SingleAgentSampler

Records = list[tuple[Any, ...]]

_VECTOR_ROWS = {SameStepGroup: SameStepRows, NextStepGroup: NextStepRows}


class DeviceSampler(SingleAgentSampler):
    """Plays a fragment on the device, and then counts its episodes on the host, as its base does.

    Between fragments all its state is on the host. What does not fit, it leaves to its base.
    The noise for exploring is drawn ahead on the host, and is that of a run on the CPU. A fragment
    takes a fixed number of transfers, but steps spent on next-step resets are made up for in
    further rounds, whose number grows with the logarithm of its length.
    """

    envs: Any

    def __init__(self, worker: Worker, envs: Any, policy: Policy) -> None:
        super().__init__(worker, envs)
        self._rule = rule_for(self.behavior)
        with GENERATOR_LOCK:
            self._device = torch.empty(0, device=policy.device).device  # With its index.
        is_watched = self.watcher or self._recorder or worker.spec.restart_failed_envs
        self._rows: type[DeviceEnvs] | None = None
        if self._rule and has_plain_spaces(envs) and not (is_watched or self.whole_episodes):
            self._rows = TensorRows if envs.is_made_of_tensors else _VECTOR_ROWS.get(type(envs))
        self._twin: Any = self.behavior.model
        if self._rows and not isinstance(self._twin, TorchModel):
            self._twin = policy.torch_behavior().model
        if not isinstance(self._twin, TorchModel):
            self._rows = None
        if self._rows is TensorRows:
            envs.run_by(lambda function: DeviceFunction(function, self._device))

    @staticmethod
    def may_serve(envs: Any) -> bool:
        """Whether a vector env gives tensors shows only at its first reset."""
        is_vector = isinstance(envs, VectorGroup)
        return (
            not is_stock(envs.envs[0]) if is_vector else getattr(envs, "is_made_of_tensors", False)
        )

    def _sample(self) -> Batch:
        if self._rows is TensorRows:
            move_attributes(self.envs.env, self._device)
        # From the sampler's own stream, which is seeded and saved.
        with seeded_device(self._device, lambda: int(torch.randint(2**62, (), device=CPU))):
            return super()._sample()

    def state_dict(self) -> dict[str, Any] | None:
        if self._rows is TensorRows:  # So that the checkpoint goes on where there is no device.
            self.run_user_code(move_attributes, self.envs.env, CPU)
        return super().state_dict()

    def _is_on_device(self) -> bool:
        if self._rows is None or self._rows is TensorRows:
            return self._rows is not None
        return self.envs.boundary is not None and self.envs.boundary.device == self._device

    def collect(self) -> Batch:
        if self._is_on_device():
            self._reel = None
            if not isinstance(self.behavior.model, DeviceModel):
                act_on(self._device, self.behavior, self._twin)
        return super().collect()

    def _play(self) -> tuple[Records, dict[int, np.ndarray], list[int]]:
        if not self._is_on_device():
            return super()._play()
        assert self._rule and self._rows
        records: Records = []
        valid: dict[int, np.ndarray] = {}
        goal = self.behavior.timestep + self.fragment_steps
        # More than once only if the env spends steps on resets, which are then made up for.
        while (missing := goal - self.behavior.timestep) > 0:
            steps = -(-missing // self.num_envs)
            rule = self._rule(self.behavior, self.explore, steps, self.num_envs)
            envs = self._rows(self.envs, self._device, self._look_for_mask)
            envs.info_keys = self.info_metrics.keys
            rows, state = self._run(rule, envs, steps)
            self.state = None  # It has been reset on the device.
            for step, row in enumerate(rows):
                envs.check(row)
                row["infos"] = envs.infos.get(step)
                self._record(row, rule.outputs(row["outputs"], self.num_envs), records, valid)
            self.state = state
        return records, valid, []

    def _run(self, rule: Rule, envs: DeviceEnvs, steps: int) -> tuple[list[Row], Any]:
        """So many steps on the device. Gives them, and the recurrent state, as arrays."""
        obs = envs.upload(self.obs)
        state = None if self.state is None else envs.upload(self.state)
        # A vector env knows its device, and may need the default for tensors of the CPU.
        place = self._device if self._rows is TensorRows else contextlib.nullcontext()
        tape: list[Row] = []
        try:
            with torch.no_grad(), _unvalidated():
                for step in range(steps):
                    started = time.perf_counter()
                    with self._device:
                        actions, outputs, after = rule.act(step, obs, state)
                    self.worker.report.acting_time += time.perf_counter() - started
                    with place:
                        row = envs.step(actions)
                    acted = {"actions": actions, "outputs": outputs, "in": state, "out": after}
                    tape.append(row | acted)
                    obs = row["obs" if "obs" in row else "new_obs"]
                    if after is not None:
                        state = by_row(row["begins"], rule.model.first_state(len(obs)), after)
        except Exception:  # A NaN observation gives a NaN action, which models and envs choke on.
            self._blame_the_env(envs, tape)
            raise
        envs.finish()
        return _downloaded(tape), as_arrays(state)

    def _blame_the_env(self, envs: DeviceEnvs, tape: list[Row]) -> None:
        self.state, records = None, Records()
        self.require_finite({SampleBatch.OBS: self.obs, SampleBatch.T: self.t})
        for row in _downloaded(tape) if tape else ():
            envs.check(row)
            self.require_finite({SampleBatch.NEW_OBS: row["new_obs"], SampleBatch.T: self.t})
            self._record(row, None, records, {})
            self.require_finite({SampleBatch.OBS: self.obs, SampleBatch.T: self.t})

    def _record(self, row: Row, outputs: Any, records: Records, valid: dict[int, Any]) -> None:
        encode, ends = self.envs.observations.encode_batch, (row["terminateds"], row["truncateds"])
        new_obs, rewards = encode(row["new_obs"]), row["rewards"].astype(np.float64)
        records.append(
            (self.obs, row["actions"], rewards, new_obs, *ends, self.ids, self.t, outputs,
             row["in"], row["out"])
        )  # fmt: skip
        self.obs, mask = encode(row["obs"]) if "obs" in row else new_obs, None
        if "obs" not in row and row["begins"].any():
            mask = valid[len(records) - 1] = ~row["begins"]
        self.t, self.returns = self.t + 1, self.returns + rewards
        self.behavior.timestep += self.num_envs if mask is None else int(mask.sum())
        ended = np.flatnonzero(ends[0] | ends[1]).tolist()
        if ended or mask is not None:
            infos = on_host(row.get("infos")) if ended else None
            self._turn_over(Step(new_obs, rewards, *ends, self.obs, ended, mask, None, infos, []))


def _downloaded(steps: list[Any]) -> list[Any]:
    """The same as arrays, with one transfer for each name."""
    if isinstance(steps[0], dict):
        columns = {name: _downloaded([step[name] for step in steps]) for name in steps[0]}
        return [
            {name: rows[index] for name, rows in columns.items()} for index in range(len(steps))
        ]
    return steps if steps[0] is None else list(as_arrays(torch.stack(steps)))


@contextlib.contextmanager
def _unvalidated() -> Iterator[None]:
    """A distribution that validates its arguments reads a tensor's value, and so waits for it."""
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validates)
