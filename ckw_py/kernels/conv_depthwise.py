"""Convolution whose groups are too narrow for a matrix product. Vectors run across the groups."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import mul
from typing import Any

import ckw_py as ckw
from ckw_py.kernels.product import Output, Result
from ckw_py.kernels.windows import Pair, Placement


@dataclass(frozen=True)
class Blocking:
    # Of the result, for each work-item.
    rows: int
    columns: int
    groups: int
    # Rows of the picture that are loaded before they are needed.
    ahead: int = 0
    group_size: int = 1


def convolution(
    dtype: ckw.DType,
    sums_type: ckw.DType,
    channels: int,
    patch: Pair,
    whole: bool,
    stride: Pair,
    result: Result,
    blocking: Blocking,
    even: bool,
) -> ckw.Kernel:
    """The result's axes are channel in the group, picture, row, column and group; `x` has `channels` in each group.

    The window is walked in patches of adjacent taps, which divide it or are the `whole` of it. Within a patch each
    pixel is loaded once, for all the outputs that it reaches. `even` says that the groups make whole vectors.
    """
    w = ckw.KernelWriter("depthwise_convolution")
    rows, columns, lanes = blocking.rows, blocking.columns, blocking.groups
    last_axis = ckw.Edge.UNCHECKED if even else ckw.Edge.fill(0)
    if even:
        w.require(w.dim("N") % lanes == 0)
    w.require((w.dim("H") > 0) & (w.dim("W") > 0))
    rules: dict[str, Any] = {"x": last_axis, "edges": ckw.Edge.UNCHECKED}
    x = w.input("x", dtype, (channels, "B1", "H", "W", "N")).sampler(lanes, **rules)
    taps = w.input("weights", dtype, ("B0", channels, *(patch if whole else ("KH", "KW")), "N"))
    weights = taps.sampler(lanes, **rules)
    c = Output(w, result, (columns, lanes))
    placement = Placement(w)

    output, picture, i, j, group = _origin(w, blocking)
    sums = [w.var(0, like=c.sampler, dtype=sums_type) for _ in range(rows)]
    lines = sorted({row * stride[0] + down for row in range(rows) for down in range(patch[0])})
    places = sorted({column * stride[1] + across for column in range(columns) for across in range(patch[1])})
    one_step = whole and channels == 1

    def store(row: int) -> None:
        c.store((output, picture, i + row, j, group), sums[row][...])

    def add_patch(channel: Any, first_row: Any, first_column: Any) -> None:
        top, left = placement.tap((i, j), stride, (first_row, first_column))
        xs = {place: _clamped(left + place, w.dim("W")) for place in places}
        factors = {
            tap: weights.load((output, channel, first_row + tap[0], first_column + tap[1], group)).astype(sums_type)
            for tap in product(*map(range, patch))
        }

        def load(line: int) -> dict[int, tuple[ckw.Tile, ckw.Tile]]:
            """Loads are clamped and masked later. With no branch between them, a GPU has them all in flight at once."""
            y, inside = _clamped(top + line, w.dim("H"))
            return {
                place: (x.load((channel, picture, y, at, group)), inside & also) for place, (at, also) in xs.items()
            }

        loaded = [load(line) for line in lines[: blocking.ahead]]
        for number, line in enumerate(lines):
            loaded += map(load, lines[number + blocking.ahead :][:1])
            pixels = {
                place: ckw.where(inside, each.astype(sums_type), 0) for place, (each, inside) in loaded[number].items()
            }
            for row in range(rows):
                if 0 <= (down := line - row * stride[0]) < patch[0]:
                    for column, across in product(range(columns), range(patch[1])):
                        pixel = pixels[column * stride[1] + across]
                        sums[row][column] = ckw.multiply_add(pixel, factors[down, across], sums[row][column])
                if one_step and down == patch[0] - 1:
                    store(row)

    if one_step:  # A row is stored as soon as it is summed, which frees its registers.
        add_patch(0, 0, 0)
        return w.finish()
    for channel in w.range(channels):
        for first_row in w.range(0, taps.shape[2], patch[0]):
            for first_column in w.range(0, taps.shape[3], patch[1]):
                add_patch(channel, first_row, first_column)
    for row in range(rows):
        store(row)
    return w.finish()


def _origin(w: ckw.KernelWriter, blocking: Blocking) -> list[ckw.Tile]:
    """As `w.grid` would give it, but work-items that pad the launch leave at once, so that no load needs a guard."""
    steps = {"N": blocking.groups, "M": blocking.columns, "B2": blocking.rows, "B1": 1, "B0": 1}
    counts = [(w.dim(name) + (step - 1)) // step for name, step in steps.items()]
    total, size = reduce(mul, counts), blocking.group_size
    w.launch((total + (size - 1)) // size * size, group=size)
    rest, origin = w.global_id(), []
    with w.when(rest >= total):
        w.return_()
    for count, step in zip(counts, steps.values(), strict=True):
        rest, place = divmod(rest, ckw.maximum(count, 1))
        origin.append(place * step)
    return origin[::-1]


def _clamped(position: ckw.Tile, extent: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
    """The nearest position inside, and whether that is the same."""
    nearest = ckw.maximum(ckw.minimum(position, extent - 1), 0)
    return nearest, nearest == position
