"""Operators that say where in a picture each element of a window lies, to take it from there or to put it back."""

import math
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant, positions, where
from ckw_py.library.indexing.op import Gather
from ckw_py.library.regions.op import AlignRegions
from ckw_py.library.resize.op import PixelSample
from ckw_py.onnx.operators.reductions import by_channel
from ckw_py.onnx.operators.registry import operator
from ckw_py.onnx.operators.windows import WINDOW_LIMITS, padding_of, pool


def _slides(picture: Value, size: Any, strides: Any, dilations: Any, pads: Any) -> list[tuple[int, int, int, int]]:
    """For each axis: the number of windows, where the first starts, the stride and the dilation."""
    padding, ones = padding_of(picture, size, "NOTSET", strides, dilations, pads), [1] * len(size)
    axes = zip(picture.shape[2:], size, padding, strides or ones, dilations or ones, strict=True)
    return [
        ((before + extent + after - (taps - 1) * gap - 1) // stride + 1, -before, stride, gap)
        for extent, taps, (before, after), stride, gap in axes
    ]


@operator("Col2Im", settings=["image_shape", "block_shape"], folds=False)
def fold(
    x: Value, image_shape: Any, block_shape: Any, *, dilations: Any = None, pads: Any = None, strides: Any = None
) -> Value:
    """Along one axis at a time, each pixel sums the taps that lie on it."""
    slides = _slides(constant(0).broadcast_to((1, 1, *image_shape)), block_shape, strides, dilations, pads)
    counts, taps = [each[0] for each in slides], math.prod(block_shape)
    if x.rank != 3 or min(*counts, *block_shape) < 1 or x.shape[1] % taps or x.shape[2] != math.prod(counts):
        raise ArgumentError(f"a tensor of shape {x.shape} does not hold {counts} blocks of shape {block_shape}")
    outer, rank = (x.shape[0], x.shape[1] // taps), len(slides)
    y = x.reshape(math.prod(outer), *block_shape, *counts).astype(dtypes.compute_type(x.dtype))
    y = y.transpose(0, *(1 + axis + rank * is_count for axis in range(rank) for is_count in (0, 1)))
    for axis, (count, start, stride, gap) in enumerate(slides, 1):
        shape, later = (y.shape[axis], image_shape[axis - 1]), y.shape[axis + 2 :]
        tap, reach = positions(shape, 0), positions(shape, 1) - start - positions(shape, 0) * gap
        is_hit = apply("equal", reach % stride, 0) & (reach >= 0) & (reach < count * stride)
        lines = y.reshape(*y.shape[:axis], shape[0] * count, *later)
        terms = calls.call(Gather(axis), x=lines, indices=where(is_hit, tap * count + reach // stride, 0))
        y = calls.reduce("sum", where(is_hit.reshape(*shape, *[1] * len(later)), terms, 0), [axis])
        y = y.reshape(*y.shape[:axis], *y.shape[axis + 1 :])
    return y.astype(x.dtype).reshape(*outer, *image_shape)


@operator("DeformConv", ranks=(3, 4, 5), folds=False)
def convolve_deformed(
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    offset_group: int = 1,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    """All taps are sampled, and then multiplied by the weights."""
    (batch, channels, *_), (outputs, depth, *size) = x.shape, w.shape
    slides, taps, rank = _slides(x, size, strides, dilations, pads), math.prod(size), len(size)
    counts = [each[0] for each in slides]
    if min(group, offset_group) < 1 or channels != group * depth or outputs % group or channels % offset_group:
        raise ArgumentError(f"weights of shape {w.shape} in {group} and {offset_group} groups do not fit {x.shape}")
    for name, given, count in (("offset", offset, rank), ("mask", mask, 1)):
        if given and given.shape != (wanted := (batch, offset_group * taps * count, *counts)):
            raise ArgumentError(f"{name!r} has shape {given.shape}, but must have {wanted}")
    pictures, places, shape = batch * offset_group, math.prod(counts), (*size, *counts)
    moves, grid = offset.astype(dtypes.compute_type(x.dtype)).reshape(pictures, taps, rank, places), []
    for axis, (_, start, stride, gap) in enumerate(slides):
        fixed = (positions(shape, axis) * gap + positions(shape, rank + axis) * stride + start).broadcast_to(shape)
        grid.append(moves.part(2, axis, axis + 1).swap() + fixed.astype(moves.dtype).reshape(taps, places, 1))
    sampled = calls.call(
        PixelSample("linear", "zeros", False),
        x=x.reshape(pictures, channels // offset_group, *x.shape[2:]).transpose(0, *range(2, x.rank), 1),
        grid=calls.concat(grid[::-1], 3).reshape(pictures, taps * places, rank),
    ).swap()
    if mask:
        sampled *= mask.reshape(pictures, 1, taps * places)
    y = calls.matmul(
        w.reshape(group, outputs // group, depth * taps), sampled.reshape(batch, group, depth * taps, places)
    )
    y = y.reshape(batch, outputs, *counts)
    return y + by_channel(bias, y) if bias else y


@operator(
    "RoiAlign",
    only={"mode": ("avg", "max"), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")},
    ranks=(4,),
    folds=False,
)
def align_regions(
    x: Value,
    boxes: Value,
    pictures: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    is_centred = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    op = AlignRegions((output_height, output_width), spatial_scale, sampling_ratio, mode == "max", is_centred)
    pictures = where(pictures < 0, x.shape[0], pictures)  # So that the check of indices refuses these too.
    return calls.call(op, x.shape[0], x=x.transpose(0, 2, 3, 1), pictures=pictures, boxes=boxes).transpose(0, 3, 1, 2)


@operator("MaxUnpool", settings=["output_shape"], folds=False)
def unpool(
    x: Value, indices: Value, output_shape: Any = None, *, kernel_shape: Any, pads: Any = None, strides: Any = None
) -> Value:
    padding = padding_of(x, kernel_shape, "NOTSET", strides, None, pads)
    axes = zip(x.shape[2:], kernel_shape, padding, strides or [1] * len(padding), strict=True)
    shape = output_shape or [*x.shape[:2], *((n - 1) * stride + taps - sum(pad) for n, taps, pad, stride in axes)]
    zeros = constant(0, x.dtype).broadcast_to(shape)
    indices = where(indices < 0, zeros.size, indices)  # So that the check of indices refuses these too.
    return calls.scatter_at(zeros.reshape(zeros.size), [indices], x).reshape(*shape)


@operator("MaxPool", **WINDOW_LIMITS | {"most_outputs": 2})
def max_pool(
    x: Value,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
    outputs: int,
) -> list[Value]:
    y = pool("max", x, kernel_shape, ceil_mode, auto_pad, strides, dilations, pads)[0]
    if outputs < 2:
        return [y]
    padding, rank = padding_of(x, kernel_shape, auto_pad, strides, dilations, pads), x.rank - 2
    (batch, channels, *extents), counts, ones = x.shape, y.shape[2:], [1] * rank
    shape = (*counts, *kernel_shape)
    pixel: Value = constant(0, dtypes.i64)
    exists: Value = constant(True)
    for axis, (stride, gap) in enumerate(zip(strides or ones, dilations or ones, strict=True)):
        place = positions(shape, axis) * stride + positions(shape, rank + axis) * gap - padding[axis][0]
        pixel, exists = pixel * extents[axis] + place, exists & (place >= 0) & (place < extents[axis])
    # The first of each window's taps that holds its maximum.
    area, windows = math.prod(extents), (math.prod(counts), math.prod(kernel_shape))
    pixel = where(exists, pixel, area).reshape(*windows)
    taps = calls.call(Gather(1), x=x.reshape(batch * channels, area), indices=apply("minimum", pixel, area - 1))
    is_top = apply("equal", taps, y.reshape(*taps.shape[:2], 1)) | apply("not_equal", taps, taps)
    first = calls.reduce("min", where(is_top, pixel, area), [2])
    if storage_order:
        along = (first // math.prod(extents[n + 1 :]) % extents[n] * math.prod(extents[:n]) for n in range(rank))
        first = sum(along, next(along))
    return [y, (first + positions(first.shape, 0) * area).reshape(*y.shape)]
