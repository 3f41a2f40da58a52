"""Convolution whose groups are too narrow for a matrix product. Vectors run across the groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import mul
from typing import Any

import ckw_py as ckw
from ckw_py.library.convolution.kernels.windows import Pair, Placement
from ckw_py.library.matmul.kernels.epilogue import Output, Result
from ckw_py.library.reduction.kernels.summation import Summation


@dataclass(frozen=True)
class Blocking:
    # Of the result, for each work-item.
    rows: int
    columns: int
    groups: int
    # Rows of the feature map that are loaded before they are needed.
    ahead: int = 0
    group_size: int = 1


@dataclass(frozen=True)
class StagedBlocking:
    each: Blocking
    # A work-group's work-items, along the rows, the columns and the groups.
    team: tuple[int, int, int]
    # Blocks that are staged at once, and work-groups on each compute unit.
    depth: int
    groups_per_unit: int


class _Accumulators:
    """A work-item's block of the result. Each pixel under it is loaded once, for all the outputs that it reaches."""

    def __init__(self, w: ckw.KernelWriter, c: Output, dtype: ckw.DType, rows: int, patch: Pair, stride: Pair) -> None:
        self._c, self._patch, self._stride, self._columns = c, patch, stride, c.sampler.layout.shape[0]
        self.rows = [w.var(0, like=c.sampler, dtype=dtype) for _ in range(rows)]
        # The rows and columns of the feature map that a patch of taps reads, counted from the first.
        self.lines, self.places = (
            sorted({at * step + tap for at in range(count) for tap in range(taps)})
            for count, step, taps in zip((rows, self._columns), stride, patch, strict=True)
        )

    def add(self, line: int, pixels: dict[int, ckw.Tile], factors: dict[Pair, ckw.Tile]) -> Iterator[int]:
        """Adds the line to each row in turn, and yields those for which it is the patch's last."""
        for row, sums in enumerate(self.rows):
            if 0 <= (down := line - row * self._stride[0]) < self._patch[0]:
                for column, across in product(range(self._columns), range(self._patch[1])):
                    pixel = pixels[column * self._stride[1] + across]
                    sums[column] = ckw.multiply_add(pixel, factors[down, across], sums[column])
            if down == self._patch[0] - 1:
                yield row

    def store(self, origin: Sequence[Any], row: int) -> None:
        output, picture, i, j, group = origin
        self._c.store((output, picture, i + row, j, group), self.rows[row][...])


def convolution(
    dtype: ckw.DType,
    accumulator_type: ckw.DType,
    channels: int,
    patch: Pair,
    whole: bool,
    stride: Pair,
    result: Result,
    blocking: Blocking,
    even: bool,
    is_long: bool,
    loops: bool,
) -> ckw.Kernel:
    """The result's axes are channel in the group, image, row, column and group; `x` has `channels` in each group.

    The window is walked in patches of adjacent taps, which divide it or are the `whole` of it.
    `even` says that the groups make whole vectors. A sum that `is_long` skips taps in the padding.
    A work-item that `loops` takes its pixels through all the groups, and so works out their places only once.
    """
    w = ckw.KernelWriter("depthwise_convolution")
    rows, columns, width = blocking.rows, blocking.columns, blocking.groups
    last_axis = ckw.Edge.UNCHECKED if even else ckw.Edge.fill(0)
    if even:
        w.require(w.dim("N") % width == 0)
    w.require((w.dim("H") > 0) & (w.dim("W") > 0))
    rules: dict[str, Any] = {"x": last_axis, "edges": ckw.Edge.UNCHECKED}
    x = w.input("x", dtype, (channels, "B1", "H", "W", "N")).sampler(width, **rules)
    taps = w.input("weights", dtype, ("B0", channels, *(patch if whole else ("KH", "KW")), "N"))
    weights = taps.sampler(width, **rules)
    c = Output(w, result, (columns, width))
    placement = Placement(w)

    output, picture, i, j, own_group = _origin(w, blocking, loops)
    one_step = whole and channels == 1
    down, across = (
        placement.taps_inside(n, [at, at + count - 1], stride[n], taps.shape[2 + n], x.tensor.shape[2 + n])
        if is_long and patch[n] == 1
        else (0, taps.shape[2 + n])
        for n, (at, count) in enumerate([(i, rows), (j, columns)])
    )

    def add_patch(sums: _Accumulators, group: Any, channel: Any, first_row: Any, first_column: Any) -> None:
        top, left = placement.tap((i, j), stride, (first_row, first_column))
        xs = {place: _clamped(left + place, w.dim("W")) for place in sums.places}
        factors = _factors(weights, accumulator_type, patch, (output, channel, first_row, first_column, group))

        def load(line: int) -> dict[int, tuple[ckw.Tile, ckw.Tile]]:
            """Loads are clamped and masked later. With no branch between them, a GPU has them all in flight at once."""
            y, inside = _clamped(top + line, w.dim("H"))
            return {
                place: (x.load((channel, picture, y, at, group)), inside & also) for place, (at, also) in xs.items()
            }

        loaded = [load(line) for line in sums.lines[: blocking.ahead]]
        for number, line in enumerate(sums.lines):
            loaded += map(load, sums.lines[number + blocking.ahead :][:1])
            pixels = {
                place: ckw.where(inside, each.astype(accumulator_type), 0)
                for place, (each, inside) in loaded[number].items()
            }
            for row in sums.add(line, pixels, factors):
                if one_step:  # A row is stored as soon as it is summed, which frees its registers.
                    sums.store((output, picture, i, j, group), row)

    for group in w.range(0, w.dim("N"), width, unroll=1) if loops else [own_group]:
        sums = _Accumulators(w, c, accumulator_type, rows, patch, stride)
        if one_step:
            add_patch(sums, group, 0, 0, 0)
            continue
        summation = Summation(w, sums.rows, is_long, patch[0] * patch[1])
        for channel in w.range(channels):
            for first_row in w.range(down[0], down[1], patch[0]):
                for first_column in summation.range(*across, patch[1]):
                    add_patch(sums, group, channel, first_row, first_column)
        summation.finish()
        for row in range(rows):
            sums.store((output, picture, i, j, group), row)
    return w.finish()


