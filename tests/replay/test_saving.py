import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from flowrl.checkpoint.store import read_checkpoint, write_checkpoint
from flowrl.data.batch import MultiAgentBatch, by_policy
from flowrl.errors import CheckpointError, FlowWarning
from flowrl.replay.actor import ReplayActor
from flowrl.replay.buffer import ReplayBuffer
from flowrl.replay.circular import CircularBuffer
from flowrl.replay.multi_agent import MultiAgentReplayBuffer
from flowrl.replay.simple import SimpleReplayBuffer

pytestmark = pytest.mark.filterwarnings("error")

BUFFERS = {
    "uniform": lambda **more: ReplayBuffer(10, **more),
    "prioritized": lambda **more: ReplayBuffer(10, prioritized_replay_alpha=0.6, **more),
    "sequences": lambda **more: ReplayBuffer(10, replay_sequence_length=4, **more),
    "multi-agent": lambda **more: MultiAgentReplayBuffer(10, 0, 8, 0.6, **more),
    "actor": lambda **more: ReplayActor(10, 0, 8, 0.6, backend="inline", **more),
    "simple": lambda **more: SimpleReplayBuffer(3, **more),
    "circular": lambda **more: CircularBuffer(3, 2, **more),
}


@pytest.fixture(params=BUFFERS)
def make(request):
    return BUFFERS[request.param]


@pytest.fixture
def run(steps):
    """`run(buffer, rounds)` adds, draws and updates once a round, and gives what it drew."""

    def one_round(buffer, number):
        start = 3 * number
        batch = steps(start, start + 3, eps_id=[0] * 3, t=range(start, start + 3))
        if isinstance(buffer, MultiAgentReplayBuffer):
            batch = MultiAgentBatch({"a": batch, "b": batch[:1]}, 3)
        buffer.add(batch)
        parts = by_policy(buffer.sample() if buffer.kind == "queue" else buffer.replay())
        if buffer.prioritized:
            for policy_id, rows in parts.items():
                buffer.update_priorities(rows["batch_indexes"], rows["n"] % 7 / 3, policy_id)
        return parts

    return lambda buffer, rounds: [one_round(buffer, number) for number in rounds]


@pytest.mark.parametrize("saved_after", [0, 1, 5])
def test_a_restored_buffer_continues_bit_for_bit(make, run, saved_after, tmp_path):
    original, restored = make(seed=0), make()
    run(original, range(saved_after))
    run(restored, range(20, 22))
    state = read_checkpoint(write_checkpoint(tmp_path, original.state_dict()))
    untouched = copy.deepcopy(state)
    restored.load_state_dict(state)
    restored.offer_seed(5)
    later = range(saved_after, 12)
    assert run(restored, later) == run(original, later)
    assert (restored.num_added, len(restored)) == (36, len(original))
    assert_equal(state, untouched)


def test_a_state_without_the_expected_contents_warns_and_the_buffer_warms_up_again(make, run):
    saved, restored = make(store_in_checkpoints=False), make()
    run(saved, range(2))
    run(restored, range(2))
    with pytest.warns(FlowWarning, match="without its contents") as warned:
        restored.load_state_dict(saved.state_dict())
    assert (len(warned), len(restored), restored.num_added, restored.ready) == (1, 0, 0, False)
    saved.load_state_dict(saved.state_dict())


def test_unexpected_contents_are_loaded_with_a_warning(make, run):
    saved, restored = make(), make()
    restored.store_in_checkpoints = False
    run(saved, range(2))
    with pytest.warns(FlowWarning, match="with its contents"):
        restored.load_state_dict(saved.state_dict())
    assert (len(restored), restored.ready) == (len(saved), True)
    assert restored.state_dict()["contents"] is None


def test_the_state_of_another_kind_of_buffer_is_refused(run):
    buffer = ReplayBuffer(10)
    run(buffer, range(2))
    with pytest.raises(CheckpointError, match="SimpleReplayBuffer"):
        buffer.load_state_dict(SimpleReplayBuffer(1).state_dict())
    assert len(buffer) == 6


@pytest.mark.parametrize("alphas", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("capacity", [4, 10, 17])
def test_another_capacity_keeps_the_newest_rows(steps, drawn, capacity, alphas):
    saved, restored = (
        ReplayBuffer(10, 0, 1, alphas[0], seed=0),
        ReplayBuffer(capacity, 0, 99, alphas[1]),
    )
    for start in range(0, 25, 5):
        saved.add(steps(start, start + 5))
    restored.load_state_dict(saved.state_dict())
    assert drawn(restored) == set(range(15, 25)[-capacity:])
    restored.add(steps(25, 28))
    assert drawn(restored) == set(range(15, 28)[-capacity:])


def test_priorities_are_kept_under_another_alpha(steps):
    saved, restored = ReplayBuffer(9, 0, 1, 0.5, seed=0), ReplayBuffer(9, 0, 20_000, 1.0)
    saved.add(steps(0, 2, priorities=[2.0, 4.0]))
    restored.load_state_dict(saved.state_dict())
    restored.add(steps(2, 3))
    assert_allclose(np.bincount(restored.replay()["n"]) / 20_000, [0.2, 0.4, 0.4], atol=0.01)


def test_only_filled_rows_are_saved(steps):
    buffer = ReplayBuffer(100_000, prioritized_replay_alpha=0.6)
    buffer.add(steps(0, 3))
    table = buffer.state_dict()["contents"]["tables"]["default_policy"]
    assert len(table["rows"]["columns"]["obs"]) == len(table["priorities"]["masses"]) == 3
