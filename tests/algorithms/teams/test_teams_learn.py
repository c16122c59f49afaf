"""QMIX, VDN and MAPPO learn, on the small games of the manual's table."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl

slow = pytest.mark.slow


@pytest.fixture
def games(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return importlib.import_module("families.teams")


def greedy_return(algorithm, steps, episodes=1):
    with algorithm:
        algorithm.run({"timesteps_total": steps}, progress=False)
        return algorithm.evaluate(episodes)["episode_reward_mean"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 8),
        ({"mixer": "vdn"}, 7),
        pytest.param({"env_state": "observations"}, 8, marks=slow),
    ],
    ids=["qmix", "vdn", "observations"],
)
def test_only_a_mixer_finds_the_two_step_games_best_return(games, settings, expected):
    qmix = fl.QMIX(games.TwoStep, seed=100, min_time_s_per_reporting=0, **settings)
    assert greedy_return(qmix, 4000) == expected


@slow
def test_mappo_learns_where_luck_drowns_an_independent_critic(games):
    central, own = (games.luck.__wrapped__(name, 10_000, 100) for name in ("MAPPO", "PPO"))
    assert central > own + 0.15


@slow
@pytest.mark.parametrize(("name", "steps"), [("QMIX", 8000), ("MAPPO", 30_000)])
def test_a_recurrent_team_recalls_its_cues_after_one_has_left(games, name, steps):
    class Recall(games.SmallGame):
        """Each is shown a cue, and must answer it two steps later. "early" leaves in between."""

        possible_agents = ("early", "x", "y")

        def observation_space(self, agent):
            return spaces.Discrete(3)

        def action_space(self, agent):
            return spaces.Discrete(2)

        def begin(self):
            self.cues, self.time = self.rng.integers(2, size=3), 0

        def observe(self):
            return dict(zip(self.possible_agents, (1 + self.cues) * (not self.time), strict=True))

        def play(self, actions):
            self.time += 1
            return self.time == 3 and np.array_equal(actions, self.cues[1:]), self.time == 3

        def step(self, actions):
            result = super().step(actions)
            if self.time == 1:
                result[2]["early"], self.agents = True, ["x", "y"]
            return result

    settings = {"model": {"use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 3}, "lr": 2e-3}
    algorithm = getattr(fl, name)(Recall, seed=100, min_time_s_per_reporting=0, **settings)
    assert greedy_return(algorithm, steps, episodes=50) == 1  # With no memory, 0.25.
