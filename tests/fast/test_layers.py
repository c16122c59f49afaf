"""Layers in the C kernels give torch's values, and the same bits however they are run."""

import functools

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn import functional as F

from flowrl.fast import native
from flowrl.fast.recording import kernels
from flowrl.fast.recording.functions import recorded_function
from flowrl.learning.threads import ThreadLimit
from flowrl.learning.update import Update

pytestmark = pytest.mark.skipif(bool(native.missing), reason="The C kernels are missing.")


@pytest.fixture
def by_torch(monkeypatch):
    """The names of the recorded operations that no C kernel takes."""
    names, choose = set(), kernels._by_torch

    def noting(function, *rest):
        names.add(function.overloadpacket.__name__)
        return choose(function, *rest)

    monkeypatch.setattr(kernels, "_by_torch", noting)
    return names


def compare(function, shape, *modules, weighted=True):
    """The values and all gradients: as recorded, as replayed on 1 to 3 threads, and by torch."""
    x = nn.Parameter(torch.randn(shape))
    parameters = [x, *(p for module in modules for p in module.parameters())]
    rng = np.random.default_rng(0)
    batch = {"weights": rng.standard_normal((1, *function(x * 1).shape), np.float32)}

    def loss(batch):
        value = function(x * 1)
        terms = value * batch["weights"][0] if weighted else value
        return terms.flatten().sum(), {"value": value[None]}

    def results(update):
        _, outputs = update.gradients(batch)
        gradients = [g.numpy().copy() for g in update.objective.gradients if g is not None]
        return [outputs["value"], *gradients]

    plain, update = (Update(loss, torch.optim.SGD(parameters), compile=c) for c in (False, True))
    expected, recorded = results(plain), results(update)
    if not update.local.gradients.proofs:  # The first attempt may fill one of torch's caches.
        recorded = results(update)
    for found, wanted in zip(recorded, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-5 * abs(wanted).max() + 1e-6)
    (proof,) = update.local.gradients.proofs.values()
    is_all_in_c = len(proof.program.steps) == 1  # Torch's own bits may depend on its threads.
    for threads in (1, 2, 3) if is_all_in_c else (1,):
        limit = ThreadLimit(threads) if threads > 1 else None
        replayed = results(update)
        if limit:
            limit.release()
        for found, wanted in zip(replayed, recorded, strict=True):
            np.testing.assert_array_equal(found, wanted)
    assert [*update.local.gradients.proofs.values()] == [proof]


CONVOLUTIONS = [
    ((2, 3, 7, 6), 5, 3, {}),
    ((1, 1, 3, 3), 1, 3, {}),
    ((3, 4, 9, 11), 16, (2, 3), {"stride": (3, 2), "padding": (0, 2)}),
    ((2, 16, 8, 8), 33, 3, {"dilation": (2, 1), "padding": "same", "bias": False}),
    ((2, 40, 4, 5), 8, 1, {"stride": 2}),
    ((2, 2, 3, 3), 3, 2, {"padding": 3}),
    ((7, 16, 21, 19), 24, 3, {"padding": 1}),
    ((5, 3, 13, 13), 260, 4, {}),
    ((3, 2, 17), 4, 5, {"stride": 2, "padding": 3, "dilation": 2}),
    ((1, 5, 4), 17, 1, {"bias": False}),
    ((2, 9), 3, 3, {}),
]


def convolution(shape, *sizes, **options):
    kind = nn.Conv2d if len(shape) == 4 else nn.Conv1d
    return kind(shape[len(shape) > 2], *sizes, **options)


