"""One convolution while it is planned, and the forms of its operands that any device may need."""

from math import gcd, prod
from typing import NamedTuple

from ckw_py.dtypes import DType
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.library.arrays import Array, merged
from ckw_py.library.convolution.kernels.windows import Pair, pad_feature_maps, pad_rows
from ckw_py.library.convolution.window import Window
from ckw_py.library.matmul.binding import accumulator_for
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.sizes import capacity

# A group with fewer input channels is not worth a matrix product.
_LEAST_GROUP_CHANNELS = 4
_NARROW_GROUP = 32
# With fewer channels, a row of the window is summed as if it were one wide pixel.
LEAST_PIXEL_CHANNELS = 16
# A padded copy of the feature maps may have this many times the elements of the feature maps and the result.
MOST_GROWTH = 3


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
        return not self.is_mostly_padding and elements <= MOST_GROWTH * (prod(self.x.shape) + prod(self.c.shape))


def in_rows(work: Convolution, first: list[Array]) -> list[Array] | None:
    """Those arrays and then the extras, with a row for each of the result's pixels, if their strides allow."""
    arrays = [*first, *over_all_pixels_or_none(work)]
    rows = merged([each.broadcast_to((*work.c.shape[:4], each.shape[4])) for each in arrays], (1, 2, 3))
    if len(rows[0].shape) > 1:
        return None
    return [
        each._replace(shape=(prod(each.shape[1:4]), each.shape[4]), strides=(sum(row.strides), each.strides[4]))
        for each, row in zip(arrays, rows, strict=True)
    ]


def over_all_pixels_or_none(work: Convolution) -> list[Array]:
    return [
        extra.broadcast_to((extra.shape[0], *work.c.shape[1:4], extra.shape[4]))
        if prod(extra.shape[1:4]) > 1
        else extra
        for extra in work.extras
    ]


def in_groups(array: Array, axis: int, groups: int) -> Array:
    """With a first axis that counts groups along `axis`. Where that is broadcast, so is the new one."""
    count = 1 if array.shape[axis] == 1 else groups
    one = array.part(axis, 0, array.shape[axis] // count)
    return one._replace(shape=(count, *one.shape), strides=(one.shape[axis] * one.strides[axis], *one.strides))


def side_by_side(array: Array) -> Array:
    """With all the groups' channels on the last axis, as one group."""
    groups, *pixels, channels = array.shape
    stride = array.strides[4] if channels > 1 else array.strides[0]
    return array._replace(shape=(1, *pixels, groups * channels), strides=(0, *array.strides[1:4], stride))


def with_dense_pixels(planner: Planner, work: Convolution) -> Convolution:
    """A CPU's vectors run across narrow groups. From a view of NCHW, each would be gathered for every tap."""
    groups, *_, channels = (x := work.x).shape
    is_narrow = groups > 1 and channels <= _NARROW_GROUP and 0 not in x.shape
    if planner.target.kind != "cpu" or not is_narrow or side_by_side(x).has_contiguous_rows:
        return work
    pixels = x.take([1, 2, 3, 0, 4])
    planner.map(dense := planner.temporary(f"{x.name}_dense", x.dtype, pixels.shape), pixels)
    return work._replace(x=dense.take([3, 0, 1, 2, 4]))


def moved(work: Convolution, x: Array, start: Pair) -> Convolution:
    """On a copy that has the feature maps' first pixel at `start`."""
    top, left = work.window.before
    return work._replace(x=x, window=work.window._replace(before=(top - start[0], left - start[1])))


def padded_copy(planner: Planner, x: Array, dtype: DType, before: Pair, pixels: Pair, channels: int) -> Array:
    """That many rows, columns and channels, with no gap between a row's pixels, and with `x` starting at `before`."""
    if planner.target.kind == "cpu" and x.shape[4] == channels and x.strides[3:] == (channels, 1):
        padded = planner.temporary(f"{x.name}_padded", dtype, (*x.shape[:2], pixels[0], pixels[1] * channels))
        rows = x._replace(shape=(*x.shape[:3], x.shape[3] * channels), strides=(*x.strides[:3], 1))
        scalars = {"top": before[0], "left": before[1] * channels}
        planner.run(recorded(pad_rows, x.dtype, dtype), source=rows, padded=padded, **scalars)
        return padded._replace(shape=(*x.shape[:2], *pixels, channels), strides=(*padded.strides[:3], channels, 1))
    run, on_gpu = ALIGNMENT_BYTES // dtype.itemsize, planner.target.kind == "gpu"
    together = run // gcd(run, channels) if channels < LEAST_PIXEL_CHANNELS else 1
    runs = -(-pixels[1] // together)
    padded = planner.temporary(f"{x.name}_padded", dtype, (*x.shape[:2], pixels[0], runs, together * channels))
    loops = not on_gpu and capacity(prod((*x.shape[:2], pixels[0]))) >= 2 * planner.target.compute_units
    width = channels if together > 1 else run if on_gpu else 64
    kernel = recorded(pad_feature_maps, x.dtype, dtype, together, width, loops)
    planner.run(kernel, source=x, padded=padded, top=before[0], left=before[1])
    return padded._replace(shape=(*x.shape[:2], *pixels, channels), strides=(*padded.strides[:3], channels, 1))
