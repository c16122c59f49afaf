"""From a stream of any items to a stream of results."""

import copy
import itertools
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import model_validator

from flowrl.errors import PlanArgumentError, did_you_mean, require_count
from flowrl.flow.calls import Call
from flowrl.flow.iterator import LocalIterator, nodes_of
from flowrl.flow.node import Absorber, Node, resources_of
from flowrl.flow.resource import Resource
from flowrl.flow.signals import AGAIN, Signal
from flowrl.ops.base import WorkersOperator
from flowrl.settings import Count, NonNegative, Settings, Whole
from flowrl.workers.counters import (
    AGENT_STEPS_SAMPLED_COUNTER,
    STEPS_SAMPLED_COUNTER,
    STEPS_TRAINED_COUNTER,
)
from flowrl.workers.evaluation import summarize_episodes

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet

Result = dict[str, Any]

_MIN_STEPS, _MIN_STEPS_ALIAS = "min_sample_timesteps_per_reporting", "timesteps_per_iteration"


class ReportingConfig(Settings):
    min_time_s_per_reporting: NonNegative = 0.0
    min_sample_timesteps_per_reporting: Whole = 0
    metrics_num_episodes_for_smoothing: Count = 100
    # How long a result waits for the episodes in fragments that are still in flight.
    metrics_episode_collection_timeout_s: NonNegative = 0.0

    @model_validator(mode="before")
    @classmethod
    def _take_older_name(cls, values: Any) -> Any:
        if not isinstance(values, dict) or _MIN_STEPS_ALIAS not in values:
            return values
        values = dict(values)
        if (steps := values.pop(_MIN_STEPS_ALIAS)) is not None:
            values[_MIN_STEPS] = steps
        return values


class CollectMetrics(WorkersOperator):
    """Gives a result for each item, with episode figures over the last `min_history` episodes."""

    def __init__(
        self, workers: "WorkerSet", min_history: int = 100, timeout_seconds: float = 0.0
    ) -> None:
        super().__init__(workers)
        self.min_history = require_count("min_history", min_history)
        self.timeout_seconds = timeout_seconds
        workers.ledger.keep_at_least(self.min_history)
        self.started: float | None = None
        self._holders: list[Resource] = []
        self._totals = {"iterations": 0, "episodes": 0, "seconds": 0.0}

    def __call__(self, item: Any) -> Result:
        ledger, totals, metrics = self.workers.ledger, self._totals, self.metrics
        self.workers.collect_reports(self.timeout_seconds)
        now = time.perf_counter()
        seconds, self.started = now - (self.started or now), now
        new_episodes = ledger.episodes_total - totals["episodes"]
        totals["iterations"] += 1
        totals["episodes"] = ledger.episodes_total
        totals["seconds"] += seconds
        metrics.counters["num_worker_restarts"] = ledger.worker_restarts
        if ledger.env_restarts:
            metrics.counters["num_env_restarts"] = ledger.env_restarts
        episodes = list(itertools.islice(reversed(ledger.episodes), self.min_history))
        result = {
            "training_iteration": totals["iterations"],
            "timesteps_total": metrics.counters[STEPS_SAMPLED_COUNTER],
            "agent_timesteps_total": metrics.counters[AGENT_STEPS_SAMPLED_COUNTER],
            "episodes_total": ledger.episodes_total,
            "episodes_this_iter": new_episodes,
            **summarize_episodes(episodes),
            "time_this_iter_s": seconds,
            "time_total_s": totals["seconds"],
            "counters": dict(metrics.counters),
            "timers": {name: timer.total for name, timer in metrics.timers.items()},
            "learner": {
                policy_id: dict(stats)
                for policy_id, stats in metrics.info.get("learner", {}).items()
                if policy_id in self.workers.policies
            },
            "branches": copy.deepcopy(metrics.info.get("branches", {})),
            "buffers": self._buffer_statistics(),
        }
        result["custom_metrics"] |= metrics.info.get("custom_metrics", {})
        return result

    def check(self, node: Node, plan: Sequence[Node]) -> None:
        self._holders = [found for found in resources_of(plan) if found.kind in ("buffer", "queue")]

    def _buffer_statistics(self) -> dict[str, dict[str, float]]:
        """By class name; the second of a class is `Name_2`."""
        statistics: dict[str, dict[str, float]] = {}
        for holder in self._holders:
            kind = holder.describe().partition("(")[0].replace(" ", "_")
            names = itertools.chain([kind], (f"{kind}_{n}" for n in itertools.count(2)))
            statistics[next(name for name in names if name not in statistics)] = holder.statistics()
        return statistics

    def state_dict(self) -> dict[str, Any]:
        return dict(self._totals)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._totals, self.started = dict(state), None


def StandardMetricsReporting(
    train_op: LocalIterator[Any],
    workers: "WorkerSet",
    config: Mapping[str, Any] | Settings | None = None,
) -> LocalIterator[Result]:
    """Pulls `train_op` until both minimums in `config` are met, then gives one result."""
    (source,) = nodes_of([train_op], "StandardMetricsReporting")
    return LocalIterator(_Report(source, workers, _reporting_part(config)))


class _Report(Call, Absorber):
    """Its clock runs only while it is being pulled, so `time_total_s` is time spent training."""

    verb = title = "StandardMetricsReporting"
    function: CollectMetrics

    def __init__(self, source: Node, workers: "WorkerSet", config: ReportingConfig) -> None:
        collect = CollectMetrics(
            workers,
            config.metrics_num_episodes_for_smoothing,
            config.metrics_episode_collection_timeout_s,
        )
        collect.applied_with = None  # type: ignore[misc]
        super().__init__(source, collect)
        self.min_steps = config.min_sample_timesteps_per_reporting
        self.min_seconds = config.min_time_s_per_reporting
        self.steps_reported = 0

    def pull(self) -> Any:
        collect, counters = self.function, self.metrics.counters
        started = collect.started = collect.started or time.perf_counter()
        while True:
            item = self.source.pull()
            if type(item) is Signal:
                return self.relay(item)
            # A plan that trains on recordings samples nothing.
            steps = counters.get(STEPS_SAMPLED_COUNTER) or counters.get(STEPS_TRAINED_COUNTER, 0)
            enough_steps = steps - self.steps_reported >= self.min_steps or not self.min_steps
            if enough_steps and time.perf_counter() - started >= self.min_seconds:
                self.steps_reported, self.absorbed = steps, 0
                result = self.call(item)
                collect.started = None
                return result
            if self.absorb():
                return AGAIN

    def settings(self) -> dict[str, Any]:
        minimums = {"min_steps": self.min_steps, "min_seconds": self.min_seconds}
        return {name: value for name, value in minimums.items() if value}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"steps_reported": self.steps_reported}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.steps_reported = state["steps_reported"]


def _reporting_part(config: Mapping[str, Any] | Settings | None) -> ReportingConfig:
    """A dict may be a plan's whole config, so only a near miss of our own keys is refused."""
    if not isinstance(config, Mapping):
        return ReportingConfig.parse(config)
    known = [*ReportingConfig.names(), _MIN_STEPS_ALIAS]
    for name in config.keys() - known:
        if hint := did_you_mean(name, known):
            raise PlanArgumentError(f"Unknown reporting setting {name!r}.{hint}")
    return ReportingConfig.parse({name: config[name] for name in known if name in config})
