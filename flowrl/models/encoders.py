"""The first part of a network: from observations to one vector of features a row."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from flowrl.data.images import ImagePart
from flowrl.data.memory import require_memory
from flowrl.data.observations import ObservationCodec
from flowrl.errors import ConfigError
from flowrl.models.config import ModelConfig

Filters = list[tuple[int, int, int]]

_LARGE_FILTERS = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # Mnih et al. 2015; needs 36 pixels a side.
_MEDIUM_FILTERS = [(16, 4, 2), (32, 3, 2)]
_SMALL_FILTERS = [(16, 3, 1)]


class Flatten(nn.Module):
    """The encoder of plain vectors. Networks that start with it can act without torch."""

    def forward(self, obs: Tensor) -> Tensor:
        return obs if obs.dim() == 2 and obs.dtype == torch.float32 else obs.flatten(1).float()


class Image(nn.Module):
    """Convolutions over one image. Bytes become floats only here."""

    scaling: Tensor

    def __init__(self, part: ImagePart, filters: Filters | None, is_plain: bool) -> None:
        """If it `is_plain`, all channels are only divided, by one number."""
        super().__init__()
        self.part = part
        sides = (part.height_axis + 1, part.height_axis + 2)
        self.order = (*(axis for axis in range(len(part.shape) + 1) if axis not in sides), *sides)
        self.has_scaling = not (is_plain or part.holds_codes)
        if self.has_scaling:  # Among the weights, so that those for another scale are refused.
            scaling = torch.tensor([part.origins, part.spans], dtype=torch.float32)
            self.register_buffer("scaling", scaling[:, :, None, None])
        channels = len(part.spans)
        self.layers = nn.Sequential()
        for width, kernel, stride in filters or _filters_for(min(part.sides)):
            require_room_to_train(channels * width * kernel**2)
            self.layers.extend([nn.Conv2d(channels, width, kernel, stride), nn.ReLU()])
            channels = width

    def forward(self, flat: Tensor) -> Tensor:
        return self.layers(self.pixels(flat)).flatten(1)

    def pixels(self, flat: Tensor) -> Tensor:
        """The scaled image, as [rows, channels, height, width]."""
        part = self.part
        pixels = flat[:, part.slice].reshape(-1, *part.shape)
        if part.height_axis != len(part.shape) - 2:
            pixels = pixels.permute(self.order)
        pixels = pixels.flatten(1, 2) if len(part.shape) == 4 else pixels
        # Convolutions are faster with a pixel's channels side by side, and they keep that order.
        pixels = pixels.to(torch.float32, memory_format=torch.channels_last)
        if self.has_scaling:
            return (pixels - self.scaling[0]) / self.scaling[1]
        if part.holds_codes:  # Small codes stay apart, and 255 does not saturate the network.
            return (pixels + 1).log() / 2
        return pixels if part.spans[0] == 1 else pixels / part.spans[0]


class Images(nn.Module):
    """An `Image` for each image in an observation; whatever else it holds passes by."""

    others: Tensor

    def __init__(self, observations: ObservationCodec, filters: Filters | None) -> None:
        super().__init__()
        plain = ObservationCodec(observations.space, legacy_images=True).images
        self.pictures = nn.ModuleList(
            Image(part, filters, part in plain) for part in observations.images
        )
        is_other = np.ones(math.prod(observations.feature_shape), bool)
        for part in observations.images:
            is_other[part.slice] = False
        self.register_buffer("others", torch.from_numpy(np.flatnonzero(is_other)), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        flat = obs.flatten(1)
        features = [encoder(flat) for encoder in self.pictures]
        if len(self.others):
            features.append(flat.index_select(1, self.others).float())
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)


class CustomEncoder(nn.Sequential):
    """A user's module and a `Flatten`. Its input gets the dtype of its parameters."""

    def __init__(self, *parts: nn.Module) -> None:
        super().__init__(*parts)
        dtypes = {p.dtype for p in self.parameters() if p.is_floating_point()}
        self.dtype = dtypes.pop() if len(dtypes) == 1 else torch.float32

    def forward(self, obs: Tensor) -> Tensor:
        casts = self.dtype is not torch.float32 and obs.is_floating_point()
        return super().forward(obs.to(self.dtype) if casts else obs)


