"""Where torch cannot be imported, `load_policy` acts as it does with torch, or says why not."""

import copy
import json
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import flowrl as fl
from flowrl.acting.torch_model import TorchModel
from flowrl.checkpoint.store import read_checkpoint, write_checkpoint
from flowrl.search.ranking import Bar
from flowrl.training.registry import ALGORITHMS, algorithm_class

pytestmark = pytest.mark.filterwarnings("ignore:Checkpoints leave out", "ignore:This way of")

SCRIPT, FIXTURES = Path(__file__).with_name("serving.py"), Path(__file__).with_name("fixtures")
play, serve = map(runpy.run_path(str(SCRIPT)).get, ("play", "serve"))
STORED = json.loads((FIXTURES / "version_2_numpy" / "expected.json").read_text())
VECTOR, CHOICE = spaces.Box(2, 5, (4,)), spaces.Discrete(5, start=2)
BOUNDED = spaces.Box(np.float32([-2, 1]), np.float32([2, 5]))
MASKED = spaces.Dict(obs=VECTOR, action_mask=spaces.MultiBinary(5))
NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3])]),
    push=spaces.Box(-0.3, 0.7, (2,), np.float64),
)
PIXELS = spaces.Box(0, 255, (8, 8, 3), np.uint8)
FILTER, LSTM = {"observation_filter": "MeanStdFilter"}, {"use_lstm": True, "lstm_cell_size": 4}


