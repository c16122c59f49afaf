import json
import math
import shlex
from pathlib import Path

import pytest
import yaml

import flowrl as fl
from flowrl.cli import choices
from flowrl.cli.parser import parse_arguments
from flowrl.cli.zoo.python_literals import Code, code_in, read_literal
from flowrl.training.registry import algorithm_class

pytestmark = pytest.mark.filterwarnings("ignore::flowrl.FlowWarning")

EXAMPLE = Path(__file__).parents[2] / "examples" / "ppo-zoo.yml"
ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"


def write(name, env=None, **entry):
    env = env or ("Pendulum-v1" if name in ("sac", "td3", "tqc") else "CartPole-v1")
    Path("zoo.yml").write_text(yaml.safe_dump({env: {"n_timesteps": 1000, **entry}}))


def read(line):
    arguments = parse_arguments(["train", *shlex.split(line), "--config", "zoo.yml"])
    experiment = choices.experiment_of(arguments)
    settings = choices.settings_of(arguments, experiment)
    assert json.loads(json.dumps(settings)) == settings
    return experiment, settings


def config_of(name, flags="", env=None, **entry):
    write(name, env, **entry)
    return algorithm_class(name).config_class(**read(f"{name} {flags}")[1])


def test_what_a_file_leaves_out_is_as_in_stable_baselines():
    ppo, a2c, dqn, sac, td3, tqc = map(config_of, ["ppo", "a2c", "dqn", "sac", "td3", "tqc"])
    assert (ppo.train_batch_size, ppo.sgd_minibatch_size, ppo.num_envs_per_worker) == (2048, 64, 1)
    assert (ppo.model.fcnet_hiddens, ppo.model.fcnet_activation) == ([64, 64], "tanh")
    assert (ppo.clip_separately, ppo.adam_epsilon, ppo.vf_loss_coeff) == (False, 1e-5, 0.5)
    assert (a2c.optimizer, a2c.optimizer_config) == ("rmsprop", {"alpha": 0.99, "eps": 1e-5})
    assert (a2c.train_batch_size, a2c.vf_loss_coeff, a2c.entropy_coeff) == (5, 1.0, 0)
    assert not (dqn.double_q or dqn.dueling or dqn.replay_buffer_config.prioritized_replay)
    assert (dqn.lr, dqn.grad_clip, dqn.target_network_update_freq) == (1e-4, 10, 10_000)
    assert (dqn.model.fcnet_hiddens, dqn.model.fcnet_activation) == ([64, 64], "relu")
    assert dqn.exploration_config.schedule()(50) == pytest.approx(0.525)
    assert (sac.random_timesteps, sac.replay_buffer_config.learning_starts) == (100, 100)
    assert (td3.exploration_noise, td3.model.fcnet_hiddens, td3.lr) == (0, [400, 300], 1e-3)
    assert (tqc.n_quantiles, tqc.top_quantiles_to_drop_per_net, tqc.fixed_alpha) == (25, 2, None)


def test_entries_anchors_and_the_default():
    Path("zoo.yml").write_text(
        "default: &base\n  n_timesteps: !!float 1e6\n  n_envs: 4\n  n_steps: 8\n"
        "CartPole-v1:\n  <<: *base\n  n_steps: 32\n"
    )
    experiment, settings = read("ppo CartPole-v1")
    assert (experiment.stop, settings["train_batch_size"]) == ({"timesteps_total": 10**6}, 128)
    assert read("ppo CartPole")[1] == settings
    with pytest.warns(fl.FlowWarning, match="no entry for Acrobot-v1, so its default"):
        assert read("ppo Acrobot-v1")[1]["train_batch_size"] == 32
    with pytest.raises(fl.ConfigError, match=r"Name an env.* default, CartPole-v1"):
        read("ppo")
    with pytest.raises(fl.ConfigError, match="not for impala"):
        read("impala CartPole-v1")
    write("ppo")
    with pytest.raises(fl.ConfigError, match="no entry for Acrobot-v1, and none named default"):
        read("ppo Acrobot-v1")


@pytest.mark.parametrize(
    ("flags", "total"),
    [
        ("", 1000),
        ("--stop timesteps_total=400", 400),
        ("--stop episode_reward_mean=5", 1000),
        ("--set n_timesteps=300", 300),
    ],
)
def test_schedules_span_the_run(flags, total):
    config = config_of("ppo", flags, learning_rate="lin_3e-4", clip_range="lin_0.2")
    assert config.lr_schedule == [(0, 3e-4), (total, 0)]
    assert config.clip_param == [[0, 0.2], [total, 1e-8]]
    dqn = config_of("dqn", flags, exploration_fraction=0.5)
    assert dqn.exploration_config.epsilon_timesteps == total / 2


