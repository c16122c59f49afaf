"""The offline algorithms as users build them: features, settings, resuming, and going online."""

import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from torch import nn

import flowrl as fl
from flowrl import fast

DOCS = Path(__file__).parents[3] / "docs"
NAMES = ["BC", "MARWIL", "IQL", "CQL"]
SLOW = pytest.mark.slow


def feature_table():
    """The manual's, by feature and algorithm. A column may stand for several algorithms."""
    pattern = r"^\| Feature \| BC.*\n(?:\|.*\n)+"
    lines = re.search(pattern, (DOCS / "algorithms.md").read_text(), re.M)[0].splitlines()
    (_, *columns), _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {
        (feature, name): cell
        for feature, *marks in rows
        for names, cell in zip(columns, marks, strict=True)
        for name in names.split(", ")
    }


@pytest.mark.parametrize(
    ("policy", "env"),
    [
        (fl.BCPolicy, "Pendulum-v1"),
        (fl.MARWILPolicy, "CartPole-v1"),
        (fl.IQLPolicy, "Pendulum-v1"),
        (fl.CQLPolicy, "Pendulum-v1"),
        (fl.CQLPolicy, "CartPole-v1"),
    ],
)
def test_the_policy_keeps_the_contract(policy, env):
    config = {"model": {"fcnet_hiddens": [8]}}
    fl.testing.check_policy(policy, env, policy_config=config, backend="inline")


BOX = spaces.Box(-1, 3, (2,), np.float64)
CHOICES = spaces.Tuple([spaces.MultiDiscrete([[2, 3]]), spaces.MultiBinary(2)])
FEATURES = {
    "Discrete actions": {"actions": spaces.Discrete(3, start=-1)},
    "Bounded Box actions": {"actions": BOX},
    "Unbounded Box actions": {"actions": spaces.Box(0, np.inf, (2,))},
    "Multi-discrete or mixed actions": {"actions": spaces.Dict(how=CHOICES, far=BOX)},
    "Nested observations": {"observations": spaces.Dict(z=CHOICES, a=BOX)},
    "Action masks": {
        "observations": spaces.Dict(action_mask=spaces.MultiBinary(4), obs=BOX),
        "actions": spaces.Discrete(4),
    },
    "Images": {"observations": spaces.Box(0, 255, (8, 8, 3), np.uint8)},
    "LSTM": {"model": {"use_lstm": True, "lstm_cell_size": 4}},
    "Your own model": {"model": {"custom_model": nn.Linear(3, 5)}},
    "Observation filter": {"observation_filter": "MeanStdFilter"},
    "Several policies": {"policies": ["a", "b"]},
    "Several learners": {"num_learners": 2},
}


def cells(mark):
    """The page says that all algorithms have the features that have no row."""
    ticks = {(feature, name): "✓" for feature in FEATURES for name in NAMES}
    for (feature, name), cell in (ticks | feature_table()).items():
        if name in NAMES and cell == mark:
            yield pytest.param(feature, name, marks=[SLOW] * (feature == "Several learners"))


@pytest.mark.parametrize(("feature", "name"), list(cells("✓")))
def test_a_ticked_feature_trains_every_weight(small, trained, feature, name):
    algorithm = small(name, **FEATURES[feature])
    before = algorithm.get_policy().get_weights()
    trained(algorithm, 1)
    after = algorithm.get_policy().get_weights()
    assert [key for key in after if np.array_equal(before[key], after[key])] == []
    assert algorithm.evaluate(1)["episode_len_mean"] == 5


@pytest.mark.parametrize(("feature", "name"), list(cells("–")))
def test_any_other_is_refused(small, feature, name):
    told = "BC and MARWIL take any" if "actions" in FEATURES[feature] else "use_lstm|one policy"
    with pytest.raises(fl.ConfigError, match=told):
        small(name, **FEATURES[feature])


