"""Chains, products with endings and gathered products; and the kernels around a fragment's step."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from flowrl.fast import native
from flowrl.fast.recording.binding import call as bound
from flowrl.fast.recording.binding import pointwise
from flowrl.fast.recording.fusion import fused

pytestmark = pytest.mark.skipif("AVX2" in str(native.missing), reason=str(native.missing))
aten = torch.ops.aten

FINITE = [0, 1e-40, 1e-20, 1e-4, 0.5, 1, 3, 5.5, 9, 20, 87, 89, 105, 1e10, 1e18]
FINITE = np.array([sign * x for x in FINITE for sign in (1, -1)], np.float32)
EXTREMES = np.float32([*FINITE, 1e30, -1e30, np.inf, -np.inf, np.nan])
ARITIES = {
    1: "exp log log1p tanh sigmoid sin cos gelu silu elu sqrt",
    2: "remainder leaky_relu gelu_backward silu_backward elu_backward tanh_backward "
    "sigmoid_backward",
    3: "leaky_relu_backward lerp addcmul",
}


def call(kernel, out, *inputs, threads=1):
    native.run([native.bind(kernel, out, *inputs)], threads)
    return out


def floats(*shape):
    return np.full(shape, np.nan, np.float32)


def assert_same_bits(found, expected):
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found) & (found == 0), np.signbit(expected) & (expected == 0))


@pytest.mark.parametrize(
    ("name", "function", "values", "tolerance"),
    [
        ("sin", aten.sin, [EXTREMES], 0),
        ("cos", aten.cos, [EXTREMES], 0),
        ("silu", aten.silu, [EXTREMES], 1e-35),
        ("elu", aten.elu, [EXTREMES], 0),
        ("gelu", aten.gelu, [np.float32([*FINITE, np.nan, *np.linspace(-8, 8, 999)])], 5e-7),
        ("remainder", aten.remainder, [FINITE[abs(FINITE) > 1e-9], EXTREMES], 0),
        ("leaky_relu", lambda x, _: aten.leaky_relu(x, 0.25), [EXTREMES, [0.25]], 0),
        ("gelu_backward", aten.gelu_backward, [[1, -0.5], EXTREMES], 5e-7),
        ("silu_backward", aten.silu_backward, [[1, -0.5], EXTREMES], 2e-6),
        ("elu_backward", lambda a, b: aten.elu_backward(a, 1, 1, 1, False, b), [FINITE] * 2, 1e-20),
        (
            "leaky_relu_backward",
            lambda a, b, _: aten.leaky_relu_backward(a, b, 0.25, False),
            [EXTREMES, EXTREMES, [0.25]],
            0,
        ),
        ("lerp", aten.lerp, [FINITE, FINITE, [0, 0.25, 0.75, 1]], 0),
        ("addcmul", aten.addcmul, [EXTREMES, EXTREMES, [0, 0.5, -2]], 0),
    ],
)
def test_functions_treat_extremes_as_torch_does(name, function, values, tolerance):
    inputs = [np.float32(grid).ravel() for grid in np.meshgrid(*values)]
    expected = function(*(torch.tensor(each).double() for each in inputs)).float().numpy()
    found = call(name, np.empty_like(expected), *inputs)
    assert_allclose(found, expected, rtol=1e-6, atol=max(tolerance, 1e-38))


@pytest.mark.parametrize(
    ("name", "arity"), [(name, n) for n, names in ARITIES.items() for name in names.split()]
)
def test_an_elements_bits_do_not_depend_on_its_place_in_a_row(name, arity):
    """Chains and threads cut rows at other places than a call alone does."""
    inputs = 2 * np.random.default_rng(0).standard_normal((arity, 1024), np.float32)
    whole = call(name, floats(1024), *inputs)
    for length in (1, 7, 23):
        parts = [inputs[:, start : start + length] for start in range(0, 1024, length)]
        found = [call(name, floats(part.shape[1]), *part) for part in parts]
        assert_same_bits(np.concatenate(found), whole)


def fused_and_not(make, threads=1):
    """`make()` gives calls and all their memory. Says how many calls they become."""
    (calls, memory), (others, expected) = make(), make()
    native.run(joined := fused(calls), threads)
    native.run([each.call for each in others])
    for found, wanted in zip(memory, expected, strict=True):
        assert_same_bits(found.numpy(), wanted.numpy())
    return len(joined)


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (5, 3), (3, 600), (130, 260)])
def test_chains_leave_the_same_in_memory_however_their_operands_overlap(rows, width):
    kernels = [("tanh", 1), ("relu", 1), ("add", 2), ("mul", 2), ("lt", 2), ("where", 3)]

    def make():
        rng = np.random.default_rng(seed)
        tables = rng.standard_normal((3, rows + 1, width + 1), np.float32)
        tables[rng.random(tables.shape) < 0.02] = np.nan
        memory = [*torch.tensor(tables), torch.tensor(tables[0] > 0)]
        calls = []
        for _ in range(20):
            first, *others = (memory[n] for n in rng.permutation(4))
            out = [first[1:, 1:], first[:-1, :-1]][int(rng.random() < 0.2)]
            views = [out] + [each[1:, 1:] for each in others] * 4
            views += [others[0][:-1, :-1], others[1][1, 1:], others[2][1:, :1], 0.5]
            name, arity = kernels[rng.integers(len(kernels))]
            calls += pointwise(name, out, *(views[n] for n in rng.integers(len(views), size=arity)))
        return calls, memory

    for seed in range(4):
        assert fused_and_not(make, threads=1 + seed % 2) < 20


@pytest.mark.parametrize("ending", ["relu", "threshold_backward", "tanh_backward"])
def test_a_products_ending_gives_the_bits_of_a_call_of_its_own(ending):
    def make():
        rng = np.random.default_rng(0)
        shapes = (rows, width), (rows, width), (width,), (rows, inner), (width, inner)
        memory = [torch.tensor(rng.standard_normal(shape, np.float32)) for shape in shapes]
        out, other, bias, left, right = memory
        left[-1, 0] = other[0, 0] = torch.nan
        other[0, -1] = 0
        right = right.T if is_turned else right.view(inner, width)
        rest = {"relu": [], "tanh_backward": [other]}.get(ending, [other, 0])
        return bound("addmm", out, bias, left, right) + pointwise(ending, out, out, *rest), memory

    sizes = [2, 9, 140], [3, 40, 300], [1, 8, 21, 48], [False, True]
    for rows, inner, width, is_turned in itertools.product(*sizes):  # noqa: B007
        assert fused_and_not(make, threads=2) == 1


@pytest.mark.parametrize("between", ["reads the product", "writes the other", "is apart"])
def test_an_ending_passes_only_calls_that_it_does_not_concern(between):
    def make():
        memory = torch.tensor(np.random.default_rng(0).standard_normal((4, 16, 16), np.float32))
        out, other, factor, spare = memory
        to, source = {"reads the product": (spare, out), "writes the other": (other, spare)}.get(
            between, (spare, other)
        )
        calls = bound("addmm", out, 0, factor, factor) + bound("addmm", to, 0, source, factor)
        return calls + pointwise("tanh_backward", out, out, other), memory

    assert fused_and_not(make) == (2 if between == "is apart" else 3)


def test_what_is_no_chain_is_refused():
    short, long = (native.bind("neg", floats(n), floats(n)) for n in (2, 3))
    total = native.bind("sum", floats(2), floats(3, 2))
    for links in [(), (short, long), (short, total), (native.chain((short,)),), (short,) * 33]:
        with pytest.raises(ValueError, match="A chain"):
            native.chain(links)


@pytest.mark.parametrize("table", [1, 2, 4, 5, 7, 8])
@pytest.mark.parametrize("place", [-1, 6, 2**62])
def test_a_gathered_product_checks_its_places(table, place):
    matrix = np.arange(6, dtype=np.float32), np.array([0, 2]), np.array([0, 1])
    operands = [each.copy() for each in matrix * 3]
    assert_array_equal(call("contract_add", *operands), [2, 4, 8, 14, 4, 5])
    operands[table][1] = place
    with pytest.raises(ValueError, match="out of range"):
        call("contract_add", *operands)


def test_layer_norm_refuses_rows_with_gaps():
    row = floats(4)
    with pytest.raises(ValueError, match="do not adjoin"):
        call(
            "layer_norm",
            *(floats(2, 4), floats(2, 1), floats(2, 1), floats(2, 8)[:, ::2], row, row, floats()),
        )


@pytest.mark.parametrize("step", [-1, 3])
def test_tapes_are_kept_to(step):
    tape, rows = np.zeros((2, 3, 4), np.uint8), np.arange(8, dtype=np.uint8).reshape(2, 4)
    call("store", tape, rows, np.array(2))
    assert_array_equal(call("fetch", np.zeros_like(rows), tape, np.array(2)), rows)
    assert not tape[:, :2].any()
    ends, flags = np.zeros(2, bool), np.zeros((2, 2, 3), bool)
    episodes = np.array(0), np.zeros(2, np.int64), np.zeros(2), np.zeros((2, 3), np.int64)
    for operands in [
        ("store", tape, rows, np.array(step)),
        ("fetch", rows, tape, np.array(step)),
        ("tally", np.array(step), *episodes, np.zeros((2, 3)), floats(2, 3), *flags, floats(2)),
    ]:
        with pytest.raises(ValueError, match="out of range"):
            call(*operands, *[ends] * 2 * (operands[0] == "tally"))


def test_a_choice_is_numpys():
    rng = np.random.default_rng(0)
    scores = rng.choice(np.float32([0, 1, 2, -np.inf, np.inf, np.nan]), (500, 3))
    noise = rng.choice([0, 1, 1e-12], (500, 3))
    found = call("choose", np.zeros(500, np.int64), scores, noise, np.array(5))
    assert_array_equal(found, (scores + noise).argmax(1) + 5)


class Giving:
    def __init__(self, result):
        self.step = lambda action: result


def stepped(results, actions=None, rewards=None):
    """The observations that C stored, and the slots that it left to Python and that it reset."""
    count, odd, reset = len(results), [], []
    obs, rewards = np.zeros((2, count, 2), np.float32), rewards or count
    native.step_envs(
        *(*obs, np.zeros(rewards), np.zeros((2, count), bool), ("step", "dtype"), obs.dtype),
        *([*map(Giving, results)], lambda: range(actions or count)),
        *(lambda slot, _: odd.append(slot), reset.append, None, [None] * count),
    )
    return obs[0], odd, reset


def test_envs_results_that_are_unusual_are_left_to_python():
    usual = np.ones(2, np.float32)
    others = np.ones(2), np.ones(2, np.int32), floats(3), floats(1, 2), floats(4)[::2], [1.0, 1.0]
    results = [(usual, 1.0, False, np.True_, {}), *((obs, 1.0, False, False, {}) for obs in others)]
    results += [(usual, 1, False, False, {}), (usual, 1.0, False, {}), None]
    obs, odd, reset = stepped(results)
    assert obs.tolist() == [[1, 1]] + [[0, 0]] * 9
    assert (odd, reset) == (list(range(1, 10)), [0])
    for wrong in ({"actions": 1}, {"rewards": 1}):
        with pytest.raises(ValueError, match="do not fit"):
            stepped(results, **wrong)
