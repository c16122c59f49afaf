"""What RLlib and Stable-Baselines3 call things, and hints that lead from there to our names."""

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from flowrl.errors import ConfigError, did_you_mean

REPLAY = "replay_buffer_config."
ACTOR_MODELS = ("policy_model", "policy_model_config")
CRITIC_MODELS = ("Q_model", "q_model_config")
_ACTIVATION = "model.fcnet_activation"

# RLlib's names for the reporting settings, and ours.
OLDER_NAMES = {
    "timesteps_per_iteration": "min_sample_timesteps_per_reporting",
    "min_sample_timesteps_per_iteration": "min_sample_timesteps_per_reporting",
    "min_iter_time_s": "min_time_s_per_reporting",
    "min_time_s_per_iteration": "min_time_s_per_reporting",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "collect_metrics_timeout": "metrics_episode_collection_timeout_s",
}

# RLlib's path, and ours.
RENAMED = {
    "lambda": "lambda_",
    "opt_type": "optimizer",
    "actor_hiddens": "model.fcnet_hiddens",
    "critic_hiddens": "model.critic_hiddens",
    "actor_lr": "lr",
    "optimization.actor_learning_rate": "lr",
    "optimization.critic_learning_rate": "critic_lr",
    **{f"{name}.fcnet_hiddens": "model.fcnet_hiddens" for name in ACTOR_MODELS},
    **{f"{name}.fcnet_hiddens": "model.critic_hiddens" for name in CRITIC_MODELS},
    **{f"{name}.fcnet_activation": _ACTIVATION for name in ACTOR_MODELS + CRITIC_MODELS},
    "actor_hidden_activation": _ACTIVATION,
    "critic_hidden_activation": _ACTIVATION,
    "num_rollout_workers": "num_workers",
    "num_env_runners": "num_workers",
    "num_envs_per_env_runner": "num_envs_per_worker",
    "sample_batch_size": "rollout_fragment_length",
    "train_batch_size_per_learner": "train_batch_size",
    "minibatch_size": "sgd_minibatch_size",
    "num_epochs": "num_sgd_iter",
    "vf_share_layers": "model.vf_share_layers",
    **OLDER_NAMES,
    "evaluation_num_episodes": "evaluation_duration",
    "restart_failed_sub_environments": "restart_failed_envs",
    "max_num_worker_restarts": "max_worker_restarts",
    "max_num_env_runner_restarts": "max_worker_restarts",
    "custom_resources_per_worker": "resources_per_worker",
    "custom_resources_per_env_runner": "resources_per_worker",
    "max_sample_requests_in_flight_per_worker": "max_requests_in_flight_per_worker",
    "max_requests_in_flight_per_env_runner": "max_requests_in_flight_per_worker",
    "multiagent.policies": "policies",
    "multiagent.policy_mapping_fn": "policy_mapping_fn",
    "multiagent.policies_to_train": "policies_to_train",
    "optimizer.num_replay_buffer_shards": "num_replay_buffer_shards",
    "optimizer.max_weight_sync_delay": "max_weight_sync_delay",
    "buffer_size": REPLAY + "capacity",
    "learning_starts": REPLAY + "learning_starts",
    "num_steps_sampled_before_learning_starts": REPLAY + "learning_starts",
    "replay_sequence_length": REPLAY + "replay_sequence_length",
    "burn_in": REPLAY + "replay_burn_in",
    "prioritized_replay": REPLAY + "prioritized_replay",
    "prioritized_replay_alpha": REPLAY + "prioritized_replay_alpha",
    "prioritized_replay_beta": REPLAY + "prioritized_replay_beta",
    "prioritized_replay_eps": REPLAY + "prioritized_replay_eps",
    REPLAY + "min_size_for_sampling": REPLAY + "learning_starts",
    REPLAY + "alpha": REPLAY + "prioritized_replay_alpha",
    REPLAY + "beta": REPLAY + "prioritized_replay_beta",
}


class Counterpart(NamedTuple):
    """Our setting for one of Stable-Baselines3's, in the algorithms that also have `beside`."""

    path: str
    remark: str
    beside: str


# Settings that only one family of algorithms has.
_ACTOR_CRITIC, _PPO, _SAC = "entropy_coeff", "value_clip", "fixed_alpha"
_REPLAYS, _TWIN_CRITICS, _Q_LEARNER = REPLAY + "capacity", "critic_lr", "exploration_config"


def _as(path: str, remark: str = "", *families: str) -> list[Counterpart]:
    return [Counterpart(path, remark, beside) for beside in families or [path]]


_BATCH = ", but for all envs together: n_steps * n_envs"
_SCHEDULE = "; it is a number, or a schedule [[timestep, value], ...]"

