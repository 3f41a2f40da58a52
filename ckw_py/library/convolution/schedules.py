"""Which kernels a convolution takes on each kind of device, and the form that they need their operands in."""

from dataclasses import replace
from functools import partial
from math import gcd, prod

from ckw_py.dtypes import DType, f32
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.library.arrays import Array
from ckw_py.library.convolution import blockings as conv_blockings
from ckw_py.library.convolution import cpu_schedules
from ckw_py.library.convolution.kernels import conv_direct, conv_gpu, depthwise, narrow
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.window import Window
from ckw_py.library.convolution.work import (
    LEAST_PIXEL_CHANNELS,
    MOST_GROWTH,
    Convolution,
    in_groups,
    in_rows,
    moved,
    over_all_pixels_or_none,
    padded_copy,
    side_by_side,
)
from ckw_py.library.matmul import gpu_schedules, image_weights
from ckw_py.library.matmul import schedules as matmul_schedules
from ckw_py.library.matmul.binding import bind_result
from ckw_py.library.matmul.kernels import matmul_gpu
from ckw_py.library.matmul.kernels.matmul_direct import RegisterTile
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import COARSE, FINE, capacity

_MOST_PATCH = {"gpu": (7, 8), "cpu": (7, 16)}
# Of local memory, for the reduction that looks for a NaN among merged groups.
_BYTES_FOR_A_SUM = 1024


def convolve(planner: Planner, work: Convolution) -> None:
    if 0 in work.c.shape:
        return
    if work.is_depthwise:
        planner.prefer(cpu_schedules.through_a_ring(planner.target, work), partial(_across_groups, work))
    elif matrices := _as_matrices(work):
        a, c, *extras = matrices
        matmul_schedules.multiply(planner, a, work.w.take([4, 3]), c, extras, work.dtype, work.result)
    elif planner.target.kind == "cpu":
        planner.prefer(cpu_schedules.through_a_ring(planner.target, work), partial(cpu_schedules.convolve, work=work))
    elif count := conv_blockings.groups_to_merge(planner.target, work):
        _on_gpu(planner, _with_merged_groups(planner, work, count), merged=(work.w.shape[3], work.w.shape[4]))
    else:
        blocking = conv_blockings.for_narrow_groups(planner.target, work)
        planner.prefer(
            blocking and partial(_in_narrow_groups, work, blocking),
            lambda planner: _staged_or_direct(planner, _with_wide_pixels(planner, work)),
        )


def sharing_input(planner: Planner, parts: list[Convolution]) -> list[Convolution]:
    """Convolutions of the same feature maps, after the one copy that spares each of them a copy of its own."""
    readers = [part for part in parts if part.x.shape[4] and not part.is_depthwise]
    if not readers:
        return parts
    first = readers[0]
    if planner.target.kind == "cpu":
        top, left = (max(part.window.before[n] for part in readers) for n in (0, 1))
        rows, columns = (max(part.reach[n] - part.window.before[n] for part in readers) for n in (0, 1))
        x, (top, left) = cpu_schedules.prepared_input(planner, first, (top, left), (top + rows, left + columns))
    else:
        x, top, left = _stageable(planner, first.x, first.dtype), 0, 0
    return [moved(part, x, (top, left)) if part.x.shape[4] and not part.is_depthwise else part for part in parts]


def sharing_weights(planner: Planner, work: Convolution) -> Convolution:
    """After the one copy that spares each part of the window a copy of its own."""
    if planner.target.kind == "cpu" or work.is_depthwise or not planner.target.real_local_memory or 0 in work.w.shape:
        return work

    def flipped(w: Array) -> Array:
        return w.part(1, w.shape[1] - 1, -1, -1).part(2, w.shape[2] - 1, -1, -1)

    # The parts take their taps backwards, and TMA takes no negative stride.
    if matmul_gpu.uses_tensor_cores(planner.target, work.dtype):
        return work._replace(w=flipped(_stageable(planner, flipped(work.w), work.dtype)))
    return work._replace(w=flipped(_stageable(planner, flipped(work.w).T, work.dtype).T))


