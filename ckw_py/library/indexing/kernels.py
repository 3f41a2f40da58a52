"""Kernels that move each element to some other place: pad, gather and scatter."""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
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


def pad(dtype: ckw.DType, mode: str, padded: Sequence[bool]) -> ckw.Kernel:
    """Each `padded` axis has a scalar, before0 and so on, that says where `x` starts in `out`.

    There are at least two axes. The last may be padded only with a constant.
    """
    w = ckw.BlockWriter("pad")
    block = w.block_sizes("m", "n")
    x = w.input("x", dtype, [f"{'X' if each else 'D'}{axis}" for axis, each in enumerate(padded)]).sampler(block)
    out = w.output("out", dtype, [f"D{axis}" for axis in range(len(padded))]).sampler(block)
    shifts = [w.scalar(f"before{axis}", ckw.i64) if each else 0 for axis, each in enumerate(padded)]
    value = w.scalar("value", dtype)
    *outer, i, j = at = w.grid(out)

    def source(axis: int, place: Any) -> Any:
        return PAD_MODES[mode](place - shifts[axis], x.tensor.shape[axis]) if padded[axis] else place

    if mode == "constant":
        origin = [source(axis, place) for axis, place in enumerate(at)]
        out.store(at, ckw.where(x.valid(origin), x.load(origin), value))
    else:
        origin = [*(source(axis, place) for axis, place in enumerate(outer)), 0, j]
        rows = ckw.where(out.tensor.shape[-2] > (rows := i + w.indices(out)[0]), source(-2, rows), -1)
        out.store(at, x.load(origin, rows=rows))
    return w.finish()


def _from_front(index: ckw.Tile, extent: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
    """The place that an index means, and whether there is one."""
    index = index.astype(ckw.i64, saturate=True)
    return ckw.where(index < 0, index + extent, index), (index >= -extent) & (index < extent)


def gather(
    dtype: ckw.DType, index_type: ckw.DType, other_rank: int, index_rank: int, columns: int | None, loops: bool
) -> ckw.Kernel:
    """out[a, i, b] = x[a, indices[i], b], or `fill` for an index out of range. a and i have that many axes.

    A block has that many `columns`, unless they are None. With 1, `out` has no axis b, and `x` has one of extent 1.
    A block that `loops` takes all the indices along their last axis, while its lines of `x` are in the cache.
    """
    w = ckw.BlockWriter("gather")
    m, n = w.block_sizes("m"), columns or w.block_sizes("n")
    has_columns = columns != 1
    others, chosen = [f"A{axis}" for axis in range(other_rank)], [f"I{axis}" for axis in range(index_rank)]
    x = w.input("x", dtype, [*others, "V", "B" if has_columns else 1]).sampler((m, n))
    indices = w.input("indices", index_type, chosen).sampler(m)
    out = w.output("out", dtype, [*others, *chosen, *"B" * has_columns]).sampler((m, n) if has_columns else m)
    last, fill = other_rank + index_rank - 1, w.scalar("fill", dtype)
    origin = w.grid(out, axes=[axis for axis in range(last + 1 + has_columns) if axis != last or not loops])
    for i in w.range(0, w.dim(chosen[-1]), m) if loops else [origin[last]]:
        at = *origin[:last], i, *origin[last + 1 :]
        places, exist = _from_front(indices.load(at[other_rank : last + 1])[:, None], w.dim("V"))
        rows = x.load((*at[:other_rank], 0, at[-1] if has_columns else 0), rows=ckw.where(exist, places, -1))
        rows = ckw.where(exist, rows, fill)
        out.store(at, rows if has_columns else rows[:, 0])
    return w.finish()


def scatter(dtype: ckw.DType) -> ckw.Kernel:
    """out[indices[i]] = updates[i], for rows. An index out of range writes nothing; of equal ones, any may win."""
    w = ckw.BlockWriter("scatter")
    m, n = w.block_sizes("m", "n")
    indices = w.input("indices", ckw.i64, "I").sampler(m, edges=ckw.Edge.fill(-1))
    updates = w.input("updates", dtype, ("I", "N")).sampler((m, n))
    out = w.inout("out", dtype, ("V", "N")).sampler((m, n))
    i, j = w.grid(updates)
    rows = indices.load(i)
    out.store((0, j), updates.load((i, j)), rows=ckw.where((rows >= 0) & (rows < w.dim("V")), rows, -1))
    return w.finish()


# How a scatter combines what a place holds with an update. A mean counts what it held as one term.
REDUCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mean": operator.add,
    "mul": operator.mul,
    "max": ckw.maximum,
    "min": ckw.minimum,
}


