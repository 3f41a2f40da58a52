"""Which kernels a convolution takes on each kind of device, and the form that they need their operands in."""

from dataclasses import replace
from math import gcd, prod
from typing import NamedTuple

from ckw_py.dtypes import DType
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.library.arrays import Array, merged
from ckw_py.library.convolution import blockings as conv_blockings
from ckw_py.library.convolution.kernels import conv_cpu, conv_direct, conv_gpu, depthwise
from ckw_py.library.convolution.kernels.windows import Pair, pad_feature_maps
from ckw_py.library.convolution.window import Window
from ckw_py.library.matmul import image_weights
from ckw_py.library.matmul import schedules as matmul_schedules
from ckw_py.library.matmul.binding import accumulator_for, bind_result
from ckw_py.library.matmul.kernels import matmul_cpu, matmul_gpu
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.matmul.kernels.matmul_direct import RegisterTile
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.sizes import COARSE, FINE, capacity, surely_multiple

# A group with fewer input channels is not worth a matrix product.
_LEAST_GROUP_CHANNELS = 4
_NARROW_GROUP = 32
# With fewer channels, a row of the window is summed as if it were one wide pixel.
_LEAST_PIXEL_CHANNELS = 16
# A padded copy of the feature maps may have this many times the elements of the feature maps and the result.
_MOST_GROWTH = 3
_MOST_PATCH = {"gpu": (7, 8), "cpu": (7, 16)}
# Register tiles in a CPU's block, where that takes every group.
_TILES_OF_ALL_GROUPS = 4
# Past this many elements, packed weights are not padded to the width of the usual register tile.
_LARGE_PANELS = 2**24


class Convolution(NamedTuple):
    """Every array's first axis counts groups, and channels are those of one group."""

    # Group, image, row, column, channel.
    x: Array
    # Group, row, column, output channel, input channel.
    w: Array
    c: Array
    extras: tuple[Array, ...]
    window: Window
    dtype: DType
    result: Result

    @property
    def accumulator_type(self) -> DType:
        return accumulator_for(self.dtype)

    @property
    def size(self) -> Pair:
        return self.w.shape[1], self.w.shape[2]

    @property
    def reach(self) -> Pair:
        """The rows and columns that the windows cover, padding included."""
        return self.window.reach(self.size, self.c.shape[2:4])

    @property
    def stays_inside(self) -> bool:
        spans = zip(self.window.before, self.reach, self.x.shape[2:4], strict=True)
        return all(before <= 0 and reach - before <= extent for before, reach, extent in spans)

    @property
    def is_depthwise(self) -> bool:
        return self.x.shape[0] > 1 and 0 not in self.x.shape and self.x.shape[4] < _LEAST_GROUP_CHANNELS

    @property
    def has_narrow_groups(self) -> bool:
        """Whether groups lie side by side in a pixel, with so few channels that they share lines of the cache."""
        groups, *_, channels = self.x.shape
        return groups > 1 and channels <= _NARROW_GROUP and self.x.strides[::4] == (channels, 1)

    @property
    def terms(self) -> int:
        """Of each output's sum."""
        return prod(self.size) * self.w.shape[4]

    @property
    def is_long(self) -> bool:
        return self.terms > LONGEST_PLAIN

    @property
    def is_mostly_padding(self) -> bool:
        """Whether a long sum's window is far larger than the input, so that skipping taps saves most of the work."""
        return self.is_long and any(self.size[n] > 2 * self.x.shape[2 + n] for n in (0, 1))

    def can_afford(self, pixels: Pair, channels: int) -> bool:
        """Whether to make a padded copy of that size."""
        elements = prod((*self.x.shape[:2], *pixels, channels))
        return not self.is_mostly_padding and elements <= _MOST_GROWTH * (prod(self.x.shape) + prod(self.c.shape))