# Stable-Baselines3's name or its zoo's, and ours: the first that the algorithm has. Only the zoo's
# files are translated. As settings these are refused, as some differ in meaning; the text says how.
STABLE_BASELINES: dict[str, list[Counterpart]] = {
    "learning_rate": _as("lr", _SCHEDULE),
    "batch_size": _as("sgd_minibatch_size") + _as("train_batch_size"),
    "n_steps": _as("n_step")
    + _as("train_batch_size", _BATCH, _ACTOR_CRITIC)
    + _as("train_batch_size", _BATCH, "num_sgd_iter"),
    "n_epochs": _as("num_sgd_iter"),
    "n_envs": _as("num_envs_per_worker", "; each of num_workers has that many"),
    "clip_range": _as("clip_param"),
    "clip_range_vf": _as("value_clip", ", but the larger of the clipped and plain errors counts"),
    "target_kl": _as("early_stop_kl", "; Stable-Baselines3 stops at 1.5 times its target_kl"),
    "ent_coef": _as("entropy_coeff")
    + _as("fixed_alpha", "; None learns it, as 'auto' does, from initial_alpha"),
    "vf_coef": _as("vf_loss_coeff", "", _PPO)
    + _as("vf_loss_coeff", ", but on half the squared error: give 2 * vf_coef"),
    "gae_lambda": _as("lambda_"),
    "max_grad_norm": _as("grad_clip", ", with clip_separately=False", _ACTOR_CRITIC)
    + _as("grad_clip"),
    "stats_window_size": _as("metrics_num_episodes_for_smoothing"),
    # Replay
    "buffer_size": _as(REPLAY + "capacity"),
    "learning_starts": _as(REPLAY + "learning_starts"),
    "train_freq": _as("rollout_fragment_length", ", in steps of each env", _REPLAYS),
    "gradient_steps": _as(
        "training_intensity",
        ", but as rows trained on for each step: gradient_steps * batch_size / (train_freq * "
        "n_envs), or batch_size for -1",
    ),
    "target_update_interval": _as(
        "target_network_update_freq",
        ", but in rows trained on: target_update_interval * batch_size",
        _TWIN_CRITICS,
    )
    + _as("target_network_update_freq", ", but in passes over the buffer", "clip_param")
    + _as("target_network_update_freq", ", in the steps of target_network_update_by", _REPLAYS),
    "replay_buffer_class": _as("hindsight", " if it is HerReplayBuffer, as in hindsight={}"),
    "replay_buffer_kwargs": _as("hindsight", " for HerReplayBuffer, with strategy and num_goals"),
    "goal_selection_strategy": _as("hindsight.strategy"),
    "n_sampled_goal": _as("hindsight.num_goals"),
    "optimize_memory_usage": [],
    "rollout_buffer_class": [],
    "rollout_buffer_kwargs": [],
    # Exploration
    "exploration_initial_eps": _as("exploration_config.initial_epsilon"),
    "exploration_final_eps": _as("exploration_config.final_epsilon"),
    "exploration_fraction": _as(
        "exploration_config.epsilon_timesteps",
        ", but in steps: exploration_fraction * total_timesteps",
    ),
    "action_noise": _as("exploration_noise", ", as the sigma of a NormalActionNoise"),
    "noise_std": _as("exploration_noise"),
    "target_policy_noise": _as("target_noise"),
    "use_sde": _as("model.use_sde", "", _ACTOR_CRITIC, _SAC),
    "sde_sample_freq": _as("model.sde_sample_freq", ", but has no -1", _ACTOR_CRITIC, _SAC),
    "use_sde_at_warmup": _as("random_timesteps", ", if it is 0", _SAC),
    "log_std_init": _as("model.log_std_init", ", in half-widths of the actions", _ACTOR_CRITIC)
    + _as("model.log_std_init", ", with model.use_sde", _SAC),
    # The policy
    "policy_kwargs": _as("model", ", with fcnet_hiddens and fcnet_activation"),
    "net_arch": _as("model.fcnet_hiddens", "", _Q_LEARNER)
    + _as("model.fcnet_hiddens", "; model.critic_hiddens gives a critic other layers"),
    "activation_fn": _as(_ACTIVATION),
    "features_extractor_class": _as("model.custom_model"),
    "features_extractor_kwargs": _as("model.custom_model_config"),
    "share_features_extractor": _as(
        "model.vf_share_layers", ", but it shares the hidden layers too", _ACTOR_CRITIC
    ),
    "optimizer_class": _as("optimizer"),
    "optimizer_kwargs": _as("optimizer_config"),
    "use_rms_prop": _as("optimizer", ", as in optimizer='rmsprop'"),
    "rms_prop_eps": _as("optimizer_config", ", as in {'eps': 1e-5} with optimizer='rmsprop'"),
    **{name: [] for name in ("ortho_init", "use_expln", "full_std", "squash_output", "clip_mean")},
    "normalize_images": [],
    # The env
    "env_kwargs": _as("env_config"),
    "env_wrapper": _as("env_wrappers", ", as a list"),
    "wrapper_class": _as("env_wrappers", ", as a list"),
    "norm_obs": _as("observation_filter", ", as in observation_filter='MeanStdFilter'"),
    "norm_reward": _as("reward_scaling"),
    "callback": _as("callbacks", ", as a subclass of flowrl.Callbacks"),
    "eval_freq": _as("evaluation_interval", ", but in results and not in steps"),
    "n_eval_episodes": _as("evaluation_duration"),
}