def scatter_runs(dtype: ckw.DType, reduction: str, width: int) -> ckw.Kernel:
    """Combines row order[i] of `updates` into row rows[i] of `out`. `rows` is sorted.

    The work-item at the start of a run of equal rows takes all of it, so that no atomic is needed.
    """
    w = ckw.KernelWriter("scatter_runs")
    rows, order = (w.input(name, ckw.i64, "I").sampler(edges=ckw.Edge.fill(-1)) for name in ("rows", "order"))
    updates = w.input("updates", dtype, ("I", "N")).sampler((1, width))
    out = w.inout("out", dtype, ("V", "N")).sampler((1, width))
    wide = ckw.f32 if dtype in (ckw.f16, ckw.bf16) else dtype
    if reduction == "mean" and dtype.kind != "f":
        wide = ckw.u64 if dtype.kind == "u" else ckw.i64
    i, j = w.grid(updates)
    row = rows.load(i)
    with w.when((row >= 0) & (row < w.dim("V")) & (rows.load(i - 1) != row)):
        total, count = w.var(0, like=out, dtype=wide), w.var(0, dtype=ckw.i64)
        total[...] = out.load((row, j)).astype(wide)
        for _ in w.loop():
            total[...] = REDUCTIONS[reduction](total, updates.load((order.load(i + count), j)).astype(wide))
            count += 1
            with w.when(rows.load(i + count) != row):
                w.break_()
        if reduction == "mean":
            terms = (count + 1).astype(wide)
            total[...] = total / terms if dtype.kind == "f" else total // terms
        out.store((row, j), total.astype(dtype))
    return w.finish()


def find_out_of_range(index_type: ckw.DType, rank: int, is_one_block: bool = False) -> ckw.Kernel:
    """`found` is 1 if some index is out of range for an axis of that `extent`, and otherwise 0."""
    w = ckw.BlockWriter("find_out_of_range")
    indices = w.input("indices", index_type, dims := [f"I{axis}" for axis in range(rank)])
    block = indices.sampler(dims if is_one_block else w.block_sizes("m", "n")[2 - min(rank, 2) :])
    found = w.output("found", ckw.i32, (), init=None if is_one_block else 0).sampler()
    at = w.grid(block)
    are_out = block.valid(at) & ~_from_front(block.load(at), w.scalar("extent", ckw.i64))[1]
    if is_one_block:
        found.store((), are_out.astype(ckw.i32).max())  # Words go by shuffles, with no barrier.
    else:
        found.atomic("max", (), 1, mask=are_out.any())
    return w.finish()


def write_number(dtype: ckw.DType) -> ckw.Kernel:
    """Puts a number that is passed at launch into memory."""
    w = ckw.BlockWriter("write_number")
    out = w.output("out", dtype, ()).sampler()
    out.store(w.grid(out), w.scalar("value", dtype))
    return w.finish()


def append(dtype: ckw.DType, in_place: bool) -> ckw.Kernel:
    """For each b, the rows of `past` before starts[b], then those of `new`, and then zeros.

    In place, `out` is `past`, and stays as it is if any of the run's `faults` is set.
    """
    w = ckw.BlockWriter("append")
    block = w.block_sizes("m", "n")
    new, starts = w.input("new", dtype, ("B", "H", "S", "D")).sampler(block), w.input("starts", ckw.i64, "B").sampler()
    out = (w.inout if in_place else w.output)("out", dtype, ("B", "H", "L", "D")).sampler(block)
    past = out if in_place else w.input("past", dtype, ("B", "H", "P", "D")).sampler(block)
    b, h, i, j = at = w.grid(out)
    start = ckw.clip(starts.load(b), 0, w.dim("L"))
    is_due = w.var(i + block[0] > start)
    if in_place:
        faults = w.input("faults", ckw.i32, "F").sampler()
        for n in w.range(w.dim("F")):
            is_due &= faults.load(n) == 0
    with w.when(is_due) if in_place else nullcontext():
        out.store(at, ckw.where(i + w.indices(out)[0] < start, past.load(at), new.load((b, h, i - start, j))))
    return w.finish()
