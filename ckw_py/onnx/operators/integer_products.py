"""Products of 8-bit integers. The kernels multiply plain i8, and sums of the factors make up for the zero points."""

from collections.abc import Sequence
from math import prod
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Constant, Value, constant, number_in, traced_target, where
from ckw_py.library.convolution.work import LEAST_PIXEL_CHANNELS
from ckw_py.library.quantisation.levels import MatmulOfLevels
from ckw_py.onnx.operators.quantising import Signed, quantise, signed, spread
from ckw_py.onnx.operators.reductions import by_channel
from ckw_py.onnx.operators.registry import operator
from ckw_py.onnx.operators.windows import WINDOW_LIMITS, convolve, padding_of

# A sum of this many products of 8-bit differences is exact in f32, which a CPU multiplies faster than i32.
_EXACT_IN_F32 = 2**24 // 255**2


def _signed(x: Value, zero: Value | None) -> tuple[Signed, Value]:
    """With a zero point in i32 that keeps their difference."""
    if zero and zero.dtype is not x.dtype:
        raise ArgumentError(f"a factor is {x.dtype}, but its zero point is {zero.dtype}")
    zero = signed(zero or constant(0, x.dtype)).values.astype(dtypes.i32)
    if isinstance(zero, Constant) and len(set(zero.data.flat)) == 1:
        zero = constant(zero.data.flat[0], dtypes.i32)
    return signed(x), zero


def _sum(x: Value, axes: Sequence[int]) -> Value:
    return calls.reduce("sum", x, axes).astype(dtypes.i32)


def _by_row(values: Value, a: Value) -> Value:
    return values.reshape(-1, 1) if values.rank == 1 and a.rank > 1 else values


def _single(values: Value) -> Value:
    return values.reshape() if values.size == 1 else values


@operator("MatMulInteger", folds=False)
def matmul_integers(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    (left, a_zero), (right, b_zero) = _signed(a, a_zero and _by_row(_single(a_zero), a)), _signed(b, b_zero)
    shape = calls.call(MatmulOfLevels(), a=a, b=b).shape
    left = Signed(left.values.reshape(1, a.size)) if a.rank == 1 else left
    columns = right.values.reshape(b.size, 1) if b.rank == 1 else right.values
    return _product(left, a_zero, columns, _single(b_zero)).reshape(*shape)


def _product(a: Signed, a_zero: Value, b: Value, b_zero: Value) -> Value:
    """What follows from `b` alone is kept apart, since for a weight it is worked out once."""
    product = calls.call(MatmulOfLevels(), a=a.values, b=b)
    if number_in(b_zero) != 0:
        # Once broadcast, the sums join the product's epilogue.
        product -= b_zero * a.row_sums.broadcast_to(product.shape).astype(dtypes.i32)
    if number_in(a_zero) != 0:
        product -= a_zero * (_sum(b, [-2]) - b_zero * b.shape[-2])
    return product


@operator("ConvInteger", **WINDOW_LIMITS)
def convolve_integers(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    maps, x_zero = _signed(x, x_zero and x_zero.reshape())
    weights, w_zero = _signed(w, w_zero and spread(w_zero, w, 0, 0))
    x, w, padding = maps.values, weights.values, padding_of(x, w.shape[2:], auto_pad, strides, dilations, pads)
    window: dict[str, Any] = {"dilations": dilations, "group": group, "strides": strides}
    if traced_target().kind == "cpu":
        if group == 1 and all(n == 1 for n in (*w.shape[2:], *(strides or ()))) and not any(map(any, padding)):
            pixels, matrix = Signed(x.transpose(0, *range(2, x.rank), 1)), w.reshape(*w.shape[:2]).swap()
            y = _product(pixels, x_zero, matrix, w_zero.reshape(w_zero.size))
            return y.transpose(0, -1, *range(1, x.rank - 1))
        if w.shape[1] < LEAST_PIXEL_CHANNELS:  # Too few to take in pairs, so the type may as well hold the differences.
            wide = dtypes.f32 if prod(w.shape[1:]) <= _EXACT_IN_F32 else dtypes.i32
            x, w = ((each.astype(dtypes.i32) - zero).astype(wide) for each, zero in ((x, x_zero), (w, w_zero)))
            return convolve(x, w, auto_pad=auto_pad, pads=pads, **window).astype(dtypes.i32)
    x, w = x.astype(dtypes.i8), w.astype(dtypes.i8)
    if number_in(x_zero) == 0:
        window |= {"auto_pad": auto_pad, "pads": pads}
    else:
        x = _padded(x, padding, x_zero.astype(dtypes.i8))
    y = convolve(x, w, **window)
    if number_in(x_zero) != 0:
        y -= x_zero * by_channel(_sum(w.astype(dtypes.i32) - w_zero, range(1, w.rank)), y)
    if number_in(w_zero) != 0:
        sums = convolve(x, constant(1, dtypes.i8).broadcast_to((group, *w.shape[1:])), **window)
        if 1 < group < y.shape[1]:
            sums = calls.gather(sums, constant([n * group // y.shape[1] for n in range(y.shape[1])], dtypes.i64), 1)
        y -= (by_channel(w_zero, y) if w_zero.rank else w_zero) * sums
    return y


def _padded(x: Value, padding: Sequence[tuple[int, int]], fill: Value) -> Value:
    """With the channels last in memory, as convolution reads them."""
    x, widths = x.transpose(0, *range(2, x.rank), 1), [(0, 0), *padding, (0, 0)]
    if (number := number_in(fill)) is not None:
        x = calls.pad(x, widths, "constant", number)
    elif any(map(any, padding)):
        inside = calls.pad(constant(True).broadcast_to((1, *x.shape[1:-1], 1)), widths, "constant", False)
        x = where(inside, calls.pad(x, widths, "constant", 0), fill)
    return x.transpose(0, -1, *range(1, x.rank - 1))


def _requantised(total: Value, scales: Sequence[Value], zero: Value) -> Value:
    """The `scales` are those of the two factors and of the result."""
    first, second, result = (_single(each).astype(dtypes.f32) for each in scales)
    (factor := first * second / result).broadcast_to(total.shape)  # Refuses scales that would widen the result.
    return quantise(total.astype(dtypes.f32) * factor, constant(1, dtypes.f32), zero.reshape())


@operator("QLinearMatMul", folds=False)
def matmul_quantised(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    return _requantised(matmul_integers(a, b, a_zero, b_zero), [_by_row(a_scale, a), b_scale, scale.reshape()], zero)


@operator("QLinearConv", **WINDOW_LIMITS)
def convolve_quantised(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    y = convolve_integers(
        x, w, x_zero, w_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    scales = x_scale.reshape(), spread(w_scale, y, 1, 0), scale.reshape()
    return _requantised(y + by_channel(bias, y) if bias else y, scales, zero)
