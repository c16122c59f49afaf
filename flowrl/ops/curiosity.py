"""Random network distillation (Burda et al. 2018, arXiv 1810.12894)."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from flowrl.acting.filter import MeanStdFilter
from flowrl.data.batch import SampleBatch
from flowrl.data.trajectories import ENV_SHIFT
from flowrl.errors import PlanArgumentError, require_amount, require_count
from flowrl.learning.minibatches import shuffled_minibatches
from flowrl.learning.update import Update
from flowrl.maths.moments import RunningMoments
from flowrl.models.config import ModelConfig
from flowrl.models.network import Network
from flowrl.ops.base import PerPolicyOperator
from flowrl.runtime.generators import seeded_generators

if TYPE_CHECKING:
    from flowrl.workers.policy_holder import PolicyHolder

_FEATURES = 64
_SAVED = ("target", "predictor", "update", "filter", "returns")


class RND(PerPolicyOperator):
    """Random network distillation: an exploration bonus. Apply it with `for_each`.

    It takes a batch, and gives it with a bonus for novel observations. A predictor network learns
    the output of a fixed, random one. The bonus is its squared error on `new_obs`, over the running
    standard deviation of the errors' discounted sums. Observations other than images are first
    standardized, and clipped to ±5. The mean bonus is the custom metric `rnd_bonus`, and reported
    returns stay the env's own.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policy.
        coeff: The scale of the bonus.
        column: The column that the bonus is added to, which is made if it is new.
        policy_id: The policy whose rows get the bonus. It is needed if several train.
        gamma: The discount factor in the sums of errors.
        lr: The predictor's learning rate, for Adam.
        num_sgd_iter: The predictor's epochs over each batch, after its bonus is computed.
        sgd_minibatch_size: The most rows in the predictor's minibatch; 0 is the whole batch.
        model: Model settings for both networks, which by default have two ReLU layers of 64 units.
            They cannot be recurrent.
    """

    driver_only = True

    def __init__(
        self,
        workers: "PolicyHolder",
        coeff: float = 1.0,
        column: str = SampleBatch.REWARDS,
        *,
        policy_id: str | None = None,
        gamma: float = 0.99,
        lr: float = 1e-3,
        num_sgd_iter: int = 1,
        sgd_minibatch_size: int = 128,
        model: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(workers, None if policy_id is None else [policy_id])
        if len(self.policy_ids()) != 1:
            raise PlanArgumentError(f"RND serves one policy_id: choose among {self.policy_ids()}.")
        if require_amount("gamma", gamma) > 1:
            raise PlanArgumentError(f"gamma must be from 0 to 1, not {gamma!r}.")
        self.policies = self.policy_ids()
        self.coeff, self.column, self.gamma = require_amount("coeff", coeff), column, gamma
        self.num_sgd_iter = require_count("num_sgd_iter", num_sgd_iter)
        self.sgd_minibatch_size = require_count("sgd_minibatch_size", sgd_minibatch_size, 0)
        policy = workers.get_policy(*self.policies)
        defaults = {"fcnet_hiddens": [64, 64], "fcnet_activation": "relu"}
        defaults["legacy_images"] = policy.config.model.legacy_images
        config = ModelConfig(**{**defaults, **(model or {})})
        if config.use_lstm:
            raise PlanArgumentError("RND judges single observations: it cannot use_lstm.")
        with seeded_generators(int(np.random.default_rng([workers.seed, 1810]).integers(2**63))):
            self.target = Network(policy.observation_space, config, _FEATURES).requires_grad_(False)
            self.predictor = Network(policy.observation_space, config, _FEATURES)
            for network in (self.target, self.predictor):
                network.initialize_orthogonally(torch.ones(_FEATURES))
                network.to(policy.device)
        optimizer = torch.optim.Adam(self.predictor.parameters(), require_amount("lr", lr))
        self.update = Update(self.loss, optimizer, compile=policy.config.compile)
        self.filter = None if policy.observations.images else MeanStdFilter(policy.observations)
        self.returns = RunningMoments()
        self.running: dict[int, float] = {}  # By env, the discounted sum of the errors so far.

    def errors(self, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        return (self.predictor(batch["obs"]) - self.target(batch["obs"])).square().mean(1)

    def loss(self, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        return self.errors(batch).mean()

    def _change(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        paid = rows.get(self.column, 0) + self._bonus(self.workers.get_policy(policy_id), rows)
        changed = rows.copy(shallow=True)
        changed[self.column] = paid.astype(np.float32)
        return changed

    def _bonus(self, policy: Any, rows: SampleBatch) -> np.ndarray:
        obs = policy.observations.features(rows[SampleBatch.NEW_OBS])
        if self.filter:
            self.filter.learn(obs)
            obs = self.filter.normalizer(obs).clip(-5, 5) if self.filter.normalizer else obs
        errors = policy.infer(self.errors, {"obs": obs})
        passes = self.num_sgd_iter, self.sgd_minibatch_size
        self.update.step({"obs": obs}, shuffled_minibatches(rows.count, *passes, 1, self.rng))
        envs = rows.get(SampleBatch.EPS_ID, np.zeros(rows.count, int)) >> ENV_SHIFT
        returns = []
        for env, error in zip(envs.tolist(), errors.tolist(), strict=True):
            self.running[env] = self.gamma * self.running.get(env, 0.0) + error
            returns.append(self.running[env])
        self.returns.push(np.array(returns))
        bonus = self.coeff * errors / np.sqrt(self.returns.variance + 1e-8)
        self.metrics.info["custom_metrics"]["rnd_bonus"] = float(bonus.mean())
        return bonus

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _SAVED}
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return copy.deepcopy(parts | {"running": self.running})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.running = dict(state["running"])
