"""What the random block programs do not reach."""

import ctypes
import math
import pickle

import numpy as np
import pytest

import ckw_py as ckw
from benchmarks import block_kernels
from tests.retargeting import emitting_for


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def test_a_pickled_kernel_keeps_its_pinned_sizes_and_its_code():
    kernel = block_kernels.attention(ckw.f16, 64, causal=True).with_block_sizes(n=32)
    source = kernel.source
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy.pinned == {"n": 32} and copy.source == source


def test_a_long_chain_of_operations_pickles_and_lowers():
    w = ckw.BlockWriter("chain")
    x = w.inout("x", ckw.f32, "N").sampler(1)
    value = x.load(at := w.grid(x))
    for _ in range(1500):
        value = value * 3
    x.store(at, value)
    assert pickle.loads(pickle.dumps(w.finish())).source.count("* 3.0f") == 1500


def test_explicit_gives_kernels_that_run(device):
    (kernel,) = block_kernels.transpose(ckw.f32).explicit(device.target, M=9, N=20, m=4, n=8)
    assert type(kernel) is ckw.Kernel
    assert (device.compile(kernel)(numbers(9, 20)) == numbers(9, 20).T).all()


@pytest.mark.parametrize(
    ("words", "sizes"), [("only M, N, m, n", {"K": 3}), ("at least 1", {"m": 0}), ("at least 0", {"M": 2.5})]
)
def test_explicit_checks_its_sizes(words, sizes):
    with pytest.raises(ckw.ArgumentError, match=words):
        block_kernels.transpose(ckw.f32).explicit(ckw.Target.named("h100"), **sizes)


def test_each_block_prints_once(lowering, capfd):
    w = ckw.BlockWriter("printing")
    x = w.input("x", ckw.i32, ("M", "N")).sampler((1, "N"))
    i, _ = w.grid(x)
    w.comment("one line for each row")
    w.print("row", i, "sums to", x.load((i, 0)).sum())
    kernel = w.finish()
    lowering.compile(kernel)(np.int32([[1] * 70, [2] * 70]))
    ctypes.CDLL(None).fflush(None)  # A driver may print through C's own buffer.
    assert sorted(capfd.readouterr().out.splitlines()) == ["row 0 sums to 70", "row 1 sums to 140"]
    assert "// one line for each row" in kernel.source


def test_images(lowering):
    w = ckw.BlockWriter("images")
    block = w.block_sizes("m", "n")
    x = w.input("x", ckw.f32, ("M", "N"), storage="image2d").sampler(block, edges=ckw.Edge.CLAMP)
    y = w.output("y", ckw.f16, ("M", "N"), storage="image2d").sampler(block)
    i, j = w.grid(y)
    y.store((i, j), x.load((i, j)) + x.load((i + 1, j - 1)))
    given = numbers(11, 70)
    assert (lowering.compile(w.finish())(given) == given + np.pad(given, 1, "edge")[2:, :-2]).all()


def test_a_small_product_is_stored_to_an_image_in_whole_texels(oclgrind):
    w = ckw.BlockWriter("square")
    m, n = w.block_sizes("m", "n")
    x, y = w.input("x", ckw.f32, ("M", "M")), w.output("y", ckw.f32, ("M", "M"), storage="image2d").sampler((m, n))
    i, j = w.grid(y)
    y.store((i, j), x.sampler((m, "M")).load((i, 0)) @ x.sampler(("M", n)).load((0, j)))
    given = numbers(7, 7)
    assert (oclgrind.compile(w.finish())(given) == given @ given).all()


def test_collapsed_axes(lowering):
    w = ckw.BlockWriter("collapsed")
    block = w.block_sizes("m", "n")
    x = w.input("x", ckw.f32, (2, "H", "W", "C")).sampler(block, collapse=True, y=ckw.Edge.fill(7))
    y = w.output("y", ckw.f32, (2, "H", "W", "C")).sampler(block, collapse=True)
    b, pixel, c = w.grid(y)
    y.store((b, pixel, c), x.load((b, pixel + 1, c)))
    given = numbers(2, 5, 3, 6)
    wanted = np.pad(given.reshape(2, 15, 6)[:, 1:], [(0, 0), (0, 1), (0, 0)], constant_values=7)
    assert (lowering.compile(w.finish().with_block_sizes(m=4))(given).reshape(2, 15, 6) == wanted).all()


