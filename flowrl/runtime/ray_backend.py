"""Actors on a Ray cluster that the user has started.

Most of Ray's functions start a cluster when there is none, so each use here checks for one first.

The actors of a lost node are replaced on the others. One that Ray sends to the lost node before it
has noticed is replaced, and counted, again.
"""

import atexit
import concurrent.futures
import contextlib
import functools
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayTaskError

from flowrl.errors import FlowWarning, WorkerError
from flowrl.runtime.actor import Actor, ActorDied, Backend, Future
from flowrl.runtime.hosting import STOP_S, RemoteFuture, SharedPlace
from flowrl.runtime.interrupts import uninterrupted
from flowrl.runtime.ray_cluster import Resources, attach, checked_demand, free_places, require_room
from flowrl.runtime.ray_host import RayHost, from_store, to_store
from flowrl.runtime.serialization import Message, import_path, pack, pack_call, unsendable
from flowrl.runtime.waiting import Sleepers

PLACEMENT_WARNING_S = 15.0
# Ray's default, 15, lets any other program on a node starve the workers that a round waits for.
_NICENESS = "RAY_worker_niceness"
_RemoteHost: Any = ray.remote(RayHost)
_Reply = concurrent.futures.Future[Any]


@dataclass(frozen=True)
class _Shared:
    """A value that lies in the object store."""

    reference: ray.ObjectRef


class RayBackend(Backend):
    """Spreads actors over the cluster's nodes, each reserving `resources`: one CPU by default."""

    def __init__(self, resources: Resources | None = None) -> None:
        self._demand = checked_demand(resources)
        attach()

    def start(self, factory: Callable[..., Any], *args: Any, name: str) -> Actor:
        construction = _ray_arguments(factory, args, name)
        attach()
        require_room(name, self._demand, [link.demand for link in tuple(_alive)])
        with uninterrupted():
            return RayActor(name, _Link(name, self._demand, construction))

    def free_places(self) -> int:
        """How many actors the cluster could start now."""
        return free_places(self._demand)

    def share(self, value: Any) -> Any:
        try:
            message = pack(value)
        except Exception as error:
            raise unsendable({"the shared value": value}, "to the cluster", error) from error
        attach()
        return _Shared(ray.put(to_store(message)))


def _ray_arguments(function: Callable[..., Any], args: tuple[Any, ...], name: str) -> list[Any]:
    """The call as one message, followed by the references to its shared values."""
    references: list[ray.ObjectRef] = []
    plain = list(args)
    for place, value in enumerate(args):
        if type(value) is _Shared:
            plain[place] = SharedPlace(len(references))
            references.append(value.reference)
    return [to_store(pack_call(function, tuple(plain), name)), *references]


class RayActor(Actor):
    """The handle of a Ray actor. When it is collected, or the driver exits, the actor stops."""

    def __init__(self, name: str, link: "_Link") -> None:
        self.name = name
        self.link = link
        weakref.finalize(self, link.stop_in_background).atexit = False

    @property
    def pid(self) -> int | None:
        return self.link.pid

    def call(self, function: Callable[..., Any], *args: Any) -> Future:
        future = RayFuture(self)
        self.link.send(_ray_arguments(function, args, self.name), future)
        return future

    def request_stop(self) -> None:
        self.link.request_stop()

    def stop(self) -> None:
        self.link.stop()

    def kill(self) -> None:
        self.link.kill("was killed")


class RayFuture(RemoteFuture):
    """One of Ray's threads takes the reply in, and wakes whoever waits for it."""

    def __init__(self, actor: RayActor) -> None:
        super().__init__(actor)
        self._link = actor.link

    def done(self) -> bool:
        if not self.ready():
            self._link.notice_shutdown()
        return self.ready()

    def fileno(self) -> int:
        return self._link.sleepers.join(self).fileno()


