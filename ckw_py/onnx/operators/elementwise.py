"""Arithmetic, logic, activations and casts. Those that ONNX defines by others are left to that definition."""

import functools
from functools import partial
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.errors import UnsupportedError
from ckw_py.graph.values import (
    Constant,
    Value,
    apply,
    common_shape,
    constant,
    has_sizes,
    number_in,
    where,
    widest_float,
)
from ckw_py.onnx.operators.registry import TYPES, operator, single

_LARGEST_F32 = float(np.finfo(np.float32).max)
_STEPS = """
    Abs:absolute Acos:arccos Acosh:arccosh Add:add And:bitwise_and Asin:arcsin Asinh:arcsinh Atan:arctan Atanh:arctanh
    BitwiseAnd:bitwise_and BitwiseNot:invert BitwiseOr:bitwise_or BitwiseXor:bitwise_xor Ceil:ceil Cos:cos Cosh:cosh
    Equal:equal Exp:exp Expm1:expm1 Floor:floor IsNaN:isnan Less:less LessOrEqual:less_equal Log:log
    Log1p:log1p Mul:multiply Neg:negative Not:invert Or:bitwise_or Round:rint Sigmoid:sigmoid Sin:sin Sinh:sinh
    Sqrt:sqrt Sub:subtract Tan:tan Tanh:tanh Where:where Xor:bitwise_xor
"""
for _name, _step in (each.split(":") for each in _STEPS.split()):
    operator(_name, folds=_name != "Sigmoid")(partial(apply, _step))

operator("Greater")(lambda a, b: a > b)
operator("GreaterOrEqual")(lambda a, b: a >= b)
operator("Identity")(lambda x: x)
operator("Max")(lambda *parts: functools.reduce(partial(apply, "maximum"), parts))
operator("Min")(lambda *parts: functools.reduce(partial(apply, "minimum"), parts))
operator("Sum")(lambda *parts: sum(parts[1:], parts[0]))
operator("Reciprocal")(lambda x: 1 / x)
operator("Sign")(lambda x: where(x > 0, 1, where(x < 0, -1, x)))
operator("BitCast", only={"to": set(TYPES) - {9}}, folds=False)(lambda x, *, to: apply("bitcast", x, dtype=TYPES[to]))
# `saturate` and `round_mode` bear only on 8-bit floats.
operator("Cast", only={"to": TYPES})(lambda x, *, to, saturate=1, round_mode="": x.astype(TYPES[to]))
operator("CastLike", unread=["like"])(lambda x, like, *, saturate=1, round_mode="": x.astype(like.dtype))


@operator("Mean")
def mean(*parts: Value) -> Value:
    first, *rest = (each.astype(dtypes.compute_type(each.dtype)) for each in parts)
    return (sum(rest, first) / len(parts)).astype(parts[0].dtype)


@operator("Erf", folds=False)
def erf(x: Value) -> Value:
    return apply("erf", x if x.dtype.kind == "f" else x.astype(dtypes.f32)).astype(x.dtype)


@operator("Div")
def divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a / b
    if has_sizes(a) and all(isinstance(each, Constant) and (each.data >= 0).all() for each in (a, b)):
        return a // b  # Asking for the remainder would split the size class.
    return a // b + (apply("not_equal", a % b, 0) & ((a < 0) ^ (b < 0))).astype(a.dtype)  # Toward zero.


