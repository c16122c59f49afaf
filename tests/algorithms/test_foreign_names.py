import re

import pytest

import flowrl as fl
from flowrl import foreign_names
from flowrl.settings import setting_paths
from flowrl.training.registry import ALGORITHMS, algorithm_class


@pytest.mark.parametrize(
    ("algorithm", "theirs", "ours"),
    [
        (fl.PPO, "batch_size", "sgd_minibatch_size"),
        (fl.DQN, "batch_size", "train_batch_size"),
        (fl.PPO, "target_kl", "early_stop_kl"),
        (fl.PPO, "learning_rate", "lr"),
        (fl.PPO, "n_steps", "train_batch_size"),
        (fl.SAC, "n_steps", "n_step"),
        (fl.PPO, "clip_range_vf", "value_clip"),
        (fl.A2C, "ent_coef", "entropy_coeff"),
        (fl.SAC, "ent_coef", "fixed_alpha"),
        (fl.TD3, "policy_kwargs", "model"),
    ],
)
def test_a_name_of_stable_baselines_leads_to_ours(algorithm, theirs, ours):
    with pytest.raises(fl.ConfigError, match=f"Did you mean '{ours}'"):
        algorithm("CartPole-v1", **{theirs: 1})


def test_no_lookalike_is_offered_where_the_algorithm_has_no_such_thing():
    with pytest.raises(fl.ConfigError, match="nothing like Stable-Baselines3's target_kl"):
        fl.DQN("CartPole-v1", target_kl=1)


def test_every_hint_leads_to_a_real_setting():
    known = {p for name in ALGORITHMS for p in setting_paths(algorithm_class(name).config_class)}
    counterparts = [c for found in foreign_names.STABLE_BASELINES.values() for c in found]
    assert {path for c in counterparts for path in (c.path, c.beside)} <= known


@pytest.mark.parametrize(
    ("algorithm", "theirs", "hint"),
    [
        (fl.PPO, "n_steps", "n_steps * n_envs"),
        (fl.SimpleQ, "n_steps", "nothing like"),
        (fl.PPO, "vf_coef", "vf_coef here."),
        (fl.A2C, "vf_coef", "2 * vf_coef"),
        (fl.PPO, "max_grad_norm", "clip_separately=False"),
        (fl.DQN, "max_grad_norm", "max_grad_norm here."),
        (fl.PPO, "train_freq", "nothing like"),
        (fl.DQN, "train_freq", "'rollout_fragment_length'"),
        (fl.DQN, "target_update_interval", "target_network_update_by"),
        (fl.SAC, "target_update_interval", "target_update_interval * batch_size"),
        (fl.APPO, "target_update_interval", "passes"),
        (fl.SAC, "use_sde", "'model.use_sde'"),
        (fl.TD3, "use_sde", "nothing like"),
        (fl.PPO, "normalize_advantage", "always standardizes"),
        (fl.A2C, "normalize_advantage", "StandardizeFields"),
        (fl.SAC, "n_critics", "TQC takes n_critics"),
        (fl.SAC, "replay_buffer_class", "hindsight={}"),
    ],
)
def test_a_hint_is_true_of_its_algorithm(algorithm, theirs, hint):
    with pytest.raises(fl.ConfigError, match=re.escape(hint)):
        algorithm.Config(**{theirs: 1})


def test_the_policy_names_and_helpers_of_stable_baselines():
    with pytest.raises(fl.ConfigError, match="'MlpPolicy': the env comes first"):
        fl.PPO("MlpPolicy", "CartPole-v1")
    with pytest.raises(fl.ConfigError, match="use_lstm"):
        fl.PPO(policy="MlpLstmPolicy", env="CartPole-v1")
    with pytest.raises(AttributeError, match=re.escape("use algo.evaluate(num_episodes)")):
        _ = fl.evaluate_policy


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("multiagent", "policies_to_train are settings at the top"),
        ("buffer_size", "'replay_buffer_config.capacity'"),
        ("timesteps_per_iteration", "'min_sample_timesteps_per_reporting'"),
        ("fcnet_hiddens", "'model.fcnet_hiddens'"),
        ("gama", "'gamma'"),
    ],
)
def test_reading_a_config_by_another_name(name, hint):
    config = fl.DQN.Config()
    with pytest.raises(KeyError, match=hint):
        config[name]
    with pytest.raises(AttributeError, match=hint):
        getattr(config, name)


def test_methods_of_other_libraries():
    with fl.PPO("CartPole-v1", model={"fcnet_hiddens": [4]}) as algo:
        for owner, name, hint in [
            (algo.workers, "trainable_policies", "Use policies_to_train."),
            (algo.workers.local_worker(), "policy_map", "Use policies."),
            (algo, "predict", "Use compute_action(obs)."),
            (algo, "learn", "Use run("),
            (algo, "evalute", "Did you mean 'evaluate'?"),
        ]:
            with pytest.raises(AttributeError, match=re.escape(hint)):
                getattr(owner, name)


def test_arguments_of_stable_baselines():
    with fl.PPO("CartPole-v1", model={"fcnet_hiddens": [4]}) as algo:
        with pytest.raises(fl.ConfigError, match="use 'timesteps_total'"):
            algo.run({"total_timesteps": 1})
        with pytest.raises(fl.ConfigError, match="use num_episodes"):
            algo.evaluate(n_eval_episodes=1)
        with pytest.raises(AttributeError, match="Use compute_action"):
            algo.player().predict([0] * 4)
