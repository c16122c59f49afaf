"""Distributions and projections in plain torch, at a fraction of `torch.distributions`' cost."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import torch
from torch import Tensor
from torch.nn import functional

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class ActionDistribution:
    """Independent categorical choices, then independent Gaussians.

    `inputs` is [rows, sum(categories) + 2 × continuous]: logits, means, log deviations. If all rows
    have the same `log_std`, it is quicker to give that apart. An action is the index of each
    choice, then the continuous values. Every method gives [rows].
    """

    def __init__(
        self, inputs: Tensor, categories: Sequence[int], log_std: Tensor | None = None
    ) -> None:
        self.categories = categories
        widths, rest = list(categories), inputs.shape[1] - sum(categories)
        if log_std is not None:
            widths += [rest]
        elif rest:
            widths += [rest // 2, rest // 2]
        self._parts = list(inputs.split(widths, dim=1)) if len(widths) > 1 else [inputs]
        self._parts += [] if log_std is None else [log_std]
        self.log_probabilities = [part.log_softmax(1) for part in self._parts[: len(categories)]]
        self.gaussian = self._parts[len(categories) :]

    @cached_property
    def inputs(self) -> Tensor:
        return torch.cat([part.expand(len(self._parts[0]), -1) for part in self._parts], dim=1)

    def log_prob(self, actions: Tensor) -> Tensor:
        actions = actions.reshape(len(actions), -1)
        terms = [
            log_p.gather(1, actions[:, index : index + 1].long()).squeeze(1)
            for index, log_p in enumerate(self.log_probabilities)
        ]
        if self.gaussian:
            mean, log_std = self.gaussian
            z = (actions[:, len(self.categories) :] - mean) * (-log_std).exp()
            terms.append(-0.5 * (z * z).sum(1) - (log_std + _HALF_LOG_TAU).sum(-1))
        return reduce(torch.add, terms)

    def entropy(self) -> Tensor:
        terms = [-(log_p.exp() * log_p).sum(1) for log_p in self.log_probabilities]
        if self.gaussian:
            mean, log_std = self.gaussian
            terms.append((log_std + (0.5 + _HALF_LOG_TAU)).sum(-1).expand(len(mean)).contiguous())
        return reduce(torch.add, terms)

    def kl(self, other: "ActionDistribution") -> Tensor:
        """KL(self ‖ other)."""
        pairs = zip(self.log_probabilities, other.log_probabilities, strict=True)
        terms = [(log_p.exp() * (log_p - log_q)).sum(1) for log_p, log_q in pairs]
        if self.gaussian:
            (mean, log_std), (other_mean, other_log_std) = self.gaussian, other.gaussian
            spread = (2 * log_std).exp() + (mean - other_mean).square()
            each = other_log_std - log_std + 0.5 * spread * (-2 * other_log_std).exp() - 0.5
            terms.append(each.sum(1))
        return reduce(torch.add, terms)


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(mean + σ·noise), [rows, n], and its log-probability, [rows] (arXiv 1801.01290, C).

    log(1 − tanh²u) is computed as 2(log 2 − u − softplus(−2u)), which is finite for every u.
    """
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), (-0.5 * noise.square() - log_std - _HALF_LOG_TAU - log_slope).sum(1)


def project_onto(support: Tensor, spacing: float, atoms: Tensor, probabilities: Tensor) -> Tensor:
    """Share each atom's probability between its two neighbours in `support` (arXiv 1707.06887).

    `support` is [n] and evenly spaced; `atoms` and `probabilities` are [rows, n], as is the result.
    """
    atoms = atoms.clamp(support[:1], support[-1:])
    shares = (1 - (atoms[:, None, :] - support[None, :, None]).abs() / spacing).clamp(min=0)
    return (shares * probabilities[:, None, :]).sum(2)
