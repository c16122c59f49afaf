"""Snapshots of envs, from which they continue bit for bit.

A snapshot is whole or there is none. It covers envs with `get_state()` and `set_state(snapshot)`,
the Gymnasium classes listed here, by exact type as a subclass may have state of its own, and users'
wrappers that keep theirs in attributes.
"""

import copy
import inspect
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from flowrl.checkpoint.codec import is_storable
from flowrl.envs.layers import all_layers_of, is_envpool, is_tensor_env
from flowrl.envs.own_wrappers import attributes_of, is_own_wrapper
from flowrl.errors import CheckpointError

VECTOR_CARTPOLE = "gymnasium.CartPoleVectorEnv"
_SYNC_VECTOR = "gymnasium.SyncVectorEnv"
_STOCK_PACKAGES = ("gymnasium.envs.", "ale_py.", "flowrl.envs.")

_CARTPOLE = (
    "state steps_beyond_terminated gravity masscart masspole total_mass length polemass_length "
    "force_mag tau kinematics_integrator theta_threshold_radians x_threshold"
)
_MOUNTAIN_CAR = "state min_position max_position max_speed goal_position goal_velocity"

# The attributes that each class's future depends on, its generator apart. The physical constants
# are among them because a curriculum may have changed them.
_STATE_ATTRIBUTES = {
    "gymnasium.CartPoleEnv": _CARTPOLE,
    VECTOR_CARTPOLE: f"{_CARTPOLE} steps prev_done low high max_episode_steps",
    "gymnasium.PendulumEnv": "state last_u max_speed max_torque dt g m l",
    "gymnasium.AcrobotEnv": (
        "state dt torque_noise_max book_or_nips AVAIL_TORQUE MAX_VEL_1 MAX_VEL_2 LINK_MOI "
        "LINK_LENGTH_1 LINK_LENGTH_2 LINK_MASS_1 LINK_MASS_2 LINK_COM_POS_1 LINK_COM_POS_2"
    ),
    "gymnasium.MountainCarEnv": f"{_MOUNTAIN_CAR} force gravity",
    "gymnasium.Continuous_MountainCarEnv": f"{_MOUNTAIN_CAR} power",
    "gymnasium.CliffWalkingEnv": "s lastaction",
    "gymnasium.FrozenLakeEnv": "s lastaction P initial_state_distrib",  # The map may be random.
    "gymnasium.TaxiEnv": "s lastaction fickle_step taxi_orientation",
    "gymnasium.BlackjackEnv": "dealer player",
    _SYNC_VECTOR: "_env_obs _rewards _terminations _truncations _autoreset_envs",
    "gymnasium.TimeLimit": "_elapsed_steps _max_episode_steps",
    "gymnasium.OrderEnforcing": "_has_reset",
    "gymnasium.TimeAwareObservation": "timesteps",
    "gymnasium.FrameStackObservation": "obs_queue padding_value",
    "gymnasium.NormalizeObservation": "obs_rms.mean obs_rms.var obs_rms.count _update_running_mean",
    "gymnasium.NormalizeReward": (
        "return_rms.mean return_rms.var return_rms.count discounted_reward _update_running_mean"
    ),
    "gymnasium.RecordEpisodeStatistics": (
        "episode_count episode_returns episode_lengths return_queue length_queue"
    ),
    "gymnasium.PassiveEnvChecker": "checked_reset checked_step checked_data_reuse _previous_data",
    "gymnasium.ClipAction": "",
    "gymnasium.ClipReward": "",
    "gymnasium.DtypeObservation": "",
    "gymnasium.FilterObservation": "",
    "gymnasium.FlattenObservation": "",
    "gymnasium.RescaleAction": "",
    "gymnasium.RescaleObservation": "",
    "gymnasium.ReshapeObservation": "",
}


def capture(env: Any) -> list[Any] | None:
    """The state of `env` and its wrappers as plain data, or None if some of it is out of reach."""
    layers = list(_layers(env))
    if not all(_has_own_snapshots(layer) or _is_open(layer) for layer in layers):
        return None
    states = [_capture_layer(layer) for layer in layers]
    return copy.deepcopy(states) if None not in states and is_plain(states) else None


def restore(env: Any, state: list[dict[str, Any]]) -> None:
    """Put an env, made as the captured one was, in the captured state."""
    restore_all([env], [state])


def capture_all(envs: Sequence[Any]) -> list[Any] | None:
    """A snapshot of each env, or None unless all have one."""
    states = [capture(env) for env in envs]
    return None if any(state is None for state in states) else states


