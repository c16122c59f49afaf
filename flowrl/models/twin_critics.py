"""The model of SAC, TD3 and TQC."""

from gymnasium import Space
from torch import Tensor, nn

from flowrl.data.actions import ActionCodec
from flowrl.models.config import ModelConfig
from flowrl.models.network import BuiltInModel, Network
from flowrl.models.sde import SDENetwork


class Critic(Network):
    """The value of an action, [rows]; or several figures of it, [rows, outputs]."""

    def forward(self, obs: Tensor, actions: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(obs, extra=actions).squeeze(1)


class TwinCritics(BuiltInModel):
    """The built-in model of SAC, TD3 and TQC: an `actor(obs)`, and `critics` of `(obs, actions)`.

    Args:
        observation_space: The policy's observation space.
        action_space: A bounded, continuous space.
        config: The policy's `config.model`.
        outputs_per_action: The actor's outputs for each action dimension: 1 for a deterministic
            actor, 2 for means and then log standard deviations.
        num_critics: The number of critics.
        critic_outputs: Each critic's outputs, such as its quantiles.
    """

    acting_parts = ("actor",)

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: ModelConfig,
        outputs_per_action: int = 1,
        *,
        num_critics: int = 2,
        critic_outputs: int = 1,
    ) -> None:
        super().__init__()
        size = ActionCodec(action_space).num_continuous
        if outputs_per_action == 2 and config.use_sde:
            self.actor = SDENetwork(observation_space, config, size, shapes_features=True)
        else:
            self.actor = Network(observation_space, config, outputs_per_action * size)
        hiddens = config.critic_hiddens
        self.critics = nn.ModuleList(
            Critic(observation_space, config, critic_outputs, hiddens=hiddens, extra_inputs=size)
            for _ in range(num_critics)
        )
