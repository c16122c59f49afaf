"""The settings under `model`."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PlainValidator, model_validator

from flowrl.models.activations import checked_activation
from flowrl.settings import Count, Real, Settings

Activation = Annotated[str | Callable[..., Any], PlainValidator(checked_activation)]
"""The type of a setting that is an activation function.

It is the name of one in `torch.nn`, such as `"relu"` or `"gelu"`; `"linear"`; or a module, its
class or a function.
"""


class ModelConfig(Settings):
    """The settings under `model`: an encoder, hidden layers, an optional LSTM and an output layer.

    Each image in an observation gets convolutions of its own, with ReLUs, and the other parts join
    their output. Channels may come first or last, and a stack of colour frames has four axes, in
    any order that keeps height beside width. A narrow strip, such as a stack of vectors, is no
    image.

    | A `Box` or `MultiBinary` of | Is an image with sides of at least |
    |---|---|
    | Booleans or integers, with two to four axes | 5 |
    | Floats with finite bounds, with three or four axes | 5 |
    | Floats without bounds, with three or four axes | 16 |
    | Floats with finite bounds, with two axes | 36 |

    Each channel is scaled by its bounds into [0, 1], or into [-1, 1] if they span zero; bounds
    beyond 65,535 count as none. A uint8 grid of 0 to 255 with a side under 8, such as MiniGrid's,
    holds small codes, and is given as `log(1 + x) / 2`.

    | An image's shorter side | Default `conv_filters` |
    |---|---|
    | 36 or more | `[[32, 8, 4], [64, 4, 2], [64, 3, 1]]` |
    | 16 to 35 | `[[16, 4, 2], [32, 3, 2]]` |
    | 5 to 15 | `[[16, 3, 1]]` |

    With `legacy_images`, an image is a `Box` with three axes or a uint8 one with two, with sides of
    at least 8 for uint8 and 16 otherwise. Bytes are divided by 255, and nothing else is scaled.
    """

    sde_log_std_init: ClassVar[float] = -1.0

    fcnet_hiddens: list[Count] = Field(default=[256, 256])
    """The widths of the hidden layers."""
    critic_hiddens: list[Count] | None = None
    """The widths of a separate critic's hidden layers. None is `fcnet_hiddens`."""
    fcnet_activation: Activation = "tanh"
    """The hidden layers' activation: a name such as "relu" or "gelu", a module or a function."""
    layer_norm: bool = False
    """Whether a `LayerNorm` comes before each hidden layer's activation."""
    vf_share_layers: bool = False
    """Whether the value is one more output of the actor, with no separate critic network."""
    log_std_init: Real = 0.0
    """The initial log standard deviation of a policy gradient's continuous actions, in half-widths
    of a bounded space. With `use_sde` it is that of the noise's weights, and the default is -1, or
    -3 in SAC and TQC.
    """
    use_sde: bool = False
    """Whether continuous actions are explored with state-dependent noise (gSDE)."""
    sde_sample_freq: Count = 8
    """Env steps for which gSDE's noise is held."""

    conv_filters: list[tuple[Count, Count, Count]] | None = None
    """`[channels, kernel, stride]` of each convolution for images. None picks them by size."""
    legacy_images: bool | None = None
    """Whether to detect and scale images as version 1 did. None is False, or what a restored
    checkpoint had; `set_weights` does not carry it over.
    """
    custom_model: Callable[..., Any] | None = None
    """An encoder of your own: a module, which each network copies, or a class or function that
    makes one, given the observation space if it takes one. None is the built-in encoder.
    """
    custom_model_config: dict[str, Any] = Field(default={})
    """Keyword arguments for `custom_model`."""

    use_lstm: bool = False
    """Whether an LSTM follows the hidden layers."""
    lstm_cell_size: Count = 64
    """The width of the LSTM."""
    max_seq_len: Count = 20
    """Steps that a recurrent model's gradient goes back through."""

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
