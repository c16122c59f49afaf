"""The profiler reads a clock that only these tests move, so no figure depends on the machine."""

import queue
import time
from types import SimpleNamespace

import pytest

from flowrl.flow import driver
from flowrl.flow.inspection import profiling, stopwatch
from flowrl.flow.iterator import Concurrently, Dequeue, LocalIterator
from flowrl.flow.node import walk
from flowrl.flow.parallel import from_range


@pytest.fixture
def clock(monkeypatch):
    def taking(seconds):
        def slow(item):
            clock.now += seconds
            return item

        return slow

    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now, taking=taking)
    for module in (profiling, stopwatch):
        monkeypatch.setattr(module, "time", clock)
    return clock


def ones():
    return LocalIterator([[1]], repeat=True)


def shards():
    return from_range(2, repeat=True, backend="inline")


def behind_a_duplicate(slow):
    return Concurrently(ones().for_each(slow).duplicate(2))


def in_a_generator(stream, slow):
    return stream.transform(lambda items: map(slow, items)).named("slow")


PLACES = {
    "first": lambda slow: ones().for_each(slow).batch(2).for_each(len),
    "filter": lambda slow: ones().filter(slow),
    "combine": lambda slow: ones().combine(slow),
    "source": lambda slow: LocalIterator(map(slow, range(99))).named("slow").batch(2),
    "transform": lambda slow: in_a_generator(ones(), slow),
    "threaded transform": lambda slow: ones().union(in_a_generator(ones(), slow)),
    "before a transform": lambda slow: ones().for_each(slow).transform(iter),
    "dropped branch": lambda slow: ones().for_each(slow).union(ones(), output_indexes=[1]),
    "async branch": lambda slow: ones().union(ones().for_each(slow), mode="async"),
    "behind a duplicate": behind_a_duplicate,
    "after a duplicate": lambda slow: Concurrently([ones(), ones().duplicate(1)[0].filter(slow)]),
    "on shards": lambda slow: shards().for_each(slow).for_each(abs).gather_sync(),
    "on async shards": lambda slow: shards().filter(slow).gather_async(2),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_slow_operator_is_found_wherever_it_is(place, clock):
    with PLACES[place](clock.taking(1)) as plan:
        next(plan)
        started = clock.now
        rows = plan.profile(6)
    assert rows[0].name == rows[0]["name"] == "slow"
    assert rows[0].self_s == sum(row.self_s for row in rows) == clock.now - started > 0
    assert str(rows).splitlines()[-1].startswith("The bottleneck is slow")


def test_a_slow_step_in_a_process_is_found():
    def slow(item):
        time.sleep(0.05)
        return item

    with from_range(9, 1).for_each(slow).for_each(abs).gather_async() as plan:
        rows = {row.name: row for row in plan.profile(3)}
        assert next(plan) == 3
    assert rows["slow"].calls == 3 and rows["slow"].self_s >= 0.15
    assert rows["slow"].where == "on the workers" and rows["gather_async"].wait_s > 0


def test_worked_figures(clock):
    odd = LocalIterator(range(9)).for_each(clock.taking(1)).named("first").filter(lambda x: x % 2)
    plan = odd.named("odd").for_each(clock.taking(3)).named("last")
    rows = plan.profile(2)
    assert [(row.name, row.calls, row.self_s, row.wait_s) for row in rows] == [
        ("last", 2, 6, 0),
        ("first", 4, 4, 0),
        ("LocalIterator", 4, 0, 0),
        ("odd", 4, 0, 0),
    ]
    assert rows.bottleneck == "The bottleneck is last, which takes 60% of the time."
    assert next(plan) == 5 and plan.profile(10).items == 1


def test_sleep_goes_to_what_was_waited_for(clock, fakes, monkeypatch):
    waiting = queue.Queue()
    monkeypatch.setattr(driver, "wait", lambda _: waiting.put(clock.taking(2)(0)))
    rows = fakes.replay(fakes.Buffer()).union(Dequeue(waiting)).profile(3)
    assert {row.name: row.wait_s for row in rows} == {"Dequeue": 6, "Replay": 0, "Concurrently": 0}
    assert "Dequeue, which the plan waits for 100%" in rows.bottleneck


@pytest.mark.parametrize(("env", "culprit"), [(0.75, "env"), (0.25, "policy")])
def test_sampling_is_split_into_env_and_policy(clock, fakes, env, culprit):
    workers = fakes.Workers()
    workers.work_seconds = lambda: {"env": env * clock.now, "policy": (1 - env) * clock.now}
    plan = fakes.rollouts(workers)
    pull = plan.node.pull
    plan.node.pull = lambda: clock.taking(1)(pull())
    plan.take(5)
    rows = plan.profile(4)
    assert f"env {4 * env:.3f} s, policy {4 * (1 - env):.3f} s" in str(rows)
    assert "sampling" in rows.bottleneck and rows.bottleneck.endswith(f"in the {culprit}.")


@pytest.mark.parametrize(("busy", "culprit"), [(0.9, "LearnerThread"), (0.1, "slow")])
def test_a_thread_is_blamed_only_when_it_is_busy(clock, fakes, monkeypatch, busy, culprit):
    learner = fakes.Learner(fakes.Workers())
    learner.work_seconds = lambda: {"learn": busy * clock.now}
    monkeypatch.setattr(driver, "wait", lambda _: learner.outbox.put(clock.taking(2)(0)))
    plan = Dequeue(learner.outbox).for_each(clock.taking(1)).for_each(lambda _: learner)
    assert plan.profile(3).bottleneck.startswith(f"The bottleneck is {culprit}")


def test_profiling_leaves_nothing_behind_even_after_an_exception():
    plan = shards().for_each(abs).gather_sync().for_each(lambda x: 1 / x)
    with pytest.raises(ZeroDivisionError):
        plan.profile(2)
    gather = plan.node.source
    remote = gather.ask(gather.lanes[0], lambda host, stream: walk(host.streams[stream]))
    assert not any("pull" in vars(node) for node in walk(plan.node) + remote)


def test_names_stay_text_in_the_table():
    table = ones().named("<b>&").profile(1)._repr_html_()
    assert table.count("&lt;b&gt;&amp;") == 2 and "<b>&" not in table
