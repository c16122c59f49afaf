import gc
import itertools
import os
import queue
import signal
import threading
import time
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowrl.errors import ConfigError, PlanError
from flowrl.flow import driver
from flowrl.flow.iterator import Concurrently, Dequeue, LocalIterator
from flowrl.flow.operator import Gate, Operator
from flowrl.flow.queues import Enqueue


def joined(*texts, **options):
    return Concurrently([LocalIterator(text) for text in texts], **options)


def forever(item):
    return LocalIterator([item], repeat=True)


def text(plan, n=1000):
    return "".join(plan.take(n))


@pytest.fixture
def sleeps(monkeypatch):
    """A semaphore that is released each time that a plan goes to sleep."""
    count, wait = threading.Semaphore(0), driver.wait
    monkeypatch.setattr(driver, "wait", lambda waitables: (count.release(), wait(waitables)))
    return count


def once_asleep(sleeps, action, delay=0.0):
    def run():
        assert sleeps.acquire(timeout=30)
        time.sleep(delay)
        action()

    threading.Thread(target=run, daemon=True).start()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "abcabcabc"),
        ({"mode": "async"}, "abcabcabc"),
        ({"round_robin_weights": [3, 1, 2]}, "aaabccbcb"),
        ({"round_robin_weights": [1, "*", 1]}, "abbbcacac"),
        ({"round_robin_weights": [0.5, 1.5, 1]}, "bcabbccaa"),
        ({"output_indexes": [2, 0]}, "acacac"),
    ],
)
def test_worked_orders(options, expected):
    assert text(joined("aaa", "bbb", "ccc", **options)) == expected


def reference_order(streams, weights, outputs):
    left, credits, order = list(map(list, streams)), [0] * len(streams), []
    while any(left):
        for index, weight in enumerate(weights):
            credits[index] = 100 if weight == "*" else credits[index] + weight
            while credits[index] >= 1 and left[index]:
                credits[index] -= 1
                order.append((index, left[index].pop(0)))
    return [item for index, item in order if index in outputs]


weight = st.just("*") | st.builds(Fraction, st.integers(1, 12), st.sampled_from([1, 2, 3, 10]))


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.tuples(st.integers(0, 120), weight, st.booleans()), min_size=1, max_size=4))
def test_the_order_is_that_of_a_slow_reference(branches):
    streams = [[(index, n) for n in range(branch[0])] for index, branch in enumerate(branches)]
    weights = [weight for _, weight, _ in branches]
    outputs = [index for index, branch in enumerate(branches) if branch[2]] or [0]
    floats = [weight if weight == "*" else float(weight) for weight in weights]
    plan = joined(*streams, round_robin_weights=floats, output_indexes=outputs)
    assert list(plan) == reference_order(streams, weights, outputs)


def test_a_star_takes_what_is_ready_and_at_most_100():
    assert text(Concurrently([forever("a"), forever("b")], round_robin_weights=["*", 1]), 102) == (
        "a" * 100 + "ba"
    )
    waiting = queue.Queue()
    plan = Concurrently([Dequeue(waiting), forever("b")], round_robin_weights=["*", 1])
    waiting.put("a"), waiting.put("a")
    assert text(plan, 5) == "aabbb"


@pytest.mark.parametrize("ratio", [0.1, 0.5, 8, 12.5])
def test_a_ratio_holds_with_no_burst_after_warm_up(fakes, ratio):
    buffer = fakes.Buffer(learning_starts=50)
    branches = [forever("s").for_each(buffer.add), fakes.replay(buffer).for_each(lambda _: "t")]
    order = text(Concurrently(branches, round_robin_weights=[1, ratio]), 3000)
    assert order.index("t") == 50
    assert max(map(len, order.split("s"))) <= ratio + 1
    assert order.count("t") / (order.count("s") - 49) == pytest.approx(ratio, rel=0.02)


def test_dropped_branches_run_but_an_endless_one_does_not_outlive_the_outputs():
    seen = []
    plan = Concurrently([forever(0).for_each(seen.append), LocalIterator("ab")], output_indexes=[1])
    assert text(plan) == "ab"
    runs = len(seen)
    assert runs >= 2 and plan.take(1) == [] and len(seen) == runs


@pytest.mark.parametrize("mode", ["round_robin", "async"])
@pytest.mark.parametrize(
    "starve",
    [
        lambda s: s.filter(lambda _: False),
        lambda s: s.combine(lambda _: []),
        lambda s: s.transform(lambda items: (item for item in items if not item)),
        lambda s: Concurrently([s, Dequeue(queue.Queue())], output_indexes=[1]),
        lambda s: s.filter(lambda _: False).batch(2),
    ],
)
def test_a_branch_that_never_gives_starves_no_other(starve, mode):
    with Concurrently([starve(forever("a")), forever("b")], mode=mode) as plan:
        assert text(plan, 3) == "bbb"


def test_a_transform_waits_in_the_middle_of_its_generator(fakes):
    buffer = fakes.Buffer(learning_starts=3)
    pairs = fakes.replay(buffer).transform(lambda items: zip(items, items, strict=True))
    store = LocalIterator(itertools.count()).for_each(buffer.add)
    with Concurrently([pairs, store], output_indexes=[0]) as plan:
        assert plan.take(2) == [(2, 2), (3, 3)]


