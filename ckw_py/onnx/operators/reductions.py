"""Reductions, cumulative sums, softmax and the norms."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant, positions, where, widest_float
from ckw_py.library.convolution.window import Window
from ckw_py.library.pooling.op import Pool2d
from ckw_py.onnx.operators.elementwise import divide, power, truncated
from ckw_py.onnx.operators.registry import operator, single
from ckw_py.onnx.operators.shapes import flatten, squeeze

Axes = Sequence[int]


def _real(x: Value) -> Value:
    """In a type whose sums and squares neither overflow nor are rounded early."""
    return x.astype(dtypes.compute_type(x.dtype) if x.dtype.kind == "f" else widest_float())


def _reduce(name: str, x: Value, axes: Axes) -> Value:
    if not axes:
        return x
    if name in ("min", "max") and not math.prod(x.shape[axis] for axis in axes):
        low, high = dtypes.INTEGER_RANGE.get(x.dtype, (-math.inf, math.inf) if x.dtype.kind == "f" else (0, 1))
        return constant(high if name == "min" else low, x.dtype).broadcast_to(calls.reduce("sum", x, axes).shape)
    if name == "mean" and x.dtype.kind != "f":
        total = calls.reduce("sum", x, axes)
        return divide(total, constant(x.size // max(total.size, 1), total.dtype))
    return calls.reduce(name, x, axes)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    top = _reduce("max", x := _real(x), axes)
    top = where(apply("isinf", top), 0, top)
    return apply("log", _reduce("sum", apply("exp", x - top), axes)) + top


def _sum_of_squares(x: Value, axes: Axes) -> Value:
    x = _real(x) if x.dtype.kind == "f" else x
    return _reduce("sum", x * x, axes)


def _reduction(
    function: Callable[[Value, Axes], Value],
    x: Value,
    axes: Any = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    axes = [axes] if isinstance(axes, int) else axes
    axes = [*map(x.axis, axes)] if axes else [] if noop_with_empty_axes else [*range(x.rank)]
    result = truncated(function(x, axes), x.dtype)
    return result if keepdims else squeeze(result, axes)


_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    **{name.title(): partial(_reduce, name) for name in ("sum", "prod", "min", "max", "mean")},
    "L1": lambda x, axes: _reduce("sum", abs(x), axes),
    "L2": lambda x, axes: apply("sqrt", _sum_of_squares(_real(x), axes)),
    "LogSum": lambda x, axes: apply("log", _reduce("sum", _real(x), axes)),
    "LogSumExp": _log_sum_exp,
    "SumSquare": _sum_of_squares,
}
for _name, _function in _REDUCTIONS.items():
    _folds = _name in ("Sum", "Prod", "Min", "Max")
    operator(f"Reduce{_name}", settings=["axes"], folds=_folds)(partial(_reduction, _function))

operator("GlobalAveragePool", folds=False)(lambda x: _reduce("mean", x, range(2, x.rank)))
operator("GlobalMaxPool", folds=False)(lambda x: _reduce("max", x, range(2, x.rank)))


@operator("GlobalLpPool", folds=False)
def global_norm(x: Value, *, p: int = 2) -> Value:
    total = _reduce("sum", power(abs(_real(x)), constant(p)), range(2, x.rank))
    return apply("power", total, 1 / p).astype(x.dtype)


def _find(name: str, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    if select_last_index:
        place = x.shape[x.axis(axis)] - 1 - calls.reduce(name, x.part(axis, None, None, -1), [axis])
    else:
        place = calls.reduce(name, x, [axis])
    return place if keepdims else squeeze(place, [axis])


def _running(kind: Any, x: Value, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Value:
    axis, step = single(axis), -1 if reverse else 1
    return calls.accumulate(kind, x.part(axis, None, None, step), axis, bool(exclusive)).part(axis, None, None, step)


for _name in ("Max", "Min"):
    operator(f"Arg{_name}", folds=False)(partial(_find, f"arg{_name.lower()}"))
for _name in ("Sum", "Prod"):
    operator(f"Cum{_name}", settings=["axis"], folds=False)(partial(_running, _name.lower()))


def _along_lines(function: Callable[[Value, int], Value], x: Value, *, axis: int | None = None, opset: int) -> Value:
    if opset >= 13:
        return function(x, x.axis(-1 if axis is None else axis))
    # Earlier, a line took in all of the later axes.
    axis = x.axis(1 if axis is None else axis)
    return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), axis).reshape(*x.shape)


def _hardmax(x: Value, axis: int) -> Value:
    if not x.size:
        return x
    return apply("equal", calls.reduce("argmax", x, [axis]), positions(x.shape, axis)).astype(x.dtype)


operator("Softmax", folds=False)(partial(_along_lines, partial(calls.normalise, "softmax")))
operator("LogSoftmax", folds=False)(partial(_along_lines, lambda x, axis: calls.log_softmax(x, [axis])))
operator("Hardmax", folds=False)(partial(_along_lines, _hardmax))


def _normalised(kind: str, x: Value, axis: int, eps: float) -> Value:
    """Over all axes from `axis` on."""
    lines = x.reshape(*x.shape[: x.axis(axis)], flatten(x, axis=axis).shape[1])
    return calls.normalise(kind, lines, eps=eps).reshape(*x.shape)


def by_channel(values: Value, x: Value) -> Value:
    """One value for each channel of `x`, ready to broadcast."""
    return values.reshape(x.shape[1], *[1] * (x.rank - 2))


# Sums are taken in f32 or f64, whatever `stash_type` asks for.
@operator("LayerNormalization", only={"stash_type": (1, 16)}, folds=False)
def layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value, Value]:
    y, axes = _normalised("layer_norm", x, axis, epsilon) * scale, range(x.axis(axis), x.rank)
    mean, stash = _reduce("mean", _real(x), axes), dtypes.f32 if stash_type == 1 else dtypes.bf16
    deviation = _real(x) - mean
    inverse = 1 / apply("sqrt", _reduce("mean", deviation * deviation, axes) + epsilon)
    return y + bias if bias else y, mean.astype(stash), inverse.astype(stash)


@operator("RMSNormalization", folds=False)
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    wide = x.astype(dtypes.f64) if stash_type == 11 else x
    return _normalised("rms_norm", wide, axis, epsilon).astype(scale.dtype) * scale


@operator("InstanceNormalization", folds=False)
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _normalised("layer_norm", x, 2, epsilon) * by_channel(scale, x) + by_channel(bias, x)


@operator("GroupNormalization", folds=False)
def group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Value:
    groups = x.reshape(x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:])
    y = _normalised("layer_norm", groups, 2, epsilon)
    if opset < 21:  # The scale and bias were for each group.
        return (y * by_channel(scale, y) + by_channel(bias, y)).reshape(*x.shape)
    return y.reshape(*x.shape) * by_channel(scale, x) + by_channel(bias, x)


@operator("BatchNormalization", only={"training_mode": (0,)}, most_outputs=1)
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if not spatial:  # Before opset 9, each element of a sample could have statistics of its own.
        rows = flatten(x)
        return batch_norm(rows, scale, bias, mean, variance, epsilon=epsilon).reshape(*x.shape)
    real = _real(x if x.rank > 1 else x.reshape(-1, 1))
    scale, bias, mean, variance = (by_channel(each.astype(real.dtype), real) for each in (scale, bias, mean, variance))
    factor = scale / apply("sqrt", variance + epsilon)
    y: Value = real * factor + (bias - mean * factor)
    return y.astype(x.dtype).reshape(*x.shape)


@operator("LpNormalization", only={"p": (1, 2)}, folds=False)
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = _REDUCTIONS[f"L{p}"](_real(x), [x.axis(axis)])
    return where(apply("equal", norm, 0), 0, _real(x) / norm).astype(x.dtype)


@operator("LRN", folds=False)
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    if size < 1:
        raise ArgumentError(f"'size' is {size}, but must be at least 1")
    if not x.size:
        return x
    real, (batch, channels, *_) = _real(x), x.shape
    # The channels are pooled as the columns of a feature map. No window need reach past the last of them.
    before, after = min((size - 1) // 2, channels - 1), min(size // 2, channels - 1)
    squares, length = (real * real).reshape(batch, channels, 1, -1).swap(1, 3), before + 1 + after
    means = calls.channels_last(Pool2d("padded_mean", (1, length), Window.of(1, [(0, 0), (before, after)])), x=squares)
    total = means.swap(1, 3).reshape(*x.shape) * (alpha / size * length)
    return (real / apply("power", bias + total, beta)).astype(x.dtype)
