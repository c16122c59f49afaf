import signal
import threading
import time

import pytest

from flowrl.runtime.interrupts import uninterrupted
from flowrl.runtime.waiting import Bell, Sleepers, wait


def ends_early(waitables):
    started = time.monotonic()
    wait(waitables, 30)
    return time.monotonic() - started < 30


def test_a_ring_is_kept_until_it_is_cleared():
    bell = Bell()
    bell.ring()
    assert ends_early([bell])
    bell.clear()
    started = time.monotonic()
    wait([bell], 0.05)
    assert time.monotonic() - started >= 0.05


def test_a_sleeper_is_woken_whatever_it_sleeps_on():
    silent, sleepers = Bell(), Sleepers()
    sleepers.join(silent)
    threading.Timer(0.01, sleepers.wake).start()
    assert ends_early([silent])


@pytest.mark.parametrize(("presses", "finished"), [(1, True), (2, False)])
def test_only_a_second_ctrl_c_cuts_a_block_short(presses, finished):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    reached_the_end = False
    try:
        with pytest.raises(KeyboardInterrupt), uninterrupted():
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            reached_the_end = True
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert reached_the_end == finished
