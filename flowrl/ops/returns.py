"""Operators that derive something from rewards. Put any reward shaping before them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flowrl.data.batch import SampleBatch
from flowrl.data.trajectories import return_boundaries
from flowrl.errors import DataError, PlanArgumentError, PlanError, require_amount
from flowrl.maths.moments import RunningMoments
from flowrl.maths.returns import generalized_advantages, n_step_returns
from flowrl.ops.base import PerPolicyOperator, require_workers

if TYPE_CHECKING:
    from flowrl.workers.policy_holder import PolicyHolder
    from flowrl.workers.worker_set import WorkerSet

_FROM_LAST_ROW = (SampleBatch.TERMINATEDS, SampleBatch.TRUNCATEDS)


class ComputeAdvantages(PerPolicyOperator):
    """An operator for generalized advantage estimation (GAE). Apply it with `for_each`.

    It takes a batch whose rows are in order, and gives it with `advantages`, `value_targets` and
    `vf_preds`. Put reward shaping before it: rewards that change afterwards are a `PlanError`. A
    policy that finds no advantages in a batch computes them itself.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
        rewards: Another column of rewards, or the name of one value head of several.
        values: A column to use in place of the policy's values. The value after a cut comes from
            the column `new_VALUES`, or else from the model's `act`. With other `rewards`, the
            results are then named `REWARDS_advantages` and so on.
        gamma: A discount factor in place of the policy's.
        lambda_: GAE's λ in place of the policy's.
        episodic: Whether returns stop at an episode's end, or run on into the next episode.
    """

    def __init__(
        self,
        workers: "PolicyHolder",
        policies: Sequence[str] | None = None,
        *,
        rewards: str | None = None,
        values: str | None = None,
        gamma: float | None = None,
        lambda_: float | None = None,
        episodic: bool = True,
    ) -> None:
        super().__init__(workers, policies)
        if values is None and not any(
            hasattr(p, "with_advantages") for p in workers.policies.values()
        ):
            raise PlanArgumentError(
                "ComputeAdvantages needs a policy with a value function, such as PPOPolicy, or the "
                "name of a column of values, as values='vf_preds'."
            )
        for name, fraction in (("gamma", gamma), ("lambda_", lambda_)):
            if fraction is not None and require_amount(name, fraction) > 1:
                raise PlanArgumentError(f"{name} must be from 0 to 1, not {fraction!r}.")
        self.rewards, self.values, self.episodic = rewards, values, episodic
        self.gamma, self.lambda_ = gamma, lambda_

    def _change(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        policy = self.workers.get_policy(policy_id)
        if self.values is not None:
            return _with_columns(rows, self._from_columns(policy, rows, self.values))
        given = {"rewards": self.rewards, "gamma": self.gamma, "lambda_": self.lambda_}
        options: dict[str, Any] = {
            name: value for name, value in given.items() if value is not None
        }
        options |= {} if self.episodic else {"episodic": False}
        return (
            policy.with_advantages(rows, **options) if hasattr(policy, "with_advantages") else rows
        )

    def _from_columns(self, policy: Any, rows: SampleBatch, name: str) -> dict[str, np.ndarray]:
        head = self.rewards or SampleBatch.REWARDS
        rewards, values = _one_a_row(rows, head), _one_a_row(rows, name)
        terminateds, ends = return_boundaries(rows, self.episodic)
        next_values = np.roll(values, -1)
        if f"new_{name}" in rows:
            next_values = _one_a_row(rows, f"new_{name}")
        elif len(cut := np.flatnonzero(ends & ~terminateds)):
            next_values[cut] = _column_after(policy, rows.rows(cut), name)
        lambda_ = getattr(policy, "config", {}).get("lambda_", 1.0)
        found = generalized_advantages(
            *(rewards, values, next_values, terminateds, ends),
            gamma=policy.horizon.gamma if self.gamma is None else self.gamma,
            lambda_=lambda_ if self.lambda_ is None else self.lambda_,
        )
        prefix = "" if head == SampleBatch.REWARDS else f"{head}_"
        names = (SampleBatch.ADVANTAGES, SampleBatch.VALUE_TARGETS, SampleBatch.VF_PREDS)
        return {prefix + name: column for name, column in zip(names, (*found, values), strict=True)}


def _one_a_row(rows: SampleBatch, name: str) -> np.ndarray:
    if name not in rows or rows[name].size != rows.count:
        found = f"its shape is {rows[name].shape}" if name in rows else f"there are {list(rows)}"
        raise DataError(
            f"ComputeAdvantages needs a column {name!r} of one number a row, but {found}."
        )
    return rows[name].reshape(-1).astype(np.float32)


def _column_after(policy: Any, rows: SampleBatch, name: str) -> np.ndarray:
    """What the policy's `act` gives as that column for each row's next observation."""
    outputs = None
    if SampleBatch.NEW_OBS in rows and hasattr(policy, "act_columns"):
        outputs = policy.act_columns(rows[SampleBatch.NEW_OBS], rows.get(SampleBatch.STATE_OUT))
    if name not in (outputs or ()):
        raise DataError(
            f"A trajectory is cut short, so ComputeAdvantages needs the {name!r} of its new_obs. "
            f"Add the column 'new_{name}', or have the model's act() give {name!r}."
        )
    return np.reshape((outputs or {})[name], -1)


class ComputeNStepReturns(PerPolicyOperator):
    """An operator that makes n-step transitions. Apply it with `for_each`.

    It takes a batch, and gives one in which each row spans the policy's `n_step` steps, or as many
    as its trajectory has left in the batch. `rewards` become their discounted sum, `new_obs` is
    that of the last step, and the new column `discounts` is the factor of its value. With an
    `n_step` of 1, the batch passes unchanged.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
    """

    def _change(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        gamma, n_step = self.workers.horizon(policy_id)
        if n_step == 1:
            return rows
        if SampleBatch.DISCOUNTS in rows:
            raise PlanError("These rows span several steps already: use ComputeNStepReturns once.")
        returns, discounts, last = n_step_returns(
            rows[SampleBatch.REWARDS], rows.trajectory_ends(), gamma=gamma, n=n_step
        )
        changed = {n: rows[n][last] for n in rows if n.startswith("new_") or n in _FROM_LAST_ROW}
        changed |= {SampleBatch.REWARDS: returns, SampleBatch.DISCOUNTS: discounts}
        return _with_columns(rows, changed)


class ComputePriorities(PerPolicyOperator):
    """An operator that gives rows their first replay priority. Apply it with `for_each`.

    It takes a batch, and gives it with `priorities`: each row's absolute TD error.

    Args:
        workers: A `WorkerSet` of Q-learning policies.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
    """

    def __init__(self, workers: "WorkerSet", policies: Sequence[str] | None = None) -> None:
        super().__init__(require_workers(workers, "ComputePriorities"), policies)
        for policy_id in self.policy_ids():
            if not hasattr(workers.worker_state.behaviors[policy_id], "td_errors"):
                raise PlanArgumentError(
                    f"ComputePriorities needs Q-learning policies, such as DQNPolicy, and "
                    f"{policy_id!r} is not one."
                )

    def _change(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        errors = self.workers.behaviors[policy_id].td_errors(rows)
        return _with_columns(rows, {SampleBatch.PRIORITIES: np.abs(errors)})


class ScaleRewards(PerPolicyOperator):
    """An operator that normalizes rewards. Apply it with `for_each`.

    It takes a batch, and gives one whose rewards are divided by the running standard deviation of
    the discounted return, and clipped to ±10. Values then stay near 1 whatever the env pays.
    Reported episode returns are not affected.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
    """

    _OPEN_RETURNS_KEPT = 100_000  # Episodes lost with their worker never say that they ended.

    def __init__(self, workers: "PolicyHolder", policies: Sequence[str] | None = None) -> None:
        super().__init__(workers, policies)
        self._moments: dict[str, RunningMoments] = {}
        self._open: dict[tuple[int, int], float] = {}

    def _change(self, policy_id: str, rows: SampleBatch) -> SampleBatch:
        moments = self._moments.setdefault(policy_id, RunningMoments())
        gamma = self.workers.horizon(policy_id).gamma
        moments.push(np.array(self._running_returns(rows, gamma)))
        scaled = (rows[SampleBatch.REWARDS] / np.sqrt(moments.variance + 1e-8)).clip(-10, 10)
        return _with_columns(rows, {SampleBatch.REWARDS: scaled.astype(np.float32)})

    def _running_returns(self, rows: SampleBatch, gamma: float) -> list[float]:
        """Each row's discounted sum of its episode's rewards so far, earlier batches' included."""
        returns = rows[SampleBatch.REWARDS].astype(float).tolist()
        blank = np.zeros(rows.count, bool)
        terminated = rows.columns.get(SampleBatch.TERMINATEDS, blank)
        truncated = rows.columns.get(SampleBatch.TRUNCATEDS, blank)
        episodes = rows.columns.get(SampleBatch.EPS_ID, blank)
        agents = rows.columns.get(SampleBatch.AGENT_INDEX, blank)
        first = 0
        for last in np.flatnonzero(rows.trajectory_ends()).tolist():
            key = (int(episodes[last]), int(agents[last]))
            total = self._open.pop(key, 0.0)
            for row in range(first, last + 1):
                total = returns[row] = gamma * total + returns[row]
            if not (terminated[last] or truncated[last]):
                self._open[key] = total
            first = last + 1
        while len(self._open) > self._OPEN_RETURNS_KEPT:
            del self._open[next(iter(self._open))]
        return returns

    def state_dict(self) -> dict[str, Any]:
        moments = {name: found.state_dict() for name, found in self._moments.items()}
        return {"moments": moments, "open": self._open}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._open = dict(state["open"])
        self._moments = {name: RunningMoments() for name in state["moments"]}
        for name, moments in self._moments.items():
            moments.load_state_dict(state["moments"][name])


def _with_columns(rows: SampleBatch, columns: dict[str, np.ndarray]) -> SampleBatch:
    return SampleBatch.unchecked(rows.columns | columns, rows.count)
