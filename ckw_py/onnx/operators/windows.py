"""Convolution and pooling over one to three axes. A signal is a feature map of one row, and a volume is a stack."""

import math
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, UnsupportedError
from ckw_py.graph import calls
from ckw_py.graph.values import Call, Value, View, apply, common_type, constant, positions, where
from ckw_py.library import limits
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.op import Conv2d, ConvTranspose2d
from ckw_py.library.convolution.window import Window, pair
from ckw_py.library.indexing.op import Pad
from ckw_py.library.pooling.op import Pool2d
from ckw_py.onnx.operators.elementwise import power
from ckw_py.onnx.operators.reductions import by_channel
from ckw_py.onnx.operators.registry import operator
from ckw_py.sizes import any_free

WINDOW_LIMITS: dict[str, Any] = {
    "ranks": (3, 4, 5),
    "only": {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")},
    "most_outputs": 1,
    "folds": False,
}
_UP_TO_TWO_AXES: dict[str, Any] = {"ranks": (3, 4)}
# Of a Pad that a convolution takes over. It keeps the sum of the two paddings in a kernel's range.
_MOST_ZEROS = 1024


def _feature_map(x: Value) -> Value:
    return x.reshape(*x.shape[:2], *_two(x.shape[2:], 1))


def _like(y: Value, x: Value) -> Value:
    return y.reshape(*y.shape[:2], *y.shape[2 - x.rank :])


def _two(given: Any, neutral: int) -> Pair:
    """The last two."""
    rows, columns = ([neutral] * 2 + list(given or ()))[-2:]
    return rows, columns


def _halves(totals: list[int], auto_pad: str) -> list[Pair]:
    return [(n // 2, n - n // 2) if auto_pad == "SAME_UPPER" else (n - n // 2, n // 2) for n in totals]


def _with_padding(window: Window, rows: Pair, columns: Pair) -> Window:
    return window._replace(before=(rows[0], columns[0]), after=(rows[1], columns[1]))


def _check_lengths(x: Value, **settings: Any) -> None:
    for name, given in settings.items():
        if given and len(given) != (wanted := (x.rank - 2) * (2 if name == "pads" else 1)):
            raise ArgumentError(f"{name!r} is {list(given)}, but must have length {wanted} for shape {x.shape}")


def padding_of(x: Value, kernel_shape: Any, auto_pad: str, strides: Any, dilations: Any, pads: Any) -> list[Pair]:
    """Before and after, for each axis that the window slides along."""
    _check_lengths(x, kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads)
    count = x.rank - 2
    if min([1, *(strides or ()), *(dilations or ())]) < 1 or min(pads or [0]) < 0:
        raise ArgumentError("'strides' and 'dilations' must be at least 1, and 'pads' at least 0")
    if not auto_pad.startswith("SAME"):
        return list(zip(pads[:count], pads[count:], strict=True)) if pads and auto_pad == "NOTSET" else [(0, 0)] * count
    axes = zip(x.shape[2:], kernel_shape, strides or [1] * count, dilations or [1] * count, strict=True)
    totals = [max((-(-n // stride) - 1) * stride + (size - 1) * gap + 1 - n, 0) for n, size, stride, gap in axes]
    return _halves(totals, auto_pad)


def _window(x: Value, kernel_shape: Any, auto_pad: str, strides: Any, dilations: Any, pads: Any) -> Window:
    rows, columns = [(0, 0), *padding_of(x, kernel_shape, auto_pad, strides, dilations, pads)][-2:]
    # Padding that follows from free dims is not checked against the limits, since that would need their values.
    window = Window.of(_two(strides, 1), 0 if auto_pad.startswith("SAME") else (rows, columns), _two(dilations, 1))
    return _with_padding(window, rows, columns)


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
    """Of floats, or of i8 into i32. `quantised_pairs` chooses between those for a Conv."""
    if group < 1 or x.shape[1] != group * w.shape[1] or w.shape[0] % group:
        raise ArgumentError(f"weights of shape {w.shape} in {group} groups do not fit an input of shape {x.shape}")
    window = _window(x, w.shape[2:], auto_pad, strides, dilations, pads)
    if x.rank == 5:
        padding = padding_of(x, w.shape[2:], auto_pad, strides, dilations, pads)[0]
        y = _convolve_volume(x, w, Conv2d(window, group), padding, (strides or [1])[0], (dilations or [1])[0])
    else:
        x, window, joined = _without_zeros(x, window)
        y = _like(calls.channels_last(Conv2d(window, group), x=_feature_map(x), w=_feature_map(w)), x)
        y.nodes[:0] = joined
    return y + by_channel(bias, y) if bias else y


def _without_zeros(x: Value, window: Window) -> tuple[Value, Window, list[str]]:
    """A Pad of zeros around the feature maps, as models from TensorFlow have, becomes the window's own padding.

    The list has the nodes that the convolution then stands for too.
    """
    padded, order = (x.inputs[0], x.detail) if isinstance(x, View) and x.kind == "transpose" else (x, range(x.rank))
    if not (isinstance(padded, Call) and isinstance(pad := padded.op, Pad) and (pad.mode, pad.fill) == ("constant", 0)):
        return x, window, []
    widths = [pad.widths[axis] for axis in order]
    sides = [n for each in widths for n in each]
    if any_free(*sides) or any(sides[:4]) or max(sides) > _MOST_ZEROS:
        return x, window, []
    rows, columns = (
        (window.before[n] + before, window.after[n] + after) for n, (before, after) in enumerate([(0, 0), *widths][-2:])
    )
    return padded.inputs[0].transpose(*order), _with_padding(window, rows, columns), padded.nodes


def _convolve_volume(x: Value, w: Value, op: Conv2d, padding: Pair, stride: int, dilation: int) -> Value:
    """The planes that each plane of the result reads are copied side by side, as further channels of each group."""
    common_type(x, w)
    (batch, _, _, *plane), (outputs, channels, taps, *size) = x.shape, w.shape
    x = calls.pad(x.transpose(0, 2, 3, 4, 1), [(0, 0), padding, *[(0, 0)] * 3], "constant", 0)
    if not taps or (starts := x.shape[1] - (taps - 1) * dilation) < 1:
        raise ArgumentError(f"a window of {taps} planes, {dilation} apart, does not fit a depth of {x.shape[1]}")
    limits.check_parts(taps)
    grouped = x.reshape(*x.shape[:4], op.groups, channels)
    stacked = calls.concat([grouped.part(1, n * dilation, n * dilation + starts, stride) for n in range(taps)], 5)
    depth = stacked.shape[1]
    x = stacked.reshape(batch * depth, *plane, op.groups * taps * channels)
    y = calls.call(op, x=x, w=w.transpose(0, 3, 4, 2, 1).reshape(outputs, *size, taps * channels))
    return y.reshape(batch, depth, *y.shape[1:]).transpose(0, 4, 1, 2, 3)


@operator("ConvTranspose", **WINDOW_LIMITS | _UP_TO_TWO_AXES)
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
    channels, outputs, *size = _feature_map(w).shape
    extents, extra = _two(x.shape[2:], 1), pair("output_padding", _two(output_padding, 0), 0)
    window = _window(x, w.shape[2:], auto_pad, strides, dilations, pads)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = _two(output_shape[2 - x.rank :], 1) if output_shape else np.multiply(extents, window.stride).tolist()
        spare = [window.reach(size, extents)[n] + extra[n] - wanted[n] for n in (0, 1)]
        window = _with_padding(window, *_halves([max(each, 0) for each in spare], auto_pad))
        extra = extra[0] - min(spare[0], 0), extra[1] - min(spare[1], 0)
    w = w.reshape(group, channels // group, outputs, *size).swap(1, 2).reshape(-1, channels // group, *size)
    y = _like(calls.channels_last(ConvTranspose2d(window, extra, group), x=_feature_map(x), w=w), x)
    return y + by_channel(bias, y) if bias else y


def pool(kind: Any, x: Value, kernel_shape: Any, ceil_mode: int, *settings: Any) -> tuple[Value, Any]:
    """Also gives, along each axis, the share of the last window that `ceil_mode` leaves within the padded input."""
    if x.rank == 5:
        return _pool_volume(kind, x, kernel_shape, ceil_mode, *settings)
    size = pair("kernel_shape", _two(kernel_shape, 1))
    window, picture = _window(x, kernel_shape, *settings), _feature_map(x)
    after, shares = [], []
    for n, extent in enumerate(picture.shape[2:]):
        padded, stride, span = window.before[n] + extent + window.after[n], window.stride[n], window.reach(size)[n]
        count = (padded - span + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and (count - 1) * stride >= window.before[n] + extent:
            count -= 1
        after.append((max(count, 1) - 1) * stride + span - window.before[n] - extent if count > 0 else window.after[n])
        taps_within = -(((count - 1) * stride - padded) // window.dilation[n])
        shares.append(1 if taps_within >= size[n] else taps_within / size[n])
    y = _like(calls.channels_last(Pool2d(kind, size, window._replace(after=(after[0], after[1]))), x=picture), x)
    return y, shares[2 - x.rank :]


def _pool_volume(kind: Any, x: Value, size: Any, ceil_mode: int, *settings: Any) -> tuple[Value, Any]:
    """Each plane, and then along the depth."""
    auto_pad, strides, dilations, pads = settings
    _check_lengths(x, kernel_shape=size, strides=strides, dilations=dilations, pads=pads)
    (batch, channels, depth, *plane), pads = x.shape, pads or [0] * 6
    strides, dilations = strides or [1] * 3, dilations or [1] * 3
    planes = x.swap(1, 2).reshape(batch * depth, channels, *plane)
    y, shares = pool(kind, planes, size[1:], ceil_mode, auto_pad, strides[1:], dilations[1:], pads[1:3] + pads[4:])
    plane = list(y.shape[2:])
    lines = y.reshape(batch, depth, channels, math.prod(plane)).swap(1, 2)
    settings = auto_pad, [strides[0], 1], [dilations[0], 1], [pads[0], 0, pads[3], 0]
    y, (share, _) = pool(kind, lines, [size[0], 1], ceil_mode, *settings)
    return y.reshape(*y.shape[:3], *plane), [share, *shares]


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
    y, shares = pool(kind, x, kernel_shape, ceil_mode, auto_pad, strides, dilations, pads)
    if count_include_pad and x.rank == 5 and max(dilations or [1]) > 1 and min(shares) < 1:
        raise UnsupportedError("ONNX and onnxruntime disagree on a dilated last window that passes the padding")
    for axis, share in enumerate(shares, 2):
        if count_include_pad and share < 1:
            y /= where(positions(y.shape, axis) < y.shape[axis] - 1, constant(1, y.dtype), share)
    return y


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
    mean, _ = pool("padded_mean", powers, kernel_shape, ceil_mode, auto_pad, strides, dilations, pads)
    return apply("power", mean * math.prod(kernel_shape), 1 / p).astype(x.dtype)
