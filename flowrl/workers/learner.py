"""`Learner`: policies that learn, with no env and no workers."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box

from flowrl.errors import ConfigError, require_count
from flowrl.learning.threads import ThreadLimit
from flowrl.policies.specs import PolicySpec, resolve_settings
from flowrl.runtime.seeds import fresh_seed
from flowrl.settings import Settings
from flowrl.workers.config import WorkerConfig
from flowrl.workers.limits import learner_threads
from flowrl.workers.policy_holder import PolicyHolder


class Learner(PolicyHolder):
    """Policies that learn, with no env and no workers.

    It stands in for the `WorkerSet` of the training operators, in a plan whose batches come from
    elsewhere. Its schedules and its results count the rows trained on.

    Args:
        policy: A policy class, or a dict of them by id.
        observation_space: The space of the observations in the batches.
        action_space: The space of their actions.
        policy_config: The policy's settings, such as `lr` and `model`.
        seed: Seeds the weights and the plan's operators. None draws one.
        state_space: The space of the column `env_state`, for a policy that reads it.
        num_agents: The number of agents, for a policy that learns from joint batches.
    """

    samples = False

    def __init__(
        self,
        policy: Any,
        observation_space: Space,
        action_space: Space,
        *,
        policy_config: Mapping[str, Any] | Settings | None = None,
        seed: int | None = None,
        state_space: Box | None = None,
        num_agents: int | None = None,
    ) -> None:
        spaces: dict[str, Any] = {
            "observation_space": observation_space,
            "action_space": action_space,
        }
        for name, space in spaces.items():
            if not isinstance(space, Space):
                raise ConfigError(f"{name} must be a Gymnasium space, not {space!r:.100}.")
        if not isinstance(state_space, Box | None):
            raise ConfigError(f"state_space must be a Box, not {state_space!r:.100}.")
        if num_agents is not None:
            num_agents = require_count("num_agents", num_agents)
        spaces |= {"state_space": state_space, "num_agents": num_agents}
        config, specs = WorkerConfig(seed=seed), resolve_settings(policy, policy_config)
        specs = {policy_id: spec.with_spaces(**spaces) for policy_id, spec in specs.items()}
        self._found(specs, config, fresh_seed() if config.seed is None else config.seed)

    def _found(self, specs: Mapping[str, PolicySpec], config: WorkerConfig, seed: int) -> None:
        self.config = config
        PolicyHolder.__init__(self, seed)
        with self._stopped_on_failure():
            self.policy_map.found(specs, None)
            self.on_stop(ThreadLimit(learner_threads(self.policies.values(), self.config)).release)

    def describe(self) -> str:
        names = dict.fromkeys(type(policy).__name__ for policy in self.policies.values())
        return f"learner of {', '.join(names)}"

    def state_dict(self) -> dict[str, Any]:
        self._unsaved = "; ".join(self.policy_map.unsaved()) or None
        return {"team": self.policy_map.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy_map.load_state_dict(state["team"])
