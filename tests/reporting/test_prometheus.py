import contextlib
import http.client
import math
import sys
import threading

import pytest

import flowrl as fl

parser = pytest.importorskip("prometheus_client.parser")


def scrape(logger):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", logger.port)) as connection:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read().decode()
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in parser.text_string_to_metric_families(page)
        for sample in family.samples
    }


@pytest.fixture
def logger():
    with contextlib.closing(fl.PrometheusLogger(port=0)) as logger:
        yield logger


def test_it_serves_the_latest_result_on_loopback(logger):
    assert logger.host == "127.0.0.1" and scrape(logger) == {}
    logger({"stale": 1})
    odd = 'a "name"\nwith {é}'
    result = {
        "timesteps_total": 10,
        "note": "text",
        "counters": {odd: 3},
        "timers": {"learn": 0.5},
        "buffers": {"Queue": {"size": 2}},
        "learner": {"p": {"loss": -1.5}},
    }
    assert logger(result) is result
    assert scrape(logger) == {
        ("flowrl_result", "timesteps_total"): 10,
        ("flowrl_counter_total", odd): 3,
        ("flowrl_timer_seconds_total", "learn"): 0.5,
        ("flowrl_buffer", "Queue", "size"): 2,
        ("flowrl_learner", "loss", "p"): -1.5,
    }


def test_a_real_result_has_every_part(logger):
    settings = {"min_time_s_per_reporting": 0, "min_sample_timesteps_per_reporting": 40}
    model = {"fcnet_hiddens": [4]}
    with fl.DQN("CartPole-v1", learning_starts=8, model=model, compile=False, **settings) as dqn:
        result = dqn.run({"training_iteration": 1}, loggers=[logger], progress=False)
    found = scrape(logger)
    assert found["flowrl_counter_total", "num_steps_sampled"] == result["timesteps_total"]
    assert found["flowrl_timer_seconds_total", "learn"] == result["timers"]["learn"]
    for family in ("flowrl_buffer", "flowrl_learner"):
        assert any(key[0] == family and math.isfinite(value) for key, value in found.items())


def test_closing_the_plan_ends_the_server():
    threads = set(threading.enumerate())
    logger = fl.PrometheusLogger(port=0)
    (server,) = set(threading.enumerate()) - threads
    with fl.LocalIterator([{"x": 1}]).for_each(logger) as plan:
        next(plan)
        assert scrape(logger) == {("flowrl_result", "x"): 1}
    assert not server.is_alive()


def test_a_port_that_cannot_be_had_is_named(logger):
    with pytest.raises(fl.ConfigError, match=f"127.0.0.1:{logger.port}.*another port"):
        fl.PrometheusLogger(logger.port)
    with pytest.raises(fl.ConfigError, match="at most 65535"):
        fl.PrometheusLogger(70_000)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(fl.ConfigError, match="pip install prometheus-client"):
        fl.PrometheusLogger(port=0)