def convolve(planner: Planner, work: Convolution) -> None:
    if 0 in work.c.shape:
        return
    if work.is_depthwise:
        _across_groups(planner, work)
    elif matrices := _as_matrices(work):
        a, c, *extras = matrices
        matmul_schedules.multiply(planner, a, work.w.take([4, 3]), c, extras, work.dtype, work.result)
    elif planner.target.kind == "cpu":
        _on_cpu(planner, work)
    else:
        _staged_or_direct(planner, _with_wide_pixels(planner, work))


def sharing_input(planner: Planner, parts: list[Convolution]) -> list[Convolution]:
    """Convolutions of the same feature maps, after the one copy that spares each of them a copy of its own."""
    readers = [part for part in parts if part.x.shape[4] and not part.is_depthwise]
    if not readers:
        return parts
    first = readers[0]
    if planner.target.kind == "cpu":
        top, left = (max(part.window.before[n] for part in readers) for n in (0, 1))
        rows, columns = (max(part.reach[n] - part.window.before[n] for part in readers) for n in (0, 1))
        x, (top, left) = _for_cpu(planner, first, (top, left), (top + rows, left + columns))
    else:
        x, top, left = _stageable(planner, first.x, first.dtype), 0, 0
    return [_moved(part, x, (top, left)) if part.x.shape[4] and not part.is_depthwise else part for part in parts]


def _as_matrices(work: Convolution) -> list[Array] | None:
    """The feature maps, the result and the extras with a row for each pixel, where the convolution is just a matmul."""
    if work.size != (1, 1) or work.x.shape[:4] != work.c.shape[:4] or work.x.shape[0] > 1:
        return None
    if work.window.stride != (1, 1) or work.window.before != (0, 0):
        return None
    arrays = [work.x, work.c, *_over_all_pixels_or_none(work)]
    rows = merged([each.broadcast_to((*work.c.shape[:4], each.shape[4])) for each in arrays], (1, 2, 3))
    if len(rows[0].shape) > 1:
        return None
    return [
        each._replace(shape=(prod(each.shape[1:4]), each.shape[4]), strides=(sum(row.strides), each.strides[4]))
        for each, row in zip(arrays, rows, strict=True)
    ]


def _over_all_pixels_or_none(work: Convolution) -> list[Array]:
    return [
        extra.broadcast_to((extra.shape[0], *work.c.shape[1:4], extra.shape[4]))
        if prod(extra.shape[1:4]) > 1
        else extra
        for extra in work.extras
    ]


def _staged_or_direct(planner: Planner, work: Convolution) -> None:
    def direct(tile: RegisterTile, weights: Array) -> None:
        result, bindings = bind_result(work.result, work.c, list(work.extras))
        is_tight = planner.target._has_few_registers
        kernel = recorded(conv_direct.convolution, work.x.dtype, work.dtype, work.window.stride, result, tile, is_tight)
        planner.run(kernel, x=work.x, weights=weights, **bindings, **work.window.placement)

    weights, pixels = None if work.is_long else work.w.T, prod(work.c.shape[1:4])
    image_weights.plan_either(planner, weights, work.dtype, pixels, direct, lambda planner: _on_gpu(planner, work))


