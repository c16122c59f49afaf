"""Asking an algorithm for actions, policies and weights."""

from collections.abc import Mapping, Sequence
from typing import Any

from flowrl.data.batch import DEFAULT_POLICY_ID
from flowrl.data.weights import PolicyWeights
from flowrl.policies.player import Player
from flowrl.policies.policy import Policy
from flowrl.workers.worker_set import WorkerSet


class Acting:
    """The part of `Algorithm` that needs no plan."""

    workers: WorkerSet
    _players: dict[Policy, Player]

    def compute_action(
        self, obs: Any, explore: bool = False, *, policy_id: str = DEFAULT_POLICY_ID, **options: Any
    ) -> Any:
        """The policy's action for one observation, in the env's own space.

        Args:
            obs: An observation, as the env gives it.
            explore: Whether to explore as in training, or act greedily.
            policy_id: The policy that acts.
            **options: `agent_id` names the agent whose observation it is. A recurrent policy keeps
                each agent's state from call to call, until `episode_start=True`; or pass `state`,
                from `initial_state()` or the last call. AlphaZero takes `env`, to search from.

        Returns:
            The action; if `state` was given, `(action, state)`.
        """
        return self.player(policy_id).compute_action(obs, explore, **options)

    def compute_actions(
        self,
        observations: Sequence[Any],
        explore: bool = False,
        *,
        policy_id: str = DEFAULT_POLICY_ID,
        **options: Any,
    ) -> Any:
        """The policy's action for each of several observations, from one forward pass.

        Args:
            observations: A list of observations, as the env gives them.
            explore: Whether to explore as in training, or act greedily.
            policy_id: The policy that acts.
            **options: `agent_ids` names the agent of each. A recurrent policy takes each for the
                start of an episode, unless `state` has a row for each.

        Returns:
            A list of actions; if `state` was given, `(actions, state)`.
        """
        return self.player(policy_id).compute_actions(observations, explore, **options)

    def initial_state(self, policy_id: str = DEFAULT_POLICY_ID) -> Any:
        """The recurrent state that a policy starts an episode with; None if it is not recurrent.

        Args:
            policy_id: The policy's id.
        """
        return self.player(policy_id).initial_state()

    def player(self, policy_id: str = DEFAULT_POLICY_ID) -> Player:
        policy = self.get_policy(policy_id)
        if policy not in self._players:
            self._players[policy] = policy.player_class(policy, self.workers.seed)
        self._players[policy].behavior.timestep = self.workers.sampling.steps_sampled
        return self._players[policy]

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Policy:
        """The `Policy` that is trained in the driver.

        Args:
            policy_id: The policy's id.
        """
        return self.workers.get_policy(policy_id)

    def get_weights(self) -> dict[str, PolicyWeights]:
        """A copy of every policy's weights, as `{policy_id: {name: array}}`."""
        return self.workers.get_weights()

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        """Take over weights, also in the target networks and on all workers.

        Args:
            weights: What `get_weights` gave, which also carries the observation filter.
        """
        self.workers.set_weights(weights)