def test_set_takes_either_librarys_names():
    flags = "--seed 3 --set n_envs=2 lr=0.1 policy_kwargs.net_arch=[4] model.layer_norm=true"
    policy = "dict(net_arch=[8], activation_fn=nn.ReLU)"
    config = config_of("ppo", flags, learning_rate="lin_1", seed=1, policy_kwargs=policy)
    assert (config.seed, config.train_batch_size) == (3, 4096)
    assert (config.lr, config.lr_schedule) == (0.1, None)
    model = config.model
    assert (model.fcnet_hiddens, model.fcnet_activation, model.layer_norm) == ([4], "relu", True)


def test_ppo_with_sde_and_normalization_warns_once():
    with pytest.warns(fl.FlowWarning) as told:
        config = config_of(
            *("ppo", "", "Pendulum-v1"),
            n_steps=16,
            target_kl=0.02,
            use_sde=True,
            normalize="{'norm_obs': False}",
            policy_kwargs="dict(log_std_init=-2, ortho_init=False,net_arch=dict(pi=[8], vf=[4]))",
        )
    assert (config.observation_filter, config.reward_scaling) == ("NoFilter", True)
    model = config.model
    assert (model.fcnet_hiddens, model.critic_hiddens, model.sde_sample_freq) == ([8], [4], 16)
    assert model.log_std_init == pytest.approx(-2 - math.log(2))  # Its actions are within ±2.
    assert config.early_stop_kl == pytest.approx(0.03)
    (note,) = (str(warning.message) for warning in told)
    assert "ortho_init=False" in note and "half-widths" in note


def test_a2c_normalizes_rewards_too(flowrl):
    write("a2c", normalize=True)
    assert "ScaleRewards" in flowrl("plan a2c --config zoo.yml").out
    assert "ScaleRewards" not in flowrl("plan a2c --config zoo.yml --set normalize=false").out


def test_the_temperature_noise_and_hindsight():
    assert config_of("sac", ent_coef="auto_0.1").initial_alpha == 0.1
    assert config_of("sac", ent_coef=0.2).fixed_alpha == 0.2
    assert config_of("sac", use_sde=True, use_sde_at_warmup=True).random_timesteps == 0
    assert config_of("td3", noise_type="normal", noise_std=0.3).exploration_noise == 0.3
    config = config_of(
        "tqc",
        buffer_size=1000,
        replay_buffer_class="HerReplayBuffer",
        replay_buffer_kwargs="dict(goal_selection_strategy='episode', n_sampled_goal=2)",
        policy_kwargs={"n_critics": 1},
    )
    assert config.hindsight.to_dict() == {"strategy": "episode", "num_goals": 2}
    assert (config.replay_buffer_config.capacity, config.n_critics) == (3000, 1)


@pytest.mark.parametrize(
    ("name", "entry", "steps", "updates", "target_updates"),
    [
        (
            "dqn",
            {"n_envs": 2, "train_freq": 5, "gradient_steps": 3, "target_update_interval": 20},
            40,
            12,
            2,
        ),
        ("dqn", {"n_envs": 2, "train_freq": [5, "step"], "gradient_steps": -1}, 40, 40, 0),
        ("sac", {"train_freq": 4, "gradient_steps": 4, "target_update_interval": 2}, 20, 20, 10),
        ("sac", {"target_update_interval": 2}, 20, 20, 20),
        ("sac", {"train_freq": [1, "episode"], "gradient_steps": -1}, 21, 21, 21),
    ],
)
def test_the_pace_of_updates(name, entry, steps, updates, target_updates):
    small = {"batch_size": 4, "buffer_size": 100, "policy_kwargs": {"net_arch": [4]}}
    write(name, learning_starts=0, env_kwargs={"max_episode_steps": 7}, **small, **entry)
    experiment, settings = read(
        f"{name} --set compile=false min_time_s_per_reporting=0 "
        "min_sample_timesteps_per_reporting=0"
    )
    with algorithm_class(name)(experiment.env, **settings) as algo:
        counters = algo.run({"counters/num_steps_trained": 4 * updates}, progress=False)["counters"]
    assert (counters["num_steps_sampled"], counters["num_steps_trained"]) == (steps, 4 * updates)
    assert counters["num_target_updates"] == target_updates


