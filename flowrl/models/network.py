"""The one network that every policy is built from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowrl.data.observations import ObservationCodec
from flowrl.models.config import ModelConfig
from flowrl.models.encoders import Pictures, make_encoder

_ACTIVATIONS = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": functional.elu,
    "silu": functional.silu,
    "linear": torch.positive,
}


class Memory(NamedTuple):
    """What a recurrent network needs to know about a batch of rows."""

    state: Tensor  # [rows, state_size], as stored when each row was collected.
    resets: Tensor | None = None  # [rows]: start again from `state`. None: at every row.
    learns: Tensor | None = None  # [rows]: False for burn-in, which passes no gradient back.


class Recurrence(nn.Module):
    """An LSTM over flat rows, which it reads in runs of `length`.

    A run may cross from one episode into another, as the state is replaced wherever `resets` says.
    So there is no padding to mask, and a loss need not know that its network is recurrent.
    """

    def __init__(self, inputs: int, size: int, length: int) -> None:
        super().__init__()
        self.length = length
        self.from_input = nn.Linear(inputs, 4 * size)
        self.from_state = nn.Linear(size, 4 * size, bias=False)
        nn.init.orthogonal_(self.from_state.weight)
        nn.init.constant_(self.from_input.bias[size : 2 * size], 1.0)  # Start out remembering.

    def forward(self, inputs: Tensor, memory: Memory) -> Tensor:
        """The state after each row: the output, then the cell."""
        gates = self.from_input(inputs)
        if memory.resets is None:
            return self._advance(gates, memory.state)
        stored, resets = self._runs(memory.state), self._runs(memory.resets[:, None])
        learns = None if memory.learns is None else self._runs(memory.learns[:, None])
        state, states = stored[0], []
        for step, step_gates in enumerate(self._runs(gates)):
            state = self._advance(step_gates, torch.where(resets[step], stored[step], state))
            if learns is not None:
                state = torch.where(learns[step], state, state.detach())
            states.append(state)
        return torch.stack(states, dim=1).flatten(0, 1)[: len(inputs)]

    def _runs(self, rows: Tensor) -> tuple[Tensor, ...]:
        """[rows, width] as `length` tensors of [runs, width], the last run filled with zeros."""
        if missing := -len(rows) % self.length:
            rows = torch.cat([rows, rows.new_zeros(missing, rows.shape[1])])
        return rows.reshape(-1, self.length, rows.shape[1]).unbind(1)

    def _advance(self, gates: Tensor, state: Tensor) -> Tensor:
        output, cell = state.chunk(2, dim=1)
        write, keep, content, read = (gates + self.from_state(output)).chunk(4, dim=1)
        cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
        return torch.cat([read.sigmoid() * cell.tanh(), cell], dim=1)


class NoisyLinear(nn.Linear):
    """A layer with learned, factorised noise (Fortunato et al. 2018, arXiv 1706.10295)."""

    def __init__(self, inputs: int, outputs: int, sigma0: float) -> None:
        super().__init__(inputs, outputs)
        sigma = sigma0 / math.sqrt(inputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma))

    def perturbed(self, inputs: Tensor, noise: Tensor) -> Tensor:
        """`noise` is a standard normal number for each input, then one for each output."""
        into, out_of = (noise.sign() * noise.abs().sqrt()).split(list(self.weight.shape[::-1]))
        weight = self.weight + self.weight_sigma * torch.outer(out_of, into)
        return functional.linear(inputs, weight, self.bias + self.bias_sigma * out_of)


class Network(nn.Module):
    """Encoder, hidden layers, optional LSTM, output layer.

    `extra_inputs` numbers, such as an action, join the features after the encoder. With `sigma0`
    the dense layers are noisy.
    """

    def __init__(
        self,
        observations: ObservationCodec,
        config: ModelConfig,
        num_outputs: int,
        *,
        extra_inputs: int = 0,
        sigma0: float | None = None,
    ) -> None:
        super().__init__()
        self.activation = config.fcnet_activation
        self.encoder, features = make_encoder(observations, config)
        widths = [features + extra_inputs, *config.fcnet_hiddens]
        shapes = list(zip(widths, config.fcnet_hiddens, strict=False))
        shapes.append((config.lstm_cell_size if config.use_lstm else widths[-1], num_outputs))
        self.layers = nn.ModuleList(
            nn.Linear(*shape) if sigma0 is None else NoisyLinear(*shape, sigma0) for shape in shapes
        )
        self.noise_sizes = [] if sigma0 is None else [sum(shape) for shape in shapes]
        self.state_size = 2 * config.lstm_cell_size if config.use_lstm else 0
        self.recurrence = (
            Recurrence(widths[-1], config.lstm_cell_size, config.max_seq_len)
            if config.use_lstm
            else None
        )

    def forward(
        self,
        obs: Tensor,
        memory: Memory | None = None,
        *,
        extra: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the recurrent state after each row if there is one."""
        x, state = self.encoder(obs), None
        if extra is not None:
            x = torch.cat([x, extra], dim=1)
        activate = _ACTIVATIONS[self.activation]
        noises = None if noise is None else noise.split(self.noise_sizes)
        layers = list(self.layers)
        for index, layer in enumerate(layers):
            is_last = layer is layers[-1]
            if is_last and self.recurrence is not None:
                state = self.recurrence(x, memory)
                x = state[:, : self.state_size // 2]
            if noises is None:
                x = functional.linear(x, layer.weight, layer.bias)  # type: ignore[arg-type]
            else:
                x = layer.perturbed(x, noises[index])  # type: ignore[operator]
            x = x if is_last else activate(x)
        return x, state

    def initialize_orthogonally(self, output_gains: Tensor) -> None:
        """What policy gradients learn best from. A user's own encoder is left as it is."""
        convolutions = self.encoder.modules() if isinstance(self.encoder, Pictures) else ()
        for layer in (*convolutions, *self.layers):
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, 1 if layer is self.layers[-1] else math.sqrt(2))
                nn.init.zeros_(layer.bias)
                last = layer
        with torch.no_grad():
            last.weight *= output_gains[:, None]


class Model(nn.Module):
    """All the networks of one policy. `actor` is the one that picks actions."""

    actor: Network

    @property
    def state_size(self) -> int:
        return self.actor.state_size

    def act(
        self, obs: Tensor, state: Tensor | None, noise: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """One step of `actor`."""
        return self.actor(obs, None if state is None else Memory(state), noise=noise)
