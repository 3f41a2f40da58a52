"""Cumulative sums and products along the last axis."""

from typing import Literal

import ckw_py as ckw
from ckw_py.library.reduction.kernels.summation import add_with_remainder

Kind = Literal["sum", "prod"]


def scan(kind: Kind, dtype: ckw.DType, rank: int, exclusive: bool) -> ckw.Kernel:
    """One work-item walks each line. An `exclusive` result leaves out the element at its own place."""
    w = ckw.KernelWriter(f"running_{kind}")
    dims = [f"D{axis}" for axis in range(rank)]
    x, out = w.input("x", dtype, dims).sampler(), w.output("out", dtype, dims).sampler()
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
