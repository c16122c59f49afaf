"""What only actors in processes of this machine can get wrong."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time

import multiprocess
import numpy as np
import psutil
import pytest

from flowrl.errors import ConfigError
from flowrl.runtime.actor import ActorDied, stop_all
from flowrl.runtime.backends import get_backend
from flowrl.runtime.channel import Channel

PATIENCE = 60
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

PRELUDE = """
import os, signal, subprocess, sys, time
from flowrl.runtime.backends import get_backend
backend = get_backend("multiprocess")
"""

NOTEBOOK = """
import dataclasses, enum
sys.path.insert(0, os.path.abspath("library"))
import beside_the_script
os.chdir("library")
print("main ran")
SCALE = 2

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Report:
    mode: Mode
    def scaled(self):
        return SCALE * self.mode.value

class Env:
    resets = 0
    def reset(self):
        Env.resets += 1
        return Report(Mode.FAST)

actor = backend.start(lambda: Env(), name="env")
report = actor.call(Env.reset).result(60)
assert report == Report(Mode.FAST)
assert actor.call(lambda env: (report.scaled(), Env.resets)).result(60) == (2, 1)
SCALE = 5
assert report.scaled() == 5, "the class came home, and must still see this module's globals"
assert actor.call(beside_the_script.folder).result(60) == os.getcwd()
"""


def echo(host, value):
    return value


def hang(host):
    time.sleep(600)


@pytest.fixture
def actor(launch):
    actor = launch("multiprocess")
    actor.call(id).result(PATIENCE)
    return actor


@pytest.fixture
def driver(tmp_path):
    """Start a script in a process group of its own, as a shell does."""
    started = []

    def start(source):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, process_group=0, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize("stdin", [False, True])
def test_an_unguarded_script_sends_its_own_classes(run_script, tmp_path, stdin):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "beside_the_script.py").write_text(
        "import os\ndef folder(host): return os.getcwd()"
    )
    finished = run_script(PRELUDE + NOTEBOOK, stdin=stdin, env={"PYTHONDEVMODE": "1"})
    assert (finished.stdout, finished.stderr) == ("main ran\n", "")


def test_a_child_is_light_and_the_driver_keeps_its_settings(launch, monkeypatch):
    import torch

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    (torch.ones(512, 512) @ torch.ones(512, 512)).sum()  # A fork would hang in its next product.
    settings = (
        dict(os.environ),
        torch.get_num_threads(),
        signal.pthread_sigmask(signal.SIG_BLOCK, []),
    )
    actor = launch("multiprocess")

    def multiply(host):
        import torch

        return float((torch.ones(512, 512) @ torch.ones(512, 512))[0, 0]), torch.get_num_threads()

    loaded = actor.call(lambda host: set(sys.modules)).result(PATIENCE)
    assert not loaded & {"torch", "ray", "gymnasium", "pydantic", "rich", "pytest"}
    assert actor.call(multiply).result(PATIENCE) == (512, 1)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    assert (dict(os.environ), torch.get_num_threads(), mask) == settings


def test_a_host_may_start_processes_and_they_end_with_it(actor, assert_gone):
    def start_children(host):
        import multiprocessing

        import multiprocess

        for package, method in ((multiprocessing, "spawn"), (multiprocess, "fork")):
            host.append(package.get_context(method).Process(target=time.sleep, args=(600,)))
            host[-1].start()
        host.append(get_backend("multiprocess").start(lambda: 5, name="nested"))
        return [child.pid for child in host], host[-1].call(echo, 6).result(PATIENCE)

    pids, answer = actor.call(start_children).result(PATIENCE)
    assert answer == 6
    actor.stop()
    assert_gone(actor.pid, *pids)


def test_a_death_is_seen_while_a_stray_child_holds_the_socket(actor):
    def fork_a_daemon(host):
        if (pid := os.fork()) == 0:
            time.sleep(PATIENCE * 2)
            os._exit(0)
        os.setpgid(pid, pid)
        return pid

    stray = actor.call(fork_a_daemon).result(PATIENCE)
    try:
        with pytest.raises(ActorDied, match=r"worker 7 .* exit code 42") as caught:
            actor.call(lambda host: os._exit(42)).result(PATIENCE)
    finally:
        os.kill(stray, signal.SIGKILL)
    assert caught.value.exit_code == 42


def test_replies_finished_before_a_death_are_delivered(actor, assert_gone):
    large = [actor.call(lambda host, n: np.full(100_000, n), n) for n in range(3)]
    fatal = actor.call(lambda host: os.kill(os.getpid(), signal.SIGKILL))
    assert_gone(actor.pid, seconds=PATIENCE)
    with pytest.raises(ActorDied, match="SIGKILL") as caught:
        fatal.result(PATIENCE)
    assert caught.value.exit_code == -signal.SIGKILL
    assert [future.outcome().mean() for future in large] == [0, 1, 2]


def test_large_arguments_and_unread_replies_do_not_deadlock(actor):
    blobs = [bytes([n]) * 3_000_000 for n in range(5)]
    futures = [actor.call(echo, blob) for blob in blobs]
    assert [future.result(PATIENCE) for future in futures] == blobs


def test_an_actor_whose_replies_are_never_read_keeps_serving(actor, tmp_path, eventually):
    for _ in range(200):
        actor.call(lambda host: bytes(20_000))
    actor.call(lambda host: (tmp_path / "served").touch())
    eventually(lambda: actor.call(id) and (tmp_path / "served").exists())


@pytest.mark.parametrize("limit", [0, 1 << 20])
def test_short_shared_memory_falls_back_to_the_socket(launch, limit):
    def limit_file_size(host):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    actor = launch("multiprocess")
    actor.call(limit_file_size)
    for size in (50_000, 1_000_000, 50_000):
        array = np.arange(size)
        received = actor.call(echo, array).result(PATIENCE)
        assert received.flags.writeable
        np.testing.assert_array_equal(received, array)


def test_the_portable_paths_work(launch, monkeypatch, assert_gone):
    from flowrl.runtime.launch import _die_when_closed

    def follow_a_new_lifeline(host):
        import fcntl

        vars(fcntl).pop("F_SETSIG", None)
        lifeline, other_end = os.pipe()
        _die_when_closed(lifeline)
        return other_end

    monkeypatch.delattr(os, "memfd_create", raising=False)
    actor = launch("multiprocess")
    assert actor.call(echo, np.ones(100_000)).result(PATIENCE).sum() == 100_000
    other_end = actor.call(follow_a_new_lifeline).result(PATIENCE)
    actor.call(lambda host: os.close(other_end))
    assert_gone(actor.pid, seconds=PATIENCE)


@linux_only
def test_nothing_outlives_a_killed_driver(driver, assert_gone):
    process = driver("""
        import ctypes, numpy, threading

        def hang_with_the_gil(host, array):
            print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
            ctypes.PyDLL(None).sleep(600)

        actors = []
        starter = threading.Thread(target=lambda: actors.append(backend.start(list, name="hung")))
        starter.start()
        starter.join()
        actors[0].call(hang_with_the_gil, numpy.ones(100_000))
        input()
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        late = backend.start(list, name="still starting")
        print(late.pid, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    pids = process.stdout.readline().split()
    segments = [part.path for part in psutil.Process(int(pids[0])).memory_maps()]
    shared = [path for path in segments if re.search(r"memfd:flowrl|/flowrl-\w{8}( |$)", path)]
    assert shared and not any(map(os.path.exists, shared))  # Nameless: they go with the process.
    print(file=process.stdin, flush=True)
    pids += process.stdout.readline().split()
    assert len(pids) == 3
    assert process.wait(PATIENCE) == -signal.SIGKILL
    assert_gone(*map(int, pids[:2]))
    assert_gone(int(pids[2]), seconds=PATIENCE)  # It must first get through Python's start-up.


def test_exit_closes_hosts_and_does_not_wait_for_hung_ones(run_script, assert_gone):
    finished = run_script(
        PRELUDE
        + """
class Host:
    def close(self):
        print("closed", flush=True)

actors = [backend.start(Host, name="host") for _ in range(2)]
print(*[actor.call(lambda host: os.getpid()).result(60) for actor in actors], flush=True)
actors[0].call(lambda host: time.sleep(600))
raise RuntimeError("the script fails")
""",
        check=False,
    )
    pids, *closes = finished.stdout.splitlines()
    assert "".join(closes) == "closed" * 2
    assert finished.stderr.endswith("RuntimeError: the script fails\n")
    assert_gone(*map(int, pids.split()), seconds=0)


def test_stop_ends_an_actor_that_cannot_be_interrupted(actor, monkeypatch):
    monkeypatch.setattr("flowrl.runtime.process_backend.STOP_S", 0.2)
    os.kill(actor.pid, signal.SIGSTOP)
    pending = actor.call(hang)
    actor.stop()
    assert not psutil.pid_exists(actor.pid)
    with pytest.raises(ActorDied, match="stopped"):
        pending.result(0)


def test_signals_to_the_drivers_group_leave_its_actors_serving(driver):
    process = driver("""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        actor = backend.start(lambda: "alive", name="host")
        reply = actor.call(str)
        while not reply.done():
            os.kill(actor.pid, signal.SIGINT)
            os.killpg(0, signal.SIGINT)
            os.killpg(0, signal.SIGTERM)
            time.sleep(0.002)
        print(reply.outcome(), actor.call(str).result(60))
    """)
    assert process.communicate(timeout=PATIENCE)[0] == "alive alive\n"


def test_a_message_cut_short_ends_the_actor_rather_than_mix_replies_up(actor, monkeypatch):
    def second_ctrl_c(channel):
        raise KeyboardInterrupt

    future = actor.call(echo, 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Channel, "next_message", second_ctrl_c)
        future.result(PATIENCE)
    with pytest.raises(ActorDied, match="cut a message short"):
        actor.call(echo, 2).result(PATIENCE)


def test_an_unpicklable_factory_is_refused_before_a_process_starts():
    before = multiprocess.active_children()
    with pytest.raises(ConfigError, match="argument 1 to worker 7: this lock"):
        get_backend("multiprocess").start(list, threading.Lock(), name="worker 7")
    assert set(multiprocess.active_children()) <= set(before)


def test_memory_stays_flat_and_stop_leaves_nothing(launch, eventually):
    def exchange(rounds):
        for _ in range(rounds):
            futures = [actor.call(echo, np.ones(50_000 + 1000 * n)) for n in range(4)]
            assert [future.result(PATIENCE)[-1] for future in futures] == [1] * 4
        return np.array([me.memory_info().rss, psutil.Process(actor.pid).memory_info().rss])

    me = psutil.Process()
    stop_all([launch("multiprocess")])
    descriptors, threads, children = me.num_fds(), threading.active_count(), set(me.children())
    actor = launch("multiprocess")
    warm = exchange(10)
    assert (exchange(150) - warm < 20e6).all()  # 250 MB cross in each direction.
    actor.stop()
    assert set(me.children()) <= children
    eventually(lambda: me.num_fds() <= descriptors and threading.active_count() <= threads)
