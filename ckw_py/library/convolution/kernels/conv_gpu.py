"""Convolution for GPUs: a matmul whose left blocks are boxes of pixels, staged straight from the feature map."""

import ckw_py as ckw
from ckw_py.library.convolution.kernels.windows import Pair, Placement
from ckw_py.library.matmul.kernels.epilogue import Factor, Output, Result
from ckw_py.library.matmul.kernels.matmul_gpu import Blocking, accumulator_layout, count_roundings, staged_type
from ckw_py.library.reduction.kernels.summation import Summation


def convolution(
    target: ckw.Target,
    dtype: ckw.DType,
    accumulator_type: ckw.DType,
    size: Pair,
    stride: Pair,
    box: tuple[int, int, int],
    transposed: bool,
    result: Result,
    blocking: Blocking,
    is_long: bool = False,
    merged: Pair | None = None,
) -> ckw.Kernel:
    """The result's axes are group, image, row, column and channel. A block's rows are a `box` of the middle three.

    `weights` has a matrix for each tap: input by output channels, or the reverse if `transposed`.
    A sum that `is_long` skips taps in the padding. `merged` is for weights from `merge_groups`, with the same sizes.
    """
    w = ckw.KernelWriter("convolution", target)
    tm, tn, tk = blocking.rows, blocking.columns, blocking.inner
    right = Factor((True,) * 3, transposed)
    x = w.input("x", dtype, ("B0", "B1", "H", "W", "C")).sampler((tm, tk), box=box)
    weights = w.input("weights", dtype, right.pick(("B0", *size), "C", "N")).sampler(right.pick((), tk, tn))
    c = Output(w, result, (tm, tn), accumulator_layout(w, dtype, blocking, Factor(), right), box)
    placement, widen = Placement(w), staged_type(target, dtype) is not dtype

    for origin in (
        w.tiles(c.sampler, groups=w.scalar("groups", ckw.i32)) if blocking.persistent else [w.grid(c.sampler)]
    ):
        group, picture, *pixel, j = origin
        acc = w.var(0, like=c.sampler, dtype=accumulator_type)
        summation = Summation(w, [acc], is_long, count_roundings(target, dtype, tk))
        (top, bottom), (left, right_end) = (
            placement.taps_inside(n, [at, at + box[1 + n] - 1], stride[n], size[n], x.tensor.shape[2 + n])
            if is_long
            else (0, size[n])
            for n, at in enumerate(pixel)
        )
        width = right_end - left
        taps = (bottom - top) * width
        # One loop over channels and taps, so that staging runs ahead across both.
        for step in summation.range(0, (w.dim("C") + (tk - 1)) // tk * taps):
            k, tap = step // taps * tk, divmod(step % taps, width)
            if is_long:
                tap = top + tap[0], left + tap[1]
            # Any further outside would read the same padding. This way a compiler can test the edges in 32 bits.
            places = zip(placement.tap(pixel, stride, tap), box[1:], stride, x.tensor.shape[2:4], strict=True)
            corner = group, picture, *(ckw.clip(at, -side * gap, end) for at, side, gap, end in places), k
            lhs = x.stage(corner, step=(1, *stride), depth=blocking.depth, widen=widen)
            rhs = weights.stage(right.pick((group, *tap), k, j), depth=blocking.depth, widen=widen)
            acc.mma(lhs, rhs.T if transposed else rhs)
        summation.finish()
        if merged:
            # A zero between the groups turns a neighbour's infinity or NaN into NaN. Such a block is summed again.
            with w.when(ckw.isnan(acc.sum())):
                acc[...], owners = 0, (j + w.indices(acc)[1]) // merged[0]
                column = x.tensor.sampler((tm, 1), box=box, layout=acc.layout)
                row = weights.tensor.sampler((tn, 1), layout=acc.layout.T)
                for step in w.range(w.dim("C") * taps, unroll=1):
                    k, tap = step // taps, divmod(step % taps, width)
                    pixels = column.load((group, picture, *placement.tap(pixel, stride, tap), k), step=(1, *stride))
                    terms = pixels.astype(accumulator_type) * row.load((group, *tap, j, k)).T
                    acc += ckw.where(owners == k // merged[1], terms, 0)
        c.store(origin, acc[...])
    return w.finish()


def merge_groups(source_type: ckw.DType, dtype: ckw.DType, sizes: Pair) -> ckw.Kernel:
    """Lays the weights of neighbouring groups along a diagonal. Each has `sizes` output and input channels."""
    w, (outputs, channels) = ckw.KernelWriter("merge_groups"), sizes
    source = w.input("source", source_type, ("G", "S", "KH", "KW", outputs, channels)).sampler()
    merged = w.output("merged", dtype, ("G", "KH", "KW", "N", "C")).sampler()
    group, *tap, j, k = origin = w.grid(merged)
    weight = source.load((group, j // outputs, *tap, j % outputs, k % channels))
    merged.store(origin, ckw.where(j // outputs == k // channels, weight, 0).astype(dtype))
    return w.finish()
