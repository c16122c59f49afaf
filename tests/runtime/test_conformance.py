"""What every backend promises."""

import copy
import enum
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

from flowrl.errors import ConfigError, DataError, WorkerError
from flowrl.runtime.actor import ActorDied
from flowrl.runtime.backends import get_backend
from flowrl.runtime.waiting import wait

PATIENCE = 60
remote_only = pytest.mark.parametrize(
    "backend", ["multiprocess", pytest.param("ray", marks=pytest.mark.ray)], indirect=True
)


def echo(host, value):
    return value


def throw(host, error):
    raise error


def count(host):
    host.append(None)
    return len(host)


def hang(host):
    time.sleep(600)


class Closable:
    def __init__(self, path):
        self.path = path

    def close(self):
        with open(self.path, "a") as file:
            file.write("closed")


@pytest.fixture(scope="module")
def long_lived():
    actors = {}
    yield actors
    for actor in actors.values():
        actor.stop()


@pytest.fixture
def actor(backend, long_lived):
    """An actor whose host is an empty list. Tests share it, so they must leave it running."""
    if backend not in long_lived:
        long_lived[backend] = get_backend(backend).start(list, name="worker 7")
    long_lived[backend].call(list.clear).result(PATIENCE)
    return long_lived[backend]


def test_calls_are_served_in_order_and_read_in_any_order(actor):
    futures = [actor.call(count) for _ in range(100)]
    assert [future.result(PATIENCE) for future in reversed(futures)] == list(range(100, 0, -1))
    assert all(future.ready() and future.done() for future in futures)
    assert futures[0].outcome() == 1


def test_calls_run_even_if_their_futures_are_dropped(actor):
    for _ in range(200):
        actor.call(count)
    assert actor.call(len).result(PATIENCE) == 200


def test_pid_and_copies(actor):
    assert actor.call(lambda host: os.getpid()).result(PATIENCE) == actor.pid
    assert copy.deepcopy(actor) is actor


def test_local_classes_enums_and_closures_travel_both_ways(actor):
    class Colour(enum.Enum):
        RED = 1

    class Box:
        def __init__(self, content):
            self.content = content

    offset = 40
    box = actor.call(lambda host, colour: Box((colour, lambda x: x + offset)), Colour.RED)
    box = box.result(PATIENCE)
    assert type(box) is Box
    assert box.content[0] is Colour.RED
    assert box.content[1](2) == 42


@pytest.mark.parametrize("rows", [0, 3, 2_000, 300_000])
def test_arrays_arrive_equal(actor, rows):
    table = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2)
    arrays = [table, table.T, table[::2], table.astype(">i8"), table > 5, table.astype("M8[s]")]
    for sent, received in zip(arrays, actor.call(echo, arrays).result(PATIENCE), strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)


def test_arguments_are_captured_by_the_call(actor):
    array = np.ones(500_000)
    actor.call(lambda host: time.sleep(0.05))
    total = actor.call(lambda host, values: values.sum(), array)
    array[:] = 0
    assert total.result(PATIENCE) == 500_000


def test_shared_values_reach_calls_and_factories(backend, actor, launch):
    weights = get_backend(backend).share({"w": np.full(100_000, 2.0)})
    scale = get_backend(backend).share(3)
    futures = [
        actor.call(lambda host, w, k, s: w["w"].sum() * k * s, weights, k, scale) for k in (1, 2)
    ]
    assert [future.result(PATIENCE) for future in futures] == [600_000, 1_200_000]
    assert launch(backend, sorted, weights).call(list).result(PATIENCE) == ["w"]


def test_an_exception_keeps_its_type_message_notes_and_traceback(actor):
    def step_the_env(host):
        error = DataError("the reward is NaN")
        error.add_note("at step 12")
        raise error

    with pytest.raises(DataError) as caught:
        actor.call(step_the_env).result(PATIENCE)
    assert isinstance(caught.value, WorkerError)
    assert caught.value.summary == "worker 7 raised DataError: the reward is NaN\nat step 12"
    for part in (caught.value.summary, "Traceback", "step_the_env", os.path.basename(__file__)):
        assert part in str(caught.value)
    assert actor.call(count).result(PATIENCE) == 1


