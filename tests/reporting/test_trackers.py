"""The loggers for Weights & Biases and MLflow, against the real packages and local stores."""

import functools
import json
import math
import os
import pickle
import sys

import numpy as np
import psutil
import pytest

import flowrl as fl

TINY = {"model": {"fcnet_hiddens": [2]}, "train_batch_size": 8, "num_sgd_iter": 1, "seed": 0}
ODD = {"a(b)": 1, "a[b]": 2, "..": {"": np.float32(3)}, "x*y": True, "n": math.nan, "text": "t"}
SAFE = {"a_b_": 1, "a_b__8026aa47": 2, "_/_": 3, "x_y": 1}


@pytest.fixture(scope="module")
def wandb(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
            patch.setenv(f"WANDB_{name}", str(tmp_path_factory.mktemp("wandb")))
        patch.setenv("WANDB_CONSOLE", "off")
        wandb = pytest.importorskip("wandb")
        yield wandb
        wandb.teardown()
    assert [child for child in psutil.Process().children(True) if "wandb" in child.name()] == []


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # MLflow writes its choices there.
    os.environ.update(MLFLOW_ALLOW_FILE_STORE="true", MLFLOW_TRACKING_URI=str(tmp_path / "store"))
    return pytest.importorskip("mlflow")


def records_in(file):
    """A .wandb file is a header of 7 bytes, and then a log in LevelDB's format."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, parts = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        parts, at = parts + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # Whole, or the last part.
            yield Record.FromString(parts)
            parts = b""
        at += -at % 32768 if -at % 32768 < 7 else 0


def stored_by_wandb(folder):
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    stored = {"rows": [], "config": {}, "axes": {}}
    for record in records_in(file):
        kind = record.WhichOneof("record_type")
        if kind == "run":
            stored |= {"id": record.run.run_id, "name": record.run.display_name}
        elif kind == "history":
            stored["rows"].append(by_key(record.history.item))
        elif kind == "config":
            stored["config"] |= by_key(record.config.update)
        elif kind == "metric":
            stored["axes"][record.metric.name] = record.metric.step_metric
        elif kind == "exit":
            stored["exit"] = record.exit.exit_code
    return stored


def by_key(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def train_and_resume(folder, first, second):
    with fl.PPO("CartPole-v1", **TINY) as algo:
        algo.run({"training_iteration": 2}, out=folder, loggers=[first], progress=False)
    with fl.load(folder, lr=0.125) as algo:
        return algo.run({"training_iteration": 3}, out=folder, loggers=[second], progress=False)


def test_wandb_gets_the_numbers_and_settings_of_a_run_and_of_its_resumption(wandb, tmp_path):
    loggers = [fl.WandbLogger("tests", dir=tmp_path / name) for name in "ab"]
    result = train_and_resume(tmp_path / "first", *pickle.loads(pickle.dumps(loggers)))
    first, second = (stored_by_wandb(tmp_path / name) for name in "ab")
    assert (
        first["id"] == second["id"] == json.loads((tmp_path / "first/run.json").read_text())["id"]
    )
    assert (first["name"], first["exit"], wandb.run) == ("first", 0, None)
    assert [row["_step"] for row in first["rows"] + second["rows"]] == [8, 16, 24]
    loss = "learner/default_policy/total_loss"
    assert second["rows"][0][loss] == result["learner"]["default_policy"]["total_loss"]
    assert second["axes"][loss] == "timesteps_total"
    assert (first["config"]["algorithm"], first["config"]["env"]) == ("PPO", "CartPole-v1")
    assert second["config"]["lr"] == 0.125 and second["config"]["model"]["fcnet_hiddens"] == [2]


def test_wandb_uses_the_users_run_and_drops_no_row(wandb, tmp_path):
    results = [ODD | {"timesteps_total": steps} for steps in (10, 10, 5, 20)]
    with wandb.init(dir=tmp_path) as run:
        plan = fl.LocalIterator(results).for_each(fl.WandbLogger("unused"))
        with pytest.warns(fl.FlowWarning, match="makes no use of project"):
            assert plan.take(4) == results
        plan.close()
        run.log({"own": 1})
    *rows, own = stored_by_wandb(tmp_path)["rows"]
    assert [row["timesteps_total"] for row in rows] == [10, 10, 5, 20] and own["own"] == 1
    assert rows[0].items() >= SAFE.items() and not rows[0].keys() & {"n", "text"}


def test_a_wandb_run_of_its_own_says_that_it_failed(wandb, tmp_path):
    with fl.PPO("CartPole-v1", **TINY) as algo, pytest.raises(ZeroDivisionError):
        algo.run(lambda result: 1 / 0, loggers=[fl.WandbLogger(dir=tmp_path)], progress=False)
    assert stored_by_wandb(tmp_path)["exit"] == 1
    with pytest.raises(fl.ConfigError, match=r"cannot start a run.*'projet'"):
        fl.WandbLogger(projet="x")({})


def runs_in(client, experiment="flowrl"):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def steps_of(client, run, key="timesteps_total"):
    return [metric.step for metric in client.get_metric_history(run.info.run_id, key)]


@pytest.mark.parametrize("store", ["", pytest.param("sqlite:///", marks=pytest.mark.slow)])
def test_mlflow_gets_the_numbers_and_settings_of_a_run_and_its_resumption(mlflow, tmp_path, store):
    uri = f"{store}{tmp_path}/own"
    loggers = [fl.MLflowLogger("tests", tracking_uri=uri, tags={"team": 1}) for _ in "ab"]
    result = train_and_resume(tmp_path / "first", *pickle.loads(pickle.dumps(loggers)))
    (run,) = runs_in(client := mlflow.MlflowClient(uri), "tests")
    assert (run.info.run_name, run.info.status, mlflow.active_run()) == ("first", "FINISHED", None)
    loss = "learner/default_policy/total_loss"
    assert steps_of(client, run, loss) == [8, 16, 24]
    assert run.data.metrics[loss] == result["learner"]["default_policy"]["total_loss"]
    assert (run.data.params["algorithm"], run.data.params["model/fcnet_hiddens"]) == ("PPO", "[2]")
    tags = {key: text for key, text in run.data.tags.items() if key.startswith(("changed", "team"))}
    assert tags == {"changed/lr": "0.125", "team": "1"}


def test_mlflow_uses_the_users_run_and_takes_odd_names(mlflow):
    with mlflow.start_run() as run:
        logger = fl.MLflowLogger()
        logger(ODD | {"k" * 300: 4})
        logger.close()
        stored = mlflow.get_run(run.info.run_id)
    assert stored.info.status == "RUNNING" and stored.data.metrics == SAFE | {"k" * 240: 4}


def test_one_logger_goes_on_with_an_algorithm_and_begins_anew_with_another(mlflow):
    def interrupt(result):
        raise KeyboardInterrupt

    logger, client = fl.MLflowLogger(), mlflow.MlflowClient()
    with fl.PPO("CartPole-v1", **TINY) as algo:
        for goal in (1, 2):
            algo.run({"training_iteration": goal}, loggers=[logger], progress=False)
    with fl.PPO("CartPole-v1", **TINY) as algo, pytest.raises(KeyboardInterrupt):
        algo.run(interrupt, loggers=[logger], progress=False)
    stored = {run.info.status: steps_of(client, run) for run in runs_in(client)}
    assert stored == {"FINISHED": [8, 16], "KILLED": [8]}


def test_at_the_end_of_a_plan_it_goes_on_in_the_same_run_after_a_load(mlflow, tmp_path):
    def plan(workers, config):
        return fl.PPO.execution_plan(workers, config).for_each(fl.MLflowLogger())

    with fl.PPO("CartPole-v1", execution_plan=plan, **TINY) as algo:
        algo.train()
        algo.save(tmp_path / "saved")
    with fl.load(tmp_path / "saved", execution_plan=plan) as algo:
        algo.train()
    (run,) = runs_in(client := mlflow.MlflowClient())
    assert (run.info.status, steps_of(client, run)) == ("FINISHED", [8, 16])


def test_a_store_that_mlflow_refuses_is_named(mlflow):
    with pytest.raises(fl.ConfigError, match=r"cannot start a run.*nowhere"):
        fl.MLflowLogger(tracking_uri="nowhere:x")({})


@pytest.mark.parametrize(
    ("package", "kind"), [("wandb", "WandbLogger"), ("mlflow", "MLflowLogger")]
)
def test_a_missing_extra_is_named(monkeypatch, package, kind):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(fl.ConfigError, match=f"pip install {package}"):
        getattr(fl, kind)()


def test_a_tracker_that_fails_does_not_end_the_training(mlflow):
    logger = fl.MLflowLogger("e")

    def delete_its_run(result):
        mlflow.MlflowClient().delete_run(logger._own_id)

    with fl.PPO("CartPole-v1", **TINY) as algo, pytest.warns(fl.FlowWarning, match="lost a result"):
        result = algo.run({"training_iteration": 2}, loggers=[logger, delete_its_run])
    assert result["training_iteration"] == 2


@pytest.mark.slow
def test_parallel_seeds_share_a_new_store(mlflow, tmp_path):
    uri = f"sqlite:///{tmp_path}/new.db"
    task = {"stop": {"training_iteration": 1}, "out": tmp_path / "ppo", "parallel": 2}
    loggers = [fl.MLflowLogger("e", tracking_uri=uri)]
    fl.train_seeds("ppo", "CartPole-v1", [0, 1], make_loggers=lambda _: loggers, **task)
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("e").experiment_id])
    assert sorted(run.info.run_name for run in runs) == ["ppo/seed_0", "ppo/seed_1"]


def test_the_flags_of_train_reach_both_trackers(wandb, mlflow, tmp_path, monkeypatch):
    from flowrl.cli.main import main

    monkeypatch.setattr(wandb, "init", functools.partial(wandb.init, dir=tmp_path))
    line = "train ppo CartPole-v1 --no-preset --set train_batch_size=8 num_sgd_iter=1"
    line += " --stop training_iteration=1 --wandb project --mlflow experiment --out"
    assert main([*line.split(), str(tmp_path / "run")]) == 0
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("experiment").experiment_id])
    assert (run.info.run_name, run.data.metrics["timesteps_total"]) == ("run", 8)
    assert stored_by_wandb(tmp_path)["name"] == "run"
