"""Each C kernel gives what torch or numpy does, and refuses what it cannot take."""

import gc
import math
import os
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from flowrl.fast import native

# Kernels that failed to build are not skipped: every test here then fails.
pytestmark = pytest.mark.skipif("AVX2" in str(native.missing), reason=str(native.missing))
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32)

POINTWISE = {
    1: "neg abs floor ceil sqrt reciprocal exp log log1p sign tanh sigmoid relu logical_not",
    2: "add sub mul div maximum minimum eq ne lt le gt ge logical_and logical_or tanh_backward "
    "sigmoid_backward",
    3: "clamp",
}
EXTREMES = [0, 1e-40, 1e-20, 1e-4, 0.5, 1, 9, 87, 88.7, 89, 103, 105, 1e30, math.inf, math.nan]
EXTREMES = np.array([sign * x for x in EXTREMES for sign in (1, -1)], np.float32)


def call(kernel, out, *inputs, threads=1):
    native.run([native.bind(kernel, out, *inputs)], threads)
    return out


def floats(*shape):
    return np.full(shape, np.nan, np.float32)


def laid_out_anyhow(rng, *shape):
    """Normal numbers whose axes lie in any order, with gaps, and some of them backwards."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    whole = rng.standard_normal((np.array(shape) * abs(steps))[order], np.float32)
    return whole.transpose(order.argsort())[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize(
    ("name", "arity"), [(name, n) for n, names in POINTWISE.items() for name in names.split()]
)
def test_pointwise_kernels_treat_extremes_as_torch_does(name, arity):
    inputs = [grid.ravel() for grid in np.meshgrid(*[EXTREMES] * arity)]
    expected = getattr(torch.ops.aten, name)(*map(torch.tensor, inputs)).numpy()
    found = call(name, np.empty_like(expected), *inputs)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-38)


def test_selections_pass_on_nothing_of_the_value_that_they_drop():
    chosen, zero = np.array([np.nan, 2, np.inf, 4], np.float32), np.zeros((), np.float32)
    by = np.array([-1, 1, 0, np.nan], np.float32)
    assert_array_equal(call("threshold_backward", floats(4), chosen, by, zero), [0, 2, 0, 4])
    assert_array_equal(call("where", floats(4), by > 0, chosen, zero), [0, 2, 0, 0])


@pytest.mark.parametrize(("name", "most"), [("exp", 87), ("tanh", 12), ("sigmoid", 80)])
def test_approximations_are_within_three_units_in_the_last_place(name, most):
    x = np.geomspace(1e-12, most, 50_000).astype(np.float32) * np.float32([[1], [-1]])
    exact = getattr(torch, name)(torch.tensor(x).double()).numpy()
    assert_allclose(call(name, floats(*x.shape), x), exact, rtol=3 * 2**-23, atol=0)


@quick
@given(st.lists(st.sampled_from([1, 2, 3, 17, 40]), min_size=1, max_size=3), seeds)
def test_pointwise_operands_may_have_any_layout_and_type(shape, seed):
    rng = np.random.default_rng(seed)
    a = laid_out_anyhow(rng, *shape)
    b = 3 * abs(laid_out_anyhow(rng, *[rng.choice([1, n]) for n in shape[rng.integers(2) - 2 :]]))
    b = b.astype(rng.choice(["float32", "int64", "uint8", "bool"]))
    assert_array_equal(call("sub", laid_out_anyhow(rng, *shape), a, b), a - b.astype(np.float32))
    assert_array_equal(call("lt", np.empty(shape[::-1], bool).T, a, b), a < b)
    expected = a * b.astype(np.float32)
    assert_array_equal(call("mul", a, a, b), expected)


@quick
@given(*[st.sampled_from([1, 2, 5, 6, 8, 16, 23, 64, 259])] * 3, seeds)
def test_products_of_any_size_and_layout(rows, inner, columns, seed):
    rng = np.random.default_rng(seed)
    left, right = laid_out_anyhow(rng, rows, inner), laid_out_anyhow(rng, inner, columns)
    bias = laid_out_anyhow(rng, rng.choice([1, rows]), rng.choice([1, columns]))
    frame = floats(rows + 2, columns + 2)
    found = call("addmm", frame[1:-1, 1:-1], bias, left, right)
    assert_allclose(found, bias + left.astype(float) @ right, atol=1e-4)
    assert np.isnan(frame).sum() == frame.size - found.size


def test_a_product_has_the_same_bits_in_wide_tiles_and_narrow_ones():
    """Only more than 16 columns get AVX-512's, and more than 384 rows are done in blocks."""
    rng = np.random.default_rng(0)
    left, right, bias = (laid_out_anyhow(rng, *shape) for shape in [(777, 300), (300, 80), (1, 80)])
    whole = call("addmm", floats(777, 80), bias, left, right)
    assert_allclose(whole, bias + left.astype(float) @ right, atol=1e-4)
    for start in range(0, 80, 16):
        part = np.s_[:, start : start + 16]
        assert_array_equal(
            call("addmm", floats(777, 16), bias[part], left, right[part]), whole[part]
        )


