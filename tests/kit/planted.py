"""Kernels that are right as they stand, each with a switch that plants one fault."""

import numpy as np

import ckw_py as ckw


def doubling(load_edge=None, store_edge=None, skip_corner=False):
    w = ckw.KernelWriter("doubling")
    x = w.input("x", ckw.f32, ("M", "N")).sampler((2, 4), x=load_edge)
    out = w.output("out", ckw.f32, ("M", "N")).sampler((2, 4), x=store_edge)
    i, j = w.grid(out)
    doubled = 2 * x.load((i, j))  # the load
    rows, columns = w.indices(out)
    in_corner = (i + rows == 2) & (j + columns == 4)
    out.store((i, j), doubled, mask=~in_corner if skip_corner else None)  # the store
    return w.finish()


def row_maximum(fill=-np.inf):
    w = ckw.KernelWriter("row_maximum")
    x = w.input("x", ckw.f32, ("M", "N")).sampler(4, x=ckw.Edge.fill(fill))
    out = w.output("out", ckw.f32, "M").sampler()
    (i,) = w.grid(out)
    peaks = w.var(-np.inf, like=x)
    for j in w.range(0, w.dim("N"), 4):
        peaks[...] = ckw.maximum(peaks, x.load((i, j)))
    out.store(i, peaks.max())
    return w.finish()


def reversal(group=8, barrier=True, write_all=True):
    """Reverses each row through local memory. `barrier` may be raw code to put in the barrier's place."""
    w = ckw.KernelWriter("reversal")
    x = w.input("x", ckw.f32, ("M", group)).sampler()
    out = w.output("out", ckw.f32, ("M", group)).sampler()
    w.launch(w.dim("M") * group, group=group)
    row, lane = w.group_id(), w.local_id()
    shared = w.local("shared", ckw.f32, group).sampler()
    shared.store(lane, x.load((row, lane)), mask=None if write_all else lane > 0)
    if isinstance(barrier, str):
        w.raw(barrier, lane=lane)
    elif barrier:
        w.barrier()
    out.store((row, lane), shared.load(group - 1 - lane))
    return w.finish()


def raw_copy(code):
    """Copies element $i of a vector, then runs `code`, which no checked build can see into."""
    w = ckw.KernelWriter("raw_copy")
    x, out = w.input("x", ckw.i32, "N"), w.output("out", ckw.i32, "N")
    (i,) = w.grid(out.sampler())
    out.sampler().store(i, x.sampler().load(i))
    w.raw(code, x=x, out=out, i=i, n=w.dim("N"))
    return w.finish()


def gather():
    w = ckw.KernelWriter("gather")
    table = w.input("table", ckw.i32, "T").sampler(2)
    index = w.input("index", ckw.i32, "N").sampler(2, x=ckw.Edge.fill(-1))
    out = w.output("out", ckw.i32, "N").sampler(2)
    origin = w.grid(out)
    out.store(origin, table.load(0, rows=index.load(origin)))
    return w.finish()
