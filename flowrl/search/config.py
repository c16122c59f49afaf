"""The settings of the tree search, and of ranked rewards."""

from typing import Annotated

from pydantic import Field

from flowrl.settings import Count, Fraction, NonNegative, Positive, Settings, Whole


class MCTSConfig(Settings):
    """The settings under `mcts_config`: the Monte Carlo tree search.

    Each simulation descends by the legal move with the highest `Q + c P √(1 + ΣN) / (1 + N)`, takes
    one step in the env, and asks the network for the new state's priors P and value. Self-play
    keeps the subtree from move to move, until the fragment ends. Evaluation takes the most visited
    move, without noise.
    """

    puct_coefficient: NonNegative = 1.0
    """PUCT's c: how much the priors and the visit counts weigh against the values."""
    num_simulations: Count = 30
    """Simulations for each move."""
    temperature: NonNegative = 2 / 3
    """Moves are drawn from visits^(1 / temperature), which is also the training target. 0 keeps
    only the most visited. RLlib's setting is the reciprocal.
    """
    dirichlet_epsilon: Fraction = 0.25
    """The Dirichlet noise's share of the root's priors."""
    dirichlet_noise: Positive = 0.03
    """The Dirichlet noise's concentration α. With few legal moves, 1.0 explores better."""
    argmax_tree_policy: bool = False
    """Whether to play the most visited move in training too."""
    add_dirichlet_noise: bool = True
    """Whether to mix Dirichlet noise into the root's priors, once a move, in training."""


class RankedRewardsConfig(Settings):
    """The settings under `ranked_rewards`, which `RankRewards` follows (arXiv 1807.01672)."""

    enable: bool = True
    """Whether a puzzle's outcome is the rank of its return. Two-player games are never ranked."""
    percentile: Annotated[NonNegative, Field(le=100)] = 75
    """A return above this percentile of the recent ones wins, and one below it loses."""
    buffer_max_length: Count = 1000
    """How many recent returns are kept."""
    initialize_buffer: bool = True
    """Whether the recent returns start with some from random play."""
    num_init_rewards: Whole = 100
    """Episodes of random play that they start with."""
