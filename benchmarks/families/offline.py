"""BC, MARWIL, IQL and CQL on datasets that are recorded here, and d3rlpy on the same files.

The datasets are Minari's, in runs/datasets. d3rlpy's rows are left out without that package.
"""

import functools
import importlib.util
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from families.rows import CACHE, Claim, cached

import flowrl as fl
from flowrl.training.presets import default_stop

DATASETS = CACHE.parent / "datasets"
CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
EVALUATION = {"num_episodes": 50, "num_envs_per_worker": 50, "seed": 1000}
TEACHERS = {
    CARTPOLE: (fl.PPO, fl.preset("ppo", CARTPOLE)),
    PENDULUM: (fl.SAC, {"lr": 1e-3, "model": {"fcnet_hiddens": [64, 64]}}),
}
# For each dataset, the episodes that the teacher plays after so many steps of its training.
STAGES = {
    CARTPOLE: {"expert": {60_000: 20}, "mostly-random": {0: 950, 60_000: 5}},
    PENDULUM: {"expert": {15_000: 100}, "mixed": {0: 50, 2000: 50, 4000: 25, 15_000: 25}},
}


def dataset(env: str, name: str) -> str:
    os.environ["MINARI_DATASETS_PATH"] = str(DATASETS)
    if not _teacher(env).exists():  # It is saved last.
        shutil.rmtree((DATASETS / _id(env, name)).parent, ignore_errors=True)
        record_datasets(env)
    return f"minari:{_id(env, name)}"


def _id(env: str, name: str) -> str:
    return f"{env.partition('-')[0].lower()}/{name}-v0"


def _teacher(env: str) -> Path:
    return DATASETS.parent / "teachers" / env


def record_datasets(env: str) -> None:
    """Only the expert plays greedily."""
    algorithm, settings = TEACHERS[env]
    settings = settings | {"min_time_s_per_reporting": 0, "store_buffer_in_checkpoints": True}
    with algorithm(env, seed=0, **settings) as teacher:
        for steps in sorted({steps for stages in STAGES[env].values() for steps in stages}):
            if steps:
                teacher.run({"timesteps_total": steps}, progress=False)
            for name, stages in STAGES[env].items():
                if steps in stages:
                    options = {"explore": name != "expert", "seed": steps}
                    fl.record(teacher, f"minari:{_id(env, name)}", stages[steps], **options)
        teacher.save(_teacher(env))


def expert(env: str, seed: int) -> float:
    dataset(env, "expert")
    with fl.load(_teacher(env)) as teacher:
        return teacher.evaluate(**EVALUATION)["episode_reward_mean"]


def mean_return(env: str, name: str, seed: int) -> float:
    import minari

    episodes = minari.load_dataset(dataset(env, name).removeprefix("minari:"))
    return float(np.mean([episode.rewards.sum() for episode in episodes]))


@cached
def offline(
    name: str, env: str, data: str, settings: dict[str, Any], rows: int, seed: int
) -> float:
    with getattr(fl, name)(env, input=dataset(env, data), seed=seed, **settings) as algorithm:
        algorithm.run({"timesteps_total": rows}, progress=False)
        return algorithm.evaluate(**EVALUATION)["episode_reward_mean"]


def d3rlpy_algorithm(name: str, is_discrete: bool, settings: dict[str, Any], scaler: Any) -> Any:
    """With flowrl's `settings`, and the weight of CQL's penalty fixed as flowrl's is."""
    import d3rlpy

    ours = getattr(fl, name).Config(**settings)
    network = d3rlpy.models.VectorEncoderFactory(list(ours.model.fcnet_hiddens))
    common = {"batch_size": ours.train_batch_size, "gamma": ours.gamma}
    if is_discrete:
        return d3rlpy.algos.DiscreteCQLConfig(
            encoder_factory=network,
            learning_rate=ours.lr,
            alpha=ours.min_q_weight,
            target_update_interval=round(1 / ours.tau),
            **common,
        ).create()
    common |= {
        "actor_encoder_factory": network,
        "critic_encoder_factory": network,
        "actor_learning_rate": ours.lr,
        "critic_learning_rate": ours.lr,
        "tau": ours.tau,
        "action_scaler": scaler,
    }
    if name == "IQL":
        return d3rlpy.algos.IQLConfig(value_encoder_factory=network, **common).create()
    # Its squared error lacks the paper's ½, so twice the weight strikes the same balance.
    penalty = {"conservative_weight": 2 * ours.min_q_weight, "alpha_learning_rate": 0.0}
    return d3rlpy.algos.CQLConfig(temp_learning_rate=ours.lr, **penalty, **common).create()


@cached
def with_d3rlpy(
    name: str, env: str, data: str, settings: dict[str, Any], rows: int, seed: int
) -> float:
    import d3rlpy
    import minari
    import structlog

    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    # Its own get_minari keeps each episode's last observation, and so shifts all later rows.
    episodes = list(minari.load_dataset(dataset(env, data).removeprefix("minari:")))
    parts = [
        (e.observations[:-1], e.actions, e.rewards, e.terminations, e.truncations & ~e.terminations)
        for e in episodes
    ]
    buffer = d3rlpy.dataset.MDPDataset(*map(np.concatenate, zip(*parts, strict=True)))
    torque = d3rlpy.preprocessing.MinMaxActionScaler(np.array([-2.0]), np.array([2.0]))
    algorithm = d3rlpy_algorithm(name, env == CARTPOLE, settings, torque)
    algorithm.build_with_dataset(buffer)
    for _ in range(rows // algorithm.batch_size):
        algorithm.update(buffer.sample_transition_batch(algorithm.batch_size))
    policy = fl.scripted_policy(lambda obs: algorithm.predict(obs[None])[0])
    with fl.WorkerSet(env, policy) as player, tempfile.TemporaryDirectory() as unwanted:
        return fl.record(player, unwanted, **EVALUATION)["episode_reward_mean"]


def _rows(name: str, env: str) -> int:
    return int(default_stop(name, env)["timesteps_total"])


def _figure(name: str, env: str) -> str:
    return f"greedy return after {_rows(name, env) // 256:,} updates"


def claims(env: str, data: str, *names: str) -> list[Claim]:
    task = f"{env}, {data}"
    if data == "expert":
        found = [
            Claim(task, "the expert", "greedy return", functools.partial(expert, env), "", [0])
        ]
    else:
        measure = functools.partial(mean_return, env, data)
        found = [Claim(task, "the dataset", "mean return of its episodes", measure, "", [0])]
    for label in names:
        name = label.removeprefix("d3rlpy's ")
        if name != label and not importlib.util.find_spec("d3rlpy"):
            continue
        settings = fl.preset(name, env)
        if name != label and settings.pop("lr_schedule", None):
            settings["lr"] = 1e-3
        arguments = name, env, data, settings, _rows(name, env)
        measure = functools.partial(offline if name == label else with_d3rlpy, *arguments)
        found.append(Claim(task, label, _figure(name, env), measure))
    return found


CLAIMS = [
    *claims(CARTPOLE, "expert", "BC"),
    *claims(PENDULUM, "expert", "BC"),
    *claims(CARTPOLE, "mostly-random", "BC", "MARWIL", "CQL", "d3rlpy's CQL"),
    *claims(PENDULUM, "mixed", "BC", "IQL", "d3rlpy's IQL", "CQL", "d3rlpy's CQL"),
]
