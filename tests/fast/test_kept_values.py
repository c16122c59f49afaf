"""Values from acting stand in for the learner's only when they are the same."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import flowrl as fl
from flowrl import fast
from flowrl.fast.kept_values import KeptValues
from flowrl.models.config import ModelConfig
from flowrl.models.network import Network

pytestmark = pytest.mark.skipif(not fast.is_on(), reason="Every shortcut is off.")

SCREEN = spaces.Box(0, 255, (12, 12, 1), np.uint8)
MODEL = {"fcnet_hiddens": [8], "conv_filters": [(4, 3, 2)]}


def convolution(network):
    return network.encoder.pictures[0].layers[0]


@pytest.fixture
def kept():
    network, kept = Network(SCREEN, ModelConfig(**MODEL), 3), KeptValues()
    features = np.random.default_rng(0).integers(256, size=(6, 144), dtype=np.uint8)
    for rows in np.split(np.arange(6), 3):
        kept.keep(network, features[rows], np.float32(rows))
    return kept, network, features


def test_only_whole_fragments_up_to_the_newest_are_found(kept):
    kept, network, features = kept
    changed = features.copy()
    changed[3, 7] += 1
    for wrong in (features[:4], features[1:], features[::-1], features[:0], changed):
        assert kept.take(network, wrong) is None
    assert kept.take(network, features[2:]).tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.layers[-1].bias.data.add_(1e-3),
        lambda net: convolution(net).weight.detach().numpy().fill(0),
        lambda net: setattr(convolution(net), "padding", (1, 1)),
        lambda net: setattr(net, "activations", (torch.sigmoid,)),
        lambda net: setattr(net.layers[0], "forward", lambda x: x),
        lambda net: net.encoder.pictures[0].layers.append(nn.Tanh()),
        lambda net: net.register_forward_hook(lambda *_: None),
    ],
)
def test_another_network_finds_none(kept, change):
    kept, network, features = kept
    change(network)
    assert kept.take(network, features) is None


class Screen(fl.TensorEnv):
    observation_space, action_space = SCREEN, spaces.Discrete(2)
    max_episode_steps = 5

    def reset(self, rows):
        return torch.rand(rows, 12, 12, 1)

    def observe(self, state):
        return (255 * state).to(torch.uint8)

    def step(self, state, actions):
        return 1 - state.flip(1), state[:, 0, 0, 0] * actions, state[:, 1, 1, 0] > 0.9


def test_they_are_the_networks_values_and_are_saved(monkeypatch):
    found, take = [], KeptValues.take
    monkeypatch.setattr(KeptValues, "take", lambda *args: found.append(take(*args)) or found[-1])
    config = {"model": MODEL | {"vf_share_layers": True}}
    with fl.WorkerSet(Screen, fl.PPOPolicy, policy_config=config, seed=0) as workers:
        batch, policy = fl.synchronous_parallel_sample(workers), workers.get_policy()
        columns, state = {"obs": policy.observations.features(batch["obs"])}, policy.state_dict()
        first, computed = policy.values(columns), policy.values(columns)
        policy.load_state_dict(state)
        np.testing.assert_array_equal(policy.values(columns), first)
    assert [values is not None for values in found] == [True, False, True]
    np.testing.assert_allclose(first, computed, atol=1e-5)


def test_a_run_resumes_to_the_bit(tmp_path, flat):
    settings = {"model": MODEL | {"vf_share_layers": True}, "train_batch_size": 32}
    settings |= {"num_workers": 0, "min_time_s_per_reporting": 0, "seed": 0}
    with fl.PPO(Screen, **settings) as first, fl.PPO(Screen, **settings) as second:
        first.train()
        fl.synchronous_parallel_sample(first.workers)  # So that some values are waiting.
        second.restore(first.save(tmp_path / "saved"))
        states = [each.get_policy().state_dict()["kept_values"] for each in (first, second)]
        assert states[0]["fragments"]
        np.testing.assert_equal(*states)
        for _ in range(2):
            first.train()
            second.train()
        np.testing.assert_array_equal(flat(first), flat(second))
