import gc
import os
import sys
import time

import numpy as np
import pytest

from flowrl.errors import ConfigError, PlanError, WorkerError
from flowrl.flow.iterator import Concurrently, LocalIterator
from flowrl.flow.parallel import from_items, from_range


def inline(n=6, shards=2, repeat=False):
    return from_range(n, shards, repeat, backend="inline")


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture(scope="module")
def shards():
    """Two processes, which an open stream keeps running for the whole module."""
    numbers = from_range(6)
    with numbers.gather_sync() as keeper:
        next(keeper)
        yield numbers


@pytest.fixture(params=["inline", "multiprocess"])
def numbers(request):
    return inline() if request.param == "inline" else request.getfixturevalue("shards")


def test_gathers(numbers):
    assert list(numbers.gather_sync()) == [0, 3, 1, 4, 2, 5]
    assert list(numbers.batch_across_shards()) == [[0, 3], [1, 4], [2, 5]]
    for num_async in (1, 4):
        items = list(numbers.gather_async(num_async))
        assert sorted(items, key=lambda item: item // 3) == [0, 1, 2, 3, 4, 5]


def test_steps_run_on_each_shard(numbers):
    steps = numbers.filter(bool).combine(lambda x: [x, -x]).batch(3).for_each(sorted)
    assert list(steps.gather_sync()) == [[-1, 1, 2], [-3, 3, 4], [-2], [-5, -4, 5]]
    assert list(numbers.batch(2).flatten().gather_sync()) == [0, 3, 1, 4, 2, 5]


def test_uneven_and_empty_shards():
    letters = from_items("abcde", 3, backend="inline")
    assert list(letters.batch_across_shards()) == [["a", "b", "c"], ["d", "e"]]
    assert list(inline(2, shards=3).gather_sync()) == [0, 1]
    assert inline(4, repeat=True).gather_async().take(6) == [0, 2, 1, 3, 0, 2]


def test_several_gathers_do_not_disturb_each_other(numbers):
    first, second = numbers.gather_sync(), numbers.for_each(str).gather_async(2)
    with numbers.gather_async(3) as abandoned:
        next(abandoned)
    items = list(Concurrently([first, second], mode="async"))
    assert [item for item in items if isinstance(item, int)] == [0, 3, 1, 4, 2, 5]
    assert sorted(item for item in items if isinstance(item, str)) == list("012345")


def test_a_synchronous_gather_asks_for_a_round_only_when_pulled(numbers):
    plan = numbers.for_each(lambda _: time.monotonic()).gather_sync()
    plan.take(2)
    time.sleep(0.02)
    asked = time.monotonic()
    assert min(plan.take(2)) > asked


def test_a_round_robin_holds_its_turn_for_a_slow_worker(shards):
    slow = shards.for_each(lambda x: time.sleep(0.01) or x).gather_sync()
    assert Concurrently([slow, LocalIterator("abc")]).take(6) == [0, "a", 3, "b", 1, "c"]


def test_async_goes_on_without_a_stuck_worker(shards, tmp_path):
    def stuck_at_0(item):
        while item == 0 and not (tmp_path / "go").exists():
            time.sleep(0.005)
        return item

    plan = shards.for_each(stuck_at_0).gather_async()
    assert plan.take(3) == [3, 4, 5]
    (tmp_path / "go").touch()
    assert list(plan) == [0, 1, 2]


@pytest.mark.parametrize("gather", ["gather_sync", "gather_async", "batch_across_shards"])
def test_a_filter_on_the_workers_that_keeps_rejecting_gives_up_its_turn(gather):
    never = getattr(inline(repeat=True).filter(lambda _: False), gather)()
    assert Concurrently([never, LocalIterator("abc")]).take(3) == ["a", "b", "c"]


def test_each_item_comes_with_its_worker(numbers):
    pairs = numbers.gather_async().for_each(abs).zip_with_source_actor()
    assert all(shard.index == item // 3 for shard, item in pairs)


def test_a_workers_exception_arrives_and_the_stream_goes_on(numbers):
    plan = numbers.for_each(lambda x: 12 // (x - 1)).gather_sync()
    with pytest.raises(WorkerError, match="ZeroDivisionError") as caught:
        plan.take(6)
    assert caught.value.taken + list(plan) == [-12, 6, 12, 4, 3]


def test_large_arrays_stay_as_they_came(shards):
    arrays = list(shards.for_each(lambda x: np.full(300_000, x)).gather_sync())
    assert [set(array.tolist()) for array in arrays] == [{x} for x in (0, 3, 1, 4, 2, 5)]


@pytest.mark.parametrize("close", [True, False])
def test_no_process_is_left(close, eventually):
    pids = from_range(1, 1, repeat=True).for_each(lambda _: os.getpid())
    plan = pids.gather_async(2)
    pid = next(plan)
    assert pid != os.getpid() and is_running(pid)
    if close:
        plan.close()
    else:
        del plan
        gc.collect()
    eventually(lambda: not is_running(pid))


def test_an_ungathered_stream_says_so():
    with pytest.raises(PlanError, match="Gather"):
        list(inline())
    with pytest.raises(ConfigError, match="Gather it first"):
        Concurrently([inline()])


def test_an_error_on_a_shard_names_the_line_that_built_its_step():
    line = sys._getframe().f_lineno + 1
    shards = from_range(2, backend="inline").for_each(lambda x: 1 / x)
    with shards.gather_sync() as plan, pytest.raises(ZeroDivisionError) as caught:
        next(plan)
    assert f"built at {__file__}:{line}" in str(caught.value)