def _on_gpu(planner: Planner, work: Convolution) -> None:
    target, window = planner.target, work.window
    # A box that suits 56 pixels may not suit 64.
    sizes = tuple(capacity(n, FINE if axis in (2, 3) else COARSE) for axis, n in enumerate(work.c.shape))
    default = conv_blockings.for_gpu(target, work.dtype, sizes, work.w.shape, window.stride)
    blocking, box = choice = planner.choose(
        default, lambda: conv_blockings.others_for_gpu(target, work.dtype, sizes, window.stride)
    )
    # Tensor cores take the weights as they lie. Multiply-adds are faster with the output channels side by side.
    transposed = matmul_gpu.uses_tensor_cores(target, work.dtype)
    x, weights = (_stageable(planner, each, work.dtype) for each in (work.x, work.w if transposed else work.w.T))
    result, bindings = bind_result(work.result, work.c, _over_all_pixels_or_none(work))
    # An extra that follows the pixels needs the whole box, also where the result has one column.
    extras = (x._replace(spans=(x.spans[0], *[any(x.spans[1:4])] * 3, x.spans[4])) for x in result.extras)
    result = replace(result, extras=tuple(extras))
    is_long = matmul_gpu.is_long_sum(target, work.dtype, work.terms) or work.is_mostly_padding
    settings = work.dtype, work.accumulator_type, work.size, window.stride, box, transposed, result, blocking, is_long
    scalars = window.placement
    if blocking.persistent:
        scalars["groups"] = matmul_schedules.even_share(choice.count(work.c.shape), target.compute_units)
    planner.run(recorded(conv_gpu.convolution, target, *settings), x=x, weights=weights, **bindings, **scalars)


def _stageable(planner: Planner, array: Array, dtype: DType) -> Array:
    """Rows too short to be padded to a vector are staged as they are, by plain loads."""
    worth_aligning = not array.has_aligned_rows and _MOST_GROWTH * array.shape[-1] * dtype.itemsize >= ALIGNMENT_BYTES
    return planner.copy(array, dtype) if array.dtype is not dtype or worth_aligning else array


