"""QMIX and MAPPO do all that other algorithms do, and refuse what they cannot."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from torch import nn

import flowrl as fl
from flowrl import fast
from flowrl.cli.main import main
from flowrl.testing import ScriptedMultiAgentEnv, check_policy

POLICY = fl.DEFAULT_POLICY_ID
LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
SCRIPTED = "flowrl.testing:ScriptedMultiAgentEnv"
BOX = spaces.Box(-1, 3, (2,))
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:Checkpoints leave out the replay buffer")


@pytest.mark.parametrize(
    ("policy", "config", "backend"),
    [
        (fl.QMIXPolicy, {}, "inline"),
        (fl.QMIXPolicy, {"mixer": "vdn", "model": LSTM}, "inline"),
        (fl.MAPPOPolicy, {}, "inline"),
        pytest.param(fl.QMIXPolicy, {"model": LSTM}, "multiprocess", marks=slow),
        pytest.param(fl.MAPPOPolicy, {"model": LSTM}, "multiprocess", marks=slow),
    ],
)
def test_check_policy(crew, policy, config, backend):
    check_policy(policy, crew(masks=True), policy_config=config, obs_agent_id=True, backend=backend)


# For each feature that the manual names, the options of the env and the settings.
FEATURES = {
    "Discrete actions": ({}, {}),
    "Bounded Box actions": ({"actions": BOX}, {}),
    "Unbounded Box actions": ({"actions": spaces.Box(0, np.inf, (2,))}, {}),
    "Multi-discrete or mixed actions": (
        {"actions": spaces.Dict(far=BOX, how=spaces.MultiDiscrete([2, 3]))},
        {},
    ),
    "Nested observations": ({"masks": True, "state": False}, {}),
    "Action masks": ({"masks": True}, {}),
    "Images": ({"state": False, "seen": spaces.Box(0, 255, (8, 8, 3), np.uint8)}, {}),
    "LSTM": ({"masks": True}, {"model": LSTM}),
    "Your own model": ({}, {"model": {"custom_model": nn.Linear(5, 4)}}),
    "Observation filter": ({}, {"observation_filter": "MeanStdFilter"}),
    "Several policies": ({}, {"policies": ["a", "b", "c"]}),
    "Several learners": ({}, {"num_learners": 2, "backend": "multiprocess"}),
}


def cells(mark):
    page = (Path(__file__).parents[3] / "docs" / "algorithms.md").read_text()
    rows = dict.fromkeys(FEATURES, ("✓", "✓"))  # It says that both have those with no row.
    for line in re.search(r"QMIX \| MAPPO \|\n.*\n((?:\|.*\n)+)", page)[1].splitlines():
        feature, *_, qmix, mappo = (cell.strip() for cell in line.split("|")[1:-1])
        rows[feature] = qmix, mappo
    for feature, (qmix, mappo) in rows.items():
        for name, cell in [("QMIX", qmix), ("MAPPO", mappo)]:
            if cell == mark:
                yield pytest.param(feature, name, marks=[slow] * (feature == "Several learners"))


def assert_trains_every_weight(algorithm):
    before = algorithm.get_weights()
    for _ in range(4):
        algorithm.train()
    assert np.isfinite(algorithm.evaluate(2)["episode_reward_mean"])
    for policy_id, weights in algorithm.get_weights().items():
        assert [k for k in weights if np.array_equal(weights[k], before[policy_id][k])] == []


@pytest.mark.parametrize(("feature", "name"), list(cells("✓")))
def test_a_ticked_feature_trains_every_weight(small, crew, name, feature):
    options, settings = FEATURES[feature]
    assert_trains_every_weight(small(name, crew(**options), **settings))


@pytest.mark.parametrize(("feature", "name"), list(cells("–")))
def test_any_other_is_refused_and_names_mappo(small, crew, name, feature):
    options, settings = FEATURES[feature]
    with pytest.raises(fl.ConfigError, match="MAPPO"):
        small(name, crew(**options), **settings)


def tic_tac_toe():
    return pytest.importorskip("pettingzoo").make("aec", "classic/tictactoe_v3")


def test_only_mappo_takes_turns(small):
    assert_trains_every_weight(small("MAPPO", tic_tac_toe))
    with pytest.raises(fl.ConfigError, match=r"turn-based.*MAPPO"):
        small("QMIX", tic_tac_toe)


def test_workers_get_neither_the_mixer_nor_the_critic(small, name):
    policy = small(name).get_policy()
    learned = {key.split(".")[0] for key in set(policy.get_weights()) - set(policy.spec.layout)}
    assert learned == {"mixer" if name == "QMIX" else "critic"}


@pytest.mark.skipif(not fast.is_on(), reason="It is a test of the fast path.")
def test_the_update_takes_the_fast_path(small, name):
    algorithm = small(name, compile=True, model=LSTM)
    algorithm.train()
    assert algorithm.fast_path() == {POLICY: {"loss": None, "acting": None}}


def test_a_run_resumes_to_the_bit(small, crew, flat, name, tmp_path):
    settings = {"model": LSTM, "num_envs_per_worker": 2, "observation_filter": "MeanStdFilter"}
    if name == "QMIX":
        settings |= {"store_buffer_in_checkpoints": True, "target_network_update_freq": 40}
        settings |= {"replay_buffer_config": {"prioritized_replay": True}}
    env = crew(state=False, masks=True)
    whole = small(name, env, **settings)
    for _ in range(3):
        whole.train()
    whole.save(tmp_path / "half")
    with fl.load(tmp_path / "half", env=env) as resumed:
        for _ in range(3):
            assert resumed.train()["learner"] == whole.train()["learner"]
        np.testing.assert_array_equal(flat(resumed), flat(whole))


def test_processes_learn_what_inline_workers_do(small, flat, name):
    runs = [small(name, num_workers=1, backend=backend) for backend in ("inline", "multiprocess")]
    for _ in range(4):
        for run in runs:
            run.train()
    np.testing.assert_array_equal(*map(flat, runs))


def test_a_loaded_policy_remembers_for_each_agent(small, scramble, name, tmp_path):
    algorithm = small(name, model=LSTM)
    scramble(algorithm, scale=2)
    algorithm.save(tmp_path / "saved")
    player = fl.load_policy(tmp_path / "saved")
    states, memory_mattered = dict.fromkeys("abc", algorithm.initial_state()), False
    for obs in np.random.default_rng(0).uniform(-3, 3, (20, 2)):
        for agent in "abc":
            action, states[agent] = algorithm.compute_action(
                obs, state=states[agent], agent_id=agent
            )
            assert player.compute_action(obs, agent_id=agent) == action
            memory_mattered |= algorithm.compute_actions([obs], agent_ids=[agent]) != [action]
    assert memory_mattered


def actions_by_agent(act):
    observations = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)
    return {agent: list(act(observations, agent)) for agent in "abc"}


def test_an_action_depends_on_whose_it_is(small, scramble, name):
    algorithm = small(name)
    scramble(algorithm)
    single = actions_by_agent(lambda x, a: [algorithm.compute_action(o, agent_id=a) for o in x])
    assert single == actions_by_agent(lambda x, a: algorithm.compute_actions(x, agent_ids=[a] * 50))
    assert single["a"] != single["c"]
    with pytest.warns(fl.FlowWarning, match="acts as 'a'.*agent_id="):
        assert actions_by_agent(lambda x, _: algorithm.compute_actions(x))["c"] == single["a"]
    with pytest.raises(fl.DataError, match=r"'d' has no id.*\['a', 'b', 'c'\]"):
        algorithm.compute_action([0, 0], agent_id="d")
    with pytest.raises(fl.DataError, match="an agent for each of 2 observations"):
        algorithm.compute_actions([[0, 0], [0, 0]], agent_ids=["a"])


@pytest.mark.parametrize("name", ["QMIX", pytest.param("MAPPO", marks=slow)])
def test_the_command_line_exports_the_policy_of_one_agent(small, scramble, name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    algorithm = small(name)
    scramble(algorithm)
    algorithm.save(tmp_path / "saved")
    assert main(["export", str(tmp_path / "saved"), str(tmp_path / "c.onnx"), "--agent", "c"]) == 0
    run = onnxruntime.InferenceSession(tmp_path / "c.onnx").run
    own = actions_by_agent(lambda x, a: algorithm.compute_actions(x, agent_ids=[a] * 50))
    assert actions_by_agent(lambda x, _: run(None, {"obs": x})[0])["c"] == own["c"] != own["a"]


def test_the_command_line_trains_resumes_and_evaluates(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sizes = "train_batch_size=16 min_time_s_per_reporting=0 min_sample_timesteps_per_reporting=16"
    sizes += " mixer=vdn replay_buffer_config.learning_starts=8" * (name == "QMIX")
    for line in (
        f"train {name.lower()} {SCRIPTED} --set {sizes} --stop training_iteration=1 --out run",
        f"resume run --env {SCRIPTED} --stop training_iteration=2",
        f"evaluate run --env {SCRIPTED}",
    ):
        assert main(shlex.split(line)) == 0, capsys.readouterr()
    assert re.search(r"iteration 2:\n.*\nepisode_reward_mean +9\n", capsys.readouterr().out)


def unequal():
    env = ScriptedMultiAgentEnv()
    env.envs["b"].action_space = spaces.Discrete(3)
    return env


@pytest.mark.parametrize(
    ("name", "env", "settings", "words"),
    [
        ("QMIX", {"actions": BOX}, {}, "needs a Discrete action space.*MAPPO"),
        ("QMIX", "CartPole-v1", {}, "PettingZoo env with several agents"),
        ("MAPPO", "CartPole-v1", {}, "PettingZoo env with several agents"),
        ("QMIX", unequal, {}, "spaces differ.*pad them"),
        ("QMIX", {}, {"policies": ["a", "b", "c"]}, "share one policy"),
        ("QMIX", {}, {"mixer": "sum"}, "'qmix' or 'vdn'"),
        ("QMIX", {}, {"hindsight": {}}, "needs a Gymnasium goal env"),
        ("QMIX", {"state": False}, {"env_state": True}, r"state\(\) method.*'auto'"),
        ("MAPPO", {}, {"env_state": "all"}, "'auto' or 'observations'"),
        ("MAPPO", {}, {"env_state": False}, "cannot be False"),
        ("MAPPO", {}, {"model": {"vf_share_layers": True}}, "central critic"),
    ],
)
def test_what_cannot_work_says_what_it_needs(small, crew, name, env, settings, words):
    with pytest.raises(fl.ConfigError, match=words):
        small(name, crew(**env) if isinstance(env, dict) else env, **settings)


def test_the_mixers_sizes_count_for_qmix_alone(small):
    weights = small("QMIX", mixing_embed_dim=5, hypernet_embed=7).get_policy().get_weights()
    assert weights["mixer.first_weights.2.weight"].shape == (3 * 5, 7)
    with pytest.warns(fl.FlowWarning, match="hypernet_embed"):
        small("QMIX", mixer="vdn", hypernet_embed=7)
