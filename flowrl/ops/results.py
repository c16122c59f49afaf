"""From a stream of any items to a stream of results."""

import itertools
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from time import perf_counter
from typing import TYPE_CHECKING, Any

from pydantic import model_validator

from flowrl.checkpoint.storable import InFlight
from flowrl.errors import PlanArgumentError, PlanError, did_you_mean, require_amount, require_count
from flowrl.flow.calls import Call
from flowrl.flow.iterator import LocalIterator, nodes_of
from flowrl.flow.node import Absorber, Node, resources_of, walk
from flowrl.flow.resource import Resource, Use
from flowrl.flow.signals import AGAIN, Signal
from flowrl.foreign_names import OLDER_NAMES
from flowrl.ops.base import WorkersOperator, require_policies
from flowrl.runtime.interrupts import uninterrupted
from flowrl.settings import Count, NonNegative, Settings, Whole
from flowrl.workers.counters import (
    AGENT_STEPS_SAMPLED_COUNTER,
    STEPS_SAMPLED_COUNTER,
    STEPS_TRAINED_COUNTER,
)
from flowrl.workers.evaluation import summarize_episodes

if TYPE_CHECKING:
    from flowrl.workers.policy_holder import PolicyHolder

Result = dict[str, Any]

_MAX_IDLE_TURNS = 1000  # Each of a hundred items.
_NEAR_MISS = 0.75  # More alike than "timesteps_total" and "timesteps_per_iteration" are.
_PROGRESS = (
    "training_iteration",
    "timesteps_total",
    "agent_timesteps_total",
    "episodes_total",
    "episodes_this_iter",
    "time_this_iter_s",
    "time_total_s",
    "counters",
    "timers",
    "learner",
    "branches",
    "buffers",
)


def without_scores(result: Result) -> Result:
    """What stays true of `result` when training moves to another env."""
    progress = {name: result[name] for name in _PROGRESS if name in result}
    return progress | summarize_episodes([]) if result else {}


