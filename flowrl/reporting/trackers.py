"""Loggers for the experiment trackers Weights & Biases and MLflow."""

import contextlib
import fcntl
import os
import re
import sys
import time
import warnings
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

from flowrl.errors import ConfigError, FlowWarning, import_extra
from flowrl.flow.operator import Operator
from flowrl.reporting.loggers import finite_numbers, flatten, require_result

Status = Literal["FINISHED", "FAILED", "KILLED"]

_STEPS = "timesteps_total"
_LONGEST_NAME = 240  # MLflow takes 250 characters, which leaves room for a suffix.
_LONGEST_VALUE = 6000  # Of a parameter in MLflow.
_FOLDER_TAG = "flowrl.run_id"


class _TrackerLogger(Operator, ABC):
    """Holds nothing of its tracker's between runs, so it can be pickled then."""

    applied_with = "for_each"
    driver_only = True

    _is_open = _has_failed = False
    _own_id: str | None = None  # Of the tracker's run that it started last.
    _results = 0
    _earlier_error: BaseException | None = None  # One that was being handled at the start.

    def start_run(self, info: Mapping[str, Any]) -> None:
        """Open the tracker's run. `Algorithm.run` calls this; in a plan, the first result does.

        Args:
            info: The run folder's `id` and `name`, the `algorithm`, `env` and `config`, and the
                `last_result`, which is empty for a new run.
        """
        self.end_run()
        if info.get("id") or not info.get("last_result"):
            self._own_id, self._results = None, 0
        self._start(info)

    def _start(self, info: Mapping[str, Any]) -> None:
        about = {key: info[key] for key in ("algorithm", "env") if info.get(key) is not None}
        self._open(info.get("id"), info.get("name"), about | dict(info.get("config") or {}))
        self._is_open, self._earlier_error = True, sys.exception()

    def __call__(self, result: Any) -> Any:
        require_result(self, result)
        if not self._is_open:
            self._start({})
        self._results += 1
        numbers = _with_safe_names(finite_numbers(result))
        try:
            self._write(numbers, int(result.get(_STEPS) or self._results))
        except Exception as error:  # An outage of the tracker must not cost the training.
            if not self._has_failed:
                self._has_failed = True
                message = f"{type(self).__name__} lost a result, and may lose more: {error!r:.300}"
                warnings.warn(message, FlowWarning, stacklevel=2)
        return result

    def end_run(self) -> None:
        """Finish the tracker's run, unless you started it. `Algorithm.run` calls this, and so does
        a plan that closes.
        """
        if not self._is_open:
            return
        error, earlier = sys.exception(), self._earlier_error
        self._is_open, self._earlier_error = False, None
        if error is None or error is earlier:
            self._finish("FINISHED")
        else:
            self._finish("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")

    def close(self) -> None:
        self.end_run()

    def state_dict(self) -> dict[str, Any]:
        return {"own_id": self._own_id, "results": self._results}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not self._is_open:
            self._own_id, self._results = state["own_id"], state["results"]

    def _warn_of_unused(self, arguments: Mapping[str, Any]) -> None:
        if names := [name for name, value in arguments.items() if value is not None]:
            warnings.warn(
                f"{type(self).__name__} writes to the run that you have started, so it makes no "
                f"use of {', '.join(names)}.",
                FlowWarning,
                stacklevel=2,
            )

    @abstractmethod
    def _open(self, folder_id: str | None, name: str | None, settings: dict[str, Any]) -> None: ...

    @abstractmethod
    def _write(self, numbers: dict[str, float], step: int) -> None: ...

    @abstractmethod
    def _finish(self, status: Status) -> None: ...


class WandbLogger(_TrackerLogger):
    """A logger that sends every finite number of each result to Weights & Biases.

    The step, and the x axis of the charts, is `timesteps_total`, and the settings become the run's
    config. Nested keys are joined by slashes, and unusual characters in them become underscores.
    It needs the extra `wandb`.

    If you have called `wandb.init`, it writes to that run and leaves it open. Otherwise it starts
    and finishes one with the run folder's name and id, in which a resumed run goes on. W&B's own
    step never goes back, so after a return to an earlier checkpoint only the x axis is true.

    Args:
        project: The W&B project. None leaves the choice to `wandb`.
        **options: Other arguments of `wandb.init`, such as `entity`, `group`, `tags` or `mode`.
    """

    def __init__(self, project: str | None = None, **options: Any) -> None:
        self._wandb()
        self.project, self.options = project, options
        self._run: Any = None
        self._is_own = False
        self._charted: set[str] = set()

    @staticmethod
    def _wandb() -> Any:
        return import_extra("wandb", package="wandb", needed_for="WandbLogger")

    def _open(self, folder_id: str | None, name: str | None, settings: dict[str, Any]) -> None:
        wandb, options = self._wandb(), {"project": self.project, **self.options}
        self._run, self._is_own, self._charted = wandb.run, wandb.run is None, {_STEPS}
        if self._is_own:
            run_id = folder_id or self._own_id
            usual = {"id": run_id, "name": name, "resume": "allow" if run_id else None}
            try:
                # It stays out of `wandb.run`, where the next logger would take it for the user's.
                self._run = wandb.init(**usual | {"reinit": "create_new"} | options)
            except (wandb.Error, TypeError, ValueError) as error:
                raise ConfigError(f"WandbLogger cannot start a run: {error}") from error
            self._own_id = self._run.id
        else:
            self._warn_of_unused(options)
        self._run.config.update(settings, allow_val_change=True)

    def _write(self, numbers: dict[str, float], step: int) -> None:
        for name in sorted(numbers.keys() - self._charted):
            self._charted.add(name)
            self._run.define_metric(name, step_metric=_STEPS)
        # W&B drops a row whose step is not past the last one.
        self._run.log(numbers | {_STEPS: step}, step=max(step, self._run.step), commit=True)

    def _finish(self, status: Status) -> None:
        run, self._run = self._run, None
        if self._is_own:
            run.finish(exit_code={"FINISHED": 0, "FAILED": 1, "KILLED": 255}[status])


