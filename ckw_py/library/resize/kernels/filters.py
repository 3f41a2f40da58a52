"""Kernels that weigh the pixels around a place: cubic and antialiased resizing, and sampling at given places."""

from collections.abc import Callable
from typing import Any

import ckw_py as ckw

# A filter's weights are zero from this distance on.
RADII = {"linear": 1, "cubic": 2}
# For a pixel along an axis: the pixel that stands for it. `corners` is 1 if a mirror lies on the last pixel's centre.
PADDINGS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "zeros": lambda pixel, extent, corners: pixel,
    "border": lambda pixel, extent, corners: ckw.clip(pixel, 0, extent - 1),
    "reflection": lambda pixel, extent, corners: _mirrored(pixel, ckw.maximum(2 * (extent - corners), 1), corners),
}
_FARTHEST = 2.0**40


def _mirrored(pixel: ckw.Tile, period: ckw.Tile, corners: ckw.Tile) -> ckw.Tile:
    return ckw.minimum(pixel % period, (corners - 1 - pixel) % period)


def _weight(mode: str, distance: ckw.Tile, slope: Any) -> ckw.Tile:
    """A triangle, or Keys' cubic, which has that `slope` at a distance of 1."""
    d = abs(distance)
    if mode == "linear":
        return ckw.maximum(1 - d, 0)
    near, far = (d - 1) * (((slope + 2) * d - 1) * d - 1), slope * (d - 1) * (d - 2) * (d - 2)
    return ckw.where(d >= 2, 0, ckw.where(d <= 1, near, far))


def filter_columns(dtype: ckw.DType, mode: str, excludes_outside: bool) -> ckw.Kernel:
    """Column j of the result lies at (j * step + start) / unit in `x`, and takes `reach` pixels from either side."""
    w = ckw.BlockWriter("filter_columns")
    m, _ = block = w.block_sizes("m", "n")
    x = w.input("x", dtype, ("N", "H", "W", "C")).sampler(block)
    out = w.output("out", dtype, ("N", "H", "Q", "C")).sampler(block)
    real = ckw.f64 if dtype is ckw.f64 else ckw.f32
    step, start, unit, reach = (w.scalar(name, ckw.i64) for name in ("step", "start", "unit", "reach"))
    shrink, slope, unit = w.scalar("shrink", real), w.scalar("slope", real), ckw.maximum(unit, 1)
    n, i, j, c = origin = w.grid(out)

    position = ckw.minimum(j + w.indices(out)[0], w.dim("Q") - 1) * step + start
    before, fraction = position // unit, (position % unit).astype(real) / unit.astype(real)
    total, weights = w.var(0, like=out, dtype=real), w.var(0, like=x.tensor.sampler((m, 1)), dtype=real)
    for tap in w.range(1 - reach, reach + 1):
        pixel = ckw.clip(before + tap, 0, w.dim("W") - 1)
        weight = _weight(mode, (tap.astype(real) - fraction) * shrink, slope)
        weight = ckw.where(pixel == before + tap, weight, 0) if excludes_outside else weight
        # A pixel with no weight must not count, even if it is infinite.
        total += ckw.where(weight == 0, 0, weight * x.load((n, i, 0, c), rows=pixel).astype(real))
        weights += weight
    out.store(origin, total / weights)
    return w.finish()


def grid_sample(
    dtype: ckw.DType, grid_type: ckw.DType, rank: int, mode: str, padding: str, in_pixels: bool = False
) -> ckw.Kernel:
    """The pixels of `x` lie in C order, along `rank` axes. A row of `grid` has the fastest axis first, from -1 to 1."""
    w = ckw.BlockWriter("grid_sample")
    m, _ = block = w.block_sizes("m", "n")
    x = w.input("x", dtype, ("N", "S", "C")).sampler(block)
    grid = w.input("grid", grid_type, ("N", "P", rank)).sampler((m, 1))
    out = w.output("out", dtype, ("N", "P", "C")).sampler(block)
    real = ckw.f64 if ckw.f64 in (dtype, grid_type) else ckw.f32
    extents, corners = [w.scalar(f"extent{axis}", ckw.i64) for axis in range(rank)], w.scalar("corners", ckw.i64)
    n, p, c = origin = w.grid(out)

    places = []
    for axis, extent in enumerate(extents):
        given = grid.load((n, p, rank - 1 - axis)).astype(real)
        place = given if in_pixels else ((given + 1) * (extent - corners).astype(real) - (1 - corners).astype(real)) / 2
        places.append(ckw.clip(place, -_FARTHEST, _FARTHEST))

    def load(pixels: list[ckw.Tile]) -> ckw.Tile:
        row: Any = 0
        for given, extent in zip(pixels, extents, strict=True):
            pixel = PADDINGS[padding](given.astype(ckw.i64, saturate=True), extent, corners)
            row = ckw.where((row >= 0) & (pixel >= 0) & (pixel < extent), row * extent + pixel, -1)
        return x.load((n, 0, c), rows=row)

    if mode == "nearest":
        out.store(origin, load([ckw.round(place) for place in places]))
        return w.finish()
    total, width = w.var(0, like=out, dtype=real), 2 * RADII[mode]
    for tap in w.range(width**rank):
        offsets = [(tap // width**axis % width + (1 - RADII[mode])).astype(real) for axis in reversed(range(rank))]
        weight: Any = 1
        for place, offset in zip(places, offsets, strict=True):
            weight = weight * _weight(mode, place - ckw.floor(place) - offset, -0.75)
        pixels = [ckw.floor(place) + offset for place, offset in zip(places, offsets, strict=True)]
        total += weight * load(pixels).astype(real)
    out.store(origin, total)
    return w.finish()
