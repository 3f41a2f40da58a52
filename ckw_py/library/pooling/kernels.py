"""The maximum or the mean of each window of NHWC feature maps."""

from typing import Any, Literal

import numpy as np

import ckw_py as ckw
from ckw_py.library.convolution.kernels.windows import Placement
from ckw_py.library.reduction.kernels.summation import add_with_remainder

# A "padded_mean" counts the padding as zeros, and a "mean" leaves it out.
Pooling = Literal["max", "mean", "padded_mean"]


def pool(kind: Pooling, dtype: ckw.DType, result_type: ckw.DType, is_large: bool = False) -> ckw.Kernel:
    """A block is some columns of one row, with some of their channels.

    A window that `is_large` skips the padding, and its sum is compensated.
    """
    w = ckw.BlockWriter(f"{kind}_pool")
    tile = w.block_sizes("m", "n")
    neutral = _lowest(dtype) if kind == "max" else 0
    x = w.input("x", dtype, ("N", "H", "W", "C")).sampler(tile, edges=ckw.Edge.fill(neutral))
    out = w.output("out", result_type, ("N", "rows", "columns", "C")).sampler(tile)
    placement = Placement(w)
    height, width, *stride = (w.scalar(name, ckw.i32) for name in ("height", "width", "row_stride", "column_stride"))
    first_channel = x.tensor.sampler((tile[0], 1))

    picture, *pixel, channel = origin = w.grid(out)
    total, count = w.var(neutral, like=out), w.var(0, like=first_channel, dtype=ckw.i64 if is_large else ckw.i32)
    lost = w.var(0, like=out)
    ends = [pixel[0]], [pixel[1], ckw.minimum(pixel[1] + tile[0], w.dim("columns")) - 1]
    rows, columns = (
        placement.taps_inside(n, ends[n], stride[n], size, x.tensor.shape[1 + n]) if is_large else (0, size)
        for n, size in enumerate((height, width))
    )
    for down in w.range(*rows):
        for across in w.range(*columns):
            place = picture, *placement.tap(pixel, stride, (down, across))
            pixels = x.load((*place, channel), step=stride[1]).astype(total.dtype)
            if kind == "max":
                total[...] = ckw.maximum(total, pixels)
            else:
                total[...], lost[...] = add_with_remainder(total, pixels + lost) if is_large else (total + pixels, 0)
                count += first_channel.valid((*place, 0), step=stride[1]) if kind == "mean" else 1
    if is_large and kind == "padded_mean":
        count[...] = height.astype(ckw.i64) * width
    out.store(origin, (total if kind == "max" else total / count.astype(total.dtype)).astype(result_type))
    return w.finish()


def _lowest(dtype: ckw.DType) -> Any:
    return -np.inf if dtype.kind == "f" else False if dtype is ckw.bool_ else int(np.iinfo(dtype.dtype).min)
