"""Checking a policy's hooks when it is built, with errors that name the hook and the fix."""

import contextlib
import copy
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from flowrl.acting.behavior import Behavior
from flowrl.acting.held_noise import HeldNoise
from flowrl.acting.own_act import ActBehavior
from flowrl.data.batch import SampleBatch
from flowrl.data.masks import MASK_KEY
from flowrl.data.spaces import assemble, leaves_of
from flowrl.errors import ConfigError, FlowWarning, did_you_mean
from flowrl.flow.references import Reach
from flowrl.learning.update import Update
from flowrl.losses.columns import Minibatch, cut_on_cpu
from flowrl.losses.objective import checked
from flowrl.policies.training import TrainablePolicy
from flowrl.settings import changes_from_defaults

ROWS = 13  # Unlike the usual sizes of spaces and layers, so that no axis passes for another.
_DRAWS = 4
_OF_THE_SAMPLER = {
    *("obs", "new_obs", "actions", "rewards", "terminateds", "truncateds", "eps_id", "t"),
    *("agent_index", "state_in", "state_out", "weights_version"),
}
# Settings that only building a policy reads, so that one which it has not read has no effect.
_READ_WHEN_BUILT = {
    *("model", "dueling", "noisy", "sigma0", "exploration_config", "exploration_noise"),
    *("random_timesteps", "optimizer", "optimizer_config", "adam_epsilon", "grad_clip"),
}


def check_spaces(policy: Any) -> None:
    mask, space = policy.observations.mask_slice, policy.observation_space
    if mask is None and isinstance(space, spaces.Dict) and MASK_KEY in space.spaces:
        raise ConfigError(f"The action_mask must be a MultiBinary or a Box, not {space[MASK_KEY]}.")
    if mask is not None and mask.stop - mask.start != sum(policy.actions.categories):
        raise ConfigError(
            f"The action_mask has {mask.stop - mask.start} entries, but {policy.action_space} "
            f"has {sum(policy.actions.categories)} discrete options."
        )
    if policy.needs_env_state and policy.state_space is None:
        raise ConfigError(
            f"{type(policy).__name__} needs the global state of a multi-agent env. Train it on a "
            "PettingZoo env with several agents; for one agent, use PPO or DQN. Where there is no "
            "env, as for a Learner, pass state_space= and num_agents=."
        )


def check_holds_noise(policy: Any, behavior: Behavior) -> None:
    if policy.updates and policy.config.model.use_sde and not isinstance(behavior, HeldNoise):
        raise ConfigError(
            "model.use_sde needs the built-in Gaussian actor of SAC, TQC or a policy gradient such "
            f"as PPO. This {type(policy).__name__} acts in another way."
        )


def checked_model(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise ConfigError(f"make_model() must return a torch.nn.Module, not {model!r:.100}.")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise ConfigError(f"{name} has no shape yet: call the model once in make_model().")
    return model


def checked_state(state: Any) -> Tensor | None:
    if state is not None and not (isinstance(state, Tensor) and state.shape[:1] == (2,)):
        raise ConfigError(
            "initial_state(rows) must return one tensor with a row for each env, but for 2 it gave "
            f"{describe(state)}. Stack or concatenate several along a later axis."
        )
    return state


def checked_parts(model: nn.Module, parts: Any) -> Sequence[str] | None:
    children = [name for name, _ in model.named_children()]
    if isinstance(parts, str):
        raise ConfigError(f"acting_parts is a list of names: write ({parts!r},).")
    for name in parts or ():
        if name not in children:
            raise ConfigError(
                f"acting_parts names {name!r}, but the model's children are {children}."
                + did_you_mean(name, children)
            )
    return parts


def checked_updates(policy: Any, updates: Any) -> dict[str, Update]:
    if not (isinstance(updates, Mapping) and all(isinstance(u, Update) for u in updates.values())):
        raise ConfigError(
            "make_updates() must return a dict from names to flowrl.Update(loss, optimizer), not "
            f"{updates!r:.100}."
        )
    own = {id(tensor) for value in vars(policy).values() for tensor in _tensors_in(value)}
    for name, update in updates.items():
        if any(id(parameter) not in own for parameter in update.objective.parameters):
            raise ConfigError(
                f"In make_updates(), the optimizer of {name!r} has parameters of another model "
                "than self.model, which would be neither used nor saved. Give it those of "
                "self.model, or keep the other module in an attribute of the policy."
            )
    return dict(updates)


def _tensors_in(value: Any, depth: int = 3) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, nn.Module):
        yield from value.parameters()
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item, depth - 1)


def missing_act(policy: Any) -> ConfigError:
    return ConfigError(
        f"The {type(policy.model).__name__} that make_model() gave has no act method. Define "
        "act(self, obs, state, explore), which returns (actions, a dict of columns, state)."
    )


