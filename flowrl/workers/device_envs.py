"""A group's envs while they step on a device. Between such runs of steps, the group holds all."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from flowrl.envs.tensor_boundary import on_host
from flowrl.envs.vector import copy_of_keys, no_final_obs

Row = dict[str, Any]
"""What a step gave, by name: tensors, and later the same as arrays."""


class DeviceEnvs:
    """`step` gives `new_obs`, `rewards`, `terminateds` and `truncateds`; `begins`, which says where
    the next observation is an episode's first; and that as `obs`, unless it is always `new_obs`.
    """

    info_keys: Sequence[str] = ()

    def __init__(self, group: Any, device: torch.device, look: Callable[[Any], None]) -> None:
        self.group, self.device, self.look = group, device, look
        self.infos: dict[int, Any] = {}  # By step, with the values of `info_keys`.
        codec = group.actions
        zero = codec.decode_batch(np.zeros((1, *codec.shape), codec.dtype))
        self._shape, self._zero = (-1, *zero.shape[1:]), self.upload(zero)
        self._bounds = [self.upload(b).view(zero.shape) for b in codec.float32_bounds or ()]

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)

    def decoded(self, stored: Tensor) -> Tensor:
        actions = stored.reshape(self._shape)
        if self._bounds:
            return actions.clamp(*self._bounds)
        return (actions + self._zero).to(self._zero.dtype)

    def step(self, stored_actions: Tensor) -> Row:
        raise NotImplementedError

    def check(self, row: Row) -> None:
        """Raise `DataError` for what only the values of a step show."""

    def finish(self) -> None:
        """Hand back to the group what it keeps."""


class TensorRows(DeviceEnvs):
    """A `TensorGroup`. It draws first states at every step, as it cannot look whether any ended."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._state, self._lengths = map(self.upload, (self.group.state, self.group.lengths))

    def step(self, stored_actions: Tensor) -> Row:
        checked, limit = self.group.checked, self.group.env.max_episode_steps or math.inf
        after, new_obs, rewards, ends = checked.advance(self._state, self.decoded(stored_actions))
        first, first_obs = checked.begin(self.group.num_envs)
        lengths = self._lengths + 1
        truncateds = lengths >= limit
        begins = ends | truncateds
        self._state, self._lengths = by_row(begins, first, after), lengths * ~begins
        row = {
            "new_obs": new_obs,
            "rewards": rewards,
            "terminateds": ends,
            "truncateds": truncateds,
        }
        # The largest value is NaN if any is, so the states themselves need not come back.
        peaks = {"peak": after.max(), "first_peak": first.max()}
        return row | peaks | {"begins": begins, "obs": by_row(begins, first_obs, new_obs)}

    def check(self, row: Row) -> None:
        self.group.checked.require_numbers("step", row["peak"], row["new_obs"], row["rewards"])
        if row["begins"].any():
            self.group.checked.require_numbers("reset", row["first_peak"], row["obs"])

    def finish(self) -> None:
        self.group.state, self.group.lengths = on_host((self._state, self._lengths))


class _VectorRows(DeviceEnvs):
    def results(self, stored_actions: Tensor) -> tuple[Row, Any]:
        """Copies, as the env may write the same tensors again; and its infos."""
        group, rows = self.group, (self.group.num_envs,)
        result = group.boundary.env.step(self.decoded(stored_actions))
        shapes = [rows + group.observations.shape, rows, rows, rows]
        is_whole = isinstance(result, tuple | list) and len(result) == 5
        if not (is_whole and [tuple(np.shape(part)) for part in result[:4]] == shapes):
            group.step_from(on_host(result))  # It says what is wrong.
        obs, rewards, *ends = (self.own(part) for part in result[:4])
        self.look(result[4][0] if isinstance(result[4], list) else result[4] or {})
        self.infos[len(self.infos)] = copy_of_keys(result[4], self.info_keys)
        row = {"new_obs": obs, "rewards": rewards}
        return row | {"terminateds": ends[0].bool(), "truncateds": ends[1].bool()}, result[4]

    def own(self, value: Any) -> Tensor:
        return torch.as_tensor(value, device=self.device).clone()


class SameStepRows(_VectorRows):
    """A `SameStepGroup`. `final_obs` is a tensor of all rows, or has an entry for each slot."""

    def step(self, stored_actions: Tensor) -> Row:
        row, infos = self.results(stored_actions)
        obs, begins = row["new_obs"], row["terminateds"] | row["truncateds"]
        if isinstance(infos, list):
            infos = {"final_obs": [(info or {}).get("final_obs") for info in infos]}
        final = (infos or {}).get("final_obs")
        lacks = begins if final is None else torch.zeros_like(begins)
        if final is not None and not isinstance(final, Tensor):
            given, final, lacks = final, obs.clone(), begins.clone()
            for slot in [slot for slot, last in enumerate(given) if last is not None]:
                final[slot] = self.own(given[slot])
                lacks[slot].zero_()
        new_obs = obs if final is None else by_row(begins, self.own(final), obs)
        return row | {"obs": obs, "new_obs": new_obs, "begins": begins, "lacks": lacks}

    def check(self, row: Row) -> None:
        if row["lacks"].any():
            raise no_final_obs()


class NextStepRows(_VectorRows):
    """A `NextStepGroup`. A row that `begins` is no transition."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._resetting = self.upload(np.isin(range(self.group.num_envs), self.group.resetting))

    def step(self, stored_actions: Tensor) -> Row:
        row, _ = self.results(stored_actions)
        begins, self._resetting = self._resetting, row["terminateds"] | row["truncateds"]
        return row | {"begins": begins}

    def finish(self) -> None:
        self.group.resetting = tuple(np.flatnonzero(on_host(self._resetting)).tolist())


def by_row(mask: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    """The rows of `chosen` where `mask` is set, and those of `others` elsewhere."""
    return torch.where(mask.view(-1, *[1] * (others.dim() - 1)), chosen, others)


def has_plain_spaces(group: Any) -> bool:
    """Whether its observations are one Box, and its actions choices or one Box of float32."""
    codec, space = group.actions, group.observations.space
    if not (isinstance(space, Box) and space.shape) or codec.space.shape is None:
        return False
    return not codec.num_continuous or codec.float32_bounds is not None