def _as_matrices(work: Convolution) -> list[Array] | None:
    """The feature maps, the result and the extras with a row for each pixel, where the convolution is just a matmul."""
    if work.size != (1, 1) or work.x.shape[:4] != work.c.shape[:4] or work.x.shape[0] > 1:
        return None
    if work.window.stride != (1, 1) or work.window.before != (0, 0):
        return None
    return in_rows(work, [work.x, work.c])


def _in_narrow_groups(work: Convolution, blocking: narrow.Blocking, planner: Planner) -> None:
    x, c, *extras = map(side_by_side, (work.x, work.c, *work.extras))
    groups, *size, outputs, channels = work.w.shape
    packed = planner.temporary("weights", f32, (*size, channels, groups, outputs))
    planner.map(packed, work.w.take([1, 2, 4, 0, 3]))
    weights = Array.fresh(packed.name, f32, (*size, channels, groups * outputs))
    result, bindings = bind_result(work.result, c, extras)
    kernel = recorded(narrow.convolution, x.dtype, work.dtype, channels, work.window.stride, result, blocking)
    planner.run(kernel, x=x, weights=weights, **bindings, **work.window.placement)


def _with_merged_groups(planner: Planner, work: Convolution, count: int) -> Convolution:
    """Each `count` groups become one, with zeros among its weights."""
    (groups, *size, outputs, channels), strides = work.w.shape, work.w.strides
    w = planner.temporary(
        "merged", work.dtype, (groups // count, *size, count * outputs, count * channels), pad_rows=True
    )
    source = work.w._replace(shape=(groups // count, count, *work.w.shape[1:]), strides=(count * strides[0], *strides))
    planner.run(recorded(conv_gpu.merge_groups, source.dtype, work.dtype, (outputs, channels)), source=source, merged=w)
    x, c, *extras = (
        in_groups(side_by_side(each).take([1, 2, 3, 4]), 3, groups // count) for each in (work.x, work.c, *work.extras)
    )
    return work._replace(x=x, w=w, c=c, extras=tuple(extras))


def _staged_or_direct(planner: Planner, work: Convolution) -> None:
    def direct(tile: RegisterTile, weights: Array) -> None:
        result, bindings = bind_result(work.result, work.c, list(work.extras))
        is_tight = planner.target._has_few_registers
        kernel = recorded(conv_direct.convolution, work.x.dtype, work.dtype, work.window.stride, result, tile, is_tight)
        planner.run(kernel, x=work.x, weights=weights, **bindings, **work.window.placement)

    weights, pixels = None if work.is_long else work.w.T, prod(work.c.shape[1:4])
    image_weights.plan_either(planner, weights, work.dtype, pixels, direct, lambda planner: _on_gpu(planner, work))


def _on_gpu(planner: Planner, work: Convolution, merged: Pair | None = None) -> None:
    target, window = planner.target, work.window
    # A box that suits 56 pixels may not suit 64.
    sizes = tuple(capacity(n, FINE if axis in (2, 3) else COARSE) for axis, n in enumerate(work.c.shape))
    room = replace(target, local_memory_bytes=target.local_memory_bytes - _BYTES_FOR_A_SUM) if merged else target
    default = conv_blockings.for_gpu(room, work.dtype, sizes, work.w.shape, window.stride)
    blocking, box = choice = planner.choose(
        default, lambda: conv_blockings.others_for_gpu(room, work.dtype, sizes, window.stride)
    )
    # Tensor cores take the weights as they lie. Multiply-adds are faster with the output channels side by side.
    transposed = matmul_gpu.uses_tensor_cores(target, work.dtype)
    x, weights = (_stageable(planner, each, work.dtype) for each in (work.x, work.w if transposed else work.w.T))
    result, bindings = bind_result(work.result, work.c, over_all_pixels_or_none(work))
    # An extra that follows the pixels needs the whole box, also where the result has one column.
    extras = (x._replace(spans=(x.spans[0], *[any(x.spans[1:4])] * 3, x.spans[4])) for x in result.extras)
    result = replace(result, extras=tuple(extras))
    is_long = matmul_gpu.is_long_sum(target, work.dtype, work.terms) or work.is_mostly_padding
    settings = work.dtype, work.accumulator_type, work.size, window.stride, box, transposed, result, blocking, is_long
    scalars = window.placement
    if blocking.persistent:
        scalars["groups"] = gpu_schedules.even_share(choice.count(work.c.shape), target.compute_units)
    planner.run(recorded(conv_gpu.convolution, target, *settings, merged), x=x, weights=weights, **bindings, **scalars)


def _stageable(planner: Planner, array: Array, dtype: DType) -> Array:
    """Rows too short to be padded to a vector are staged as they are, by plain loads."""
    worth_aligning = not array.has_aligned_rows and MOST_GROWTH * array.shape[-1] * dtype.itemsize >= ALIGNMENT_BYTES
    return planner.copy(array, dtype) if array.dtype is not dtype or worth_aligning else array


def _with_wide_pixels(planner: Planner, work: Convolution) -> Convolution:
    """With few channels, the pixels under a row of the window become one, in a view whose pixels overlap."""
    window, width, channels = work.window, work.size[1], work.x.shape[4]
    if not 0 < channels < LEAST_PIXEL_CHANNELS or width == 1 or window.dilation[1] != 1:
        return work
    dtype, run = work.dtype, ALIGNMENT_BYTES // work.dtype.itemsize
    channels += -channels % (run // gcd(run, window.stride[1]))  # Each window must start on a whole vector.
    if not work.can_afford(work.reach, channels):
        return work
    x = padded_copy(planner, work.x, dtype, window.before, work.reach, channels)
    x = x._replace(
        shape=(*x.shape[:3], work.c.shape[3], width * channels),
        strides=(*x.strides[:3], window.stride[1] * channels, 1),
    )
    w = padded_copy(planner, work.w.take([0, 3, 1, 2, 4]), dtype, (0, 0), work.size, channels).take([0, 2, None, 1, 4])
    w = w._replace(shape=(*w.shape[:4], width * channels))
    return work._replace(x=x, w=w, window=Window((window.stride[0], 1), (window.dilation[0], 1)))


def _across_groups(work: Convolution, planner: Planner) -> None:
    x, c, *extras = (each.take([4, 1, 2, 3, 0]) for each in (work.x, work.c, *work.extras))
    target, window, weights = planner.target, work.window, work.w.take([3, 4, 1, 2, 0])
    if x.dtype is not work.dtype:
        x = planner.copy(x, work.dtype)
    rows, columns = (
        size if size <= most and gap == 1 else 1
        for size, most, gap in zip(work.size, _MOST_PATCH[target.kind], window.dilation, strict=True)
    )
    patch, is_dense = ((rows if rows * columns <= 9 else 1), columns), (rows, columns) == work.size
    if target._has_few_registers:  # A compiler would load the whole patch at once.
        patch = 1, 1
    plain = conv_blockings.for_depthwise(target, work.dtype, work.size, window.stride)
    can_stage = is_dense and weights.shape[:2] == (1, 1) and x.has_aligned_rows
    staged = (
        conv_blockings.for_staged_depthwise(target, work.dtype, x.shape[4], work.size, window.stride)
        if can_stage
        else None
    )
    blocking = planner.choose(staged or plain, lambda: conv_blockings.others_for_depthwise(target, plain))
    # Persistent work-groups read the weights only once, so those may lie as they do.
    is_persistent = isinstance(blocking, depthwise.StagedBlocking)
    if weights.dtype is not work.dtype or not (weights.has_contiguous_rows or is_persistent):
        weights = planner.copy(weights, work.dtype)
    result, bindings = bind_result(work.result, c, extras)
    types, rest = (work.dtype, work.accumulator_type), (window.stride, result, blocking)
    if isinstance(blocking, depthwise.StagedBlocking):
        kernel = recorded(depthwise.staged, target, *types, work.size, *rest)
    else:
        even = x.shape[4] % blocking.groups == 0
        kernel = recorded(
            depthwise.convolution,
            *types,
            x.shape[0],
            patch,
            patch == work.size,
            *rest,
            even,
            work.is_long,
            target.kind == "cpu",
        )
    planner.run(kernel, x=x, weights=weights, **bindings, **window.placement)
