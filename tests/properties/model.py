"""What tiles mean, in NumPy alone. It has the names of ckw_py, so one text runs on both, and shares only the types."""

import functools
import math
from types import SimpleNamespace

import ml_dtypes
import numpy as np

import ckw_py as ckw

INTEGERS = (ckw.i8, ckw.i16, ckw.i32, ckw.i64, ckw.u8, ckw.u16, ckw.u32, ckw.u64)
HALVES = (ckw.f16, ckw.bf16)
FLOATS = (*HALVES, ckw.f32, ckw.f64)
TYPES = (ckw.bool_, *INTEGERS, *FLOATS)
_BY_NUMPY = {each.dtype: each for each in TYPES}
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


class Refused(Exception):
    """The language has no such operation."""


def held_as(dtype):
    return np.dtype(np.float32) if dtype in HALVES else dtype.dtype


def common_type(*operands):
    tiles = [each.dtype for each in operands if isinstance(each, Tile)]
    dtype = functools.reduce(_promote, tiles, ckw.bool_)
    if dtype.kind != "f" and any(isinstance(each, float) for each in operands):
        return ckw.f32
    return ckw.i64 if dtype is ckw.bool_ and any(type(each) is int for each in operands) else dtype


def _promote(a, b):
    if a is not b and ckw.bf16 in (a, b):
        other = b if a is ckw.bf16 else a
        return ckw.bf16 if other.itemsize == 1 else _promote(ckw.f32, other)
    common = _BY_NUMPY[np.promote_types(a.dtype, b.dtype)]
    if common is not ckw.f64 or ckw.f64 in (a, b):
        return common
    if "f" not in (a.kind, b.kind):
        raise Refused
    return ckw.f32


def _as(operand, dtype):
    try:
        return operand.array.astype(held_as(dtype)) if isinstance(operand, Tile) else np.array(operand, held_as(dtype))
    except OverflowError:
        raise Refused from None


def _elementwise(function, floats_only=False):
    def apply(*operands):
        dtype = common_type(*operands)
        dtype = ckw.f32 if floats_only and dtype.kind != "f" else dtype
        # An integer tile can be compared with any integer, whether or not its type holds that.
        exact = function in _COMPARISONS and dtype.kind in "iu"
        try:
            result = function(*(each if exact and type(each) is int else _as(each, dtype) for each in operands))
        except (TypeError, ValueError):
            raise Refused from None
        return Tile(result, dtype if dtype.kind == result.dtype.kind == "f" else None)

    return apply


def _inexact(function):
    """Rounded once from a wider type, since NumPy's own f32 functions may be as far off as a device's."""
    return _elementwise(lambda *arrays: function(*map(np.float64, arrays)).astype(arrays[0].dtype), floats_only=True)


def _power(base, exponent):
    if base.dtype.kind == "f":
        return np.power(np.float64(base), np.float64(exponent)).astype(base.dtype)
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # NumPy raises an error for a negative exponent. A kernel cannot, and gives the integer part.
    return np.power(base, np.where(exponent < 0, exponent & 1, exponent)) * ((exponent >= 0) | (abs(base) == 1))


# Between the two zeros NumPy's choice depends on the processor, and so does ours: NVIDIA's instruction takes
# -0.0 to be the smaller, and elsewhere it is the second operand.
zeros_are_ordered = False


def _extreme(function):
    def choose(a, b):
        first_wins = zeros_are_ordered and a.dtype == np.float32 and np.signbit(a) == (function is np.minimum)
        return np.where(a == b, np.where(first_wins, a, b), function(a, b))

    return _elementwise(choose)


def _to_integer(floats, dtype, saturate):
    """Without `saturate`, floats saturate to i32, or to a wider type if they need one, and then wrap."""
    landing = dtype if saturate or dtype.itemsize == 8 else ckw.i64 if dtype is ckw.u32 else ckw.i32
    limits = np.iinfo(landing.dtype)
    numbers = [0 if x != x else int(min(max(x, limits.min), limits.max)) for x in floats.ravel().tolist()]
    return np.array(numbers, landing.dtype).reshape(floats.shape).astype(dtype.dtype)


def _operator(function, floats_only=False):
    apply = _elementwise(function, floats_only)
    return (lambda self, other: apply(self, other)), (lambda self, other: apply(other, self))


def _reduction(function):
    return lambda self, axis=None, keepdims=False: Tile(
        function(self.array, axis, keepdims=keepdims),
        self.dtype if self.dtype.kind == "f" and function not in (np.any, np.all) else None,
    )


