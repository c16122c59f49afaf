"""RLlib's settings in flowrl's terms: renamed, converted, dropped, noted, or refused with why."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from flowrl.errors import ConfigError, FlowWarning, collecting_refusals
from flowrl.foreign_names import ACTOR_MODELS, CRITIC_MODELS, RENAMED, REPLAY
from flowrl.settings import Settings, setting_paths, unknown_setting
from flowrl.training.rllib_conversions import Translation, convert

# These tune RLlib's own machinery, so that no value of theirs changes what is learned.
IGNORED = {
    "_disable_execution_plan_api",
    "_disable_preprocessor_api",
    "_enable_learner_api",
    "_enable_new_api_stack",
    "_enable_rl_module_api",
    "_fake_gpus",
    "eager",
    "num_cpus_for_local_worker",
    "num_multi_gpu_tower_stacks",
    "timeout_s_replay_manager",
    "timeout_s_sampler_manager",
    "use_pytorch",
    REPLAY + "no_local_replay_buffer",
    REPLAY + "replay_buffer_shards_colocated_with_driver",
    "compress_observations",
    "create_env_on_driver",
    "disable_env_checking",
    "eager_tracing",
    "enable_connectors",
    "evaluation_num_env_runners",
    "evaluation_num_workers",
    "evaluation_parallel_to_training",
    "learner_queue_timeout",
    "log_level",
    "log_sys_usage",
    "num_cpus_for_driver",
    "num_cpus_per_env_runner",
    "num_cpus_per_worker",
    "remote_worker_envs",
    "simple_optimizer",
    "validate_workers_after_construction",
    "multiagent.policy_map_capacity",
    "optimizer.debug",
    REPLAY + "_enable_replay_buffer_api",
}


class Fixed(NamedTuple):
    """A choice in RLlib that is none here: the values that describe flowrl, and the way out.

    Any other value is refused, unless the difference `is_slight`: that earns a note.
    """

    harmless: tuple[Any, ...]
    advice: str
    is_slight: bool = False


_CPU_WORKERS = Fixed((0,), "workers act on the CPU, and only the learner takes device='cuda'")
_MODEL = Fixed((), "use model.fcnet_hiddens and model.critic_hiddens")
FIXED = {
    "framework": Fixed(("torch",), "flowrl trains with torch only", is_slight=True),
    "num_gpus": Fixed((0,), "use device='cuda', and num_learners for several GPUs"),
    "num_gpus_per_worker": _CPU_WORKERS,
    "num_gpus_per_env_runner": _CPU_WORKERS,
    "explore": Fixed((True,), "training always explores; evaluation_config may have explore=True"),
    "use_gae": Fixed((True,), "lambda_=1 gives plain discounted returns"),
    "use_critic": Fixed((True,), "the actor-critic algorithms always learn a value function"),
    "vtrace": Fixed((True,), "IMPALA and APPO always use V-trace"),
    "twin_q": Fixed((True,), "SAC and TD3 always have two critics"),
    "vf_clip_param": Fixed(
        (None, float("inf")),
        "the squared error is never clipped; PPO's value_clip bounds a value's change instead",
    ),
    "shuffle_sequences": Fixed((True,), "minibatches are always shuffled"),
    "clip_actions": Fixed((True,), "actions are always clipped to the space", is_slight=True),
    "normalize_actions": Fixed((True,), "a Gaussian is scaled to its space", is_slight=True),
    "clip_rewards": Fixed(
        (None, False), "put Gymnasium's ClipReward or TransformReward in env_wrappers"
    ),
    "horizon": Fixed((None,), "use env_config.max_episode_steps, or Gymnasium's TimeLimit"),
    "soft_horizon": Fixed((False,), "an episode's end always resets the env"),
    "no_done_at_end": Fixed(
        (False,), "a truncated episode is always bootstrapped, and a terminated one never"
    ),
    "sample_async": Fixed(
        (False,), "ParallelRollouts(mode='async') samples asynchronously", is_slight=True
    ),
    "synchronize_filters": Fixed((True,), "all workers always share one observation filter"),
    "ignore_worker_failures": Fixed((False,), "use max_worker_restarts and restart_failed_envs"),
    "recreate_failed_workers": Fixed((True,), "use max_worker_restarts=0 to stop at a death"),
    "worker_side_prioritization": Fixed(
        (), "Ape-X's workers compute priorities, and no others do", is_slight=True
    ),
    "evaluation_duration_unit": Fixed(("episodes",), "evaluation_duration counts episodes"),
    "input": Fixed(("sampler",), "use BC, MARWIL, IQL or CQL, or ReadBatches and Mix in a plan"),
    "output": Fixed((None,), "use WriteBatches in a plan"),
    "hiddens": Fixed(([],), "list every layer in model.fcnet_hiddens"),
    "entropy_coeff_schedule": Fixed((None,), "this algorithm has no entropy bonus"),
    "final_prioritized_replay_beta": Fixed((0.4,), "this algorithm replays uniformly; see DQN"),
    "exploration_config": Fixed(
        ({}, {"type": "StochasticSampling"}),
        "only the Q-learners take one; TD3 has exploration_noise, and the others sample",
    ),
    "smooth_target_policy": Fixed((True,), "TD3's target_noise=0 leaves out the smoothing"),
    "l2_reg": Fixed((0,), "use optimizer_config's weight_decay"),
    "use_huber": Fixed((False,), "the critics' loss is the squared error"),
    "use_state_preprocessor": Fixed((False,), "images always get an encoder"),
    "vtrace_drop_last_ts": Fixed((False,), "V-trace trains on every step", is_slight=True),
    "grad_clip_by": Fixed(("global_norm",), "grad_clip bounds the global norm"),
    "preprocessor_pref": Fixed(("deepmind",), "Atari ids get DeepMind's preprocessing"),
    "model.conv_activation": Fixed(("relu",), "use a model.custom_model"),
    "model.dim": Fixed((84,), "put Gymnasium's ResizeObservation in env_wrappers"),
    "model.grayscale": Fixed((False,), "only Atari ids are made grey", is_slight=True),
    "model.zero_mean": Fixed((False,), "images are scaled to [0, 1]", is_slight=True),
    "model.framestack": Fixed((True,), "for Atari ids, use env_config's stack_num"),
    "optimization": Fixed((), "use lr for the actor and the temperature, and critic_lr"),
    **dict.fromkeys(ACTOR_MODELS + CRITIC_MODELS, _MODEL),
    "model.post_fcnet_hiddens": Fixed(([], None), "list every layer in model.fcnet_hiddens"),
    "model.free_log_std": Fixed((True,), "a Gaussian's log_std never depends on the state"),
    "model.use_attention": Fixed((False,), "use model.use_lstm, or a model of your own"),
    "model.lstm_use_prev_action": Fixed((False,), "add it to the env's observation"),
    "model.lstm_use_prev_reward": Fixed((False,), "add it to the env's observation"),
    "multiagent.count_steps_by": Fixed(("env_steps",), "use ConcatBatches(count_steps_by=...)"),
    "multiagent.replay_mode": Fixed(("independent",), "each policy has a buffer of its own"),
    REPLAY + "prioritized_replay": Fixed((False,), "this algorithm replays uniformly; see DQN"),
}

_BETA = REPLAY + "prioritized_replay_beta"
# RLlib's settings for annealing β, and their defaults there.
_ANNEALING = {
    "final_prioritized_replay_beta": 0.4,
    "prioritized_replay_beta_annealing_timesteps": 20_000,
}

_SECTIONS = ("model", "multiagent", "optimizer", "replay_buffer_config")
_THEIR_SECTIONS = ("optimization", *ACTOR_MODELS, *CRITIC_MODELS)
ARGUMENTS = ("env", "policy", "policy_config", "execution_plan")  # Given beside the settings.


def translate(
    settings: Mapping[str, Any], config_class: type[Settings], env: Any = None
) -> dict[str, Any]:
    """`settings` under the names of `config_class`. What neither library knows is left as it is."""
    found = translation(settings, config_class, env)
    if found.refusals:
        paths = (path for path, _ in _flattened(found.values) if path not in ARGUMENTS)
        unknown = [unknown_setting(config_class, path) for path in paths if path not in found.known]
        raise ConfigError("\n".join(found.refusals + unknown + found.notes))
    if found.notes:
        warnings.warn("\n".join(found.notes), FlowWarning, stacklevel=4)
    return found.values


def translation(settings: Mapping[str, Any], config_class: type[Settings], env: Any) -> Translation:
    """What can be translated of `settings`, with the notes and refusals about the rest."""
    found = Translation(dict(_flattened(settings)), set(setting_paths(config_class)), env)
    convert(found)
    given: dict[str, _Given] = {}
    annealing = {}
    for spelling, original in found.values.items():
        if _BETA in found.known and spelling.removeprefix(REPLAY) in _ANNEALING:
            annealing[spelling.removeprefix(REPLAY)] = original
            continue
        with collecting_refusals(found.refusals):
            if ours := _translated(spelling, original, found):
                path, new = ours[0], _Given(spelling, ours[1])
                given[path] = _winner(path, given.get(path, new), new)
    values = {path: value for path, (_, value) in given.items()}
    if annealing:
        with collecting_refusals(found.refusals):
            values |= _annealed_beta(values.get(_BETA, 0.4), annealing)
    found.values = _nested(values)
    return found


def _annealed_beta(first: Any, annealing: dict[str, Any]) -> dict[str, Any]:
    if isinstance(first, list | tuple):
        raise ConfigError(f"prioritized_replay_beta is a schedule, so leave out {list(annealing)}.")
    final, steps = (_ANNEALING | annealing).values()
    return {} if final == first else {_BETA: [[0, first], [steps, final]]}


class _Given(NamedTuple):
    spelling: str
    value: Any

    def __str__(self) -> str:
        return f"{self.spelling}={self.value!r}"


def _winner(path: str, first: _Given, second: _Given) -> _Given:
    """Presets and saved settings use our names, so one of RLlib's is the user's later word."""
    if first is second or first.value == second.value:
        return first
    if path not in (first.spelling, second.spelling):
        raise ConfigError(f"{first} and {second} both set {path}. Keep one of them.")
    ours, theirs = (first, second) if first.spelling == path else (second, first)
    warnings.warn(f"{theirs} takes the place of {ours}.", FlowWarning, stacklevel=6)
    return theirs


def _translated(path: str, value: Any, found: Translation) -> tuple[str, Any] | None:
    """Our path and value for one of RLlib's, or None if it can be dropped."""
    known = found.known
    if path in ("multiagent", "optimizer", *_THEIR_SECTIONS) and not value:
        return None
    if path == "entropy_coeff_schedule" and value and "entropy_coeff" in known:
        return "entropy_coeff", value
    if path == "lr" and isinstance(value, list) and "lr_schedule" in known:
        return "lr_schedule", value
    if path == "model.conv_filters" and isinstance(value, list):
        return path, list(map(_with_square_kernel, value))
    if RENAMED.get(path, path) == "model.fcnet_activation" and value == "swish":
        return "model.fcnet_activation", "silu"
    if path == "evaluation_interval" and path in known and value == 0:
        return path, None
    if path in known:
        return path, value
    if path in IGNORED:
        return None
    if path == REPLAY + "type" and "replay_buffer_config" in known:
        is_prioritized = "prioritized" in str(value).lower()
        return _translated(REPLAY + "prioritized_replay", is_prioritized, found)
    if (
        path == "num_gpus"
        and isinstance(value, int | float)
        and 0 < value <= 1
        and "device" in known
    ):
        return "device", "cuda"
    ours = RENAMED.get(path, path)
    if ours in known:
        return ours, value
    section, _, name = ours.partition(".")
    if section in _THEIR_SECTIONS and not value:
        return None
    if ours not in FIXED:
        ours = section if section in _THEIR_SECTIONS else name if section + "." == REPLAY else ours
    if ours not in FIXED:
        return path, value
    fixed = FIXED[ours]
    if value is None or value in fixed.harmless:  # None leaves a setting out.
        return None
    if not fixed.is_slight:
        raise ConfigError(f"RLlib's {path}={value!r} is not supported: {fixed.advice}.")
    found.notes.append(f"RLlib's {path}={value!r} has no effect: {fixed.advice}.")
    return None


def _with_square_kernel(layer: Any) -> Any:
    """RLlib writes a kernel as its height and width."""
    match layer:
        case [channels, [height, width], stride] if height == width:
            return [channels, height, stride]
    return layer


def _flattened(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key in _SECTIONS + _THEIR_SECTIONS and isinstance(value, Mapping) and value:
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield str(key), value


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested = {path: value for path, value in flat.items() if not _section_of(path)}
    for path, value in flat.items():
        if section := _section_of(path):
            whole = nested.get(section) or {}
            whole = whole.to_dict() if isinstance(whole, Settings) else whole
            if isinstance(whole, Mapping):  # If not, the config class will say so.
                nested[section] = {**whole, path.removeprefix(f"{section}."): value}
    return nested


def _section_of(path: str) -> str | None:
    section, dot, _ = path.partition(".")
    return section if dot and section in _SECTIONS else None
