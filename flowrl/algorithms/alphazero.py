"""AlphaZero (Silver et al. 2017, arXiv 1712.01815), for two-player games and for puzzles."""

import warnings
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import nn

import flowrl as fl
from flowrl.configs import Count, NonNegative, RankedRewardsConfig, Settings, Whole


class AlphaZeroPolicy(fl.SearchPolicy):
    """AlphaZero's policy, which learns to predict the search's choice and the episode's outcome.

    The loss is half the sum of the cross-entropy to the one and the squared error to the other.
    """

    class Config(fl.SearchPolicy.Config):
        lr: NonNegative = 5e-5

    def make_model(self) -> nn.Module:
        model = fl.ActorCritic(self.observation_space, self.action_space, self.config.model)
        with torch.no_grad():  # An untrained network should not mislead the search.
            model.value_network.layers[-1].get_parameter("weight")[-1] *= 0.01
        return model

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        log_priors, values = self.forward(batch)
        policy_loss = -(batch["mcts_policies"] * log_priors).sum(dim=1).mean()
        value_loss = (values - batch["value_targets"]).square().mean()
        return (policy_loss + value_loss) / 2, {"policy_loss": policy_loss, "vf_loss": value_loss}


def alphazero_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    rollouts = fl.ParallelRollouts(workers)
    if ranker := ranker_for(workers, config):
        rollouts = rollouts.for_each(ranker)
    concat = fl.ConcatBatches(config.train_batch_size)
    learn = fl.TrainOneStep(workers, None, config.num_sgd_iter, config.sgd_minibatch_size)
    if config.simple_optimizer:
        return fl.StandardMetricsReporting(
            rollouts.combine(concat).for_each(learn), workers, config
        )

    capacity, stored = config.replay_buffer_config.capacity, config.store_buffer_in_checkpoints
    buffer = fl.SimpleReplayBuffer(capacity, store_in_checkpoints=stored)
    buffer.learning_starts = config.learning_starts  # For a run resumed without its contents.
    store = rollouts.for_each(fl.StoreToReplay(local_buffer=buffer))
    train = (
        fl.Replay(local_buffer=buffer)
        .filter(fl.WaitUntilTimestepsElapsed(config.learning_starts))
        .combine(concat)
        .for_each(learn)
    )
    both = fl.Concurrently([store, train], mode="round_robin", output_indexes=[1])
    return fl.StandardMetricsReporting(both, workers, config)


def ranker_for(workers: fl.WorkerSet, config: Any) -> fl.RankRewards | None:
    ranked = config.ranked_rewards
    if not ranked.enable:
        return None
    if fl.SearchAlgorithm.has_two_players(workers):
        if ranked.to_dict() != RankedRewardsConfig().to_dict():
            message = "ranked_rewards has no effect on a two-player game."
            warnings.warn(message, fl.FlowWarning, stacklevel=2)
        return None
    if config.gamma not in (1, AlphaZeroPolicy.Config().gamma):
        message = "gamma has no effect with ranked_rewards, which rank undiscounted returns."
        warnings.warn(message, fl.FlowWarning, stacklevel=2)
    warm_start = ranked.num_init_rewards if ranked.initialize_buffer else 0
    return fl.RankRewards(workers, ranked.percentile, ranked.buffer_max_length, warm_start)


class BatchReplayConfig(Settings):
    """The settings of a replay buffer of whole batches."""

    capacity: Count = 1000
    """Batches kept, each one round of rollouts."""
    learning_starts: Whole = 1000
    """Env steps sampled before replay begins."""


class AlphaZero(fl.SearchAlgorithm):
    """For games and puzzles that can be rewound: a network learns from its own tree search.

    Silver et al. 2017, arXiv 1712.01815. It reports `policy_loss` and `vf_loss`.
    """

    class Config(AlphaZeroPolicy.Config, fl.SearchAlgorithm.Config):
        rollout_fragment_length: Count | Literal["auto"] = 200
        """The fewest env steps per env in a fragment, which holds whole episodes."""
        train_batch_size: Count = 4000
        sgd_minibatch_size: Whole = 128
        num_sgd_iter: Count = 30
        ranked_rewards: RankedRewardsConfig = Field(default_factory=RankedRewardsConfig)
        """How a puzzle's returns are ranked against recent ones."""
        simple_optimizer: bool = False
        """Whether to train on fresh rollouts only, with no replay buffer."""
        replay_buffer_config: BatchReplayConfig = Field(default_factory=BatchReplayConfig)
        """The replay buffer, which holds whole batches."""

        @property
        def learning_starts(self) -> int:
            return self.replay_buffer_config.learning_starts

        @model_validator(mode="after")
        def _settings_agree(self) -> Self:
            if not self.search:
                raise ValueError(
                    "Training needs the search: put search=False in evaluation_config."
                )
            replay = self.replay_buffer_config.to_dict()
            if self.simple_optimizer and replay != BatchReplayConfig().to_dict():
                message = (
                    "simple_optimizer=True has no replay_buffer_config and no learning_starts."
                )
                warnings.warn(message, fl.FlowWarning, stacklevel=2)
            return self

    policy_class = AlphaZeroPolicy
    execution_plan = alphazero_plan
