"""A policy's greedy action as an ONNX graph, from raw observations to the env's own actions."""

import contextlib
import copy
import logging
import math
import os
import warnings
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Distribution

from flowrl.acting.torch_model import initial_state_of
from flowrl.data.agent_ids import own_space
from flowrl.data.spaces import CATEGORICAL, Leaf, choices_of, leaves_of
from flowrl.errors import ConfigError, import_extra
from flowrl.policies.policy import Policy

_EXAMPLE_ROWS = 3  # The tracer takes a size of 0 or 1 for a constant.


def export_onnx(
    policy: Policy, path: str | os.PathLike[str], *, agent_id: Hashable | None = None
) -> Path:
    """Write a policy's greedy action as an ONNX graph, for a batch of any size.

    The graph does what `compute_action` does without exploring. It holds the encoding of
    observations, the observation filter, the action mask, and the clipping or squashing of actions,
    but none of the env's wrappers. AlphaZero is written as its network alone. It needs the `onnx`
    extra.

    | Input, output | Is |
    |---|---|
    | `obs`, `action` | in the space's own shape and dtype, behind a batch axis |
    | `obs.arm.0`, `action.grip` | for a Dict or a Tuple, one for each leaf, named by its path |
    | `state`, `next_state` | if recurrent: float32, `initial_state()` at an episode's start |

    Args:
        policy: Such as `algo.get_policy()` or `load_policy(directory).policy`.
        path: The file to write. Its folder is made if need be.
        agent_id: The agent to play, for a policy that observes its agent's id.

    Returns:
        The path of the file.
    """
    for package in ("onnx", "onnxscript"):
        import_extra(package, package=package, needed_for="Exporting to ONNX")
    if not isinstance(policy, Policy):
        raise ConfigError(f"export_onnx takes a policy, such as algo.get_policy(): {policy!r}.")
    if not type(policy).make_behavior.__module__.startswith("flowrl."):
        raise ConfigError(
            f"{type(policy).__name__} picks actions by a behaviour of its own, which cannot be "
            "exported. Give its model an act method instead."
        )
    greedy = _GreedyPolicy(policy, agent_id).eval()
    inputs = greedy.example_inputs()
    batch = torch.export.Dim("batch")
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                greedy,
                (list(inputs.values()),),
                input_names=list(inputs),
                output_names=greedy.output_names(),
                dynamic_shapes=([{0: batch}] * len(inputs),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ConfigError(f"torch cannot export this model: {error.__cause__ or error}") from error
    assert program is not None
    if program.model.graph.inputs[0].shape[0] == _EXAMPLE_ROWS:  # type: ignore[index]
        raise ConfigError(
            "This model would be exported for one batch size only. In its forward(), write "
            "x.shape[0] or -1 in place of len(x)."
        )
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    program.save(file, external_data=False)
    return file


class _GreedyPolicy(nn.Module):
    """The codecs, the filter and the model's greedy `act`, all in torch."""

    def __init__(self, policy: Policy, agent_id: Hashable | None) -> None:
        super().__init__()
        self.act = policy.act_function()
        self.model = policy.acting_copy()
        self.observations, self.actions = policy.observations, policy.actions
        self.obs_leaves = leaves_of(own_space(policy.observation_space), "observation")
        self.one_hot_id = None
        if (ids := self.observations.agent_ids) is not None:
            self.one_hot_id = np.eye(len(ids.agents), dtype=np.float32)[[ids.index_of(agent_id)]]
        self.action_leaves = leaves_of(policy.action_space, "action")
        self.normalizer = policy.filter.normalizer if policy.filter else None
        self.is_recurrent = policy.spec.state_shape is not None
        example = self.observations.encode(copy.deepcopy(policy.observation_space).sample())
        self.takes_bytes = self.observations.features(example[None]).dtype == np.uint8

    def example_inputs(self) -> dict[str, Tensor]:
        inputs = {
            _name("obs", leaf): torch.zeros(_EXAMPLE_ROWS, *leaf.space.shape, dtype=_dtype(leaf))
            for leaf in self.obs_leaves
        }
        if (state := initial_state_of(self.model, _EXAMPLE_ROWS)) is not None:
            inputs["state"] = state.detach().clone()
        return inputs

    def output_names(self) -> list[str]:
        names = [_name("action", leaf) for leaf in self.action_leaves]
        return [*names, "next_state"] if self.is_recurrent else names

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        features = self._features(inputs[: len(self.obs_leaves)])
        state = inputs[-1] if self.is_recurrent else None
        stored, _, state = self.act(self.model, self._filtered(features), state, False)
        actions = list(self._leaves_of_action(stored.reshape(-1, math.prod(self.actions.shape))))
        return [*actions, state] if self.is_recurrent else actions

    def _features(self, leaves: list[Tensor]) -> Tensor:
        if self.takes_bytes:
            return leaves[0]
        parts = list(map(_flat_features, self.obs_leaves, leaves))
        if self.one_hot_id is not None:
            parts.append(torch.tensor(self.one_hot_id).expand(parts[0].shape[0], -1))
        return torch.cat(parts, dim=1).reshape(-1, *self.observations.feature_shape)

    def _filtered(self, features: Tensor) -> Tensor:
        if self.normalizer is None:
            return features
        mean, scale, limit = map(torch.tensor, self.normalizer)
        return _clipped((features - mean) * scale, -limit, limit)

    def _leaves_of_action(self, stored: Tensor) -> Iterator[Tensor]:
        """As `ActionCodec.decode`: the choices come first, and then the continuous values."""
        choice, number = 0, len(self.actions.categories)
        for leaf in self.action_leaves:
            size = math.prod(leaf.space.shape)
            if isinstance(leaf.space, spaces.Box):
                values = _inside(leaf.space, stored[:, number : (number := number + size)])
            else:
                values = stored[:, choice : (choice := choice + size)].long()
                if not isinstance(self.actions.space, spaces.Discrete):
                    values = values + torch.tensor(choices_of(leaf.space)[1])
            yield values.to(_dtype(leaf)).reshape(-1, *leaf.space.shape)


def _flat_features(leaf: Leaf, values: Tensor) -> Tensor:
    values = values.reshape(-1, math.prod(leaf.space.shape))
    if not isinstance(leaf.space, CATEGORICAL):
        return values.float()
    sizes, starts = choices_of(leaf.space)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    options = np.concatenate([start + np.arange(n) for n, start in zip(sizes, starts, strict=True)])
    return (values.long().index_select(1, torch.tensor(owners)) == torch.tensor(options)).float()


def _inside(space: spaces.Box, values: Tensor) -> Tensor:
    if space.low.dtype.kind != "f":
        values = values.round()
    exact = np.float32 if space.dtype == np.float32 else np.float64
    low, high = (torch.tensor(bound.ravel().astype(exact)) for bound in (space.low, space.high))
    return _clipped(values.to(low.dtype), low, high)


def _clipped(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.minimum(torch.maximum(values, low), high)


def _name(root: str, leaf: Leaf) -> str:
    return ".".join([root, *map(str, leaf.path)])


def _dtype(leaf: Leaf) -> Any:
    return torch.from_numpy(np.zeros(0, leaf.space.dtype)).dtype


@contextlib.contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of packages and deprecations that have no bearing on the user's policy."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    validates = Distribution._validate_args  # Torch has no public way to ask.
    Distribution.set_default_validate_args(False)  # A graph cannot branch on values.
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
        Distribution.set_default_validate_args(validates)
