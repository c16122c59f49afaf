"""The stand-in refuses what CUDA refuses, or the tests on it would show nothing."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

MIXTURES = {
    "sum": lambda there, here: there + here,
    "in place": lambda there, here: here.mul_(there),
    "into a number": lambda there, here: here.sum().add_(there.sum()),
    "product": lambda there, here: here @ there,
    "cat": lambda there, here: torch.cat([here, there]),
    "where": lambda there, here: torch.where(here > 0, there, there),
    "gather": lambda there, here: there.gather(0, here.long()),
    "layer": lambda there, here: nn.Linear(2, 2)(there),
    "cell": lambda there, here: nn.GRUCell(2, 2).to(there.device)(there, here),
}


@pytest.mark.parametrize("mix", MIXTURES.values(), ids=MIXTURES)
def test_its_tensors_do_not_mix_with_the_cpus(stand_in, mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(torch.eye(2, device=stand_in.device), torch.eye(2))


def test_its_tensors_become_arrays_only_by_way_of_the_cpu(stand_in):
    tensor = torch.arange(3, device=stand_in.device) * torch.tensor(2)
    for convert in (torch.Tensor.numpy, np.asarray):
        with pytest.raises(TypeError, match=r"Tensor\.cpu\(\)"):
            convert(tensor)
    assert tensor.cpu().numpy().tolist() == [0, 2, 4]
    assert stand_in.reads == 1


def test_views_share_memory_and_copies_do_not(stand_in):
    tensor = torch.zeros(2, 2, device=stand_in.device)
    copies = [copy.deepcopy(tensor), tensor.clone(), tensor.cpu()]
    tensor.T[0].add_(1)
    assert tensor.tolist() == [[1, 0], [1, 0]]
    assert not any(each.any() for each in copies)


def test_gradients_are_the_cpus(stand_in):
    here = nn.Sequential(nn.Conv2d(1, 2, 2), nn.Flatten(), nn.LayerNorm(8), nn.GRUCell(8, 1))
    there, images = copy.deepcopy(here).to(stand_in.device), torch.randn(4, 1, 3, 3)
    here(images).sum().backward()
    there(images.to(stand_in.device)).sum().backward()
    for first, second in zip(here.parameters(), there.parameters(), strict=True):
        assert second.grad.device == stand_in.device
        torch.testing.assert_close(first.grad, second.grad.cpu())
