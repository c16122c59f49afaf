"""Asking a policy for actions."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from flowrl.errors import ConfigError, DataError
from flowrl.foreign_names import AttributeHints


class Player(AttributeHints):
    """Acts with a policy's newest weights, and a random generator that training never sees."""

    def __init__(self, policy: Any, seed: int | None = None) -> None:
        self.policy = policy
        self.behavior = policy.make_behavior()
        self.behavior.assign(np.random.SeedSequence(seed), worker_index=0, num_workers=0)
        self._initial = self.initial_state()
        self._states: dict[Hashable, Any] = {}  # By agent.

    def initial_state(self) -> np.ndarray | None:
        """The recurrent state at the start of an episode.

        Returns:
            An array to pass as `state`, or None if the policy is not recurrent.
        """
        states = self.current_behavior(lent=True).initial_state(1)
        return None if states is None else states[0]

    def compute_action(
        self,
        obs: Any,
        explore: bool = False,
        *,
        state: np.ndarray | None = None,
        episode_start: bool = False,
        agent_id: Hashable | None = None,
    ) -> Any:
        """The action for one observation.

        A recurrent policy keeps its state from call to call, for each agent, unless you pass one.

        Args:
            obs: An observation as the env gives it.
            explore: Whether to explore as in training. Otherwise the action is the greedy one.
            state: A recurrent state that you keep, from `initial_state()` or the last call.
            episode_start: Whether `obs` begins an episode. That resets the state that the player
                keeps for this agent, and any exploration noise that it holds.
            agent_id: The agent whose observation it is, in a multi-agent env.

        Returns:
            An action of the env's own space; with `state`, `(action, next_state)`.
        """
        if state is not None:
            self._check_state(state, ())
        if episode_start:
            self._states[agent_id] = self.initial_state()
            self.behavior.end_episode(0)
        remembered = self._states.get(agent_id, self._initial)
        before = remembered if state is None else np.asarray(state, self._state_dtype)
        actions, _, after = self.act(
            self.encode(obs, agent_id), None if before is None else before[None], explore
        )
        action = self.policy.actions.decode(actions[0])
        if after is None:
            return action
        if state is None:
            self._states[agent_id] = after[0]
            return action
        return action, after[0]

    def compute_actions(
        self,
        observations: Sequence[Any],
        explore: bool = False,
        *,
        state: Any = None,
        agent_ids: Sequence[Hashable] | None = None,
    ) -> Any:
        """The actions for several observations, from one forward pass.

        Args:
            observations: A list of observations as the env gives them, or an array of them.
            explore: Whether to explore as in training. Otherwise the actions are the greedy ones.
            state: A recurrent state for each observation, as the rows of an array. Without it, a
                recurrent policy takes each observation for the start of an episode.
            agent_ids: The agent of each observation, in a multi-agent env.

        Returns:
            A list of actions; with `state`, `(actions, next_state)`.
        """
        if isinstance(observations, Mapping) or not hasattr(observations, "__len__"):
            raise DataError(f"compute_actions takes a list of observations: {observations!r:.100}.")
        if state is not None:
            self._check_state(state, (len(observations),))
        agents = [None] * len(observations) if agent_ids is None else list(agent_ids)
        if isinstance(agent_ids, str) or len(agents) != len(observations):
            raise DataError(
                f"agent_ids must name an agent for each of {len(observations)} observations, not "
                f"{agent_ids!r:.100}."
            )
        if not len(observations):
            return [] if state is None else ([], state)
        stored = np.concatenate(list(map(self.encode, observations, agents)))
        initial = self.current_behavior(lent=True).initial_state(len(stored))
        before = initial if state is None else np.asarray(state, self._state_dtype)
        actions, _, after = self.act(stored, before, explore)
        decoded = self.policy.actions.decode_rows(actions)
        return decoded if state is None else (decoded, after)

    def act(self, stored: np.ndarray, state: np.ndarray | None, explore: bool) -> Any:
        with self.policy.weights_lock:  # The weights are only lent, and a thread may be training.
            return self.current_behavior(lent=True).act(stored, state, explore, range(len(stored)))

    def encode(self, obs: Any, agent_id: Hashable | None = None) -> np.ndarray:
        """`obs` as a batch of one stored row."""
        stored = self.policy.observations.encode(obs, agent_id)
        if not np.isfinite(stored).all():
            raise DataError(f"Cannot act on an observation with NaN or inf in it: {obs!r}.")
        return stored[None]

    def current_behavior(self, lent: bool = False) -> Any:
        self.behavior.load(self.policy.snapshot(lent=lent))
        return self.behavior

    @property
    def _state_dtype(self) -> Any:
        return np.asarray(self._initial).dtype

    def _check_state(self, state: Any, rows: tuple[int, ...]) -> None:
        if self._initial is None:
            raise ConfigError("This policy is not recurrent, so it takes no state.")
        if np.shape(state) != (*rows, *self._initial.shape):
            raise DataError(
                f"state must be {'a row of ' * len(rows)}the {self._initial.size} numbers that "
                f"initial_state() or the last call gave, not of shape {np.shape(state)}."
            )
