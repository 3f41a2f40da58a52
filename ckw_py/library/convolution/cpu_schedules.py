"""The ways of convolving that only a CPU takes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod

from ckw_py.library.arrays import Array, merged
from ckw_py.library.convolution import blockings as conv_blockings
from ckw_py.library.convolution.kernels import conv_cpu, depthwise_cpu
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.work import (
    LEAST_PIXEL_CHANNELS,
    Convolution,
    in_rows,
    moved,
    padded_copy,
    side_by_side,
)
from ckw_py.library.matmul import cpu_schedules as cpu_products
from ckw_py.library.matmul import schedules as matmul_schedules
from ckw_py.library.matmul import thin_schedules
from ckw_py.library.matmul.binding import bind_result
from ckw_py.library.matmul.kernels.epilogue import Factor
from ckw_py.library.matmul.kernels.panels import Form, Right, pack_panels
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import any_free, capacity, surely_multiple
from ckw_py.targets.target import Target

# Register tiles in a CPU's block, where that takes every group.
_TILES_OF_ALL_GROUPS = 4
# Past this many elements, packed weights are not padded to the width of the usual register tile.
_LARGE_PANELS = 2**24
# Of neighbouring terms. After each such run the sums go through memory.
_SHORTEST_RUN = 128
# Of a window: the terms that are as quickly read where they lie, and the sizes past which a ring or code is too long.
_FEW_TERMS, _LONGEST_SIDE, _MOST_ROW_TERMS = 9, 32, 48
# Of a ring of rows: register tiles along a row at stride 1, and the vectors of all its rows at one pixel.
_RING_TILES, _RING_VECTORS = 8, 80


def convolve(planner: Planner, work: Convolution) -> None:
    work = moved(work, *prepared_input(planner, work, work.window.before, work.reach))
    planner.prefer(_as_thin_product(work), _in_chunks(work) or partial(_in_panels, work))


def through_a_ring(target: Target, work: Convolution) -> Callable[[Planner], None] | None:
    """For groups that a vector holds whole, and windows that overlap enough to pay for a copy of each row."""
    window, (groups, *_, outputs, members) = work.window, work.w.shape
    if target.kind != "cpu" or outputs != members or window.dilation != (1, 1) or any_free(*work.w.shape):
        return None
    channels, width = groups * members, max(target.vector_bytes // work.accumulator_type.itemsize, 1)
    if groups == 1 or not members or width % members or (members > 1 and not work.has_narrow_groups):
        return None
    is_large = max(work.size) > _LONGEST_SIDE or work.size[1] * members > _MOST_ROW_TERMS
    if work.terms <= _FEW_TERMS or is_large or max(window.stride) > 2:
        return None

    def convolve(planner: Planner) -> None:
        x, c, *extras = map(side_by_side, (work.x, work.c, *work.extras))
        dtype, taps = work.accumulator_type, work.w.take([0, 1, 2, 4, 3])
        weights = side_by_side(taps)
        if x.dtype is not work.dtype:
            x = planner.copy(x, work.dtype)
        if weights.dtype is not dtype or members > 1 or not weights.has_contiguous_rows:
            taps = taps.take([1, 2, 3, 0, 4])
            planner.map(packed := planner.temporary("weights", dtype, taps.shape), taps)
            weights = Array.fresh(packed.name, dtype, weights.shape)
        images, height, columns = map(capacity, c.shape[1:4])
        pixels = 7 if -columns % 7 < -columns % 8 else 8
        vectors = _RING_VECTORS // max(work.size[0], 5)
        blocking = depthwise_cpu.Blocking(pixels, width, _RING_TILES // window.stride[1], vectors)
        items = images * -(-channels // (width * vectors)) * -(-columns // (pixels * blocking.tiles))
        bands = -(-4 * target.compute_units // items)
        result, bindings = bind_result(work.result, c, extras)
        settings = work.size, window.stride, result, blocking, channels % width == 0, members
        kernel = recorded(depthwise_cpu.convolution, target, x.dtype, dtype, *settings)
        top, left = window.before
        planner.run(kernel, x=x, weights=weights, top=top, left=left, rows=-(-height // bands), **bindings)

    return convolve


def _as_thin_product(work: Convolution) -> Callable[[Planner], None] | None:
    """With few pixels, copying their windows into rows costs less than packing the weights."""
    (groups, *_, outputs), count = work.c.shape, prod(work.c.shape[1:4])
    if groups > 1 or not work.stays_inside or not thin_schedules.is_packing_dear(work.w.T, count, outputs * work.terms):
        return None
    weights, arrays = work.w.take([3, 1, 2, 4]).reshaped((outputs, work.terms)), in_rows(work, [work.c])
    if not weights or not arrays:
        return None

    def multiply(planner: Planner) -> None:
        windows = _taps_of_each_pixel(work).take([1, 2, 3, 4, 5, 6])
        planner.map(copy := planner.temporary("windows", windows.dtype, windows.shape), windows)
        a = Array.fresh(copy.name, copy.dtype, (count, work.terms))
        matmul_schedules.multiply(planner, a, weights.T, arrays[0], arrays[1:], work.dtype, work.result)

    return multiply


def _in_chunks(work: Convolution) -> Callable[[Planner], None] | None:
    """For sums so long that the weights should be fetched while they are used, with long enough runs of terms."""
    groups, *_, outputs, _ = work.w.shape
    if not work.stays_inside or work.has_narrow_groups:
        return None
    terms = work.accumulator_type.itemsize // (x := _taps_of_each_pixel(work)).dtype.itemsize
    if capacity(x.shape[-1]) < _SHORTEST_RUN and terms == 1:
        return None

    def convolve(planner: Planner) -> None:
        target, dtype, pixels = planner.target, work.accumulator_type, capacity(prod(work.c.shape[1:4]))
        default = cpu_products.blocking_for(target, dtype, capacity(outputs), capacity(work.terms))
        blocking = planner.choose(default, lambda: cpu_products.other_blockings(target, dtype, pixels))
        blocking = blocking.narrowed(capacity(outputs)) if work.is_long else blocking
        right, b = _right_factor(planner, work, Form(dtype, blocking.columns, terms))
        product = cpu_products.product_of(target, right, blocking, pixels, work.terms)
        result, bindings = bind_result(work.result, work.c, list(work.extras))
        kernel = recorded(conv_cpu.in_chunks, x.dtype, product, result, outputs % blocking.columns == 0)
        depth = cpu_products.chunk_depth(product, x.shape[-1], product.depth)
        shares = cpu_products.shares(
            target, blocking, capacity(groups), pixels, capacity(outputs), not right.source_type
        )
        planner.run(kernel, x=x, b=b, depth=depth, **shares, **bindings)

    return convolve


def _right_factor(planner: Planner, work: Convolution, form: Form) -> tuple[Right, Array]:
    filters, factor = work.w.take([0, 3, 1, 2, 4]), Factor((True,))
    shape = *filters.shape[:2], work.terms
    if filters.dtype is form.dtype and not filters.reshaped(shape):  # Tap by tap, they need no copy in between.
        panels = _packed(planner, work, form.width)
        return Right(form, factor), Array.fresh(panels.name, form.dtype, (*panels.shape[:2], work.terms * form.width))
    matrices = planner.reshaped(filters, shape)._replace(is_constant=filters.is_constant)
    return cpu_products.in_panels(planner, factor, matrices.T, form)


def _in_panels(work: Convolution, planner: Planner) -> None:
    if work.x.dtype is not work.accumulator_type:
        work = work._replace(x=planner.copy(work.x, work.accumulator_type))
    others = cpu_products.other_blockings(planner.target, work.accumulator_type, prod(work.c.shape[1:4]))
    default = conv_blockings.for_cpu(planner.target, work.accumulator_type, capacity(work.w.shape[3]))
    blocking = planner.choose(default, lambda: [replace(each, unroll=default.unroll) for each in others])
    groups, *_, outputs, _ = work.w.shape
    if work.is_long or groups * work.terms * blocking.columns > _LARGE_PANELS:
        blocking = blocking.narrowed(outputs)
    if together := work.has_narrow_groups:
        blocking = replace(blocking, tiles_down=min(blocking.tiles_down, _TILES_OF_ALL_GROUPS))
    panels = _packed(planner, work, blocking.columns)
    result, bindings = bind_result(work.result, work.c, list(work.extras))
    x, scalars = work.x, work.window.placement | work.window.strides
    if work.stays_inside:
        x, scalars = _taps_of_each_pixel(work), {}
        panels = Array.fresh(panels.name, panels.dtype, (*panels.shape[:2], *x.shape[4:], blocking.columns))
    step = next(n for n in range(blocking.unroll, 0, -1) if surely_multiple(x.shape[-1], n))
    settings = replace(blocking, unroll=step), not scalars, outputs % blocking.columns == 0, work.is_long, together
    kernel = recorded(conv_cpu.convolution, work.accumulator_type, result, *settings)
    sizes = map(capacity, (1 if together else groups, prod(work.c.shape[1:4]), outputs))
    shares = cpu_products.shares(planner.target, replace(blocking, tiles_across=1), *sizes, True)
    planner.run(kernel, x=x, panels=panels, **shares, **bindings, **scalars)


def _packed(planner: Planner, work: Convolution, columns: int) -> Array:
    """The weights, by group, panel, row and column of the window, input channel, and column of the panel."""
    groups, height, width, outputs, channels = work.w.shape
    shape = (groups, -(-outputs // columns), height, width, channels, columns)
    panels = planner.temporary("panels", work.accumulator_type, shape)
    # Weights that lie as usual are packed as one matrix for each group, and any others tap by tap.
    source, packed = merged([work.w, panels.take([0, 2, 3, 1, 4])], (1, 2, 4))
    if len(source.shape) == 1:
        source = work.w._replace(
            shape=(groups, outputs, *source.shape), strides=(*work.w.strides[::3], *source.strides)
        )
        packed = Array.fresh(panels.name, panels.dtype, (*shape[:2], *packed.shape, shape[-1]))
    else:
        source, packed = work.w, panels.take([0, 2, 3, 1, 4, 5])
    transposed = source.has_contiguous_rows
    pack = recorded(pack_panels, source.dtype, Form(packed.dtype, shape[-1]), len(source.shape) - 2, transposed)
    planner.run(pack, source=source if transposed else source.T, panels=packed)
    return panels


def _taps_of_each_pixel(work: Convolution) -> Array:
    """A view of the feature maps whose windows overlap. Where a row of a window has no gap, it is one wide tap."""
    x, window = work.x, work.window
    for axis, before in enumerate(window.before, 2):
        x = x.part(axis, -before, x.shape[axis])
    steps, gaps = (
        [n * stride for n, stride in zip(each, x.strides[2:4], strict=True)]
        for each in (window.stride, window.dilation)
    )
    taps = (work.size[0], 1, work.size[1] * x.shape[4]) if gaps[1] == x.shape[4] else (*work.size, x.shape[4])
    return x._replace(shape=(*x.shape[:2], *work.c.shape[2:4], *taps), strides=(*x.strides[:2], *steps, *gaps, 1))


def prepared_input(planner: Planner, work: Convolution, before: Pair, pixels: Pair) -> tuple[Array, Pair]:
    """The feature maps in the factors' type, with their padding if that is cheap; and where they now start."""
    x = work.x
    takes_pairs = (
        surely_multiple(x.shape[4], 2) and capacity(x.shape[4]) >= LEAST_PIXEL_CHANNELS and not work.has_narrow_groups
    )
    dtype = cpu_products.left_factor_type(planner.target, work.dtype) if takes_pairs else work.accumulator_type
    inside = all(before[n] <= 0 and pixels[n] - before[n] <= x.shape[2 + n] for n in (0, 1))
    if not inside and x.shape[4] and work.can_afford(pixels, x.shape[4]):
        if not work.has_narrow_groups:
            return padded_copy(planner, x, dtype, before, pixels, x.shape[4]), before
        groups, *_, channels = x.shape
        x = x._replace(shape=(1, *x.shape[1:4], groups * channels))
        x = padded_copy(planner, x, dtype, before, pixels, groups * channels)
        return x._replace(shape=(groups, *x.shape[1:4], channels), strides=(channels, *x.strides[1:])), before
    return x if x.dtype is dtype and x.has_contiguous_rows else planner.copy(x, dtype), (0, 0)
