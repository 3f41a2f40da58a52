"""Each operator, function and cast once, and the values at which OpenCL's own differ from NumPy's."""

import math
import operator

import ml_dtypes
import numpy as np

import ckw_py as ckw

ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
BITWISE = ["and_", "or_", "xor", "lshift", "rshift"]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


def test_operators(probe):
    for dtype, names in ((np.float32, ARITHMETIC + COMPARISONS), (np.int16, ARITHMETIC + COMPARISONS + BITWISE)):
        a, b = np.array([-7, 7, 2, 9], dtype), np.array([2, 3, 2, 5], dtype)
        x, y = probe.tile(a), probe.tile(b)
        for function in (getattr(operator, name) for name in names):
            probe.expect(function(x, y), function(a, b))
            probe.expect(function(3, y), function(3, b))
            probe.expect(function(x[0], 2), function(a[0], 2))
        for function in (
            operator.neg,
            operator.pos,
            abs,
            lambda t: t**2,
            lambda t: divmod(t, 4)[1],
            lambda t: divmod(20, t)[0],
            lambda t: np.maximum(t, 3),
        ):
            probe.expect(function(x), function(a))
        probe.expect(x / y, np.float32(a / b), rtol=1e-6)
        probe.expect(ckw.clip(x, -1, y), np.clip(a, -1, b))
        probe.expect(ckw.multiply_add(x, y, 1), a * b + 1)
        for function in (operator.and_, operator.or_, operator.xor, lambda p, _: ~p):
            probe.expect(function(x > 2, y > 2), function(a > 2, b > 2))
    probe.expect(~x, ~a)
    probe.check()


def test_in_place_operators(probe):
    a = np.int32([-7, 7, 2, 9])
    variable = probe.w.var(probe.tile(a))
    for name in ("iadd", "imul", "ilshift", "isub", "ixor", "ifloordiv", "ior", "ipow", "irshift", "imod", "iand"):
        assert getattr(operator, name)(variable, 3) is variable
        probe.expect(variable, getattr(operator, name)(a, 3).copy())
    probe.check()


def test_functions(probe):
    a = np.float32([0.25, 1.5, 2.5, 0.75])
    x = probe.tile(a)
    for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan", "tanh"):
        probe.expect(getattr(ckw, name)(x), getattr(np, name)(a), rtol=2e-6)
    for name in ("floor", "ceil", "trunc", "round", "abs"):
        probe.expect(getattr(ckw, name)(-x), getattr(np, name)(-a))
    for name in ("exp", "exp2", "log"):
        probe.expect(getattr(ckw, f"fast_{name}")(x), getattr(np, name)(a), rtol=1e-3)
    probe.expect(ckw.fast_exp2(x * np.float32(-np.inf)), np.zeros_like(a))
    probe.expect(ckw.fast_divide(1, x), 1 / a, rtol=1e-3)
    probe.expect(ckw.rsqrt(x), 1 / np.sqrt(a), rtol=2e-6)
    probe.expect(ckw.erf(x), [math.erf(each) for each in a], rtol=2e-6)
    probe.expect(x**x, a**a, rtol=2e-6)
    special = np.float32([np.nan, np.inf, -np.inf, 1])
    for name in ("isnan", "isinf", "isfinite"):
        probe.expect(getattr(ckw, name)(probe.tile(special)), getattr(np, name)(special))
    probe.check()


def test_casts(probe, device):
    a = np.float32([-300.7, -1.5, 2.9, 70000])
    x = probe.tile(a)
    for dtype in INTEGERS:
        limits = np.iinfo(dtype)
        probe.expect(x.astype(dtype, saturate=True), np.clip(np.float64(a), limits.min, limits.max).astype(dtype))
        probe.expect(x.astype(ckw.i32).astype(dtype), a.astype(np.int32).astype(dtype))
    probe.expect(x.astype(ckw.bf16), a.astype(ml_dtypes.bfloat16))
    probe.expect(x.astype(ckw.f16), np.float16([-300.7, -1.5, 2.9, np.inf]))
    probe.expect(x.astype(ckw.f16, saturate=True), np.float16([-300.7, -1.5, 2.9, 65504]))
    if device.target.fp64:
        probe.expect(x.astype(ckw.f64) * 0.1, np.float64(a) * 0.1)
    probe.expect(x.view(ckw.u32), a.view(np.uint32))
    probe.check()


def test_true_is_one_at_every_width(probe):
    for dtype in INTEGERS[:4]:
        x = probe.tile([1, 5, 3, 7], dtype)
        probe.expect((x > 4).astype(dtype), [0, 1, 0, 1])
        probe.expect((x[1] > 4).astype(dtype), 1)
        probe.expect(ckw.where(x > 4, x, -x), [-1, 5, -3, 7])
        probe.expect(ckw.where(probe.tile([1, 5, 3, 7], np.float32) > 4, x, 0), [0, 5, 0, 7])
    probe.check()


def test_special_values(probe):
    literals = np.float32([np.inf, -np.inf, np.nan, -0.0, 1.23456789])
    assert literals.view(np.uint32)[-1] == 0x3F9E0652
    probe.expect(
        probe.w.constant([math.inf, -math.inf, math.nan, -0.0, 1.23456789]).view(ckw.u32), literals.view(np.uint32)
    )
    for make in (probe.tile, probe.w.constant):  # On the device, and folded while recording.
        seven, zero = make(7, np.int32), make(0, np.int32)
        probe.expect(-seven // 2, -4)
        probe.expect(-seven % 2, 1)
        probe.expect(seven // zero, 0)
        probe.expect(seven << (zero + 33), 0)
        probe.expect(ckw.maximum(make(math.nan, np.float32), 0), math.nan)
        probe.expect(ckw.round(make(2.5, np.float32)), 2)
        probe.expect(make(200, np.uint8) < 300, True)
        probe.expect(make(200, np.uint8) == -56, False)
    probe.check()
