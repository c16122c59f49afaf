import os
import signal
import threading

import numpy as np
import psutil
import pytest

from flowrl.data.batch import MultiAgentBatch
from flowrl.errors import ConfigError, DataError, FlowWarning, WorkerError
from flowrl.replay.actor import ReplayActor
from flowrl.replay.multi_agent import MultiAgentReplayBuffer


@pytest.mark.parametrize("backend", ["inline", "multiprocess"])
def test_it_gives_what_a_local_buffer_gives(steps, backend):
    settings = {"learning_starts": 12, "prioritized_replay_alpha": 0.6, "num_shards": 2}
    local = MultiAgentReplayBuffer(40, seed=3, **settings)
    with ReplayActor(40, backend=backend, **settings) as actor:
        actor.offer_seed(3)
        for start in range(0, 60, 4):
            for buffer in (local, actor):
                buffer.add(steps(start, start + 4))
            assert (actor.ready, actor.num_added) == (local.ready, local.num_added)
            assert actor.statistics() == {**local.statistics(), "num_restarts": 0}
            batch = actor.replay()
            assert batch == local.replay()
            if batch is not None:
                assert batch.source is actor
                for buffer in (local, actor):
                    buffer.update_priorities(batch["batch_indexes"], batch["rewards"])
        state, expected = actor.state_dict(), actor.replay()
        actor.add(steps(0, 9))
        actor.load_state_dict(state)
        assert (len(actor), actor.num_added, actor.replay()) == (20, 60, expected)


def test_a_process_runs_only_between_first_use_and_stop(steps):
    with ReplayActor(10) as actor:
        actor.offer_seed(0)
        actor.check_fits((4,), np.float32)
        assert actor.state_dict()["num_added"] == len(actor) == actor.statistics()["size"] == 0
        assert (actor.describe(), actor.pid) == ("ReplayActor(capacity=10)", None)
        actor.add(steps(0, 1))
        process = psutil.Process(actor.pid)
        assert len(actor) == 1
        assert not any("torch" in mapped.path for mapped in process.memory_maps())
    assert not process.is_running()
    actor.stop()
    with pytest.raises(WorkerError, match="stopped"):
        actor.add(steps(0, 1))


@pytest.mark.parametrize("settings", [{"capacity": 0}, {"num_shards": 0}, {"backend": "threads"}])
def test_bad_settings_are_refused_at_construction(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        ReplayActor(**{"capacity": 10, **settings})


def test_the_error_of_a_write_is_raised_once_by_a_later_call(steps):
    with ReplayActor(10, learning_starts=4, backend="inline") as actor:
        actor.add(steps(0, 2))
        actor.add(steps(2, 4, extra=[0, 0]))
        with pytest.raises(DataError, match="'extra'"):
            actor.replay()
        assert (actor.num_added, actor.ready, len(actor)) == (2, False, 2)


def test_policies_can_be_updated_and_removed(steps):
    with ReplayActor(10, prioritized_replay_alpha=1.0, seed=0, backend="inline") as actor:
        actor.add(MultiAgentBatch({"a": steps(0, 4), "b": steps(0, 2)}, 4))
        actor.update_priorities({"a": ([3], [1e9])})
        batch = actor.replay()
        assert set(batch["a"]["n"]) == {3}
        assert batch.source is batch["a"].source is actor
        actor.remove_policy("a")
        assert (actor.sizes(), actor.ready) == ({"b": 2}, True)
        actor.remove_policy("b")
        assert not actor.ready


def test_adding_waits_once_the_actor_is_a_few_calls_behind(steps):
    with ReplayActor(100) as actor:
        actor.replay()
        os.kill(actor.pid, signal.SIGSTOP)
        for n in range(8):
            actor.add(steps(n, n + 1))
        ninth = threading.Thread(target=actor.add, args=(steps(8, 9),))
        ninth.start()
        ninth.join(0.2)
        waited = ninth.is_alive()
        os.kill(actor.pid, signal.SIGCONT)
        ninth.join()
        assert (waited, len(actor)) == (True, 9)


def test_a_dead_actor_is_replaced_by_an_empty_one(steps, drawn):
    with ReplayActor(10, 4, 64, prioritized_replay_alpha=1.0, seed=0) as actor:
        actor.add(steps(0, 4))
        old, pid = actor.replay(), actor.pid
        os.kill(pid, signal.SIGSTOP)
        requests = [actor.request(), actor.request()]
        os.kill(pid, signal.SIGKILL)
        with pytest.warns(FlowWarning, match="SIGKILL.*replaced by an empty one") as warned:
            assert [request.result() for request in requests] == [None, None]
        assert (len(warned), actor.num_restarts, actor.ready, len(actor)) == (1, 1, False, 0)
        assert actor.pid != pid

        actor.add(steps(10, 14))
        actor.update_priorities(old["batch_indexes"], 1e9 * (old["n"] == 0))
        assert drawn(actor) == {10, 11, 12, 13}
        new = actor.replay()
        actor.update_priorities(new["batch_indexes"], 1e9 * (new["n"] == 12))
        assert drawn(actor) == {12}


def test_a_death_is_also_noticed_by_adding_or_asking(steps):
    with ReplayActor(100) as actor:
        actor.add(steps(0, 1))
        os.kill(actor.pid, signal.SIGKILL)
        with pytest.warns(FlowWarning, match="replaced"):
            for n in range(20):
                actor.add(steps(n, n + 1))
        assert 0 < len(actor) == actor.num_added <= 20
        os.kill(actor.pid, signal.SIGKILL)
        with pytest.warns(FlowWarning, match="replaced"):
            assert actor.state_dict()["num_added"] == 0
        assert actor.num_restarts == 2


def test_an_actor_that_keeps_dying_before_it_gives_a_batch_is_given_up(steps):
    def kill(actor, times):
        for _ in range(times):
            actor.add(steps(0, 1))
            actor._actor.kill()
            with pytest.warns(FlowWarning, match="replaced"):
                assert actor.replay() is None

    with ReplayActor(10, backend="inline") as actor:
        kill(actor, 10)
        actor.add(steps(0, 1))
        assert actor.replay() is not None
        kill(actor, 10)
        actor._actor.kill()
        for _ in range(2):
            with pytest.raises(WorkerError, match=r"was killed\. Giving up .* 10 restarts"):
                actor.replay()


def test_an_actor_that_hangs_is_named_once_and_waited_for(steps, monkeypatch):
    with ReplayActor(10) as actor:
        actor.add(steps(0, 1))
        assert len(actor) == 1
        monkeypatch.setattr("flowrl.replay.actor._WARN_AFTER_S", 0.05)
        os.kill(actor.pid, signal.SIGSTOP)
        requests = [actor.request(), actor.request()]
        with pytest.warns(FlowWarning, match=rf"pid {actor.pid}\) has not answered") as warned:
            for request in requests:
                with pytest.raises(TimeoutError):
                    request.result(0.1)
        os.kill(actor.pid, signal.SIGCONT)
        assert len(warned) == 1
        assert requests[1].result().count == 32
