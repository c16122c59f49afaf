"""Presets for the algorithms that learn from a dataset. Their steps are rows trained on."""

from flowrl.training.presets.parts import Preset, decay, network

_ROWS = 256  # In each update.
_SMALL = network(64, "relu")
_MILD = _SMALL | {"min_q_weight": 1.0, "tau": 0.02}  # For data that is mostly bad.

PRESETS = {
    ("bc", "CartPole-v1"): Preset(network(64, "tanh"), 2000 * _ROWS),
    ("bc", "Pendulum-v1"): Preset(network(64, "tanh"), 5000 * _ROWS),
    ("marwil", "CartPole-v1"): Preset(network(64, "tanh"), 2000 * _ROWS),
    ("iql", "Pendulum-v1"): Preset(_SMALL | decay(3e-3, 6000 * _ROWS, 1e-5), 6000 * _ROWS),
    ("cql", "CartPole-v1"): Preset(_MILD | decay(1e-3, 5000 * _ROWS, 1e-5), 5000 * _ROWS),
    ("cql", "Pendulum-v1"): Preset(_MILD | {"gamma": 0.98, "lr": 1e-3}, 3000 * _ROWS),
}
