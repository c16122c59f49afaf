import signal

import pytest

from flowrl.runtime.interrupts import uninterrupted


@pytest.mark.parametrize(("presses", "reached"), [(1, ["inner", "outer"]), (2, [])])
def test_nested_blocks_hold_one_ctrl_c_back_and_let_a_second_through(presses, reached):
    handler, steps = signal.getsignal(signal.SIGINT), []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        with uninterrupted():
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            steps.append("inner")
        steps.append("outer")
    assert steps == reached and signal.getsignal(signal.SIGINT) is handler
