"""The model of the policy-gradient algorithms."""

from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from flowrl.data.actions import ActionCodec
from flowrl.data.observations import ObservationCodec
from flowrl.errors import ConfigError
from flowrl.maths.distributions import ActionDistribution, masked
from flowrl.models.config import ModelConfig
from flowrl.models.network import BuiltInModel, Network
from flowrl.models.recurrence import RecurrentState
from flowrl.models.sde import SDENetwork

State = Tensor | RecurrentState | None


class ActorCritic(BuiltInModel):
    """The built-in model of the policy-gradient algorithms: an actor and a critic.

    `forward(obs)` gives the action distribution and the values. Discrete choices are categorical,
    and continuous actions Gaussian with a learned `log_std`. Its outputs are in half-widths from
    the middle of the action space, so that the env's units do not matter.

    Args:
        observation_space: The policy's observation space.
        action_space: The policy's action space.
        config: The policy's `config.model`. With `vf_share_layers` there is one network, whose last
            output is the value.
        critic: Whether it has a critic. Without one the values are None, unless layers are shared.
        state_space: The space of the column `env_state`, for a central critic. `forward` then
            leaves the values to `value(obs, env_state)`, which is not recurrent.
    """

    holds_state = True

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: ModelConfig,
        *,
        critic: bool = True,
        state_space: Space | None = None,
    ) -> None:
        super().__init__()
        actions = ActionCodec(action_space)
        self.categories = actions.categories
        self.action_scale = actions.scale()
        self.shares_layers = config.vf_share_layers
        self.mask = ObservationCodec(observation_space).mask_slice
        size = sum(actions.categories) + actions.num_continuous
        gains = [0.01] * size + [1.0] * config.vf_share_layers  # Start out near uniform.
        if not config.use_sde:
            self.actor = Network(observation_space, config, len(gains))
        elif self.categories:
            raise ConfigError(f"model.use_sde needs continuous actions, not {action_space}.")
        else:
            self.actor = SDENetwork(observation_space, config, size, shapes_features=False)
        self.actor.initialize_orthogonally(torch.tensor(gains))
        self.critic = None
        self.is_central = state_space is not None
        if state_space is not None:
            if config.vf_share_layers:
                raise ConfigError(
                    "A central critic sees more than the actor, so model.vf_share_layers must be "
                    "False."
                )
            observation_space = spaces.Tuple([state_space, observation_space])
            config = config.model_copy(update={"use_lstm": False, "custom_model": None})
        if critic and not config.vf_share_layers:
            self.critic = Network(observation_space, config, 1, hiddens=config.critic_hiddens)
            self.critic.initialize_orthogonally(torch.ones(1))
        self.log_std = None
        if actions.num_continuous and not config.use_sde:
            self.log_std = nn.Parameter(torch.full((actions.num_continuous,), config.log_std_init))

    def forward(self, obs: Tensor, state: State = None) -> tuple[Any, ...]:
        """The action distribution and the values; with an LSTM, also the next state."""
        outputs, after = self.run(self.actor, obs, state)
        if self.is_central:
            distribution = self.distribution(outputs, obs)
            return (distribution,) if state is None else (distribution, after)
        if self.critic is None:
            values = outputs[:, -1] if self.shares_layers else None
        else:
            values, critics = self.run(self.critic, obs, state)
            values = values.squeeze(1)
            after = None if after is None else torch.cat([after, critics], dim=1)
        found = self.distribution(outputs, obs), values
        return found if state is None else (*found, after)

    def value(self, obs: Tensor, env_state: Tensor) -> Tensor:
        """The central critic's value of each row."""
        parts = [part.reshape(obs.shape[0], -1).float() for part in (env_state, obs)]
        return self.value_network(torch.cat(parts, dim=1)).squeeze(1)

    def distribution(self, outputs: Tensor, obs: Tensor) -> ActionDistribution:
        """The distribution that `actor`'s outputs stand for."""
        if self.shares_layers:
            outputs = outputs[:, :-1]
        log_std: Tensor | None = self.log_std
        if isinstance(self.actor, SDENetwork):
            outputs, log_std = outputs.chunk(2, dim=1)
        if self.mask is not None or self.action_scale:
            logits, means = outputs.tensor_split([sum(self.categories)], dim=1)
            if self.action_scale:
                center, reach = map(outputs.new_tensor, self.action_scale)
                means, log_std = center + reach * means, reach.log() + log_std  # type: ignore[operator]
            logits = masked(logits, obs, self.mask)
            outputs = torch.cat([logits, means], dim=1) if self.categories else means
        return ActionDistribution(outputs, self.categories, log_std)

    def run(self, network: Network, obs: Tensor, state: State) -> tuple[Tensor, Any]:
        """One network's outputs, and its own part of the next state."""
        if state is None:
            return network(obs), None
        given = RecurrentState(state) if isinstance(state, Tensor) else state
        parts = given.state.split(network.state_size, dim=1)
        return network(obs, given._replace(state=parts[network is not self.actor]))

    @property
    def value_network(self) -> Network:
        """The network whose last output is the value."""
        return self.actor if self.critic is None else self.critic

    @property
    def acting_networks(self) -> dict[str, Network]:
        is_recurrent = self.critic is not None and self.critic.state_size
        return super().acting_networks | ({"critic": self.value_network} if is_recurrent else {})