class Sampled(Operator):
    def __call__(self, item):
        self.metrics.counters["sampled"] += 1
        return item


class WarmUp(Gate):
    def __call__(self, item):
        return self.progress() >= 2000

    def progress(self):
        return self.metrics.counters["sampled"]

    def waits_for(self):
        return "2000 samples"


def test_a_gate_lets_sampling_go_on_and_reports_when_nothing_samples():
    plan = Concurrently([forever("s").for_each(Sampled()), forever("t").filter(WarmUp())])
    assert text(plan, 2002) == "s" * 2000 + "ts"
    with pytest.raises(PlanError, match=r"WarmUp.*waits for 2000 samples"):
        next(forever("t").filter(WarmUp()))


def test_a_stall_says_what_each_branch_waits_for_and_the_plan_can_go_on(fakes):
    buffers = fakes.Buffer(), fakes.Buffer()
    plan = Concurrently([fakes.replay(b).named(n) for b, n in zip(buffers, "xy", strict=True)])
    with pytest.raises(PlanError, match=r"x, built at .*buffer to fill.\n  y, .*buffer to fill"):
        next(plan)
    buffers[1].add("a")
    assert next(plan) == "a"


def test_an_exception_in_one_branch_does_not_hide_what_another_waits_for(fakes, sleeps):
    waiting, buffer = queue.Queue(), fakes.Buffer()
    buffer.add(0)
    failing = fakes.replay(buffer).for_each(lambda _: 1 / buffer.items.pop())
    plan = Concurrently([Dequeue(waiting), failing])
    with pytest.raises(ZeroDivisionError):
        next(plan)
    once_asleep(sleeps, lambda: waiting.put("a"))
    assert next(plan) == "a"


@pytest.mark.parametrize("mode", ["round_robin", "async"])
def test_a_blocked_plan_sleeps_without_polling_and_is_woken(sleeps, mode):
    empty, full = queue.Queue(), queue.Queue(1)
    full.put(0)
    plan = Concurrently([forever("a").for_each(Enqueue(full)), Dequeue(empty)], mode=mode)
    once_asleep(sleeps, lambda: empty.put("b"), delay=0.3)
    started = time.thread_time()
    assert next(plan) == "b"
    assert time.thread_time() - started < 0.1
    assert sum(sleeps.acquire(blocking=False) for _ in range(9)) <= 1  # For a stale ring.
    once_asleep(sleeps, full.get)
    assert next(plan) == "a"


def test_ctrl_c_in_a_sleeping_plan_loses_nothing(sleeps):
    waiting = queue.Queue()
    plan = Dequeue(waiting).batch(2)
    waiting.put(1)
    once_asleep(sleeps, lambda: os.kill(os.getpid(), signal.SIGINT), delay=0.02)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            next(plan)
    finally:
        signal.signal(signal.SIGINT, previous)
    waiting.put(2)
    assert next(plan) == [1, 2]


def test_a_small_queue_between_branches_or_threads_loses_nothing():
    between, out, got = queue.Queue(2), queue.Queue(1), []
    reader = threading.Thread(target=lambda: got.extend(out.get() for _ in range(300)), daemon=True)
    reader.start()
    put = LocalIterator(range(300)).for_each(Enqueue(between))
    branches = [put, Dequeue(between).for_each(Enqueue(out))]
    plan = Concurrently(branches, round_robin_weights=[100, 1], output_indexes=[1])
    assert plan.take(300) == list(range(300))
    reader.join(30)
    assert got == list(range(300))


def test_a_bare_enqueue_waits_for_room():
    full = queue.Queue(1)
    full.put(0)
    threading.Timer(0.01, full.get).start()
    assert Enqueue(full)(1) == 1 and full.get_nowait() == 1


def test_a_forgotten_plan_leaves_no_listener_on_its_queue():
    waiting = queue.Queue()
    waiting.put(1)
    assert next(Dequeue(waiting)) == 1
    gc.collect()
    assert waiting.channel._bells == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_indexes": 1}, r"write output_indexes=\[1\]"),
        ({"output_indexes": []}, "never give an item"),
        ({"output_indexes": [2]}, "numbered 0 to 1"),
        ({"round_robin_weights": [1]}, "list of 2 weights"),
        ({"round_robin_weights": [1, -1]}, "positive number"),
        ({"round_robin_weights": [1, float("nan")]}, "positive number"),
        ({"round_robin_weights": [1, 1], "mode": "async"}, "needs mode='round_robin'"),
        ({"mode": "asynch"}, "Did you mean 'async'"),
    ],
)
def test_bad_options_are_refused_with_the_fix(options, message):
    with pytest.raises(ConfigError, match=message):
        joined("a", "b", **options)


def test_weights_may_be_an_array():
    branches = [LocalIterator("aaa"), LocalIterator("bbb")]
    assert "".join(Concurrently(branches, round_robin_weights=np.array([2, 1]))) == "aababb"
