"""PQN, TQC, hindsight replay, gSDE and RND. PointMaze needs the extras that hindsight.py names."""

import runpy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from families.rows import Claim, cached

import flowrl as fl
from flowrl.training.presets import default_stop

BITS, CAR = "flowrl/BitFlip-v0", "MountainCarContinuous-v0"
MAZE_STEPS = 6000
MAZE = {"gamma": 0.95, "tau": 0.02}


@cached
def trained(name: str, env: str, settings: dict[str, Any], steps: int, seed: int) -> Any:
    with getattr(fl, name)(env, seed=seed, **settings) as algorithm:
        result = algorithm.run({"timesteps_total": steps}, progress=False)
        greedy = algorithm.evaluate(500, num_envs_per_worker=100)
    return {"training": result["episode_reward_mean"], "greedy": greedy["episode_rewards"]}


def with_preset(name: str, env: str, seed: int, **changes: Any) -> Any:
    steps = int(default_stop(name, env)["timesteps_total"])
    return trained(name, env, fl.preset(name, env) | changes, steps, seed)


def training(name: str, env: str, seed: int) -> float:
    return with_preset(name, env, seed)["training"]


def greedy(name: str, env: str, seed: int, **changes: Any) -> float:
    return float(np.mean(with_preset(name, env, seed, **changes)["greedy"]))


def bits_solved(seed: int, **changes: Any) -> float:
    return float(np.mean(np.array(with_preset("DQN", BITS, seed, **changes)["greedy"]) > -15))


@cached
def maze_reached(library: str, steps: int, seed: int) -> float:
    """The share of 50 greedy episodes that reach their goal."""
    import gymnasium
    import hindsight

    if library == "flowrl":
        with hindsight.ours("SAC", seed, lr=1e-3, **MAZE) as sac:
            sac.run({"timesteps_total": steps}, progress=False)
        act = sac.compute_action
    else:
        peer = hindsight.theirs("SAC", seed, learning_rate=1e-3, **MAZE).learn(steps)

        def act(obs: Any) -> Any:
            return peer.predict(obs, deterministic=True)[0]

    env, reached = gymnasium.make(hindsight.ENV), 0
    for episode in range(50):
        obs, reward, truncated = env.reset(seed=episode)[0], 0.0, False
        while not (reward or truncated):
            obs, reward, _, truncated, _ = env.step(act(obs))
        reached += bool(reward)
    return reached / 50


@cached
def goals_reached(curious: bool, seed: int) -> float:
    """Training episodes that reach MountainCar's goal."""
    recipe = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "rnd.py"))
    plain = partial(fl.PPO, "MountainCar-v0", reward_scaling=True, **recipe["SETTINGS"])
    with (recipe["build"] if curious else plain)(seed=seed) as ppo:
        reached = 0
        for _ in range(200_000 // ppo.config.train_batch_size):
            count = ppo.train()["episodes_this_iter"]
            reached += sum(e.length < 200 for e in ppo.workers.recent_episodes()[::-1][:count])
    return reached


SOLVED, REACHED = "share solved at 20k steps", f"share reached at {MAZE_STEPS // 1000}k steps"
GOALS = "episodes that reach the goal in 200k steps"
CLAIMS = [
    *(
        Claim(env, "PQN", "training return at 500k steps", partial(training, "PQN", env), published)
        for env, published in [
            ("CartPole-v1", "CleanRL: 495 ± 7"),
            ("Acrobot-v1", "CleanRL: −96 ± 6"),
        ]
    ),
    Claim(
        *("Pendulum-v1", "TQC", "greedy return at 20k steps"),
        *(partial(greedy, "TQC", "Pendulum-v1"), "Zoo: −151"),
    ),
    Claim(BITS, "DQN, hindsight", SOLVED, bits_solved),
    Claim(BITS, "DQN, without", SOLVED, partial(bits_solved, hindsight=None)),
    *(
        Claim("PointMaze_Open-v3", f"SAC, hindsight, in {library}", REACHED, measure)
        for library in ("flowrl", "Stable-Baselines3")
        for measure in [partial(maze_reached, library, MAZE_STEPS)]
    ),
    Claim(CAR, "SAC, gSDE", "greedy return at 50k steps", partial(greedy, "SAC", CAR), "Zoo: 94.7"),
    Claim("MountainCar-v0", "PPO, RND", GOALS, partial(goals_reached, True)),
    Claim("MountainCar-v0", "PPO, without", GOALS, partial(goals_reached, False)),
]
