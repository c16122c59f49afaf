import itertools

import pytest

import flowrl as fl
from flowrl.testing import FakeWorkers, ManualClock, check_restores, run_operator

STEPS = [0, 40, 99, 100, 150, 210, 309, 310]
COUNTERS = [{fl.STEPS_SAMPLED_COUNTER: steps} for steps in STEPS]


def test_waiting_until_steps_have_been_sampled():
    assert run_operator(fl.WaitUntilTimestepsElapsed(100), STEPS, COUNTERS)[0] == STEPS[3:]


def test_once_per_so_many_steps():
    assert run_operator(fl.OncePerTimestepsElapsed(100), STEPS, COUNTERS)[0] == [100, 210, 310]
    assert run_operator(fl.OncePerTimestepsElapsed(0), "abc")[0] == ["a", "b", "c"]
    check_restores(lambda: fl.OncePerTimestepsElapsed(100), STEPS, COUNTERS)


def test_a_step_filter_that_is_shut_gives_up_its_turn_at_once():
    ticks = fl.LocalIterator(itertools.count(1)).filter(fl.OncePerTimestepsElapsed(30))
    plan = fl.Concurrently([fl.ParallelRollouts(FakeWorkers()), ticks], output_indexes=[1])
    assert plan.take(3) == [3, 6, 9]


@pytest.mark.parametrize("gate", [fl.WaitUntilTimestepsElapsed, fl.OncePerTimestepsElapsed])
def test_a_step_filter_in_a_plan_that_never_samples_is_a_stall(gate):
    with pytest.raises(fl.PlanError, match="waits for 5 steps to be sampled"):
        next(fl.LocalIterator(itertools.count()).filter(gate(5)))


def test_once_per_time_interval():
    once = fl.OncePerTimeInterval(5, clock := ManualClock())
    passed = []
    for _ in range(8):
        passed += [clock()] * once("item")
        clock.advance(2)
    assert passed == [0, 6, 12]


def test_a_restored_interval_has_the_same_time_left_on_any_clock():
    once = fl.OncePerTimeInterval(5, clock := ManualClock())
    once("item"), clock.advance(2)
    restored = fl.OncePerTimeInterval(5, later := ManualClock(1000))
    restored.load_state_dict(once.state_dict())
    later.advance(2.5)
    assert not restored("item")
    later.advance(0.5)
    assert restored("item")


@pytest.mark.parametrize("delay", [-1, float("nan"), "5"])
def test_a_bad_delay(delay):
    with pytest.raises(fl.ConfigError, match="at least 0"):
        fl.OncePerTimeInterval(delay)
