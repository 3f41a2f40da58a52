"""Kernels that move each element to some other place: pad, gather and scatter."""

from collections.abc import Callable, Sequence
from typing import Any

import ckw_py as ckw


def _reflected(place: Any, extent: Any) -> Any:
    period = ckw.maximum(2 * extent - 2, 1)
    return ckw.minimum(place % period, -place % period)


# For a place along an axis of some extent: where its element comes from. Outside the axis stands for the constant.
PAD_MODES: dict[str, Callable[[Any, Any], Any]] = {
    "constant": lambda place, extent: place,
    "edge": lambda place, extent: ckw.clip(place, 0, extent - 1),
    "reflect": _reflected,
    "wrap": lambda place, extent: place % extent,
}


def pad(dtype: ckw.DType, mode: str, padded: Sequence[bool], width: int) -> ckw.Kernel:
    """Each `padded` axis has a scalar, before0 and so on, that says where `x` starts in `out`."""
    w = ckw.KernelWriter("pad")
    x = w.input("x", dtype, [f"{'X' if each else 'D'}{axis}" for axis, each in enumerate(padded)])
    out = w.output("out", dtype, [f"D{axis}" for axis in range(len(padded))])
    shifts = [w.scalar(f"before{axis}", ckw.i64) if each else 0 for axis, each in enumerate(padded)]
    value = w.scalar("value", dtype)
    *outer, first = w.grid(out.sampler(width))

    def source(axis: int, place: Any) -> Any:
        return PAD_MODES[mode](place - shifts[axis], x.shape[axis]) if padded[axis] else place

    row = [source(axis, place) for axis, place in enumerate(outer)]

    def move(count: int, column: Any, fetched: Any) -> None:
        elements, origin = x.sampler(count), (*row, fetched)
        tile = elements.load(origin)
        if mode == "constant":
            tile = ckw.where(elements.valid(origin), tile, value)
        out.sampler(count).store((*outer, column), tile)

    start = first - shifts[-1]
    if mode == "constant" or not padded[-1]:
        move(width, first, start)
        return w.finish()
    with w.when((start >= 0) & (start + width <= x.shape[-1])):
        move(width, first, start)
    with w.otherwise():
        for column in w.range(first, ckw.minimum(first + width, out.shape[-1]), unroll=1):
            move(1, column, source(-1, column))
    return w.finish()


def _from_front(index: ckw.Tile, extent: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
    """The place that an index means, and whether there is one."""
    index = index.astype(ckw.i64, saturate=True)
    return ckw.where(index < 0, index + extent, index), (index >= -extent) & (index < extent)


def gather(dtype: ckw.DType, index_type: ckw.DType, ranks: tuple[int, int, int], width: int) -> ckw.Kernel:
    """out[a, i, b] = x[a, indices[i], b], or `fill` for an index out of range. a, i and b have `ranks` axes."""
    w = ckw.KernelWriter("gather")
    before, chosen, after = ([f"{name}{n}" for n in range(rank)] for name, rank in zip("AIB", ranks, strict=True))
    x = w.input("x", dtype, [*before, "V", *after]).sampler(width)
    indices = w.input("indices", index_type, chosen).sampler()
    out = w.output("out", dtype, [*before, *chosen, *after]).sampler(width)
    fill = w.scalar("fill", dtype)
    origin = list(w.grid(out))
    start, end = len(before), len(before) + len(chosen)
    place, exists = _from_front(indices.load(origin[start:end]), w.dim("V"))
    with w.when(exists):
        out.store(origin, x.load([*origin[:start], place, *origin[end:]]))
    with w.otherwise():
        out.store(origin, fill)
    return w.finish()


def scatter(dtype: ckw.DType, width: int) -> ckw.Kernel:
    """out[indices[i]] = updates[i], for rows. An index out of range writes nothing; of equal ones, any may win."""
    w = ckw.KernelWriter("scatter")
    indices = w.input("indices", ckw.i64, "I").sampler()
    updates = w.input("updates", dtype, ("I", "N")).sampler(width)
    out = w.inout("out", dtype, ("V", "N")).sampler(width)
    i, j = w.grid(updates)
    out.store((indices.load(i), j), updates.load((i, j)))
    return w.finish()


def find_out_of_range(index_type: ckw.DType, rank: int) -> ckw.Kernel:
    """`found` is 1 if some index is out of range for an axis of that `extent`, and otherwise 0."""
    w = ckw.KernelWriter("find_out_of_range")
    indices = w.input("indices", index_type, [f"I{axis}" for axis in range(rank)]).sampler()
    found, extent = w.output("found", ckw.i32, (), init=0).sampler(), w.scalar("extent", ckw.i64)
    _, exists = _from_front(indices.load(w.grid(indices)), extent)
    found.atomic("max", (), 1, mask=~exists)
    return w.finish()


def write_number(dtype: ckw.DType) -> ckw.Kernel:
    """Puts a number that is passed at launch into memory."""
    w = ckw.KernelWriter("write_number")
    out = w.output("out", dtype, ()).sampler()
    out.store(w.grid(out), w.scalar("value", dtype))
    return w.finish()
