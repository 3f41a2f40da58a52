"""Copies that bring an operand into the form that a faster kernel needs."""

import ckw_py as ckw


def copy(target: ckw.Target, source_type: ckw.DType, dtype: ckw.DType, rank: int, transpose: bool) -> ckw.Kernel:
    """Converts `source`, which has any strides, into `copy`, with the last two axes swapped if `transpose`."""
    w = ckw.KernelWriter("copy", target)
    *batch, rows, columns = [f"D{axis}" for axis in range(rank)]
    source = w.input("source", source_type, [*batch, rows, columns])
    output = w.output("copy", dtype, [*batch, columns, rows] if transpose else [*batch, rows, columns])
    run = 16 // dtype.itemsize
    if not transpose:
        tile = (1, run if target.kind == "gpu" else 64)
        origin = w.grid(output.sampler(tile))
        output.sampler(tile).store(origin, source.sampler(tile).load(origin).astype(dtype))
        return w.finish()
    # Each lane turns a small block in registers, and a warp's blocks make whole cache sectors both ways.
    layout = ckw.Layout.registers(run, 4)
    if target.kind == "gpu":
        layout = ckw.Layout.lanes(2, 2) * ckw.Layout.lanes(4, 8) * layout
    blocks = source.sampler(layout.shape, layout=layout)
    *outer, i, j = w.grid(blocks)
    turned = blocks.load((*outer, i, j)).astype(dtype).T
    output.sampler(turned.shape, layout=turned.layout).store((*outer, j, i), turned)
    return w.finish()