class Spaces(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = copy.deepcopy((observations, actions))

    def reset(self, *, seed=None, options=None):
        return samples(self.observation_space, 1)[0], {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


class Pair:
    possible_agents = agents = ("left", "right")

    def observation_space(self, agent):
        return VECTOR

    def action_space(self, agent):
        return CHOICE

    def reset(self, seed=None, options=None):
        return dict.fromkeys(self.agents, VECTOR.low), {}

    def step(self, actions):
        fields = VECTOR.low, 0.0, False, False, {}
        return tuple(dict.fromkeys(self.agents, value) for value in fields)


def on(observations, actions):
    return lambda: Spaces(observations, actions)


def exploring(kind, **settings):
    return {"exploration_config": {"type": kind, **settings}}


HALF = {"initial_epsilon": 0.5}
TWO = {
    "policy": {"left": fl.PPOPolicy, "right": (fl.PPOPolicy, {"model": LSTM})},
    "policy_mapping_fn": lambda agent_id: agent_id,
}
# The algorithm, its env, its settings and those of its model.
SERVED = {
    "nested spaces and a filter": ("ppo", on(NESTED, NESTED), FILTER, {}),
    "a mask and two LSTMs": ("ppo", on(MASKED, CHOICE), {}, LSTM),
    "scaled actions": ("a2c", on(spaces.Discrete(9), BOUNDED), {}, {"vf_share_layers": True}),
    "a grid as version 1 read it": (
        *("ppo", on(spaces.Box(0, 1, (6, 6, 3)), CHOICE), {}),
        {"legacy_images": True, "fcnet_activation": "elu"},
    ),
    "Gaussian gSDE": ("ppo", on(VECTOR, BOUNDED), {}, {"use_sde": True, "layer_norm": True}),
    "Rainbow": (
        *("dqn", on(MASKED, CHOICE)),
        {"dueling": True, "noisy": True, "num_atoms": 7, **exploring("EpsilonGreedy", **HALF)},
        {},
    ),
    "recurrent soft Q": ("dqn", on(VECTOR, CHOICE), exploring("SoftQ", temperature=2.0), LSTM),
    "parameter noise": ("simpleq", on(VECTOR, CHOICE), exploring("ParameterNoise", **HALF), {}),
    "layer norm": ("pqn", on(VECTOR, CHOICE), exploring("EpsilonGreedy", **HALF), {}),
    "squashed": ("sac", on(VECTOR, BOUNDED), {"random_timesteps": 0, **FILTER}, {}),
    "squashed gSDE": ("tqc", on(VECTOR, BOUNDED), {"random_timesteps": 0}, {"use_sde": True}),
    "still at random": ("td3", on(VECTOR, BOUNDED), {}, {"fcnet_activation": "silu"}),
    "the agent's id": ("qmix", Pair, {"obs_agent_id": True}, {}),
    "one of two policies": ("ppo", Pair, TWO, {}),
    "search": ("alphazero", "flowrl/Knapsack-v0", {}, {}),
}
REFUSED = {
    "its network has convolutions": ("ppo", on(PIXELS, CHOICE), {}, {}),
    "its network has a custom_model": ("dqn", Pair, {}, {"custom_model": torch.nn.Linear(4, 4)}),
    "its fcnet_activation is none of": ("ppo", Pair, {}, {"fcnet_activation": "gelu"}),
    "its class, Own, is not a built-in": (
        "ppo",
        Pair,
        {"policy": type("Own", (fl.PPOPolicy,), {})},
        {},
    ),
}


def samples(space, count=30):
    space = copy.deepcopy(space)
    space.seed(0)
    found = [space.sample() for _ in range(count)]
    for step, obs in enumerate(found if "action_mask" in getattr(space, "spaces", ()) else ()):
        obs["action_mask"][step % len(obs["action_mask"])] = 1
    return found


def build(name, env, settings, model):
    model = {"fcnet_hiddens": [8, 8], **model}
    settings = {"policy_config": {"model": model}} | settings
    return algorithm_class(name)(env, seed=0, num_workers=0, compile=False, **settings)


def saved(algo, folder):
    """A request for its last policy, with weights and a filter that matter, and torch's answer."""
    policy_id, policy = list(algo.workers.policies.items())[-1]
    rng, ids = np.random.default_rng(0), policy.observations.agent_ids
    weights = policy.get_weights()
    policy.set_weights(weights | {k: rng.normal(0, 0.4, v.shape) for k, v in weights.items()})
    observations = samples(policy.observation_space.own if ids else policy.observation_space)
    if policy.filter:
        stored = np.stack(list(map(policy.observations.encode, observations)))
        policy.filter.learn(policy.observations.features(stored))
    if isinstance(policy, fl.SearchPolicy):
        policy.bar = Bar(threshold=1.0, tie=0.0, spread=0.5)
    algo.save(folder)
    player = algo.player(policy_id)
    timestep, player.behavior = player.behavior.timestep, policy.torch_behavior()
    player.behavior.assign(np.random.SeedSequence(0), 0, 0)
    player.behavior.timestep = timestep
    assert isinstance(player.behavior.model, TorchModel)
    inputs = observations, ids and "right"
    return (folder, {"policy_id": policy_id}, *inputs), play(player, *inputs)


def without_torch(requests, folder, *absent):
    (file := folder / "requests").write_bytes(pickle.dumps(requests))
    subprocess.run([sys.executable, SCRIPT, file, *absent], check=True, timeout=120)
    return pickle.loads(file.read_bytes())


def assert_alike(found, expected, path=""):
    assert type(found) is type(expected), (path, found)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for key in expected:
            assert_alike(found[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, path)
    elif isinstance(expected, str | None):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=path)
        assert np.asarray(found).dtype == np.asarray(expected).dtype


def upgraded(fixture, folder):
    """By the step that the error gives. The request is for the episode that the fixture played."""
    expected = json.loads((fixture / "expected.json").read_text())
    with fl.load(fixture) as algo:
        algo.save(folder)
    env, player = gymnasium.make(expected["env"]), fl.load_policy(fixture)
    observations = [env.reset(seed=0)[0]]
    while len(observations) < 5:
        observations.append(env.step(player.compute_action(observations[-1]))[0])
    return (folder, {}, observations), expected["actions"][:5]


def assert_acts_as_stored(found, actions):
    assert np.ravel(found["one by one, explore=False"]) == pytest.approx(
        np.ravel(actions), abs=1e-4
    )


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The requests, what torch answers to some, and what a process without it does."""
    root, requests, expected = tmp_path_factory.mktemp("serving"), {}, {}
    for name, case in (SERVED | REFUSED).items():
        with build(*case) as algo:
            if name in SERVED:
                requests[name], expected[name] = saved(algo, root / name)
            else:
                requests[name] = algo.save(root / name), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLOWRL_FAST", "0")
        with build(*SERVED["squashed"]) as algo:
            requests["not fast"], expected["not fast"] = saved(algo, root / "not fast")
    with build("a3c", "CartPole-v1", FILTER, {}) as algo:
        algo.run(stop={"training_iteration": 1}, out=root / "run")
        inputs = samples(spaces.Box(-1, 1, (4,)))
        requests["run"] = root / "run", {"device": "cpu"}, inputs
        expected["run"] = serve(*requests["run"])
    with build(
        "ppo", "CartPole-v1", {"env_wrappers": ["gymnasium.wrappers.NormalizeObservation"]}, {}
    ) as algo:
        algo.workers.local_worker().sample()
        requests["normalized"] = algo.save(root / "normalized"), {}
    with build("ppo", Pair, {}, {}) as algo:
        algo.get_policy().model.actor.layers[0].register_forward_hook(lambda *_: None)
        requests["have a hook"] = algo.save(root / "hook"), {}
    old = FIXTURES / "version_1_algorithms" / "ppo-kl-filter"
    requests["upgraded"], expected["upgraded"] = upgraded(old, root / "upgraded")
    for name in STORED["actions"]:
        requests[name] = FIXTURES / "version_2_numpy", {"policy_id": name}, STORED["observations"]
    state = read_checkpoint(root / "squashed")
    state["algorithm"]["policies"]["default_policy"]["numpy_policy"]["behavior"]["kind"] = "Popen"
    requests |= {
        "version 1": (old, {}),
        "version 2": (FIXTURES / "version_2" / "sac", {}),
        "unknown kind": (write_checkpoint(root / "unknown", state), {}),
        "overrides": (root / "Rainbow", exploring("SoftQ")),
        "no such policy": (root / "one of two policies", {"policy_id": "rihgt"}),
    }
    return requests, expected, without_torch(requests, root)


@pytest.mark.parametrize("name", [*SERVED, "not fast", "run"])
def test_it_answers_as_the_torch_model_does(table, name):
    _, expected, found = table
    assert_alike(found[name], expected[name])
    greedy, explored = (str(found[name][f"together, explore={e}"]) for e in (False, True))
    assert greedy != explored
    assert found[name]["bad observation"].startswith("DataError")
    assert ("search" in found[name]) == (name == "search")


@pytest.mark.slow
def test_it_needs_no_kernels(table, tmp_path):
    requests, expected, _ = table
    found = without_torch(requests, tmp_path, "flowrl.fast.native._kernels")
    for name in SERVED:
        assert_alike(found[name], expected[name], name)


@pytest.mark.parametrize("reason", [*REFUSED, "have a hook"])
def test_what_needs_torch_says_why(table, reason):
    error = table[2][reason]
    assert error.startswith("CheckpointError") and "ONNX" in error and "import of torch" in error
    assert reason in error.partition(", as ")[2]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("version 1", "CheckpointError", "ppo-kl-filter') as algo: algo.save('upgraded')"),
        ("version 2", "CheckpointError", "sac') as algo: algo.save('upgraded')"),
        ("unknown kind", "CheckpointError", "KeyError('Popen')"),
        ("overrides", "ConfigError", "Overriding exploration_config needs torch"),
        ("no such policy", "ConfigError", "Did you mean 'right'?"),
    ],
)
def test_other_errors(table, name, kind, words):
    assert table[2][name].startswith(kind) and words in table[2][name]


def test_it_warns_of_a_normalizing_wrapper(table):
    (warning,) = table[2]["normalized"]
    assert "NormalizeObservation" in warning


@pytest.mark.parametrize("name", STORED["actions"])
def test_a_stored_description_acts_as_it_did(table, name):
    assert_acts_as_stored(table[2][name], STORED["actions"][name])


def test_an_upgraded_checkpoint_acts_as_it_did(table):
    assert_acts_as_stored(table[2]["upgraded"], table[1]["upgraded"])


@pytest.mark.slow
def test_every_fixture_can_be_upgraded(tmp_path):
    fixtures = [*FIXTURES.glob("version_1_algorithms/*"), *FIXTURES.glob("version_2/[!o]*")]
    cases = {old: upgraded(old, tmp_path / str(number)) for number, old in enumerate(fixtures)}
    found = without_torch({old: request for old, (request, _) in cases.items()}, tmp_path)
    assert len(found) == 11
    for old, (_, actions) in cases.items():
        assert_acts_as_stored(found[old], actions)


@pytest.mark.slow
def test_every_algorithm(tmp_path):
    cases = {}
    for name in ALGORITHMS:
        env = "Pendulum-v1" if name in ("sac", "td3", "tqc", "iql") else "CartPole-v1"
        env = {"mappo": Pair, "qmix": Pair, "alphazero": "flowrl/Knapsack-v0"}.get(name, env)
        settings = {}
        if issubclass(algorithm_class(name), fl.OfflineAlgorithm):
            settings["input"] = tmp_path / f"{name} data"
            with fl.WorkerSet(env, fl.PPOPolicy, seed=0) as workers:
                fl.record(workers, settings["input"], num_episodes=1)
        with build(name, env, settings, {}) as algo:
            cases[name] = saved(algo, tmp_path / name)
    found = without_torch({name: request for name, (request, _) in cases.items()}, tmp_path)
    for name, (_, expected) in cases.items():
        assert_alike(found[name], expected, name)