# What is no single setting here.
_ADVICE = {
    "multiagent": "policies, policy_mapping_fn and policies_to_train are settings at the top",
    "num_gpus": "Use device='cuda', and num_learners for several GPUs",
    "framework": "flowrl trains with torch only",
    "horizon": "Use env_config's max_episode_steps",
    "total_timesteps": "Use run({'timesteps_total': ...})",
    "n_timesteps": "Use run({'timesteps_total': ...}), or --stop timesteps_total=...",
    "tensorboard_log": "Use run(loggers=[TensorBoardLogger(folder)])",
    "verbose": "Use run(progress=...)",
    "progress_bar": "Use run(progress=...)",
    "normalize": "Use observation_filter='MeanStdFilter', and reward_scaling where there is one",
    "frame_stack": "Put Gymnasium's FrameStackObservation in env_wrappers; Atari ids stack 4",
    "vec_env_cls": "num_workers puts envs in other processes",
}

# What an algorithm does in place of a choice: the name, a setting of its family, and the advice.
_FIXED = [
    ("normalize_advantage", _PPO, "This algorithm always standardizes advantages"),
    ("normalize_advantage", _ACTOR_CRITIC, "To standardize, use StandardizeFields in a plan"),
    ("n_critics", _TWIN_CRITICS, "This algorithm has two critics; TQC takes n_critics"),
]

# The classes and functions of Stable-Baselines3, and what to use here.
_HELPERS = {
    "evaluate_policy": "algo.evaluate(num_episodes)",
    "make_vec_env": "the env's id, with num_envs_per_worker",
    "make_atari_env": "the game's id, which brings the standard preprocessing",
    "DummyVecEnv": "the setting num_envs_per_worker",
    "SubprocVecEnv": "the setting num_workers",
    "VecNormalize": "observation_filter='MeanStdFilter', and reward_scaling where there is one",
    "VecFrameStack": "Gymnasium's FrameStackObservation in env_wrappers",
    "VecVideoRecorder": "flowrl.record_video(algo, file)",
    **dict.fromkeys(["Monitor", "VecMonitor"], "run(out=folder); episodes are always recorded"),
    "check_env": "gymnasium.utils.env_checker.check_env",
    "BaseCallback": "flowrl.Callbacks",
    "EvalCallback": "evaluation_interval, with run(out=folder) to keep the best checkpoint",
    "CheckpointCallback": "run(out=folder, checkpoint_every=iterations)",
    "StopTrainingOnRewardThreshold": "run({'evaluation/episode_reward_mean': ...})",
    "StopTrainingOnMaxEpisodes": "run({'episodes_total': ...})",
    "StopTrainingOnNoModelImprovement": "run(patience=...)",
    "HerReplayBuffer": "the setting hindsight={}",
    "NormalActionNoise": "TD3's setting exploration_noise",
    "BaseFeaturesExtractor": "any torch.nn.Module as model.custom_model",
    "set_random_seed": "the setting seed",
    "RecurrentPPO": "PPO with model={'use_lstm': True}",
    "MaskablePPO": "PPO, which reads an action_mask in the observation or the info",
    "DDPG": "TD3, its successor",
    "QRDQN": "DQN, which is distributional (C51) with num_atoms",
}

_ARGUMENTS = {
    **dict.fromkeys(["total_timesteps", "n_timesteps", "num_timesteps"], "'timesteps_total'"),
    "n_eval_episodes": "num_episodes, or the setting evaluation_duration",
    "deterministic": "explore, its opposite",
}