class MLflowLogger(_TrackerLogger):
    """A logger that sends every finite number of each result to MLflow.

    The step is `timesteps_total`, and the settings become the run's params. Nested keys are joined
    by slashes, and unusual characters in them become underscores. It needs the extra `mlflow`.

    If you have called `mlflow.start_run`, it writes to that run and leaves it open. Otherwise it
    starts and ends one with the run folder's name, in which a resumed run goes on. MLflow never
    changes a param, so a setting that a resumed run changes becomes the tag `changed/NAME`. Nor
    does it drop a value, so steps that are trained again have two.

    Args:
        experiment: The experiment's name. It is made if it is new. None is the one set by
            `mlflow.set_experiment` or MLflow's environment variables, or else "flowrl".
        tracking_uri: The server or store. None is MLflow's own setting, which by default is the
            file `mlflow.db` in the working directory.
        tags: Tags for the run.
    """

    def __init__(
        self,
        experiment: str | None = None,
        *,
        tracking_uri: str | os.PathLike[str] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        self._mlflow()
        self.experiment = experiment
        self.tracking_uri = None if tracking_uri is None else os.fspath(tracking_uri)
        self.tags = dict(tags or {})
        self._client: Any = None
        self._run_id = ""
        self._ending: weakref.finalize | None = None  # Of a run of its own.

    @staticmethod
    def _mlflow() -> Any:
        return import_extra("mlflow", package="mlflow", needed_for="MLflowLogger")

    def _open(self, folder_id: str | None, name: str | None, settings: dict[str, Any]) -> None:
        mlflow = self._mlflow()
        tags = self.tags | ({_FOLDER_TAG: _safe_name(folder_id)} if folder_id else {})
        try:
            if run := mlflow.active_run():
                self._warn_of_unused(
                    {"experiment": self.experiment, "tracking_uri": self.tracking_uri}
                )
                self._client = mlflow.MlflowClient()
            else:
                with open(mlflow.__file__, "rb") as any_shared_file:
                    # Parallel runs would each create the tables of a new store.
                    fcntl.flock(any_shared_file, fcntl.LOCK_EX)
                    self._client = client = mlflow.MlflowClient(self.tracking_uri)
                    run = self._own_run(tags.get(_FOLDER_TAG), name)
                self._own_id = run.info.run_id
                # A plan that is never closed would leave it running for good.
                self._ending = weakref.finalize(self, client.set_terminated, self._own_id)
            self._run_id = run.info.run_id
            self._describe(settings, tags)
        except mlflow.MlflowException as error:
            self._finish("FAILED")
            raise ConfigError(f"MLflowLogger cannot start a run: {error}") from error

    def _own_run(self, folder_id: str | None, name: str | None) -> Any:
        client, experiment = self._client, self._experiment_id()
        if folder_id:
            found = client.search_runs([experiment], f"tags.`{_FOLDER_TAG}` = '{folder_id}'")
        elif self._own_id:
            found = client.search_runs([experiment], f"run_id = '{_safe_name(self._own_id)}'")
        else:
            found = []
        if not found:
            return client.create_run(experiment, run_name=name)
        client.update_run(found[0].info.run_id, status="RUNNING")
        return found[0]

    def _experiment_id(self) -> str:
        name = self.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return chosen
        client, name = self._client, name or "flowrl"
        if client.get_experiment_by_name(name) is None:
            try:
                client.create_experiment(name)
            except self._mlflow().MlflowException:
                if client.get_experiment_by_name(name) is None:  # Or a parallel run was faster.
                    raise
        return client.get_experiment_by_name(name).experiment_id

    def _describe(self, settings: dict[str, Any], tags: dict[str, Any]) -> None:
        from mlflow.entities import Param, RunTag

        stored, params = self._client.get_run(self._run_id).data, []
        for name, value in _with_safe_names(flatten(settings)).items():
            text, tag = str(value)[:_LONGEST_VALUE], f"changed/{name}"
            if name not in stored.params:
                params.append(Param(name, text))
            elif text != stored.params[name] or tag in stored.tags:
                tags[tag] = text
        run_tags = [RunTag(name, str(value)) for name, value in _with_safe_names(tags).items()]
        self._client.log_batch(self._run_id, params=params, tags=run_tags)

    def _write(self, numbers: dict[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(name, float(value), now, step) for name, value in numbers.items()]
        self._client.log_batch(self._run_id, metrics=metrics)

    def _finish(self, status: Status) -> None:
        client, ending, self._client, self._ending = self._client, self._ending, None, None
        if ending and ending.detach():
            with contextlib.suppress(*[Exception] if self._has_failed else []):
                client.set_terminated(self._own_id, status)


def _with_safe_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """A name that would meet another once it is safe gets a checksum too."""
    safe = {}
    for name, value in values.items():
        new = _safe_name(name)
        if new != name and (new in values or new in safe):
            new += f"_{zlib.crc32(name.encode(errors='replace')):08x}"
        safe[new] = value
    return safe


def _safe_name(name: str) -> str:
    """One that both trackers take. To MLflow it is a path, so no part may be empty, or a dot."""
    parts = re.sub(r"[^\w./ -]", "_", name[:_LONGEST_NAME]).split("/")
    return "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)[:_LONGEST_NAME]