def test_python_numbers_keep_the_digits_of_f64(lowering):
    w = ckw.BlockWriter("digits")
    x = w.input("x", ckw.f64, "N").sampler("N", x=ckw.Edge.fill(0.7))
    y = w.output("y", ckw.f64, (7, "N")).sampler("N")
    w.grid(x)
    tile, (positions,) = x.load(0), w.indices(x)
    rows = [
        tile * 0.1,
        tile * (1 / w.dim("N")),
        tile * (positions / 3),
        w.var(0.1, like=x)[...],
        x.load(1),
        ckw.where(tile > 0, tile, 0.3),
        tile * ckw.where(positions > 1, 0.1, 0.2),
    ]
    for row, value in enumerate(rows):
        y.store((row, 0), value)
    given, at = numbers(7, dtype=np.float64), np.arange(7)
    wanted = [given * 0.1, given * (1 / 7), given * (at / 3), [0.1] * 7, [*given[1:], 0.7]]
    wanted += [np.where(given > 0, given, 0.3), given * np.where(at > 1, 0.1, 0.2)]
    np.testing.assert_allclose(lowering.compile(w.finish())(given), wanted, rtol=1e-14)


def with_ties_and_nans(columns):
    given = numbers(6, columns)
    given[1], given[2], given[3, [5, -2]], given[4, -1] = -math.inf, math.inf, math.nan, 99
    return given


def test_argmax_and_argmin_take_the_first_and_prefer_nan(lowering):
    w = ckw.BlockWriter("extremes")
    x = w.input("x", ckw.f32, ("M", "N")).sampler((w.block_sizes("m"), "N"))
    y = w.output("y", ckw.i64, (2, "M")).sampler(x.shape[0])
    i, _ = w.grid(x)
    y.store((0, i), x.load((i, 0)).argmax(1))
    y.store((1, i), x.load((i, 0)).argmin(-1))
    given = with_ties_and_nans(3001)
    assert (lowering.compile(w.finish())(given) == [given.argmax(1), given.argmin(1)]).all()


@pytest.mark.parametrize("layout", [None, ckw.Layout.lanes(2, 4) * ckw.Layout.registers(1, 2)])
def test_argmax_and_argmin_in_a_kernel_writer(device, layout):
    w = ckw.KernelWriter("extremes")
    x = w.input("x", ckw.f32, (6, 16)).sampler((6, 16), layout=layout)
    tile = x.load(w.grid(x))
    for name, found in {"across": tile.argmax(1), "down": tile.argmin(0, keepdims=True)}.items():
        w.output(name, ckw.i64, found.shape).sampler(found.shape, layout=found.layout).store(
            [0] * len(found.shape), found
        )
    across, down = device.compile(w.finish())(given := with_ties_and_nans(16))
    assert (across == given.argmax(1)).all() and (down == given.argmin(0, keepdims=True)).all()


def test_half_precision_is_rounded_only_by_astype_a_store_and_a_product(lowering):
    w = ckw.BlockWriter("rounding")
    x = w.input("x", ckw.f16, (1, "N")).sampler((1, "N"))
    y = w.output("y", ckw.f32, (3, "N")).sampler((1, "N"))
    w.grid(x)
    odd = x.load((0, 0)) + 1
    for row, value in enumerate([w.var(odd)[...], odd.astype(ckw.f16), w.constant([[1]], ckw.f16) @ odd]):
        y.store((row, 0), value)
    assert (lowering.compile(w.finish())(np.full((1, 40), 2048, np.float16)) == [[2049], [2048], [2048]]).all()


def test_infinities_past_a_whole_reduction_axis_stay_out_of_a_product(lowering):
    w = ckw.BlockWriter("reciprocals")
    a, b = w.input("a", ckw.f32, (4, "K")).sampler((4, "K")), w.input("b", ckw.f32, ("K", 8)).sampler(("K", 8))
    c = w.output("c", ckw.f32, (4, 8)).sampler((4, 8))
    c.store(w.grid(c), (1 / a.load((0, 0))) @ (1 / b.load((0, 0))))
    assert (lowering.compile(w.finish())(np.ones((4, 13), np.float32), np.ones((13, 8), np.float32)) == 13).all()


