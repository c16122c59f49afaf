"""The model of the Q-learners."""

from typing import Any

from gymnasium import Space
from torch import Tensor

from flowrl.data.actions import ActionCodec
from flowrl.maths.q_head import QHead
from flowrl.models.config import ModelConfig
from flowrl.models.network import BuiltInModel, Network
from flowrl.models.recurrence import RecurrentState


class QNetwork(BuiltInModel):
    """The built-in model of the Q-learners, whose `forward(obs)` gives `[rows, actions]` Q-values.

    Args:
        observation_space: The policy's observation space.
        action_space: A Discrete space.
        config: The policy's `config.model`.
        dueling: Whether the Q-values are a state value plus zero-mean advantages.
        num_atoms: Above 1, it gives the logits of a return distribution, `[rows, actions, atoms]`.
        sigma0: The initial scale of the dense layers' learned noise, for which `forward` takes
            `noise_size` standard normal numbers as `noise`. None is no noise.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: ModelConfig,
        *,
        dueling: bool = False,
        num_atoms: int = 1,
        sigma0: float | None = None,
    ) -> None:
        super().__init__()
        self.head = QHead(ActionCodec(action_space).categories[0], dueling, num_atoms)
        self.actor = Network(observation_space, config, self.head.num_outputs, sigma0=sigma0)
        self.noise_size = sum(self.actor.noise_sizes)

    def forward(
        self, obs: Tensor, state: Tensor | RecurrentState | None = None, noise: Tensor | None = None
    ) -> Any:
        if state is None:
            return self.head.scores(self.actor(obs, noise=noise))
        outputs, state = self.actor(obs, state, noise=noise)
        return self.head.scores(outputs), state
