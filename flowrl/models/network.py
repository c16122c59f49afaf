"""`Network`, which the built-in models are made of."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn import functional

from flowrl.errors import ConfigError
from flowrl.models.activations import make_activations
from flowrl.models.config import ModelConfig
from flowrl.models.encoders import Images, make_encoder, observations_for, require_room_to_train
from flowrl.models.recurrence import Recurrence, RecurrentState


class NoisyLinear(nn.Linear):
    """A layer with learned, factorised noise (Fortunato et al. 2018, arXiv 1706.10295)."""

    def __init__(self, inputs: int, outputs: int, sigma0: float) -> None:
        super().__init__(inputs, outputs)
        sigma = sigma0 / math.sqrt(inputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma))

    def forward(self, inputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`noise` is a standard normal number for each input, then one for each output."""
        if noise is None:
            return super().forward(inputs)
        into, out_of = (noise.sign() * noise.abs().sqrt()).split(list(self.weight.shape[::-1]))
        weight = self.weight + self.weight_sigma * torch.outer(out_of, into)
        return functional.linear(inputs, weight, self.bias + self.bias_sigma * out_of)


class Network(nn.Module):
    """The network that the settings under `model` describe, for use as a part of your own model.

    It is an encoder, the hidden layers, an optional LSTM and a linear output layer.

    Args:
        observation_space: The space of its inputs.
        config: The policy's `config.model`.
        num_outputs: The width of the output layer.
        hiddens: The widths of the hidden layers, in place of `config.fcnet_hiddens`.
        extra_inputs: How many numbers, such as an action's, join the features after the encoder.
        sigma0: The initial scale of the dense layers' learned noise. None is no noise.
    """

    def __init__(
        self,
        observation_space: Space,
        config: ModelConfig,
        num_outputs: int,
        *,
        hiddens: Sequence[int] | None = None,
        extra_inputs: int = 0,
        sigma0: float | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(config, ModelConfig):
            raise ConfigError(f"Network takes a policy's config.model, not {config!r:.100}.")
        hiddens = config.fcnet_hiddens if hiddens is None else hiddens
        self.encoder, features = make_encoder(observations_for(observation_space, config), config)
        widths = [features + extra_inputs, *hiddens]
        shapes = list(zip(widths, hiddens, strict=False))
        cell = config.lstm_cell_size if config.use_lstm else 0
        shapes.append((cell or widths[-1], num_outputs))
        require_room_to_train(sum(map(math.prod, shapes)) + 4 * cell * (widths[-1] + cell))
        self.layers = nn.ModuleList(
            nn.Linear(*shape) if sigma0 is None else NoisyLinear(*shape, sigma0) for shape in shapes
        )
        self.norms = nn.ModuleList(map(nn.LayerNorm, hiddens)) if config.layer_norm else None
        self.activations = make_activations(config.fcnet_activation, len(hiddens))
        self.noise_sizes = [] if sigma0 is None else [sum(shape) for shape in shapes]
        self.state_size = 2 * cell
        self.recurrence = Recurrence(widths[-1], cell, config.max_seq_len) if cell else None

    def initial_state(self, rows: int) -> Tensor | None:
        """None without an LSTM."""
        return torch.zeros(rows, self.state_size) if self.state_size else None

    def forward(
        self,
        obs: Tensor,
        state: Tensor | RecurrentState | None = None,
        *,
        extra: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> Any:
        """Run the network on a batch of observations.

        Args:
            obs: The observations, with a row for each step.
            state: With an LSTM, the recurrent state, as `initial_state(rows)` or the last call
                gave.
            extra: `[rows, extra_inputs]`.
            noise: With `sigma0`, a standard normal number for each input and output of each dense
                layer. None runs without noise.

        Returns:
            `[rows, num_outputs]`; with an LSTM, that and the next state.
        """
        noises = [None] * len(self.layers) if noise is None else noise.split(self.noise_sizes)
        x, last = self.features(obs, extra, noises), (self.layers[-1], noises[-1])
        if self.recurrence is None:
            return _dense(x, *last)
        x, state = self.recurrence(x, RecurrentState(state) if isinstance(state, Tensor) else state)
        return _dense(x, *last), state

    def features(self, obs: Tensor, extra: Tensor | None, noises: Sequence[Any]) -> Tensor:
        """What the last hidden layer gives."""
        x = self.encoder(obs)
        if extra is not None:
            x = torch.cat([x, extra], dim=1)
        for index, (activate, layer) in enumerate(zip(self.activations, self.layers, strict=False)):
            x = _dense(x, layer, noises[index])
            x = activate(x if self.norms is None else self.norms[index](x))
        return x

    def initialize_orthogonally(self, output_gains: Tensor) -> None:
        """What policy gradients learn best from. A user's own encoder is left as it is."""
        convolutions = self.encoder.modules() if isinstance(self.encoder, Images) else ()
        for layer in (*convolutions, *self.layers):
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, 1 if layer is self.layers[-1] else math.sqrt(2))
                nn.init.zeros_(layer.bias)
                last = layer
        with torch.no_grad():
            last.weight *= output_gains[:, None]


class BuiltInModel(nn.Module):
    """The networks of a built-in policy. `actor` is the one that picks actions."""

    actor: Network
    unrolls = True  # It takes a `RecurrentState`, so a whole sequence needs one call.

    @property
    def acting_networks(self) -> dict[str, Network]:
        """`actor`, then any other recurrent network whose state must keep up with the episode."""
        return {"actor": self.actor}

    def initial_state(self, rows: int) -> Tensor | None:
        size = sum(n.state_size for n in self.children() if isinstance(n, Network))
        return torch.zeros(rows, size) if size else None

    def step(self, obs: Tensor, state: Tensor | None, noise: Tensor | None) -> tuple[Tensor, Any]:
        """One step of acting: `actor`'s raw outputs, and the next state."""
        if state is None:
            return self.actor(obs, noise=noise), None
        networks = self.acting_networks.values()
        parts = zip(networks, state.chunk(len(networks), dim=1), strict=True)
        steps = [network(obs, own, noise=noise) for network, own in parts]
        return steps[0][0], torch.cat([after for _, after in steps], dim=1)


def is_unchanged(model: nn.Module, kind: type) -> bool:
    """Whether calling `model` runs the `forward` of `kind` and nothing else."""
    # Torch has no public way to ask for a module's hooks.
    has_hooks = model._forward_hooks or model._forward_pre_hooks
    return type(model) is kind and not has_hooks and "forward" not in vars(model)


def _dense(x: Tensor, layer: nn.Module, noise: Tensor | None) -> Tensor:
    return layer(x) if noise is None else layer(x, noise)
