"""Resize, Upsample that came before it, and GridSample."""

import math
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, UnsupportedError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, constant
from ckw_py.library.arrays import inverse_order
from ckw_py.library.resize.kernels.filters import PADDINGS
from ckw_py.library.resize.op import (
    COORDINATES,
    ROUNDINGS,
    Axis,
    FilterColumns,
    GridSample,
    Resize,
    nearest_pixels,
    place,
)
from ckw_py.onnx.operators.registry import operator
from ckw_py.sizes import surely_equal

_MODES = ("nearest", "linear")
# Along a longer axis, f32 can barely tell one pixel from the next, and places are exact.
_LONGEST_IN_F32 = 2**21
# onnxruntime takes a place this near to the middle of two pixels for a tie.
_TIE = 1e-6


def _blends_integers(given: dict[str, Any], dtype: dtypes.DType | None, default: str = "nearest") -> str | None:
    mode = given.get("mode", default)
    return f"of integers with mode = {mode!r}" if mode != "nearest" and dtype and dtype.kind != "f" else None


@operator("Upsample", settings=["scales"], only={"mode": _MODES}, lacks=_blends_integers, folds=False)
@operator("Resize", before=11, settings=["scales"], only={"mode": _MODES}, lacks=_blends_integers, folds=False)
def upsample(x: Value, scales: Any, *, mode: str = "nearest") -> Value:
    return resize(x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode="")


@operator(
    "Resize",
    settings=["scales", "sizes"],
    unread=["roi"],
    only={
        "coordinate_transformation_mode": COORDINATES,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
        "mode": (*_MODES, "cubic"),
        "nearest_mode": ROUNDINGS,
    },
    lacks=_blends_integers,
    folds=False,
)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """With no `nearest_mode`, an axis that shrinks rounds up and one that grows rounds down, as before opset 11."""
    if bool(scales) == bool(sizes) or not all(0 <= each < 2**31 for each in scales or sizes):
        raise ArgumentError(f"it needs either scales or sizes that are not negative, but has {scales} and {sizes}")
    given = dict(zip(map(x.axis, axes or range(x.rank)), scales or sizes, strict=True))
    if sizes and any(size and not x.shape[axis] for axis, size in given.items()):
        raise ArgumentError(f"a tensor of shape {x.shape} has no elements to fill the sizes {sizes} with")
    # Pixels are placed for exact extents, but an axis that stays as it is may have any.
    olds = {axis: x.shape[axis] for axis in given if x.shape[axis]}
    ratios = {
        axis: given[axis] if scales else 1 if surely_equal(given[axis], old) else Fraction(int(given[axis]), int(old))
        for axis, old in olds.items()
    }
    if sizes and keep_aspect_ratio_policy != "stretch":
        ratios = dict.fromkeys(
            ratios, (min if keep_aspect_ratio_policy == "not_larger" else max)(ratios.values(), default=1)
        )
    extents = {
        axis: math.floor(old * ratio + Fraction(1, 2) if sizes else np.float32(old) * np.float32(ratio))
        for axis, ratio in sorted(ratios.items())
        if ratio != 1 and (old := int(x.shape[axis]))
    }
    if all(extent == x.shape[axis] for axis, extent in extents.items()):
        return x
    _require_floats(x, mode)
    by_rounding: dict[str | None, list[tuple[int, Axis]]] = {}
    for axis, extent in extents.items():
        old, ratio, coordinates = int(x.shape[axis]), ratios[axis], coordinate_transformation_mode
        rounding = (nearest_mode or ("ceil" if ratio < 1 else "floor")) if mode == "nearest" else None
        exact = place(old, ratio if sizes else np.float32(ratio), True, coordinates, extent)
        shrink = float(ratio) if antialias and extent and ratio < 1 else 1.0
        if mode == "cubic" or (mode == "linear" and shrink < 1):
            x = _filtered(x, axis, FilterColumns(exact, mode, shrink, cubic_coeff_a, bool(exclude_outside)))
            continue
        if rounding and 0 < extent <= _LONGEST_IN_F32:
            pixels = _pixels_in_f32(old, extent, np.float32(ratio), coordinates, rounding)
            if not np.array_equal(pixels, nearest_pixels(exact, rounding, old)):
                x = calls.gather(x, constant(pixels), axis)
                continue
        by_rounding.setdefault(rounding, []).append((axis, exact))
    for rounding, moved in by_rounding.items():
        for start in range(0, len(moved), 2):
            x = _resized(x, dict(moved[start : start + 2]), rounding)
    return x


def _require_floats(x: Value, mode: str) -> None:
    """For a type that was not known when the model was read."""
    if lacking := _blends_integers({"mode": mode}, x.dtype):
        raise UnsupportedError(f"it is not supported {lacking}")


def _filtered(x: Value, axis: int, op: FilterColumns) -> Value:
    if x.rank == 4 and axis > 1:  # Feature maps keep their channels last.
        return calls.channels_last(op, x=x.swap(axis, 3)).swap(axis, 3)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    y = calls.call(op, x=x.reshape(1, math.prod(before), x.shape[axis], math.prod(after)))
    return y.reshape(*before, op.columns.extent, *after)


def _pixels_in_f32(old: int, new: int, scale: np.float32, coordinates: str, rounding: str) -> NDArray[np.int64]:
    """The nearest pixels as the runtimes that models are made with find them, which may be one off the exact ones."""
    i = np.arange(new, dtype=np.float32)
    if coordinates == "half_pixel_symmetric":
        offset = np.float32(old / 2) * (1 - np.float32(new) / (scale * np.float32(old)))
        places = (offset + (i.astype(float) + 0.5) / scale - 0.5).astype(np.float32)
    else:
        places = COORDINATES[coordinates](i, old, new, scale, 0.5)
    below = np.floor(places)
    is_above = {
        "floor": False,
        "ceil": places > below,
        "round_prefer_floor": places - below - 0.5 > _TIE,
        "round_prefer_ceil": places - below - 0.5 >= -_TIE,
    }[rounding]
    return np.asarray(below + is_above, np.int64).clip(0, old - 1)


def _resized(x: Value, moved: dict[int, Axis], rounding: str | None) -> Value:
    """Along one or two axes, which become the rows and columns of feature maps."""
    shape = [moved[axis].extent if axis in moved else extent for axis, extent in enumerate(x.shape)]
    x = x.reshape(*x.shape, *[1] * (4 - x.rank))
    order = [*(axis for axis in range(x.rank) if axis not in moved), *moved]
    rows, columns = (moved.get(axis, Axis(int(x.shape[axis]), Fraction(0), Fraction(1))) for axis in order[-2:])
    x = x.transpose(*order)
    y = calls.channels_last(Resize(rows, columns, rounding), x=x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:]))
    return y.reshape(*x.shape[:-2], *y.shape[2:]).transpose(*inverse_order(order)).reshape(*shape)


@operator(
    "GridSample",
    only={"mode": ("nearest", "linear", "cubic", "bilinear", "bicubic"), "padding_mode": PADDINGS},
    lacks=partial(_blends_integers, default="linear"),
    ranks=(3, 4, 5),
    folds=False,
)
def grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    _require_floats(x, mode)
    batch, *extents, coordinates = grid.shape
    op = GridSample(mode.removeprefix("bi"), padding_mode, bool(align_corners))
    order = [0, *range(2, x.rank), 1]
    y = calls.call(op, x=x.transpose(*order), grid=grid.reshape(batch, math.prod(extents), coordinates))
    return y.reshape(batch, *extents, x.shape[1]).transpose(*inverse_order(order))
