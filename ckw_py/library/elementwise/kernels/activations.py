"""Activation functions of tiles. Each keeps a float tile's type, and passes NaN on.

Bounds come first in `minimum` and `maximum`, which a CPU then does in one instruction.
"""

import math

import ckw_py as ckw

LOG2_E = math.log2(math.e)

# Minimax fits of log2(P(Z < -a)) for a normal Z, highest power first. The first gives GELU an absolute error of
# 6e-8. The second gives it a relative error of 8e-5 wherever the result is a normal f16.
_LOG_TAIL = (
    -9.4098215e-07, 1.6274469e-05, -7.6260025e-05, -0.00039750017, 0.0073888483, -0.052703705, -0.45914865,
    -1.1511106, -1.0,
)  # fmt: skip
_LOG_TAIL_FOR_HALVES = (-0.000340903, 0.0060397144, -0.04902541, -0.46287796, -1.1499412, -1.0)
# By here both tails have underflowed to 0.
_TAIL_END = 16.0


def relu(x: ckw.Tile) -> ckw.Tile:
    return ckw.maximum(False, x)  # False is the one zero that takes any type.


def leaky_relu(x: ckw.Tile, slope: float) -> ckw.Tile:
    return ckw.where(x < 0, x * slope, x)


def elu(x: ckw.Tile, alpha: float) -> ckw.Tile:
    return ckw.where(x < 0, alpha * ckw.expm1(x), x)


def sigmoid(x: ckw.Tile) -> ckw.Tile:
    return ckw.fast_divide(1.0, 1.0 + ckw.fast_exp2(x * -LOG2_E))


def silu(x: ckw.Tile) -> ckw.Tile:
    return _gated(x, sigmoid(x))


def softplus(x: ckw.Tile) -> ckw.Tile:
    x = _as_float(x)
    return relu(x) + ckw.log1p(ckw.exp(-abs(x)))


def hard_sigmoid(x: ckw.Tile) -> ckw.Tile:
    return ckw.minimum(1.0, relu((x + 3.0) * (1 / 6)))


def hard_swish(x: ckw.Tile) -> ckw.Tile:
    return _gated(x, hard_sigmoid(x))


def gelu(x: ckw.Tile) -> ckw.Tile:
    """x * P(Z < x), as relu(x) - |x| * P(Z < -|x|): no branch, no division, and nothing that cancels."""
    x = _as_float(x)
    if x.dtype is ckw.f64:
        return _gated(x, 0.5 + 0.5 * ckw.erf(x * math.sqrt(0.5)))
    distance = ckw.minimum(_TAIL_END, abs(x))
    first, second, *rest = _LOG_TAIL if x.dtype is ckw.f32 else _LOG_TAIL_FOR_HALVES
    log_tail = ckw.multiply_add(distance, first, second)
    for coefficient in rest:
        log_tail = ckw.multiply_add(log_tail, distance, coefficient)
    return ckw.multiply_add(-distance, ckw.fast_exp2(log_tail), relu(x))


def tanh_gelu(x: ckw.Tile) -> ckw.Tile:
    x, scale = _as_float(x), 2 * math.sqrt(2 / math.pi)
    return _gated(x, sigmoid(x * ckw.multiply_add(x * x, 0.044715 * scale, scale)))


def _as_float(x: ckw.Tile) -> ckw.Tile:
    return x if x.dtype.kind == "f" else x * 1.0


def _gated(x: ckw.Tile, gate: ckw.Tile) -> ckw.Tile:
    """x * gate, for a gate that is 0 far to the left, where -inf * 0 would be NaN."""
    return ckw.maximum(-1e4, x) * gate
