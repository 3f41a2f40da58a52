"""Reduces the last axis of a tensor."""

import ckw_py as ckw


def reduce(kind: str, x_type: ckw.DType, dtype: ckw.DType, y_type: ckw.DType, rank: int, divides: bool) -> ckw.Kernel:
    """`kind` is a tile's method, and `dtype` what it works in. For a mean, the sum `divides` by the scalar "count"."""
    w = ckw.BlockWriter(f"{kind}_along_axis")
    outer, rows = [f"D{axis}" for axis in range(rank - 1)], w.block_sizes("rows")
    x = w.input("x", x_type, [*outer, "N"]).sampler((rows, "N"))
    y = w.output("y", y_type, outer).sampler(rows)
    at = w.grid(y)
    result = getattr(x.load((*at, 0)).astype(dtype), kind)(axis=1)
    y.store(at, (result / w.scalar("count", dtype) if divides else result).astype(y_type))
    return w.finish()