EVERYWHERE = {"lr": 0.1, "train_batch_size": 8, "grad_clip": 1e-7, "input_max_bytes": 400}
OF_CRITICS = {"gamma": 0.5, "tau": 0.9}
CHANGES = {
    "BC": {},
    "MARWIL": {"gamma": 0.5, "beta": 3, "vf_coeff": 0, "max_weight": 1}
    | {"moving_average_sqd_adv_norm_update_rate": 1},
    "IQL": OF_CRITICS | {"critic_lr": 0.1, "expectile": 0.9, "beta": 9, "max_weight": 0.5},
    "CQL": OF_CRITICS
    | {"critic_lr": 0.1, "min_q_weight": 0, "num_actions": 2}
    | {"fixed_alpha": 0.1, "initial_alpha": 0.1, "target_entropy": 5},
    "discrete CQL": OF_CRITICS | {"min_q_weight": 0},
}


def test_every_setting_changes_what_is_learned(small, trained, case):
    usual = trained(small(case))
    np.testing.assert_array_equal(trained(small(case)), usual)
    for key, value in (EVERYWHERE | CHANGES[case]).items():
        assert not np.array_equal(trained(small(case, **{key: value})), usual), key


@pytest.mark.parametrize(
    ("case", "settings", "message"),
    [
        ("BC", {"num_workers": 2}, "num_workers=2 has no effect offline"),
        ("MARWIL", {"lambda_": 0.5}, "lambda_=0.5 has no effect offline"),
        ("IQL", {"n_step": 3}, "n_step=3 has no effect offline"),
        ("discrete CQL", {"num_actions": 3}, r"no effect on the actions Discrete\(3\)"),
        ("BC", {"env": None, "evaluation_interval": 1}, "needs an env to evaluate on"),
        ("BC", {"input": None}, "Name the data to learn from with input="),
        ("BC", {"input": ["a", "b"]}, "named by a folder, file or glob"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(small, case, settings, message):
    with pytest.raises(fl.ConfigError, match=message):
        small(case, **settings)


@pytest.mark.parametrize("max_bytes", [1 << 20, 400], ids=["held", "streamed"])
def test_it_resumes_to_the_bit(small, trained, cleanup, tmp_path, case, max_bytes):
    """In the middle of an epoch, and before the update at which its loss is recorded."""
    settings = {"input_max_bytes": max_bytes, "observation_filter": "MeanStdFilter"}
    settings |= {"lr": [[0, 0.01], [200, 0.001]], "compile": None if max_bytes > 400 else False}
    whole = small(case, env=None, **settings)
    trained(whole, 2)
    whole.save(tmp_path)
    expected = trained(whole, 4)
    resumed = cleanup.enter_context(fl.load(tmp_path))
    np.testing.assert_array_equal(trained(resumed, 4), expected)
    assert resumed.last_result["learner"] == whole.last_result["learner"]
    if max_bytes > 400 and fast.is_on():
        assert {update.obstacle() for update in resumed.get_policy().updates.values()} == {None}


def test_results_count_rows_and_take_their_episodes_from_evaluation(small):
    algorithm = small("IQL", evaluation_interval=2, evaluation_duration=3)
    first, second = algorithm.train(), algorithm.train()
    assert (first["timesteps_total"], second["timesteps_total"]) == (32, 64)
    assert second["counters"]["num_target_updates"] == 4
    assert np.isnan(first["episode_reward_mean"]) and "evaluation" not in first
    assert second["episode_reward_mean"] == np.mean(second["evaluation"]["episode_rewards"])


def test_a_stop_that_only_episodes_could_reach_is_refused(small):
    with pytest.raises(fl.ConfigError, match="offline training plays no episodes"):
        small("BC").run({"episode_reward_mean": 1})


def test_with_no_env_it_learns_the_same_and_can_be_given_one_later(small, trained, tmp_path, case):
    with_env, without = small(case), small(case, env=None)
    np.testing.assert_array_equal(trained(without), trained(with_env))
    with pytest.raises(fl.ConfigError, match="no env to evaluate on"):
        without.evaluate()
    without.save(tmp_path)
    with fl.load(tmp_path, env=with_env.arguments["env"]) as loaded:
        assert loaded.evaluate(2)["episode_rewards"] == with_env.evaluate(2)["episode_rewards"]
    obs = np.float32([[1, 0, 2], [-1, 2, 0]])
    actions = fl.load_policy(tmp_path).compute_actions(obs)
    np.testing.assert_array_equal(actions, with_env.compute_actions(obs))


BRIEFLY = {"train_batch_size": 16, "min_time_s_per_reporting": 0, "compile": False}
REPLAY = {"replay_buffer_config": {"learning_starts": 16}, "min_sample_timesteps_per_reporting": 20}


@pytest.mark.filterwarnings("error::flowrl.FlowWarning")
def test_online_it_acts_as_it_did_and_learns_on(small, trained, flat, case):
    offline = small(case, observation_filter="MeanStdFilter", lr=0.03, gamma=0.8)
    trained(offline)
    online_class, more = {"IQL": (fl.SAC, REPLAY), "CQL": (fl.SAC, REPLAY)}.get(case, (fl.PPO, {}))
    if case == "discrete CQL":
        online_class, more = fl.DQN, REPLAY
    obs = np.random.default_rng(0).uniform(-2, 3, (50, 3)).astype(np.float32)
    with offline.go_online(online_class, **BRIEFLY, **more) as online:
        np.testing.assert_array_equal(online.compute_actions(obs), offline.compute_actions(obs))
        ours, theirs = (one.get_policy().get_weights() for one in (offline, online))
        for name in filter(lambda name: name.startswith("critic"), ours):
            np.testing.assert_array_equal(theirs[name], ours[name])
        assert (online.config.gamma, online.config.get("random_timesteps", 0)) == (0.8, 0)
        before = flat(online)
        assert not np.array_equal(trained(online, 1), before)


def test_sac_that_is_set_to_offline_weights_takes_no_random_steps(small):
    iql = small("IQL")
    weights = iql.get_policy().get_weights()
    weights["actor.layers.1.weight"] = np.zeros((4, 8), np.float32)
    weights["actor.layers.1.bias"] = np.float32([0, 0, -20, -20])  # The middle, with no noise.
    with fl.SAC(iql.arguments["env"], model={"fcnet_hiddens": [8]}, seed=0) as sac:
        sac.set_weights({"default_policy": weights})
        (rows,) = fl.ParallelRollouts(sac.workers).take(1)
    np.testing.assert_allclose(rows["actions"], 0.5, atol=1e-5)


@pytest.mark.parametrize(("case", "online"), [("MARWIL", fl.SAC), ("IQL", fl.PPO)])
def test_an_online_algorithm_with_another_model_is_refused_with_those_that_fit(small, case, online):
    with pytest.raises(fl.ConfigError, match=r"has another model.*IQL and CQL in SAC"):
        small(case).go_online(online)


def test_a_start_that_is_given_for_going_online_replaces_what_was_learned(small):
    with small("CQL").go_online(fl.SAC, initial_alpha=0.05) as sac:
        assert float(sac.get_policy().alpha()) == pytest.approx(0.05)
    with small("CQL", fixed_alpha=0.2).go_online(fl.SAC) as sac:
        assert float(sac.get_policy().alpha()) == pytest.approx(0.2)
    with small("MARWIL").go_online(fl.PPO, model={"log_std_init": -2}) as ppo:
        assert ppo.get_policy().get_weights()["log_std"].tolist() == [-2, -2]


def test_going_online_in_other_bounds_warns(small, noise):
    env, _ = noise(spaces.Box(-2, 3, (3,)), spaces.Box(-5, 5, (2,)))
    with pytest.warns(fl.FlowWarning, match="it will act otherwise"):
        small("IQL").go_online(fl.SAC, env).stop()