def observations_for(space: Space, config: ModelConfig) -> ObservationCodec:
    """The codec of a model's input. A user's encoder gets bytes only where version 1 gave them."""
    return ObservationCodec(space, bool(config.legacy_images) or config.custom_model is not None)


def legacy_hint(observations: ObservationCodec) -> str:
    """A sentence to end an error about weights that do not fit, if their age may be the cause."""
    needs = ["action_mask_in_info=False"] if observations.info_mask else []
    if observations.images != ObservationCodec(observations.space, legacy_images=True).images:
        needs.append("model={'legacy_images': True}")
    if not needs:
        return ""
    return f" Version 1 read this observation otherwise: its weights need {' and '.join(needs)}."


def scalings_of(model: nn.Module) -> list[str]:
    """The names of the buffers that scale its images."""
    images = ((name, m) for name, m in model.named_modules() if isinstance(m, Image))
    return [f"{name}.scaling" for name, image in images if image.has_scaling]


def make_encoder(observations: ObservationCodec, config: ModelConfig) -> tuple[nn.Module, int]:
    """A new encoder, and the number of features that it gives."""
    encoder: nn.Module
    if config.custom_model is not None:
        encoder = CustomEncoder(_custom_encoder(observations, config), Flatten())
    elif observations.images:
        encoder = Images(observations, config.conv_filters)
    elif config.conv_filters is not None:
        raise ConfigError(f"conv_filters needs an image, and {observations.space} has none.")
    else:
        return Flatten(), math.prod(observations.feature_shape)
    return encoder, _count_features(encoder, observations)


def require_room_to_train(num_weights: int) -> None:
    """Each weight takes four float32s: itself, its gradient and Adam's two moments."""
    require_memory(16 * num_weights, f"A model with {num_weights:,} weights")


def _filters_for(side: int) -> Filters:
    return _LARGE_FILTERS if side >= 36 else _MEDIUM_FILTERS if side >= 16 else _SMALL_FILTERS


def _custom_encoder(observations: ObservationCodec, config: ModelConfig) -> nn.Module:
    make, options = config.custom_model, config.custom_model_config
    if isinstance(make, nn.Module):
        if options:
            raise ConfigError("custom_model_config needs a class or function as custom_model.")
        return copy.deepcopy(make).cpu()
    assert make is not None
    encoder = make(*_arguments_for(make, observations, options), **options)
    if not isinstance(encoder, nn.Module):
        raise ConfigError(f"custom_model must give a torch.nn.Module, not {encoder!r}.")
    return encoder.cpu()


def _arguments_for(
    make: Callable[..., Any], observations: ObservationCodec, options: dict[str, Any]
) -> tuple[Any, ...]:
    """The observation space, unless `make` needs nothing but its options."""
    for arguments in ((), (observations.space,)):
        try:
            inspect.signature(make).bind(*arguments, **options)
            return arguments
        except TypeError as error:
            problem = error
    raise ConfigError(
        "custom_model is called with the observation space and custom_model_config, which is "
        f"{options}, but {getattr(make, '__name__', make)} does not take those: {problem}."
    )


def _count_features(encoder: nn.Module, observations: ObservationCodec) -> int:
    example = observations.encode(copy.deepcopy(observations.space).sample())
    blank = np.zeros_like(observations.features(np.stack([example, example])))
    modes = [(module, module.training) for module in encoder.modules()]
    try:
        with torch.no_grad():
            features = encoder.eval()(torch.from_numpy(blank))
    except Exception as error:
        setting = "conv_filters" if isinstance(encoder, Images) else "custom_model"
        raise ConfigError(
            f"model.{setting} must map a {blank.dtype} tensor of shape {blank.shape} to one "
            f"tensor of shape (2, features), but it raised {error!r}."
        ) from error
    for module, training in modes:  # A part that its author put in evaluation mode stays there.
        module.training = training
    return features.shape[1]
