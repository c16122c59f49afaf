"""The arguments of Stable-Baselines3's algorithms as our settings, with its 2.9's defaults."""

from typing import Any, Literal

from flowrl.cli.zoo.entry import Entry
from flowrl.cli.zoo.policies import ON_POLICY
from flowrl.settings import Count, Fraction, NonNegative, Positive, Real, Whole, as_number

_RATES = {"ppo": 3e-4, "a2c": 7e-4, "dqn": 1e-4, "sac": 3e-4, "td3": 1e-3, "tqc": 3e-4}
NAMES = tuple(_RATES)
_LAST_CLIP = 1e-8  # A clip_param must stay above 0.
_WHOLE_EPISODE = 10**9  # In steps.


def translate_algorithm(entry: Entry, name: str, total: int) -> int:
    """`total` is the steps that schedules span. Gives the steps of one env between updates."""
    rate = _scheduled(entry, "learning_rate", _RATES[name], total, NonNegative, 0.0)
    entry.put("lr_schedule" if isinstance(rate, list) else "lr", rate)
    entry.put("gamma", entry.get("gamma", 0.99, Fraction))
    entry.copy("stats_window_size", 100, Count)
    if (seed := entry.get("seed", None, Whole)) is not None:
        entry.put("seed", seed)
    if (device := entry.get("device", "cpu", str)) == "auto":
        entry.prefer("device", "cpu", "it is the CPU; --set device=cuda takes a GPU")
    elif device != "cpu":
        entry.put("device", device)
    entry.prefer("verbose", None, "progress is always shown")
    envs = entry.copy("n_envs", 1, Count)
    if name in ON_POLICY:
        return _on_policy(entry, name, envs, total)
    return _off_policy(entry, name, envs, total)


def _scheduled(entry: Entry, name: str, default: float, total: int, kind: Any, end: float) -> Any:
    """A number; or for `lin_3e-4`, a straight line from there to `end`."""
    given = entry.given.get(name)
    if not (isinstance(given, str) and given.startswith("lin_")):
        return entry.get(name, default, kind)
    entry.given[name] = given.removeprefix("lin_")
    return [[0, entry.get(name, default, kind)], [total, end]]


def _on_policy(entry: Entry, name: str, envs: int, total: int) -> int:
    is_ppo = name == "ppo"
    steps: int = entry.get("n_steps", 2048 if is_ppo else 5, Count)
    entry.put_for("n_steps", steps * envs)
    entry.copy("gae_lambda", 0.95 if is_ppo else 1.0, Fraction)
    entry.copy("ent_coef", 0.0, Real)
    entry.copy("max_grad_norm", 0.5, Positive)
    entry.put("clip_separately", False)
    weight = entry.get("vf_coef", 0.5, NonNegative)
    entry.put_for("vf_coef", weight if is_ppo else 2 * weight)  # Our A2C halves the squared error.
    always = "PPO always standardizes advantages" if is_ppo else "A2C never standardizes advantages"
    entry.require("normalize_advantage", is_ppo, always)
    if not is_ppo:
        return steps
    if entry.copy("batch_size", 64, Count) < steps * envs:
        entry.notes.append("Advantages are standardized over the batch, not over each minibatch.")
    entry.copy("n_epochs", 10, Count)
    entry.put_for("clip_range", _scheduled(entry, "clip_range", 0.2, total, Positive, _LAST_CLIP))
    if entry.copy("clip_range_vf", None, Positive):
        entry.notes.append("clip_range_vf takes the larger of the clipped and unclipped errors.")
    if limit := entry.get("target_kl", None, Positive):
        entry.put_for("target_kl", 1.5 * limit)
    return steps


def _off_policy(entry: Entry, name: str, envs: int, total: int) -> int:
    entry.put("min_time_s_per_reporting", 0)  # Or it would overrun n_timesteps by a second's steps.
    rows = entry.copy("batch_size", 32 if name == "dqn" else 256, Count)
    steps, updates = _pace(entry, 4 if name == "dqn" else 1, envs, rows)
    if entry.copy("n_steps", 1, Count) > 1:
        entry.notes.append("An n-step return is cut short where a rollout fragment ends.")
    warm_up = _buffer(entry)
    if name == "dqn":
        _dqn(entry, steps, envs, total, warm_up)
        return steps
    entry.put("tau", entry.get("tau", 0.005, Fraction))
    if name == "tqc":
        entry.put("n_critics", entry.get("policy_kwargs.n_critics", 2, Count))
        entry.put("n_quantiles", entry.get("policy_kwargs.n_quantiles", 25, Count))
        dropped = "top_quantiles_to_drop_per_net"
        entry.put(dropped, entry.get(dropped, 2, Whole))
    else:
        entry.require("policy_kwargs.n_critics", 2, "SAC and TD3 always have two critics")
    entry.put("random_timesteps", warm_up)
    if name == "td3":
        _td3(entry)
    else:
        _sac(entry, updates, rows)
    return steps


