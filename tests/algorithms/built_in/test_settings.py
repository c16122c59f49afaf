"""Every setting changes what is learned, except `compile`, which must not."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import flowrl as fl
from flowrl import fast
from flowrl.settings import overlay
from flowrl.training.config import AlgorithmConfig

ASYNCHRONOUS = ("IMPALA", "APPO", "ApexDQN")
KIN = (*ASYNCHRONOUS, "A2C", "A3C", "SimpleQ", "PQN", "TD3", "TQC")  # Of PPO, DQN and SAC.
BOX = {"actions": spaces.Box(-1, 1, (2,))}
LSTM = {"model": {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}, "n_step": 1}
KL = {"use_kl_loss": True, "kl_coeff": 5, "kl_target": 1e-9}
C51 = {"num_atoms": 5}
PRIORITIZED = {"replay_buffer_config": {"prioritized_replay": True}}
EARLY = {"exploration_config": {"type": "EpsilonGreedy", "epsilon_timesteps": 20}}


def nested(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


# For each setting, another value; or that and the settings that it needs.
CHANGES = {
    "gamma": 0.5,
    "lr": 0.02,
    "lr_schedule": [[0, 0.1], [100, 0]],
    "grad_clip": 1e-7,
    "adam_epsilon": (0.1, {"optimizer": "adam"}),
    "optimizer": "rmsprop",
    "optimizer_config": {"weight_decay": 5},
    "critic_lr": 0.1,
    "clip_separately": (False, {"grad_clip": 0.01}),
    "value_clip": (1e-5, {"num_sgd_iter": 3}),
    "early_stop_kl": (1e-9, {"num_sgd_iter": 3}),
    "fixed_alpha": 0.1,
    "model.critic_hiddens": [3],
    "train_batch_size": 24,
    "rollout_fragment_length": 6,
    "model.fcnet_hiddens": [8, 3],
    "model.fcnet_activation": "elu",
    "model.layer_norm": None,
    "model.use_sde": (True, BOX),
    "model.sde_sample_freq": (2, BOX | {"model": {"use_sde": True}}),
    "model.vf_share_layers": True,
    "model.log_std_init": (-1, BOX),
    "model.conv_filters": ([(2, 4, 4)], {"observations": spaces.Box(0, 255, (8, 8), np.uint8)}),
    "model.legacy_images": (True, {"observations": spaces.Box(0, 1, (8, 8), np.uint8)}),
    "model.lstm_cell_size": (3, LSTM),
    "model.max_seq_len": (2, LSTM),
    "observation_filter": "MeanStdFilter",
    "lambda_": 0.3,
    "vf_loss_coeff": 0,
    "entropy_coeff": 0.5,
    "clip_param": 1e-5,
    "num_sgd_iter": 3,
    "sgd_minibatch_size": 4,
    "reward_scaling": True,
    "microbatch_size": 8,
    "use_kl_loss": True,
    "kl_coeff": (50, KL),
    "kl_target": (10, KL),
    "vtrace_clip_rho_threshold": 0.5,
    "vtrace_clip_pg_rho_threshold": 0.5,
    "target_worker_clipping": 0.5,
    "broadcast_interval": 3,
    "max_requests_in_flight_per_worker": 1,
    "replay_proportion": 0.5,
    "replay_buffer_num_slots": (2, {"replay_proportion": 1}),
    "learner_queue_size": 5,
    "circular_buffer_num_batches": 2,
    "circular_buffer_iterations_per_batch": 3,
    "tau": (0.3, {"target_network_update_freq": 1}),
    "target_network_update_freq": 33,
    "target_network_update_by": (None, {"target_network_update_freq": 16}),
    "double_q": (False, {"lr": 0.1}),
    "dueling": False,
    "n_step": 2,
    "noisy": True,
    "sigma0": (0.1, {"noisy": True}),
    "num_atoms": 3,
    "v_min": (-1, C51),
    "v_max": (1, C51),
    "training_intensity": 1,
    "num_replay_buffer_shards": 1,
    "max_weight_sync_delay": 50,
    "exploration_config.type": "SoftQ",
    "exploration_config.initial_epsilon": (0.1, EARLY),
    "exploration_config.final_epsilon": (1, EARLY),
    "exploration_config.epsilon_timesteps": (900, EARLY),
    "exploration_config.temperature": (0.01, {"exploration_config": {"type": "SoftQ"}}),
    "exploration_config.initial_stddev": (
        3,
        {"exploration_config": {"type": "ParameterNoise"}, "batch_mode": "complete_episodes"},
    ),
    "replay_buffer_config.capacity": 20,
    "replay_buffer_config.learning_starts": 40,
    "replay_buffer_config.replay_sequence_length": 2,
    "replay_buffer_config.replay_burn_in": (1, LSTM),
    "replay_buffer_config.prioritized_replay": None,
    "replay_buffer_config.prioritized_replay_alpha": (2, PRIORITIZED),
    "replay_buffer_config.prioritized_replay_beta": (1, PRIORITIZED),
    "replay_buffer_config.prioritized_replay_eps": (5, PRIORITIZED),
    "random_timesteps": 0,
    "initial_alpha": 0.1,
    "target_entropy": 5,
    "n_critics": 3,
    "n_quantiles": 5,
    "top_quantiles_to_drop_per_net": 0,
    "hindsight": {},
    "policy_delay": 1,
    "exploration_noise": 0.5,
    "target_noise": 0,
    "target_noise_clip": 0.01,
}
OPPOSITES = {"sampled": "trained", "trained": "sampled", True: False, False: True}
# The engine's own settings, and those that other tests are about.
ELSEWHERE = {*AlgorithmConfig.names(), "device", "compile", "model.use_lstm"}
ELSEWHERE |= {"model.custom_model", "model.custom_model_config"}


def settings_of(name):
    for key, value in getattr(fl, name).config_class().to_dict().items():
        if isinstance(value, dict) and value:
            yield from ((f"{key}.{inner}", value[inner]) for inner in value)
        else:
            yield key, value


def learn_in_turns(algorithm, rounds):
    """An asynchronous algorithm's parts in a fixed order, so that a run can be repeated."""
    workers, config, policy = algorithm.workers, algorithm.config, algorithm.get_policy()
    batches = fl.ParallelRollouts(workers).for_each(fl.ComputeNStepReturns(workers))
    if replays := "replay_buffer_config" in config:
        buffer = config.make_buffer(workers, seed=0)
        store = batches.for_each(fl.StoreToReplay(local_buffer=buffer))
        batches = fl.Concurrently([store, fl.Replay(local_buffer=buffer)], output_indexes=[1])
    passes = () if replays else (config.num_sgd_iter, config.sgd_minibatch_size)
    train = batches.for_each(fl.TrainOneStep(workers, None, *passes))
    for _ in train.for_each(fl.UpdatePriorities()).batch(2):
        if policy.has_target:
            policy.update_target()
        if policy.num_updates >= rounds:
            return


