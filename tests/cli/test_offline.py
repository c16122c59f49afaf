"""`flowrl record`, and training on what it wrote."""

import re
from pathlib import Path

import numpy as np
import pytest

import flowrl as fl

SMALL = "--set model.fcnet_hiddens=[8] train_batch_size=16 min_sample_timesteps_per_reporting=32"


@pytest.fixture
def teacher(flowrl, tiny, folder, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder / "minari"))
    flowrl(f"train ppo CartPole-v1 {tiny} --seed 0 --stop timesteps_total=32 --out teacher")


def recorded(folder):
    return fl.SampleBatch.concat_samples(list(fl.ReadBatches(folder)))


def test_record_writes_the_episodes_that_evaluate_scores_and_adds_to_a_folder(flowrl, teacher):
    flags = "--episodes 3 --seed 5 --explore"
    summary = flowrl(f"record teacher demos {flags}").out
    assert summary == flowrl(f"evaluate teacher {flags}").out + "Wrote demos\n"
    rows, mean = recorded("demos"), float(re.search(r"episode_reward_mean +(\S+)", summary)[1])
    assert (rows["terminateds"].sum(), rows["rewards"].sum()) == (3, round(3 * mean))

    flowrl("record teacher demos --episodes 2 --max-episode-steps 4")
    both = recorded("demos")
    assert both[: rows.count] == rows
    added = both[rows.count :]
    assert added["truncateds"].tolist() == [False, False, False, True] * 2
    assert added["actions"].tolist() == list(
        fl.load_policy("teacher").compute_actions(added["obs"])
    )


def test_with_no_env_a_run_resumes_to_the_bit_and_is_scored_on_one(
    flowrl, teacher, results, monkeypatch
):
    flowrl("record teacher demos --episodes 3 --explore")
    for out, rows in ("whole", 96), ("half", 32):
        line = f"train cql {SMALL} input=demos --seed 0 --stop timesteps_total={rows} --out {out}"
        assert f"flowrl evaluate {out} --env ENV" in flowrl(line).out
    assert "--env" in flowrl("evaluate half", status=2).err
    assert "episode_reward_mean" in flowrl("evaluate half --env CartPole-v1 --episodes 1").out
    monkeypatch.chdir("teacher")  # The dataset is found from any directory.
    flowrl("resume ../half --stop timesteps_total=96")
    assert [r["learner"] for r in results("../half")] == [r["learner"] for r in results("../whole")]


def test_an_experiment_file_trains_on_a_minari_dataset(flowrl, teacher, results):
    pytest.importorskip("minari")
    flowrl("record teacher minari:cart/demos-v0 --episodes 2")
    Path("marwil.yaml").write_text(
        "algorithm: MARWIL\nenv: CartPole-v1\nstop: {timesteps_total: 64}\n"
        "config: {input: 'minari:cart/demos-v0', evaluation_interval: 2, evaluation_duration: 1}"
    )
    flowrl(f"train --config marwil.yaml {SMALL} --out run")
    first, last = results("run")
    assert (first["timesteps_total"], last["timesteps_total"]) == (32, 64)
    assert last["episode_reward_mean"] == last["evaluation"]["episode_reward_mean"] >= 8


def test_a_bad_dataset_is_named_and_leaves_no_run(flowrl):
    fl.write_batch("demos/0.npz", fl.SampleBatch(obs=np.full((2, 4), np.nan), actions=[0, 1]))
    message = flowrl("train bc CartPole-v1 --set input=demos", status=1).err
    assert "0.npz: the column 'obs' holds NaN" in message and "Traceback" not in message
    assert "input=" in flowrl("train bc CartPole-v1", status=2).err
    assert not Path("runs").exists()


def test_record_names_a_place_that_it_cannot_write_to(flowrl, teacher):
    assert "own.py" in flowrl("record teacher own.py", status=2).err
    assert "is no Minari id" in flowrl("record teacher minari:demos", status=2).err
