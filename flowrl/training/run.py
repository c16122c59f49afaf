"""The loop behind `Algorithm.run`: train, log, save, and stop."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flowrl.checkpoint.store import Directory
from flowrl.errors import ConfigError, FlowWarning, require_count
from flowrl.ops.results import CollectMetrics, Result
from flowrl.reporting.progress import progress_display
from flowrl.runtime.interrupts import uninterrupted
from flowrl.settings import as_data
from flowrl.training.metric import Metric, Mode, Plateau
from flowrl.training.run_folder import RunFolder
from flowrl.training.stopping import KeyCheck, Stop, StopRule
from flowrl.training.stored_arguments import without_code
from flowrl.workers.evaluation import evaluation_result

Logger = Callable[[Result], Any]

_SECONDS_BETWEEN_CHECKPOINTS = 60.0


class Run:
    """One call of `Algorithm.run`. Making it checks the arguments, and touches nothing."""

    def __init__(
        self,
        algorithm: Any,
        stop: Stop,
        *,
        out: Directory | None = None,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 3,
        loggers: Iterable[Logger] = (),
        metric: str | None = None,
        mode: Mode | None = None,
        patience: int | None = None,
    ) -> None:
        self.algorithm = algorithm
        self.rule = StopRule(stop)
        self.folder = None if out is None else RunFolder(out, pinned=True)
        if checkpoint_every is not None:
            checkpoint_every = require_count("checkpoint_every", checkpoint_every)
            if out is None:
                raise ConfigError("checkpoint_every needs out=, the folder to write to.")
        self.checkpoint_every = checkpoint_every
        self.keep_checkpoints = require_count("keep_checkpoints", keep_checkpoints)
        self.loggers = list(loggers) if isinstance(loggers, Iterable) else [loggers]
        for logger in self.loggers:
            if not callable(logger) or isinstance(logger, type):
                raise ConfigError(f"A logger is an object such as JSONLogger(path): {logger!r}.")
        self.patience = None if patience is None else require_count("patience", patience)
        self._choose_metric(metric, mode)
        self._plateau = Plateau(self.metric)
        self._best_saved = -math.inf
        self._logged = algorithm.last_result
        self._saved_at = time.monotonic()
        self._is_saved = self._told_of_schedule = False
        self._occasional = {"evaluation": evaluation_result([])} if self.evaluates() else {}
        if self._has_standard_results():
            self._check_keys(CollectMetrics(algorithm.workers).figures())

    def _choose_metric(self, key: str | None, mode: Mode | None) -> None:
        if (key, mode) != (None, None) and not (self.folder or self.patience):
            raise ConfigError("metric and mode need out=, for the best checkpoint, or patience=.")
        stored = self.folder.options_of(self.algorithm.run_id) if self.folder else {}
        if key in (None, stored.get("named_metric")):
            # Or going on would delete the checkpoint that was best by the run's own metric.
            key, mode = stored.get("named_metric"), mode or stored.get("mode")
        self.metric = Metric.or_return(key, mode, self.evaluates())
        self._named_metric = key
        self._check_metric = KeyCheck("metric", [] if key is None else [key])
        # The training return rises with most results, so by default it saves nothing by itself.
        self._saves_each_best = key is not None or self.evaluates() or bool(self.patience)

    def evaluates(self) -> bool:
        return bool(self.algorithm.config.evaluation_interval)

    def _has_standard_results(self) -> bool:
        hooks = self.algorithm.workers.hooks
        is_standard = self.algorithm.plan.node.title == "StandardMetricsReporting"
        return is_standard and "on_train_result" not in hooks

    def _check_keys(self, result: Result) -> None:
        self.rule.check(self._occasional | result)
        self._check_metric(self._occasional | result)

    def finish(self, progress: bool) -> Result:
        with self.opened(progress):
            try:
                while not self.is_over():
                    self.step()
                self.conclude()
            except KeyboardInterrupt:
                self._log()
                self.save()
                raise
        return self.algorithm.last_result

    @contextlib.contextmanager
    def opened(self, progress: bool = False) -> Iterator[None]:
        """Claim the folder, and start the loggers."""
        algorithm = self.algorithm
        with contextlib.ExitStack() as stack:
            if self.folder:
                claim = self.folder.claimed(algorithm.run_id, algorithm.iteration, self._options())
                algorithm.run_id = stack.enter_context(claim)
                self.loggers.insert(0, self.folder.log)
                self._best_saved = self.folder.best_merit()
            if self.patience:
                self._recall_plateau()
            for logger in self.loggers:
                if hasattr(logger, "start_run"):
                    logger.start_run(self._info())
                if hasattr(logger, "end_run"):
                    stack.callback(logger.end_run)
            if progress:
                title = f"{type(algorithm).__name__}: {algorithm.workers.describe()}"
                display = progress_display(title, self.rule.standing)
                self.loggers.append(stack.enter_context(display))
            yield

    def _recall_plateau(self) -> None:
        """From the log, so that a resumed run stops where the uninterrupted one would."""
        earlier = self.folder.results() if self.folder else []
        for result in earlier or [self.algorithm.last_result]:
            if result.get("training_iteration", 0) > (self.algorithm.env_changed_at or 0):
                self._plateau.add(result)

    def is_over(self) -> bool:
        algorithm = self.algorithm
        if self.patience and self._plateau.length >= self.patience:
            return True
        if self.rule.function and algorithm.iteration == algorithm.env_changed_at:
            return False  # The last result has lost its scores, which the function may read.
        return bool(algorithm.last_result) and self.rule.is_met(algorithm.last_result)

    def step(self) -> None:
        self._is_saved = False
        self._warn_of_spent_schedule()
        result = self.next_result()
        self._log()
        self._check_keys(result)
        self._plateau.add(result)
        is_best = self._saves_each_best and self.metric.merit_of(result) > self._best_saved
        if is_best or self._is_time_to_save():
            self.save()

    def _warn_of_spent_schedule(self) -> None:
        schedule = self.algorithm.config.get("lr_schedule")
        end = schedule[-1][0] if schedule and not schedule[-1][1] else math.inf
        steps = self.algorithm.last_result.get("timesteps_total", 0)
        if steps >= end and not self._told_of_schedule:
            self._told_of_schedule = True
            message = (
                f"lr_schedule reached 0 at {end:,.0f} steps, so further training learns "
                "nothing. Give another lr or lr_schedule."
            )
            warnings.warn(message, FlowWarning, stacklevel=5)

    def next_result(self) -> Result:
        return self.algorithm.train()

    def conclude(self) -> None:
        self.save()
        if self._named_metric and max(self._plateau.best, self._best_saved) == -math.inf:
            message = f"No result has had a number for the metric {self.metric.key!r}."
            warnings.warn(message, FlowWarning, stacklevel=4)

    def _log(self) -> None:
        """Hand the newest result to every logger, once, wherever a Ctrl-C fell."""
        with uninterrupted():
            if (result := self.algorithm.last_result) is not self._logged:
                self._logged = result
                for logger in self.loggers:
                    logger(result)

    def _is_time_to_save(self) -> bool:
        if self.checkpoint_every:
            return self.algorithm.iteration % self.checkpoint_every == 0
        return time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_CHECKPOINTS

    def save(self) -> None:
        if self.folder and not self._is_saved:
            result = self.algorithm.last_result
            self.folder.add_checkpoint(self.algorithm.save, result, self.keep_checkpoints)
            self._best_saved = max(self._best_saved, self.metric.merit_of(result))
            self._is_saved, self._saved_at = True, time.monotonic()

    def _options(self) -> dict[str, Any]:
        return {
            **identity_of(self.algorithm),
            "env_changed_at": self.algorithm.env_changed_at,
            "stop": None if self.rule.function else self.rule.targets,
            "checkpoint_every": self.checkpoint_every,
            "keep_checkpoints": self.keep_checkpoints,
            "metric": self.metric.key,
            "named_metric": self._named_metric,
            "mode": self.metric.mode,
            "patience": self.patience,
        }

    def _info(self) -> dict[str, Any]:
        """What a logger's `start_run` is told."""
        return {
            **identity_of(self.algorithm),
            "config": as_data(self.algorithm.config),
            "id": self.algorithm.run_id if self.folder else None,
            "name": self.folder.name if self.folder else None,
            "last_result": self.algorithm.last_result,
        }


def identity_of(algorithm: Any) -> dict[str, Any]:
    """What a run folder records of what is trained in it."""
    return {
        "algorithm": type(algorithm).__name__,
        "env": algorithm.workers.spec.env.id,
        "config": without_code(algorithm.config.to_dict(), {}),
    }
