"""From what a user passes as `policy` to a class, spaces and settings for each policy id."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box

from flowrl.data.batch import DEFAULT_POLICY_ID
from flowrl.errors import ConfigError, FlowWarning
from flowrl.policies.policy import Policy
from flowrl.settings import Settings, changes_from_defaults, overlay


@dataclass(frozen=True)
class PolicySpec:
    """The description of one policy of several. What is None comes from the algorithm or the env.

    Args:
        policy_class: A subclass of `Policy`.
        observation_space: The observation space of the agents that it plays.
        action_space: Their action space.
        config: Settings laid over those that all policies share.
        state_space: The space of a row of the column `env_state`.
        num_agents: How many possible agents the env has.
    """

    policy_class: type[Policy] | None = None
    observation_space: Space | None = None
    action_space: Space | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    state_space: Box | None = None
    num_agents: int | None = None

    def build(self, seed: int | None = None, **changes: Any) -> Policy:
        assert self.policy_class and self.observation_space is not None
        assert self.action_space is not None
        spaces, config = (self.observation_space, self.action_space), {**self.config, **changes}
        policy_class = self.policy_class.for_spaces(*spaces)
        if policy_class is not self.policy_class:
            config = _part_for(
                policy_class, self.policy_class.config_class.parse(config), spaces[1]
            )
        team: dict[str, Any] = {"state_space": self.state_space, "num_agents": self.num_agents or 1}
        return policy_class(*spaces, config, seed, **team)

    def with_spaces(self, **spaces: Any) -> "PolicySpec":
        """With these in place of the ones that it leaves out."""
        return replace(self, **{k: v for k, v in spaces.items() if getattr(self, k) is None})

    def build_replica(self, seed: int | None, device: str) -> Policy:
        """The policy once more, on a worker or another learner."""
        with warnings.catch_warnings(
            action="ignore", category=FlowWarning
        ):  # The driver gave them.
            return self.build(seed, device=device)


def as_spec(entry: Any, default_class: type[Policy] | None = None) -> PolicySpec:
    """`entry` is a class, settings, `(class, settings)`, a `PolicySpec` or its fields, or None."""
    match entry:
        case PolicySpec():
            spec = entry
        case Mapping():
            spec = PolicySpec(config=entry)
        case (policy_class, config):
            spec = PolicySpec(policy_class, config=config or {})
        case (policy_class, observation_space, action_space, config):
            spec = PolicySpec(policy_class, observation_space, action_space, config or {})
        case _:
            spec = PolicySpec(entry)
    policy_class = spec.policy_class or default_class
    if not (isinstance(policy_class, type) and issubclass(policy_class, Policy)):
        raise ConfigError(f"policy must be a policy class, such as PPOPolicy, not {entry!r}.")
    return replace(spec, policy_class=policy_class)


def resolve_settings(
    policy: Any, policy_config: Mapping[str, Any] | Settings | None
) -> dict[str, PolicySpec]:
    """A spec for each policy id, with its settings complete and checked, but no spaces yet.

    `policy_config` is shared: each policy takes the settings that its class has, and whatever
    stands under its own id, unless that is a setting's name.
    """
    entries = policy if isinstance(policy, Mapping) else {DEFAULT_POLICY_ID: policy}
    if not entries or not all(isinstance(policy_id, str) for policy_id in entries):
        raise ConfigError(f"policy needs at least one policy, under a text id, not {policy!r}.")
    specs = {policy_id: as_spec(entry) for policy_id, entry in entries.items()}
    setting_names = [name for spec in specs.values() for name in _names(spec)]
    if isinstance(policy_config, Settings):
        shared, known = policy_config.to_dict(), policy_config.names()
    elif isinstance(policy_config, Mapping | None):
        shared = dict(policy_config or {})
        known = [*specs, *setting_names]
    else:
        raise ConfigError(f"policy_config must be a dict, not {policy_config!r}.")
    for policy_id, spec in specs.items():
        # An unknown name is kept, so that the policy's config refuses it with the nearest one.
        own = {k: v for k, v in shared.items() if k in _names(spec) or k not in known}
        is_setting = isinstance(policy_config, Settings) or policy_id in setting_names
        specs[policy_id] = with_settings(
            spec, overlay(own, {} if is_setting else shared.get(policy_id, {}))
        )
    return specs


def with_settings(spec: PolicySpec, base: Mapping[str, Any]) -> PolicySpec:
    assert spec.policy_class is not None
    config = spec.policy_class.config_class.parse(overlay(base, spec.config))
    return replace(spec, config=config.to_dict())


def _part_for(policy_class: type[Policy], config: Settings, action_space: Space) -> dict[str, Any]:
    names = policy_class.config_class.names()
    for path, value in changes_from_defaults(config):
        if path.partition(".")[0] not in names:
            raise ConfigError(f"{path}={value!r} has no effect on the actions {action_space}.")
    return {name: value for name, value in config.to_dict().items() if name in names}


def _names(spec: PolicySpec) -> list[str]:
    assert spec.policy_class is not None
    return spec.policy_class.config_class.names()
