"""A transposed convolution whose phases would each leave most of a GPU idle, or most of a CPU's vector empty."""

from math import prod

from ckw_py.library.arrays import Array
from ckw_py.library.convolution import schedules
from ckw_py.library.convolution.window import Window
from ckw_py.library.convolution.work import Convolution
from ckw_py.library.matmul.binding import bind_result
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.matmul.kernels.matmul_gpu import sum_parts
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import capacity, surely_multiple
from ckw_py.targets.target import Target

# Of the result, for each compute unit. More would fill the card anyway, and the second pass would leave its cache.
_MOST_ELEMENTS = 2**15
# On a CPU, interleaving an element costs as much as this many terms of a phase.
_TERMS = 64


def can_join(target: Target, work: Convolution) -> bool:
    """Every phase must have as many taps and pixels, and strides alone must be able to interleave them."""
    window, axes = work.window, zip(work.window.stride, work.window.before, work.size, work.c.shape[2:4], strict=True)
    is_even = all(k % s == 0 and surely_multiple(n, s) and (s == 2 or before % s == 0) for s, before, k, n in axes)
    # So few outputs would also leave each phase's blocks part empty.
    most = _MOST_ELEMENTS * (2 if work.c.shape[4] < 64 else 1)
    is_small = capacity(prod(work.c.shape)) <= most * target.compute_units
    is_plain = work.x.shape[0] == 1 and window.dilation == (1, 1) and prod(window.stride) > 1
    outputs, terms = work.c.shape[4], work.terms // prod(window.stride)
    has_few_outputs = 2 * outputs * work.accumulator_type.itemsize <= target.vector_bytes and terms >= _TERMS * outputs
    is_empty = 0 in work.c.shape or 0 in work.x.shape
    return (is_small if target.kind == "gpu" else has_few_outputs) and is_even and is_plain and not is_empty


def convolve_as_one(planner: Planner, work: Convolution) -> None:
    """The phases are more output channels of one convolution, and a second launch interleaves them."""
    stride, before, (_, images, *pixels, outputs) = work.window.stride, work.window.before, work.c.shape
    taps, channels = [work.size[n] // stride[n] for n in (0, 1)], work.w.shape[4]
    filters = _in_phases(work.w, 1, stride).take([2, 4, 5, 1, 3, 6])
    for axis, count in enumerate(taps, 3):
        filters = filters.part(axis, count - 1, -1, -1)
    planner.map(w := planner.temporary("filters", work.dtype, filters.shape, pad_rows=True), filters)
    w = w._replace(shape=(prod(stride) * outputs, *taps, channels), strides=w.strides[2:]).take([None, 1, 2, 0, 3])

    counts = [pixels[n] // stride[n] for n in (0, 1)]
    shape = 1, images, *(counts[n] + (before[n] % stride[n] > 0) for n in (0, 1)), w.shape[3]
    sums = planner.temporary("phases", work.accumulator_type, shape, pad_rows=True)
    top, left = (taps[n] - 1 - before[n] // stride[n] for n in (0, 1))
    w, window = w._replace(is_constant=work.w.is_constant), Window(before=(top, left))
    schedules.convolve(planner, work._replace(w=w, c=sums, extras=(), window=window, result=Result(sums.dtype)))

    # With an odd padding, a pixel's second phase is followed by the next pixel's first.
    pitches, odd = (stride[1] * outputs, outputs), [before[n] % stride[n] for n in (0, 1)]
    steps = [sums.strides[2 + n] - pitches[n] if odd[n] else pitches[n] for n in (0, 1)]
    parts = sums._replace(
        shape=(1, images, counts[0], *stride, counts[1], outputs),
        strides=(*sums.strides[:3], *steps, *sums.strides[3:]),
        offset=odd[0] * pitches[0] + odd[1] * pitches[1],
    )
    c, *extras = (_in_phases(each, 2, stride).take([1, 2, 3, 5, 4, 6]) for each in (work.c, *work.extras))
    result, bindings = bind_result(work.result, c, extras)
    planner.run(recorded(sum_parts, sums.dtype, result), parts=parts, **bindings)


def _in_phases(array: Array, first: int, stride: tuple[int, int]) -> Array:
    """With each of two axes, from `first` on, as whole strides and the place within one. An extent of 1 stays so."""
    shape, strides = list(array.shape), list(array.strides)
    for axis, step in (first + 1, stride[1]), (first, stride[0]):
        shape[axis : axis + 1] = (1, 1) if shape[axis] == 1 else (shape[axis] // step, step)
        strides[axis : axis + 1] = strides[axis] * step, strides[axis]
    return array._replace(shape=tuple(shape), strides=tuple(strides))
