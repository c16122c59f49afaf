"""The distributions against torch's own, and C51's projection against the paper's loop."""

import math

import numpy as np
import pytest
import torch
from torch import distributions as slow

from flowrl.maths.distributions import ActionDistribution, project_onto, squashed_gaussian


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def slow_parts(inputs, categories, continuous):
    *logits, mean, log_std = inputs.split([*categories, continuous, continuous], dim=1)
    parts = [slow.Categorical(logits=part) for part in logits]
    return parts + [slow.Independent(slow.Normal(mean, log_std.exp()), 1)] * bool(continuous)


@pytest.mark.parametrize(("categories", "continuous"), [([4], 0), ([2, 3], 0), ([], 2), ([3], 2)])
def test_deviations_given_apart_are_those_of_every_row(categories, continuous):
    rest, log_std = normal(9, sum(categories) + continuous, seed=0), normal(continuous, seed=1)
    joined = ActionDistribution(torch.cat([rest, log_std.expand(9, -1)], dim=1), categories)
    apart = ActionDistribution(rest, categories, log_std if continuous else None)
    other = ActionDistribution(normal(*joined.inputs.shape, seed=2), categories)
    assert apart.entropy().is_contiguous()  # A loss may write to it.
    actions = torch.ones(9, len(categories) + continuous)
    torch.testing.assert_close(
        *(
            (p.inputs, p.log_prob(actions), p.entropy(), p.kl(other), other.kl(p))
            for p in (apart, joined)
        )
    )


@pytest.mark.parametrize(("categories", "continuous"), [([4], 0), ([2, 3], 0), ([], 2), ([3], 2)])
def test_log_probability_entropy_and_kl(categories, continuous):
    inputs = [normal(9, sum(categories) + 2 * continuous, seed=seed) for seed in range(2)]
    p, q = (ActionDistribution(rows, categories) for rows in inputs)
    slow_p, slow_q = (slow_parts(rows, categories, continuous) for rows in inputs)
    draws = [part.sample() for part in slow_p]

    log_prob = sum(part.log_prob(draw) for part, draw in zip(slow_p, draws, strict=True))
    torch.testing.assert_close(p.log_prob(torch.column_stack(draws)), log_prob)
    torch.testing.assert_close(p.entropy(), sum(part.entropy() for part in slow_p))
    torch.testing.assert_close(p.kl(q), sum(map(slow.kl_divergence, slow_p, slow_q)))


def test_a_squashed_gaussian_is_a_tanh_transformed_one():
    mean, log_std, noise = (0.5 * normal(9, 2, seed=seed) for seed in range(3))
    actions, log_probs = squashed_gaussian(mean, log_std, noise)
    squashed = slow.TransformedDistribution(slow.Normal(mean, log_std.exp()), slow.TanhTransform())
    torch.testing.assert_close(actions, (mean + log_std.exp() * noise).tanh())
    torch.testing.assert_close(log_probs, squashed.log_prob(actions).sum(1))


def test_a_saturated_tanh_keeps_its_log_probability_and_gradient_finite():
    mean = torch.tensor([[-1e4], [50.0]], requires_grad=True)
    actions, log_probs = squashed_gaussian(mean, torch.zeros(2, 1), torch.zeros(2, 1))
    assert actions.tolist() == [[-1], [1]]
    constant = math.log(4) + 0.5 * math.log(math.tau)
    assert log_probs.tolist() == pytest.approx([2e4 - constant, 100 - constant])
    assert torch.autograd.grad(log_probs.sum(), mean)[0].tolist() == [[-2], [2]]


def test_projection_shares_each_atom_between_its_neighbours():
    support = torch.tensor([-1.0, 0.0, 1.0])
    atoms = torch.tensor([[-5.0, 0.25, 1.0], [0.0, 0.0, 0.0]])
    probabilities = torch.tensor([[0.2, 0.4, 0.4], [0.5, 0.25, 0.25]])
    projected = project_onto(support, 1.0, atoms, probabilities)
    torch.testing.assert_close(projected, torch.tensor([[0.2, 0.3, 0.5], [0.0, 1.0, 0.0]]))
