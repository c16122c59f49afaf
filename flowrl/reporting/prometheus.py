"""Serving a plan's latest result for Prometheus to scrape."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from flowrl.errors import ConfigError, import_extra, require_count
from flowrl.flow.operator import Operator

_LAST_PORT = 65_535


class PrometheusLogger(Operator):
    """A logger that serves the latest result for Prometheus, at `http://host:port/metrics`.

    It listens from the moment it is made until its plan closes. If you give it to `run`, `close()`
    it yourself. It needs the extra `prometheus`.

    | Metric | Labels | Holds |
    |---|---|---|
    | `flowrl_result` | `name` | the result's own numbers, such as `success_rate` |
    | `flowrl_counter_total`, `flowrl_timer_seconds_total` | `name` | counters and timers |
    | `flowrl_buffer` | `buffer`, `name` | the statistics of each buffer and queue |
    | `flowrl_learner` | `policy`, `name` | the last update's statistics |
    | `flowrl_policy_reward_mean` | `policy` | each policy's return, with several agents |
    | `flowrl_custom` | `name` | the custom metrics |
    | `flowrl_evaluation` | `name` | the evaluation's own numbers, if the result has one |

    Args:
        port: The port. With 0 the system picks one, which is then in `.port`.
        host: The address to listen on. There is no authentication, so whoever can reach it can
            read the metrics.
    """

    applied_with = "for_each"

    def __init__(self, port: int = 9464, host: str = "127.0.0.1") -> None:
        client = import_extra(
            "prometheus_client", package="prometheus-client", needed_for="PrometheusLogger"
        )
        if (port := require_count("port", port, minimum=0)) > _LAST_PORT:
            raise ConfigError(f"port must be at most {_LAST_PORT}, not {port}.")
        self._latest = _Snapshot()
        registry = client.CollectorRegistry()
        registry.register(self._latest)
        try:
            self._server, self._thread = client.start_http_server(port, host, registry)
        except OSError as error:
            raise ConfigError(
                f"Cannot serve metrics at {host}:{port}: {error.strerror}. Choose another port."
            ) from error
        self.host, self.port = host, self._server.server_port

    def __call__(self, result: Mapping[str, Any]) -> Mapping[str, Any]:
        self._latest.families = list(_families(result))
        return result

    def close(self) -> None:
        """Stop serving."""
        if self._thread.is_alive():
            self._server.shutdown()
            self._server.server_close()
            self._thread.join()


class _Snapshot:
    """Is replaced whole, so that the server's thread never reads half of two results."""

    def __init__(self) -> None:
        self.families: list[Any] = []

    def collect(self) -> list[Any]:
        return self.families


def _families(result: Mapping[str, Any]) -> Iterator[Any]:
    """Users' own names travel as label values, where any text is allowed."""
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    for kind, name, meaning, key, labels in (
        (GaugeMetricFamily, "result", "A result's own figures", None, ["name"]),
        (CounterMetricFamily, "counter", "The plan's counters", "counters", ["name"]),
        (CounterMetricFamily, "timer_seconds", "The plan's timers", "timers", ["name"]),
        (GaugeMetricFamily, "buffer", "Buffers and queues", "buffers", ["buffer", "name"]),
        (GaugeMetricFamily, "learner", "The last update", "learner", ["policy", "name"]),
        (GaugeMetricFamily, "policy_reward_mean", "Returns", "policy_reward_mean", ["policy"]),
        (GaugeMetricFamily, "custom", "Custom metrics", "custom_metrics", ["name"]),
        (GaugeMetricFamily, "evaluation", "This result's evaluation", "evaluation", ["name"]),
    ):
        family = kind(f"flowrl_{name}", meaning, labels=labels)
        for path, value in _numbers(result if key is None else result.get(key), len(labels)):
            family.add_metric(path, value)
        yield family


def _numbers(tree: Any, depth: int) -> Iterator[tuple[list[str], float]]:
    """The numbers that lie exactly `depth` keys deep, with those keys."""
    if not depth and isinstance(tree, Real):
        yield [], float(tree)
    elif depth and isinstance(tree, Mapping):
        for key, branch in tree.items():
            for path, value in _numbers(branch, depth - 1):
                yield [str(key), *path], value