class Tile:
    def __init__(self, array, dtype=None):
        self.dtype = dtype or _BY_NUMPY[array.dtype]
        self.array = np.array(array).astype(held_as(self.dtype))
        self.shape = self.array.shape

    __add__, __radd__ = _operator(np.add)
    __sub__, __rsub__ = _operator(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide, floats_only=True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide)
    __mod__, __rmod__ = _operator(np.remainder)
    __pow__, __rpow__ = _operator(_power)
    __and__, __rand__ = _operator(np.bitwise_and)
    __or__, __ror__ = _operator(np.bitwise_or)
    __xor__, __rxor__ = _operator(np.bitwise_xor)
    __lshift__, __rlshift__ = _operator(np.left_shift)
    __rshift__, __rrshift__ = _operator(np.right_shift)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_elementwise, _COMPARISONS)
    __neg__, __abs__, __invert__, __matmul__ = map(_elementwise, (np.negative, np.absolute, np.invert, np.matmul))
    sum, prod, max, min, any, all = map(_reduction, (np.sum, np.prod, np.max, np.min, np.any, np.all))

    def argmax(self, axis, keepdims=False):
        return Tile(self.array.argmax(axis, keepdims=keepdims))

    def argmin(self, axis, keepdims=False):
        return Tile(self.array.argmin(axis, keepdims=keepdims))

    def to_layout(self, layout):
        return self

    def cumsum(self, axis):
        return Tile(self.array.cumsum(axis), self.dtype if self.dtype.kind == "f" else None)

    def cumprod(self, axis):
        return Tile(self.array.cumprod(axis), self.dtype if self.dtype.kind == "f" else None)

    def __index__(self):
        return int(self.array.item())

    def __getitem__(self, key):
        return Tile(self.array[key], self.dtype)

    def __setitem__(self, key, value):
        self.array[key] = _as(value, self.dtype)

    @property
    def T(self):
        return Tile(self.array.T, self.dtype)

    def stored(self):
        return self.array.astype(self.dtype.dtype)

    def astype(self, dtype, saturate=False):
        array = self.array
        if dtype.kind in "iu" and self.dtype.kind == "f":
            array = _to_integer(array, dtype, saturate)
        elif dtype.kind in "iu" and saturate and self.dtype.kind != "b":
            ours, theirs = np.iinfo(array.dtype), np.iinfo(dtype.dtype)
            array = array.clip(max(ours.min, theirs.min), min(ours.max, theirs.max))
        elif dtype.kind == "f" and saturate:
            largest = float(ml_dtypes.finfo(dtype.dtype).max)
            array = array if self.dtype.kind == "f" else array.astype(held_as(dtype))
            array = array.clip(-largest, largest) if largest < float(np.finfo(array.dtype).max) else array
        return Tile(array.astype(dtype.dtype), dtype)

    def view(self, dtype):
        row_bytes = self.dtype.itemsize * (self.shape[-1] if self.shape else 1)
        if (row_bytes % dtype.itemsize if self.shape else row_bytes != dtype.itemsize) or dtype is ckw.bool_:
            raise Refused
        return Tile(self.stored().copy("C").view(dtype.dtype), dtype)

    def reshape(self, *shape):
        if math.prod(self.shape) % math.prod(shape):
            raise Refused
        return Tile(self.array.reshape(shape), self.dtype)


def _concatenate(tiles, axis):
    dtype = common_type(*tiles)
    return Tile(np.concatenate([_as(each, dtype) for each in tiles], axis), dtype)


def _where(condition, yes, no):
    dtype = common_type(yes, no)
    return Tile(np.where(_as(condition, ckw.bool_), _as(yes, dtype), _as(no, dtype)), dtype)


def _rounding(function):
    return _elementwise(lambda x: function(x) if x.dtype.kind == "f" else x)


PAD_MODES = {"CLAMP": "edge", "WRAP": "wrap", "REFLECT": "reflect", "SYMMETRIC": "symmetric"}


def redirected(rule, at, length):
    """The coordinates that np.pad would read for these. An empty axis has none to offer."""
    if rule == "CLAMP" or length < 2:
        return np.clip(at, 0, max(length - 1, 0))
    period = np.pad(np.arange(length), (0, length - 2 * (rule == "REFLECT")), PAD_MODES[rule])
    return period[at % len(period)]


def philox(words, key):
    """Philox4x32-10, on words of 32 bits that are held in wider integers."""
    for turn in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        low, high = (key[0] + turn * 0x9E3779B9) % 2**32, (key[1] + turn * 0xBB67AE85) % 2**32
        words = [second >> 32 ^ words[1] ^ low, second % 2**32, first >> 32 ^ words[3] ^ high, first % 2**32]
    return words


def _random_words(seed, counter):
    seed, counter = (np.asarray(each).astype(np.uint64) for each in (seed, counter))
    return philox([counter % 2**32, counter >> 32, 0, 0], [seed % 2**32, seed >> 32])


def uniform(seed, counter):
    return np.float32((_random_words(seed, counter)[0] >> 8) / 2**24)


def normal(seed, counter):
    _, _, radius, angle = _random_words(seed, counter)
    return np.float32(np.sqrt(-2 * np.log((radius + 0.5) / 2**32)) * np.cos(2 * np.pi * angle / 2**32))


