import contextlib
import copy
import functools
import json
import pickle
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

import flowrl as fl
from flowrl.algorithms.ppo import ppo_plan
from flowrl.checkpoint.store import MANIFEST, read_checkpoint, write_checkpoint
from flowrl.data.space_state import space_from_state, space_state
from flowrl.training import stored_algorithm as saved_module

SMALL = {"model": {"fcnet_hiddens": [8]}, "seed": 0, "min_time_s_per_reporting": 0}
PPO = SMALL | {"train_batch_size": 32, "num_sgd_iter": 1}
Q = SMALL | {
    "replay_buffer_config": {"learning_starts": 20, "capacity": 500},
    "min_sample_timesteps_per_reporting": 40,
}
OBSERVATIONS = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)


def saved(folder, algorithm=fl.PPO, env="CartPole-v1", base=PPO, **settings):
    """The stopped algorithm, whose checkpoint after one iteration is in `folder`."""
    with algorithm(env, **base | settings) as algo:
        algo.train()
        assert algo.save(folder) == folder
    return algo


def children():
    return {child.pid for child in psutil.Process().children(recursive=True)}


def actions(actor):
    return [actor.compute_action(obs) for obs in OBSERVATIONS]


# Overrides


def test_overrides_merge_into_nested_settings(tmp_path):
    saved(tmp_path, env_config={"max_episode_steps": 5, "sutton_barto_reward": True})
    overrides = {"env_config": {"max_episode_steps": 9}, "lambda": 0.5, "config": {"lr": 0}}
    with fl.load(tmp_path, model={"fcnet_activation": "relu"}, **overrides) as algo:
        assert algo.config.env_config == {"max_episode_steps": 9, "sutton_barto_reward": True}
        assert (algo.config.model.fcnet_hiddens, algo.config.lambda_) == ([8], 0.5)
        before = algo.get_weights()
        algo.train()
        np.testing.assert_equal(algo.get_weights(), before)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"num_workers": 2}),
        ({"num_workers": 2, "sample_timeout_s": 60}, {"num_workers": 0}),
        ({"num_workers": 2, "backend": "inline"}, {"num_workers": 1, "backend": "multiprocess"}),
        ({"num_envs_per_worker": 2}, {"num_envs_per_worker": 8}),
    ],
)
def test_it_loads_with_other_workers(tmp_path, before, after):
    original = saved(tmp_path, **before)
    with fl.load(tmp_path, **after) as algo:
        np.testing.assert_equal(algo.get_weights(), original.get_weights())
        assert len(algo.workers.remote_workers()) == after.get("num_workers", 0)
        assert algo.train()["timesteps_total"] == 64


@pytest.mark.skipif(torch.cuda.is_available(), reason="It needs a machine with no GPU.")
def test_a_checkpoint_from_a_gpu_loads_on_the_cpu(tmp_path):
    original = saved(tmp_path)
    state = read_checkpoint(tmp_path)
    for recipe in (state["algorithm"], *state["algorithm"]["policies"].values()):
        recipe["arguments"]["device"] = "cuda"
    write_checkpoint(tmp_path, state)
    with pytest.raises(fl.ConfigError, match="Use device='cpu'"):
        fl.load(tmp_path)
    with fl.load(tmp_path, device="cpu") as algo:
        assert actions(algo) == actions(original) == actions(fl.load_policy(tmp_path))


# Code


class Hooks(fl.Callbacks):
    def on_train_result(self, *, result):
        result["handle"] = object()


class OwnPolicy(fl.PPOPolicy):
    pass


def encoder(space):
    return torch.nn.Linear(4, 4)


def own_plan(workers, config):
    return ppo_plan(workers, config)


