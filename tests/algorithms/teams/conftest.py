"""Envs of several agents, and QMIX and MAPPO small enough to train in milliseconds."""

import copy

import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl
from flowrl.settings import overlay

SMALL = {
    "seed": 0,
    "backend": "inline",
    "compile": False,
    "model": {"fcnet_hiddens": [8]},
    "train_batch_size": 16,
    "rollout_fragment_length": 8,
    "min_time_s_per_reporting": 0,
    "min_sample_timesteps_per_reporting": 0,
    "num_sgd_iter": 2,
    "replay_buffer_config": {"capacity": 1000, "learning_starts": 16},
}


class Crew:
    """Three agents who come and go at random, and are paid when away too. It refuses illegal
    actions, and `log` has each step as it happened.
    """

    possible_agents = ("a", "b", "c")

    def __init__(self, masks=False, actions=None, seen=None):
        self.actions = actions or spaces.Discrete(3, start=0 if masks else 1)
        self.seen, self.masks = seen or spaces.Box(-1, 1, (2,)), masks
        self.agents, self.now, self.rng, self.log = [], {}, np.random.default_rng(0), []

    def observation_space(self, agent):
        with_mask = spaces.Dict(action_mask=spaces.MultiBinary(3), x=self.seen)
        return with_mask if self.masks else self.seen

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.have_played = ["a", "b"], set()
        self.now = {agent: self.draw() for agent in self.agents}
        return self.now, {}

    def step(self, actions):
        assert sorted(actions) == self.agents
        for agent, action in actions.items():
            assert self.actions.contains(action)
            assert not self.masks or self.now[agent]["action_mask"][action]
        rng, before = self.rng, self.now
        self.have_played |= set(actions)
        is_time_up = rng.random() < 0.1
        terminated = {agent: rng.random() < 0.15 for agent in actions}
        truncated = {agent: is_time_up and not terminated[agent] for agent in actions}
        stay = [agent for agent in actions if not (terminated[agent] or is_time_up)]
        join = [a for a in self.possible_agents if stay and a not in actions and rng.random() < 0.3]
        self.agents = sorted(stay + join)
        self.now = {agent: self.draw() for agent in [*actions, *join]}
        rewards = {agent: float(rng.integers(4)) for agent in sorted(self.have_played)}
        valued = self.agents or [agent for agent in actions if truncated[agent]]
        step = {"obs": before, "actions": actions, "new_obs": self.now, "valued": valued}
        self.log.append(step | {"paid": sum(rewards.values()), "is_last": not self.agents})
        return self.now, rewards, terminated, truncated, {}

    def draw(self):
        x = self.rng.uniform(self.seen.low, self.seen.high).astype(self.seen.dtype)
        mask = self.rng.permutation([1, 0, self.rng.integers(2)]).astype(np.int8)
        return {"action_mask": mask, "x": x} if self.masks else x

    def get_state(self):
        return copy.deepcopy(
            [self.agents, self.have_played, self.now, self.rng.bit_generator.state]
        )

    def set_state(self, snapshot):
        self.agents, self.have_played, self.now, self.rng.bit_generator.state = snapshot

    def close(self):
        pass


class CrewWithState(Crew):
    def state(self):
        """Who is there, and a number that no agent sees."""
        secret = self.rng.bit_generator.state["state"]["state"] % 100 / 100
        return np.array([*(agent in self.agents for agent in self.possible_agents), secret])


@pytest.fixture(params=["QMIX", "MAPPO"])
def name(request):
    return request.param


@pytest.fixture(scope="session")
def crew():
    """Gives a function that makes a `Crew`."""
    return lambda state=True, **options: lambda: (CrewWithState if state else Crew)(**options)


@pytest.fixture
def small(crew, cleanup):
    """Builds an algorithm by its name, by default on a `Crew`, and stops it after the test."""

    def build(name, env=None, **settings):
        algorithm = getattr(fl, name)
        base = {key: SMALL[key] for key in algorithm.config_class.names() if key in SMALL}
        return cleanup.enter_context(algorithm(env or crew(), **overlay(base, settings)))

    return build


@pytest.fixture
def scramble():
    """Gives an algorithm's policy large weights, and its target network others."""

    def scramble(algorithm, scale=0.5):
        policy, rng = algorithm.get_policy(), np.random.default_rng(0)
        for _ in range(2):
            if policy.has_target:
                policy.update_target()
            weights = policy.get_weights()
            policy.set_weights({k: rng.normal(0, scale, w.shape) for k, w in weights.items()})
        algorithm.workers.sync_weights()
        return policy

    return scramble
