"""Views, variables, broadcasting, reductions and products of tiles in registers."""

import itertools

import numpy as np
import pytest

import ckw_py as ckw

from .harness import numbered, scrambled, shapes

s_ = np.s_
KEYS = [
    1,
    -1,
    s_[:, 2],
    s_[2, 5],
    s_[1:3],
    s_[1:, 3:7],
    s_[::-1, ::3],
    s_[..., 1:6],
    s_[:, ::-1],
    s_[None, 1],
    s_[:, 3, None],
    s_[None, :, 0],
]


def test_views(probe):
    a = numbered(4, 8)
    tile = probe.tile(a)
    for key in KEYS:
        probe.expect(tile[key], a[key])
    for view in (
        lambda t: t[1:, 2:][1:, 1:4][1],
        lambda t: t.T,
        lambda t: t.T[2:5].T[1:],
        lambda t: t[0][:, None],
        lambda t: t[1, 1][None, None],
        lambda t: list(t)[2],
        lambda t: t[1] + t,
        lambda t: t[1:2] * t[:, 2:3],
        lambda t: t[3, 3] - t[:, :3],
    ):
        probe.expect(view(tile), view(a))
    probe.check()


def test_assignment_to_views(probe):
    a = numbered(4, 8)
    tile = probe.tile(a)
    for key in KEYS:
        variable, model = probe.w.var(tile), a.copy()
        variable[key], model[key] = -tile[key], -a[key]
        probe.expect(variable, model)

    def shuffle(v):
        v[:, 1:] = v[:, :-1]
        v[...] = v[::-1]
        v[:, :4] = v[:, :4].T
        v[1:3, 4:] = v[0, :4]
        v[3, 1:4] = 7
        v[0] += v[1]
        v *= v[:, :1]
        return v

    probe.expect(shuffle(probe.w.var(tile)), shuffle(a.copy()))
    flags, model = probe.w.var(False, shape=(2, 4)), np.zeros((2, 4), bool)
    flags[0, 1], flags[1, 2:], model[0, 1], model[1, 2] = tile[0, 0] > 0, tile[0, :2] < 2, True, True
    probe.expect(flags, model)
    probe.expect(flags[0, 1].astype(ckw.i32), 1)
    probe.check()


def test_reads_are_snapshots(probe):
    w, a = probe.w, numbered(4)
    first, second = w.var(probe.tile(a)), w.var(0.0, shape=4)
    before, doubled = first[...], first * 2
    first[...], second[...] = second[...], first[...]
    count = w.var(probe.tile(3, np.int64))
    next_count = count + 1
    count += 10
    for tile, expected in ((before, a), (doubled, a * 2), (first, a * 0), (second, a), (next_count, 4), (count, 13)):
        probe.expect(tile, expected)
    probe.check()


def test_every_width(probe):
    for width in (1, 2, 3, 5, 6, 7, 8, 12, 15, 16, 17, 48):
        a = scrambled(2, width)
        tile = probe.tile(a)
        probe.expect(ckw.where(tile > 0, tile[0], tile[:, :1] + 1), np.where(a > 0, a[0], a[:, :1] + 1))
    probe.check()


def test_reductions(probe):
    for a in (
        numbered(3, 4) % 5 + 1,
        scrambled(2, 6, dtype=np.int8),
        numbered(5, dtype=np.uint8) * 50,
        scrambled(2, 4) > -3,
    ):
        tile = probe.tile(a)
        for name, axis in itertools.product(
            ["sum", "prod", "max", "min", "any", "all"], [None, *range(-1, a.ndim - 1)]
        ):
            probe.expect(getattr(tile, name)(axis), getattr(a, name)(axis))
        probe.expect(tile.max(-1, keepdims=True), a.max(-1, keepdims=True))
        probe.expect(tile.min(keepdims=True), a.min(keepdims=True))
    holed = np.float32([[1, np.nan, 3, 4], [5, 6, 7, 8]])
    probe.expect(probe.tile(holed).max(1), holed.max(1))
    probe.expect(probe.tile(holed).min(0), holed.min(0))
    probe.check()


def test_constants_and_indices(probe):
    w = probe.w
    probe.expect(w.constant([[1, 2, 3], [4, 5, 6]]), numbered(2, 3, dtype=np.int64))
    probe.expect(w.constant([1, 2.5]), np.float32([1, 2.5]))
    probe.expect(w.constant([2**64 - 1, 0], ckw.u64), np.uint64([2**64 - 1, 0]))
    probe.expect(w.constant(np.int8([-1, 2])), np.int8([-1, 2]))
    probe.expect(w.constant([True, False]), np.array([True, False]))
    probe.expect(w.constant([0.1, 2049], ckw.f16).astype(ckw.f32), np.float16([0.1, 2049]).astype(np.float32))
    zeros = [w.var(zero, shape=2)[...] for zero in (0.0, -0.0)] + [
        ckw.where(True, w.constant(zero), w.constant([1.0, 1.0])) for zero in (0.0, -0.0)
    ]
    for half, zero in zip([each.astype(ckw.f16) for each in zeros], [0.0, -0.0] * 2, strict=True):
        probe.expect(half, np.float16([zero, zero]))
    rows, columns = w.indices(w.var(0, shape=(3, 6)))
    probe.expect(rows * 6 + columns + 1, numbered(3, 6, dtype=np.int32))
    probe.expect(*w.indices(w.constant([0, 0, 0])), np.int32([0, 1, 2]))
    probe.check()


def test_products(probe):
    for dtype, (m, k, n) in ((np.float32, (2, 3, 4)), (np.int32, (3, 2, 5)), (np.float32, (1, 4, 1))):
        a, b = numbered(m, k, dtype=dtype), scrambled(k, n, dtype=dtype)
        probe.expect(probe.tile(a) @ probe.tile(b), a @ b)
    a = scrambled(4, 4, dtype=np.int8) * 14
    wide = probe.w.var(1, shape=(4, 4), dtype=ckw.i32)
    wide.mma(probe.tile(a), probe.tile(a).T)
    probe.expect(wide, 1 + a.astype(np.int32) @ a.T)
    square = numbered(4, 4)
    own = probe.w.var(probe.tile(square))
    own.mma(own, own)
    probe.expect(own, square + square @ square)
    probe.check()


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_matmul_in_each_transposition(build, flip_a, flip_b):
    def order(pair, flip):
        return pair[::-1] if flip else pair

    w = ckw.KernelWriter("matmul")
    a = w.input("a", ckw.f32, order(("M", "K"), flip_a)).sampler(order((2, 3), flip_a))
    b = w.input("b", ckw.f32, order(("K", "N"), flip_b)).sampler(order((3, 4), flip_b))
    c = w.output("c", ckw.f32, ("M", "N")).sampler((2, 4))
    i, j = w.grid(c)
    total = w.var(0, like=c)
    for k in w.range(0, w.dim("K"), 3):
        left, right = a.load(order((i, k), flip_a)), b.load(order((k, j), flip_b))
        total.mma(left.T if flip_a else left, right.T if flip_b else right)
    c.store((i, j), total)
    run = build(w)
    for m, k, n in shapes(2, 3, 4):
        x, y = numbered(m, k), scrambled(k, n)
        run.check({"a": x.T if flip_a else x, "b": y.T if flip_b else y}, c=x @ y + 0.0)
