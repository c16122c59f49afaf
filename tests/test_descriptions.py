"""Settings that one can find, and docstrings for all that is exported."""

import inspect
import json
import math
import pydoc
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pydantic import Field

import flowrl as fl
from flowrl.cli.main import main
from flowrl.descriptions import settings_of
from flowrl.training.registry import ALGORITHMS, algorithm_class

ROOT = Path(__file__).parents[1]
PROMISED = [line.split("(")[0] for line in (ROOT / "tests/public_api.txt").read_text().splitlines()]


class Mine(fl.PPOPolicy):
    """A policy of one's own."""

    class Config(fl.PPOPolicy.Config):
        aux_coeff: fl.Schedule = 0.1
        """The weight
        of the auxiliary loss."""
        heads: fl.configs.Count = Field(default=2, description="How many heads.")
        clip_param: fl.configs.PositiveSchedule = 0.3


def described(config):
    return {setting.path: setting for setting in settings_of(config)}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_setting_has_a_description(name):
    settings = described(algorithm_class(name).Config)
    assert [path for path, setting in settings.items() if not setting.description] == []
    assert {"lr", "seed", "model.use_lstm"} <= settings.keys()


def test_a_new_default_keeps_the_description_and_a_section_shows_its_own_defaults():
    mine, ppo = described(Mine.Config), described(fl.PPO.Config)
    assert (mine["clip_param"].default, ppo["clip_param"].default) == (0.3, 0.2)
    assert mine["clip_param"].description == ppo["clip_param"].description
    assert described(fl.SAC.Config)["model.fcnet_activation"].default == "relu"
    assert ppo["gamma"].kind == "float >= 0 and <= 1"
    assert ppo["rollout_fragment_length"].kind == "int >= 1 or 'auto'"


def test_what_an_algorithm_refuses_is_not_listed():
    assert "num_workers" not in described(fl.BC.Config) and "input" in described(fl.BC.Config)


@pytest.mark.parametrize(
    ("cls", "words"),
    [
        (fl.PPO, ["On-policy", "clip_param = 0.2", "model.fcnet_hiddens = [256, 256]"]),
        (Mine, ["of one's own", "aux_coeff = 0.1", "The weight of the aux", "How many heads."]),
        (fl.WorkerSet, ["info_metrics = []"]),
        (fl.Algorithm, ["train_batch_size = 2048"]),
    ],
)
def test_help_lists_the_settings(cls, words):
    text = pydoc.plain(pydoc.render_doc(cls))
    assert [word for word in words if word not in text] == []


def test_a_class_without_source_has_help_too():
    names = {"fl": fl, "__name__": "nowhere"}
    exec("class A(fl.PPO):\n class Config(fl.PPO.Config):\n  extra: int = 7", names)
    assert names["A"].__doc__.startswith("Settings:\n    extra = 7  (int)")


def test_the_command_prints_them_all_or_those_that_mention_a_word(capsys):
    assert main(["settings", "sac"]) == 0
    printed = re.findall(r"^(\S+) = ", capsys.readouterr().out, re.MULTILINE)
    assert printed == list(described(fl.SAC.Config))
    assert main(["settings", "ppo", "LSTM"]) == 0
    assert "model.use_lstm = False" in (out := capsys.readouterr().out) and "gamma" not in out
    assert main(["settings", "ppo", "n_epochs"]) == 2
    assert "num_sgd_iter" in capsys.readouterr().err


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_config_goes_to_json_and_back(name):
    config = algorithm_class(name).Config()
    assert type(config)(**json.loads(config.to_json())) == config


def test_json_names_code_and_is_strict():
    entries = {"limit": math.inf, "map": np.eye(2), 3: Path("a"), "thing": object()}
    config = fl.PPO.Config(optimizer=torch.optim.SGD, env_config={"nested": entries})
    data = json.loads(config.to_json(), parse_constant=pytest.fail)
    assert data["optimizer"] == "torch.optim.sgd:SGD"
    assert data["env_config"]["nested"] == {
        "limit": "inf",
        "map": [[1, 0], [0, 1]],
        "3": "a",
        "thing": "<object object>",
    }
    offline = fl.BC.Config(action_space=spaces.Discrete(3))
    assert fl.BC.Config(**json.loads(offline.to_json())).action_space == spaces.Discrete(3)


def test_the_signatures_are_up_to_date():
    """If not, run `python tools/write_signatures.py`."""
    tool = runpy.run_path(str(ROOT / "tools/write_signatures.py"))
    assert "".join(tool["parts"]()) == tool["STUB"].read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_editor_completes_a_setting():
    jedi = pytest.importorskip("jedi")
    script = jedi.Script(
        'import flowrl as fl\nfl.PPO("CartPole-v1", clip_p', project=jedi.Project(ROOT)
    )
    assert [completion.name for completion in script.complete()] == ["clip_param="]


@pytest.mark.slow
def test_a_type_checker_knows_the_settings(tmp_path):
    (tmp_path / "use.py").write_text(
        "import flowrl as fl\n"
        "fl.PPO('a', lr=[[0, 1e-3], [10, 0]], model={'use_lstm': True}, **fl.preset('ppo', 'a'))\n"
        "fl.PPO('a', policy=fl.PPOPolicy, aux_coeff=1)\n"
        "fl.PPO('a', clip_parm=0.1)\n"
        "fl.SAC('a', tau='slow')\n"
    )
    command = [sys.executable, "-m", "mypy", str(tmp_path / "use.py")]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert set(re.findall(r"use.py:(\d+): error", report)) == {"4", "5"}


def undocumented_arguments(value):
    owners = value.__mro__ if inspect.isclass(value) else [value]
    text = " ".join(
        vars(o).get("__doc__") or "" if inspect.isclass(o) else inspect.getdoc(o) for o in owners
    )
    function = value.__init__ if inspect.isclass(value) else value
    if not getattr(function, "__module__", "").startswith("flowrl"):
        return []
    names = inspect.signature(function).parameters.keys() - {"self"}
    return sorted(name for name in names if not re.search(rf"^\s*\**{name}:", text, re.MULTILINE))


def test_all_that_is_promised_has_a_docstring_with_its_arguments():
    lacking = {}
    for path in PROMISED:
        value = fl
        for name in path.split(" ")[0].split(".")[1:]:
            value = getattr(value, name, None)
        if path.endswith(".Config") or not (inspect.isclass(value) or inspect.isroutine(value)):
            continue
        own = vars(value).get("__doc__") if inspect.isclass(value) else inspect.getdoc(value)
        if missing := undocumented_arguments(value) if own else ["a docstring"]:
            lacking[path] = missing
    assert lacking == {}
