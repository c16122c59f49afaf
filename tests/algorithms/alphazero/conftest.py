"""Tiny games whose right answers are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl


class Graph(gymnasium.Env):
    """Starts at node 0. `edges[node][action]` is `(next node, reward)`; one with none is an end."""

    def __init__(self, edges, players=None, num_actions=3, start=0):
        self.edges, self.players = edges, players
        self.action_space = spaces.Discrete(num_actions, start=start)
        self.observation_space = spaces.Dict(
            obs=spaces.Box(0, 1, (10,)), action_mask=spaces.MultiBinary(num_actions)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.set_state(0), {}

    def step(self, action):
        node, reward = self.edges[self.node][action]
        return self.set_state(node), reward, node not in self.edges, False, {}

    def get_state(self):
        return self.node

    def set_state(self, node):
        self.node, space = node, self.action_space
        if self.players:
            self.current_player = self.players.get(node, 0)
        mask = [space.start + index in self.edges.get(node, ()) for index in range(space.n)]
        return {"obs": np.eye(10, dtype=np.float32)[node], "action_mask": np.array(mask, np.int8)}


@pytest.fixture
def graph():
    return Graph


@pytest.fixture
def small():
    """Makes an `AlphaZero` that trains in milliseconds, and stops it after the test."""
    made = []

    def make(env, **settings):
        config = {
            "model": {"fcnet_hiddens": [16]},
            "mcts_config": {"num_simulations": 8},
            "rollout_fragment_length": 10,
            "train_batch_size": 20,
            "num_sgd_iter": 1,
            "compile": False,
            "seed": 0,
        }
        if "learning_starts" not in settings:
            config["simple_optimizer"] = True
        made.append(fl.AlphaZero(env, config, **settings))
        return made[-1]

    yield make
    for algo in made:
        algo.stop()
