"""Several learners, each of which computes the gradient of a part of every minibatch."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from flowrl.errors import ConfigError, DataError, WorkerError, require_count
from flowrl.learning.collective import Collective
from flowrl.learning.devices import resolve_device
from flowrl.learning.replicas import HelperLearner, Part, Replica, rounds, shapes_of
from flowrl.learning.sources import Descend
from flowrl.learning.update import Update
from flowrl.losses.columns import Columns, Rows, count_rows, is_numeric, take
from flowrl.losses.outputs import Outputs, on_host
from flowrl.runtime.actor import ActorDied, Future
from flowrl.runtime.backends import get_backend
from flowrl.runtime.waiting import wait

_DEATH_NOTICE_S = 2.0


class LearnerGroup:
    """This process and `num_learners - 1` others: on the CPU, or on one GPU each from `device` up.

    An attached update gives the step that it would give alone, if its loss is a mean over rows.
    """

    def __init__(self, num_learners: int, device: str | torch.device = "cpu") -> None:
        self.num_learners = require_count("num_learners", num_learners)
        self._device, *others = _devices(self.num_learners, resolve_device(device))
        backend = get_backend("multiprocess")
        self.helpers = [
            backend.start(HelperLearner, rank, str(own), name=f"Learner {rank}")
            for rank, own in enumerate(others, start=1)
        ]
        self._failure: str | None = None
        self._collective: Collective | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._attached: dict[Hashable, list[Update]] = {}
        self._lock = threading.RLock()

    def attach(
        self,
        key: Hashable,
        make_replica: Callable[[str], Replica],
        policy: Replica,
        *,
        row_multiple: int = 1,
    ) -> None:
        """From now on, share the work of the updates of `policy` among the learners.

        `make_replica(device)` builds it again in another process, where it is sent the policy's
        snapshot before each batch.
        Each learner's part of a minibatch is a multiple of `row_multiple` rows.
        """
        row_multiple = require_count("row_multiple", row_multiple)
        if not self.helpers:
            return
        self.detach(key)
        expected = shapes_of(policy)
        if any(shapes != expected for shapes in self.ask(HelperLearner.attach, key, make_replica)):
            raise ConfigError(
                f"The copy of {key!r} that another learner built has other weights or updates "
                "than the original."
            )
        self._attached[key] = list(policy.updates.values())
        for name, update in policy.updates.items():
            update.source = _SharedSource(self, (key, name), policy, row_multiple)

    def detach(self, key: Hashable) -> None:
        """Let the updates attached under `key` work alone again."""
        for update in self._attached.pop(key, ()):
            update.source = update.local
        for helper in self.helpers:
            helper.call(HelperLearner.detach, key)

    def ask(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        """Every other learner's answer."""
        with self._lock:
            self._require_usable()
            return _results([helper.call(method, *args) for helper in self.helpers])

    @contextlib.contextmanager
    def working(self, jobs: Sequence[tuple[Any, ...]]) -> Iterator[tuple[Collective, list[Future]]]:
        """Set each other learner to its job, for the driver to do its own in the block."""
        with self._lock:
            self._require_usable()
            futures: list[Future] = []
            try:
                collective = self._collective = self._collective or self._connect()
                for helper, job in zip(self.helpers, jobs, strict=True):
                    futures.append(helper.call(HelperLearner.work, *job))
                collective.check = lambda: _raise_failures(futures)
                yield collective, futures
            except BaseException as error:
                if isinstance(error, WorkerError) or not (
                    self._collective and self._collective.idle
                ):
                    self._fail(error, futures)
                raise

    def _connect(self) -> Collective:
        self.ask(HelperLearner.ready)
        # It stays until the group ends, as NCCL goes on reading the store.
        self._folder = tempfile.TemporaryDirectory(prefix="flowrl-learners-")
        meeting_point, size = os.path.join(self._folder.name, "rendezvous"), self.num_learners
        joined = [helper.call(HelperLearner.join, meeting_point, size) for helper in self.helpers]
        try:
            collective = Collective(meeting_point, 0, size, self._device)
        except RuntimeError as error:
            raise WorkerError(f"The learners could not connect: {error}") from error
        _results(joined)
        return collective

    def _fail(self, error: BaseException, futures: list[Future]) -> None:
        """End the group, whose learners are out of step. Raises the death behind it, if any."""
        death = _first_death(futures) if isinstance(error, WorkerError) else None
        self._failure = f"failed earlier: {death or error!r}"
        for helper in self.helpers:
            helper.kill()
        self._disconnect()
        if death and death is not error:
            raise death from None

    def _require_usable(self) -> None:
        if self._failure:
            raise WorkerError(f"The group of learners {self._failure}")

    def _disconnect(self) -> None:
        if self._collective:
            self._collective.close()
        self._collective = None
        if self._folder:
            self._folder.cleanup()

    def close(self) -> None:
        """Detach every update and end the other learners."""
        for key in list(self._attached):
            self.detach(key)
        self._failure = self._failure or "was closed."
        for helper in self.helpers:
            helper.stop()
        self._disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _SharedSource:
    """The `GradientSource` of an attached update."""

    def __init__(
        self,
        group: LearnerGroup,
        address: tuple[Hashable, str],
        policy: Replica,
        row_multiple: int,
    ) -> None:
        self._group = group
        self._address = address
        self._policy = policy
        self._update = policy.updates[address[1]]
        self._row_multiple = row_multiple
        self.load_state_dict(self._update.local.state_dict())

    def run(self, columns: Columns, cuts: Sequence[Rows], descend: Descend) -> list[Outputs]:
        every_row = np.arange(count_rows(columns))
        splits = [self._split(take(every_row, rows)) for rows in cuts]
        own_parts, *their_parts = zip(*splits, strict=True)
        snapshot = self._policy.snapshot(whole=True)
        jobs = [
            (*self._address, snapshot, *_only_the_rows_of(parts, columns)) for parts in their_parts
        ]
        own, totals = [], []
        with self._group.working(jobs) as (collective, futures):
            steps = rounds(collective, self._update, columns, own_parts)
            with contextlib.closing(steps):
                for outputs, total in steps:
                    own.append(outputs)
                    totals.append(total)
                    if not descend(totals[-1]):
                        break
            by_learner = [[on_host(outputs) for outputs in own], *_results(futures)]
        return [
            _merged([each[index] for each in by_learner], splits[index]) | total
            for index, total in enumerate(totals)
        ]

    def _split(self, rows: np.ndarray) -> list[Part]:
        if len(rows) % self._row_multiple:
            raise DataError(
                f"A minibatch of {len(rows)} rows is not whole sequences of {self._row_multiple}."
            )
        pieces = np.array_split(rows.reshape(-1, self._row_multiple), self._group.num_learners)
        return [Part(piece.ravel(), piece.size / len(rows)) for piece in pieces]

    def state_dict(self) -> dict[str, Any]:
        local = self._update.local
        with contextlib.suppress(WorkerError):  # The weights are worth saving without the others.
            local.replicas = self._group.ask(HelperLearner.save, *self._address)
        return local.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._update.local.load_state_dict(state)
        self._group.ask(HelperLearner.load, *self._address, dict(state))


