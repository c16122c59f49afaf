"""The settings that every policy has."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import AfterValidator, Field, PlainValidator, field_validator, model_validator

from flowrl.data.schedules import PiecewiseLinear
from flowrl.errors import FlowWarning, did_you_mean
from flowrl.models.config import ModelConfig
from flowrl.settings import Fraction, NonNegative, Positive, Settings, as_number

OPTIMIZERS = {
    name.lower(): kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer) and name != "Optimizer"
}


def _as_schedule(value: Any) -> Any:
    if not isinstance(value, list | tuple | np.ndarray):
        if not isinstance(number := as_number(value), int | float) or not np.isfinite(number):
            raise ValueError("should be a finite number, or a list of [timestep, value] pairs")
        return float(number)
    points = [list(map(as_number, point)) if np.ndim(point) else point for point in value]
    PiecewiseLinear(points)
    return points


def _is_positive(value: Any) -> Any:
    if min([point[1] for point in value] if isinstance(value, list) else [value]) <= 0:
        raise ValueError("should be greater than 0")
    return value


Schedule = Annotated[float | list[list[float]], PlainValidator(_as_schedule)]
"""The type of a setting that is a number, or a schedule `[[env steps sampled, value], ...]`.

A schedule is linear between its points, and flat beyond them. `Policy.current` reads it.
"""

PositiveSchedule = Annotated[Schedule, AfterValidator(_is_positive)]
"""The type of a setting that is a `Schedule` whose values are all above 0."""


class PolicyConfig(Settings):
    """The settings that every policy has."""

    gamma: Fraction = 0.99
    """The discount factor."""
    lr: NonNegative = 5e-4
    """The learning rate. A schedule given here becomes `lr_schedule`."""
    lr_schedule: list[tuple[NonNegative, NonNegative]] | None = None
    """`[[env steps sampled, lr], ...]`, linear between points and flat beyond them. It replaces
    `lr`; None keeps `lr` constant.
    """
    grad_clip: Positive | None = None
    """The largest global norm that a gradient may have. None does not clip."""
    optimizer: str | Callable[..., Any] = "adam"
    """The name of an optimizer in `torch.optim`, such as "adamw" or "rmsprop", or its class."""
    optimizer_config: dict[str, Any] = Field(default={})
    """Further keyword arguments for the optimizer, such as `weight_decay`."""
    adam_epsilon: Positive = 1e-8
    """The ε in the denominator of Adam and AdamW."""
    model: ModelConfig = Field(default_factory=ModelConfig)
    """The networks' architecture."""
    observation_filter: Literal["NoFilter", "MeanStdFilter"] = "NoFilter"
    """"MeanStdFilter" normalises observations by their running mean and standard deviation."""
    device: str = "cpu"
    """Where the learner runs: "cpu", "cuda", "cuda:N", "mps", or "auto" for a GPU if there is one.
    """
    compile: bool | None = None
    """When a loss takes the fast path: None after a few updates, True at once, False never."""

    @model_validator(mode="before")
    @classmethod
    def _lr_may_be_a_schedule(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("lr"), list | tuple):
            return {k: v for k, v in values.items() if k != "lr"} | {"lr_schedule": values["lr"]}
        return values

    @field_validator("device", mode="before")
    @classmethod
    def _by_name(cls, device: object) -> object:
        return str(device) if isinstance(device, torch.device) else device

    @field_validator("optimizer", mode="plain")
    @classmethod
    def _is_known(cls, value: Any) -> Any:
        if not callable(value) and str(value).lower() not in OPTIMIZERS:
            raise ValueError(
                "optimizer must be the name of one in torch.optim, such as 'adamw', or a class, "
                f"not {value!r}.{did_you_mean(str(value).lower(), OPTIMIZERS)}"
            )
        return value

    @field_validator("lr_schedule")
    @classmethod
    def _rises_in_time(cls, points: Any) -> Any:
        if points is not None:
            PiecewiseLinear(points)
        return points

    @model_validator(mode="after")
    def _has_one_rate(self) -> Self:
        default = type(self).model_fields["lr"].default
        if self.lr_schedule and self.lr not in (default, self.lr_schedule[0][1]):
            # Not an error, as either may come from a preset.
            message = f"lr={self.lr} has no effect, as lr_schedule replaces it."
            warnings.warn(message, FlowWarning, stacklevel=2)
        return self


class OffPolicyConfig(PolicyConfig):
    """For the policies that learn Q-values."""

    @model_validator(mode="after")
    def _model_fits(self) -> Self:
        if self.model.vf_share_layers or (self.model.log_std_init and not self.model.use_sde):
            raise ValueError(
                "model.vf_share_layers and model.log_std_init are for the policy-gradient "
                "algorithms: PPO, A2C, A3C, IMPALA and APPO; the second also for model.use_sde."
            )
        return self