def normal_to_truncate(seed, counter):
    """A device's logarithm and cosine may differ in the last bits, so programs keep only whole sixteenths of a draw."""
    draws = normal(seed, counter)
    assert (abs(draws * 16 - np.rint(draws * 16)) > 1e-4).all(), "a draw is too near a step to be compared"
    return draws


# The atomics that commute.
COMBINERS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# Functions of two u32, as a prelude's text and in NumPy. Their names are ones that generated code would like to use.
PRELUDES = {
    "old": ("uint old(uint a, uint b) { return a * 3u + b; }", lambda a, b: a * 3 + b),
    "t1": ("#define t1(a, b) ((a) ^ ~(b))", lambda a, b: a ^ ~b),
    "top": ("uint top(uint a, uint b) { return old(b, a) >> 1; }", lambda a, b: (b * 3 + a) >> 1),
}
INEXACT_UNARY = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan", "tanh")
INEXACT_UFUNCS = ("cbrt", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arccosh", "arctanh")
_maximum, _minimum = _extreme(np.maximum), _extreme(np.minimum)

_CKW = SimpleNamespace(
    **{name: _inexact(getattr(np, name)) for name in INEXACT_UNARY},
    **{name: _elementwise(getattr(np, name)) for name in ("isnan", "isinf", "isfinite", "abs")},
    **{name: _rounding(getattr(np, name)) for name in ("floor", "ceil", "trunc", "round")},
    **{f"fast_{name}": _inexact(getattr(np, name)) for name in ("exp", "exp2", "log", "divide")},
    rsqrt=_inexact(lambda x: 1 / np.sqrt(x)),
    erf=_inexact(np.vectorize(math.erf)),
    maximum=_maximum,
    minimum=_minimum,
    clip=lambda x, low, high: _minimum(_maximum(x, low), high),
    where=_where,
    concatenate=_concatenate,
    random=SimpleNamespace(
        uniform=lambda seed, counter: Tile(uniform(seed.array, counter.array)),
        normal=lambda seed, counter: Tile(normal_to_truncate(seed.array, counter.array)),
    ),
    multiply_add=_elementwise(lambda a, b, c: a * b + c),
)
_NUMPY = SimpleNamespace(
    **{name: _inexact(getattr(np, name)) for name in (*INEXACT_UFUNCS, "arctan2", "hypot")},
    copysign=_elementwise(np.copysign, floats_only=True),
    logical_and=lambda a, b: a.astype(ckw.bool_) & b.astype(ckw.bool_),
    logical_or=lambda a, b: a.astype(ckw.bool_) | b.astype(ckw.bool_),
    logical_not=lambda a: ~a.astype(ckw.bool_),
)

# The globals under which a text runs on the device, and in the model.
_SHARED = {each.name: each for each in TYPES} | {"inf": math.inf, "nan": math.nan}
REAL_NAMES = _SHARED | {"ckw": ckw, "np": np, "Edge": ckw.Edge, "Layout": ckw.Layout}
MODEL_NAMES = REAL_NAMES | {"ckw": _CKW, "np": _NUMPY}


def special_values(dtype):
    if dtype is ckw.bool_:
        return np.array([False, True])
    if dtype.kind != "f":
        limits, bits = np.iinfo(dtype.dtype), 8 * dtype.itemsize
        numbers = [0, 1, 2, 3, 7, -1, -2, -7, bits - 1, bits, bits + 1, 64, 100, 255, 256, 65519, 65520, 2**31, 2**32]
        numbers += [2**24 + 1, 2**60 + 2**36 + 1]  # The second is rounded wrongly on a way to f32 through f64.
        numbers += [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.max // 2 + 1]
        return np.array(sorted({each for each in numbers if limits.min <= each <= limits.max}), dtype.dtype)
    limits = ml_dtypes.finfo(dtype.dtype)
    numbers = [0.0, 0.5, 1, 2.5, 7, math.inf, float(limits.max), float(limits.smallest_subnormal), 2.0**31, 2.0**63]
    numbers += [-each for each in numbers]
    numbers += [math.nan, 0.1, 1.5, 2, 3, -128.9, 255.9, 65519, 65520, 2.0**32, 2.0**64, float(limits.tiny)]
    numbers += [1 + 2**-8, 1 + 2**-11, 1 + 2**-11 + 2**-40]  # Ties for the halves, and just past one.
    with np.errstate(over="ignore"):
        return np.array(numbers).astype(dtype.dtype)


def differing(found, wanted):
    """Where the bits differ. All NaNs count as one, since processors disagree on their sign and payload."""
    bits = f"u{found.dtype.itemsize}"
    with np.errstate(invalid="ignore"):
        return (found.view(bits) != wanted.view(bits)) & ~((found != found) & (wanted != wanted))
