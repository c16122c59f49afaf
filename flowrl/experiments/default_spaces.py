"""What `tune` searches when it is given no space."""

from collections.abc import Mapping
from typing import Any

from flowrl.experiments.space import problem_with, with_values
from flowrl.reporting.keys import ABSENT, look_up
from flowrl.training.algorithm import Algorithm
from flowrl.training.registry import key_of

_MIN_BATCHES = 16  # In a trial's budget.


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


_ANY = {"lr": _log(5e-5, 5e-3)}
_GAMMA = {"gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]}
_WIDTH = {"model.fcnet_hiddens": [[64, 64], [128, 128]]}
_ACTOR_CRITIC = {
    **_ANY,
    **_GAMMA,
    **_WIDTH,
    "lambda_": [0.8, 0.9, 0.95, 0.98, 1.0],
    "entropy_coeff": _log(1e-5, 5e-2),
    "observation_filter": ["NoFilter", "MeanStdFilter"],
}
_PPO = {
    **_ACTOR_CRITIC,
    "clip_param": [0.1, 0.2, 0.3],
    "train_batch_size": [512, 1024, 2048, 4096],
    "sgd_minibatch_size": [128, 256, 512],
    "num_sgd_iter": [4, 10],
    "reward_scaling": [False, True],
}
_Q = {
    **_ANY,
    **_GAMMA,
    **_WIDTH,
    "model.fcnet_activation": ["relu", "tanh"],
    "exploration_config.final_epsilon": [0.01, 0.05, 0.1],
}
_REPLAY = {**_Q, "train_batch_size": [32, 64, 128, 256]}
_N_STEP = {"n_step": [1, 3, 5]}
_TWIN_CRITICS = {
    **_GAMMA,
    **_N_STEP,
    "lr": _log(1e-4, 3e-3),
    "tau": _log(0.002, 0.05),
    "train_batch_size": [128, 256],
    "model.fcnet_hiddens": [[64, 64], [256, 256]],
}
_OFFLINE = {
    "lr": _log(1e-4, 3e-3),
    "model.fcnet_hiddens": [[64, 64], [256, 256]],
    "observation_filter": ["NoFilter", "MeanStdFilter"],
}
SPACES: dict[str, dict[str, Any]] = {
    "ppo": _PPO,
    "mappo": _PPO,
    "a2c": {**_ACTOR_CRITIC, "train_batch_size": [64, 128, 256, 512]},
    "a3c": {**_ACTOR_CRITIC, "rollout_fragment_length": [10, 20, 50, 100]},
    "impala": _ACTOR_CRITIC,
    "appo": {**_ACTOR_CRITIC, "clip_param": [0.2, 0.3, 0.4]},
    "simpleq": {**_REPLAY, "target_network_update_freq": [500, 2000, 8000, 32_000]},
    "dqn": {**_REPLAY, **_N_STEP, "target_network_update_freq": [100, 500, 2000]},
    "apex": {
        **_ANY,
        **_GAMMA,
        **_WIDTH,
        **_N_STEP,
        "target_network_update_freq": [8000, 25_000, 100_000],
    },
    "pqn": {**_Q, "lambda_": [0.3, 0.65, 0.9], "num_sgd_iter": [2, 4, 8]},
    "qmix": {**_REPLAY, **_N_STEP, "target_network_update_freq": [100, 200, 1000]},
    "sac": _TWIN_CRITICS,
    "td3": {**_TWIN_CRITICS, "exploration_noise": [0.05, 0.1, 0.2, 0.4]},
    "tqc": {**_TWIN_CRITICS, "top_quantiles_to_drop_per_net": [0, 2, 5]},
    "alphazero": {
        **_ANY,
        **_WIDTH,
        "mcts_config.puct_coefficient": _log(0.5, 4.0),
        "mcts_config.dirichlet_noise": _log(0.03, 1.0),
        "num_sgd_iter": [1, 4, 10],
    },
    "bc": _OFFLINE,
    "marwil": {**_OFFLINE, "beta": _log(0.1, 10.0)},
    "iql": {**_OFFLINE, "expectile": [0.5, 0.7, 0.8, 0.9], "beta": _log(0.5, 10.0)},
    "cql": {**_OFFLINE, "min_q_weight": _log(0.1, 10.0)},
}


def default_space(
    algorithm: type[Algorithm],
    base: Mapping[str, Any],
    fixed: Mapping[str, Any],
    stop: Mapping[str, float],
) -> dict[str, Any]:
    """That of the nearest built-in base class, less the settings that are `fixed`, and the choices
    that do not go with the `base` settings or the budget.
    """
    whole = next((SPACES[key] for key in map(key_of, algorithm.__mro__) if key), _ANY | _GAMMA)
    space: dict[str, Any] = {
        path: entry for path, entry in whole.items() if look_up(fixed, path) is ABSENT
    }
    if fixed.get("lr_schedule"):
        space.pop("lr", None)
    if look_up(base, "model.use_lstm") is True:  # A recurrent Q-learner has one-step returns.
        space.pop("n_step", None)
    if (sizes := space.get("train_batch_size")) and (steps := stop.get("timesteps_total")):
        space["train_batch_size"] = [n for n in sizes if n * _MIN_BATCHES <= steps] or sizes[:1]
    if problem_with(algorithm.Config, base):  # Then every choice would seem to clash.
        return space

    def fits(path: str, value: Any) -> bool:
        return not problem_with(algorithm.Config, with_values(base, {path: value}))

    for path, entry in space.items():
        if isinstance(entry, list):
            space[path] = [value for value in entry if fits(path, value)]
    return {path: entry for path, entry in space.items() if entry}
