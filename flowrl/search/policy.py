"""`SearchPolicy`: acting by tree search over a model's priors and values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Discrete
from pydantic import Field, model_validator
from torch import Tensor, nn

from flowrl.data.batch import SampleBatch
from flowrl.errors import ConfigError, DataError
from flowrl.maths.distributions import ActionDistribution, masked
from flowrl.models.actor_critic import ActorCritic
from flowrl.models.network import is_unchanged
from flowrl.policies.checks import ROWS, blaming
from flowrl.policies.config import PolicyConfig
from flowrl.policies.policy import Policy, Tensors
from flowrl.policies.training import Columns
from flowrl.search.behavior import MCTS_POLICIES, NEXT_PLAYER, PLAYER, SearchBehavior
from flowrl.search.config import MCTSConfig
from flowrl.search.mcts import SearchSettings
from flowrl.search.player import SearchPlayer
from flowrl.search.ranking import Bar


class SearchPolicy(Policy):
    """The base of the policies that act by tree search, in a Discrete space.

    The model's `forward(obs)` gives `(a Categorical over the moves, values)`. Its rollouts have the
    search's choice in `mcts_policies`, and in a two-player game `player` and `next_player`. A loss
    also finds the episode's outcome in `value_targets`, which it computes unless an operator, such
    as `RankRewards`, has added them:

    - With two players, the outcome is the discounted return from the mover's side. In the search,
      signs flip when the player changes, and an untried move is worth 0.
    - In a ranked puzzle it is +1 or −1. In the search, an end is worth its rank, plus a term below
      1 that prefers the higher return.
    - In any other puzzle it is the discounted return. In the search, values are scaled to the range
      that the root has seen, and an untried move is worth its siblings' mean.

    Where a time limit cuts an episode that is not ranked, the network's value of its last state
    stands for the rest.
    """

    class Config(PolicyConfig):
        mcts_config: MCTSConfig = Field(default_factory=MCTSConfig)
        """The Monte Carlo tree search."""
        search: bool = True
        """Whether to act by search. False plays the network alone, and is only for evaluation."""

        @model_validator(mode="after")
        def _is_not_recurrent(self) -> Self:
            if self.model.use_lstm:
                raise ValueError(
                    "AlphaZero values states, not histories: it cannot use model.use_lstm."
                )
            return self

    acting_settings = ("mcts_config", "search", "opponent", "opening_moves")
    player_class = SearchPlayer
    _own_state = ("bar",)
    bar: Bar | None = None  # `RankRewards` sets it. Without one, returns are not ranked.

    def make_model(self) -> nn.Module:
        return ActorCritic(self.observation_space, self.action_space, self.config.model)

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """The log-probability of each move, [rows, moves], and the values."""
        logits, values = _logits_and_values(self.model, batch["obs"])
        return self.masked(logits, batch["obs"]).log_softmax(dim=1), values

    def check_spaces(self) -> None:
        if not isinstance(self.action_space, Discrete):
            raise ConfigError(
                f"AlphaZero tries moves one by one, so it needs Discrete actions, not "
                f"{self.action_space}. Wrap the env to offer a discrete choice; or for continuous "
                "actions use SAC, TD3 or PPO."
            )
        super().check_spaces()

    @property
    def needs_complete_episodes(self) -> bool:
        return True

    def _check_model(self, obs: Tensor) -> None:
        with blaming("The model's forward(), which must give (a Categorical, values),", obs):
            logits, values = _logits_and_values(self.model, obs)
        if (logits.shape, values.shape) != ((ROWS, *self.actions.categories), (ROWS,)):
            raise ConfigError(
                f"The model's forward() must give a Categorical over {self.action_space}, and one "
                "value a row."
            )

    def make_behavior(self) -> SearchBehavior:
        if is_unchanged(self.model, ActorCritic):
            networks = dict.fromkeys([self.model.actor, self.model.value_network])
            model = self._acting_model(networks, _search_outputs, joined=True)
        else:
            model = self._torch_model(_search_outputs)
        settings = SearchSettings(**self.config.mcts_config.to_dict())
        return SearchBehavior(self.spec, model, settings, self.config.search)

    def act_function(self) -> Callable[..., Any]:
        start = int(self.actions.pack_discrete(np.zeros((), int)))
        return _Greedy(self.observations.mask_slice, start)

    def prepare(self, batch: SampleBatch) -> Columns:
        if MCTS_POLICIES not in batch:
            raise DataError(
                f"AlphaZero learns from searches, but {batch!r} has no {MCTS_POLICIES}."
            )
        columns = self._counted_from_zero(super().prepare(batch))
        if SampleBatch.VALUE_TARGETS not in columns:
            columns[SampleBatch.VALUE_TARGETS] = self.outcomes(columns, batch.trajectory_ends())
        return columns

    def outcomes(self, columns: Columns, ends: np.ndarray) -> np.ndarray:
        """Each row's discounted return from its mover's side. Only a true end is worth 0."""
        carries = np.full(len(ends), self.config.gamma)
        if PLAYER in columns:
            next_players = np.where(ends, columns[NEXT_PLAYER], np.roll(columns[PLAYER], -1))
            carries[next_players != columns[PLAYER]] *= -1
        outcomes = columns[SampleBatch.REWARDS].astype(np.float64)
        if len(cut := np.flatnonzero(ends & ~columns[SampleBatch.TERMINATEDS].astype(bool))):
            last = {SampleBatch.OBS: columns[SampleBatch.NEW_OBS][cut]}
            values = self.infer(lambda rows: self.forward(rows)[1], last)
            outcomes[cut] += carries[cut] * values
        carries[ends] = 0
        onward, totals = 0.0, []
        for outcome, carry in zip(outcomes[::-1].tolist(), carries[::-1].tolist(), strict=True):
            totals.append(onward := outcome + carry * onward)
        return np.array(totals[::-1], np.float32)

    def acting_extra(self) -> Bar | None:
        return self.bar

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"bar": self.bar and list(self.bar)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.bar = state["bar"] and Bar(*state["bar"])


def _logits_and_values(model: nn.Module, obs: Tensor) -> tuple[Tensor, Tensor]:
    distribution, values = model(obs)
    is_built_in = isinstance(distribution, ActionDistribution)
    return distribution.inputs if is_built_in else distribution.logits, values.reshape(-1)


def _search_outputs(model: nn.Module, obs: Tensor, state: None, noise: None) -> tuple[Tensor, None]:
    logits, values = _logits_and_values(model, obs)
    return torch.cat([logits, values[:, None]], dim=1), None


@dataclass(frozen=True)
class _Greedy:
    """For export: the network's likeliest legal move."""

    mask: slice | None
    start: int

    def __call__(self, model: nn.Module, obs: Tensor, state: None, explore: bool) -> Any:
        logits, _ = _logits_and_values(model, obs)
        return masked(logits, obs, self.mask).argmax(1) + self.start, {}, None
