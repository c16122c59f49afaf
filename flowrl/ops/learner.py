"""A learner that trains while the plan goes on sampling."""

import queue
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from flowrl.checkpoint.storable import InFlight
from flowrl.data.batch import Batch, require_batch
from flowrl.errors import PlanError
from flowrl.flow.metrics import Metrics
from flowrl.flow.queues import Listener, as_channel
from flowrl.flow.resource import Channel, Resource, Use
from flowrl.ops.train import Infos, TrainOneStep, record_training
from flowrl.runtime.interrupts import uninterrupted
from flowrl.runtime.waiting import Bell, wait

if TYPE_CHECKING:
    from flowrl.workers.policy_holder import PolicyHolder

_MAX_UNREAD_RESULTS = 8


class LearnerThread(Resource):
    """A thread that trains while the plan goes on sampling.

    It takes batches from `Enqueue(learner.inqueue)`, and gives `(batch, info)` to
    `Dequeue(learner.outqueue)`. That `Dequeue` starts it, counts its steps and raises its
    exceptions. It ends with the plan or the workers. It sends no weights: put `BroadcastWeights`
    after the `Dequeue`.

    Args:
        workers: The `WorkerSet` or `Learner` that has the policies.
        inqueue: A `queue.Queue`, by default of 4 batches, with which sampling waits for a slow
            learner. Or a `CircularBuffer`, which drops and counts the oldest batch instead.
        policies: The ids of the policies; by default, the workers' `policies_to_train`.
        num_sgd_iter: The epochs over each batch.
        sgd_minibatch_size: The most rows in a minibatch; 0 is the whole batch.

    Attributes:
        inqueue: The queue of batches to train on.
        outqueue: The queue of results.
    """

    kind = "thread"

    def __init__(
        self,
        workers: "PolicyHolder",
        inqueue: queue.Queue[Any] | Channel | None = None,
        policies: Sequence[str] | None = None,
        num_sgd_iter: int = 1,
        sgd_minibatch_size: int = 0,
    ) -> None:
        self.inqueue = queue.Queue(maxsize=4) if inqueue is None else inqueue
        self.outqueue = _Results(self)
        self._input = as_channel(self.inqueue)
        self._train = TrainOneStep(workers, policies, num_sgd_iter, sgd_minibatch_size)
        self._listener = Listener(self._input)
        self._thread: threading.Thread | None = None
        self._training = threading.Lock()
        self._not_paused = threading.Event()
        self._not_paused.set()
        self._stopped = False
        self._seconds = 0.0
        self.failure: BaseException | None = None
        weakref.finalize(self, self._listener.bell.ring)
        workers.expect("learner thread")
        workers.on_stop(_weakly(self.stop))

    def start(self) -> None:
        if self._stopped:
            raise PlanError("The learner thread has been stopped, with its plan or its workers.")
        if self._thread is None:
            args = (weakref.ref(self), self._listener.bell)
            thread = threading.Thread(target=_run, args=args, name="flowrl-learner", daemon=True)
            with uninterrupted():
                thread.start()
                self._thread = thread

    def stop(self) -> None:
        """End the thread for good, once it has finished the batch in hand."""
        self._stopped = True
        self.resume()
        self.wake()
        self.outqueue.ring()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()
        self._listener.close()

    def wake(self) -> None:
        self._listener.bell.ring()

    def pause(self) -> None:
        self._not_paused.clear()
        with self._training:
            pass

    def resume(self) -> None:
        self._not_paused.set()

    @property
    def _ended(self) -> bool:
        return self._stopped or self.failure is not None

    def _step(self) -> bool:
        """Train on one batch. False if there is none, or no room for its result."""
        self._not_paused.wait()
        with self._training:
            if not self._not_paused.is_set():  # A pause began between the wait and the lock.
                return True
            self._listener.bell.clear()  # Before looking, so that no later ring is missed.
            if self._ended or len(self.outqueue.results) >= _MAX_UNREAD_RESULTS:
                return False
            timings = Metrics()
            try:
                batch = self._input.try_get(timings)
            except queue.Empty:
                return False
            self._learn(batch, timings)
        self.outqueue.ring()
        return True

    def _learn(self, batch: Batch, timings: Metrics) -> None:
        try:
            batch = require_batch(batch)
            with timings.timers["learn"] as timer:
                infos = self._train.learn(batch)
        except BaseException as error:
            self.failure = _as_failure(error)
        else:
            self._seconds += timer.total
            seconds = {name: timer.total for name, timer in timings.timers.items()}
            self.outqueue.results.append((batch, infos, seconds))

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
        self.results: deque[tuple[Batch, Infos, dict[str, float]]] = deque()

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
            self.learner.wake()
        record_training(metrics, self.branch, infos, batch.count, batch.agent_steps())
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
        return {"results": InFlight(self.results)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.results = deque(state["results"])
        self.learner.wake()


def _run(reference: "weakref.ref[LearnerThread]", bell: Bell) -> None:
    """Holds its learner only while it works, so that a plan that is dropped takes it along."""
    # Torch applies its thread limit to a new thread only when asked, or at the first large tensor.
    # Until then each small product spins on every core, a hundred times slower on a busy machine.
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()
    while learner := reference():
        worked, ended = learner._step(), learner._ended
        del learner
        if ended:
            return
        if not worked:
            wait([bell])


def _as_failure(error: BaseException) -> BaseException:
    """What the plan raises for `error`. Two kinds would pass for a stream that is over or idle."""
    if isinstance(error, StopIteration | queue.Empty):
        wrapped = PlanError(f"The learner thread raised {error!r}.")
        wrapped.__cause__ = error
        return wrapped
    error.add_note("in the learner thread")
    return error


def _weakly(method: Callable[[], None]) -> Callable[[], Any]:
    reference = weakref.WeakMethod(method)
    return lambda: (alive := reference()) and alive()
