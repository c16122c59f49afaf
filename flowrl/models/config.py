"""The settings under `model`."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PlainValidator, model_validator

from flowrl.models.activations import checked_activation
from flowrl.settings import Count, Real, Settings

Activation = Annotated[str | Callable[..., Any], PlainValidator(checked_activation)]


class ModelConfig(Settings):
    """A network is: an encoder, the hidden layers, an optional LSTM, and a linear output layer."""

    sde_log_std_init: ClassVar[float] = -1.0

    fcnet_hiddens: list[Count] = Field(default=[256, 256])
    critic_hiddens: list[Count] | None = None  # None is `fcnet_hiddens`.
    fcnet_activation: Activation = "tanh"
    layer_norm: bool = False  # Before each hidden layer's activation.
    vf_share_layers: bool = False
    log_std_init: Real = 0.0  # With `use_sde`, `sde_log_std_init`.
    use_sde: bool = False  # State-dependent exploration, for continuous actions.
    sde_sample_freq: Count = 8  # Steps for which its noise is held.

    # The encoder for images: (channels, kernel, stride) for each layer. None picks by size.
    conv_filters: list[tuple[Count, Count, Count]] | None = None
    # Find and scale images as version 1 did. None is False, or what a restored checkpoint had.
    legacy_images: bool | None = None
    # An encoder of your own: a module, or `make(observation_space, **custom_model_config)`.
    custom_model: Callable[..., Any] | None = None
    custom_model_config: dict[str, Any] = Field(default={})

    use_lstm: bool = False
    lstm_cell_size: Count = 64
    max_seq_len: Count = 20

    @model_validator(mode="before")
    @classmethod
    def _sde_starts_lower(cls, values: Any) -> Any:
        """Its variance is summed over all the units of a layer."""
        uses_sde = isinstance(values, dict) and values.get("use_sde")
        return {"log_std_init": cls.sde_log_std_init, **values} if uses_sde else values

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.custom_model is not None and self.conv_filters is not None:
            raise ValueError("custom_model replaces the encoder that conv_filters describes.")
        if self.custom_model is None and self.custom_model_config:
            raise ValueError("custom_model_config needs a custom_model.")
        if self.use_sde and (self.use_lstm or self.vf_share_layers):
            raise ValueError("use_sde cannot go with use_lstm or vf_share_layers.")
        if not self.use_sde:
            self.unused_without("use_sde", "True", "sde_sample_freq")
        if not self.use_lstm:
            self.unused_without("use_lstm", "True", "lstm_cell_size")
        return self