def _on_cpu(planner: Planner, work: Convolution) -> None:
    work = _moved(work, *_for_cpu(planner, work, work.window.before, work.reach))
    others = matmul_schedules.cpu_blockings(planner.target, work.accumulator_type, prod(work.c.shape[1:4]))
    default = conv_blockings.for_cpu(planner.target, work.accumulator_type, capacity(work.w.shape[3]))
    blocking = planner.choose(default, lambda: [replace(each, unroll=default.unroll) for each in others])
    groups, height, width, outputs, channels = work.w.shape
    if work.is_long or groups * work.terms * blocking.columns > _LARGE_PANELS:
        blocking = blocking.narrowed(outputs)
    if together := work.has_narrow_groups:
        blocking = replace(blocking, tiles_down=min(blocking.tiles_down, _TILES_OF_ALL_GROUPS))
    shape = (groups, -(-outputs // blocking.columns), height, width, channels, blocking.columns)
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
    pack = recorded(matmul_cpu.pack_panels, source.dtype, packed.dtype, len(source.shape) - 2, shape[-1], transposed)
    planner.run(pack, source=source if transposed else source.T, panels=packed)
    result, bindings = bind_result(work.result, work.c, list(work.extras))
    x, scalars = work.x, work.window.placement | work.window.strides
    if work.stays_inside:
        x, scalars = _taps_of_each_pixel(work), {}
        panels = Array.fresh(panels.name, panels.dtype, (*shape[:2], *x.shape[4:], shape[-1]))
    step = next(n for n in range(blocking.unroll, 0, -1) if surely_multiple(x.shape[-1], n))
    settings = replace(blocking, unroll=step), not scalars, outputs % blocking.columns == 0, work.is_long, together
    kernel = recorded(conv_cpu.convolution, work.accumulator_type, result, *settings)
    planner.run(kernel, x=x, panels=panels, **bindings, **scalars)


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


def _for_cpu(planner: Planner, work: Convolution, before: Pair, pixels: Pair) -> tuple[Array, Pair]:
    """The feature maps in the accumulator's type, with their padding if that is cheap; and where they now start."""
    x = work.x
    inside = all(before[n] <= 0 and pixels[n] - before[n] <= x.shape[2 + n] for n in (0, 1))
    if not inside and x.shape[4] and work.can_afford(pixels, x.shape[4]):
        if not work.has_narrow_groups:
            return _padded(planner, x, work.accumulator_type, before, pixels, x.shape[4]), before
        groups, *_, channels = x.shape
        x = x._replace(shape=(1, *x.shape[1:4], groups * channels))
        x = _padded(planner, x, work.accumulator_type, before, pixels, groups * channels)
        return x._replace(shape=(groups, *x.shape[1:4], channels), strides=(channels, *x.strides[1:])), before
    return (
        x if x.dtype is work.accumulator_type and x.has_contiguous_rows else planner.copy(x, work.accumulator_type)
    ), (0, 0)


def _moved(work: Convolution, x: Array, start: Pair) -> Convolution:
    """On a copy that has the feature maps' first pixel at `start`."""
    top, left = work.window.before
    return work._replace(x=x, window=work.window._replace(before=(top - start[0], left - start[1])))


def _with_wide_pixels(planner: Planner, work: Convolution) -> Convolution:
    """With few channels, the pixels under a row of the window become one, in a view whose pixels overlap."""
    window, width, channels = work.window, work.size[1], work.x.shape[4]
    if not 0 < channels < _LEAST_PIXEL_CHANNELS or width == 1 or window.dilation[1] != 1:
        return work
    dtype, run = work.dtype, ALIGNMENT_BYTES // work.dtype.itemsize
    channels += -channels % (run // gcd(run, window.stride[1]))  # Each window must start on a whole vector.
    if not work.can_afford(work.reach, channels):
        return work
    x = _padded(planner, work.x, dtype, window.before, work.reach, channels)
    x = x._replace(
        shape=(*x.shape[:3], work.c.shape[3], width * channels),
        strides=(*x.strides[:3], window.stride[1] * channels, 1),
    )
    w = _padded(planner, work.w.take([0, 3, 1, 2, 4]), dtype, (0, 0), work.size, channels).take([0, 2, None, 1, 4])
    w = w._replace(shape=(*w.shape[:4], width * channels))
    return work._replace(x=x, w=w, window=Window((window.stride[0], 1), (window.dilation[0], 1)))


def _padded(planner: Planner, x: Array, dtype: DType, before: Pair, pixels: Pair, channels: int) -> Array:
    """That many rows, columns and channels, with no gap between a row's pixels, and with `x` starting at `before`."""
    run, on_gpu = ALIGNMENT_BYTES // dtype.itemsize, planner.target.kind == "gpu"
    together = run // gcd(run, channels) if channels < _LEAST_PIXEL_CHANNELS else 1
    runs = -(-pixels[1] // together)
    padded = planner.temporary(f"{x.name}_padded", dtype, (*x.shape[:2], pixels[0], runs, together * channels))
    kernel = recorded(pad_feature_maps, x.dtype, dtype, together, channels if together > 1 else run if on_gpu else 64)
    planner.run(kernel, source=x, padded=padded, top=before[0], left=before[1])
    return padded._replace(shape=(*x.shape[:2], *pixels, channels), strides=(*padded.strides[:3], channels, 1))


def _across_groups(planner: Planner, work: Convolution) -> None:
    x, c, *extras = (each.take([4, 1, 2, 3, 0]) for each in (work.x, work.c, *work.extras))
    target, window, weights = planner.target, work.window, work.w.take([3, 4, 1, 2, 0])
    if x.dtype is not work.dtype:
        x = planner.copy(x, work.dtype)
    rows, columns = (
        size if size <= most and gap == 1 else 1
        for size, most, gap in zip(work.size, _MOST_PATCH[target.kind], window.dilation, strict=True)
    )
    patch = (rows if rows * columns <= 9 else 1), columns
    if target._has_few_registers:  # A compiler would load the whole patch at once.
        patch = 1, 1
    plain = conv_blockings.for_depthwise(target, work.dtype, work.size, window.stride)
    can_stage = patch == work.size and weights.shape[:2] == (1, 1) and x.has_aligned_rows
    staged = conv_blockings.for_staged_depthwise(target, work.dtype, x.shape[4], window.stride) if can_stage else None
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
