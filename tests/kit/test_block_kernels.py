import re

import numpy as np
import pytest

import ckw_py as ckw
from benchmarks import block_kernels as kernels
from ckw_py.testing import CheckError, check
from tests.blocks import references
from tests.cases import slow


def matmul(mistake):
    w = ckw.BlockWriter("matmul")
    m, n, k = w.block_sizes("m", "n", "k")
    a, b = w.input("a", ckw.f32, ("M", "K")).sampler((m, k)), w.input("b", ckw.f32, ("K", "N")).sampler((k, n))
    c = w.output("c", ckw.f32, ("M", "N")).sampler((m, n))
    i, j = w.grid(c)
    acc = w.var(0, like=c)
    for p in w.range(0, w.dim("K"), n if mistake == "step" else k):
        product = a.load((i, p)) @ b.load((p, i if mistake == "origin" else j))
        acc[...] = product if mistake == "assignment" else acc + product
    c.store((i, j), acc)
    return w.finish()


def row_maximum(fill=0, limit=None):
    w = ckw.BlockWriter("row_maximum")
    m, n = w.block_sizes("m", "n")
    x = w.input("x", ckw.f32, ("M", "N")).sampler((m, n), x=ckw.Edge.fill(fill))
    y = w.output("y", ckw.f32, "M").sampler(m)
    (i,) = w.grid(y)
    top = w.var(-np.inf, like=y)
    for j in w.range(0, ckw.minimum(w.dim("N"), limit * n) if limit else w.dim("N"), n):
        top[...] = ckw.maximum(top, x.load((i, j)).max(axis=1))
    y.store(i, top)
    return w.finish()


def unmasked_attention():
    w = ckw.BlockWriter("attention")
    m, n = w.block_sizes("m", "n")
    q, out = w.input("q", ckw.f32, ("L", 4)).sampler((m, 4)), w.output("out", ckw.f32, ("L", 4)).sampler((m, 4))
    k, v = (w.input(name, ckw.f32, ("S", 4)).sampler((n, 4)) for name in "kv")
    at = w.grid(out)
    acc, total = w.var(0, like=out), w.var(0.0, shape=(m, 1))
    for j in w.range(0, w.dim("S"), n):
        weights = ckw.exp(q.load(at) @ k.load((j, 0)).T / 2)
        total += weights.sum(axis=1, keepdims=True)
        acc += weights @ v.load((j, 0))
    out.store(at, acc / total)
    return w.finish()


def positions(period):
    """Right only while a block is no longer than `period`."""
    w = ckw.BlockWriter("positions")
    y = w.output("y", ckw.i32, "N").sampler(w.block_sizes("n"))
    (i,) = w.grid(y)
    y.store(i, (i + w.indices(y)[0] % period).astype(ckw.i32))
    return w.finish()


def largest(x):
    return x.max(axis=1)


@pytest.mark.parametrize(
    ("kernel", "reference", "words"),
    [
        (lambda: matmul("assignment"), np.matmul, "K=3, M=1, N=1, .* in blocks of m=4, n=8, k=2,"),
        slow(lambda: matmul("step"), np.matmul, "K=3, M=1, N=1,"),
        slow(lambda: matmul("origin"), np.matmul, "K=1, M=(1, N=9|5, N=1),"),
        (row_maximum, largest, "M=1, N=1, .*negative values"),
        (lambda: row_maximum(-np.inf, limit=2), largest, "N=1[79],"),
        slow(lambda: row_maximum(-np.inf, limit=2).with_block_sizes(n=32), largest, "N=6[57], .*n=32,"),
        (unmasked_attention, references.attention, "L=1, S=1,"),
    ],
)
def test_an_authors_mistake_is_found(oclgrind, kernel, reference, words):
    rising = {"x": lambda rng, shape, sizes: np.arange(shape[1]) - 100.0} if "N=1[" in words or "N=6" in words else {}
    with pytest.raises(CheckError, match=words):
        check(kernel(), reference, device=oclgrind, values=rising)