def test_wrappers_arguments_and_stacked_frames():
    wrappers = [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 2}}]
    write("ppo", "own:Corridor", env_kwargs={"wage": 3}, env_wrapper=wrappers, frame_stack=3)
    experiment, settings = read("ppo own:Corridor --set n_steps=4")
    with fl.PPO(experiment.env, **settings) as algo:
        batch = algo.workers.local_worker().sample()
    assert batch["new_obs"].reshape(4, 3).tolist() == [[0, 0, 1], [0, 1, 2]] * 2
    assert batch["rewards"].tolist() == [3] * 4


def test_an_atari_id_takes_the_entry_atari():
    pytest.importorskip("ale_py")
    wrapper = [{ATARI_WRAPPER: {"noop_max": 5}}]
    write("ppo", "atari", policy="CnnPolicy", env_wrapper=wrapper, frame_stack=2)
    with pytest.warns(fl.FlowWarning, match="Losing a life"):
        _, settings = read("ppo PongNoFrameskip-v4")
    assert settings["env_config"] == {"stack_num": 2, "noop_max": 5, "frameskip": 4}
    model = settings["model"]
    assert (model["fcnet_hiddens"], model["fcnet_activation"]) == ([512], "relu")
    assert model["vf_share_layers"] and "env_wrappers" not in settings


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        (
            "ppo",
            {"policy": "MlpLstmPolicy", "normalize_advantage": False, "n_epoch": 3, "n_envs": 0},
        ),
        (
            "ppo",
            {
                "policy": "CnnPolicy",
                "use_sde": True,
                "learning_rate": "cos_1",
                "normalize": "maybe",
            },
        ),
        (
            "a2c",
            {"batch_size": 8, "callback": ["a.B"], "env_wrapper": "os.system", "policy_kwargs": 3},
        ),
        ("dqn", {"normalize": True, "gradient_steps": 0, "env_wrapper": ["nowhere.Wrapper"]}),
        ("sac", {"noise_type": "normal", "train_freq": [2, "episode"], "ent_coef": "auto_x"}),
        (
            "td3",
            {"noise_type": "ornstein-uhlenbeck", "replay_buffer_class": "Mine", "use_sde": True},
        ),
    ],
)
def test_every_problem_is_named_at_once_and_null_lifts_each(name, entry, flowrl):
    write(name, **entry)
    error = flowrl(f"plan {name} --config zoo.yml", status=2).err
    named = {line.split()[0].split("=")[0].rstrip(":") for line in error.split("\n  ")[1:]}
    assert named >= entry.keys()
    nulls = " ".join(f"{key}=null" for key in entry)
    assert "TrainOneStep" in flowrl(f"plan {name} --config zoo.yml --set {nulls}").out


def test_code_is_refused_by_its_key_and_never_run(flowrl):
    write("ppo", policy_kwargs="dict(net_arch=[open('ran', 'w')], activation_fn=nn.ELU)")
    error = flowrl("train ppo --config zoo.yml", status=2).err
    assert "policy_kwargs.net_arch has `open('ran', 'w')`" in error and not Path("ran").exists()
    model = read("ppo --set policy_kwargs.net_arch=null")[1]["model"]
    assert (model["fcnet_hiddens"], model["fcnet_activation"]) == ([64, 64], "elu")


@pytest.mark.parametrize(
    "text",
    ["[64] * 2", "dict(**a)", "{**a}", "dict([])", "os.sep", "nn.ReLU()", "{1: 2}", "dict(", "b''"],
)
def test_only_data_is_read(text):
    assert isinstance(read_literal(text), Code)
    assert list(code_in(read_literal(f"dict(a=[{text}])")))


def test_data_is_read():
    text = " dict(a=(1,\N{NO-BREAK SPACE}-2.5), b={'c': None}, d=th.nn.Tanh,\n)"
    assert read_literal(text) == {"a": [1, -2.5], "b": {"c": None}, "d": "th.nn.Tanh"}


def test_the_example_trains_with_no_preset_until_n_timesteps(flowrl, results):
    flags = "--set n_timesteps=1024 n_epochs=1 compile=false --out run"
    assert "preset" not in flowrl(f"train ppo CartPole-v1 --config '{EXAMPLE}' {flags}").out
    assert [result["timesteps_total"] for result in results("run")] == [512, 1024]


def test_a_file_cannot_choose_code_as_its_env(flowrl):
    write("ppo", "pathlib:Path.touch", env_kwargs={"self": "touched"})
    assert "Name an env" in flowrl("train ppo --config zoo.yml", 2).err


def test_another_stop_leaves_n_timesteps_in_force(flowrl, results):
    write("ppo", n_timesteps=64, n_steps=32, batch_size=32, n_epochs=1, learning_rate="lin_1e-3")
    flowrl("train ppo --config zoo.yml --stop episode_reward_mean=400 --out run")
    assert results("run")[-1]["timesteps_total"] == 64
