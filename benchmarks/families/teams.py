"""Cooperating agents: QMIX, VDN and MAPPO. Foraging needs the package lbforaging."""

import functools
import sys
import time
from typing import Any

import numpy as np
from families.rows import Claim, cached
from gymnasium import spaces

import flowrl as fl

FORAGING = "Foraging-2s-8x8-2p-2f-coop-v3"
SPREAD = "mpe2.simple_spread_v4:parallel_env"


class SmallGame:
    """A parallel env whose agents share each reward equally, and end together."""

    possible_agents: list[str]

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.begin()
        return self.observe(), {}

    def step(self, actions: dict[str, int]) -> Any:
        agents = self.agents
        reward, is_over = self.play([actions[agent] for agent in agents])
        self.agents = [] if is_over else agents
        shared = (dict.fromkeys(agents, value) for value in (reward / len(agents), is_over, False))
        return self.observe(), *shared, {}

    def close(self) -> None:
        pass


class TwoStep(SmallGame):
    """The QMIX paper's game. The first agent picks a stage: one pays 7, the other 0, 1 or 8."""

    def __init__(self) -> None:
        self.possible_agents = ["first", "second"]

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(3)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(2)

    def begin(self) -> None:
        self.stage = 0

    def play(self, actions: list[int]) -> tuple[float, bool]:
        if self.stage == 0:
            self.stage = 1 + actions[0]
            return 0, False
        return 7 if self.stage == 1 else [0, 1, 8][sum(actions)], True

    def observe(self) -> dict[str, int]:
        return dict.fromkeys(self.possible_agents, self.stage)

    def state(self) -> np.ndarray:
        return np.eye(3)[self.stage]


class Luck(SmallGame):
    """Each of four agents sees one of five cues, and its own luck. The team is paid the share that
    answer their cue, plus `stakes` times the sum of their lucks. It has no `state()`.
    """

    def __init__(self, stakes: float = 3.0) -> None:
        self.possible_agents, self.stakes = list("abcd"), stakes

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(-1, 1, (6,))

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(5)

    def begin(self) -> None:
        self.cues, self.lucks = self.rng.integers(5, size=4), self.rng.uniform(-1, 1, 4)

    def play(self, actions: list[int]) -> tuple[float, bool]:
        return np.mean(self.cues == actions) + self.stakes * self.lucks.sum(), True

    def observe(self) -> dict[str, np.ndarray]:
        seen = np.column_stack([np.eye(5)[self.cues], self.lucks]).astype(np.float32)
        return dict(zip(self.possible_agents, seen, strict=True))


@cached
def two_step(mixer: str, steps: int, seed: int) -> float:
    with fl.QMIX(TwoStep, mixer=mixer, seed=seed, min_time_s_per_reporting=0) as qmix:
        qmix.run({"timesteps_total": steps}, progress=False)
        return qmix.evaluate(1)["episode_reward_mean"]


def on_policy(algorithm: str, env: Any, settings: dict[str, Any], seed: int) -> fl.Algorithm:
    """MAPPO; or PPO with all of MAPPO's settings but the state, so that only the critic differs."""
    config = fl.MAPPO.Config(**settings, seed=seed).to_dict()
    return fl.MAPPO(env, config) if algorithm == "MAPPO" else fl.PPO(env, config, env_state=False)


@cached
def luck(algorithm: str, steps: int, seed: int) -> float:
    with on_policy(algorithm, Luck, {"num_envs_per_worker": 8}, seed) as trained:
        trained.run({"timesteps_total": steps}, progress=False)
        return trained.evaluate(500, explore=True, env_config={"stakes": 0})["episode_reward_mean"]


@cached
def spread(algorithm: str, settings: dict[str, Any], steps: int, seed: int) -> float:
    with on_policy(algorithm, SPREAD, settings, seed) as trained:
        trained.run({"timesteps_total": steps}, progress=False)
        return trained.evaluate(200)["episode_reward_mean"]


@cached
def foraging(settings: dict[str, Any], steps: int, seed: int) -> dict[str, Any]:
    """It ends early once two checks in a row, of 100 greedy episodes each, round to 1.00. The
    figure is from 1,000 other episodes.
    """
    checks: list[float] = []
    started = time.process_time()
    with fl.QMIX(FORAGING, seed=seed, **settings) as qmix:
        for until in range(100_000, steps + 1, 100_000):
            result = qmix.run({"timesteps_total": until}, progress=False)
            checks.append(qmix.evaluate(100, seed=until)["episode_reward_mean"])
            print(f"{until:,} steps: {checks[-1]:.3f}", file=sys.stderr, flush=True)
            if min(checks[-2:]) >= 0.995:
                break
        return {
            "return": qmix.evaluate(1000)["episode_reward_mean"],
            "steps": result["timesteps_total"],
            "checks": checks,
            "seconds": time.process_time() - started,
        }


CLAIMS = [
    *(
        Claim(
            "Two-step game",
            mixer.upper(),
            "greedy return at 5k steps",
            functools.partial(two_step, mixer, 5000),
            reference,
        )
        for mixer, reference in [("qmix", "8"), ("vdn", "7")]
    ),
    Claim(
        FORAGING,
        "QMIX",
        "greedy return within 2M steps",
        lambda seed: foraging(fl.preset("qmix", FORAGING), 2_000_000, seed)["return"],
        "1.00, replicated as 0.99",
        seeds=(0,),
    ),
    *(
        Claim(
            "simple_spread",
            algorithm,
            "greedy return at 100k steps",
            functools.partial(spread, algorithm, fl.preset("mappo", SPREAD), 100_000),
        )
        for algorithm in ("MAPPO", "Independent PPO")
    ),
    *(
        Claim(
            "Luck",
            algorithm,
            "share of right answers at 20k steps",
            functools.partial(luck, algorithm, 20_000),
            "0.2 at random",
        )
        for algorithm in ("MAPPO", "Independent PPO")
    ),
]
