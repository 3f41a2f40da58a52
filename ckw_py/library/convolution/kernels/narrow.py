"""Convolution for GPUs where a group has few channels, so that a product's blocks would be mostly empty."""

from itertools import product
from typing import NamedTuple

import ckw_py as ckw
from ckw_py.library.convolution.kernels.windows import Pair, Placement
from ckw_py.library.matmul.kernels.epilogue import Output, Result


class Blocking(NamedTuple):
    # A work-item's register tile: neighbouring pixels of a row, and output channels of one group.
    pixels: int
    outputs: int
    # Of one step: adjacent taps of a row, which share the pixels that are loaded, and input channels.
    taps: int
    channels: int


def convolution(
    x_type: ckw.DType, dtype: ckw.DType, channels: int, stride: Pair, result: Result, blocking: Blocking
) -> ckw.Kernel:
    """The groups lie side by side in a pixel, as neighbouring work-items do. Each has that many input `channels`.

    The result's axes are 1, image, row, column and channel. `weights` is in f32, with all the outputs along its rows.
    """
    w, (pixels, outputs, taps, step) = ckw.KernelWriter("narrow_convolution"), blocking
    span = (pixels - 1) * stride[1] + taps
    x = w.input("x", x_type, (1, "B1", "H", "W", "C")).sampler((span, step), x=ckw.Edge.UNCHECKED)
    weights = w.input("weights", ckw.f32, ("KH", "KW", channels, "N"))
    weights_of_tap = weights.sampler((step, outputs), edges=ckw.Edge.UNCHECKED)
    c, placement = Output(w, result, (pixels, outputs), even=True), Placement(w)
    w.require((w.dim("KW") % taps == 0) & (w.dim("C") % channels == 0) & (w.dim("C") > 0))
    _, picture, *pixel, j = origin = w.grid(c.sampler)
    first = j // (w.dim("N") // (w.dim("C") // channels)) * channels
    acc = w.var(0, like=c.sampler, dtype=ckw.f32)
    for down in w.range(w.dim("KH"), unroll=1):
        for across in w.range(0, w.dim("KW"), taps, unroll=1):
            place = placement.tap(pixel, stride, (down, across))
            for k in w.range(0, channels, step, unroll=1):
                line = x.load((0, picture, *place, first + k)).astype(dtype).astype(ckw.f32)
                factors = [weights_of_tap.load((down, across + tap, k, j)) for tap in range(taps)]
                for tap, at, channel in product(range(taps), range(pixels), range(step)):
                    acc[at] = ckw.multiply_add(line[at * stride[1] + tap, channel], factors[tap][channel], acc[at])
    c.store(origin, acc[...])
    return w.finish()
