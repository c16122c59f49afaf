"""Presets for the algorithms that learn from a dataset. Their steps are rows trained on."""

from flowrl.training.presets.parts import Preset, network

_ROWS = 256  # In each update.
_BRISK = network(64, "relu") | {"lr": 1e-3}
_MILD = _BRISK | {"min_q_weight": 1.0, "tau": 0.02}  # For data that is mostly bad.

PRESETS = {
    ("bc", "CartPole-v1"): Preset(network(64, "tanh"), 2000 * _ROWS),
    ("bc", "Pendulum-v1"): Preset(network(64, "tanh"), 5000 * _ROWS),
    ("marwil", "CartPole-v1"): Preset(network(64, "tanh"), 2000 * _ROWS),
    ("iql", "Pendulum-v1"): Preset(_BRISK, 6000 * _ROWS),
    ("cql", "CartPole-v1"): Preset(_MILD, 5000 * _ROWS),
    ("cql", "Pendulum-v1"): Preset(_MILD | {"gamma": 0.98}, 3000 * _ROWS),
}
