"""Tensors of each work-item's own."""

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Edge, Layout

from ..harness import scrambled
from ..refusal import assert_refused


def histogram_of_rows(dtype, group):
    w = ckw.KernelWriter("histogram_of_rows")
    x = w.input("x", ckw.i32, ("M", "N")).sampler()
    out = w.output("out", dtype, ("M", 11)).sampler((1, 11))
    i, _ = w.grid(out, axes=0, group=group)
    bins = w.private("bins", dtype, 11)
    bins.sampler(11).store(0, 0)
    for j in w.range(w.dim("N")):
        value = x.load((i, j))
        bins.sampler().store(value, bins.sampler().load(value) + 1)
    counts = bins.sampler(11).load(0)
    out.store((i, 0), counts)
    return w, counts


@pytest.mark.parametrize("group", [None, 16])
@pytest.mark.parametrize("dtype", [ckw.u8, ckw.f16, ckw.i32, ckw.f64])
def test_run_time_indices_and_edges(build, dtype, group):
    run = build(histogram_of_rows(dtype, group)[0])
    for shape in ((1, 1), (17, 5), (70, 200)):
        x = 2 * scrambled(*shape, dtype=np.int32)
        run.check({"x": x}, out=(x[..., None] == np.arange(11)).sum(axis=1))


def test_a_padded_group_may_add_its_arrays_to_one_place(build):
    w, counts = histogram_of_rows(ckw.i32, 16)
    w.output("total", ckw.i32, 11, init=0).sampler(11).atomic("add", 0, counts)
    x = scrambled(21, 9, dtype=np.int32)
    expected = (x[..., None] == np.arange(11)).sum(axis=1)
    build(w).check({"x": x}, out=expected, total=expected.sum(axis=0))


def test_each_work_item_keeps_its_own_across_a_barrier(build):
    w = ckw.KernelWriter("rotations")
    x = w.input("x", ckw.f32, (8, 4)).sampler((1, 4))
    w.launch(8, group=8)
    own, lane = w.private("own", ckw.f32, (2, 4)), w.local_id()
    own.sampler((1, 4)).store((1, 0), x.load((lane, 0)))
    w.barrier()
    w.output("y", ckw.f32, (8, 4)).sampler((1, 4)).store(
        (lane, 0), own.sampler((1, 4), x=Edge.CLAMP).load((1, lane - 4))
    )
    given = scrambled(8, 4)
    columns = np.clip(np.arange(8)[:, None] - 4 + np.arange(4), 0, 3)
    build(w).check({"x": given}, y=np.take_along_axis(given, columns, 1))


def barrier_under_a_stored_id(w, _):
    own = w.private("own", ckw.i64, 2).sampler()
    own.store(0, w.local_id())
    with w.when(own.load(0) > 0):
        w.barrier()


def barrier_under_a_flag_that_some_set(w, _):
    own = w.private("own", ckw.i32, 2).sampler()
    own.store(0, 0)
    with w.when(w.local_id() == 0):
        own.store(0, 1)
    with w.when(own.load(0) > 0):
        w.barrier()


@pytest.mark.parametrize(
    ("words", "mistake"),
    [
        ("no lanes", lambda w, _: w.private("own", ckw.f32, 8).sampler(8, layout=Layout.lanes(1, 8))),
        ("no atomic", lambda w, _: w.private("own", ckw.i32, 8).sampler().atomic("add", 0, 1)),
        ("bytes of private arrays", lambda w, _: [w.private("own", ckw.f32, 9000) for _ in range(2)]),
        ("an extent of private memory", lambda w, _: w.private("own", ckw.f32, "N")),
        ("group", barrier_under_a_stored_id),
        ("group", barrier_under_a_flag_that_some_set),
    ],
)
def test_mistakes(words, mistake):
    assert_refused(mistake, words, group=8)
