"""`--seeds`, `tune`, and the flags for the best checkpoint."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import flowrl as fl
from flowrl.cli import many_runs
from flowrl.cli.parser import parse_arguments

STUDY = """
algorithm: ppo
env: own:Corridor
stop: {timesteps_total: 32}
metric: episode_len_mean
mode: min
config: {train_batch_size: 32, num_sgd_iter: 1, model: {fcnet_hiddens: [4]}, compile: false}
search:
  env_config.length: [2, 3]
"""


@pytest.fixture
def inline(monkeypatch):
    monkeypatch.setattr(many_runs, "_places", lambda _: {"backend": "inline"})


def record(folder):
    return json.loads(Path(folder, "study.json").read_text())["record"]


@pytest.mark.parametrize(
    ("text", "seeds"), [("3", [3]), ("0-2", [0, 1, 2]), ("7, 1-2,5", [7, 1, 2, 5])]
)
def test_lists_of_seeds(text, seeds):
    assert parse_arguments(["train", "--seeds", text]).seeds == seeds


def test_seeds_train_resume_and_are_scored(flowrl, tiny, inline, results):
    out = flowrl(f"train ppo own:Corridor {tiny} --seeds 1,4 --stop timesteps_total=32 --out s").out
    assert "seed 4 done: 4 at 32 steps" in out and "flowrl compare s" in out
    assert "--env module:Name" in flowrl("resume s --stop timesteps_total=64", 2).err
    flowrl("resume s --stop timesteps_total=64 --env own:Corridor")
    assert len(results("s/seed_1")) == len(results("s/seed_4")) == 2
    assert "holds many runs" in flowrl("evaluate s --env own:Corridor", 2).err
    assert "episode_reward_mean  4" in flowrl("evaluate s --env own:Corridor --best").out


@pytest.mark.ray
@pytest.mark.slow
def test_on_ray_it_is_the_runs_that_are_placed(flowrl, tiny, ray_cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "")
    flags = f"--seeds 0-1 --stop timesteps_total=32 --ray-address {ray_cluster.address} --out s"
    assert "Training 2 at a time" in flowrl(f"train ppo CartPole-v1 {tiny} {flags}").out
    assert json.loads(Path("s/seed_1/run.json").read_text())["config"]["backend"] == "multiprocess"


def test_failed_seeds_are_a_failure_of_the_run(flowrl, tiny, inline):
    line = (
        f"train ppo own:Corridor {tiny} env_config.lifetime=9 --seeds 0 --stop timesteps_total=32"
    )
    outcome = flowrl(line, 1)
    assert "seed 0 failed" in outcome.out and "worn out" in outcome.err


def test_a_study_from_a_file_goes_on_and_its_winner_trains(flowrl, inline, results):
    pytest.importorskip("optuna")
    Path("study.yaml").write_text(STUDY)
    flowrl("tune --config study.yaml --trials 1 --confirm-seeds 1 --out t")
    first = record("t")
    out = flowrl("resume t --trials 5 --env own:Corridor").out
    assert "of which 1 are done" in out and "flowrl train --config t/best.yaml" in out
    assert record("t")[:1] == first and len(record("t")) == 5
    flowrl("train --config t/best.yaml --out final")
    assert results("final")[-1]["episode_len_mean"] == 2
    assert "is not for a study" in flowrl("resume t --stop timesteps_total=1", 2).err


def test_resume_imports_no_code_that_a_study_searched(flowrl, inline):
    pytest.importorskip("optuna")
    Path("study.yaml").write_text(f"{STUDY}  model.custom_model: [own:encoder]\n")
    flowrl("tune --config study.yaml --trials 1 --confirm-seeds 1 --out t")
    assert record("t")[0]["state"] == "complete"
    assert "repeat the command" in flowrl("resume t --env own:Corridor", 2).err


def test_the_default_space_searches_a_presets_settings_but_not_ones_own(flowrl, monkeypatch):
    asked = {}

    def tune(*arguments, **plan):
        asked.update(plan)
        raise KeyboardInterrupt

    monkeypatch.setattr(many_runs.tuning, "tune", tune)
    flowrl("tune ppo Pendulum-v1 --set lambda=0.5 --seed 3", 130)
    assert "gamma" in asked["search"] and "lambda_" not in asked["search"]
    assert (asked["stop"], asked["seed"]) == ({"timesteps_total": 100_000}, 3)
    assert asked["config"]["gamma"] == fl.preset("ppo", "Pendulum-v1")["gamma"]


def test_patience_is_kept_by_resume(flowrl, tiny, results):
    out = flowrl(f"train ppo own:Corridor {tiny} --patience 2 --out run").out
    assert "no improvement" in out and "--best" in out and len(results("run")) == 3
    flowrl("resume run --env own:Corridor")
    flowrl("resume run --env own:Corridor --patience 3")
    assert len(results("run")) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train ppo CartPole-v1 --seeds 9-0", "such as 0-9"),
        ("train ppo CartPole-v1 --seeds 0-99999999", "up to 10,000"),
        ("train ppo CartPole-v1 --seeds 0-2,1", "given twice"),
        ("train ppo CartPole-v1 --seeds 0-1 --seed 3", "not both"),
        ("train ppo CartPole-v1 --seeds 0-1 --prometheus 0", "serves one run"),
        ("train ppo CartPole-v1 --parallel 2", "needs them"),
        ("train ppo own:Corridor --seeds 0-1", "need a stop"),
        ("tune ppo own:Corridor", "Give each trial a budget"),
        ("tune ppo CartPole-v1 --trials 0", "trials must be"),
        ("tune ppo CartPole-v1 --metric succes_rate", "Did you mean 'success_rate'"),
    ],
)
def test_mistakes_leave_no_folder(flowrl, line, message):
    assert message in flowrl(line, 2).err
    assert not Path("runs").exists()


def interrupted(line, number, is_time):
    """Signal the command once `is_time()`. Gives its status, once all its processes are gone."""
    with subprocess.Popen([sys.executable, "-m", "flowrl", *line.split()]) as job:
        try:
            while not is_time():
                assert job.poll() is None
                time.sleep(0.01)
            children = psutil.Process(job.pid).children(recursive=True)
            os.kill(job.pid, number)
            status = job.wait(60)
        finally:
            job.kill()
    assert children
    for child in psutil.wait_procs(children, timeout=10)[1]:
        assert child.status() == psutil.STATUS_ZOMBIE
    return status


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_killed_seeds_leave_no_process_and_end_as_if_never_killed(
    number, flowrl, tiny, inline, flat, results
):
    line = f"train ppo CartPole-v1 {tiny} --seeds 0 --checkpoint-every 2 --out"
    begun = Path("s/seed_0/checkpoint_000004")
    status = interrupted(
        f"{line} s --stop timesteps_total=1e9",
        number,
        lambda: any(path >= begun for path in Path("s").glob("*/checkpoint_*")),
    )
    assert status == (-number if number == signal.SIGKILL else 128 + number)
    end = max(int(path.name[-6:]) for path in Path("s").glob("*/checkpoint_*")) + 2
    flowrl(f"resume s --stop training_iteration={end} --checkpoint-every 1000")
    flowrl(f"{line} whole --stop training_iteration={end} --checkpoint-every 1000")
    assert [result["training_iteration"] for result in results("s/seed_0")] == [*range(1, end + 1)]
    with fl.load("s/seed_0") as resumed, fl.load("whole/seed_0") as whole:
        assert (flat(resumed) == flat(whole)).all()


@pytest.mark.slow
def test_a_study_that_is_killed_again_and_again_is_the_uninterrupted_one(flowrl, tiny):
    line = f"tune ppo CartPole-v1 {tiny} --stop timesteps_total=4096 --trials 12 --parallel 1 --out"
    for place in ("trials/trial_0/run.json", "trials/trial_7/progress.csv", "confirm/trial_*/*"):
        interrupted(f"{line} t", signal.SIGKILL, lambda place=place: any(Path("t").glob(place)))
    flowrl("resume t --parallel 1")
    flowrl(f"{line} whole")
    assert record("t") == record("whole")
    assert Path("t/best.yaml").read_text() == Path("whole/best.yaml").read_text()
