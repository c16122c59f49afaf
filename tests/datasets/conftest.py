import numpy as np
import pytest
from gymnasium import spaces

import flowrl as fl

SPACES = {
    "observation_space": spaces.Box(-np.inf, np.inf, (2,)),
    "action_space": spaces.Discrete(3),
}
SMALL = {"model": {"fcnet_hiddens": [4], "fcnet_activation": "relu"}, "seed": 0, "compile": False}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current directory, which holds Minari's datasets too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path


@pytest.fixture
def rows():
    """Rows that terminate at the last. Each has its number, from `start`, as its observation."""

    def rows(count=8, start=0, **changes):
        numbers = np.arange(start, start + count)
        obs = np.float32([numbers, numbers]).T
        columns = {"obs": obs, "new_obs": obs + 1, "actions": numbers % 3}
        columns |= {"rewards": np.ones(count, np.float32), "terminateds": numbers == numbers[-1]}
        return fl.SampleBatch({k: v for k, v in (columns | changes).items() if v is not None})

    return rows


@pytest.fixture
def build(cleanup):
    """A small algorithm; with no `env`, for the spaces of `rows`."""

    def build(name, input="data", **settings):
        sizes = {"train_batch_size": 8, "min_sample_timesteps_per_reporting": 0}
        given = SMALL | sizes | ({} if "env" in settings else SPACES) | settings
        return cleanup.enter_context(getattr(fl, name)(input=input, **given))

    return build


@pytest.fixture
def learner(cleanup):
    def learner(policy=fl.BCPolicy, **config):
        config |= {"model": SMALL["model"]}
        return cleanup.enter_context(fl.Learner(policy, **SPACES, policy_config=config, seed=0))

    return learner
