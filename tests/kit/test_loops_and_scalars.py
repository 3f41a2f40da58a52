"""`check` takes every loop past two trips and every scalar over a range, and so finds what recording cannot."""

import itertools

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py.testing import CheckError, check


def strided_sum(body):
    w = ckw.KernelWriter("strided_sum")
    x, out = w.input("x", ckw.f32, ("M", "N")).sampler(), w.output("out", ckw.f32, "M").sampler()
    w.launch(64 * w.dim("M"), group=64)
    acc = w.var(0.0)
    for j in w.range(w.local_id(), w.dim("N"), 64):
        body(w, acc, x.load((w.group_id(), j)))
    out.store(w.group_id(), w.group_reduce("sum", acc[...]), mask=w.local_id() == 0)
    return w.finish()


def add(w, acc, term):
    acc += term


def assign(w, acc, term):
    acc[...] = term


def match_a_tile(w, acc, term):
    match term > 0:
        case True:
            acc += term
        case False:
            acc += term


def compare_by_identity(w, acc, term):
    if (term != 0) is True:
        acc += term


def test_the_sizes_tried_can_be_seen(device):
    tried = check(strided_sum(add), lambda x: x.sum(axis=1), device=device)
    assert max(each["N"] for each in tried) > 2 * 64


@pytest.mark.parametrize("body", [assign, match_a_tile, compare_by_identity])
def test_a_wrong_body(device, body):
    with pytest.raises(CheckError):
        check(strided_sum(body), lambda x: x.sum(axis=1), device=device)


def test_an_iterator_that_is_stepped_once(device):
    weights = itertools.count(1)

    def weighted(w, acc, term):
        acc += next(weights) * term

    with pytest.raises(CheckError):
        check(strided_sum(weighted), lambda x: x @ (np.arange(x.shape[1]) // 64 + 1), device=device)


def test_a_missing_second_barrier(oclgrind):
    w = ckw.KernelWriter("reversed_blocks")
    x, out = w.input("x", ckw.f32, "N").sampler(), w.output("out", ckw.f32, 32).sampler()
    w.launch(32, group=32)
    shared, lane, acc = w.local("shared", ckw.f32, 32).sampler(), w.local_id(), w.var(0.0)
    for j in w.range(0, w.dim("N"), 32):
        shared.store(lane, x.load(j + lane))
        w.barrier()
        acc += shared.load(31 - lane)
    out.store(lane, acc)
    with pytest.raises(CheckError, match="data race"):
        check(w.finish(), lambda x: np.pad(x, (0, -len(x) % 32)).reshape(-1, 32).sum(axis=0)[::-1], device=oclgrind)


def test_a_scalar_passes_the_constants_that_it_meets(device):
    w = ckw.KernelWriter("add")
    x, s, out = w.input("x", ckw.i32, "N").sampler(), w.scalar("s", ckw.i32), w.output("out", ckw.i32, "N").sampler()
    origin = w.grid(out)
    out.store(origin, x.load(origin) + s % 4)
    kernel = w.finish()
    assert check(kernel, lambda x, s: x + s % 4, device=device)
    with pytest.raises(CheckError, match="s="):
        check(kernel, lambda x, s: x + s, device=device)
