"""Cumulative sums and products along the last axis."""

from typing import Literal, NamedTuple

import ckw_py as ckw
from ckw_py.library.reduction.kernels.summation import add_with_remainder

Kind = Literal["sum", "prod"]


class Lines(NamedTuple):
    """What is scanned. With a `chunk`, each block takes just that much of its lines."""

    kind: Kind
    dtype: ckw.DType
    rank: int
    # Whether each result leaves out the element at its own place.
    exclusive: bool
    chunk: int | None = None

    @property
    def outer(self) -> list[str]:
        return [f"D{axis}" for axis in range(self.rank - 1)]

    def terms(self, w: ckw.BlockWriter, lines: ckw.Tile) -> tuple[tuple[ckw.Tile, ...], ckw.Tile]:
        """The block's origin, and its terms."""
        x = w.input("x", self.dtype, [*self.outer, "N"])
        sampler = x.sampler((lines, self.chunk or "N"), edges=ckw.Edge.fill(int(self.kind == "prod")))
        *line, start = w.grid(sampler)
        return (*line, start), sampler.load((*line, start - 1 if self.exclusive else start))


def scan(given: Lines, out_type: ckw.DType, total_type: ckw.DType) -> ckw.Kernel:
    """In chunks, it goes on from "totals", which has the running total at the end of each."""
    w = ckw.BlockWriter(f"running_{given.kind}")
    lines = w.block_sizes("lines")
    at, terms = given.terms(w, lines)
    running = terms.cumsum(axis=1) if given.kind == "sum" else terms.cumprod(axis=1)
    if given.chunk:
        totals = w.input("totals", total_type, [*given.outer, "C"])
        sampler = totals.sampler((lines, 1), edges=ckw.Edge.fill(int(given.kind == "prod")))
        before = sampler.load((*at[:-1], at[-1] // given.chunk - 1))
        running = before + running if given.kind == "sum" else before * running
    out = w.output("out", out_type, [*given.outer, "N"]).sampler((lines, given.chunk or "N"))
    out.store(at, running.astype(out_type))
    return w.finish()


def chunk_totals(given: Lines, total_type: ckw.DType) -> ckw.Kernel:
    assert given.chunk
    w = ckw.BlockWriter(f"chunk_{given.kind}s")
    lines = w.block_sizes("lines")
    at, terms = given.terms(w, lines)
    terms = terms.astype(total_type)
    total = terms.sum(axis=1, keepdims=True) if given.kind == "sum" else terms.prod(axis=1, keepdims=True)
    totals = w.output("totals", total_type, [*given.outer, "C"]).sampler((lines, 1))
    totals.store((*at[:-1], at[-1] // given.chunk), total.astype(total_type))
    return w.finish()


def down_columns(given: Lines, out_type: ckw.DType, layout: ckw.Layout) -> ckw.Kernel:
    """Sums of floats in one pass, for lines that lie side by side. A group takes a strip of them, tile after tile."""
    w, dims, (height, width) = ckw.KernelWriter("running_sum"), [*given.outer[:-1], "N", "C"], layout.shape
    x = w.input("x", given.dtype, dims).sampler(layout.shape, layout=layout)
    out = w.output("out", out_type, dims).sampler(layout.shape, layout=layout)
    *outer, _, j = w.grid(out, axes=[*range(len(dims) - 2), len(dims) - 1])
    carry, remainder = (w.var(0, shape=(1, width), layout=layout, dtype=ckw.f32) for _ in range(2))
    for i in w.range(0, w.dim("N"), height):
        terms = x.load((*outer, i - given.exclusive, j)).astype(ckw.f32)
        out.store((*outer, i, j), carry + (terms.cumsum(axis=0) + remainder))
        carry[...], remainder[...] = add_with_remainder(carry, terms.sum(axis=0, keepdims=True) + remainder)
    return w.finish()
