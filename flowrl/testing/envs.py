"""Envs that pay what their script says, whatever the actions."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from flowrl.errors import ConfigError
from flowrl.testing.batches import Ending, ending_flags


class ScriptedEnv(gymnasium.Env[np.ndarray, Any]):
    """A Gymnasium env that pays fixed rewards, whatever the actions.

    It observes `[steps taken]`, has two actions, and has snapshots.

    Args:
        rewards: The reward of each step of an episode.
        ending: Whether an episode is then `"terminated"` or `"truncated"`.

    Attributes:
        actions: All the actions that it was sent.
    """

    def __init__(self, rewards: Sequence[float] = (1, 1, 1), ending: Ending = "terminated") -> None:
        if not len(rewards):
            raise ConfigError("A scripted episode needs at least one reward.")
        self.observation_space = spaces.Box(0, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.rewards = list(rewards)
        self.actions: list[Any] = []
        self._ending = ending_flags(ending)
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.set_state(0), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.actions.append(copy.copy(action))
        reward = float(self.rewards[self._steps])
        obs = self.set_state(self._steps + 1)
        terminated, truncated = self._ending if self._steps == len(self.rewards) else (False, False)
        return obs, reward, terminated, truncated, {}

    def get_state(self) -> int:
        return self._steps

    def set_state(self, snapshot: int) -> np.ndarray:
        self._steps = snapshot
        return np.array([snapshot], np.float32)


class ScriptedMultiAgentEnv:
    """A parallel PettingZoo env made of a `ScriptedEnv` for each agent.

    Args:
        rewards: Each agent's rewards, by its id. It leaves when they run out. By default, `"a"`
            earns 1 and `"b"` earns 2, for three steps.
        ending: Whether an agent is then `"terminated"` or `"truncated"`.

    Attributes:
        envs: Each agent's `ScriptedEnv`, which has the `actions` that it was sent.
    """

    def __init__(
        self, rewards: Mapping[str, Sequence[float]] | None = None, ending: Ending = "terminated"
    ) -> None:
        scripts = rewards or {"a": (1, 1, 1), "b": (2, 2, 2)}
        self.envs = {agent: ScriptedEnv(script, ending) for agent, script in scripts.items()}
        self.possible_agents = list(scripts)

    @property
    def agents(self) -> list[str]:
        return [agent for agent, env in self.envs.items() if env.get_state() < len(env.rewards)]

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.envs[agent].observation_space

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.envs[agent].action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        return _by_field({agent: env.reset(seed=seed) for agent, env in self.envs.items()})

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        return _by_field({agent: self.envs[agent].step(actions[agent]) for agent in self.agents})

    def get_state(self) -> dict[str, int]:
        return {agent: env.get_state() for agent, env in self.envs.items()}

    def set_state(self, snapshot: Mapping[str, int]) -> dict[str, np.ndarray]:
        return {agent: env.set_state(snapshot[agent]) for agent, env in self.envs.items()}

    def close(self) -> None:
        """It holds nothing to release."""


def _by_field(answers: Mapping[str, tuple[Any, ...]]) -> tuple[dict[str, Any], ...]:
    """From a tuple for each agent to a tuple of dicts by agent."""
    fields = zip(*answers.values(), strict=True)
    return tuple(dict(zip(answers, field, strict=True)) for field in fields)
