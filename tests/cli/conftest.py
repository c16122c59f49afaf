import json
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from flowrl.cli.main import main

OWN_CODE = '''
import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    """Pays `wage` for each of `length` steps, and breaks after `lifetime` of them."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=4, wage=1.0, lifetime=None):
        self.length, self.wage, self.lifetime, self.age = length, wage, lifetime, 0

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position, self.age = self.position + 1, self.age + 1
        if self.age == self.lifetime:
            raise RuntimeError("worn out")
        return np.float32([self.position]), self.wage, self.position == self.length, False, {}


def encoder(space):
    import torch

    return torch.nn.Linear(space.shape[0], 3)
'''


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current directory, which holds the module `own`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own.py").write_text(OWN_CODE)
    yield tmp_path
    sys.modules.pop("own", None)


@pytest.fixture
def flowrl(capsys):
    """Run a command line in this process, and require its exit status."""

    def run(line, status=0):
        outcome = Outcome(main(shlex.split(line)), *capsys.readouterr())
        assert outcome.status == status, outcome.out + outcome.err
        return outcome

    return run


@pytest.fixture
def tiny():
    """Flags that make a PPO iteration 32 steps and one update."""
    return (
        "--no-preset --set train_batch_size=32 num_sgd_iter=1 model.fcnet_hiddens=[8] compile=false"
    )


@pytest.fixture
def results():
    return lambda run: list(map(json.loads, Path(run, "progress.jsonl").read_text().splitlines()))


@pytest.fixture
def options():
    return lambda run: json.loads(Path(run, "run.json").read_text())
