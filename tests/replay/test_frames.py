import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from flowrl.data import memory
from flowrl.data.batch import SampleBatch, concat_batches
from flowrl.errors import ConfigError
from flowrl.replay.buffer import ReplayBuffer


def episode(seed, length, frame_shape=(24, 24), depth=4, axis=1, ahead=1):
    """Rows of stacked frames. The first stack repeats one frame, as it does after a reset."""
    frames = np.random.default_rng(seed).integers(256, size=(length + 1, *frame_shape), dtype="u1")
    stacks = frames[np.maximum(np.arange(length + 1)[:, None] + np.arange(1 - depth, 1), 0)]
    stacks = stacks[:, 0] if depth == 1 else np.moveaxis(stacks, 1, axis)
    later = np.minimum(np.arange(length) + ahead, length)
    return SampleBatch(obs=stacks[:-1], new_obs=stacks[later])


def interleaved(episodes, piece):
    for start in range(0, episodes[0].count, piece):
        yield concat_batches([rows[start : start + piece] for rows in episodes])


def unrelated_stacks(seed, length):
    obs, new_obs = np.random.default_rng(seed).integers(
        256, size=(2, length, 4, 24, 24), dtype="u1"
    )
    return SampleBatch(obs=obs, new_obs=new_obs)


KINDS = {
    "channels first": episode,
    "channels last": lambda *args: episode(*args, axis=-1),
    "three steps ahead": lambda *args: episode(*args, ahead=3),
    "grey": lambda *args: episode(*args, depth=1),
    "colour": lambda *args: episode(*args, (24, 24, 3), depth=1),
    "stacked colour": lambda *args: episode(*args, (24, 24, 3)),
    "no overlap": unrelated_stacks,
    "all black": lambda *args: SampleBatch({k: v * 0 for k, v in episode(*args).items()}),
    "no new_obs": lambda *args: SampleBatch(obs=episode(*args)["obs"]),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("piece", [1, 4, 30])
def test_samples_equal_those_of_plain_storage_also_after_a_restore(kind, piece):
    def as_floats(batch):
        return SampleBatch({name: column.astype(np.float32) for name, column in batch.items()})

    framed, plain = ReplayBuffer(25, seed=0), ReplayBuffer(25, seed=0)
    episodes = [KINDS[kind](seed, 30) for seed in range(3)]
    for count, batch in enumerate(interleaved(episodes, piece)):
        framed.add(batch)
        plain.add(as_floats(batch))
        if count % 4 == 0:
            state, framed = framed.state_dict(), ReplayBuffer(25)
            framed.load_state_dict(state)
        replayed = framed.replay()
        assert replayed == plain.replay()
        assert replayed["obs"].dtype == np.uint8
        assert replayed["obs"].flags.carray


def test_editing_a_replayed_image_leaves_the_stored_one():
    buffer, rows = ReplayBuffer(1, replay_batch_size=1), episode(0, 1, depth=1)
    buffer.add(rows)
    buffer.replay()["obs"][:] = 0
    assert_array_equal(buffer.replay()["obs"], rows["obs"])


@pytest.mark.parametrize(("axis", "ahead"), [(1, 1), (-1, 3)])
def test_an_atari_step_takes_about_seven_kilobytes_however_many_have_passed(axis, ahead):
    buffer = ReplayBuffer(400)
    episodes = [episode(seed, 500, (84, 84), axis=axis, ahead=ahead) for seed in range(2)]
    tracemalloc.start()
    try:
        for batch in interleaved(episodes, piece=4):
            buffer.add(batch)
        del batch
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 84 * 84 < used / 400 < 7800
    assert buffer.state_dict()["contents"]["tables"]["default_policy"]["rows"]["frames"].size < used


def test_the_memory_check_counts_each_frame_once(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**9)
    ReplayBuffer(100_000).check_fits((4, 84, 84), np.uint8)
    ReplayBuffer(100_000).check_fits((84, 84, 4), np.uint8)
    with pytest.raises(ConfigError, match="capacity 200,000"):
        ReplayBuffer(200_000).add(episode(0, 1, (84, 84)))


def test_stacks_that_never_overlap_are_refused_long_before_memory_is_full(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**9)
    buffer = ReplayBuffer(1_000_000)
    buffer.add(unrelated_stacks(0, 2100))
    with pytest.raises(ConfigError, match=r"8\.0 new frames a step"):
        buffer.add(unrelated_stacks(1, 1))
