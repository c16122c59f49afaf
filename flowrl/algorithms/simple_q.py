"""Deep Q-learning with nothing added (Mnih et al. 2015)."""

from typing import Any, Literal

import torch
from torch import nn
from torch.nn import functional

import flowrl as fl
from flowrl.configs import ReplayAlgorithmConfig


class SimpleQPolicy(fl.QPolicy):
    """SimpleQ's policy, whose loss is the Huber loss of `Q(s, a) − r − γ max Q̄(s′, ·)`."""

    has_target = True

    def make_model(self) -> nn.Module:
        return fl.QNetwork(self.observation_space, self.action_space, self.config.model)

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        q = self.apply_model(self.model, batch).gather(1, batch["actions"].view(-1, 1)).squeeze(1)
        with torch.no_grad():
            next_q = self.apply_model(self.target_model, batch, "new_obs")
            best = self.masked(next_q, batch["new_obs"]).amax(dim=1)
            goes_on = batch["terminateds"].logical_not()
            target = batch["rewards"] + goes_on * batch.get("discounts", self.config.gamma) * best
            stats = {"mean_q": q.mean(), "td_error": q - target}
        losses = functional.huber_loss(q, target, reduction="none")
        return (losses * batch["weights"] if "weights" in batch else losses).mean(), stats


def simple_q_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    buffer = config.make_buffer(workers)
    store = fl.ParallelRollouts(workers).for_each(config.storer(workers, local_buffer=buffer))
    train = fl.Replay(local_buffer=buffer).for_each(fl.TrainOneStep(workers))
    train = train.for_each(config.target_updater(workers))
    both = fl.Concurrently([store, train], mode="round_robin", output_indexes=[1])
    return fl.StandardMetricsReporting(both, workers, config)


class SimpleQ(fl.Algorithm):
    """Off-policy, for Discrete actions: a Q-network, a target network and uniform replay.

    Deep Q-learning with nothing added (Mnih et al. 2015). It reports `mean_q`.
    """

    class Config(SimpleQPolicy.Config, ReplayAlgorithmConfig):
        target_network_update_by: Literal["sampled", "trained"] = "trained"

    policy_class = SimpleQPolicy
    execution_plan = simple_q_plan