def restore_all(envs: Sequence[Any], states: Sequence[Any]) -> None:
    """Restore each env, or none of them if the snapshots are of other envs."""
    layers = [layer for env in envs for layer in _layers(env)]
    layer_states = [layer_state for state in states for layer_state in state]
    kinds, saved_kinds = [_kind(layer) for layer in layers], [s["kind"] for s in layer_states]
    if kinds != saved_kinds:
        raise CheckpointError(f"The snapshot is of the envs {saved_kinds}, not of {kinds}.")
    for layer, layer_state in zip(layers, copy.deepcopy(layer_states), strict=True):
        _restore_layer(layer, layer_state)


def class_path(env: Any) -> str:
    """Such as `gymnasium.TimeLimit`. Comparing these spares the import of every known env."""
    cls = type(env)
    is_vector_wrapper = cls.__module__.startswith("gymnasium.wrappers.vector")
    package = "gymnasium.vector" if is_vector_wrapper else cls.__module__.partition(".")[0]
    return f"{package}.{cls.__name__}"


def is_stock(env: Any) -> bool:
    """Whether `env` is known to run no code of the user's, and to draw from its own generator."""
    layers = all_layers_of(env)
    return not is_tensor_env(layers[-1]) and all(
        _is_known(layer) or type(layer).__module__.startswith(_STOCK_PACKAGES) or is_envpool(layer)
        for layer in layers
    )


def _layers(env: Any) -> Iterator[Any]:
    """`env` and all that it wraps, down to an env that takes its own snapshots."""
    yield env
    if _has_own_snapshots(env) or not _is_open(env):
        return
    if class_path(env) == _SYNC_VECTOR:
        for inner in env.envs:
            yield from _layers(inner)
    elif hasattr(env, "env"):
        yield from _layers(env.env)


def _is_known(layer: Any) -> bool:
    return class_path(layer) in _STATE_ATTRIBUTES


def _is_open(layer: Any) -> bool:
    """Whether its state can be read from its attributes."""
    return _is_known(layer) or is_own_wrapper(layer)


def has_snapshots(env: Any) -> bool:
    """MuJoCo's `set_state(qpos, qvel)` does not count."""
    try:
        inspect.signature(env.get_state).bind()
        inspect.signature(env.set_state).bind("snapshot")
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _has_own_snapshots(layer: Any) -> bool:
    # Asking the class keeps a wrapper that forwards attributes from passing for its inner env.
    has_methods = hasattr(type(layer), "get_state") and hasattr(type(layer), "set_state")
    return has_methods and has_snapshots(layer)


def _kind(layer: Any) -> str:
    size = f" x{layer.num_envs}" if hasattr(layer, "num_envs") else ""
    return type(layer).__name__ + size


def _attribute_names(layer: Any) -> list[str]:
    return _STATE_ATTRIBUTES.get(class_path(layer), "").split()


def _capture_layer(layer: Any) -> dict[str, Any] | None:
    # Reading `np_random` would create a generator, and saving must change nothing.
    generator = getattr(getattr(layer, "unwrapped", layer), "_np_random", None)
    state: dict[str, Any] = {"kind": _kind(layer)}
    if isinstance(generator, np.random.Generator):
        state["generator"] = generator.bit_generator.state
    if _has_own_snapshots(layer):
        return {**state, "snapshot": layer.get_state()}
    if not _is_known(layer):
        below = {name for inner in _layers(layer) for name in _attribute_names(inner)}
        own = attributes_of(layer, below)
        return None if own is None else {**state, "attributes": own}
    # Some attributes do not exist until the first reset.
    names = [name for name in _attribute_names(layer) if hasattr(layer, name.partition(".")[0])]
    return {**state, "attributes": {name: attrgetter(name)(layer) for name in names}}


def _restore_layer(layer: Any, state: dict[str, Any]) -> None:
    if _has_own_snapshots(layer):
        layer.set_state(state["snapshot"])
    elif not _is_known(layer):
        vars(layer).update(state["attributes"])
    else:
        for name in state["attributes"].keys() & _attribute_names(layer):
            owner, _, attribute = name.rpartition(".")
            setattr(getattr(layer, owner) if owner else layer, attribute, state["attributes"][name])
    if "generator" in state:
        getattr(layer, "unwrapped", layer).np_random.bit_generator.state = state["generator"]


def is_plain(value: Any) -> bool:
    """Whether a checkpoint gives `value` back as it is. A defaultdict would lose its default."""
    try:
        return _is_plain(value)
    except RecursionError:  # It contains itself.
        return False


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return all(map(_is_plain, value)) and all(map(_is_plain, value.values()))
    if kind in (list, tuple, deque):
        return all(map(_is_plain, value))
    return kind in (int, float, bool) or (kind is not defaultdict and is_storable(value))
