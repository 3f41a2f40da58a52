"""Products with a short side or two, which would leave most of the usual blocks empty."""

from typing import NamedTuple

import ckw_py as ckw
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.library.matmul.kernels.epilogue import Factor, Output, Result
from ckw_py.library.normalisation.kernels import normalised


class Operands(NamedTuple):
    """`a` and `b` are read where they lie, in their own types. They are converted to `dtype` on the way."""

    a_type: ckw.DType
    b_type: ckw.DType
    dtype: ckw.DType
    accumulator_type: ckw.DType
    left: Factor
    right: Factor
    result: Result

    def widened(self, tile: ckw.Tile) -> ckw.Tile:
        return tile.astype(self.dtype).astype(self.accumulator_type)


class Norm(NamedTuple):
    """a = fusion(normalised a, norm0, norm1, ...). Each of those has a type, and spans the row or is one number."""

    kind: str
    fusion: Fusion
    operands: tuple[tuple[ckw.DType, bool], ...]

    def of(self, w: ckw.BlockWriter, row: ckw.Tile) -> ckw.Tile:
        extents = ["K" if spans else 1 for _, spans in self.operands]
        tensors = [w.input(f"norm{n}", dtype, [extents[n]]) for n, (dtype, _) in enumerate(self.operands)]
        tiles = [tensor.sampler(extent).load(0) for tensor, extent in zip(tensors, extents, strict=True)]
        return self.fusion(normalised(w, self.kind, row.astype(ckw.f32)[None], row.dtype, "K"), *tiles)


def matvec(
    given: Operands, count: int, norm: Norm | None = None, lines: int | None = None, copies: int = 0
) -> ckw.Kernel:
    """For up to `count` rows, and a `b` that is given transposed. It is a reduction that reads `b` once.

    A block takes that many `lines` of `b`, unless they are None. Each of the `copies` is a matrix that also gets a
    stretch of the result's one row, from its own `start`.
    """
    w, dims = ckw.BlockWriter("matvec"), given.result.batch_dims
    n = lines or w.block_sizes("n")
    a = w.input("a", given.a_type, given.left.pick(dims, "M", "K")).sampler("K")
    b = w.input("b", given.b_type, given.right.pick(dims, "N", "K")).sampler((n, "K"))
    c = Output(w, given.result, (1, n))
    matrices = [w.output(f"copy{x}", given.result.dtype, (f"R{x}", f"W{x}", 1)) for x in range(copies)]
    starts = [w.scalar(f"start{x}", ckw.i32) for x in range(copies)]
    *batch, _, j = w.grid(c.sampler, axes=[*range(len(dims)), len(dims) + 1])
    matrix = given.widened(b.load(given.right.pick(batch, j, 0)))
    rows = (a.load(given.left.pick(batch, i, 0)) for i in range(count))
    vectors = [given.widened(norm.of(w, each) if norm else each) for each in rows]
    for i, sums in enumerate([(matrix * each).sum(axis=1) for each in vectors]):
        stored = c.store((*batch, i, j), sums[None])
    for each, start in zip(matrices, starts, strict=True):
        each.sampler((n, 1), collapse=True).store((j - start, 0), stored.T)
    return w.finish()


def in_chosen_blocks(given: Operands) -> ckw.Kernel:
    """For a CPU. It packs no more than a core's cache holds, and it splits a long reduction axis."""
    w, dims = ckw.BlockWriter("matmul"), given.result.batch_dims
    m, n, k = w.block_sizes("m", "n", "k")
    a = w.input("a", given.a_type, given.left.pick(dims, "M", "K")).sampler((m, k))
    b = w.input("b", given.b_type, given.right.pick(dims, "K", "N")).sampler((k, n))
    c = Output(w, given.result, (m, n))
    *batch, i, j = origin = w.grid(c.sampler)
    acc = w.var(0, like=c.sampler, dtype=given.accumulator_type)
    for p in w.range(0, w.dim("K"), k):
        lhs, rhs = a.load(given.left.pick(batch, i, p)), b.load(given.right.pick(batch, p, j))
        acc.mma(given.widened(lhs), given.widened(rhs))
    c.store(origin, acc[...])
    return w.finish()


def of_small_matrices(given: Operands, rows: int, columns: int, step: int) -> ckw.Kernel:
    """A work-item sums one register tile straight from memory, so that a group takes as many matrices as it fits."""
    w, dims, left, right = ckw.KernelWriter("small_matmul"), given.result.batch_dims, given.left, given.right
    a = w.input("a", given.a_type, left.pick(dims, "M", "K")).sampler(left.pick((), rows, step))
    b = w.input("b", given.b_type, right.pick(dims, "K", "N")).sampler(right.pick((), step, columns))
    c = Output(w, given.result, (rows, columns))
    *batch, i, j = origin = w.grid(c.sampler)
    acc = w.var(0, like=c.sampler, dtype=given.accumulator_type)
    for k in w.range(0, w.dim("K"), step, unroll=1):
        lhs, rhs = given.widened(a.load(left.pick(batch, i, k))), given.widened(b.load(right.pick(batch, k, j)))
        acc.mma(lhs.T if left.transposed else lhs, rhs.T if right.transposed else rhs)
    c.store(origin, acc[...])
    return w.finish()
