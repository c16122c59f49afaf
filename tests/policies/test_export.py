import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

import flowrl as fl
from flowrl.acting.stochastic import StochasticBehavior
from flowrl.data.spaces import leaves_of
from flowrl.policies.export import export_onnx
from flowrl.policies.player import Player
from flowrl.training.registry import ALGORITHMS, algorithm_class

onnxruntime = pytest.importorskip("onnxruntime")

VECTOR = spaces.Box(-3, 3, (4,), np.float32)
SMALL = {"fcnet_hiddens": [16]}
ROWS = 24


def scrambled(policy, seed=0):
    """With weights large enough that actions differ from row to row, and reach their bounds."""
    rng = np.random.default_rng(seed)
    weights = policy.get_weights()
    policy.set_weights({k: 0.5 * rng.standard_normal(w.shape, "f4") for k, w in weights.items()})
    return policy


def columns(root, space, rows):
    found = {}
    for path, leaf in leaves_of(space, root):
        values = rows
        for key in path:
            values = [value[key] for value in values]
        found[".".join([root, *map(str, path)])] = np.array(values, leaf.dtype)
    return found


def exported(policy, folder):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(export_onnx(policy, folder / "a é/p.onnx"), options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def samples(space):
    space.seed(0)
    return [space.sample() for _ in range(ROWS)]


def assert_acts_alike(policy, folder):
    run, player = exported(policy, folder), policy.player_class(policy, 0)
    observations = samples(policy.observation_space)
    actions = [player.compute_action(obs) for obs in observations]
    assert len({str(action) for action in actions}) > 1
    for rows in (1, ROWS):
        found = run(columns("obs", policy.observation_space, observations[:rows]))
        expected = columns("action", policy.action_space, actions[:rows])
        assert list(found) == list(expected)
        for name, values in expected.items():
            assert (found[name].shape, found[name].dtype) == (values.shape, values.dtype)
            np.testing.assert_allclose(found[name], values, atol=1e-4)


def test_nested_spaces_with_a_filter_offsets_and_clipping(tmp_path):
    parts = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3], [4, 2]])])
    observations = spaces.Dict(
        arm=parts, bits=spaces.MultiBinary(3), joints=spaces.Box(5, 9, (2, 2), np.float64)
    )
    actions = spaces.Dict(
        arm=parts,
        bits=spaces.MultiBinary(2),
        push=spaces.Box(-0.3, 0.7, (2,), np.float64),
        steps=spaces.Box(-1, 2, (), np.int32),
    )
    config = {"model": SMALL, "observation_filter": "MeanStdFilter"}
    policy = scrambled(fl.PPOPolicy(observations, actions, config))
    codec = policy.observations
    policy.filter.moments.push(
        codec.features(np.stack(list(map(codec.encode, samples(observations)))))
    )
    policy.filter.refresh()
    assert_acts_alike(policy, tmp_path)


def test_masked_dueling_noisy_c51(tmp_path):
    observations = spaces.Dict(obs=VECTOR, action_mask=spaces.MultiBinary(5))
    config = {"model": SMALL, "dueling": True, "noisy": True, "num_atoms": 7}
    policy = fl.DQNPolicy(observations, spaces.Discrete(5, start=2), config)
    assert_acts_alike(scrambled(policy), tmp_path)


def test_squashed_actions_from_pixels(tmp_path):
    pixels = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    actions = spaces.Box(np.float32([-2, 1]), np.float32([2, 5]))
    assert_acts_alike(fl.SACPolicy(pixels, actions, {"model": SMALL}, seed=0), tmp_path)


def test_alphazero_without_its_search(tmp_path):
    observations = spaces.Dict(obs=VECTOR, action_mask=spaces.MultiBinary(16))
    policy = fl.AlphaZeroPolicy(observations, spaces.Discrete(16), {"model": SMALL})
    assert_acts_alike(scrambled(policy), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm(name, tmp_path):
    is_continuous = name in ("sac", "td3", "tqc", "iql", "cql")
    actions = spaces.Box(-1, 2, (2,)) if is_continuous else spaces.Discrete(4)
    kind = algorithm_class(name).policy_class
    team = {"state_space": VECTOR, "num_agents": 2} if kind.needs_env_state else {}
    policy = kind(VECTOR, actions, {"model": SMALL}, **team)
    # Behind PQN's LayerNorm, the first seed's weights pick one action for every row.
    assert_acts_alike(scrambled(policy, seed=1 if name == "pqn" else 0), tmp_path)


@pytest.mark.slow
def test_a_recurrent_q_network_on_a_picture_among_other_parts(tmp_path):
    observations = spaces.Dict(eye=spaces.Box(0, 255, (8, 8, 1), np.uint8), speed=VECTOR)
    config = {"model": SMALL | {"use_lstm": True}}
    policy = scrambled(fl.DQNPolicy(observations, spaces.Discrete(4), config))
    run, player, rows = exported(policy, tmp_path), Player(policy), samples(observations)
    states = np.random.default_rng(0).standard_normal((ROWS, len(player.initial_state())), "f4")
    found = run(columns("obs", observations, rows) | {"state": states})
    expected = [player.compute_action(o, state=s) for o, s in zip(rows, states, strict=True)]
    assert found["action"].tolist() == [action for action, _ in expected]
    np.testing.assert_allclose(found["next_state"], [state for _, state in expected], atol=1e-4)


def test_acting_by_code_of_ones_own_is_refused(tmp_path):
    class Contrary(StochasticBehavior):
        def act(self, *arguments):
            actions, *rest = super().act(*arguments)
            return 1 - actions, *rest

    class ContraryPolicy(fl.PPOPolicy):
        def make_behavior(self):
            return Contrary(self.spec, super().make_behavior().model)

    with pytest.raises(
        fl.ConfigError, match="ContraryPolicy picks actions by a behaviour of its own"
    ):
        export_onnx(ContraryPolicy(VECTOR, spaces.Discrete(2), {"model": SMALL}), tmp_path / "p")


def test_recurrent_state_goes_in_and_out(tmp_path):
    model = SMALL | {"use_lstm": True, "lstm_cell_size": 4}
    policy = scrambled(fl.PPOPolicy(spaces.Discrete(4), spaces.Discrete(3), {"model": model}))
    before = policy.get_weights(), torch.get_rng_state()
    run, player = exported(policy, tmp_path), Player(policy)
    state = player.initial_state()
    found = {"next_state": np.zeros((1, len(state)), np.float32)}
    for obs in samples(policy.observation_space):
        action, state = player.compute_action(obs, state=state)
        found = run({"obs": np.array([obs]), "state": found["next_state"]})
        assert found["action"].tolist() == [action]
        np.testing.assert_allclose(found["next_state"][0], state, atol=1e-5)
    np.testing.assert_equal(policy.get_weights(), before[0])
    assert torch.equal(torch.get_rng_state(), before[1])


def test_a_missing_package_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(fl.ConfigError, match="pip install onnxscript"):
        export_onnx(fl.PPOPolicy(VECTOR, spaces.Discrete(2), {"model": SMALL}), tmp_path / "p.onnx")


def test_a_model_that_fixes_the_batch_size_is_refused(tmp_path):
    class Counting(torch.nn.Module):
        def forward(self, obs):
            return obs.reshape(len(obs), 4)

    model = SMALL | {"custom_model": Counting}
    with pytest.raises(fl.ConfigError, match="one batch size"):
        export_onnx(fl.PPOPolicy(VECTOR, spaces.Discrete(2), {"model": model}), tmp_path / "p.onnx")
    assert not list(tmp_path.iterdir())
