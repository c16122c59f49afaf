"""A whole step in C leaves everything as the ordinary route of `Update` does."""

import copy
import types

import numpy as np
import pytest
import torch
from torch import nn

from flowrl.errors import DataError
from flowrl.fast import native
from flowrl.fast.recording.replay import RecordedGradients
from flowrl.learning.update import Update

pytestmark = pytest.mark.skipif(bool(native.missing), reason="The C kernels are missing.")

CUTS = [np.arange(4), np.arange(4, 8), np.arange(2, 6)]


def set_option(**options):
    return lambda w: w.optimizer.param_groups[0].update(options)


def scale_moments(w):
    state = copy.deepcopy(w.optimizer.state_dict())
    state["state"][0]["exp_avg"] *= 2
    w.optimizer.load_state_dict(state)


CHANGES = {
    "none": lambda w: None,
    "lr": set_option(lr=0.3),
    "betas": set_option(betas=(0.5, 0.6)),
    "decay": set_option(weight_decay=0.5),
    "maximize": set_option(maximize=True),
    "lr as a tensor": set_option(lr=torch.tensor(0.3)),
    "cleared state": lambda w: w.optimizer.state.clear(),
    "loaded state": scale_moments,
    "new moment": lambda w: w.optimizer.state[w.net[0].bias].update(exp_avg=torch.ones(4)),
    "step hook": lambda w: w.optimizer.register_step_post_hook(lambda *_: w.calls.append(1)),
    "zero_grad": lambda w: w.optimizer.zero_grad(),
    "other grad": lambda w: setattr(w.net[0].bias, "grad", torch.ones(4)),
    "frozen": lambda w: w.net[0].requires_grad_(False),
    "new data": lambda w: setattr(w.net[0].bias, "data", torch.ones(4)),
    "new scale": lambda w: setattr(w, "scale", 3.0),
    "no clip": lambda w: setattr(w.update, "grad_clip", None),
    "clip of zero": lambda w: setattr(w.update, "grad_clip", 0),
    "clip as float32": lambda w: setattr(w.update, "grad_clip", np.float32(0.03)),
    "every": lambda w: setattr(w.update, "every", 2),
    "stop": lambda w: w.batch["stop"].__setitem__(7, 1),
    "NaN": lambda w: w.batch["y"].__setitem__(7, np.nan),
    "index": lambda w: w.batch["a"].__setitem__(7, 9),
    "two sizes": lambda w: w.cuts.append(np.arange(3)),
}


def train(columns, change, noise, is_whole):
    torch.default_generator.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    w = types.SimpleNamespace(net=net, scale=1.0, calls=[], cuts=list(CUTS))
    own = torch.Generator().manual_seed(1) if noise == "own generator" else None

    def loss(batch):
        errors = net(batch["x"]).gather(1, batch["a"][:, None])[:, 0] - batch["y"]
        if noise:
            errors = errors + torch.randn(errors.shape, generator=own)
        return w.scale * errors.square().mean(), {"td": errors, "stop_early": batch["stop"].sum()}

    w.optimizer = torch.optim.Adam(net.parameters(), 0.01)
    w.update = Update(loss, w.optimizer, grad_clip=0.1, clip_apart=[net[2].bias], compile=True)
    if noise != "unseeded":
        w.update.reseed(0)
    if not is_whole:
        w.update._whole = None
    seen = []
    for step in range(4):
        w.batch = columns(step) | {"stop": np.zeros(8, np.float32)}
        if step == 2:
            change(w)
        try:
            seen.append(w.update.step(w.batch, w.cuts))
        except (DataError, RuntimeError) as error:
            seen.append(str(error))
        tensors = [t for p in net.parameters() for t in (p, p.grad) if t is not None]
        tensors += [t for state in w.optimizer.state.values() for t in state.values()]
        tensors += [torch.get_rng_state(), *([own.get_state()] if own else [])]
        seen += [[t.detach().numpy().copy() for t in tensors], w.update.local.state_dict()]
    return seen, w.calls


@pytest.mark.parametrize(
    ("change", "noise"),
    [(name, None) for name in CHANGES]
    + [(c, n) for c in ("stop", "index") for n in ("seeded", "unseeded", "own generator")],
)
def test_whole_steps_change_nothing(columns, monkeypatch, change, noise):
    taken, count = [], RecordedGradients.count_replay
    monkeypatch.setattr(RecordedGradients, "count_replay", lambda self: taken.append(count(self)))
    found, expected = (train(columns, CHANGES[change], noise, whole) for whole in (True, False))
    np.testing.assert_equal(found, expected)
    assert bool(taken) == (noise in (None, "seeded"))