class ReportingConfig(Settings):
    """The settings of how often a result comes, and which episodes it covers."""

    min_time_s_per_reporting: NonNegative = 0.0
    """The fewest seconds of training between results."""
    min_sample_timesteps_per_reporting: Whole = 0
    """The fewest env steps between results; where none are sampled, rows trained on."""
    metrics_num_episodes_for_smoothing: Count = 100
    """The fewest episodes behind `episode_reward_mean` and the other episode figures. Earlier
    episodes fill up an iteration that finished fewer."""
    metrics_episode_collection_timeout_s: NonNegative = 0.0
    """Seconds that a result waits for the episodes in fragments that are still being sampled."""

    @model_validator(mode="before")
    @classmethod
    def _take_older_names(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        older = {OLDER_NAMES[k]: v for k, v in values.items() if k in OLDER_NAMES and v is not None}
        return {k: v for k, v in values.items() if k not in OLDER_NAMES} | older


class CollectMetrics(WorkersOperator):
    """An operator that gives a result for each item.

    The episode figures are over all the episodes since the last result, and the latest earlier
    ones, in proportion from each worker, to make up `min_history`. Where no source delivers
    batches, as with direct calls of `sample()`, `timesteps_total` is what the workers have sampled
    since the plan was built.

    Args:
        workers: The `WorkerSet` or `Learner` to report on.
        min_history: The fewest episodes behind the episode figures.
        timeout_seconds: How long to wait for the episodes in fragments still being sampled.
    """

    applied_with = None  # `StandardMetricsReporting` applies it too.
    driver_only = True

    def __init__(
        self, workers: "PolicyHolder", min_history: int = 100, timeout_seconds: float = 0.0
    ) -> None:
        super().__init__(workers)
        self.min_history = require_count("min_history", min_history)
        self.timeout_seconds = require_amount("timeout_seconds", timeout_seconds)
        self.stopwatch = _Stopwatch()
        self._holders: list[Resource] = []
        self._iterations = self.episodes_reported = 0
        workers.sampling.keep_for(self, self.min_history)
        self._seconds = 0.0
        self._sampled_earlier = workers.sampling.steps_sampled

    def __call__(self, item: Any) -> Result:
        self.workers.collect_reports(self.timeout_seconds)
        self.workers.sampling.interleave()
        return self.figures()

    def figures(self) -> Result:
        """The next result, from what the workers have reported so far."""
        result = self._progress() | self._episode_figures() | self._plan_figures()
        result["custom_metrics"] |= _plain(self.metrics.info.get("custom_metrics", {}))
        return result

    def _progress(self) -> Result:
        counters, seconds = self.metrics.counters, self.stopwatch.lap()
        self._iterations += 1
        self._seconds += seconds
        # No source counts what is sampled by direct calls, or reaches the driver as gradients.
        sampled = self.workers.sampling.steps_sampled - self._sampled_earlier
        if not self.workers.samples:
            sampled = counters[STEPS_TRAINED_COUNTER]
        return {
            "training_iteration": self._iterations,
            "timesteps_total": int(counters[STEPS_SAMPLED_COUNTER] or max(sampled, 0)),
            "agent_timesteps_total": int(counters[AGENT_STEPS_SAMPLED_COUNTER]),
            "time_this_iter_s": seconds,
            "time_total_s": self._seconds,
        }

    def _episode_figures(self) -> Result:
        sampling = self.workers.sampling
        total = sampling.episodes_total
        new, self.episodes_reported = max(total - self.episodes_reported, 0), total
        counts = {"episodes_total": total, "episodes_this_iter": new}
        return counts | summarize_episodes(sampling.window(new, self.min_history))

    def _plan_figures(self) -> Result:
        metrics, workers = self.metrics, self.workers
        metrics.counters["num_worker_restarts"] = workers.sampling.worker_restarts
        if workers.sampling.env_restarts:
            metrics.counters["num_env_restarts"] = workers.sampling.env_restarts
        learner = metrics.info.get("learner", {})
        figures = {
            "counters": metrics.counters,
            "timers": {name: timer.total for name, timer in metrics.timers.items()},
            "learner": {name: learner[name] for name in learner if name in workers.policies},
            "branches": metrics.info.get("branches", {}),
            "buffers": self._buffer_statistics(),
        }
        return _plain(figures)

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
        return {
            "iterations": self._iterations,
            "episodes": self.episodes_reported,
            "seconds": self._seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._iterations, self.episodes_reported = state["iterations"], state["episodes"]
        self._seconds, self.stopwatch = state["seconds"], _Stopwatch()


def StandardMetricsReporting(
    train_op: LocalIterator[Any],
    workers: "PolicyHolder",
    config: Mapping[str, Any] | Settings | None = None,
) -> LocalIterator[Result]:
    """The stream of results that ends a plan.

    It pulls `train_op` until both `min_time_s_per_reporting` and
    `min_sample_timesteps_per_reporting` are reached, and then gives one result.

    Args:
        train_op: The stream that trains. Its items are dropped.
        workers: The `WorkerSet` or `Learner` to report on.
        config: A dict or a config. It may have those two settings,
            `metrics_num_episodes_for_smoothing` and `metrics_episode_collection_timeout_s`.
    """
    require_policies(workers, "StandardMetricsReporting")
    (source,) = nodes_of([train_op], "StandardMetricsReporting")
    return LocalIterator(_Report(source, workers, _reporting_part(config)))


class _Report(Call, Absorber):
    """Its clock runs only while it is being pulled, so `time_total_s` is time spent training."""

    verb = title = "StandardMetricsReporting"
    function: CollectMetrics

    def __init__(self, source: Node, workers: "PolicyHolder", config: ReportingConfig) -> None:
        collect = CollectMetrics(
            workers,
            config.metrics_num_episodes_for_smoothing,
            config.metrics_episode_collection_timeout_s,
        )
        super().__init__(source, collect)
        self.min_steps = config.min_sample_timesteps_per_reporting
        self.min_seconds = config.min_time_s_per_reporting
        self.steps_reported = 0
        self._idle_turns = 0
        self._ready: list[Result] = []  # A result that a Ctrl-C kept from being handed on.

    def pull(self) -> Any:
        stopwatch = self.function.stopwatch
        stopwatch.start()
        try:
            if not self._ready:
                item = self._pull_until_due()
                if type(item) is Signal:
                    return item  # The clock runs on while the plan sleeps.
                with uninterrupted():
                    self._ready.append(self.call(item))
        except BaseException:
            stopwatch.stop()
            raise
        stopwatch.stop()
        return self._ready.pop()

    def _pull_until_due(self) -> Any:
        stopwatch = self.function.stopwatch
        while True:
            item = self.source.pull()
            if type(item) is Signal:
                return self.relay(item)
            steps = self._steps()
            too_few = 0 <= steps - self.steps_reported < self.min_steps
            if not too_few and stopwatch.elapsed() >= self.min_seconds:
                self.steps_reported, self.absorbed = steps, 0
                return item
            if self.absorb():
                if too_few and not steps:
                    self._note_idle_turn()
                return AGAIN

    def _note_idle_turn(self) -> None:
        self._idle_turns += 1
        if self._idle_turns % _MAX_IDLE_TURNS:
            return
        sampling = Use(self.function.workers, "reads")
        if not any(sampling in node.uses() for node in walk(self)):
            raise PlanError(
                f"{self}, waits for {self.min_steps} steps, but its stream neither samples nor "
                "trains. Give it one that does, or leave out min_sample_timesteps_per_reporting."
            )

    def _steps(self) -> int:
        """A plan may train on recordings, or sample by direct calls, which no source counts."""
        counters = self.metrics.counters
        return (
            counters.get(STEPS_SAMPLED_COUNTER)
            or counters.get(STEPS_TRAINED_COUNTER)
            or self.function.workers.sampling.steps_sampled
        )

    def settings(self) -> dict[str, Any]:
        minimums = {"min_steps": self.min_steps, "min_seconds": self.min_seconds}
        return {name: value for name, value in minimums.items() if value}

    def state_dict(self) -> dict[str, Any]:
        own = {"steps_reported": self.steps_reported, "ready": InFlight(self._ready)}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.steps_reported = state["steps_reported"]
        self._ready = list(state.get("ready", ()))


class _Stopwatch:
    def __init__(self) -> None:
        self._banked = 0.0
        self._started: float | None = None

    def start(self) -> None:
        if self._started is None:
            self._started = perf_counter()

    def stop(self) -> None:
        self._banked, self._started = self.elapsed(), None

    def elapsed(self) -> float:
        return self._banked + (0.0 if self._started is None else perf_counter() - self._started)

    def lap(self) -> float:
        """The time so far. It starts again from 0."""
        seconds, self._banked, self._started = self.elapsed(), 0.0, perf_counter()
        return seconds


def _plain(figures: dict[Any, Any]) -> dict[Any, Any]:
    """A copy that later training cannot change, with numpy's and torch's values as Python's."""
    copied = dict(figures)
    for name, value in figures.items():
        if isinstance(value, dict):
            copied[name] = _plain(value)
        elif hasattr(value, "tolist"):
            copied[name] = value.tolist()
        elif isinstance(value, list):
            copied[name] = list(value)
    return copied


def _reporting_part(config: Mapping[str, Any] | Settings | None) -> ReportingConfig:
    """A dict may be a plan's whole config, so only a near miss of our own keys is refused."""
    if not isinstance(config, Mapping):
        return ReportingConfig.parse(config)
    known = [*ReportingConfig.names(), *OLDER_NAMES]
    for name in config.keys() - known:
        if config[name] is not None and get_close_matches(str(name), known, cutoff=_NEAR_MISS):
            hint = did_you_mean(name, known)
            raise PlanArgumentError(f"Unknown reporting setting {name!r}.{hint}")
    return ReportingConfig.parse(
        {name: config[name] for name in known if config.get(name) is not None}
    )
