"""The settings that every policy has."""

from typing import Literal

from pydantic import Field, field_validator

from flowrl.data.schedules import PiecewiseLinear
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

    @field_validator("lr_schedule")
    @classmethod
    def _rises_in_time(cls, points: Schedule | None) -> Schedule | None:
        if points is not None:
            PiecewiseLinear(points)
        return points
