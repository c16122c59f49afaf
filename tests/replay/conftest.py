import numpy as np
import pytest

from flowrl.data.batch import SampleBatch


@pytest.fixture
def steps():
    """`steps(start, stop, **columns)` is a batch in which every column tells a row's number."""

    def make(start, stop, **columns):
        numbers = np.arange(start, stop)
        obs = np.stack([numbers, -numbers], 1).astype(np.float32)
        return SampleBatch({"n": numbers, "obs": obs, "rewards": numbers / 2}, **columns)

    return make


@pytest.fixture
def drawn():
    """`drawn(buffer)` is the set of row numbers in several replays."""
    return lambda buffer: {n for _ in range(5) for n in buffer.replay()["n"].tolist()}
