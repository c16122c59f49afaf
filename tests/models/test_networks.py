"""The numpy models against torch, the LSTM against torch's own, and users' own modules."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import flowrl as fl
from flowrl import fast
from flowrl.models.recurrence import Recurrence, RecurrentState

VECTOR, CHOICE = spaces.Box(-9, 9, (2, 3)), spaces.Discrete(3)
LSTM = {"use_lstm": True, "lstm_cell_size": 4}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("policy_class", "model", "settings", "in_torch"),
    [
        *(
            (fl.PPOPolicy, {"fcnet_activation": name}, {}, False)
            for name in ("tanh", "relu", "elu", "silu", "linear")
        ),
        (fl.PPOPolicy, {"fcnet_hiddens": []}, {}, False),
        (fl.PPOPolicy, LSTM, {}, False),
        (fl.PPOPolicy, LSTM | {"vf_share_layers": True}, {}, False),
        (fl.DQNPolicy, {}, {"noisy": True, "num_atoms": 3}, False),
        (fl.DQNPolicy, LSTM, {"noisy": True}, False),
        (fl.PPOPolicy, LSTM | {"custom_model": nn.Linear(3, 2)}, {}, True),
        *(
            (fl.PPOPolicy, {"fcnet_activation": activation}, {}, True)
            for activation in ("leaky_relu", "GELU", nn.PReLU, nn.Softplus(2), torch.sin)
        ),
    ],
)
def test_a_worker_computes_what_the_model_does(vector, policy_class, model, settings, in_torch):
    model = {"fcnet_hiddens": [7, 5]} | model
    policy = policy_class(VECTOR, CHOICE, {"model": model} | settings)
    vector(policy.model, normal(policy.weights.size))
    behavior, size = policy.make_behavior(), policy.spec.state_size
    behavior.load(policy.snapshot())
    assert (policy.fast_path()["acting"] is None) == fast.is_on()
    assert (type(behavior.model).__name__ == "NumpyModel") == (fast.is_on() and not in_torch)
    inputs = [
        normal(6, 2, 3, seed=1),
        normal(6, size, seed=2) if size else None,
        normal(policy.model.noise_size, seed=3) if settings else None,
    ]
    expected = policy.model.step(*(None if x is None else torch.tensor(x) for x in inputs))
    for ours, theirs in zip(behavior.forward(*inputs)[: 1 + bool(size)], expected, strict=False):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.actor.layers[0].register_forward_hook(lambda _, x, y: 3 * y),
        lambda model: model.actor.register_forward_hook(lambda _, x, y: y + torch.arange(3)),
        lambda model: nn.utils.parametrizations.weight_norm(model.actor.layers[1]),
        lambda model: model.register_forward_pre_hook(lambda _, inputs: 1 - inputs[0]),
    ],
)
def test_a_built_in_model_that_was_changed_acts_as_changed(change):
    class Changed(fl.PPOPolicy):
        def make_model(self):
            change(model := super().make_model())
            return model

    config = {"model": {"fcnet_hiddens": [5]}}
    with fl.WorkerSet("MountainCar-v0", Changed, policy_config=config) as workers:
        batch, policy = workers.local_worker().sample(), workers.get_policy()
    expected = policy.model(torch.tensor(batch["obs"]))[0].log_prob(torch.tensor(batch["actions"]))
    np.testing.assert_allclose(batch["action_logp"], expected.detach(), atol=1e-6)
    np.testing.assert_allclose(
        policy.log_probs(batch.columns)["action_logp"], expected.detach(), atol=1e-6
    )


def test_each_network_has_its_sizes_and_an_activation_with_parameters_learns():
    model = {"fcnet_hiddens": [7], "critic_hiddens": [3, 4], "fcnet_activation": "prelu"}
    weights = fl.SACPolicy(VECTOR, spaces.Box(-1, 1, (1,)), {"model": model}).get_weights()
    shapes = [array.shape for name, array in weights.items() if name.endswith("weight")]
    assert shapes == [(7, 6), (2, 7), (1,), *[(3, 7), (4, 3), (1, 4), (1,), (1,)] * 2]


@pytest.mark.parametrize("burn_in", [0, 2])
def test_the_unrolled_lstm_and_its_gradient_are_torchs(burn_in):
    ours, cell = Recurrence(3, 4, length=5).double(), nn.LSTMCell(3, 4).double()
    cell.weight_ih, cell.bias_ih = ours.from_input.weight, ours.from_input.bias
    cell.weight_hh = ours.from_state.weight
    nn.init.zeros_(cell.bias_hh)
    inputs, stored, shares = (torch.tensor(normal(13, n, seed=n)).double() for n in (3, 8, 4))
    rows = torch.arange(13)
    resets, learns = (rows == 3) | (rows == 6), rows % 5 >= burn_in
    inputs.requires_grad_()

    outputs = []
    for row in range(13):
        if row % 5 == 0 or resets[row]:
            state = stored[row].chunk(2)
        with torch.set_grad_enabled(bool(learns[row])):
            state = cell(inputs[row], state)
        outputs.append(state[0])
    both = (
        ours(inputs, RecurrentState(stored, resets, learns if burn_in else None))[0],
        torch.stack(outputs),
    )
    torch.testing.assert_close(*both)
    variables = [inputs, *ours.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad((y * shares).sum(), variables) for y in both))


@pytest.mark.parametrize("shape", [(3, 20, 24), (20, 24, 3), (20, 24)])
def test_a_picture_gets_convolutions_and_the_rest_passes_by(shape):
    space = spaces.Dict(camera=spaces.Box(0, 255, shape, np.uint8), gear=spaces.Discrete(2), seed=0)
    policy = fl.PPOPolicy(space, CHOICE, {"model": {"conv_filters": [(5, 4, 4)]}})
    obs, encoder = space.sample(), policy.model.actor.encoder
    features = policy.observations.features(policy.observations.encode(obs)[None])
    pixels = obs["camera"].transpose(2, 0, 1) if shape[-1] == 3 else obs["camera"]
    convolved = encoder.pictures[0].layers[0](torch.tensor(pixels).reshape(-1, 20, 24) / 255)
    expected = torch.cat([convolved.relu().ravel(), torch.eye(2)[obs["gear"]]])
    torch.testing.assert_close(encoder(torch.tensor(features))[0], expected)


class Regularized(nn.Module):
    """It has all that could go wrong: dropout, running statistics and a frozen part."""

    def __init__(self, observation_space, width):
        super().__init__()
        frozen = nn.Linear(observation_space.shape[0], width), nn.BatchNorm1d(width)
        self.frozen = nn.Sequential(*frozen).requires_grad_(False).eval()
        self.own = nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.Dropout(0.3))

    def forward(self, obs):
        return self.own(self.frozen(obs))


def test_a_users_module_trains_in_training_mode_and_acts_in_evaluation_mode():
    model = {"custom_model": Regularized, "custom_model_config": {"width": 6}, "fcnet_hiddens": []}
    with fl.PPO("CartPole-v1", model=model, train_batch_size=32, num_sgd_iter=12, seed=0) as ppo:
        before = ppo.get_weights()["default_policy"]
        ppo.train()
        for name, weights in ppo.get_weights()["default_policy"].items():
            if ".own.0.bias" not in name:  # The batch norm after it cancels its gradient.
                assert np.array_equal(weights, before[name]) == (".frozen." in name), name
        batch, policy = ppo.workers.local_worker().sample(), ppo.get_policy()
        log_probs = policy.log_probs(policy.inputs(batch))["action_logp"]
        np.testing.assert_allclose(batch["action_logp"], log_probs, atol=1e-5)


def test_a_module_that_is_passed_ready_made_keeps_its_weights_and_is_not_touched():
    module = nn.Linear(4, 3)
    before = module.weight.detach().numpy().copy()
    with fl.A2C("CartPole-v1", model={"custom_model": module}, train_batch_size=500) as a2c:
        name = "actor.encoder.0.weight"
        np.testing.assert_array_equal(a2c.get_weights()["default_policy"][name], before)
        a2c.train()
        assert not np.array_equal(a2c.get_weights()["default_policy"][name], before)
    np.testing.assert_array_equal(module.weight.detach(), before)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"custom_model": nn.Linear(5, 2)}, r"float32 tensor of shape \(2, 4\)"),
        ({"custom_model": lambda: 3}, "must give a torch.nn.Module"),
        ({"custom_model": Regularized}, "missing a required argument: 'width'"),
        ({"custom_model_config": {"width": 2}}, "needs a custom_model"),
        ({"fcnet_hiddens": [10**6, 10**6]}, "GiB of memory"),
        ({"use_lstm": True, "lstm_cell_size": 10**6}, "GiB of memory"),
        ({"conv_filters": [(4, 3, 1)]}, "needs an image"),
        ({"fcnet_activation": "gleu"}, "Did you mean 'gelu'"),
        ({"lstm_cell_size": 8}, "no effect unless use_lstm"),
    ],
)
def test_a_model_that_cannot_work_is_refused(model, message):
    with pytest.raises(fl.ConfigError, match=message):
        fl.PPO("CartPole-v1", model=model)
