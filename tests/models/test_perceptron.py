import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

from flowrl.models.perceptron import perceptron, suits


def by_torch(x, parameters, activation):
    for index in range(0, len(parameters), 2):
        x = functional.linear(getattr(x, activation)() if index else x, *parameters[index:][:2])
    return x


def tensors(rows, *widths):
    generator = torch.Generator().manual_seed(rows)
    shapes = [s for a, b in itertools.pairwise(widths) for s in ((b, a), (b,))]
    return [
        (0.3 * torch.randn(shape, generator=generator)).requires_grad_()
        for shape in [(rows, widths[0]), *shapes]
    ]


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("sizes", [(1, 3, 2), (32, 4, 8, 1), (256, 17, 64, 64, 6)])
@pytest.mark.parametrize("twice", [False, True])
def test_outputs_and_gradients_are_those_of_torch(activation, sizes, twice):
    x, *parameters = everything = tensors(*sizes)

    def results(function):
        outputs = function(x, parameters, activation)
        loss = outputs.sin().mean()
        if twice:
            loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        return outputs, *torch.autograd.grad(loss, everything)

    torch.testing.assert_close(results(perceptron), results(by_torch))
    with torch.no_grad():
        torch.testing.assert_close(*(f(x, parameters, activation) for f in (perceptron, by_torch)))


def test_passes_that_overlap_keep_their_own_activations():
    x, *parameters = everything = tensors(8, 4, 16, 2)

    def gradients(function):
        loss = (function(x, parameters, "tanh") * function(2 * x, parameters, "tanh")).sum()
        first = torch.autograd.grad(loss, everything, retain_graph=True)
        function(3 * x, parameters, "tanh")
        return first, torch.autograd.grad(loss, everything)

    torch.testing.assert_close(gradients(perceptron), gradients(by_torch))


def test_it_follows_parameters_that_change_or_move():
    x, *parameters = tensors(8, 4, 16, 2)
    perceptron(x, parameters, "relu")
    parameters[0].data.mul_(2)
    torch.testing.assert_close(*(f(x, parameters, "relu") for f in (perceptron, by_torch)))
    parameters[2].data, parameters[3].data = parameters[2].data[:1], parameters[3].data[:1]
    torch.testing.assert_close(*(f(x, parameters, "relu") for f in (perceptron, by_torch)))
    parameters[2].data = parameters[2].data + 1
    torch.testing.assert_close(*(f(x, parameters, "relu") for f in (perceptron, by_torch)))


def test_threads_may_share_it():
    x, *parameters = tensors(64, 4, 256, 256, 2)
    inputs = [scale * x.detach() for scale in range(60)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda rows: perceptron(rows, parameters, "tanh"), inputs))
    assert all(map(torch.equal, found, [perceptron(rows, parameters, "tanh") for rows in inputs]))


def test_it_stands_back_from_large_jobs_other_types_and_transforms():
    x, *parameters = tensors(8, 4, 64, 2)
    assert suits(x, parameters, "tanh")
    assert not suits(x, parameters, "elu")
    assert not suits(x.double(), parameters, "tanh")
    assert not suits(x.repeat(10_000, 1), parameters, "tanh")
    seen = []
    torch.func.grad(lambda y: seen.append(suits(y, parameters, "tanh")) or y.sum())(x)
    assert seen == [False]
