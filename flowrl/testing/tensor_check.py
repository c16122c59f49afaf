"""`check_tensor_env`: a `TensorEnv` beside the Gymnasium env that it is meant to equal."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

_STARTS = 1000
_LARGEST_GAP = 0.13  # Between two samples' distribution functions. By chance: once in 10 million.


def check_tensor_env(
    env: Any,
    reference: str | gymnasium.Env,
    *,
    state_of: Callable[[Any], Any] = lambda env: env.unwrapped.state,
    policy: Callable[[Any], Any] | None = None,
    steps: int = 2000,
    tolerance: float = 1e-4,
) -> None:
    """Raise an `AssertionError` that names the first difference in spaces, first observations,
    observations, rewards or episode ends. `env` is a `TensorEnv` or its class.

    Each step starts from `state_of(reference)`, a row of the state, so rounding does not add up.
    Actions are `policy(obs)`, or random. A step must not draw random numbers.
    """
    ours = (env() if isinstance(env, type) else env).as_gymnasium()
    if isinstance(reference, str):
        with closing(gymnasium.make(reference)) as made:
            options: Any = {"state_of": state_of, "policy": policy, "tolerance": tolerance}
            return check_tensor_env(ours.env, made, steps=steps, **options)
    for name in ("observation_space", "action_space"):
        own, theirs = getattr(ours, name), getattr(reference, name)
        _require(own == theirs, f"The {name} is {own}, but the reference's is {theirs}.")
    _compare_starts(ours, reference)
    reference.action_space.seed(0)
    obs, length = reference.reset(seed=0)[0], 0
    like, stored, _ = ours.get_state()
    for _ in range(steps):
        state = np.asarray(state_of(reference), like.dtype)[None]
        fault = f"state_of gave the shape {state.shape[1:]}, but a row has {like.shape[1:]}."
        _require(state.shape == like.shape, fault)
        ours.set_state((state, stored, length))
        action = policy(obs) if policy else reference.action_space.sample()
        found, expected = ours.step(action), reference.step(action)
        where = f"at step {length} of an episode, from {state[0]} by the action {action}"
        for name, own, theirs in zip(_RESULTS, found, expected, strict=False):
            if name.startswith("observe"):
                own, theirs = (_flat(reference, each) for each in (own, theirs))
            is_close = np.allclose(own, theirs, tolerance, tolerance)
            _require(is_close, f"{name} is {own}, but the reference's is {theirs}, {where}.")
        obs, length = expected[0], length + 1
        if expected[2] or expected[3]:
            obs, length = reference.reset()[0], 0
    return None


_RESULTS = (
    "observe() after step()",
    "step()'s reward",
    "step()'s terminated",
    "The truncation by max_episode_steps",
)


def _compare_starts(*envs: Any) -> None:
    """By the Kolmogorov-Smirnov statistic of each number in the first observation."""
    own, theirs = (
        np.sort([_flat(env, env.reset(seed=seed)[0]) for seed in range(_STARTS)], 0) for env in envs
    )
    for place, pair in enumerate(zip(own.T.round(5), theirs.T.round(5), strict=True)):
        first, second = (np.searchsorted(each, np.concatenate(pair), "right") for each in pair)
        mine, expected = (f"{x[0]:.3g} to {x[-1]:.3g} with the mean {x.mean():.3g}" for x in pair)
        _require(
            abs(first - second).max() <= _LARGEST_GAP * _STARTS,
            f"After reset(), number {place} of the observation runs from {mine}, but the "
            f"reference's from {expected}.",
        )


def _flat(env: Any, obs: Any) -> np.ndarray:
    return np.asarray(gymnasium.spaces.flatten(env.observation_space, obs), np.float64)


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)
