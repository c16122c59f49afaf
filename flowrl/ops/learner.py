"""A learner that trains while the plan goes on sampling."""

import queue
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from flowrl.errors import PlanError
from flowrl.flow.held import Held
from flowrl.flow.metrics import Metrics
from flowrl.flow.queues import Listener, as_channel
from flowrl.flow.resource import Channel, Resource, Use
from flowrl.ops.several_learners import trainer
from flowrl.ops.train import record_training
from flowrl.runtime.waiting import Bell, wait

if TYPE_CHECKING:
    from flowrl.workers.worker_set import WorkerSet

_MAX_UNREAD_RESULTS = 8


class LearnerThread(Resource):
    """Trains on what is put in `inqueue`, and puts `(batch, info)` in `outqueue`.

    Feed it with `Enqueue(learner.inqueue)` and read it with `Dequeue(learner.outqueue)`, which
    starts it, counts its steps, raises its exceptions, and ends it when the plan closes. It leaves
    sending weights to `BroadcastWeights`. `inqueue` may be a `queue.Queue` or a `CircularBuffer`;
    the other arguments are `TrainOneStep`'s.
    """

    kind = "thread"

    def __init__(
        self,
        workers: "WorkerSet",
        inqueue: queue.Queue[Any] | Channel | None = None,
        policies: Sequence[str] | None = None,
        num_sgd_iter: int = 1,
        sgd_minibatch_size: int = 0,
    ) -> None:
        self.inqueue = queue.Queue(maxsize=4) if inqueue is None else inqueue
        self.outqueue = _Results(self)
        self._input = as_channel(self.inqueue)
        self._train = trainer(workers, policies, num_sgd_iter, sgd_minibatch_size)
        self._busy = threading.Lock()
        self._not_paused = threading.Event()
        self._not_paused.set()
        self._thread: threading.Thread | None = None
        self._listener: Listener | None = None
        self._stopping = False
        self._seconds = 0.0
        self.failure: BaseException | None = None
        workers.on_stop(_weakly(self.stop))

    def start(self) -> None:
        if self._stopping:
            raise PlanError("The learner thread has been stopped.")
        if self._thread is None:
            self._listener = Listener(self._input)
            args = (weakref.ref(self), self._listener.bell)
            weakref.finalize(self, self._listener.bell.ring)
            self._thread = threading.Thread(
                target=_run, args=args, name="flowrl-learner", daemon=True
            )
            self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self.resume_reading()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()
            assert self._listener is not None
            self._listener.close()

    def resume_reading(self) -> None:
        if self._listener is not None:
            self._listener.bell.ring()

    def work(self) -> bool | None:
        """Train on one batch. False if there is none or no room for its result; None to end."""
        assert self._listener is not None
        self._not_paused.wait()
        with self._busy:
            if len(self.outqueue.results) >= _MAX_UNREAD_RESULTS:
                self._listener.bell.clear()
            if self._stopping:
                return None
            if len(self.outqueue.results) >= _MAX_UNREAD_RESULTS:
                return False
            try:
                return self._train_on_next(self._listener)
            except BaseException as error:
                error.add_note("in the learner thread")
                self.failure = error
                self.outqueue.ring()
                return None

    def _train_on_next(self, listener: Listener) -> bool | None:
        timings = Metrics()
        try:
            batch = listener.get(timings)
        except queue.Empty:
            return None if self._stopping else False
        with timings.timers["learn"] as timer:
            infos = self._train.learn(batch)
        self._seconds += timer.total
        seconds = {name: timer.total for name, timer in timings.timers.items()}
        self.outqueue.results.append((batch, infos, seconds))
        self.outqueue.ring()
        return True

    def pause(self) -> None:
        self._not_paused.clear()
        with self._busy:
            pass

    def resume(self) -> None:
        self._not_paused.set()

    def uses(self) -> Iterable[Use]:
        workers = Use(self._train.workers, "uses")
        return [Use(self._input, "reads"), Use(self.outqueue, "writes"), workers]

    def work_seconds(self) -> dict[str, float]:
        return {"learn": self._seconds}


class _Results(Channel):
    """The learner's output. Its steps are counted here, so only the plan's thread has metrics."""

    def __init__(self, learner: LearnerThread) -> None:
        super().__init__()
        self.learner = learner
        self.results: deque[tuple[Any, Any, dict[str, float]]] = deque()

    def try_put(self, item: Any, metrics: Metrics) -> bool:
        raise PlanError("Only the learner writes to its outqueue. Enqueue to its inqueue.")

    def try_get(self, metrics: Metrics) -> Any:
        if self.learner.failure is not None:
            raise self.learner.failure
        self.learner.start()
        if not self.results:
            raise queue.Empty
        batch, infos, seconds = self.results.popleft()
        if len(self.results) >= _MAX_UNREAD_RESULTS - 1:
            self.learner.resume_reading()
        record_training(metrics, None, infos, batch.count, batch.agent_steps())
        for name, spent in seconds.items():
            metrics.timers[name].push(spent)
        return batch, infos

    def unsubscribe(self, bell: Bell) -> None:
        super().unsubscribe(bell)
        if not self._bells:
            self.learner.stop()

    def describe(self) -> str:
        return "learner results"

    def uses(self) -> Iterable[Use]:
        return [Use(self.learner, "uses")]

    def statistics(self) -> dict[str, float]:
        return {"size": len(self.results)}

    def state_dict(self) -> dict[str, Any]:
        return {"results": Held(self.results)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.results = deque(state["results"])
        self.learner.resume_reading()


def _run(reference: "weakref.ref[LearnerThread]", bell: Bell) -> None:
    """Holds its learner only while it works, so that a plan that is dropped takes it along."""
    while learner := reference():
        worked = learner.work()
        del learner
        if worked is None:
            return
        if not worked:
            wait([bell])


def _weakly(method: Any) -> Any:
    reference = weakref.WeakMethod(method)
    return lambda: (alive := reference()) and alive()