# Methods and attributes of their algorithms, worker sets and workers, and what to use here.
_ATTRIBUTES = {
    "trainable_policies": "policies_to_train",
    "get_policies_to_train": "policies_to_train",
    "is_policy_to_train": "policies_to_train",
    "foreach_policy": "policies",
    "foreach_trainable_policy": "policies_to_train",
    "foreach_policy_to_train": "policies_to_train",
    "for_policy": "get_policy()",
    "policy_map": "policies",
    "policy": "get_policy()",
    "get_module": "get_policy()",
    "local_env_runner": "local_worker()",
    "foreach_env_runner": "foreach_worker(fn)",
    "foreach_worker_with_index": "foreach_worker(fn)",
    "num_remote_workers": "remote_workers()",
    "num_healthy_remote_workers": "remote_workers()",
    "env_runner_group": "workers",
    "get_env": "workers.foreach_env(fn)",
    "env": "envs",
    "learn_on_batch": "get_policy().learn_on_batch(batch)",
    "compute_single_action": "compute_action(obs)",
    "predict": "compute_action(obs)",
    "learn": "run({'timesteps_total': ...})",
    "step": "train()",
    "training_step": "train()",
    "save_checkpoint": "save(folder)",
    "save_to_path": "save(folder)",
    "load_checkpoint": "restore(folder)",
    "restore_from_path": "restore(folder)",
    "get_parameters": "get_weights()",
    "set_parameters": "set_weights(weights)",
    "get_config": "config",
    "num_timesteps": "last_result['timesteps_total']",
    "cleanup": "stop()",
    "set_env": "load(folder, env=env)",
    "set_random_seed": "reseed(seed)",
    "set_logger": "run(loggers=[...])",
    "logger": "last_result",
    "ep_info_buffer": "last_result['episode_reward_mean']",
    "save_replay_buffer": "save(folder), with store_buffer_in_checkpoints=True",
    "load_replay_buffer": "restore(folder), with store_buffer_in_checkpoints=True",
    "observation_space": "get_policy().observation_space",
    "action_space": "get_policy().action_space",
    "learning_rate": "config.lr, or configure(lr=...) to change it",
}


def setting_hint(name: str, known: Collection[str]) -> str:
    """A sentence for another library's setting `name`, given our paths; otherwise nothing."""
    leaf = name.rpartition(".")[2]
    if RENAMED.get(name) in known:
        return f" Did you mean {RENAMED[name]!r}? That is RLlib's {name} here."
    if ours := counterpart(leaf, known):
        return f" Did you mean {ours.path!r}? That is Stable-Baselines3's {leaf} here{ours.remark}."
    if leaf in STABLE_BASELINES:
        return f" This algorithm has nothing like Stable-Baselines3's {leaf}."
    for theirs, family, advice in _FIXED:
        if name == theirs and family in known:
            return f" {advice}."
    return f" {_ADVICE[name]}." if name in _ADVICE else ""


def counterpart(name: str, known: Collection[str]) -> Counterpart | None:
    """Which of the paths in `known` stands for Stable-Baselines3's `name`."""
    candidates = STABLE_BASELINES.get(name, [])
    return next((c for c in candidates if c.path in known and c.beside in known), None)


def argument_hint(name: str) -> str:
    """A sentence for an argument of Stable-Baselines3's `learn` or `evaluate_policy`."""
    return (
        f" In place of Stable-Baselines3's, use {_ARGUMENTS[name]}." if name in _ARGUMENTS else ""
    )


def helper_hint(name: str) -> str:
    """A sentence for a class or function of Stable-Baselines3's; otherwise nothing."""
    return f" In place of Stable-Baselines3's, use {_HELPERS[name]}." if name in _HELPERS else ""


def refuse_policy_names(*arguments: Any) -> None:
    """For `PPO("MlpPolicy", env)`, and for `policy="MlpPolicy"`."""
    for name in arguments:
        if isinstance(name, str) and re.fullmatch(r"(Mlp|Cnn|MultiInput)(Lstm)?Policy", name):
            lstm = " For an LSTM, add model={'use_lstm': True}." * ("Lstm" in name)
            raise ConfigError(
                f"Leave out Stable-Baselines3's {name!r}: the env comes first, as in "
                f"PPO('CartPole-v1'), and the network follows from its observations.{lstm}"
            )


class AttributeHints:
    """Makes the error for a missing attribute say what to use in place of another library's."""

    if not TYPE_CHECKING:  # Or any name would pass a type check.

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # A property failed: let it raise its own error.
                return object.__getattribute__(self, name)
            own = [known for known in dir(self) if not known.startswith("_")]
            ours = _ATTRIBUTES.get(name, "")
            if ours.replace("(", ".").replace("[", ".").partition(".")[0] in own:
                hint = f" Use {ours}."
            else:
                hint = "" if name.startswith("_") else did_you_mean(name, own)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}.{hint}")