@quick
@given(*[st.sampled_from([1, 2, 9, 33])] * 3, seeds)
def test_reducing_and_indexing_along_an_axis(before, length, after, seed):
    rng = np.random.default_rng(seed)
    values, line = laid_out_anyhow(rng, before, length, after), (before, 1, after)
    assert_allclose(call("sum", floats(*line), values), values.sum(1, keepdims=True), atol=1e-5)

    indexes = rng.integers(length, size=(before, 3, after))
    gathered = call("gather", floats(*indexes.shape), indexes, values)
    assert_array_equal(gathered, np.take_along_axis(values, indexes, 1))
    tensors = [torch.tensor(array.copy()) for array in (values, indexes, gathered)]
    assert_allclose(
        call("scatter_add", values, indexes, gathered), tensors[0].scatter_add(1, *tensors[1:])
    )

    values[...] = np.where(rng.random(values.shape) < 0.03, np.nan, values.round())  # With ties.
    assert_array_equal(call("amax", floats(*line), values), values.max(1, keepdims=True))
    places = call("argmax", np.empty(line, np.int64), values)
    assert_array_equal(places, values.argmax(1, keepdims=True))


@pytest.mark.parametrize("width", [1, 8, 300])
def test_long_sums_keep_their_precision(width):
    tenths = np.full((15_000, width), 0.1, np.float32)
    assert_allclose(call("sum", floats(width), tenths), 1500, rtol=1e-6)


@pytest.mark.parametrize("kernel", ["gather", "scatter_add"])
@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_an_index_out_of_range_raises(kernel, index):
    with pytest.raises(ValueError, match="out of range"):
        call(kernel, floats(3, 1), np.array([[0], [index], [1]]), floats(3, 1))


@pytest.mark.parametrize(
    ("kernel", "arrays"),
    [
        ("add", [floats(3), floats(3)]),
        ("neg", [floats(3), floats(3), floats(3)]),
        ("neg", [floats(3), floats(4)]),
        ("neg", [floats(1), floats(4)]),
        ("neg", [floats(0), floats(0)]),
        ("neg", [floats(2, 2, 2, 2), floats(2)]),
        ("neg", [floats(3), np.zeros(3)]),
        ("neg", [floats(3), np.zeros(3, ">f4")]),
        ("neg", [np.zeros(3, np.int64), floats(3)]),
        ("neg", [np.broadcast_to(floats(1), 3), floats(3)]),
        ("addmm", [floats(2, 3), floats(3), floats(2, 4), floats(5, 3)]),
        ("adam", [floats(3)] * 3 + [floats(1), floats(3), floats(4)]),
        ("nothing", []),
    ],
)
def test_arrays_that_do_not_fit_are_refused(kernel, arrays):
    with pytest.raises(ValueError, match=r"do not fit|read-only|no kernel named"):
        native.bind(kernel, *arrays)


