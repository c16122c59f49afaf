"""Looking up presets, and that each one is complete, valid and open to a user's own settings."""

import importlib.util
import json
import warnings

import pytest

import flowrl as fl
from flowrl.training.presets import PRESETS, default_stop
from flowrl.training.registry import ALGORITHMS, algorithm_class

EXTRAS = {"HalfCheetah-v5": "mujoco", "Hopper-v5": "mujoco", "ALE/Pong-v5": "ale_py"}
EXTRAS["Foraging-2s-8x8-2p-2f-coop-v3"] = "lbforaging"
each_preset = pytest.mark.parametrize(("name", "env"), PRESETS)


@pytest.mark.parametrize(
    ("env", "names"),
    [
        ("CartPole-v1", ["ppo", "a2c", "a3c", "impala", "appo", "simpleq", "dqn", "apex", "pqn"]),
        ("Pendulum-v1", ["ppo", "appo", "sac", "td3", "tqc"]),
        ("Acrobot-v1", ["ppo", "dqn", "pqn"]),
        ("MountainCar-v0", ["dqn"]),
        ("HalfCheetah-v5", ["ppo"]),
        ("Hopper-v5", ["ppo"]),
    ],
)
def test_the_standard_tasks_have_presets(env, names):
    assert {(name, env) for name in names} <= set(PRESETS)


def test_every_algorithm_has_a_preset():
    assert {name for name, _ in PRESETS} == set(ALGORITHMS)


@pytest.mark.parametrize("spelling", ["apex", "ApexDQN", "Ape-X", "apex_dqn", fl.ApexDQN])
def test_an_algorithm_is_found_by_any_spelling_or_its_class(spelling):
    assert fl.preset(spelling, "CartPole-v1") == PRESETS["apex", "CartPole-v1"].settings


def test_editing_a_preset_changes_no_other():
    before = json.dumps(list(PRESETS.values()))
    settings = fl.preset("a2c", "CartPole-v1")
    settings["model"]["fcnet_hiddens"].append(1)
    settings.clear()
    assert json.dumps(list(PRESETS.values())) == before


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("ppo", "CartPole-v0", r"no preset for 'CartPole-v0'.*Did you mean 'CartPole-v1'"),
        ("sac", "CartPole-v1", r"only for \['Pendulum-v1', 'MountainCarContinuous-v0'\]"),
        ("ppo", ["CartPole-v1"], "no preset for"),
        ("pop", "CartPole-v1", "no algorithm 'pop'"),
    ],
)
def test_a_missing_preset_is_an_error_that_names_those_there_are(name, env, message):
    with pytest.raises(fl.ConfigError, match=message):
        fl.preset(name, env)


def test_a_run_stops_when_solved_or_out_of_steps():
    solved = {"episode_reward_mean": 475, "timesteps_total": 300_000}
    assert default_stop("ppo", "CartPole-v1") == solved
    assert default_stop(fl.SAC, "Pendulum-v1") == {"timesteps_total": 20_000}
    assert default_stop("ppo", "LunarLander-v3") == {}


@each_preset
def test_a_preset_is_plain_data_that_leaves_the_seed_and_the_workers_to_the_user(name, env):
    settings = fl.preset(name, env)
    assert json.loads(json.dumps(settings)) == settings
    assert not {"seed", "num_workers", "backend"} & set(settings)


@each_preset
@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_preset_is_valid_and_gives_no_warning(name, env, num_workers):
    with warnings.catch_warnings():
        warnings.simplefilter("error", fl.FlowWarning)
        algorithm_class(name).config_class(**fl.preset(name, env), num_workers=num_workers)


@each_preset
def test_a_preset_builds_a_sound_plan_for_its_env(name, env):
    if env in EXTRAS and not importlib.util.find_spec(EXTRAS[env]):
        pytest.skip(f"{env} needs {EXTRAS[env]}")
    with warnings.catch_warnings():
        warnings.simplefilter("error", fl.FlowWarning)
        with algorithm_class(name).unstarted(env, seed=0, **fl.preset(name, env)) as algorithm:
            algorithm.plan.check()


@pytest.mark.parametrize(
    "key", [key for key in PRESETS if "lr_schedule" in PRESETS[key].settings], ids=str
)
def test_a_schedule_ends_within_its_budget_and_above_zero(key):
    last_step, last_lr = PRESETS[key].settings["lr_schedule"][-1]
    assert last_step <= PRESETS[key].steps
    assert last_lr > 0
