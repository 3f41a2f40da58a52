"""Follows fused attention where a model replaces every NaN of its softmax with 0."""

import ckw_py as ckw


def zero_nan_rows(dtype: ckw.DType) -> ckw.Kernel:
    """Each NaN of `out` becomes what weights of 0 give: 0, or NaN again if that column of `v` is not finite.

    A NaN score spoils its whole row, so a row whose first element is a number costs only that one load.
    """
    w = ckw.KernelWriter("zero_nan_rows")
    v, out = w.input("v", dtype, ("B", "G", "S", "D")).sampler(), w.inout("out", dtype, ("B", "H", "L", "D")).sampler()
    batch, head, row, _ = w.grid(out, axes=range(3))
    with w.when(ckw.isnan(out.load((batch, head, row, 0)))):
        for column in w.range(w.dim("D")):
            with w.when(ckw.isnan(out.load((batch, head, row, column)))):
                total = w.var(0, like=out)
                for key in w.range(w.dim("S")):
                    total += v.load((batch, head * w.dim("G") // w.dim("H"), key, column)) * 0
                out.store((batch, head, row, column), total)
    return w.finish()
