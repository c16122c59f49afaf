import csv
import json
import math
import sys

import numpy as np
import pytest

import flowrl as fl
from flowrl.reporting.loggers import flatten


def log(logger, *results):
    assert fl.LocalIterator(results).for_each(logger).take(99) == list(results)


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_flatten_joins_keys_and_gives_python_values():
    flat = flatten({"a": {"b": {3: np.float32(0.5)}, "none": {}}, "c": np.arange(2), "d": "text"})
    assert flat == {"a/b/3": 0.5, "c": [0, 1], "d": "text"}
    assert type(flat["a/b/3"]) is float


def test_json_lines_are_strict_and_add_to_the_file(tmp_path):
    path = tmp_path / "new" / "log.jsonl"
    logger = fl.JSONLogger(path)
    assert not path.parent.exists()
    log(logger, {"nan": math.nan, "in": {1: [np.float32("inf"), np.int64(2)]}, "text": "a\nb"})
    log(fl.JSONLogger(path), {"range": range(2)})
    assert [json.loads(line, parse_constant=pytest.fail) for line in path.open()] == [
        {"nan": None, "in": {"1": [None, 2]}, "text": "a\nb"},
        {"range": "range(0, 2)"},
    ]


def test_csv_keeps_columns_that_come_later_or_go(tmp_path):
    path = tmp_path / "log.csv"
    log(fl.CSVLogger(path), {"a": 1, "b": math.nan}, {"b": -0.25, "c": {"d": 3}})
    log(fl.CSVLogger(path), {"a": -4, "e": [1, 2]})
    assert rows(path) == [
        ["a", "b", "c/d", "e"],
        ["1", "", "", ""],
        ["", "-0.25", "3", ""],
        ["-4", "", "", "[1, 2]"],
    ]
    assert list(tmp_path.iterdir()) == [path]


def test_names_and_text_stay_text_in_csv(tmp_path):
    path = tmp_path / "log.csv"
    result = {"=1+1": "@A1", 'a,"b"\nc': "x,\r\ny", " -é": "+"}
    log(fl.CSVLogger(path), result)
    log(fl.CSVLogger(path), result)
    assert rows(path) == [["'=1+1", 'a,"b"\nc', "' -é"], *[["'@A1", "x,\r\ny", "'+"]] * 2]


def test_tensorboard_reads_the_scalars(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    results = [
        {"timesteps_total": steps, "reward": reward, "learner": {"loss": 1}, "name": "text"}
        for steps, reward in ((100, math.nan), (200, np.float32(2.5)))
    ]
    log(fl.TensorBoardLogger(tmp_path), *results)
    board = events.EventAccumulator(str(tmp_path)).Reload()
    assert set(board.Tags()["scalars"]) == {"timesteps_total", "reward", "learner/loss"}
    assert [(event.step, event.value) for event in board.Scalars("reward")] == [(200, 2.5)]


def test_a_missing_tensorboard_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(fl.ConfigError, match="pip install tensorboard"):
        fl.TensorBoardLogger(tmp_path)


def test_a_logger_in_the_wrong_place_says_where_it_goes(tmp_path):
    with pytest.raises(fl.PlanError, match="after StandardMetricsReporting"):
        log(fl.JSONLogger(tmp_path / "log"), 7)
    with pytest.raises(fl.PlanError, match="for_each"):
        fl.LocalIterator([]).filter(fl.CSVLogger(tmp_path / "log"))