def test_a_scalar_sets_an_extent_and_unchecked_blocks_pass_a_checked_build(lowering):
    w = ckw.BlockWriter("windows")
    width = w.scalar("width", ckw.i32)
    x = w.input("x", ckw.f32, "N").sampler(width, x=ckw.Edge.UNCHECKED)
    y = w.output("y", ckw.f32, w.dim("N") - width + 1).sampler(1, x=ckw.Edge.OVERLAPPING_MIN)
    (i,) = w.grid(y)
    y.store(i, x.load(i).sum())
    run, given = lowering.compile(w.finish(), checked=True), numbers(30)
    assert (run(7, given) == np.convolve(given, np.ones(7), "valid")).all()


def test_the_origin_of_a_single_block_is_a_tile(device):
    w = ckw.BlockWriter("single")
    y = w.output("y", ckw.i32, ("M", 3)).sampler((2, 3))
    i, j = w.grid(y)
    y.store((i, j), ckw.minimum(j + 9, 4).astype(ckw.i32))
    assert (device.compile(w.finish())(y=np.zeros((3, 3), np.int32)) == 4).all()


def test_a_later_store_wins_where_groups_share_a_long_row(device):
    w = ckw.BlockWriter("overlap")
    x, y = w.input("x", ckw.f32, "N").sampler("N"), w.output("y", ckw.f32, "N").sampler("N")
    w.grid(y)
    y.store(0, 1)
    y.store(5000, x.load(0))
    run = emitting_for(device, kind="gpu", max_group_size=32, compute_units=4).compile(w.finish())
    given = numbers(20000)
    assert (run(given) == [*[1] * 5000, *given[:-5000]]).all()


def test_a_loop_retries_compare_exchange_until_the_whole_block_is_done(lowering):
    w = ckw.BlockWriter("products")
    n = w.block_sizes("n")
    x, totals = w.input("x", ckw.i32, "N").sampler(n), w.output("totals", ckw.f32, 3, init=1).sampler(n)
    (i,) = w.grid(x)
    bins, pending, seen = x.load(i) % 3, w.var(x.valid(i)), w.var(1, like=totals)
    for _ in w.loop():
        old = totals.atomic("compare_exchange", 0, 2 * seen, rows=bins, mask=pending, expected=seen)
        pending &= old != seen
        seen[...] = old
        with w.when(~pending.any()):
            w.break_()
    given = numbers(70, dtype=np.int32)
    assert (lowering.compile(w.finish())(given) == 2.0 ** np.bincount(given % 3)).all()


def test_gathers_scatters_and_masked_loads(lowering):
    w = ckw.BlockWriter("permute")
    block = w.block_sizes("m"), 5
    x, order = w.input("x", ckw.f32, ("M", 5)).sampler(block), w.input("order", ckw.i32, "M").sampler(block[0])
    out = w.output("out", ckw.f32, (5, "M"), init=1).sampler()
    i, _ = w.grid(x)
    (rows, columns), places = w.indices(x), order.load(i)[:, None]
    tile = x.load((i, 0), x.load((i, 0)) > 0, -1) + x.gather((places, 4 - columns), columns != 1, 100)
    out.scatter((columns, places), tile, mask=i + rows < w.dim("M") - 1)
    given, order = numbers(37, 5), np.random.default_rng(0).permutation(37).astype(np.int32)
    tiles = np.where(given > 0, given, -1) + np.where(np.arange(5) != 1, given[order, ::-1], 100)
    expected = np.ones((5, 37))
    expected[:, order[:-1]] = tiles[:-1].T
    np.testing.assert_array_equal(lowering.compile(w.finish())(given, order), expected)


@pytest.mark.slow
def test_a_long_running_sum_is_carried_and_keeps_its_digits(lowering):
    w = ckw.BlockWriter("running")
    x = w.inout("x", ckw.f32, ("M", "N")).sampler((w.block_sizes("m"), "N"))
    x.store(at := w.grid(x), x.load(at).cumsum(axis=1))
    given = np.full((2, 2**16 + 3), 0.1, np.float32)
    expected = given.cumsum(axis=1, dtype=np.float64)
    np.testing.assert_allclose(lowering.compile(w.finish())(given), expected, rtol=1e-6)
