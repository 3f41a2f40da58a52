"""reshape, concatenate, and views as types of other sizes, along each kind of extent."""

import pickle

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py.testing import check
from tests.language.harness import scrambled
from tests.retargeting import emitting_for

slow = pytest.mark.slow


def group_peaks():
    """Each run of 8 bytes, less its largest."""
    w = ckw.BlockWriter("group_peaks")
    n = w.block_sizes("n")
    x, y = w.input("x", ckw.i32, "N").sampler(n // 4), w.output("y", ckw.i8, 4 * w.dim("N")).sampler(n)
    (j,) = w.grid(y)
    groups = x.load(j // 4).view(ckw.i8).reshape(-1, 8)
    y.store(j, (groups - groups.max(axis=1, keepdims=True)).reshape(n))
    return w.finish()


def group_peaks_in_numpy(x):
    groups = np.pad(x.copy().view(np.int8), (0, len(x) % 2 * 4)).reshape(-1, 8)
    return (groups - groups.max(1, keepdims=True)).ravel()[: 4 * len(x)]


def whole_rows(function, dtype, result, length):
    w = ckw.BlockWriter("whole_rows")
    m, width = w.block_sizes("m"), length(w.dim("N"))
    x, y = w.input("x", dtype, ("M", "N")).sampler((m, "N")), w.output("y", result, ("M", width)).sampler((m, width))
    y.store(at := w.grid(y), function(x.load(at)))
    return w.finish()


def test_along_a_block_size(lowering):
    x = scrambled(1501, dtype=np.int32) * 123456789
    np.testing.assert_array_equal(lowering.compile(group_peaks())(x), group_peaks_in_numpy(x))


def test_a_pinned_size_must_divide_as_the_program_assumed():
    assert group_peaks().with_block_sizes(n=24).pinned == {"n": 24}
    with pytest.raises(ckw.ArgumentError, match=r"n // 8.* to equal n"):
        group_peaks().with_block_sizes(n=12)


@slow
def test_check_and_pickle(device):
    check(pickle.loads(pickle.dumps(group_peaks())), group_peaks_in_numpy, device=device)


@slow
def test_no_races(oclgrind):
    x, simulated = scrambled(301, dtype=np.int32) * 123456789, emitting_for(oclgrind, max_group_size=16)
    np.testing.assert_array_equal(simulated.compile(group_peaks())(x), group_peaks_in_numpy(x))


@slow
@pytest.mark.parametrize("shape", [(5, 4), (3, 44), (2, 1500)])
def test_along_a_whole_dim(lowering, shape):
    x = scrambled(*shape, dtype=np.int16) * 1234

    def joined(tile, np=ckw):
        return np.concatenate([tile, tile.max(axis=1, keepdims=True), -tile], axis=1)

    for function, dtype, length, expected in [
        (lambda tile: tile.view(ckw.u8), ckw.u8, lambda n: 2 * n, x.view(np.uint8)),
        (lambda tile: tile.view(ckw.i64), ckw.i64, lambda n: n // 4, x.view(np.int64)),
        (lambda tile: (~tile.view(ckw.i32)).view(ckw.i16) + tile, ckw.i16, lambda n: n, np.full_like(x, -1)),
        (joined, ckw.i16, lambda n: 2 * n + 1, joined(x, np)),
    ]:
        run = lowering.compile(whole_rows(function, ckw.i16, dtype, length))
        np.testing.assert_array_equal(run(x), expected)
        np.testing.assert_array_equal(run(np.asfortranarray(x)), expected)


@slow
def test_a_whole_dim_in_groups(lowering):
    w = ckw.BlockWriter("deinterleave")
    x, y = w.input("x", ckw.f32, ("M", "N")).sampler("N"), w.output("y", ckw.f32, ("M", "N")).sampler("N")
    y.store(at := w.grid(y), x.load(at).reshape(-1, 3).T.reshape(-1))
    run = lowering.compile(w.finish())
    for length in (0, 3, 999):
        given = scrambled(2, length)
        np.testing.assert_array_equal(run(given), given.reshape(2, length // 3, 3).swapaxes(1, 2).reshape(2, length))
    with pytest.raises(ckw.ArgumentError, match="as many elements"):
        run(scrambled(2, 10))


@slow
def test_packed_factors_of_a_product(lowering):
    w = ckw.BlockWriter("packed")
    m, n, k = w.block_sizes("m", "n", "k")
    a = w.input("a", ckw.i8, ("M", 4 * w.dim("K"))).sampler((m, k))
    b = w.input("b", ckw.u32, ("N", "K")).sampler((n, k // 4))
    c = w.output("c", ckw.i32, ("M", "N")).sampler((m, n))
    i, j = w.grid(c)
    acc = w.var(0, like=c)
    for p in w.range(0, 4 * w.dim("K"), k):
        acc.mma(a.load((i, p)), b.load((j, p // 4)).view(ckw.i8).T)
    c.store((i, j), acc)
    left, right = scrambled(37, 300, dtype=np.int8), scrambled(45, 300, dtype=np.int8)
    np.testing.assert_array_equal(lowering.compile(w.finish())(left, right.view(np.uint32)), left.astype(int) @ right.T)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x, n: x.reshape(-1, 64), "multiple of 32"),
        (lambda x, n: x.reshape(n, 2), "as many elements"),
        (lambda x, n: ckw.concatenate([x, x.sum(keepdims=True)]).view(ckw.i64), "must be a multiple of 2"),
        (lambda x, n: ckw.concatenate([x[None], x[:, None]]), "other axes must agree"),
    ],
)
def test_mistakes(mistake, words):
    w = ckw.BlockWriter("mistake")
    x = w.input("x", ckw.f32, "N").sampler(n := w.block_sizes("n"))
    with pytest.raises(ckw.AuthorError, match=words):
        mistake(x.load(w.grid(x)), n)
