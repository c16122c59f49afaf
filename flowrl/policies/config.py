"""The settings that every policy has."""

import warnings
from typing import Literal, Self

import torch
from pydantic import Field, field_validator, model_validator

from flowrl.data.schedules import PiecewiseLinear
from flowrl.errors import FlowWarning
from flowrl.models.config import ModelConfig
from flowrl.settings import Fraction, NonNegative, Positive, Settings

Schedule = list[tuple[NonNegative, NonNegative]]


class PolicyConfig(Settings):
    gamma: Fraction = 0.99
    lr: NonNegative = 5e-4
    lr_schedule: Schedule | None = None  # [[timestep, lr], ...]; it replaces `lr`.
    grad_clip: Positive | None = None
    adam_epsilon: Positive = 1e-8
    model: ModelConfig = Field(default_factory=ModelConfig)
    observation_filter: Literal["NoFilter", "MeanStdFilter"] = "NoFilter"
    device: str = "cpu"
    compile: bool | None = None  # None: after the first few updates.

    @field_validator("device", mode="before")
    @classmethod
    def _by_name(cls, device: object) -> object:
        return str(device) if isinstance(device, torch.device) else device

    @field_validator("lr_schedule")
    @classmethod
    def _rises_in_time(cls, points: Schedule | None) -> Schedule | None:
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