def test_stop_iteration_does_not_look_like_the_end_of_a_stream(actor):
    with pytest.raises(WorkerError, match="StopIteration") as caught:
        actor.call(throw, StopIteration()).result(PATIENCE)
    assert not isinstance(caught.value, StopIteration)


def test_an_unpicklable_exception_arrives(actor):
    class Awkward(KeyError):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.lock = threading.Lock()
            self.code = 9

    def fail(host):
        raise Awkward("this", "that")

    with pytest.raises(Awkward, match="this and that") as caught:
        actor.call(fail).result(PATIENCE)
    assert caught.value.code == 9


def test_every_call_fails_with_the_reason_that_the_host_was_not_built(backend, launch):
    actor = launch(backend, __import__, "package_that_is_missing")
    for _ in range(2):
        with pytest.raises(ModuleNotFoundError, match=r"worker 7 .*package_that_is_missing"):
            actor.call(count).result(PATIENCE)


def test_stop_serves_earlier_calls_and_closes_the_host_once(backend, launch, tmp_path):
    actor = launch(backend, Closable, tmp_path / "log")
    actor.call(id).result(PATIENCE)
    last = actor.call(lambda host: host.path.write_text("called, "))
    actor.call(lambda host: time.sleep(0.1))
    actor.stop()
    actor.stop()
    assert (tmp_path / "log").read_text() == "called, closed"
    assert last.result(0) == len("called, ")
    with pytest.raises(ActorDied, match=r"worker 7 .*stopped"):
        actor.call(id).result(0)


def test_system_exit_is_a_death_and_spares_earlier_replies(backend, launch):
    actor = launch(backend)
    before = actor.call(count)
    actor.call(lambda host: time.sleep(0.1))
    fatal, after = actor.call(lambda host: sys.exit(3)), actor.call(count)
    for future in (after, fatal, actor.call(count)):
        with pytest.raises(ActorDied, match="worker 7") as caught:
            future.result(PATIENCE)
        assert caught.value.exit_code == (None if backend == "ray" else 3)
    assert before.result(PATIENCE) == 1


def test_kill_does_not_close_the_host(backend, launch, tmp_path):
    actor = launch(backend, Closable, tmp_path / "log")
    actor.kill()
    actor.stop()
    with pytest.raises(ActorDied, match="killed"):
        actor.call(id).result(0)
    assert not (tmp_path / "log").exists()


