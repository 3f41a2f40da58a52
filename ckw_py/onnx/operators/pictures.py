"""Convolution and pooling over one or two axes, and resizing. A signal is a picture of one row."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant
from ckw_py.kernels.windows import Pair
from ckw_py.onnx.operators.elementwise import power
from ckw_py.onnx.operators.reductions import by_channel
from ckw_py.onnx.operators.registry import operator
from ckw_py.ops import _resize
from ckw_py.ops.planning import inverse_order
from ckw_py.ops.windows import Window, pair

WINDOW_LIMITS: dict[str, Any] = {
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


def _check_lengths(x: Value, **settings: Any) -> None:
    for name, given in settings.items():
        if given and len(given) != (wanted := (x.rank - 2) * (2 if name == "pads" else 1)):
            raise ArgumentError(f"{name!r} is {list(given)}, but must have length {wanted} for shape {x.shape}")


def _window(x: Value, kernel_shape: Any, auto_pad: str, strides: Any, dilations: Any, pads: Any) -> Window:
    _check_lengths(x, kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads)
    pads, count = pads if auto_pad == "NOTSET" and pads else [], x.rank - 2
    window = Window.of(
        _two(strides, 1), list(zip(_two(pads[:count], 0), _two(pads[count:], 0), strict=True)), _two(dilations, 1)
    )
    if not auto_pad.startswith("SAME"):
        return window
    extents, size = _two(x.shape[2:], 1), _two(kernel_shape, 1)
    reach = window.reach(size, [-(-extent // stride) for extent, stride in zip(extents, window.stride, strict=True)])
    return _halved(window, [max(reach[n] - extents[n], 0) for n in (0, 1)], auto_pad)


@operator("Conv", **WINDOW_LIMITS)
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
    window = _window(x, w.shape[2:], auto_pad, strides, dilations, pads)
    y = _like(calls.convolve(_picture(x), _picture(w), window, group), x)
    return y + by_channel(bias, y) if bias else y


@operator("ConvTranspose", **WINDOW_LIMITS)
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
    _check_lengths(x, output_padding=output_padding, output_shape=output_shape and output_shape[2 - x.rank :])
    channels, outputs, *size = _picture(w).shape
    extents, extra = _two(x.shape[2:], 1), pair("output_padding", _two(output_padding, 0), 0)
    window = _window(x, w.shape[2:], auto_pad, strides, dilations, pads)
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
    window, picture = _window(x, kernel_shape, *settings), _picture(x)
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


@operator("MaxPool", **WINDOW_LIMITS)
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


@operator("AveragePool", **WINDOW_LIMITS)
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


@operator("LpPool", **WINDOW_LIMITS)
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


def _blends_integers(given: dict[str, Any], dtype: dtypes.DType | None) -> str | None:
    return "of integers with mode = 'linear'" if given.get("mode") == "linear" and dtype and dtype.kind != "f" else None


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
    if sizes and any(size and not x.shape[axis] for axis, size in given.items()):
        raise ArgumentError(f"a tensor of shape {x.shape} has no elements to fill the sizes {sizes} with")
    ratios = {axis: Fraction(each, x.shape[axis]) if sizes else each for axis, each in given.items() if x.shape[axis]}
    if sizes and keep_aspect_ratio_policy != "stretch":
        ratios = dict.fromkeys(
            ratios, (min if keep_aspect_ratio_policy == "not_larger" else max)(ratios.values(), default=1)
        )
    moved = []
    for axis, ratio in sorted(ratios.items()):
        if ratio != 1:
            old = x.shape[axis]
            extent = math.floor(old * ratio + Fraction(1, 2) if sizes else np.float32(old) * np.float32(ratio))
            moved.append((axis, _resize.place(old, ratio, True, coordinate_transformation_mode, extent)))
    for start in range(0, len(moved), 2):
        x = _resized(x, dict(moved[start : start + 2]), nearest_mode if mode == "nearest" else None)
    return x


def _resized(x: Value, moved: dict[int, _resize.Axis], rounding: str | None) -> Value:
    """Along one or two axes, which become the rows and columns of pictures."""
    shape = [moved[axis].extent if axis in moved else extent for axis, extent in enumerate(x.shape)]
    x = x.reshape(*x.shape, *[1] * (4 - x.rank))
    order = [*(axis for axis in range(x.rank) if axis not in moved), *moved]
    rows, columns = (moved.get(axis, _resize.Axis(x.shape[axis], Fraction(0), Fraction(1))) for axis in order[-2:])
    x = x.transpose(*order)
    y = calls.resize(x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:]), rows, columns, rounding)
    return y.reshape(*x.shape[:-2], *y.shape[2:]).transpose(*inverse_order(order)).reshape(*shape)
