"""An experiment file of RLlib's: the defaults that it relies on, and what differs here.

The defaults are those of RLlib 2's old API stack, the last to be run from YAML files.
"""

import contextlib
import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from flowrl.cli.experiment import Experiment, take_sweeps
from flowrl.cli.user_code import with_code
from flowrl.envs.maker import EnvMaker
from flowrl.errors import ConfigError, FlowWarning, collecting_refusals
from flowrl.settings import Settings, as_number
from flowrl.training.rllib_conversions import Translation
from flowrl.training.rllib_names import ARGUMENTS, translation

_SHARED_LAYERS = {"model": {"vf_share_layers": True}, "clip_separately": False}
_A3C = {"lr": 1e-4, "num_workers": 2, **_SHARED_LAYERS}

# Where RLlib's differ from ours, under our names.
DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {
        "num_workers": 2,
        "train_batch_size": 4000,
        "num_sgd_iter": 30,
        "lr": 5e-5,
        "adam_epsilon": 1e-8,
        "grad_clip": None,
        "clip_separately": False,
        "lambda_": 1.0,
        "clip_param": 0.3,
        "kl_coeff": 0.2,
        "vf_loss_coeff": 1.0,
    },
    "a2c": _A3C,
    "a3c": _A3C | {"rollout_fragment_length": 10},
    "impala": _SHARED_LAYERS,
    "appo": _SHARED_LAYERS,
    "apex": {
        "train_batch_size": 512,
        "target_network_update_freq": 500_000,
        "replay_buffer_config": {"learning_starts": 50_000},
    },
    "sac": {
        "critic_lr": 3e-4,
        "random_timesteps": 0,
        "model": {"critic_hiddens": [256, 256]},
        "replay_buffer_config": {"learning_starts": 1500},
    },
    "td3": {
        "critic_lr": 1e-3,
        "train_batch_size": 100,
        "random_timesteps": 10_000,
        "model": {"fcnet_hiddens": [400, 300], "critic_hiddens": [400, 300]},
        "replay_buffer_config": {"learning_starts": 10_000},
    },
}

_ON_POLICY = ("ppo", "a2c", "a3c", "impala", "appo")
# The algorithms, the setting that ends the difference if the file has it, and the difference.
_DIFFERENCES: list[tuple[tuple[str, ...], str, str]] = [
    (("ppo",), "vf_clip_param", "RLlib clips the value loss at vf_clip_param=10; flowrl does not."),
    (_ON_POLICY, "", "A Gaussian's log_std is a parameter, as with RLlib's model.free_log_std."),
    (_ON_POLICY[1:], "", "Losses are means over a batch, where RLlib's may be sums."),
    (("a2c",), "train_batch_size", "train_batch_size is 200, as in RLlib 1; RLlib 2 has 32."),
    (("dqn", "apex"), "hiddens", "RLlib's default hiddens=[256], a further layer, is left out."),
    (("apex",), "num_workers", "num_workers is 2; RLlib has 32."),
    (("apex",), "", "By default there are 2 shards of 200,000 rows in all; RLlib has 4 and 2e6."),
    (("sac", "td3"), "", "lr is the actor's rate, and model its network; RLlib ignores both."),
    (
        ("a2c", "a3c", "impala", "appo", "apex", "sac"),
        "min_time_s_per_reporting",
        "Results come at flowrl's intervals, so a training_iteration has another length.",
    ),
]
_ATARI = (
    "On Atari, losing a life does not end an episode, and the convolutions are flowrl's own "
    "unless model.conv_filters lists them."
)


def rllib_layers(
    experiment: Experiment, config_class: type[Settings]
) -> tuple[list[dict[str, Any]], Translation]:
    """RLlib's defaults and the file's settings, with the file's notes and refusals."""
    name, config = str(experiment.algorithm), copy.deepcopy(experiment.config)
    problems = [*experiment.problems, *take_sweeps(config)]
    if experiment.env is None and experiment.env_sweep:
        problems.append("env has a grid_search. Name one env after the algorithm instead.")
    as_written = Translation(config, set(), experiment.env)
    is_atari = as_written.is_atari()
    if is_atari and as_written.section("env_config").get("frameskip") == 1:
        config["env_config"]["frameskip"] = 4  # RLlib then skips four frames itself.
    _invert_temperature(config)
    found = translation(config, config_class, experiment.env)
    given = config.keys() | found.values.keys()
    found.refusals[:0] = problems
    found.notes += [text for names, key, text in _DIFFERENCES if name in names and key not in given]
    found.notes += [_ATARI] * is_atari
    defaults = copy.deepcopy(DEFAULTS.get(name, {}))
    if found.values.get("evaluation_interval"):
        defaults["evaluation_config"] = {"explore": True}
    _fit_to_buffer(defaults, found)
    if taken := list(_not_in(defaults, found.values)):
        found.notes.append(
            f"RLlib's defaults fill in what the file leaves out: {', '.join(taken)}."
        )
    return [defaults, found.values], found


def _invert_temperature(config: dict[str, Any]) -> None:
    """AlphaZero's is the exponent of the visit counts in RLlib, and its inverse here."""
    search = config.get("mcts_config")
    if isinstance(search, dict) and "temperature" in search:
        with contextlib.suppress(TypeError, ValueError, ZeroDivisionError):  # It is refused later.
            search["temperature"] = 1 / as_number(search["temperature"])


def _fit_to_buffer(defaults: dict[str, Any], found: Translation) -> None:
    """A buffer must be able to hold the rows that learning waits for."""
    capacity = found.section("replay_buffer_config").get("capacity")
    if isinstance(capacity, int) and (replay := defaults.get("replay_buffer_config")):
        replay["learning_starts"] = min(replay["learning_starts"], capacity)


def _not_in(defaults: Mapping[str, Any], given: Any, prefix: str = "") -> Iterator[str]:
    given = given if isinstance(given, Mapping) else {}
    for key, value in defaults.items():
        if isinstance(value, Mapping):
            yield from _not_in(value, given.get(key), f"{prefix}{key}.")
        elif key not in given and not (key == "lr" and given.get("lr_schedule")):
            yield f"{prefix}{key}={value}"


def report(found: Translation, settings: dict[str, Any], algorithm: Any) -> None:
    """Name every difference at once: in an error if the file cannot run, or else in a warning."""
    with warnings.catch_warnings(action="ignore"):  # They come again when the run is built.
        with collecting_refusals(found.refusals):
            values = with_code(settings)
            config_class = algorithm._config_class_for(values.get("policy"))
            config_class.parse({key: values[key] for key in values if key not in ARGUMENTS})
        with collecting_refusals(found.refusals):
            if found.env is not None:
                wrappers, imports = (
                    settings.get(key) or [] for key in ("env_wrappers", "env_imports")
                )
                EnvMaker(found.env, settings.get("env_config"), wrappers, imports)
    if settings.get("device") == "cuda" and not torch.cuda.is_available():
        found.refusals.append("It asks for a GPU, and there is none: --set num_gpus=0.")
    notes = "".join(f"\n  {note}" for note in found.notes)
    if found.refusals:
        refusals = "".join(f"\n  {refusal}" for refusal in found.refusals)
        raise ConfigError(
            f"This file of RLlib's cannot run as it is:{refusals}\n--set KEY=VALUE replaces a "
            "setting of the file, and --set KEY=null leaves one of RLlib's out."
            + (notes and f"\nIt will also differ from RLlib:{notes}")
        )
    if notes:
        warnings.warn(f"This file of RLlib's runs with these differences:{notes}", FlowWarning, 2)