def test_a_call_keeps_its_arrays_alive_and_no_longer():
    out, values = floats(3), np.ones(3, np.float32)
    alive, bound = weakref.ref(values), native.bind("neg", out, values)
    del values
    gc.collect()
    native.run([bound])
    assert out.tolist() == [-1] * 3
    del bound
    assert alive() is None


def layer(threads):
    rng = np.random.default_rng(0)
    x, matrix = rng.standard_normal((2, 201, 201), np.float32)
    out = call("addmm", floats(201, 201), x[0], x, matrix.T, threads=threads)
    call("tanh", out, out, threads=threads)
    return np.vstack([out, call("sum", floats(201), out, threads=threads)])


@pytest.mark.parametrize("threads", [2, 3, 100])
def test_threads_change_no_bit_even_when_several_callers_want_them(threads):
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(layer, [threads] * 30):
            assert_array_equal(found, layer(1))


def test_a_helpers_fault_is_raised():
    indexes = np.zeros((40_000, 1), np.int64)
    indexes[0] = 7
    with pytest.raises(ValueError, match="out of range"):
        call("gather", floats(40_000, 1), indexes, floats(3, 1), threads=2)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="It counts threads in /proc.")
def test_helpers_end_by_themselves_and_a_fork_does_without_them(run_script):
    run_script("""
        import os, time
        import numpy as np
        from flowrl.fast import native

        x = np.ones(100_000, np.float32)
        double, before = [native.bind("add", x, x, x)], set(os.listdir("/proc/self/task"))
        native.run(double, 2)
        if not os.fork():
            native.run(double, 2)
            os._exit(int((x != 4).any()))
        assert os.wait()[1] == 0
        while set(os.listdir("/proc/self/task")) - before:
            time.sleep(0.01)
    """)


def test_pairs_of_indexes_count_back_and_are_checked():
    table = np.arange(12, dtype=np.float32).reshape(4, 3).T
    rows, columns = np.array([0, -1, 2, -3]), np.array([3, -4, 0, 1])
    assert_array_equal(call("pick", floats(4), rows, columns, table), table[rows, columns])
    expected, parts = table.copy(), np.arange(1, 5, dtype=np.float32)
    np.add.at(expected, (rows, columns), parts)
    assert_array_equal(call("put_add", table, rows, columns, parts), expected)
    for wrong in (rows - 1, rows + 1):
        for operands in (
            ("pick", floats(4), wrong, columns, table),
            ("put_add", table, wrong, columns, parts),
        ):
            with pytest.raises(ValueError, match="out of range"):
                call(*operands)


def test_booleans_are_reduced_and_required():
    values = np.random.default_rng(0).random((3, 4, 10))[:, :, ::2] < 0.8
    assert_array_equal(call("all", np.empty((3, 1, 5), bool), values), values.all(1, keepdims=True))
    for truth in (False, True):
        call("require", np.array(truth), np.array(truth))
        with pytest.raises(ValueError, match="turned out otherwise"):
            call("require", np.array(truth), np.array(not truth))


@pytest.mark.parametrize(
    "change",
    [
        lambda table, items, cell: table.update(a=1.0),
        lambda table, items, cell: table.update(b=None),
        lambda table, items, cell: table.update(c=table.pop("a"), a=1),
        lambda table, items, cell: items.append(None),
        lambda table, items, cell: items.reverse(),
        lambda table, items, cell: setattr(cell, "cell_contents", 1),
    ],
)
def test_a_watch_sees_any_place_change(change):
    table, items, cell, absent = {"a": 1}, [1, 2], types.CellType(), object()
    entries, fields = (
        (table, "a", 1, table, "b", absent),
        (cell, types.CellType.cell_contents, absent),
    )
    watch = native.watch(entries, fields, (items, None, (1, 2), table, None, ("a", 1)), absent)
    assert native.unchanged(watch)
    change(table, items, cell)
    assert not native.unchanged(watch)
