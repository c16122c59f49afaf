import queue
import select
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowrl.errors import ConfigError
from flowrl.flow.metrics import Metrics
from flowrl.replay.circular import CircularBuffer
from flowrl.runtime.waiting import Bell


def drain(buffer):
    return [buffer.sample(timeout=0) for _ in range(len(buffer))]


def test_each_batch_is_handed_out_exactly_k_times():
    buffer = CircularBuffer(3, 2, seed=0)
    for item in "abc":
        assert not buffer.filled
        buffer.add(item)
    assert (buffer.filled, buffer.ready, len(buffer)) == (True, True, 6)
    assert sorted(drain(buffer)) == list("aabbcc")
    assert (buffer.filled, buffer.ready, len(buffer)) == (True, False, 0)
    with pytest.raises(queue.Empty):
        buffer.sample(timeout=0.01)


def test_an_add_evicts_the_batch_of_n_adds_earlier_even_if_others_are_spent():
    buffer = CircularBuffer(2, 1, seed=0)
    while True:
        buffer.add("old")
        buffer.add("new")
        if buffer.sample() == "new":
            break
    assert buffer.add("newest") == 1
    assert drain(buffer) == ["newest"]


def test_dropped_steps_are_counted_apart_from_those_never_trained_on(steps):
    buffer, metrics = CircularBuffer(1, 2), Metrics()
    for size, uses in [(1, 0), (10, 1), (100, 2), (1000, 0)]:
        assert buffer.try_put(steps(0, size), metrics)
        for _ in range(uses):
            buffer.try_get(metrics)
    counts = {"num_steps_dropped": 11, "num_steps_dropped_untrained": 1}
    figures = buffer.statistics()
    assert metrics.counters == counts
    assert metrics.timers["circular_buffer_add"].count == 4
    assert metrics.timers["circular_buffer_sample"].count == 3
    assert figures.items() >= {**counts, "num_added": 1111, "size": 2}.items()
    assert min(figures["add_time_s"], figures["sample_time_s"]) > 0
    assert buffer.add(steps(0, 1)) == 1000


def test_a_draw_is_uniform_over_uses_not_over_batches():
    buffer, draws = CircularBuffer(2, 4, seed=0), Counter()
    for _ in range(1000):
        drain(buffer)
        buffer.add("one use left")
        for _ in range(3):
            buffer.sample()
        buffer.add("four uses left")
        draws[buffer.sample()] += 1
    assert draws["one use left"] == pytest.approx(200, abs=40)


def test_the_second_user_does_not_see_the_first_ones_columns(steps):
    buffer = CircularBuffer(1, 2)
    buffer.add(steps(0, 2))
    buffer.sample()["advantages"] = [1, 2]
    assert buffer.sample() == steps(0, 2)


def test_as_a_channel_it_never_waits_and_rings_on_add():
    buffer, bell = CircularBuffer(1, 1), Bell()
    buffer.subscribe(bell)
    with pytest.raises(queue.Empty):
        buffer.try_get(Metrics())
    assert select.select([bell], [], [], 0)[0] == []
    buffer.add("a")
    assert select.select([bell], [], [], 0)[0] == [bell]
    assert buffer.kind == "queue"


def test_sleeping_consumers_get_every_use_from_several_producers():
    buffer = CircularBuffer(400, 3, seed=0)

    def consume():
        return [buffer.sample(timeout=60) for _ in range(400)]

    with ThreadPoolExecutor(5) as pool:
        consumers = [pool.submit(consume) for _ in range(3)]
        assert sum(pool.map(buffer.add, range(400))) == 0
        uses = Counter(item for consumer in consumers for item in consumer.result())
    assert uses == dict.fromkeys(range(400), 3)


@pytest.mark.parametrize(("sizes", "name"), [((0, 1), "num_batches"), ((1, 0), "iterations_per")])
def test_a_bad_size_is_named(sizes, name):
    with pytest.raises(ConfigError, match=name):
        CircularBuffer(*sizes)