def closures_of(policy: Any) -> list[Any]:
    """The losses that hold state of their own: closures and callable objects of the user's."""
    losses = (getattr(update.loss, "__func__", update.loss) for update in policy.updates.values())
    return [
        loss
        for loss in losses
        if not inspect.isfunction(loss) or set(loss.__code__.co_freevars) - {"__class__"}
    ]


def code_of(policy: Any) -> Reach:
    """All the user's code that it may run."""
    kinds = {type(policy), *map(type, policy.model.modules())}
    losses = [getattr(update.loss, "__func__", update.loss) for update in policy.updates.values()]
    return Reach([*kinds, *losses])


def describe(value: Any) -> str:
    if isinstance(value, Tensor | np.ndarray):
        return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape)}"
    if isinstance(value, tuple):
        return f"({', '.join(type(item).__name__ for item in value)})"
    return type(value).__name__


@contextlib.contextmanager
def blaming(hook: str, obs: Any, advice: str = "") -> Iterator[None]:
    """Turn what `hook` raises for a dummy batch into a `ConfigError`."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{hook} raised {error!r} for a dummy batch of observations, {describe(obs)}.{advice}"
        ) from error


def dummy_observations(policy: Any) -> np.ndarray:
    """`ROWS` stored observations: small, inside their bounds, and with every action allowed."""
    space, rng = copy.deepcopy(policy.observation_space), np.random.default_rng(0)
    space.seed(0)

    def value(path: tuple[Any, ...], leaf: Any) -> Any:
        if path[:1] == (MASK_KEY,):
            return np.ones(leaf.shape, leaf.dtype)
        if isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f":
            return rng.normal(0, 0.5, leaf.shape).clip(leaf.low, leaf.high).astype(leaf.dtype)
        return leaf.sample()

    leaves = leaves_of(space, "observation")
    rows = (assemble(space, (value(*leaf) for leaf in leaves)) for _ in range(ROWS))
    return np.stack([policy.observations.encode(row) for row in rows])


def check_on_dummy_batch(policy: Any, behavior: Behavior) -> None:
    """Act, and evaluate each loss. The policy is then put back as it was."""
    is_built_in = all(type(x).__module__.startswith("flowrl.") for x in (policy, policy.model))
    if is_built_in or not policy.updates:
        return
    before = TrainablePolicy.state_dict(policy) | {"updates": None}
    buffers = {module: set(module._buffers) for module in policy.model.modules()}
    try:
        obs = dummy_observations(policy)
        policy._check_model(torch.from_numpy(policy.observations.features(obs)).to(policy.device))
        _check_losses(policy, _dummy_batch(policy, behavior, obs))
        _check_masks(policy, behavior, obs)
    finally:
        for module, names in buffers.items():
            for name in module._buffers.keys() - names:
                delattr(module, name)
        TrainablePolicy.load_state_dict(policy, before)


def _dummy_batch(policy: Any, behavior: Behavior, obs: np.ndarray) -> SampleBatch:
    behavior.assign(np.random.SeedSequence(0), 0, 0)
    behavior.load(policy.snapshot())
    features, state = behavior.features(obs), behavior.initial_state(ROWS)
    parts = policy._acting_parts()
    advice = f" Workers get only the acting_parts, {parts}." if parts else ""
    with blaming("act()", features, advice):
        for explore in (False, *[True] * _DRAWS):
            if isinstance(behavior, ActBehavior):
                _check_act(policy, behavior.forward(features, state, explore), state)
            actions, outputs, after = behavior.act(obs, state, explore, range(ROWS))
    columns = {"obs": obs, "new_obs": np.roll(obs, -1, axis=0), "actions": actions}
    columns |= {"rewards": np.ones(ROWS, np.float32), "t": np.arange(ROWS)}
    columns |= dict.fromkeys(["terminateds", "truncateds"], np.zeros(ROWS, bool))
    if state is not None and after is not None:
        columns |= {SampleBatch.STATE_IN: state, SampleBatch.STATE_OUT: after}
    if policy.horizon.n_step > 1:
        columns[SampleBatch.DISCOUNTS] = np.ones(ROWS, np.float32)
    behavior.annotate(columns, outputs)
    return SampleBatch(columns)


def _check_masks(policy: Any, behavior: Behavior, obs: np.ndarray) -> None:
    """Allow each row one option of each choice, and see that it is taken."""
    mask, codec = policy.observations.mask_slice, policy.actions
    if mask is None:
        return
    allowed = np.arange(ROWS)[:, None] % codec.categories
    obs = obs.copy()
    obs[:, mask] = np.hstack([np.eye(n)[allowed[:, i]] for i, n in enumerate(codec.categories)])
    actions, _, _ = behavior.act(obs, behavior.initial_state(ROWS), True, range(ROWS))
    if (_choices(codec, actions) != allowed).any():
        warnings.warn(
            f"The env has an action_mask, but {type(policy).__name__}'s model takes actions that "
            "it rules out. Give it self.observations.mask_slice, the mask's place in obs, and "
            "lower the scores where that is 0.",
            FlowWarning,
            stacklevel=2,
        )


def _choices(codec: Any, actions: np.ndarray) -> np.ndarray:
    """The discrete parts of stored actions, counted from 0."""
    stored = actions.reshape(ROWS, -1)[:, : len(codec.categories)]
    return stored - codec.pack_discrete(np.zeros((), int))


def _check_act(policy: Any, returned: Any, state: Any) -> None:
    if not (isinstance(returned, tuple) and len(returned) == 3 and isinstance(returned[1], dict)):
        raise ConfigError(
            f"act() must return (actions, a dict of columns, state), not {describe(returned)}."
        )
    actions, columns, after = returned
    _check_actions(policy, actions)
    for name, column in columns.items():
        if name in _OF_THE_SAMPLER:
            raise ConfigError(f"act() gave the column {name!r}, which is flowrl's own. Rename it.")
        if name == SampleBatch.ACTION_LOGP and np.shape(column) != (ROWS,):
            raise not_one_log_prob("act()'s action_logp", np.shape(column))
        if np.shape(column)[:1] != (ROWS,):
            raise ConfigError(
                f"act()'s column {name!r} must have a row for each of {ROWS} observations, but it "
                f"is {describe(column)}."
            )
    if np.shape(after) != np.shape(state) or (after is None) != (state is None):
        wanted = "None, or define initial_state(rows)" if state is None else describe(state)
        raise ConfigError(f"act() gave the state {describe(after)}. It must give {wanted}.")


def _check_actions(policy: Any, actions: Any) -> None:
    codec = policy.actions
    wanted, fault = (ROWS, *codec.shape), None
    if not isinstance(actions, np.ndarray) or actions.shape != wanted:
        fault = f"they must be a tensor of shape {wanted}, and are {describe(actions)}"
    elif not np.isfinite(actions).all():
        fault = "they hold NaN or inf"
    elif len(codec.categories):
        indexes = _choices(codec, actions)
        if (indexes % 1).any() or (indexes < 0).any() or (indexes >= codec.categories).any():
            found = f"run from {actions.min()} to {actions.max()}"
            fault = f"they must be whole numbers in its range, and {found}"
    if fault:
        raise ConfigError(
            f"The actions that act() gave for {ROWS} observations do not fit the action space "
            f"{codec.space}: {fault}."
        )


def not_one_log_prob(source: str, shape: Sequence[int]) -> ConfigError:
    return ConfigError(
        f"{source} must give one log-probability a row, but for {ROWS} rows it has the shape "
        f"{tuple(shape)}. Wrap the distribution in torch.distributions.Independent(distribution, "
        "1), or sum its log_prob over the action's axis."
    )


class _Zeros(dict[str, np.ndarray]):
    """Stands in for the columns that a plan will add."""

    def __missing__(self, name: str) -> np.ndarray:
        return np.zeros(ROWS, np.float32)


class _AnyColumns(Minibatch):
    def __getitem__(self, name: str) -> Tensor:
        return super().__getitem__(name) if name in self else self.cut(name)


def _check_losses(policy: Any, batch: SampleBatch) -> None:
    """A loss may fail for lack of what only its plan gives, so only what it returns is judged."""
    columns = _Zeros(batch.columns)
    with contextlib.suppress(Exception):
        columns = _Zeros(policy.prepare(batch))
    for name, update in policy.updates.items():
        tensors = _AnyColumns(columns, lambda key: cut_on_cpu(columns, None, key).to(policy.device))
        try:
            with torch.enable_grad():
                returned = update.loss(tensors)
        except Exception:
            continue
        hook = "loss()" if name == "loss" else f"loss of the update {name!r}"
        checked(returned, f"{type(policy).__name__}'s {hook}")


def warn_of_unread_settings(policy: Any, read: set[str]) -> None:
    changed = dict(changes_from_defaults(policy.config)) if policy.updates else {}
    unread = [p for p in changed if p.partition(".")[0] in _READ_WHEN_BUILT and p not in read]
    rate = next((name for name in ("lr_schedule", "lr") if name in changed), None)
    has_own_updates = not policy._is_built_in("make_updates")
    if rate and has_own_updates and not policy._followers_of("lr", policy.config):
        unread.append(rate)
    if unread:
        settings = ", ".join(f"{path}={changed[path]!r:.60}" for path in unread)
        warnings.warn(
            f"{settings} {'has' if len(unread) == 1 else 'have'} no effect, as nothing in this "
            f"{type(policy).__name__}'s model, updates or acting reads it.",
            FlowWarning,
            stacklevel=2,
        )
