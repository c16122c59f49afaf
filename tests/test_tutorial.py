"""The tutorial, followed from top to bottom."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

import flowrl as fl
from flowrl.cli.main import main

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text().replace("\\\n", "")
ENV, SERVING = re.findall(r"^```py\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
COMMANDS = [shlex.split(line) for line in re.findall(r"^flowrl ([a-z]+ .*)", PAGE, re.MULTILINE)]


@pytest.fixture(autouse=True)
def with_the_env(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("dock.py").write_text(ENV)
    yield
    sys.modules.pop("dock", None)


def test_its_commands_work_with_a_small_study(capsys):
    small = shlex.split("--trials 1 --confirm-seeds 1 --parallel 1")
    for command in COMMANDS[:-3]:
        stop = ["--stop", "timesteps_total=2048"] if "--stop" in command else []
        assert main([*command, *stop, *(small if command[0] == "tune" else [])]) == 0, command
    assert "success_rate" in capsys.readouterr().out
    assert Path("dock.onnx").stat().st_size and Path("comparison.html").stat().st_size


@pytest.mark.slow
def test_as_it_is_written_the_tuned_settings_win():
    for command in COMMANDS:
        assert main(command) == 0, command
    exec(SERVING, {})
    assert json.loads(Path("runs/dock/study.json").read_text())["winner"] != "baseline"
    winner = json.loads(Path("runs/pendulum/study.json").read_text())["winner"]
    assert fl.compare("runs/pendulum").improvement[winner, "baseline"].probability > 0.9
