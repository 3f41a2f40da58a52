"""Products of 8-bit integers by cl_khr_integer_dot_product."""

from itertools import product

import numpy as np

import ckw_py as ckw
from ckw_py import ops
from tests.language.harness import Probe


def extremes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).choice([limits.min, limits.max, 0, 1, 77, limits.max - 1], shape).astype(dtype)


def programs_of(device):
    return list(device._session._programs.values())


def test_each_pair_of_signs_and_a_sum_that_wraps(having):
    device = having("integer_dot_product")
    probe = Probe(device)
    for left, right, terms in product((np.int8, np.uint8), (np.int8, np.uint8), (8, 3)):
        a, b, start = extremes(left, 2, terms), extremes(right, terms, 4), np.full((2, 4), 2**31 - 9, np.int32)
        acc = probe.w.var(probe.tile(start))
        acc.mma(probe.tile(a), probe.tile(b))
        probe.expect(acc, start + a.astype(np.int32) @ b.astype(np.int32))
    probe.check()
    sources = "".join(each.source for each in programs_of(device))
    assert all(f"dot_4x8packed_{signs}" in sources for signs in ("ss", "su", "us", "uu"))


def test_the_librarys_product(having):
    device = having("integer_dot_product")
    a, b = extremes(np.int8, 37, 70), extremes(np.int8, 70, 45)
    np.testing.assert_array_equal(ops.matmul(a, b, device=device), a.astype(np.int32) @ b.astype(np.int32))
    assert any("integer_dot_product" in each.needs for each in programs_of(device))


def test_a_block_kernels_product(having):
    device, w = having("integer_dot_product"), ckw.BlockWriter("product")
    m, n, k = w.block_sizes("m", "n", "k")
    left, right = w.input("a", ckw.i8, ("M", "K")).sampler((m, k)), w.input("b", ckw.i8, ("K", "N")).sampler((k, n))
    out = w.output("c", ckw.i32, ("M", "N")).sampler((m, n))
    i, j = w.grid(out)
    acc = w.var(0, like=out)
    for p in w.range(0, w.dim("K"), k):
        acc.mma(left.load((i, p)), right.load((p, j)))
    out.store((i, j), acc)
    a, b = extremes(np.int8, 37, 70), extremes(np.int8, 70, 45)
    np.testing.assert_array_equal(device.compile(w.finish())(a, b), a.astype(np.int32) @ b.astype(np.int32))
    assert any("integer_dot_product" in each.needs for each in programs_of(device))
