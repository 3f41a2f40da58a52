"""Convolution, pooling and resizing, over one or two axes. A signal is a picture of one row."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, UnsupportedError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant
from ckw_py.kernels.windows import Pair
from ckw_py.onnx.operators.elementwise import power
from ckw_py.onnx.operators.reductions import by_channel
from ckw_py.onnx.operators.registry import operator
from ckw_py.ops import _resize
from ckw_py.ops.windows import Window, pair

_LIMITS: dict[str, Any] = {
    "ranks": (3, 4),
    "only": {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")},
    "most_outputs": 1,
    "folds": False,
}


def _picture(x: Value) -> Value:
    return x.reshape(*x.shape[:2], *_two(x.shape[2:], 1))


def _like(y: Value, x: Value) -> Value:
    return y.reshape(*y.shape[:2], *y.shape[2 - x.rank :])


def _two(given: Any, neutral: int) -> Pair:
    rows, columns = [neutral] * (2 - len(given or ())) + list(given or ())
    return rows, columns


def _halved(window: Window, totals: list[int], auto_pad: str) -> Window:
    (top, left), (bottom, right) = [total // 2 for total in totals], [total - total // 2 for total in totals]
    if auto_pad == "SAME_UPPER":
        return window._replace(before=(top, left), after=(bottom, right))
    return window._replace(before=(bottom, right), after=(top, left))


def _window(x: Value, size: Pair, auto_pad: str, strides: Any, dilations: Any, pads: Any) -> Window:
    pads, count = pads if auto_pad == "NOTSET" and pads else [], x.rank - 2
    window = Window.of(
        _two(strides, 1), list(zip(_two(pads[:count], 0), _two(pads[count:], 0), strict=True)), _two(dilations, 1)
    )
    if not auto_pad.startswith("SAME"):
        return window
    extents = _two(x.shape[2:], 1)
    reach = window.reach(size, [-(-extent // stride) for extent, stride in zip(extents, window.stride, strict=True)])
    return _halved(window, [max(reach[n] - extents[n], 0) for n in (0, 1)], auto_pad)


@operator("Conv", **_LIMITS)
def convolve(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    window = _window(x, _two(w.shape[2:], 1), auto_pad, strides, dilations, pads)
    y = _like(calls.convolve(_picture(x), _picture(w), window, group), x)
    return y + by_channel(bias, y) if bias else y


@operator("ConvTranspose", **_LIMITS)
def convolve_transposed(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    channels, outputs, *size = _picture(w).shape
    extents, extra = _two(x.shape[2:], 1), pair("output_padding", _two(output_padding, 0), 0)
    window = _window(x, (size[0], size[1]), auto_pad, strides, dilations, pads)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = _two(output_shape[2 - x.rank :], 1) if output_shape else np.multiply(extents, window.stride).tolist()
        spare = [window.reach(size, extents)[n] + extra[n] - wanted[n] for n in (0, 1)]
        window = _halved(window, [max(each, 0) for each in spare], auto_pad)
        extra = extra[0] - min(spare[0], 0), extra[1] - min(spare[1], 0)
    w = w.reshape(group, channels // group, outputs, *size).swap(1, 2).reshape(-1, channels // group, *size)
    y = _like(calls.convolve_transposed(_picture(x), w, window, extra, group), x)
    return y + by_channel(bias, y) if bias else y


def _pool(kind: Any, x: Value, kernel_shape: Any, ceil_mode: int, *settings: Any) -> tuple[Value, Any]:
    """Also gives the share of each window that lies within the padded picture, which `ceil_mode` may overhang."""
    size = pair("kernel_shape", _two(kernel_shape, 1))
    window, picture = _window(x, size, *settings), _picture(x)
    after, shares = [], []
    for n, extent in enumerate(picture.shape[2:]):
        padded, stride, span = window.before[n] + extent + window.after[n], window.stride[n], window.reach(size)[n]
        count = (padded - span + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and (count - 1) * stride >= window.before[n] + extent:
            count -= 1
        after.append((max(count, 1) - 1) * stride + span - window.before[n] - extent if count > 0 else window.after[n])
        taps = np.arange(count)[:, None] * stride + np.arange(size[n]) * window.dilation[n]
        shares.append((taps < padded).mean(1))
    y = _like(calls.pool(kind, picture, size, window._replace(after=(after[0], after[1]))), x)
    return y, np.outer(*shares).reshape(y.shape[2:])


@operator("MaxPool", **_LIMITS)
def max_pool(
    x: Value,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Value:
    return _pool("max", x, kernel_shape, ceil_mode, auto_pad, strides, dilations, pads)[0]


@operator("AveragePool", **_LIMITS)
def average_pool(
    x: Value,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    kind = "padded_mean" if count_include_pad else "mean"
    y, shares = _pool(kind, x, kernel_shape, ceil_mode, auto_pad, strides, dilations, pads)
    return y / constant(shares, y.dtype) if count_include_pad and (shares < 1).any() else y


@operator("LpPool", **_LIMITS)
def norm_pool(
    x: Value,
    *,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    p: int = 2,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    powers = power(abs(x.astype(dtypes.compute_type(x.dtype))), constant(p))
    mean, _ = _pool("padded_mean", powers, kernel_shape, ceil_mode, auto_pad, strides, dilations, pads)
    return apply("power", mean * math.prod(kernel_shape), 1 / p).astype(x.dtype)


@operator(
    "Resize",
    settings=["scales", "sizes"],
    unread=["roi"],
    only={
        "antialias": (0,),
        "coordinate_transformation_mode": _resize.COORDINATES,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
        "mode": ("nearest", "linear"),
        "nearest_mode": _resize.ROUNDINGS,
    },
    ranks=(3, 4),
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
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if bool(scales) == bool(sizes) or not all(0 <= each < 2**31 for each in scales or sizes):
        raise ArgumentError(f"it needs either scales or sizes that are not negative, but has {scales} and {sizes}")
    given = dict(zip(map(x.axis, axes or range(x.rank)), scales or sizes, strict=True))
    ratios = {axis: Fraction(each, max(x.shape[axis], 1)) if sizes else each for axis, each in given.items()}
    if sizes and keep_aspect_ratio_policy != "stretch":
        ratios = dict.fromkeys(ratios, (min if keep_aspect_ratio_policy == "not_larger" else max)(ratios.values()))
    placed = []
    for axis, old in enumerate(x.shape):
        ratio = ratios.get(axis, 1)
        extent = math.floor(old * ratio + Fraction(1, 2) if sizes else np.float32(old) * np.float32(ratio))
        placed.append(_resize.place(old, ratio, True, coordinate_transformation_mode, extent))
    moved = [axis for axis in range(x.rank) if ratios.get(axis, 1) != 1]
    if len(moved) > 2:
        raise UnsupportedError("resizing more than two axes is not supported")
    if mode == "linear" and x.dtype.kind != "f":
        raise UnsupportedError("linear resizing of integers is not supported")
    shape = [each.extent for each in placed]
    x, placed = x.reshape(*x.shape, *[1] * (4 - x.rank)), [*placed, _resize.Axis(1, Fraction(0), Fraction(1))]
    order = [*(axis for axis in range(4) if axis not in moved), *moved]
    rounding = nearest_mode if mode == "nearest" else None
    y = calls.resize(x.transpose(*order), placed[order[2]], placed[order[3]], rounding)
    return y.transpose(*map(order.index, range(4))).reshape(*shape)