def make_env(env_config):
    return env_config["make"]()


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ({"env": CartPoleEnv}, "env=CartPoleEnv"),
        ({"env": "gymnasium.envs.classic_control:CartPoleEnv"}, "env='gymnasium.envs"),
        ({"execution_plan": own_plan}, "execution_plan=own_plan"),
        ({"policy": OwnPolicy}, "policy=OwnPolicy"),
        ({"callbacks": Hooks}, "callbacks=Hooks"),
        ({"callbacks": Hooks()}, "callbacks=<Hooks>"),
        ({"model": {"custom_model": encoder}}, "model={'custom_model': encoder}"),
        (
            {"env": make_env, "env_config": {"make": CartPoleEnv}},
            "env_config={'make': CartPoleEnv}, env=make_env",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::flowrl.errors.FlowWarning")
def test_code_must_be_passed_again(tmp_path, code, named):
    original = saved(tmp_path, **code)
    with pytest.raises(fl.CheckpointError) as refusal:
        fl.load(tmp_path)
    assert named in str(refusal.value)
    with fl.load(tmp_path, **code) as algo:
        np.testing.assert_equal(algo.get_weights(), original.get_weights())
        assert algo.train()["training_iteration"] == 2


def test_callbacks_are_dropped_only_on_request(tmp_path):
    saved(tmp_path, callbacks=Hooks)
    with fl.load(tmp_path, callbacks=None) as algo:
        assert "handle" not in algo.train()


def test_a_checkpoint_cannot_have_a_module_imported(tmp_path, monkeypatch):
    (tmp_path / "named_by_checkpoint.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    saved(tmp_path)
    state = read_checkpoint(tmp_path)
    state["algorithm"]["arguments"]["env"] = "named_by_checkpoint:CartPole-v1"
    write_checkpoint(tmp_path, state)
    with pytest.raises(fl.CheckpointError, match="env='named_by_checkpoint"):
        fl.load(tmp_path)
    assert "named_by_checkpoint" not in sys.modules


def key_paths(tree, path=()):
    for key, value in tree.items():
        yield (*path, key)
        if isinstance(value, dict):
            yield from key_paths(value, (*path, key))


@pytest.mark.filterwarnings("ignore")
def test_no_stored_setting_or_class_name_is_taken_for_a_module(tmp_path, monkeypatch):
    (tmp_path / "named_by_checkpoint.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    saved(tmp_path)
    state = read_checkpoint(tmp_path)
    paths = [path for path in key_paths(state["algorithm"]) if path[0] != "last_result"]
    assert {("class", "name"), ("arguments", "callbacks"), ("arguments", "backend")} < set(paths)
    for *parents, key in paths:
        edited = copy.deepcopy(state)
        functools.reduce(dict.get, parents, edited["algorithm"])[key] = "named_by_checkpoint:Thing"
        monkeypatch.setattr(saved_module, "read_checkpoint", lambda *_, edited=edited: edited)
        for load in (fl.load_policy, lambda folder: fl.load(folder).stop()):
            with contextlib.suppress(Exception):
                load(tmp_path)
        assert "named_by_checkpoint" not in sys.modules, (*parents, key)


def test_loading_unpickles_nothing(tmp_path, monkeypatch):
    original = saved(tmp_path, fl.DQN, base=Q, store_buffer_in_checkpoints=True)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("It unpickled."))
    with fl.load(tmp_path) as algo:
        assert actions(algo) == actions(fl.load_policy(tmp_path)) == actions(original)


def test_a_subclass_loads_itself(tmp_path):
    class Mine(fl.PPO):
        policy_class = OwnPolicy

        def __init__(self, env, **settings):
            super().__init__(env, **settings)
            self.extra = 7

    original = saved(tmp_path, Mine)
    with pytest.raises(fl.CheckpointError, match=r"Mine\.load\(directory\)"):
        fl.load(tmp_path)
    with Mine.load(tmp_path) as algo:
        assert (algo.extra, actions(algo)) == (7, actions(original))
    with pytest.raises(fl.CheckpointError, match="policy=OwnPolicy"):
        fl.load_policy(tmp_path)
    assert actions(fl.load_policy(tmp_path, policy=OwnPolicy)) == actions(original)


def test_an_algorithm_with_no_subclass_loads(tmp_path):
    def plan(workers, config):
        train = fl.ParallelRollouts(workers).for_each(fl.TrainOneStep(workers))
        return fl.StandardMetricsReporting(train, workers, config)

    code = {"policy": fl.PPOPolicy, "execution_plan": plan}
    original = saved(tmp_path, fl.Algorithm, clip_param=0.1, **code)
    with fl.load(tmp_path, **code) as algo:
        assert (algo.config.clip_param, actions(algo)) == (0.1, actions(original))


# What is left out


def test_an_env_with_no_snapshots_loses_only_its_open_episodes_and_that_is_told_once(tmp_path):
    class Opaque(CartPoleEnv):
        pass

    with fl.PPO(Opaque, **PPO) as algo, pytest.warns(fl.FlowWarning) as told:
        for _ in range(2):
            before = algo.train()
            algo.save(tmp_path)
    assert ["the open episodes" in str(one.message) for one in told] == [True]
    with fl.load(tmp_path, env=Opaque) as again:
        np.testing.assert_equal(again.get_policy().state_dict(), algo.get_policy().state_dict())
        after = again.train()
    assert after["timesteps_total"] == 96
    assert after["episodes_total"] == before["episodes_total"] + after["episodes_this_iter"]


def test_a_generator_in_the_plan_is_named(tmp_path):
    def relay(results):
        yield from results

    def plan(workers, config):
        return ppo_plan(workers, config).transform(relay)

    with pytest.warns(fl.FlowWarning, match="relay.*generator"):
        saved(tmp_path, execution_plan=plan)
    with fl.load(tmp_path, execution_plan=plan) as algo:
        assert algo.train()["training_iteration"] == 2


def test_leaving_the_buffer_out_is_told_once(tmp_path):
    with fl.SimpleQ("CartPole-v1", **Q) as algo, pytest.warns(fl.FlowWarning) as told:
        algo.train()
        algo.save(tmp_path)
        algo.save(tmp_path)
    assert ["store_buffer_in_checkpoints=True" in str(one.message) for one in told] == [True]
    with warnings.catch_warnings(action="error"), fl.load(tmp_path) as algo:
        (buffer,) = algo.train()["buffers"].values()
    assert buffer["size"] == 40


@pytest.mark.filterwarnings("ignore:Checkpoints leave out")
def test_no_burst_of_updates_follows_the_second_warm_up(tmp_path):
    before = saved(tmp_path, fl.DQN, base=Q, training_intensity=4, train_batch_size=8).last_result
    with fl.load(tmp_path) as algo:
        after = algo.train()
    sampled, trained = (
        after["counters"][name] - before["counters"][name]
        for name in (fl.STEPS_SAMPLED_COUNTER, fl.STEPS_TRAINED_COUNTER)
    )
    assert sampled == 40 and 0 < trained <= 4 * (sampled - 20 + 4)


@pytest.mark.filterwarnings("ignore:Checkpoints leave out")
@pytest.mark.parametrize(("stored", "told"), [(True, "with its"), (False, "without its")])
def test_an_unexpected_buffer_or_lack_of_one_warns(tmp_path, stored, told):
    saved(tmp_path, fl.SimpleQ, base=Q, store_buffer_in_checkpoints=stored)
    with pytest.warns(fl.FlowWarning, match=f"was saved {told} contents"):
        fl.load(tmp_path, store_buffer_in_checkpoints=not stored).stop()


# Bad checkpoints


def truncate(pattern, folder):
    (file,) = folder.glob(pattern)
    file.write_bytes(file.read_bytes()[:-20])


def alter_arrays(folder):
    (file,) = folder.glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-4] + b"flip")