def test_threads_share_an_actor_and_each_gets_its_own_replies(actor):
    received = {}

    def converse(thread):
        received[thread] = []
        for turn in range(100):
            future = actor.call(echo, (thread, turn))
            while not future.done():
                wait([future])  # With no time limit, so a lost wake-up would hang.
            received[thread].append(future.outcome())

    threads = [threading.Thread(target=converse, args=(n,), daemon=True) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
    assert received == {n: [(n, turn) for turn in range(100)] for n in range(3)}


@remote_only
def test_waiting_sleeps_and_a_time_out_leaves_the_future_usable(actor, tmp_path):
    def await_file(host, path):
        while not path.exists():
            time.sleep(0.01)
        return "seen"

    future = actor.call(await_file, tmp_path / "go")
    cpu = time.thread_time()
    with pytest.raises(TimeoutError):
        future.result(0.3)
    assert time.thread_time() - cpu < 0.05
    (tmp_path / "go").touch()
    assert future.result(PATIENCE) == "seen"


@remote_only
@pytest.mark.parametrize("size", [10, 20_000, 400_000])
def test_arrays_are_writable_and_never_change_later(actor, size):
    def refill(host, value):
        host[:] = host or [np.empty(size)]
        host[0][:] = value
        return host[0]

    kept = [actor.call(refill, value).result(PATIENCE)[1:] for value in range(6)]
    kept[0] += 10
    assert [set(np.unique(array)) for array in kept] == [{10}, {1}, {2}, {3}, {4}, {5}]
    frozen = np.zeros(size)
    frozen.flags.writeable = False
    assert actor.call(lambda host, array: array.flags.writeable, frozen).result(PATIENCE)


@remote_only
def test_what_cannot_be_pickled_is_named_and_the_actor_lives_on(actor):
    lock = threading.Lock()
    with pytest.raises(ConfigError, match=r"argument 1 -> \['env'\] -> variable 'lock' to worker"):
        actor.call(echo, {"seed": 1, "env": lambda: lock})
    with pytest.raises(WorkerError, match=r"the result -> \[1\] back: this generator"):
        actor.call(lambda host: [1, (n for n in host)]).result(PATIENCE)
    assert actor.call(count).result(PATIENCE) == 1


@remote_only
def test_what_cannot_be_unpickled_fails_only_its_own_call(actor):
    class Trap:
        def __reduce__(self):
            return int, ("no number",)

    futures = actor.call(echo, Trap()), actor.call(lambda host: Trap()), actor.call(count)
    for future in futures[:2]:
        with pytest.raises(WorkerError, match="no number"):
            future.result(PATIENCE)
    assert futures[2].result(PATIENCE) == 1


@remote_only
def test_one_thread_for_blas(actor):
    def thread_counts(host):
        import threadpoolctl

        pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return pools, os.environ["OMP_NUM_THREADS"], os.environ["MKL_NUM_THREADS"]

    assert actor.call(thread_counts).result(PATIENCE) == ({1}, "1", "1")


@remote_only
def test_a_hung_actor_blocks_neither_calls_nor_kill(backend, launch, assert_gone):
    actor = launch(backend)
    actor.call(count).result(PATIENCE)
    futures = [actor.call(hang)] + [actor.call(echo, bytes(3_000_000)) for _ in range(4)]
    assert not any(future.done() for future in futures)
    actor.kill()
    for future in futures:
        with pytest.raises(ActorDied):
            future.result(0)
    assert_gone(actor.pid)


@remote_only
def test_a_death_wakes_the_caller(backend, launch):
    actor = launch(backend)
    actor.call(count).result(PATIENCE)
    future = actor.call(hang)
    threading.Timer(0.05, os.kill, (actor.pid, signal.SIGKILL)).start()
    with pytest.raises(ActorDied, match="worker 7"):
        future.result(PATIENCE)


@remote_only
def test_an_actor_lives_as_long_as_its_handle_or_a_future(backend, tmp_path, assert_gone):
    actor = get_backend(backend).start(Closable, tmp_path / "log", name="worker 7")
    future = actor.call(lambda host: os.getpid())
    del actor
    pid = future.result(PATIENCE)
    assert not (tmp_path / "log").exists()
    del future
    assert_gone(pid, seconds=15)
    assert (tmp_path / "log").read_text() == "closed"


@remote_only
def test_ctrl_c_at_any_moment_never_mixes_replies_up(actor):
    armed = False
    interrupts = 0

    def interrupt(number, frame):
        nonlocal armed
        if armed:
            armed = False
            raise KeyboardInterrupt

    rng = np.random.default_rng(0)
    futures = {}
    handlers = [
        signal.signal(signal.SIGINT, interrupt),
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT)),
    ]
    test_time_limit = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        for turn in range(300):
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 4e-4))
                futures[turn] = actor.call(echo, np.full(5_000 if turn % 2 else 5, turn))
                futures[turn].result(PATIENCE)
                armed = False
            except KeyboardInterrupt:
                interrupts += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, *test_time_limit)
        signal.signal(signal.SIGINT, handlers[0])
        signal.signal(signal.SIGALRM, handlers[1])
    assert interrupts > 10
    assert all((future.result(PATIENCE) == turn).all() for turn, future in futures.items())