def outcome(small, name, settings, rounds=5):
    """The algorithm's plan, and its weights after a few updates."""
    known = (*getattr(fl, name).config_class.names(), "actions", "observations")
    settings = {key: value for key, value in settings.items() if key in known}
    with small(name, **settings | ({"num_workers": 0} if name == "A3C" else {})) as algorithm:
        if name in ASYNCHRONOUS:
            learn_in_turns(algorithm, rounds)
        else:
            algorithm.plan.take(rounds)
    return algorithm, np.concatenate([*algorithm.get_policy().get_weights().values()], axis=None)


@pytest.mark.filterwarnings("error:model.critic_hiddens")
@pytest.mark.parametrize(
    "name", ["PPO", "DQN", "SAC", *(pytest.param(name, marks=pytest.mark.slow) for name in KIN)]
)
def test_every_setting_has_an_effect_or_is_refused(small, name):
    baselines, refused = {}, set()
    for key, default in settings_of(name):
        if key in ELSEWHERE and key not in CHANGES:
            continue
        value, needs = CHANGES[key] if isinstance(CHANGES[key], tuple) else (CHANGES[key], {})
        change = nested(key, OPPOSITES[default] if value is None else value)
        try:
            changed, weights = outcome(small, name, overlay(needs, change))
        except fl.ConfigError:
            refused.add(key.rpartition(".")[2])
            continue
        except fl.FlowWarning as warning:
            assert f"{key}={value!r} has no effect" in str(warning)
            refused.add(key.rpartition(".")[2])
            continue
        if repr(needs) not in baselines:
            baselines[repr(needs)] = outcome(small, name, needs)
        usual, usual_weights = baselines[repr(needs)]
        if np.array_equal(weights, usual_weights):  # It may change only what the plan does when.
            assert name in ASYNCHRONOUS or key == "microbatch_size", key
            assert key not in changed.get_policy().config
            assert changed.plan.describe() != usual.plan.describe(), key
    np.testing.assert_array_equal(outcome(small, name, {})[1], baselines["{}"][1])
    expected = {"hindsight"} & set(usual.config.names())  # This env has no goals.
    if name in ("SAC", "TD3", "TQC"):
        expected |= {"vf_share_layers", "log_std_init"}
        expected |= {"lstm_cell_size", "max_seq_len", "replay_burn_in"}
    if "exploration_config" in usual.config:
        expected |= {"vf_share_layers", "log_std_init", "critic_hiddens"}
    if "exploration_config" in usual.config or name == "TD3":
        expected |= {"use_sde", "sde_sample_freq"}
    assert refused == expected