def edit_manifest(old, new, folder):
    (folder / MANIFEST).write_text((folder / MANIFEST).read_text().replace(old, new))


def remove(pattern, folder):
    next(folder.glob(pattern)).unlink()


def save_plan(folder):
    fl.LocalIterator([1]).save(folder)


def logged_plan(workers, config):
    return ppo_plan(workers, config).for_each(dict)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (functools.partial(truncate, "*.safetensors"), "truncated"),
        (functools.partial(truncate, "*.json"), "truncated"),
        (alter_arrays, "altered"),
        (functools.partial(edit_manifest, "CartPole-v1", "CartPole-v0"), "altered"),
        (functools.partial(edit_manifest, '"version": 2', '"version": 3'), "newer"),
        (functools.partial(remove, "*.safetensors"), "missing"),
        (functools.partial(remove, "*.json"), "missing"),
        (save_plan, "of a plan alone"),
    ],
)
def test_a_bad_checkpoint_is_named_and_changes_nothing(tmp_path, spoil, fault):
    saved(tmp_path)
    spoil(tmp_path)
    for load in (fl.load, fl.load_policy):
        with pytest.raises(fl.CheckpointError, match=fault):
            load(tmp_path)
    assert_refused_without_a_trace(tmp_path, fault)


@pytest.mark.parametrize(
    ("other", "fault"),
    [
        ({"execution_plan": logged_plan}, "another plan"),
        ({"algorithm": fl.A2C, "base": SMALL}, "another algorithm, A2C"),
        ({"model": {"fcnet_hiddens": [9]}}, "another model"),
        ({"observation_filter": "MeanStdFilter"}, "observation_filter"),
    ],
)
def test_a_checkpoint_of_something_else_changes_nothing(tmp_path, other, fault):
    saved(tmp_path, **other)
    assert_refused_without_a_trace(tmp_path, fault)