class _Link:
    """A Ray actor, and the calls that it has not answered."""

    def __init__(self, name: str, demand: Resources, construction: list[Any]) -> None:
        self.demand = demand
        self.pid: int | None = None
        self.sleepers = Sleepers()
        self._name = name
        self._death: ActorDied | None = None
        self._closing: tuple[_Reply, float] | None = None
        # Ray drops an object when its last reference goes, so each is kept until it has arrived.
        self._unanswered: dict[ray.ObjectRef, weakref.ref[RayFuture]] = {}

        custom = dict(demand)
        self._handle = _RemoteHost.options(
            num_cpus=custom.pop("CPU", 0),
            num_gpus=custom.pop("GPU", 0),
            memory=custom.pop("memory", None),
            resources=custom,
            scheduling_strategy="SPREAD",
            max_restarts=0,
            enable_task_events=False,
            runtime_env={"env_vars": {_NICENESS: os.environ.get(_NICENESS, "0")}},
        ).remote(name, import_path())
        _alive.add(self)
        self._overdue = threading.Timer(PLACEMENT_WARNING_S, self._warn_of_placement)
        self._overdue.daemon = True
        self._overdue.start()
        self._handle.pid.remote().future().add_done_callback(self._on_placed)
        self._handle.build.remote(*construction)
        self._answer = self._handle.answer

    def send(self, arguments: list[Any], future: RayFuture) -> None:
        with uninterrupted():
            self.notice_shutdown()
            if self._death is None:
                reference = self._answer.remote(*arguments)
                self._unanswered[reference] = weakref.ref(future)
                reference.future().add_done_callback(functools.partial(self._on_reply, reference))
            if self._death is not None:
                future.settle(self._death)

    def notice_shutdown(self) -> None:
        if not ray.is_initialized():
            self.kill("ended when Ray was shut down")

    def request_stop(self) -> None:
        if self._closing is None and self._death is None and ray.is_initialized():
            with uninterrupted(), contextlib.suppress(Exception):  # Ray was started anew since.
                self._closing = self._handle.close.remote().future(), time.monotonic() + STOP_S

    def stop(self) -> None:
        try:
            self.request_stop()
            if self._closing is not None and self._death is None:
                closed, deadline = self._closing
                concurrent.futures.wait([closed], max(deadline - time.monotonic(), 0))
        finally:
            self.kill("was stopped")

    def stop_in_background(self) -> None:
        """Collection may happen in one of Ray's own threads, which must not wait for Ray."""
        if self._handle is not None:
            threading.Thread(target=self.stop, name="flowrl-stop", daemon=True).start()

    def kill(self, fate: str) -> None:
        with uninterrupted():
            death = self._declare_dead(fate)
            for reference in tuple(self._unanswered):
                self._settle(reference, death)
            handle, self._handle = self._handle, None
            if handle is not None and ray.is_initialized():
                with contextlib.suppress(Exception):  # Ray was started anew since.
                    ray.kill(handle)

    def _on_placed(self, reply: _Reply) -> None:
        self._overdue.cancel()
        if reply.exception() is None:
            self.pid = reply.result()

    def _on_reply(self, reference: ray.ObjectRef, reply: _Reply) -> None:
        error = reply.exception()
        if error is None:
            self._settle(reference, from_store(reply.result()))
        elif isinstance(error, RayTaskError):
            self._settle(reference, WorkerError(f"Ray could not serve {self._name}: {error}"))
        else:  # Ray settles the other calls too, and earlier replies may still be on their way.
            self._settle(reference, self._declare_dead(f"died. Ray reports: {error}"))

    def _settle(self, reference: ray.ObjectRef, reply: Message | WorkerError) -> None:
        caller = self._unanswered.pop(reference, None)
        if caller is not None and (future := caller()) is not None:
            future.settle(reply)
            self.sleepers.wake()

    def _warn_of_placement(self) -> None:
        if ray.is_initialized():
            free = ray.available_resources()
            warnings.warn(
                f"{self._name} has not started after {PLACEMENT_WARNING_S:g} s. It needs "
                f"{self.demand}, and the Ray cluster has "
                f"{ {resource: free.get(resource, 0.0) for resource in self.demand} } free.",
                FlowWarning,
                stacklevel=1,
            )

    def _declare_dead(self, fate: str) -> ActorDied:
        self._death = self._death or ActorDied(f"{self._name} {fate.rstrip('.')}.")
        self._overdue.cancel()
        _alive.discard(self)
        return self._death


_alive: set[_Link] = set()


@atexit.register  # After Ray's own hook, so it runs before that one disconnects.
def _stop_at_exit() -> None:
    links = tuple(_alive)
    for link in links:
        link.request_stop()
    for link in links:
        link.stop()
