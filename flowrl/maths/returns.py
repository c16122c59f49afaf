"""Returns and advantages over flat rows.

Every argument is `[B]`, a row a step. `ends` is True where the next row is not this one's successor
(`SampleBatch.trajectory_ends()`), and `next_values[i]` is V(new_obs[i]). An end stops a recursion;
only `terminateds` zeroes the bootstrap. Sums are taken in float64 and returned as float32.
"""

import numpy as np

_FEW_ROWS = 48  # Up to here a Python loop beats numpy's cost per call.
_MAX_LOG_WEIGHT = 80.0  # Above any useful threshold, and its exponential fits in a float32.


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminateds: np.ndarray,
    ends: np.ndarray,
    *,
    gamma: float,
    lambda_: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Advantages and value targets by GAE (Schulman et al., arXiv 1506.02438).

    `A_t = δ_t + γ λ A_{t+1}`, and the target is `A_t + V(s_t)`. Each array has one number per step.

    Args:
        rewards: The reward of each step.
        values: The value of each step's observation.
        next_values: The value of each step's `new_obs`.
        terminateds: True where the episode terminated, which zeroes the bootstrap.
        ends: True where the next row does not follow this one, as `SampleBatch.trajectory_ends()`
            gives.
        gamma: The discount factor.
        lambda_: GAE's λ.

    Returns:
        `(advantages, value_targets)`, as float32.
    """
    errors = _td_errors(rewards, values, next_values, terminateds, gamma)
    advantages = _scan_backwards(errors, _onward_discounts(terminateds, ends, gamma * lambda_))
    return advantages.astype(np.float32), (advantages + values).astype(np.float32)


def lambda_returns(
    rewards: np.ndarray,
    next_values: np.ndarray,
    terminateds: np.ndarray,
    ends: np.ndarray,
    *,
    gamma: float,
    lambda_: float,
) -> np.ndarray:
    """Returns by TD(λ) (Sutton and Barto, Reinforcement Learning, section 12.1).

    `G_t = r_t + γ ((1 − λ) V(s_{t+1}) + λ G_{t+1})`. Each array has one number per step.

    Args:
        rewards: The reward of each step.
        next_values: The value of each step's `new_obs`. With max Q, the result is Peng's Q(λ).
        terminateds: True where the episode terminated, which zeroes the bootstrap.
        ends: True where the next row does not follow this one. There, `G_{t+1}` is `next_values`.
        gamma: The discount factor.
        lambda_: The λ of the returns.

    Returns:
        The return of each step, as float32.
    """
    onward = _onward_discounts(terminateds, ends, gamma * lambda_)
    onward[-1:] = 0.0
    bootstraps = np.where(terminateds, 0.0, np.asarray(next_values, np.float64))
    return _scan_backwards(rewards + (gamma - onward) * bootstraps, onward).astype(np.float32)


def vtrace(
    log_weights: np.ndarray,
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminateds: np.ndarray,
    ends: np.ndarray,
    *,
    gamma: float,
    lambda_: float = 1.0,
    rho_bar: float = 1.0,
    pg_rho_bar: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Advantages and value targets by V-trace (Espeholt et al., arXiv 1802.01561).

    Each array has one number per step. With `w = exp(log_weights)`:

        v_t = V(s_t) + min(ρ̄, w_t) δ_t + γ_t λ min(1, w_t) (v_{t+1} − V(s_{t+1}))
        A_t = min(ρ̄_pg, w_t) (r_t + γ_t v_{t+1} − V(s_t))

    Args:
        log_weights: The log ratio of each action's probability under the target policy to that
            under the behaviour policy.
        rewards: The reward of each step.
        values: The value of each step's observation.
        next_values: The value of each step's `new_obs`.
        terminateds: True where the episode terminated, and so `γ_t` is 0.
        ends: True where the next row does not follow this one. There, `v_{t+1}` is `next_values`.
        gamma: The discount factor.
        lambda_: The λ of the traces.
        rho_bar: ρ̄, the cap on the weights in the value targets.
        pg_rho_bar: The cap on the weights in the advantages.

    Returns:
        `(advantages, value_targets)`, as float32.
    """
    weights = np.exp(np.minimum(log_weights, _MAX_LOG_WEIGHT), dtype=np.float64)
    errors = _td_errors(rewards, values, next_values, terminateds, gamma)
    discounts = _onward_discounts(terminateds, ends, gamma)
    corrections = _scan_backwards(
        np.minimum(weights, rho_bar) * errors, lambda_ * np.minimum(weights, 1.0) * discounts
    )
    errors[:-1] += discounts[:-1] * corrections[1:]
    advantages = np.minimum(weights, pg_rho_bar) * errors
    return advantages.astype(np.float32), (corrections + values).astype(np.float32)


