"""Cumulative sums and products along the last axis."""

from typing import Literal

import ckw_py as ckw
from ckw_py.library.reduction.kernels.summation import add_with_remainder

Kind = Literal["sum", "prod"]


def scan(kind: Kind, dtype: ckw.DType, rank: int, exclusive: bool) -> ckw.Kernel:
    """Many lines are walked side by side. An `exclusive` result leaves out the element at its own place."""
    w = ckw.BlockWriter(f"running_{kind}")
    dims, column = [f"D{axis}" for axis in range(rank)], (w.block_sizes("lines"), 1)
    x, out = w.input("x", dtype, dims).sampler(column), w.output("out", dtype, dims).sampler(column)
    *line, _ = w.grid(out, axes=range(rank - 1))
    total, remainder = w.var(0 if kind == "sum" else 1, like=out), w.var(0, like=out)
    for place in w.range(w.dim(dims[-1])):
        before, element = total[...], x.load((*line, place))
        if kind == "sum" and dtype.kind == "f":
            total[...], remainder[...] = add_with_remainder(before, element + remainder)
        else:
            total[...] = before + element if kind == "sum" else before * element
        out.store((*line, place), before if exclusive else total)
    return w.finish()