def _devices(count: int, first: torch.device) -> list[torch.device]:
    if first.type == "cuda":
        if first.index + count > (found := torch.cuda.device_count()):
            raise ConfigError(
                f"num_learners={count} needs a GPU for each learner, from {first} up, but CUDA "
                f"finds only {found}."
            )
        return [torch.device("cuda", first.index + rank) for rank in range(count)]
    if first.type != "cpu" and count > 1:
        raise ConfigError(f"Several learners need the device 'cpu' or 'cuda', not {first.type!r}.")
    return [first] * count


def _only_the_rows_of(parts: Sequence[Part], columns: Columns) -> tuple[Columns, list[Part]]:
    needed = np.unique(np.concatenate([part.rows for part in parts]))
    return (
        {name: take(column, needed) for name, column in columns.items() if is_numeric(column)},
        [Part(np.searchsorted(needed, part.rows), part.fraction) for part in parts],
    )


def _merged(by_learner: list[Outputs], parts: list[Part]) -> Outputs:
    """Statistics weighted by rows, and per-row outputs joined."""
    worked = [pair for pair in zip(by_learner, parts, strict=True) if len(pair[1].rows)]
    return {
        name: sum(outputs[name] * part.fraction for outputs, part in worked)
        if isinstance(first, float)
        else np.concatenate([outputs[name] for outputs, _ in worked])
        for name, first in by_learner[0].items()
    }


def _raise_failures(futures: list[Future]) -> None:
    for future in futures:
        if future.done():
            future.outcome()


def _results(futures: list[Future]) -> list[Any]:
    """Every result; or the first failure, without waiting for learners that it leaves stuck."""
    while pending := [future for future in futures if not future.done()]:
        _raise_failures(futures)
        wait(pending)
    return [future.outcome() for future in futures]


def _first_death(futures: list[Future]) -> ActorDied | None:
    """The others only report a lost connection, and may do so before the death is known."""
    for future in futures:
        try:
            future.result(_DEATH_NOTICE_S / len(futures))
        except ActorDied as death:
            return death
        except (WorkerError, TimeoutError):
            continue
    return None
