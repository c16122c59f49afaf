"""`model.layer_norm`, in torch and in the workers' numpy."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import flowrl as fl
from flowrl import fast

OBS = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)


def make(vector, **model):
    model |= {"fcnet_hiddens": [6, 5], "layer_norm": True}
    policy = fl.PQNPolicy(spaces.Box(-9, 9, (3,)), spaces.Discrete(4), {"model": model}, seed=0)
    vector(policy.model, np.random.default_rng(1).normal(size=policy.weights.size))
    return policy


def test_it_comes_between_each_hidden_layer_and_its_activation(vector):
    policy, x = make(vector), OBS
    weights = {name.removeprefix("actor."): w for name, w in policy.get_weights().items()}
    for i in range(3):
        x = x @ weights[f"layers.{i}.weight"].T + weights[f"layers.{i}.bias"]
        if i < 2:
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
            x = np.maximum(x * weights[f"norms.{i}.weight"] + weights[f"norms.{i}.bias"], 0)
    np.testing.assert_allclose(policy.model(torch.tensor(OBS)).detach(), x, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("model", [{}, {"fcnet_activation": "tanh"}, {"use_lstm": True}], ids=str)
def test_workers_compute_the_same_in_numpy(vector, model, rows):
    policy = make(vector, **model)
    behavior = policy.make_behavior()
    behavior.load(policy.snapshot())
    assert (type(behavior.model).__name__ == "NumpyModel") == fast.is_on()
    found, _ = behavior.forward(OBS[:rows], behavior.initial_state(rows), None)
    expected, _ = policy.model.step(
        torch.tensor(OBS[:rows]), policy.model.initial_state(rows), None
    )
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)