def _pace(entry: Entry, default: int, envs: int, rows: int) -> tuple[int, int]:
    """The steps of each env in a round, and the updates that follow them."""
    unit = "step"
    if isinstance(entry.given.get("train_freq"), list):
        kind = tuple[Count, Literal["step", "episode"]]
        steps, unit = entry.get("train_freq", (default, unit), kind)
    else:
        steps = entry.get("train_freq", default, Count)
    updates = -1 if entry.get("gradient_steps", 1) == -1 else entry.get("gradient_steps", 1, Count)
    entry.put_for("train_freq", steps)
    if unit == "step":
        updates = steps * envs if updates == -1 else updates
        entry.put_for("gradient_steps", updates * rows / (steps * envs))
        return steps, updates
    if (steps, updates, envs) != (1, -1, 1):
        entry.refuse(
            "train_freq", "only [1, episode] is matched, on one env, with gradient_steps -1"
        )
    entry.put("batch_mode", "complete_episodes")
    entry.put_for("gradient_steps", rows)
    return _WHOLE_EPISODE, _WHOLE_EPISODE


def _buffer(entry: Entry) -> int:
    """Gives the steps before learning starts."""
    capacity = entry.get("buffer_size", 1_000_000, Count)
    warm_up: int = entry.get("learning_starts", 100, Whole)
    if warm_up > capacity:
        entry.notes.append("Learning starts once the buffer is full, before learning_starts.")
    entry.prefer("optimize_memory_usage", False, "the buffer keeps its own layout")
    timeouts = "replay_buffer_kwargs.handle_timeout_termination"
    entry.require(timeouts, True, "a truncated episode is always bootstrapped")
    copies = 1
    if entry.get("replay_buffer_class", None) == "HerReplayBuffer":
        strategies = Literal["future", "final", "episode"]
        entry.copy("replay_buffer_kwargs.goal_selection_strategy", "future", strategies)
        copies += entry.copy("replay_buffer_kwargs.n_sampled_goal", 4, Count)
        entry.require("replay_buffer_kwargs.copy_info_dict", False, "name its keys in info_columns")
        entry.notes.append(
            "Hindsight goals are drawn once, and stored as copies of each step. So the buffer's "
            f"capacity and learning_starts, which count rows, are {copies} times the file's."
        )
    else:
        entry.require("replay_buffer_class", None, "only HerReplayBuffer is matched")
    entry.put_for("buffer_size", capacity * copies)
    entry.put_for("learning_starts", min(warm_up, capacity) * copies)
    entry.put("replay_buffer_config.prioritized_replay", False)
    return warm_up


def _dqn(entry: Entry, steps: int, envs: int, total: int, warm_up: int) -> None:
    entry.put("double_q", False)
    entry.put("dueling", False)
    entry.copy("max_grad_norm", 10.0, Positive)
    interval = max(entry.get("target_update_interval", 10_000, Count) // envs, 1)
    entry.put_for("target_update_interval", interval * envs)
    entry.put("tau", tau := entry.get("tau", 1.0, Fraction))
    if interval % steps and (interval > steps or tau < 1):
        entry.notes.append("The target network moves only in a round of updates, and once in it.")
    entry.copy("exploration_initial_eps", 1.0, Fraction)
    entry.copy("exploration_final_eps", 0.05, Fraction)
    share = entry.get("exploration_fraction", 0.1, NonNegative)
    entry.put_for("exploration_fraction", round(share * total))
    if warm_up:
        entry.notes.append("Before learning_starts, actions are epsilon-greedy and not all random.")


def _td3(entry: Entry) -> None:
    entry.put("policy_delay", entry.get("policy_delay", 2, Count))
    entry.copy("target_policy_noise", 0.2, NonNegative)
    entry.put("target_noise_clip", entry.get("target_noise_clip", 0.5, NonNegative))
    if "noise_type" not in entry.given:
        entry.put_for("noise_std", 0.0)
        entry.prefer("noise_std", None, "it has no effect without noise_type")
        return
    entry.require("noise_type", "normal", "only normal noise is here")
    entry.copy("noise_std", 0.0, NonNegative)
    if "noise_std" not in entry.given:
        entry.refuse("noise_type", "it needs a noise_std")


def _sac(entry: Entry, updates: int, rows: int) -> None:
    """Also TQC."""
    alpha = entry.get("ent_coef", "auto")
    if isinstance(alpha, str) and alpha.partition("_")[0] == "auto":
        entry.given["ent_coef"] = as_number(alpha.partition("_")[2] or 1.0)
        entry.put("initial_alpha", entry.get("ent_coef", 1.0, Positive))
        if entry.get("target_entropy", "auto") != "auto":
            entry.put("target_entropy", entry.get("target_entropy", "auto", Real))
    else:
        entry.copy("ent_coef", None, NonNegative)
        entry.unused("with a fixed ent_coef", "target_entropy")
    # Stable-Baselines3 counts the updates of each round from 0, so every round has one at least.
    interval = min(entry.get("target_update_interval", 1, Count), updates)
    entry.put_for("target_update_interval", interval * rows if interval > 1 else 0)
    if updates % interval:
        entry.notes.append("target_update_interval's count goes on from one round to the next.")
    if entry.given.get("use_sde") is not True:
        entry.unused("without use_sde", "use_sde_at_warmup")
    elif entry.get("use_sde_at_warmup", False, bool):
        entry.put("random_timesteps", 0)