@operator("Mod")
def remainder(a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not fmod:
        return a % b
    return apply("copysign", abs(a) % abs(b), a) if a.dtype.kind == "f" else a - divide(a, b) * b


@operator("Pow")
def power(base: Value, exponent: Value) -> Value:
    if (count := number_in(exponent)) in (1, 2, 3):
        product = functools.reduce(partial(apply, "multiply"), [base] * int(count))
        return product.broadcast_to(common_shape(base.shape, exponent.shape))
    if base.dtype.kind != "f":
        return _integer_power(base, exponent)
    dtype = dtypes.f64 if dtypes.f64 in (base.dtype, exponent.dtype) else dtypes.f32
    real = base.astype(dtype)
    result = apply("power", real, exponent.astype(dtype))
    if exponent.dtype.kind != "f" and (count is None or abs(count) > 2**24):  # As a float, it might no longer be odd.
        result = where((exponent & 1).astype(dtypes.bool_), apply("copysign", result, real), result)
    return result.astype(base.dtype)


def _integer_power(base: Value, exponent: Value) -> Value:
    # A negative power leaves a fraction, which is dropped, unless the base is 1 or -1.
    whole = apply("power", base.astype(dtypes.u64), abs(exponent.astype(dtypes.i64)).astype(dtypes.u64))
    whole = where((exponent < 0) & ~apply("equal", abs(base), 1), 0, whole.astype(base.dtype))
    if exponent.dtype.kind != "f":
        return whole
    real = truncated(apply("power", base.astype(widest_float()), exponent.astype(widest_float())), base.dtype)
    return where(apply("equal", apply("floor", exponent), exponent), whole, real)


def truncated(x: Value, dtype: dtypes.DType) -> Value:
    """As `dtype`. A root or power that should be whole may fall a few ulps short, and must not lose 1 for that."""
    if x.dtype.kind == "f" and dtype.kind != "f":
        nearest = apply("rint", x)
        x = where(abs(x - nearest) <= abs(x) * (2 * float(np.finfo(x.dtype.dtype).eps)), nearest, x)
    return x.astype(dtype)


@operator("BitShift", only={"direction": ("LEFT", "RIGHT")})
def shift(x: Value, count: Value, *, direction: str) -> Value:
    return apply(f"{direction.lower()}_shift", x, count)


@operator("IsInf")
def is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    x = apply("astype", x, dtype=x.dtype)  # Within a kernel, f16 and bf16 are wider and would not overflow.
    return apply("isinf", x) & ((x < 0) & bool(detect_negative) | (x > 0) & bool(detect_positive))


@operator("Clip")
def clip(
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    opset: int,
    min: float = -_LARGEST_F32,
    max: float = _LARGEST_F32,
) -> Value:
    if opset < 11:  # The bounds were attributes.
        return apply("minimum", max, apply("maximum", min, x))
    x = apply("maximum", low.reshape(), x) if low else x
    return apply("minimum", high.reshape(), x) if high else x


@operator("Relu")
def relu(x: Value) -> Value:
    return apply("maximum", 0, x)  # With the bound first, a CPU does this in one instruction.


@operator("Gelu", only={"approximate": ("none", "tanh")}, folds=False)
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return apply("gelu" if approximate == "none" else "tanh_gelu", x)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return apply("minimum", 1, relu(x * alpha + beta))


@operator("Selu")
def selu(x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return elu(x, alpha=alpha) * gamma


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x < 0, alpha * apply("expm1", x), x)


operator("Celu")(lambda x, *, alpha=1.0: where(x < 0, alpha * apply("expm1", x / alpha), x))
operator("LeakyRelu")(lambda x, *, alpha=0.01: where(x < 0, x * alpha, x))
operator("PRelu")(lambda x, slope: where(x < 0, x * slope, x))
operator("ThresholdedRelu")(lambda x, *, alpha=1.0: where(x > alpha, x, 0))
operator("Softsign")(lambda x: x / (1 + abs(x)))
operator("Softplus")(lambda x: relu(x) + apply("log1p", apply("exp", -abs(x))))


@operator("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.dtype.kind == "f" else x.astype(widest_float())
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).astype(x.dtype)


def _drops(given: dict[str, Any], _: Any) -> str | None:
    return "in training mode" if np.any(given.get("training")) and np.any(given.get("ratio", 0.5)) else None


@operator("Dropout", settings=["ratio", "training"], lacks=_drops)
def dropout(
    x: Value, ratio: float | None = None, training: bool = False, *, seed: Any = None, opset: int
) -> tuple[Value, Value]:
    if single(training) and single(ratio) != 0:
        raise UnsupportedError("training mode is not supported")
    return x, constant(1, x.dtype if opset < 10 else dtypes.bool_).broadcast_to(x.shape)
