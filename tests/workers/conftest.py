import os
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

import flowrl as fl

TINY = {"model": {"fcnet_hiddens": [8]}, "compile": False}


class Counter(gym.Env):
    """Observes `[env, episode, step]`, always in the same array, and earns its action.

    `env` is 10 × worker + slot. Episodes take `lengths[slot]` steps, and odd ones are truncated.
    """

    observation_space = gym.spaces.Box(0, 1e6, (3,))
    action_space = gym.spaces.Discrete(3, start=-1)
    difficulty = 0

    def __init__(self, config):
        slot, lengths = config.vector_index, config.get("lengths", [3, 4, 5])
        self.length = lengths[slot % len(lengths)]
        self.obs = np.float32([10 * config.worker_index + slot, -1, 0])
        self.seeds, self.is_closed = [], False

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.obs[1:] = self.obs[1] + 1, 0
        return self.obs, {}

    def step(self, action):
        assert action in self.action_space
        self.obs[2] += 1
        over, odd = self.obs[2] == self.length, self.obs[1] % 2 == 1
        return self.obs, int(action), over and not odd, over and odd, {"step": int(self.obs[2])}

    def close(self):
        self.is_closed = True


class Fragile(Counter):
    """Fails as a file in `folder`, named after its worker, tells it to: once, or "always"."""

    def __init__(self, config):
        super().__init__(config)
        self.order = config["folder"] / str(config.worker_index)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        fault = self.order.read_text() if self.order.exists() else ""
        if fault and "always" not in fault:
            self.order.unlink()
        if "exit" in fault:
            os._exit(17)
        if "raise" in fault:
            raise ZeroDivisionError("the simulator broke")
        if "hang" in fault:
            time.sleep(600)
        if fault.startswith("obs"):
            obs = np.float32([0, fault.split()[1], 0])
        if fault.startswith("reward"):
            reward = float(fault.split()[1])
        return obs, reward, *rest


class Faults:
    """Settings for a `Fragile` env, and the way to make it fail."""

    def __init__(self, folder):
        self.folder = folder
        self.settings = {"env": Fragile, "env_config": {"folder": folder}}

    def order(self, fault, worker=1):
        (self.folder / "draft").write_text(fault)
        (self.folder / "draft").rename(self.folder / str(worker))


@pytest.fixture
def counter():
    return Counter


@pytest.fixture
def faults(tmp_path):
    return Faults(tmp_path)


@pytest.fixture
def tiny():
    """Settings that keep a policy small and quick to build."""
    return TINY


@pytest.fixture
def make_workers(cleanup):
    """A seeded `WorkerSet` of tiny policies, which is stopped after the test."""

    def make(env=Counter, policy=fl.PPOPolicy, *, policy_config=(), **settings):
        settings = {"seed": 0, "rollout_fragment_length": 10} | settings
        workers = fl.WorkerSet(env, policy, policy_config=TINY | dict(policy_config), **settings)
        return cleanup.enter_context(workers)

    return make


@pytest.fixture
def new_children():
    """The processes below this one that began during the test, and are still running."""

    def running():
        return {child for child in psutil.Process().children() if child.status() != "zombie"}

    before = running()
    return lambda: running() - before


@pytest.fixture
def assert_gone():
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def assert_gone(pids, seconds=5):
        end = time.monotonic() + seconds
        while left := list(filter(is_running, pids)):
            assert time.monotonic() < end, f"{left} are still running"
            time.sleep(0.01)

    return assert_gone
