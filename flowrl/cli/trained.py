"""`flowrl evaluate`, `flowrl record` and `flowrl export`."""

import contextlib
import statistics
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from flowrl.cli import choices
from flowrl.cli.failures import setting_up, writing
from flowrl.cli.user_code import explaining_missing_code, with_code
from flowrl.data.batch import DEFAULT_POLICY_ID
from flowrl.errors import ConfigError, FlowWarning
from flowrl.policies.export import export_onnx
from flowrl.reporting.video import film_for
from flowrl.training import recording
from flowrl.training.algorithm import Algorithm
from flowrl.training.best import best_checkpoint
from flowrl.training.filming import record_video
from flowrl.training.loading import load_policy
from flowrl.training.run_folder import RunFolder, holds_many_runs

# Playing needs none of the machines that trained.
_ALONE = {"num_workers": 0, "backend": "inline", "num_learners": 1, "device": "cpu"}
_SUMMARIZED = ("episode_reward_min", "episode_reward_max", "episode_len_mean", "success_rate")


def evaluate(arguments: Namespace) -> None:
    if film := arguments.record:
        film_for(film)  # A wrong name or a missing extra shows ahead of the load.
    algorithm, overrides = _load_to_play(arguments)
    with algorithm, writing(film) if film else contextlib.nullcontext():
        if film:
            overrides |= {"num_episodes": arguments.episodes, "num_filmed": 1}
            result = record_video(algorithm, film, **overrides)
        else:
            result = algorithm.evaluate(arguments.episodes, **overrides)
        print(_summary(result, algorithm.iteration))


def record(arguments: Namespace) -> None:
    algorithm, overrides = _load_to_play(arguments)
    overrides["policy_id"] = arguments.policy or DEFAULT_POLICY_ID
    with algorithm, writing(arguments.output):
        result = recording.record(algorithm, arguments.output, arguments.episodes, **overrides)
        print(_summary(result, algorithm.iteration))


def export(arguments: Namespace) -> None:
    settings = choices.overrides_of(arguments)
    policy_id = arguments.policy or DEFAULT_POLICY_ID
    with setting_up(arguments.directory), explaining_missing_code():
        player = load_policy(_checkpoint(arguments), policy_id, **with_code(settings))
    with writing(arguments.file):
        export_onnx(player.policy, arguments.file, agent_id=arguments.agent)


def _load_to_play(arguments: Namespace) -> tuple[Algorithm, dict[str, Any]]:
    """The algorithm, and the overrides to evaluate it with."""
    checkpoint = _checkpoint(arguments)
    settings = _ALONE | choices.loading_overrides(
        Namespace(**vars(arguments) | {"directory": checkpoint})
    )
    overrides: dict[str, Any] = {"explore": True} if arguments.explore else {}
    if arguments.max_episode_steps is not None:
        overrides["max_episode_steps"] = arguments.max_episode_steps
    if "seed" in settings:
        overrides["seed"] = settings.pop("seed")
    # The warnings of a load are about going on with training.
    quietly = warnings.catch_warnings(action="ignore", category=FlowWarning)
    with setting_up(arguments.directory), explaining_missing_code(), quietly:
        settings = {"callbacks": None} | with_code(settings)  # Playing needs none of the stored.
        return Algorithm.load(checkpoint, **settings), overrides


def _checkpoint(arguments: Namespace) -> Path:
    if not arguments.best:
        return arguments.directory
    folder = arguments.directory
    if not (RunFolder(folder).exists() or holds_many_runs(folder)):
        raise ConfigError(f"--best chooses within a run folder, and {folder} is not one.")
    print(f"The best is {(best := best_checkpoint(folder))}")
    return best


def _summary(result: dict[str, Any], iteration: int) -> str:
    figures = {
        "episodes": result["episodes_total"],
        "episode_reward_mean": result["episode_reward_mean"],
        "episode_reward_std": statistics.pstdev(result["episode_rewards"]),
        **{key: result[key] for key in _SUMMARIZED if key in result},
        **{f"policy_reward_mean/{name}": v for name, v in result["policy_reward_mean"].items()},
        **{f"custom_metrics/{name}": v for name, v in result["custom_metrics"].items()},
    }
    width = max(map(len, figures))
    lines = (f"{name:<{width}}  {value:.6g}" for name, value in figures.items())
    return "\n".join([f"The checkpoint of iteration {iteration}:", *lines])
