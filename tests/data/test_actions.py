import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from flowrl.data.actions import ActionCodec
from flowrl.errors import ConfigError


def test_a_discrete_action_is_stored_as_the_envs_own_value():
    codec = ActionCodec(Discrete(3, start=-1))
    stored = codec.pack(np.array([[0], [1], [2]]), None)
    assert (stored.tolist(), stored.dtype) == ([-1, 0, 1], np.int64)
    assert codec.decode_rows(stored) == codec.decode_batch(stored).tolist() == [-1, 0, 1]
    assert type(codec.decode(stored[0])) is int
    indexes, continuous = codec.unpack(stored)
    assert (indexes.tolist(), continuous) == ([[0], [1], [2]], None)


def test_a_box_action_is_stored_unclipped_and_sent_clipped():
    codec = ActionCodec(Box(-0.1, 0.1, (2, 1), np.float64))
    stored = codec.pack(None, np.array([[5, -5]], np.float32))
    action = codec.decode(stored[0])
    assert (stored.tolist(), stored.dtype) == ([[[5], [-5]]], np.float32)
    assert (action.tolist(), action.dtype) == ([[0.1], [-0.1]], np.float64)


def test_an_integer_box_is_rounded():
    action = ActionCodec(Box(-2, 5, (3,), np.int32)).decode(np.float32([-0.7, 2.6, 99]))
    assert (action.tolist(), action.dtype) == ([-1, 3, 5], np.int32)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_open_sides_are_infinite(dtype):
    codec = ActionCodec(Box(0, np.inf, (1,), dtype))
    assert (codec.low.tolist(), codec.high.tolist()) == ([0], [np.inf])
    assert codec.decode_batch(np.float32([[-3], [1e6]])).tolist() == [[0], [1e6]]


def test_a_mixed_action_has_its_indexes_first():
    grid = MultiDiscrete([[2], [4]], start=[[10], [-1]])
    codec = ActionCodec(Dict(a=Box(-1, 1, (1,)), b=Tuple([grid, MultiBinary(1)]), c=Discrete(3)))
    assert (codec.categories, codec.num_continuous) == ((2, 4, 2, 3), 1)
    stored = codec.pack(np.array([[1, 0, 1, 2]]), np.float32([[3]]))
    assert (stored.tolist(), stored.dtype) == ([[1, 0, 1, 2, 3]], np.float32)
    np.testing.assert_equal(codec.decode(stored[0]), {"a": [1], "b": ([[11], [-1]], [1]), "c": 2})


def test_an_env_that_edits_its_action_cannot_change_the_stored_one():
    stored = np.float32([[0.5]])
    ActionCodec(Box(-1, 1, (1,))).decode_rows(stored)[0][:] = 0
    assert stored.tolist() == [[0.5]]


def test_an_unsupported_part_is_named():
    with pytest.raises(ConfigError, match=r"action\['say'\] is Text"):
        ActionCodec(Dict(say=Text(5)))
