"""Multi-agent PPO, with a central critic (Yu et al. 2022, arXiv 2103.01955)."""

from pydantic import Field
from torch import nn

import flowrl as fl
from flowrl.configs import Count, ModelConfig, StateSource


class MAPPOModelConfig(ModelConfig):
    fcnet_hiddens: list[Count] = Field(default=[128, 128])


class MAPPOPolicy(fl.PPOPolicy):
    """MAPPO's policy: PPO's loss, with a critic that sees the global state too."""

    class Config(fl.PPOPolicy.Config):
        entropy_coeff: fl.Schedule = 0.001
        model: MAPPOModelConfig = Field(default_factory=MAPPOModelConfig)

    needs_env_state = True

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return fl.ActorCritic(*spaces, self.config.model, state_space=self.state_space)


class MAPPO(fl.Algorithm):
    """On-policy, for cooperating agents and any space: PPO's plan, with a central critic.

    Yu et al. 2022, arXiv 2103.01955. Each agent acts on its own observation, and maximises its own
    reward. It reports PPO's statistics.
    """

    class Config(MAPPOPolicy.Config, fl.PPO.Config):
        env_state: StateSource = "auto"
        obs_agent_id: bool = True
        train_batch_size: Count = 512
        num_sgd_iter: Count = 4

    policy_class = MAPPOPolicy
    execution_plan = fl.PPO.execution_plan
