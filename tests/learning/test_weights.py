import gc

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info
from torch import nn

from flowrl.errors import ConfigError, DataError
from flowrl.learning.devices import resolve_device
from flowrl.learning.threads import ThreadLimit
from flowrl.learning.weights import FlatWeights


def test_parameters_then_float_buffers_become_views_with_their_values():
    tied = nn.Linear(2, 2).requires_grad_(False)
    module = nn.Sequential(nn.BatchNorm1d(2), tied, tied).double()
    before = tied.weight.clone()
    weights = FlatWeights(module)
    assert weights.layout == {
        "0.weight": (0, (2,)),
        "0.bias": (2, (2,)),
        "1.weight": (4, (2, 2)),
        "1.bias": (8, (2,)),
        "0.running_mean": (10, (2,)),
        "0.running_var": (12, (2,)),
    }
    assert torch.equal(tied.weight, before.float())
    weights.load(np.arange(14))
    assert tied.weight.tolist() == [[4, 5], [6, 7]]
    assert module[0].running_var.tolist() == [12, 13]


def test_copies_do_not_follow_the_weights(mlp):
    weights = FlatWeights(mlp(2, 3))
    flat, named = weights.numpy(), weights.named()
    weights.load(np.zeros(9))
    assert flat.all() and named["0.weight"].all()
    weights.load_named(named)
    assert np.array_equal(weights.numpy(), flat)
    assert weights.version == 2


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"0.wieght": np.zeros((3, 2))}, "Did you mean '0.weight'"),
        ({"0.weight": np.zeros((3, 2))}, "lack '0.bias'"),
        ({"0.weight": np.zeros((3, 2)), "0.bias": np.zeros(1)}, r"'0.bias' has shape \(1,\)"),
    ],
)
def test_wrong_named_weights_change_nothing(mlp, named, message):
    weights = FlatWeights(mlp(2, 3))
    before = weights.numpy()
    with pytest.raises(DataError, match=message):
        weights.load_named(named)
    assert np.array_equal(weights.numpy(), before)


def test_flat_weights_of_another_size_are_refused(mlp):
    with pytest.raises(DataError, match="9 numbers"):
        FlatWeights(mlp(2, 3)).load(np.zeros(1))


def test_blending(mlp):
    target, online = FlatWeights(mlp(1, 1)), FlatWeights(mlp(1, 1))
    target.load(np.array([0.0, 8.0]))
    online.load(np.array([4.0, 0.0]))
    target.blend_from(online, 0.25)
    assert target.numpy().tolist() == [1, 6]
    target.blend_from(online, 1.0)
    assert target.numpy().tolist() == [4, 0]


def test_a_module_can_view_an_array(mlp):
    array = np.array([2, 1], np.float32)
    module = FlatWeights.over(mlp(1, 1), array).module
    array[0] = 3
    assert module(torch.tensor([10.0])).item() == 31


def test_devices():
    assert resolve_device("cpu") == torch.device("cpu")
    assert torch.zeros(1, device=resolve_device("auto")).item() == 0
    with pytest.raises(ConfigError, match="not 'gpu'"):
        resolve_device("gpu")
    with pytest.raises(ConfigError, match=r"'cuda:99' is not available: .*CUDA"):
        resolve_device("cuda:99")


def test_the_settings_from_before_come_back_after_the_last_limit():
    def threads():
        pools = [pool for pool in threadpool_info() if "numpy" in pool["filepath"]]
        return torch.get_num_threads(), max((pool["num_threads"] for pool in pools), default=1)

    before = threads()
    first, second = ThreadLimit(3), ThreadLimit(2)
    assert threads() == (2, 1)
    first.release()
    first.release()
    assert threads() == (2, 1)
    del second
    gc.collect()
    assert threads() == before