@pytest.mark.parametrize("layout", ["plain", "channels last", "with gaps"])
@pytest.mark.parametrize(("shape", "filters", "size", "options"), CONVOLUTIONS, ids=str)
def test_convolutions(by_torch, shape, filters, size, options, layout):
    layer = convolution(shape, filters, size, **options)
    if layout == "with gaps":
        compare(lambda x: layer(x[..., 1::2]), (*shape[:-1], 2 * shape[-1]), layer, weighted=False)
    elif layout == "plain":
        compare(layer, shape, layer)
    else:
        turned = shape[0], *shape[2:], shape[1]
        compare(lambda x: layer(x.movedim(-1, 1)).movedim(1, -1), turned, layer)
    assert not by_torch


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "make",
    [
        functools.partial(nn.Conv2d, groups=2),
        functools.partial(nn.Conv2d, padding="same"),
        functools.partial(nn.Conv2d, padding=1, padding_mode="reflect"),
        functools.partial(nn.Conv2d, padding=1, padding_mode="circular"),
        functools.partial(nn.ConvTranspose2d, stride=2),
        lambda *sizes: nn.Conv2d(*sizes).to(memory_format=torch.channels_last),
        lambda *sizes: nn.Conv2d(*sizes).requires_grad_(False),
        lambda *sizes: nn.Sequential(nn.Conv2d(*sizes), nn.ReLU(True), nn.MaxPool2d(2)),
    ],
)
def test_unusual_convolutions(make):
    layer = make(4, 4, 2)
    compare(layer, (2, 4, 5, 6), layer)


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"elementwise_affine": False}], ids=str)
@pytest.mark.parametrize(
    ("shape", "axes"), [((5,), 1), ((3, 8), 1), ((2, 3, 4, 5), 2), ((500, 67), 1)], ids=str
)
def test_layer_norm(by_torch, shape, axes, options):
    layer = nn.LayerNorm(shape[-axes:], **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    compare(lambda x: layer(x + 3), shape, layer)
    assert not by_torch


def test_layer_norm_of_rows_with_gaps():
    layer = nn.LayerNorm(6)
    compare(lambda x: layer(x.T), (6, 4), layer, weighted=False)


IN_C = [
    lambda x: F.gelu(3 * x) + F.silu(x) * F.elu(x) + F.leaky_relu(x, 0.2) + x.sin() * x.cos(),
    lambda x: x % 0.7 + x % -0.3,
    lambda x: x @ x.mT,
    lambda x: torch.baddbmm(x[0, 0], x[:, :, :5].mT, x).relu(),
    lambda x: torch.bmm(x[:1].expand(3, -1, -1), x.mT[:, :, :2]).tanh(),
    lambda x: (x[0] @ x[1].T).relu_() @ x[2] + x[0],
    lambda x: torch.add(x, x[0], alpha=3).sub_(x[1], alpha=0.5) + torch.sub(x, 2, alpha=4),
    lambda x: torch.addcmul(x, x[0], x[1]) + x.lerp(x[0], 0.8),
    lambda x: x.amin(1) + x.detach().min(1).values + x.amin(),
    lambda x: x.tanh() * x + x.exp()[:, :1] + x.new_full(x.shape, 2) * x.new_empty(1).fill_(3),
]


@pytest.mark.parametrize("shape", [(3, 2, 5), (3, 130, 100)], ids=["small", "large"])
@pytest.mark.parametrize("function", IN_C, ids=range(len(IN_C)))
def test_functions(by_torch, function, shape):
    compare(function, shape)
    # Backward passes count ties in integers, and make a constant once.
    assert by_torch <= ({"sum", "scalar_tensor"} if function is IN_C[8] else set())


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTMCell])
def test_a_recurrent_cell_is_all_in_c_forward_and_backward(by_torch, kind, rows):
    cell = kind(4, 6)

    def two_steps(x):
        state = cell(x, cell(x))
        return state if kind is nn.GRUCell else state[0]

    compare(two_steps, (rows, 4), cell)
    act, x = recorded_function(two_steps, 0), torch.randn(rows, 4)
    for _ in range(2):
        np.testing.assert_allclose(act(x.numpy()), two_steps(x).detach(), atol=1e-6)
    assert act.proof_for(x.numpy())
    assert not by_torch


DRAWS = [
    lambda x: torch.multinomial(x, 1),
    lambda x: torch.multinomial(x.T, 1, replacement=True),
    lambda x: torch.multinomial(x[0] * (x[0] > 0.3), 1),
    lambda x: torch.multinomial(x, 2),
    lambda x: distributions.Categorical(logits=x).sample(),
    lambda x: distributions.Categorical(x).sample((3,)),
    lambda x: torch.rand(3) + torch.randn(3) + torch.randn(17, dtype=torch.float64)[:3],
    lambda x: torch.rand_like(x.T) + torch.randn_like(x.T) + torch.randn_like(x[:, ::2]).sum(),
    lambda x: torch.randint(5, (9,)) + torch.randint(-3, 2**40, (9,)),
    lambda x: torch.randint(2, 7, (9,), dtype=torch.float32),
]


@pytest.mark.parametrize("draw", DRAWS, ids=range(len(DRAWS)))
def test_recordings_draw_torchs_very_numbers(draw):
    recorded = recorded_function(draw, 0)
    for seed in range(4):
        x = np.random.default_rng(seed).random((20, 7), np.float32)
        torch.default_generator.manual_seed(seed)
        expected, state = draw(torch.tensor(x)), torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        found = recorded(x)
        np.testing.assert_allclose(
            found, expected, atol=1e-5 * expected.is_floating_point(), rtol=0
        )
        assert torch.equal(torch.get_rng_state(), state)
    assert recorded.proof_for(x)


@pytest.mark.parametrize("odds", [[0, 0], [1, -1], [1, np.nan], [1, np.inf]], ids=str)
def test_odds_that_torch_refuses_are_refused(odds):
    recorded = recorded_function(lambda x: torch.multinomial(x, 1), 0)
    for _ in range(2):
        recorded(np.ones((2, 2), np.float32))
    with pytest.raises(RuntimeError, match=r"probability tensor|invalid multinomial"):
        recorded(np.float32([[1, 1], odds]))


@pytest.mark.parametrize("tier", ["proof", "script"])
def test_a_loss_that_samples_draws_and_raises_as_torch_does(same_as_plain_torch, tier):
    def case(world):
        shift, calls = torch.zeros(()), []
        world.each_step = lambda step: shift.fill_(-1 if step == 5 else 0)

        def term(x, batch):
            if tier == "script":
                calls.append(1)
            return x.gather(1, torch.multinomial(x.detach().softmax(1) + shift, 1))

        return term

    same_as_plain_torch(case, tier, raises=True)