SCHEDULE = {"lr_schedule": [[0, 0.01], [200, 0.001]], "target_network_update_freq": 24}
MASKED = {"observations": spaces.Dict(action_mask=spaces.MultiBinary(3), x=spaces.Box(0, 1, (2,)))}
VARIANTS = {
    "PPO": [KL | MASKED, BOX | LSTM],
    "A2C": [{"microbatch_size": 8}],
    "A3C": [BOX],
    "IMPALA": [LSTM],
    "APPO": [KL | BOX, KL | MASKED],
    "SimpleQ": [MASKED | LSTM],
    "DQN": [{"noisy": True, "n_step": 3} | C51 | MASKED],
    "ApexDQN": [{"observation_filter": "MeanStdFilter"}],
    "PQN": [MASKED | LSTM | {"optimizer": "adam"}],
    "SAC": [PRIORITIZED],
    "TQC": [PRIORITIZED | {"model": {"use_sde": True}}],
    "TD3": [{"n_step": 2}],
}


@pytest.mark.filterwarnings("error::flowrl.FlowWarning")
def test_compiled_training_is_plain_training(small, name):
    """While the learning rate, the targets, the noise, α and β all change."""
    for variant in VARIANTS[name]:
        settings = variant | SCHEDULE | {"adam_epsilon": 1e-3}  # Or Adam magnifies rounding.
        plain, compiled = (
            outcome(small, name, settings | {"compile": choice}, rounds=12)
            for choice in (False, True)
        )
        np.testing.assert_allclose(compiled[1], plain[1], atol=1e-4)
        for algorithm, replayed in ((plain[0], False), (compiled[0], True)):
            updates = algorithm.get_policy().updates.values()
            assert {update.obstacle() is None for update in updates} == {replayed and fast.is_on()}


def test_none_for_a_dict_and_torchs_own_device_are_understood():
    config = fl.PPO.config_class(
        env_config=None, evaluation_config=None, device=torch.device("cpu")
    )
    assert (config.env_config, config.evaluation_config, config.device) == ({}, {}, "cpu")
