import time

import psutil
import pytest

from flowrl.runtime.actor import stop_all
from flowrl.runtime.backends import get_backend


@pytest.fixture
def launch():
    """Start actors on a named backend, and stop them after the test."""
    actors = []

    def launch(backend, factory=list, *args, name="worker 7", resources=None):
        actors.append(get_backend(backend, resources=resources).start(factory, *args, name=name))
        return actors[-1]

    yield launch
    stop_all(actors)


@pytest.fixture
def eventually():
    """Wait for a condition that something outside this process brings about."""

    def eventually(condition, seconds=30):
        end = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < end, f"Not within {seconds} s"
            time.sleep(0.01)

    return eventually


@pytest.fixture
def assert_gone(eventually):
    def has_ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return lambda *pids, seconds=5: eventually(lambda: all(map(has_ended, pids)), seconds)