def test_a_result_that_depends_on_the_devices_block_size_is_found(device):
    with pytest.raises(CheckError) as caught:
        check(positions(16), lambda N: np.arange(N), device=device)
    length, block = map(int, re.search(r"N=(\d+), .* blocks of n=(\d+)", str(caught.value)).groups())
    assert length > block > 16 and "y[16] is 0, expected 16: tile [0], column 16" in str(caught.value)


def test_whole_rows_are_tried_in_registers_and_in_a_loop(oclgrind):
    w = ckw.BlockWriter("scaled_sums")
    m = w.block_sizes("m")
    x, y = w.input("x", ckw.f32, ("M", "N")).sampler((m, "N")), w.output("y", ckw.f32, "M").sampler(m)
    (i,) = w.grid(y)
    y.store(i, x.load((i, 0)).sum(axis=1) * w.scalar("scale", ckw.f32))
    kernel = w.finish()
    tried = check(kernel, lambda x, scale: x.sum(axis=1) * scale, device=oclgrind)
    schedules = [next(kernel._placer.schedules(oclgrind.target, each, {}))[1] for each in tried]
    assert {any(cut.looped for _, cut in each.extents) for each in schedules} == {False, True}
    assert min(each["scale"] for each in tried) < 0


def test_given_sizes_and_requirements_are_kept(oclgrind):
    w = ckw.BlockWriter("copy")
    block = w.block_sizes("m", "n")
    x, y = w.input("x", ckw.i32, ("M", "N")).sampler(block), w.output("y", ckw.i32, ("M", "N")).sampler(block)
    w.require(w.dim("N") % 5 == 0)
    at = w.grid(y)
    y.store(at, x.load(at))
    tried = check(w.finish(), lambda x: x, device=oclgrind, sizes={"M": [0, 3]}, fits=ckw.Target.named("mali-g52"))
    assert {each["M"] for each in tried} == {0, 3} and all(each["N"] % 5 == 0 for each in tried)


def test_a_kernel_that_the_other_target_cannot_hold_is_refused(device):
    with pytest.raises(ckw.LimitError, match="needs fp64, which mali-g52 lacks"):
        check(kernels.softmax(ckw.f64), references.softmax, device=device, fits=ckw.Target.named("mali-g52"))
    with pytest.raises(ckw.LimitError, match="cannot be placed on cramped"):
        device.compile(kernels.matmul(ckw.f32), fits=ckw.Target(name="cramped", local_memory_bytes=64))


def test_a_call_is_refused_at_sizes_that_the_other_target_cannot_hold(device):
    run = device.compile(kept_rows(), fits=ckw.Target.named("mali-g52"))
    run(np.ones((1, 8), np.float32))
    with pytest.raises(ckw.LimitError, match="mali-g52"):
        run(np.ones((1, 5_000_000), np.float32))


def kept_rows():
    w = ckw.BlockWriter("kept_rows")
    x, y = w.input("x", ckw.f32, ("M", "N")).sampler((1, "N")), w.output("y", ckw.f32, ("M", "N")).sampler((1, "N"))
    at = w.grid(y)
    row = w.var(x.load(at))
    for _ in w.range(0, w.dim("M"), 1):
        row[...] = row / row.sum(axis=1, keepdims=True)
    y.store(at, row)
    return w.finish()


def labels(rng, shape, sizes):
    return rng.integers(0, sizes["N"], shape)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["device", pytest.param("oclgrind", marks=pytest.mark.oclgrind)])
@pytest.mark.parametrize("name", references.CASES)
def test_the_examples_are_clean(request, where, name):
    factory, reference, _ = references.CASES[name]
    values = {"labels": labels} if name == "cross-entropy" else {}
    check(factory(ckw.f32), reference, device=request.getfixturevalue(where), values=values)