def assert_refused_without_a_trace(folder, fault):
    with fl.PPO("CartPole-v1", **PPO) as algo, fl.PPO("CartPole-v1", **PPO) as twin:
        for _ in range(2):
            algo.train(), twin.train()
        with pytest.raises(fl.CheckpointError, match=fault):
            algo.restore(folder)
        assert algo.train()["counters"] == twin.train()["counters"]
        np.testing.assert_equal(algo.get_weights(), twin.get_weights())


def test_a_failed_load_leaves_no_process(tmp_path):
    saved(tmp_path, num_workers=1)
    before = children()
    with pytest.raises(fl.CheckpointError, match="another model") as kept_traceback:
        fl.load(tmp_path, num_workers=2, model={"fcnet_hiddens": [9]})
    assert kept_traceback and children() <= before


def test_a_folder_that_is_not_there_is_named(tmp_path):
    with pytest.raises(fl.CheckpointError, match=r"nowhere.*missing"):
        fl.load(tmp_path / "nowhere")
    with pytest.raises(fl.ConfigError, match="as a path"), fl.PPO("CartPole-v1", **PPO) as algo:
        algo.save(None)


# One policy


def test_a_policy_loads_with_no_env_and_no_workers(tmp_path, monkeypatch):
    def env():
        return gymnasium.make("Pendulum-v1")

    original = saved(tmp_path, env=env, observation_filter="MeanStdFilter", callbacks=Hooks)
    for cls, method in ((fl.WorkerSet, "_set_up"), (gymnasium, "make")):
        monkeypatch.setattr(cls, method, None)
    player = fl.load_policy(tmp_path)
    assert isinstance(player.policy, fl.PPOPolicy)
    for obs in OBSERVATIONS[:, :3]:
        np.testing.assert_array_equal(player.compute_action(obs), original.compute_action(obs))


def test_a_loaded_policy_explores_as_little_as_it_had_come_to(tmp_path):
    exploration = {"epsilon_timesteps": 10, "final_epsilon": 0}
    settings = {"exploration_config": exploration, "store_buffer_in_checkpoints": True}
    saved(tmp_path, fl.SimpleQ, base=Q, **settings)
    player = fl.load_policy(tmp_path)
    assert [player.compute_action(obs, explore=True) for obs in OBSERVATIONS] == actions(player)


def test_spaces_survive_as_plain_data(tmp_path):
    parts = [
        ("z", spaces.Box(-np.inf, np.arange(6.0).reshape(2, 3), dtype=np.float64)),
        ("a", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2])])),
        ("m", spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32, start=[[0, 1], [-1, 0]])),
        ("picture", spaces.Box(0, 255, (8, 8, 3), np.uint8)),
        ("scalar", spaces.Box(0, 1, ())),
        ("bits", spaces.MultiBinary(3)),
    ]
    space = spaces.Dict(parts)
    write_checkpoint(tmp_path, space_state(space))
    assert list(space_from_state(read_checkpoint(tmp_path)).items()) == parts


def test_a_checkpoint_of_version_1_loads_for_good():
    folder = Path(__file__).parent / "fixtures" / "version_1"
    expected = json.loads((folder / "expected.json").read_text())
    assert actions(fl.load_policy(folder)) == expected["actions"]
    assert set(expected["actions"]) == {0, 1}
    with fl.load(folder) as algo:
        assert actions(algo) == expected["actions"]
        result = algo.train()
    assert {key: result[key] for key in expected["next"]} == expected["next"]
