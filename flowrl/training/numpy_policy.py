"""A policy's numpy behaviour as plain data in a checkpoint, and acting by that without torch.

The description holds the arguments of the behaviour that the policy makes, so each acting rule is
written once. The weights and the filter are not in it: they come from the policy's stored state.
"""

import pkgutil
import threading
from collections.abc import Mapping
from typing import Any

from flowrl.acting.behavior import ActingSpec, Behavior, Normalizer, Snapshot
from flowrl.data.actions import ActionCodec
from flowrl.data.observations import ObservationCodec
from flowrl.data.space_state import space_from_state
from flowrl.data.weights import Weights

# The only classes that a description can name, each with its module under `flowrl` and the
# attributes that are its constructor's arguments, in order. A behaviour's `spec` goes before them.
# These names are written to disk, so they never change.
_KINDS = {
    "StochasticBehavior": ("acting.stochastic", "model"),
    "BoundedBehavior": ("acting.bounded", "model random_timesteps stddev"),
    "GaussianHeldNoise": ("acting.held_noise", "model shape steps"),
    "BoundedHeldNoise": ("acting.held_noise", "model shape steps random_timesteps stddev"),
    "EpsilonGreedy": ("acting.q_values", "model reader schedule"),
    "PerWorkerEpsilonGreedy": ("acting.q_values", "model reader schedule"),
    "SoftQ": ("acting.q_values", "model reader temperature"),
    "ParameterNoise": ("acting.q_values", "model reader schedule stddev"),
    "SearchBehavior": ("search.behavior", "model settings searches"),
    "NumpyModel": ("fast.numpy_models", "networks joined"),
    "NumpyNetwork": ("fast.numpy_models", "layers activation lstm norms"),
    "NumpySDE": ("fast.numpy_models", "network log_std"),
    "QReader": ("acting.q_values", "head support noise_size"),
    "QHead": ("maths.q_head", "num_actions dueling num_atoms"),
    "PiecewiseLinear": ("data.schedules", "points"),
    "Horizon": ("acting.behavior", "gamma n_step"),
    "Bar": ("search.ranking", "threshold tie spread"),
    "SearchSettings": (
        "search.mcts",
        "puct_coefficient num_simulations temperature dirichlet_epsilon dirichlet_noise "
        "argmax_tree_policy add_dirichlet_noise",
    ),
}
_PLAYERS = {"Player": "policies.player", "SearchPlayer": "search.player"}


def describe(policy: Any, is_built_in: bool) -> dict[str, Any]:
    """How `policy` acts in numpy; or under "needs_torch", why it cannot."""
    if not is_built_in:
        return {"needs_torch": f"its class, {type(policy).__name__}, is not a built-in one"}
    try:
        behavior = policy.numpy_behavior()
    except Exception as error:  # Whatever was done to its model, the save must not be lost.
        return {"needs_torch": str(error)}
    return {
        "behavior": _as_data(behavior),
        "player": policy.player_class.__name__,
        "layout": policy.spec.layout,
        "state_shape": policy.spec.state_shape,
        "legacy_images": bool(policy.config.model.legacy_images),
        "horizon": _as_data(policy.horizon),
        "extra": _as_data(policy.acting_extra()),
    }


class NumpyPolicy:
    """As much of a `Policy` as a `Player` needs, from its recipe and its state in a checkpoint."""

    def __init__(self, recipe: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        self._described = described = recipe["numpy_policy"]
        self.player_class = _class_in(_PLAYERS[described["player"]], described["player"])
        self.observation_space = space_from_state(recipe["observation_space"])
        self.action_space = space_from_state(recipe["action_space"])
        self.observations = ObservationCodec(self.observation_space, described["legacy_images"])
        self.actions = ActionCodec(self.action_space)
        self.weights_lock = threading.RLock()
        parameters = tuple(state["weights"][name] for name in described["layout"])
        normalizer = state["filter"] and state["filter"]["normalizer"]
        self._snapshot = Snapshot(
            Weights(parameters, {"action_scale": state["action_scale"]}),
            state["counts"]["num_updates"],
            Normalizer(*normalizer) if normalizer else None,
            _from_data(described["horizon"]),
            _from_data(described["extra"]),
        )

    def make_behavior(self) -> Behavior:
        shapes = self._described["layout"], self._described["state_shape"]
        spec = ActingSpec(self.observations, self.actions, *shapes, filters_observations=False)
        return _from_data(self._described["behavior"], spec)

    def snapshot(self, *, lent: bool = False) -> Snapshot:
        return self._snapshot


def _as_data(value: Any) -> Any:
    if (kind := type(value).__name__) in _KINDS:
        names = _KINDS[kind][1].split()
        return {"kind": kind, **{name: _as_data(getattr(value, name)) for name in names}}
    if isinstance(value, list):
        return list(map(_as_data, value))
    return value


def _from_data(data: Any, *first: Any) -> Any:
    if isinstance(data, dict):
        module, names = _KINDS[data["kind"]]
        arguments = [_from_data(data[name]) for name in names.split()]
        return _class_in(module, data["kind"])(*first, *arguments)
    return list(map(_from_data, data)) if isinstance(data, list) else data


def _class_in(module: str, name: str) -> Any:
    return pkgutil.resolve_name(f"flowrl.{module}:{name}")
