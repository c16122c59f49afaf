"""Training jobs side by side, on processes or on Ray."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

from flowrl.errors import FlowError, FlowWarning, WorkerError, require_count
from flowrl.experiments.jobs import ERROR_FILE, Host, Job
from flowrl.ops.results import Result
from flowrl.runtime.actor import Actor, ActorDied, Future, stop_all
from flowrl.runtime.backends import get_backend
from flowrl.runtime.waiting import wait
from flowrl.workers.limits import usable_cores


class Event(NamedTuple):
    job: Job
    result: Result  # The latest; empty if it has none.
    is_over: bool
    milestone: int | None = None
    error: WorkerError | None = None

    @property
    def cause(self) -> str:
        """The error, without its traceback."""
        return str(self.error).partition("\n\n")[0].removeprefix("the run raised ")


@dataclass
class _Busy:
    actor: Actor
    job: Job
    reply: Future
    result: Result
    is_dropped: bool = False
    is_retry: bool = False


class Pool:
    """Use it in a `with` block. At Ctrl-C each job that is under way writes a checkpoint.

    A job whose process is killed, as for lack of memory, gets one more try.

    `config` is that of a typical job, which says how many cores each needs.
    """

    def __init__(self, config: Any, parallel: int | None, backend: str) -> None:
        threads = 1 if config.learner_threads == "auto" else config.learner_threads
        own_workers = config.num_workers if config.backend == "multiprocess" else 0
        self._cores = own_workers + threads * config.num_learners
        gpus = config.num_learners if config.device.startswith("cuda") else 0
        resources = {"CPU": self._cores, "GPU": gpus} if backend == "ray" else None
        self._backend = get_backend(backend, resources=resources)
        if backend == "ray":
            room = cast(Any, self._backend).free_places()
        else:
            room = 1 if backend == "inline" else usable_cores() // self._cores
        self.size = max(room, 1) if parallel is None else require_count("parallel", parallel)
        self._actors: list[Actor] = []
        self._idle: list[Actor] = []
        self._busy: list[_Busy] = []
        self._warned: set[str] = set()

    def events(self, jobs: Iterable[Job]) -> Iterator[Event]:
        """Train them all. Each is taken from `jobs` only when there is room for it."""
        jobs = iter(jobs)
        while True:
            while len(self._busy) < self.size and (job := next(jobs, None)):
                self._start(job)
            if not self._busy:
                return
            if not (answered := [busy for busy in self._busy if busy.reply.done()]):
                wait([busy.reply for busy in self._busy])
            for busy in answered:
                event = self._event_of(busy)
                if _was_killed(event.error) and not busy.is_retry:
                    message = f"{busy.job.out} goes on from its last checkpoint, as {event.error}"
                    warnings.warn(message, FlowWarning, stacklevel=2)
                    self._follow(busy, event)
                    self._start(busy.job).is_retry = True
                    continue
                yield event
                self._follow(busy, event)

    def drop(self, job: Job) -> None:
        """End the job of the latest event where it stands."""
        next(busy for busy in self._busy if busy.job is job).is_dropped = True

    def _start(self, job: Job) -> _Busy:
        if not self._idle:
            self._actors.append(self._backend.start(Host, self._cores, name="the run"))
            self._idle.append(self._actors[-1])
        actor = self._idle.pop()
        self._busy.append(_Busy(actor, job, actor.call(Host.advance, job), {}))
        return self._busy[-1]

    def _event_of(self, busy: _Busy) -> Event:
        try:
            report = busy.reply.outcome()
        except WorkerError as error:
            with contextlib.suppress(OSError):
                busy.job.out.mkdir(exist_ok=True)
                (busy.job.out / ERROR_FILE).write_text(f"{error}\n", "utf-8", "backslashreplace")
            return Event(busy.job, busy.result, True, error=error)
        for message, category in report.warnings:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, category, stacklevel=2)
        busy.result = report.result
        return Event(busy.job, report.result, report.is_over, report.milestone)

    def _follow(self, busy: _Busy, event: Event) -> None:
        if not (event.is_over or busy.is_dropped):
            busy.reply = busy.actor.call(Host.advance, None)
            return
        # Any other error, such as one of CUDA's, may have spoilt the process.
        kind = getattr(event.error, "original_type", Exception)
        if event.error is None or issubclass(kind, FlowError):
            busy.actor.call(Host.close)
            self._idle.append(busy.actor)
        else:
            busy.actor.stop()
            self._actors.remove(busy.actor)
        self._busy.remove(busy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        try:
            if kind is KeyboardInterrupt:
                for reply in [actor.call(Host.pause) for actor in self._actors]:
                    with contextlib.suppress(WorkerError):
                        reply.result()
        finally:
            stop_all(self._actors)


def _was_killed(error: WorkerError | None) -> bool:
    """By a signal, or with its Ray node."""
    return isinstance(error, ActorDied) and (error.exit_code is None or error.exit_code < 0)
