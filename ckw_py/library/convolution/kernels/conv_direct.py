"""Convolution for phones' GPUs: matmul's direct register tile, whose rows are neighbouring pixels of one row."""

import ckw_py as ckw
from ckw_py.library.convolution.kernels.windows import Pair, Placement
from ckw_py.library.matmul.kernels.epilogue import Output, Result
from ckw_py.library.matmul.kernels.matmul_direct import STEP, RegisterTile, packed_weights


def convolution(
    x_type: ckw.DType, dtype: ckw.DType, stride: Pair, result: Result, tile: RegisterTile, is_tight: bool = False
) -> ckw.Kernel:
    """The result's axes are group, image, row, column and channel. `weights` has a packed matrix for each tap.

    Where registers are few (`is_tight`), shorter steps leave room for the window's coordinates.
    """
    w, step = ckw.KernelWriter("convolution"), STEP // 2 if is_tight else STEP
    x = w.input("x", x_type, ("B0", "B1", "H", "W", "K")).sampler((tile.rows, step))
    c = Output(w, result, (tile.rows, tile.columns))
    weights, placement = packed_weights(w, dtype, ("B0", "KH", "KW"), tile, step), Placement(w)
    group, picture, *pixel, j = origin = w.grid(c.sampler)
    acc = w.var(0, like=c.sampler, dtype=ckw.f32)
    for down in w.range(w.dim("KH")):
        for across in w.range(w.dim("KW")):
            place = placement.tap(pixel, stride, (down, across))
            for k in w.range(0, w.dim("K"), step):
                pixels = x.load((group, picture, *place, k), step=stride[1]).astype(dtype)
                acc.mma(pixels.astype(ckw.f32), weights.load((group, down, across, k, j)).astype(ckw.f32))
    c.store(origin, acc[...])
    return w.finish()
