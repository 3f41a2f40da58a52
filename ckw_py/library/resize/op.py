"""Resizing, with the coordinate conventions of ONNX's Resize."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.resize.kernels import bilinear, filters

_HALF = Fraction(1, 2)
# A scale is taken for the nearest fraction with a denominator up to this, so that 0.6 is 3/5.
_FINEST = 10**6
# Where place i of the result lies in the input, given the two extents, the scale, and 0.5 in the scale's type.
COORDINATES: dict[str, Callable[[Any, int, int, Any, Any], Any]] = {
    "half_pixel": lambda i, old, new, scale, half: (i + half) / scale - half,
    "pytorch_half_pixel": lambda i, old, new, scale, half: (i + half) / scale - half if new > 1 else 0 * i,
    "half_pixel_symmetric": lambda i, old, new, scale, half: (i + half - half * new) / scale + half * (old - 1),
    "tf_half_pixel_for_nn": lambda i, old, new, scale, half: (i + half) / scale,
    "align_corners": lambda i, old, new, scale, half: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, old, new, scale, half: i / scale,
}
# What to add before rounding down, and whether a place that is then whole belongs to the pixel before it.
ROUNDINGS = {
    "round_prefer_floor": (_HALF, 1),
    "round_prefer_ceil": (_HALF, 0),
    "floor": (Fraction(0), 0),
    "ceil": (Fraction(1), 1),
}


class Axis(NamedTuple):
    """Place i of the result's `extent` lies at start + i * step in the input."""

    extent: int
    start: Fraction
    step: Fraction


@dataclass(frozen=True)
class Resize(Op):
    """Bilinear if there is no `rounding`."""

    rows: Axis
    columns: Axis
    rounding: str | None

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x = arrays["x"]
        shape = x.shape[0], self.rows.extent, self.columns.extent, x.shape[3]
        if 0 in x.shape and 0 not in shape:
            raise ArgumentError(f"'x' has shape {x.shape}, with no pixels to make the result from")
        return single(x.dtype if self.rounding or x.dtype.kind == "f" else dtypes.f32, shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        x, scalars = arrays["x"], dict[str, int]()
        for name, axis, old in zip("yx", (self.rows, self.columns), x.shape[1:3], strict=True):
            step, start, unit = _in_integers(axis, self.rounding or "floor", old)
            scalars |= {f"{name}_step": step, f"{name}_start": start, f"{name}_unit": unit}
        kernel = recorded(bilinear.resize, x.dtype, out.dtype, self.rounding is None)
        planner.run(kernel, x=x, out=out, **scalars)


@dataclass(frozen=True)
class FilterColumns(Op):
    """Resizes the columns of feature maps. A `shrink` below 1 widens the filter, which antialiases."""

    columns: Axis
    mode: str
    shrink: float
    slope: float
    # Otherwise the nearest pixel stands for one outside.
    excludes_outside: bool

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x = arrays["x"]
        return single(x.dtype, (*x.shape[:2], self.columns.extent, x.shape[3]))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        x, reach = arrays["x"], math.ceil(filters.RADII[self.mode] / self.shrink)
        step, start, unit = _in_integers(self.columns, "floor", x.shape[2])
        kernel = recorded(filters.filter_columns, x.dtype, self.mode, self.excludes_outside)
        planner.run(
            kernel, x=x, out=out, step=step, start=start, unit=unit, reach=reach, shrink=self.shrink, slope=self.slope
        )


@dataclass(frozen=True)
class GridSample(Op):
    """`x` has its channels last, and `grid` is (batch, places, coordinates)."""

    mode: str
    padding: str
    aligns_corners: bool
    in_pixels: ClassVar[bool] = False

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x, grid = arrays["x"], arrays["grid"]
        if (grid.shape[0], grid.shape[2]) != (x.shape[0], len(x.shape) - 2):
            raise ArgumentError(f"the grid needs a batch of {x.shape[0]} and {len(x.shape) - 2} coordinates a place")
        if 0 in x.shape[1:-1]:
            raise ArgumentError("there are no pixels to sample")
        return single(x.dtype, (*grid.shape[:2], x.shape[-1]))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        x, grid = arrays["x"], arrays["grid"]
        batch, *extents, channels = x.shape
        kernel = recorded(
            filters.grid_sample, x.dtype, grid.dtype, len(extents), self.mode, self.padding, self.in_pixels
        )
        x = planner.reshaped(x, (batch, math.prod(extents), channels))
        scalars = {f"extent{axis}": extent for axis, extent in enumerate(extents)}
        planner.run(kernel, x=x, grid=grid, out=out, corners=int(self.aligns_corners), **scalars)


class PixelSample(GridSample):
    """Its grid counts pixels, so that a whole number hits one exactly."""

    in_pixels = True


@lru_cache(maxsize=256, typed=True)
def place(old: int, given: Any, is_scale: bool, coordinates: str, extent: int | None = None) -> Axis:
    """For a `given` extent or scale. With a scale, the result's `extent` is rounded down unless it is given too."""
    scale = Fraction(as_written(given)).limit_denominator(_FINEST) if is_scale else Fraction(given, max(old, 1))
    new = given if not is_scale else math.floor(old * scale) if extent is None else extent
    first, second = (COORDINATES[coordinates](Fraction(i), old, new, scale or _HALF, _HALF) for i in (0, 1))
    return Axis(new, first, second - first)


def nearest_pixels(axis: Axis, rounding: str, old: int) -> NDArray[np.int64]:
    """Those that the kernel takes, out of `old`."""
    step, start, unit = _in_integers(axis, rounding, old)
    return np.clip((np.arange(axis.extent, dtype=np.int64) * step + start) // unit, 0, old - 1)


def _in_integers(axis: Axis, rounding: str, old: int) -> tuple[int, int, int]:
    """The step, start and unit, such that place i rounds to (i * step + start) // unit."""
    (extent, start, step), (shift, ties_down) = axis, ROUNDINGS[rounding]
    unit = math.lcm((start + shift).denominator, step.denominator)
    if (abs(start) + extent * abs(step) + old + 1) * unit >= 2**63:
        raise ArgumentError(f"'size' or 'scale' asks for {extent} pixels from {old}, too many to place exactly")
    return int(step * unit), int((start + shift) * unit) - ties_down, unit


def as_written(scale: Any) -> Any:
    """An f32 4.9 stands for 4.9, and not for 4.900000095."""
    return float(np.format_float_scientific(scale)) if isinstance(scale, np.floating) else scale
