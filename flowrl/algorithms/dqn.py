"""DQN with the six extensions of Rainbow (Hessel et al. 2017, arXiv 1710.02298)."""

from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

import flowrl as fl
from flowrl.configs import Count, Positive, PrioritizedAlgorithmConfig, Real


class DQNPolicy(fl.QPolicy):
    """DQN's policy, whose loss is the Huber loss of the TD error, or C51's cross-entropy."""

    class Config(fl.QPolicy.Config):
        double_q: bool = True
        """Whether the online network picks the next action that the target network values."""
        dueling: bool = True
        """Whether the output layer gives a state value and zero-mean advantages."""
        n_step: Count = 1
        """Steps of rewards in each return. Shorter fragments are lengthened to this."""
        noisy: bool = False
        """Whether dense layers have learned noise (NoisyNet), on top of `exploration_config`."""
        sigma0: Positive = 0.5
        """The initial scale of the noisy layers' noise."""
        num_atoms: Count = 1
        """Atoms in the distribution of returns (C51). 1 learns only the mean."""
        v_min: Real = -10.0
        """The lowest atom. The atoms must span the discounted returns."""
        v_max: Real = 10.0
        """The highest atom. The atoms must span the discounted returns."""

        @model_validator(mode="after")
        def _extensions_agree(self) -> Self:
            if self.noisy and self.exploration_config.type == "ParameterNoise":
                raise ValueError(
                    "ParameterNoise and noisy=True both perturb the weights: choose one."
                )
            if self.v_min >= self.v_max:
                raise ValueError("v_min must be less than v_max.")
            if not self.noisy:
                self.unused_without("noisy", "True", "sigma0")
            if self.num_atoms == 1:
                self.unused_without("num_atoms", "above 1", "v_min", "v_max")
            return self

    has_target = True

    def make_model(self) -> nn.Module:
        config = self.config
        return fl.QNetwork(
            *(self.observation_space, self.action_space, config.model),
            dueling=config.dueling,
            num_atoms=config.num_atoms,
            sigma0=config.sigma0 if config.noisy else None,
        )

    def setup(self) -> None:
        config, size = self.config, getattr(self.model, "noise_size", 0)
        if config.num_atoms > 1:
            atoms = np.linspace(config.v_min, config.v_max, config.num_atoms, dtype=np.float32)
            self.support = torch.tensor(atoms, device=self.device)
        self.noise = torch.zeros(2, size, device=self.device) if size else None

    def prepare(self, batch: fl.SampleBatch) -> dict[str, np.ndarray]:
        if self.noise is not None:  # One draw for the online network, and one for the target.
            draws = self.rng.standard_normal(tuple(self.noise.shape), np.float32)
            self.noise.copy_(torch.from_numpy(draws))
        return super().prepare(batch)

    def loss(self, batch: fl.Tensors) -> fl.Loss:
        noise, target_noise = [{}, {}] if self.noise is None else [{"noise": n} for n in self.noise]
        scores = chosen(self.apply_model(self.model, batch, **noise), batch["actions"])
        with torch.no_grad():
            later = online = self.apply_model(self.target_model, batch, "new_obs", **target_noise)
            if self.config.double_q:
                online = self.apply_model(self.model, batch, "new_obs", **noise)
            later = chosen(later, self.masked(self.q_values(online), batch["new_obs"]).argmax(1))
            goes_on = batch["terminateds"].logical_not()
            discounts = goes_on * batch.get("discounts", self.config.gamma)
        if self.support is None:
            target = batch["rewards"] + discounts * later
            losses = functional.huber_loss(scores, target, reduction="none")
            errors = scores.detach() - target
        else:
            atoms = batch["rewards"][:, None] + discounts[:, None] * self.support
            target = projected(atoms, later.softmax(1), self.support)
            losses = errors = -(target * scores.log_softmax(1)).sum(1)
        stats = {"mean_q": self.q_values(scores.detach()).mean(), "td_error": errors}
        return (losses * batch["weights"] if "weights" in batch else losses).mean(), stats

    def q_values(self, scores: Tensor) -> Tensor:
        return scores if self.support is None else (scores.softmax(-1) * self.support).sum(-1)


def chosen(scores: Tensor, actions: Tensor) -> Tensor:
    """`scores[row, actions[row]]` for each row."""
    index = actions.view(-1, 1)
    if scores.dim() == 3:
        index = index[:, :, None].expand(-1, 1, scores.shape[2])
    return scores.gather(1, index).squeeze(1)


def projected(atoms: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Each atom's probability, shared between its neighbours in `support` (arXiv 1707.06887)."""
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    distances = (atoms.clamp(support[:1], support[-1:])[:, None, :] - support[None, :, None]).abs()
    return ((1 - distances / spacing).clamp(min=0) * probabilities[:, None, :]).sum(2)


def dqn_plan(workers: fl.WorkerSet, config: Any) -> fl.LocalIterator[dict[str, Any]]:
    buffer, steps = config.make_buffer(workers), workers.steps_per_round
    store = (
        fl.ParallelRollouts(workers)
        .for_each(fl.ComputeNStepReturns(workers))
        .for_each(config.storer(workers, local_buffer=buffer))
        .combine(fl.PaceBySteps(steps))
    )
    train = (
        fl.Replay(local_buffer=buffer)
        .for_each(fl.TrainOneStep(workers))
        .for_each(fl.UpdatePriorities(buffer))
        .for_each(config.target_updater(workers))
    )
    weights = [1, config.updates_per(steps)]
    both = fl.Concurrently([store, train], output_indexes=[1], round_robin_weights=weights)
    return fl.StandardMetricsReporting(both, workers, config)


class DQN(fl.Algorithm):
    """Off-policy, for Discrete actions: double, dueling, prioritized, n-step, noisy and C51.

    Those are the extensions of Rainbow (Hessel et al. 2017, arXiv 1710.02298). It reports `mean_q`.
    """

    class Config(DQNPolicy.Config, PrioritizedAlgorithmConfig):
        pass

    policy_class = DQNPolicy
    execution_plan: ClassVar[Any] = dqn_plan
