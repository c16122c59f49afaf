import subprocess
import sys

import cloudpickle
import gymnasium as gym
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec

from flowrl.envs.maker import EnvMaker
from flowrl.errors import ConfigError

CLASS_PATH = "gymnasium.envs.classic_control:CartPoleEnv"
MODULE_AND_ID = "gymnasium.envs:CartPole-v1"


@pytest.mark.parametrize(
    ("env", "env_id"),
    [
        ("CartPole-v1", "CartPole-v1"),
        ("CartPole", "CartPole"),
        (MODULE_AND_ID, MODULE_AND_ID),
        (CLASS_PATH, CLASS_PATH),
        (gym.spec("CartPole-v1"), "CartPole-v1"),
        (EnvSpec("Unregistered-v0", CLASS_PATH), None),
        (CartPoleEnv, None),
        (lambda config: CartPoleEnv(**config), None),
        (lambda config=None: CartPoleEnv(**config), None),
        (lambda **settings: CartPoleEnv(**settings), None),
    ],
)
def test_every_way_of_naming_an_env_gets_its_config(env, env_id):
    maker = EnvMaker(env, {"sutton_barto_reward": True})
    assert maker.id == env_id
    assert maker.make_one().unwrapped._sutton_barto_reward


def test_each_env_is_built_once_and_told_where_it_runs(counter):
    contexts = []

    class Configured(counter):
        def __init__(self, config):
            contexts.append(config)
            super().__init__(config.pop("length"))

    maker = EnvMaker(Configured, {"length": 4})
    assert (maker.name, contexts) == ("Configured", [])
    group = maker.make_group(2, worker_index=3, num_workers=5)
    places = [(c.worker_index, c.vector_index, c.num_workers) for c in contexts]
    assert places == [(3, 0, 5), (3, 1, 5)]
    assert [env.length for env in group.envs] == [4, 4]
    group.close()
    assert all(env.is_closed for env in group.envs)


def test_an_argument_that_is_not_a_config_is_not_given_one(counter):
    class Sized(counter):
        def __init__(self, size):
            super().__init__(size)

    assert EnvMaker(lambda length=7: counter(length)).make_one().length == 7
    assert EnvMaker(Sized, {"size": 3}).make_one().length == 3


def test_an_id_keeps_only_its_time_limit():
    env = EnvMaker("CartPole-v1", {"max_episode_steps": 7}).make_one()
    assert (str(env), env.spec.max_episode_steps) == ("<TimeLimit<CartPoleEnv<CartPole-v1>>>", 7)


def test_an_id_with_only_a_vector_env_gets_the_size_asked_for():
    vector_entry_point = gym.spec("CartPole-v1").vector_entry_point
    group = EnvMaker(EnvSpec("Carts-v0", vector_entry_point=vector_entry_point)).make_group(2)
    assert group.reset().shape == (2, 4)


@pytest.mark.parametrize(
    ("env", "env_config", "message"),
    [
        ("Cartpole-v1", None, "Did you mean 'CartPole-v1'"),
        ("gymnasium.envs.classic_control:CartPolEnv", None, "Did you mean 'CartPoleEnv'"),
        ("no_such_module:Env", None, "'no_such_module', which cannot be imported"),
        (CartPoleEnv(), None, "instance of CartPoleEnv.* a function"),
        (3, None, "must be a Gymnasium id"),
        ("CartPole-v1", [1], "must be a dict"),
        ("Pendulum-v1", {"gg": 1}, "key 'gg'. Did you mean 'g'"),
        (CartPoleEnv, {"length": 1}, "key 'length'.* takes sutton_barto_reward"),
        (lambda: None, {"length": 1}, "takes no arguments"),
        (lambda width, height: None, None, r"requires the arguments \['width', 'height'\]"),
    ],
)
def test_mistakes_are_found_before_anything_is_built(env, env_config, message):
    with pytest.raises(ConfigError, match=message):
        EnvMaker(env, env_config)


def test_a_function_that_returns_no_env_is_explained():
    with pytest.raises(ConfigError, match="gave None, which is not an env"):
        EnvMaker(lambda: None).make_group(1)


@pytest.mark.parametrize(
    ("env_id", "module", "package"),
    [
        ("ALE/Pong-v5", "ale_py", "ale-py"),
        ("Hopper-v5", "gymnasium.envs.mujoco.hopper_v5", r"gymnasium\[mujoco\]"),
        ("LunarLander-v3", "gymnasium.envs.box2d.lunar_lander", r"gymnasium\[box2d\]"),
    ],
)
def test_a_missing_extra_names_its_package(monkeypatch, env_id, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setitem(sys.modules, f"{module}.vector_env", None)
    with pytest.raises(ConfigError, match=f"pip install .?{package}"):
        EnvMaker(env_id)


def test_makers_work_in_a_fresh_process_without_torch(monkeypatch):
    pytest.importorskip("ale_py")
    monkeypatch.setitem(gym.registry, "OnlyHere-v0", EnvSpec("OnlyHere-v0", CLASS_PATH))
    makers = [
        EnvMaker(env) for env in ("OnlyHere-v0", "ALE/Pong-v5", lambda: gym.make("Acrobot-v1"))
    ]
    script = (
        "import pickle, sys\n"
        "makers = pickle.load(sys.stdin.buffer)\n"
        "print([maker.make_group(1).reset().shape for maker in makers], 'torch' in sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=cloudpickle.dumps(makers)
    )
    assert output.decode().strip() == "[(1, 4), (1, 4, 84, 84), (1, 6)] False"
