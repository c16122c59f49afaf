"""`TupleAgents`: a Gymnasium env with a tuple of agents, as a parallel PettingZoo env."""

from typing import Any

import numpy as np
from gymnasium import spaces

from flowrl.data.observations import ObservationCodec
from flowrl.envs.protocol import malformed_step, reset_env
from flowrl.errors import ConfigError, DataError


class TupleAgents:
    """A wrapper that makes a parallel PettingZoo env of a Gymnasium env with a tuple of agents.

    The agents are `agent_0`, `agent_1` and so on. Each gets the env's info, and `state()` is all
    the observations, end to end. In `env_wrappers`, it must be the last that takes a Gymnasium env.

    Args:
        env: An env whose two spaces are `Tuple`s with a part for each agent. Its reward,
            `terminated` and `truncated` may each be one value for all, or one for each agent.
    """

    def __init__(self, env: Any) -> None:
        seen, done = (getattr(env, name, None) for name in ("observation_space", "action_space"))
        are_tuples = isinstance(seen, spaces.Tuple) and isinstance(done, spaces.Tuple)
        if not (are_tuples and len(env.observation_space) == len(env.action_space)):
            raise ConfigError(
                "TupleAgents needs an observation space and an action space that are Tuples with "
                f"a part for each agent, not {seen} and {done}."
            )
        self.env = env
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self.agents: list[str] = []
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self._codec = ObservationCodec(env.observation_space)
        self._observations: Any = None
        self._actions: list[Any] = [None] * len(env.action_space)  # One who left repeats its last.

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: str) -> spaces.Space:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> spaces.Space:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        self._observations, info = reset_env(self.env, seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._by_agent(self._observations, "observation"), dict.fromkeys(self.agents, info)

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        for index, agent in enumerate(self.possible_agents):
            self._actions[index] = actions.get(agent, self._actions[index])
        result = self.env.step(tuple(self._actions))
        if len(result) != 5:
            raise malformed_step(result)
        self._observations, reward, terminated, truncated, info = result
        observations = self._by_agent(self._observations, "observation")
        rewards = self._shared_or_by_agent(reward, "reward")
        terminations = self._shared_or_by_agent(terminated, "terminated")
        truncations = self._shared_or_by_agent(truncated, "truncated")
        infos = dict.fromkeys(self.agents, info)
        self.agents = [a for a in self.agents if not (terminations[a] or truncations[a])]
        return observations, rewards, terminations, truncations, infos

    def state(self) -> np.ndarray:
        return self._codec.encode(self._observations).astype(np.float32)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _shared_or_by_agent(self, value: Any, name: str) -> dict[str, Any]:
        return self._by_agent(value, name) if np.ndim(value) else dict.fromkeys(self.agents, value)

    def _by_agent(self, values: Any, name: str) -> dict[str, Any]:
        if len(values) != len(self.possible_agents):
            raise DataError(
                f"The env's {name} has {len(values)} entries, but its spaces have "
                f"{len(self.possible_agents)} agents."
            )
        pairs = zip(self.possible_agents, values, strict=True)
        return {agent: value for agent, value in pairs if agent in self.agents}
