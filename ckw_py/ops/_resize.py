"""ops.resize, with the coordinate conventions of ONNX's Resize."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.library.planning import Array, Planner, recorded
from ckw_py.library.resize import kernels
from ckw_py.ops import calling
from ckw_py.ops._indexing import row_tile
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target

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


def resize(
    x: Any,
    size: Any = None,
    *,
    scale: Any = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """NHWC pictures at a new `size`, or at floor(size * `scale`). Each is one number or (height, width).

    `mode` is "nearest" or "bilinear". `coordinates` and `rounding` take the values of ONNX's
    coordinate_transformation_mode and nearest_mode.
    """
    arrays = calling.as_arrays({"x": x}, {})
    shape = arrays["x"].shape
    if len(shape) != 4:
        raise ArgumentError(f"'x' has shape {shape}, but must be (batch, height, width, channels)")
    if (size is None) == (scale is None):
        raise ArgumentError("give either 'size' or 'scale'")
    calling.check_choice("mode", mode, ("nearest", "bilinear"))
    calling.check_choice("coordinates", coordinates, COORDINATES)
    calling.check_choice("rounding", rounding, ROUNDINGS)
    name, given, read = ("size", size, calling.as_integer) if scale is None else ("scale", scale, _as_scale)
    pair = tuple([read(name, each) for each in (given if isinstance(given, list | tuple) else (given, given))])
    if len(pair) != 2 or not all(0 <= each < 2**31 for each in pair):
        raise ArgumentError(f"{name!r} is {given!r}, but must be one number or two, finite and not negative")
    settings = pair, scale is not None, coordinates, rounding if mode == "nearest" else None
    return calling.call(_plan, arrays, out, device, *settings)


def plan_resize(target: Target, arrays: dict[str, Array], rows: Axis, columns: Axis, rounding: str | None) -> Plan:
    """Bilinear if there is no `rounding`."""
    planner, x = Planner("resize", target), arrays["x"]
    planner.inputs(x)
    dtype = x.dtype if rounding or x.dtype.kind == "f" else dtypes.f32
    out = planner.output(arrays.get("out"), dtype, (x.shape[0], rows.extent, columns.extent, x.shape[3]))
    if 0 in out.shape:
        return planner.finish()
    if 0 in x.shape:
        raise ArgumentError(f"'x' has shape {x.shape}, with no pixels to make a picture from")
    scalars: dict[str, int] = {}
    for name, axis, old in zip("yx", (rows, columns), x.shape[1:3], strict=True):
        step, start, unit = _in_integers(axis, rounding or "floor", old)
        scalars |= {f"{name}_step": step, f"{name}_start": start, f"{name}_unit": unit}
    kernel = recorded(kernels.resize, x.dtype, dtype, rounding is None, row_tile(target, out))
    planner.run(kernel, x=x, out=out, **scalars)
    return planner.finish()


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


def _as_scale(name: str, given: Any) -> float:
    return calling.as_float(name, _as_written(given))


def _as_written(scale: Any) -> Any:
    """An f32 4.9 stands for 4.9, and not for 4.900000095."""
    return float(np.format_float_scientific(scale)) if isinstance(scale, np.floating) else scale


def _plan(
    target: Target, arrays: dict[str, Array], pair: Any, are_scales: bool, coordinates: str, rounding: str | None
) -> Plan:
    rows, columns = (
        place(old, given, are_scales, coordinates) for old, given in zip(arrays["x"].shape[1:3], pair, strict=True)
    )
    return plan_resize(target, arrays, rows, columns, rounding)


def place(old: int, given: Any, is_scale: bool, coordinates: str, extent: int | None = None) -> Axis:
    """For a `given` extent or scale. With a scale, the result's `extent` is rounded down unless it is given too."""
    scale = Fraction(_as_written(given)).limit_denominator(_FINEST) if is_scale else Fraction(given, max(old, 1))
    new = given if not is_scale else math.floor(old * scale) if extent is None else extent
    first, second = (COORDINATES[coordinates](Fraction(i), old, new, scale or _HALF, _HALF) for i in (0, 1))
    return Axis(new, first, second - first)