def n_step_returns(
    rewards: np.ndarray, ends: np.ndarray, *, gamma: float, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Discounted sums of `n` rewards (Sutton and Barto, Reinforcement Learning, section 7.1).

    Args:
        rewards: The reward of each step.
        ends: True where the next row does not follow this one, which cuts a sum short.
        gamma: The discount factor.
        n: The most steps in a sum.

    Returns:
        `(returns, discounts, last_rows)`. Row i bootstraps from the `new_obs`, `terminateds` and
            `truncateds` of row `last_rows[i]`, with `discounts[i]`, which is γ to the power of its
            steps.
    """
    count = len(rewards)
    if count * n <= _FEW_ROWS:
        return _few_n_step_returns(np.asarray(rewards).tolist(), ends, gamma, n)
    goes_on = np.logical_not(ends)
    goes_on[-1] = False
    last_rows = np.arange(count)
    rewards = np.asarray(rewards, np.float64)
    returns, discounts = rewards.copy(), np.full(count, gamma, np.float64)
    for _ in range(min(n, count) - 1):
        moving = goes_on[last_rows]
        last_rows += moving
        np.add(returns, discounts * rewards[last_rows], out=returns, where=moving)
        np.multiply(discounts, gamma, out=discounts, where=moving)
    return returns.astype(np.float32), discounts.astype(np.float32), last_rows


def _few_n_step_returns(
    rewards: list[float], ends: np.ndarray, gamma: float, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    returns, discounts, last_rows = [], [], []
    for row, total in enumerate(rewards):
        limit, discount = min(row + n, len(rewards)) - 1, gamma
        while row < limit and not ends[row]:
            row += 1
            total += discount * rewards[row]
            discount *= gamma
        returns.append(total)
        discounts.append(discount)
        last_rows.append(row)
    return np.array(returns, np.float32), np.array(discounts, np.float32), np.array(last_rows, int)


def _td_errors(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminateds: np.ndarray,
    gamma: float,
) -> np.ndarray:
    """δ_t = r_t + γ (1 − terminated_t) V(s_{t+1}) − V(s_t)."""
    bootstraps = np.where(terminateds, 0.0, np.asarray(next_values, np.float64))
    return gamma * bootstraps + rewards - values


def _onward_discounts(terminateds: np.ndarray, ends: np.ndarray, discount: float) -> np.ndarray:
    """`discount` where a recursion goes on into the next row, and 0 elsewhere."""
    return np.where(np.logical_or(terminateds, ends), 0.0, discount)


def _scan_backwards(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Solve x_t = terms_t + factors_t x_{t+1}, with x_B = 0. May overwrite both arguments.

    Each pass doubles the number of later terms that a row has taken in, so there are only
    log₂(longest trajectory) of them.
    """
    if len(terms) <= _FEW_ROWS:
        total, totals = 0.0, []
        for term, factor in zip(terms[::-1].tolist(), factors[::-1].tolist(), strict=True):
            total = term + factor * total
            totals.append(total)
        return np.array(totals[::-1])
    factors[-1] = 0.0
    reach = 1
    with np.errstate(under="ignore"):
        while reach < len(terms) and factors.any():
            terms[:-reach] += factors[:-reach] * terms[reach:]
            factors[:-reach] = factors[:-reach] * factors[reach:]
            reach *= 2
    return terms
