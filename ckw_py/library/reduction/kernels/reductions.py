"""Reduces one axis of a tensor to a few parts, or to one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import ckw_py as ckw
from ckw_py.library.reduction.kernels.lines import Line, Walk


class Reduction(NamedTuple):
    # "sum", "prod", "min" or "max".
    kind: str
    # What values are combined in.
    dtype: ckw.DType
    # For a mean: the sum is divided by the scalar "count".
    divides: bool = False
    # For argmin and argmax: the type that holds any position.
    index_type: ckw.DType | None = None

    @property
    def neutral(self) -> Any:
        if self.kind in ("sum", "prod"):
            return int(self.kind == "prod")
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype.dtype)
            return limits.max if self.kind == "min" else limits.min
        return self.kind == "min" if self.dtype.kind == "b" else math.inf if self.kind == "min" else -math.inf


def reduce(
    target: ckw.Target, reduction: Reduction, types: Sequence[tuple[str, ckw.DType]], rank: int, walk: Walk
) -> ckw.Kernel:
    """Each of the P parts covers "steps" of the walk's steps along the N elements.

    `types` lists the tensors: "x" and, where it holds an earlier pass's winners, their "x_index";
    then the output "y", or its positions "y_index", or both.
    """
    w = ckw.KernelWriter(f"{'arg' * bool(reduction.index_type)}{reduction.kind}_along_axis", target)
    outer = [f"D{axis}" for axis in range(rank - 2)]
    inputs = {name: w.input(name, dtype, [*outer, *walk.across("N", "K")]) for name, dtype in types if name[0] == "x"}
    tile = walk.across(1, walk.layout.shape[1 - walk.axis])
    outputs = {
        name: w.output(name, dtype, [*outer, *walk.across("P", "K")]).sampler(tile, layout=walk.layout)
        for name, dtype in types
        if name[0] == "y"
    }
    place = w.grid(next(iter(outputs.values())))
    span = w.scalar("steps", ckw.u32).astype(ckw.i64) * walk.step
    start = 0 if walk.resident else place[walk.axis - 2] * span
    origin = (*place[:-2], *walk.across(start, place[-1 - walk.axis]))
    stop = ckw.minimum(start + span, w.dim("N"))
    line = Line.of(w, walk, inputs["x"], origin, stop, reduction.dtype, reduction.neutral)
    if reduction.index_type:
        results = _find(line, reduction, reduction.index_type, inputs.get("x_index"))
    elif reduction.kind == "sum" and reduction.dtype.kind == "f":
        (total,) = line.sums(reduction.dtype, 1)
        results = {"y": total / w.scalar("count", reduction.dtype) if reduction.divides else total}
    else:
        results = {"y": line.fold(reduction.kind, reduction.neutral, reduction.dtype)}
    for name, sampler in outputs.items():
        sampler.store(place, results[name].astype(sampler.dtype))
    return w.finish()


def _find(line: Line, reduction: Reduction, index_type: ckw.DType, earlier: ckw.Tensor | None) -> dict[str, ckw.Tile]:
    """The extreme value and its first position. As in NumPy, NaN beats everything."""
    walk = line.walk
    # Nothing beats the neutral value only if the whole line holds it, and then 0 is right.
    best, index = line.running(reduction.neutral, reduction.dtype), line.running(0, index_type)
    for origin in line.origins():
        if earlier:
            positions = earlier.sampler(walk.layout.shape, layout=walk.layout).load(origin)
        else:
            positions = (line.positions().astype(ckw.i64) + line.place(origin)).astype(index_type)
        for values, places in zip(walk.split(line.read(origin)), walk.split(positions), strict=True):
            wins = ~(values <= best if reduction.kind == "max" else values >= best) & ~_is_nan(best[...])
            best[...], index[...] = ckw.where(wins, values, best), ckw.where(wins, places, index)
    top = getattr(best, reduction.kind)(walk.axis, keepdims=True)
    candidates = ckw.where((best == top) | _is_nan(best[...]), index, np.iinfo(index_type.dtype).max)
    return {"y": top, "y_index": candidates.min(walk.axis, keepdims=True)}


def _is_nan(tile: ckw.Tile) -> ckw.Tile:
    """Some CPU drivers call a library routine for isnan, and compilers warn of an integer compared with itself."""
    return tile != tile if tile.dtype.kind == "f" else ckw.isnan(tile)
