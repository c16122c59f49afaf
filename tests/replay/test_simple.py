import pytest

from flowrl.data.batch import MultiAgentBatch
from flowrl.errors import ConfigError
from flowrl.replay.simple import SimpleReplayBuffer


def test_it_replays_the_newest_batches_whole(steps):
    buffer = SimpleReplayBuffer(2, seed=0)
    assert (buffer.ready, buffer.replay()) == (False, None)
    for start, stop in [(0, 1), (1, 3), (3, 6)]:
        buffer.add(steps(start, stop))
    assert {tuple(buffer.replay()["n"]) for _ in range(50)} == {(1, 2), (3, 4, 5)}
    assert (len(buffer), buffer.num_added, buffer.replay().source) == (2, 6, buffer)


def test_no_edit_reaches_a_stored_batch(steps):
    buffer, added = SimpleReplayBuffer(1), MultiAgentBatch({"a": steps(0, 2)}, 2)
    buffer.add(added)
    added["a"]["n"] += 1
    buffer.replay()["a"]["n"] += 1
    assert buffer.replay()["a"] == steps(0, 2)


def test_it_needs_a_slot():
    with pytest.raises(ConfigError, match="num_slots"):
        SimpleReplayBuffer(0)
