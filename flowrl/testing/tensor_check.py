"""`check_tensor_env`: a `TensorEnv` beside the Gymnasium env that it is meant to equal."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np

from flowrl.envs.layers import is_tensor_env
from flowrl.envs.maker import EnvMaker
from flowrl.envs.restarts import discard
from flowrl.errors import ConfigError, require_count
from flowrl.runtime.generators import seeded_generators

if TYPE_CHECKING:
    from flowrl.envs.tensor.group import TensorGroup

_STARTS = 1000
_LARGEST_GAP = 0.13  # Between two samples' distribution functions. By chance: once in 10 million.
_RESULTS = (
    "observe() after step()",
    "step()'s reward",
    "step()'s terminated",
    "The truncation by max_episode_steps",
)


class _Transition(NamedTuple):
    state: np.ndarray
    length: int
    action: Any
    results: tuple[Any, ...]  # As in `_RESULTS`, with the observation in stored form.


def check_tensor_env(
    env: Any,
    reference: str | gymnasium.Env,
    *,
    state_of: Callable[[Any], Any] | None = None,
    policy: Callable[[Any], Any] | None = None,
    steps: int = 2000,
    tolerance: float = 1e-4,
) -> None:
    """Check a `TensorEnv` against a Gymnasium env, or raise `AssertionError`.

    The error names the first difference in spaces, time limit, the distribution of first
    observations, or a step's results. The reference plays, and `env` takes all its steps as one
    batch. Each row starts from the reference's state, so rounding errors do not add up. A step must
    not draw random numbers.

    Args:
        env: The `TensorEnv`, its class or its id.
        reference: The Gymnasium env that it should equal, or its id.
        state_of: A function from the reference to a row of the state; by default,
            `reference.unwrapped.state`.
        policy: A function from an observation to an action; by default, actions are random. Give
            one that reaches the goal, or that ending goes unchecked.
        steps: The number of steps to compare.
        tolerance: The relative and absolute tolerance of observations and rewards.
    """
    from flowrl.envs.tensor.group import TensorGroup  # It imports torch.

    require_count("steps", steps)
    made = EnvMaker(env).make_one()
    ours: Any = getattr(made, "env", None)
    if not is_tensor_env(ours):
        discard(made)
        raise ConfigError(f"env must be a TensorEnv, its class or its id, not {env!r:.200}.")
    opened: Any = (
        closing(gymnasium.make(reference)) if isinstance(reference, str) else nullcontext(reference)
    )
    with opened as theirs, seeded_generators(0):
        group = TensorGroup(ours, _STARTS)
        for name in ("observation_space", "action_space"):
            _require_equal(f"The {name}", getattr(ours, name), getattr(theirs, name))
        if limit := getattr(theirs.spec, "max_episode_steps", None):
            _require_equal("max_episode_steps", ours.max_episode_steps, limit)
        _compare_starts(group, theirs)
        played = _play(group, theirs, state_of or _state_attribute, policy, steps)
        _compare_steps(ours, played, tolerance)


def _compare_starts(group: "TensorGroup", reference: gymnasium.Env) -> None:
    """By the Kolmogorov-Smirnov statistic of each number in the first observation."""
    seeds = [0] + [None] * (_STARTS - 1)
    starts = [group.observations.encode(reference.reset(seed=seed)[0]) for seed in seeds]
    own, theirs = (
        np.sort(np.array(rows, np.float64).reshape(_STARTS, -1), 0).T.round(5)
        for rows in (group.reset(), starts)
    )
    for place, pair in enumerate(zip(own, theirs, strict=True)):
        first, second = (np.searchsorted(each, np.concatenate(pair), "right") for each in pair)
        if abs(first - second).max() > _LARGEST_GAP * _STARTS:
            mine, wanted = (f"{x[0]:.3g} to {x[-1]:.3g} with the mean {x.mean():.3g}" for x in pair)
            raise AssertionError(
                f"After reset(), number {place} of the observation runs from {mine}, but the "
                f"reference's from {wanted}."
            )


def _play(
    group: "TensorGroup",
    reference: gymnasium.Env,
    state_of: Callable[[Any], Any],
    policy: Callable[[Any], Any] | None,
    steps: int,
) -> list[_Transition]:
    reference.action_space.seed(0)
    obs, length, row, played = reference.reset(seed=0)[0], 0, group.state[0], []
    for _ in range(steps):
        state = np.array(state_of(reference), row.dtype)
        if state.shape != row.shape:
            raise AssertionError(
                f"The reference's state has the shape {state.shape}, but a row of reset()'s has "
                f"{row.shape}. Give state_of, a function from the reference to such a row."
            )
        action = policy(obs) if policy else reference.action_space.sample()
        obs, reward, terminated, truncated, _ = reference.step(action)
        results = group.observations.encode(obs), reward, bool(terminated), bool(truncated)
        played.append(_Transition(state, length, action, results))
        length += 1
        if terminated or truncated:
            obs, length = reference.reset()[0], 0
    return played


def _state_attribute(reference: Any) -> Any:
    state = getattr(reference.unwrapped, "state", None)
    if state is None:
        raise ConfigError(
            f"{type(reference.unwrapped).__name__} has no attribute `state`. Give state_of, a "
            "function from the reference to a row of the TensorEnv's state."
        )
    return state() if callable(state) else state


def _compare_steps(env: Any, played: list[_Transition], tolerance: float) -> None:
    if not (difference := _first_difference(env, played, tolerance)):
        return
    row, fault = difference
    if not _first_difference(env, [played[row]], tolerance):
        fault += " Alone, that row is right: the rows of a batch affect each other."
    raise AssertionError(fault)


def _first_difference(
    env: Any, played: list[_Transition], tolerance: float
) -> tuple[int, str] | None:
    from flowrl.envs.tensor.group import TensorGroup

    group = TensorGroup(env, len(played))
    states, lengths, actions, results = zip(*played, strict=True)
    group.state, group.lengths = np.array(states), np.array(lengths)
    step = group.step(np.array([group.actions.encode(action) for action in actions]))
    found = step.new_obs, step.rewards, step.terminateds, step.truncateds
    expected = [np.array(column) for column in zip(*results, strict=True)]
    slacks = tolerance, tolerance, 0, 0
    agree = [
        np.isclose(own, theirs, slack, slack).reshape(len(played), -1).all(1)
        for own, theirs, slack in zip(found, expected, slacks, strict=True)
    ]
    if np.all(agree):
        return None
    row, kind = np.argwhere(~np.transpose(agree))[0]
    return row, (
        f"{_RESULTS[kind]} is {found[kind][row]}, but the reference's is {expected[kind][row]}, at "
        f"step {lengths[row]} of an episode, from {states[row]} by the action {actions[row]}."
    )


def _require_equal(name: str, own: Any, theirs: Any) -> None:
    if own != theirs:
        raise AssertionError(f"{name} is {own}, but the reference's is {theirs}.")