def staged(
    target: ckw.Target,
    dtype: ckw.DType,
    accumulator_type: ckw.DType,
    size: Pair,
    stride: Pair,
    result: Result,
    blocking: StagedBlocking,
) -> ckw.Kernel:
    """For groups of one channel and one output, with no dilation. Persistent work-groups stage the pixels.

    Where TMA does that, work-items neither wait for memory nor work out addresses and edges.
    """
    w, each, team = ckw.KernelWriter("depthwise_convolution", target), blocking.each, blocking.team
    rows, columns, groups = team[0] * each.rows, team[1] * each.columns, team[2] * each.groups
    height, width = (rows - 1) * stride[0] + size[0], (columns - 1) * stride[1] + size[1]
    x = w.input("x", dtype, (1, "B1", "H", "W", "N")).sampler((height * width, groups), box=(height, width))
    weights = w.input("weights", dtype, (1, 1, *size, "N")).sampler(each.groups, edges=ckw.Edge.UNCHECKED)
    c, placement = Output(w, result, (each.columns, each.groups), even=True), Placement(w)
    w.require((w.dim("N") > 0) & (w.dim("N") % groups == 0) & (w.dim("B0") == 1))
    lanes = ckw.Layout.lanes(team[0] * team[1], team[2])
    blocks = c.sampler.tensor.sampler((rows * columns, groups), box=(rows, columns), layout=lanes)

    # Work-groups come in multiples of the blocks across N, so each keeps to the same channels and weights.
    count = ckw.maximum(w.dim("N") // groups, 1)
    tiles = w.tiles(blocks, groups=ckw.maximum(target.compute_units * blocking.groups_per_unit // count, 1) * count)
    pixel, vector = divmod(w.local_id(), team[2])
    down, across, offset = pixel // team[1] * each.rows, pixel % team[1] * each.columns, vector * each.groups
    corner, group = down * stride[0] * width + across * stride[1], w.group_id() % count * groups + offset
    factors = _factors(weights, accumulator_type, size, (0, 0, 0, 0, group))
    for _, picture, i, j, first in tiles:
        block = x.stage((0, picture, *placement.tap((i, j), stride, (0, 0)), first), depth=blocking.depth)
        sums = _Accumulators(w, c, accumulator_type, each.rows, size, stride)
        for line in sums.lines:
            pixels = {
                place: block.load_part((corner + (line * width + place), offset), (1, each.groups))[0].astype(
                    accumulator_type
                )
                for place in sums.places
            }
            for row in list(sums.add(line, pixels, factors)):
                sums.store((0, picture, i + down, j + across, group), row)
    return w.finish()


def _factors(weights: ckw.TensorSampler, dtype: ckw.DType, patch: Pair, origin: Sequence[Any]) -> dict[Pair, ckw.Tile]:
    *outer, top, left, group = origin
    taps = product(range(patch[0]), range(patch[1]))
    return {tap: weights.load((*outer, top + tap[0], left + tap[1], group)).astype(dtype) for tap in taps}


def _origin(w: ckw.KernelWriter, blocking: Blocking, loops: bool) -> list[ckw.Tile]:
    """As `w.grid` would give it, but work-items that pad the launch leave at once, so that no load needs a guard."""
    steps = {"N": blocking.groups, "M": blocking.columns, "B2": blocking.rows, "B1": 1, "B0": 1}
    counts: list[Any] = [
        1 if loops and name == "N" else (w.dim(name) + (step - 1)) // step for name, step in steps.items()
    ]
    total, size = reduce(mul, counts), blocking.group_size
    w.launch((total + (size - 1)) // size * size, group=size)
    rest, origin = w.global_id(), []
    with w.when(rest >= total):
        w.return_()
    for count, step in zip(counts, steps.values(), strict=True):
        rest, place = divmod(rest, count if isinstance(count, int) else ckw.maximum(count, 1))
        origin.append(place * step)
    return origin[::-1]


def _clamped(position: ckw.Tile, extent: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
    """The nearest position inside, and whether that is the same."""
    nearest = ckw.maximum(ckw.minimum(position, extent - 1), 0)
    return nearest, nearest == position
