"""Constructors that fold constants and drop what the facts decide.

Beside NumPy's arithmetic there are these operations:
  pack, slice, splat   join vectors; take elements from `detail` on; repeat a scalar
  cast, saturate, bitcast
  below(x, limit)      x, which the caller knows to lie in [0, limit)
  scale(x, stride)     a product that is part of an offset, and so cannot overflow
  address(offset)      a pointer into the memory in `detail`
  address_bits(address)   the pointer as a number: u32 for local memory, u64 for global
  load(address, stride), texel(address, x, y)
  load(address, 1, first, stop, others)   just those elements, with the rest from `others`
  dot(a, b)            the sum of the products of two vectors of four 8-bit integers
  dot_pairs(a, b)      for each i32, the sum of the products of its two 16-bit halves
  size(x)              x, an extent, which the host has checked
  uniform(x)           x, which the caller knows to be the same in the whole group
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number, bool_, i64
from ckw_py.ir import facts
from ckw_py.ir.expr import Const, Expr, Facts, Memory, Op, Param, ParamKind
from ckw_py.ir.semantics import COMPARISONS, compute
from ckw_py.ir.variant import SIZE_LIMIT


def const(dtype: DType, value: Number, width: int = 1) -> Const:
    value = dtypes.round_to(dtype, value)
    known = Facts(int(value), int(value), abs(int(value))) if dtype.kind in "iu" else None
    return Const(dtype, width, known, value)


@lru_cache(maxsize=1024)
def index(value: int) -> Const:
    return const(i64, value)


TRUE, FALSE = const(bool_, True), const(bool_, False)


def param(kind: ParamKind, name: str, dtype: DType = i64, axis: int = 0) -> Param:
    known = facts.UNKNOWN.get(dtype)
    if known and kind != "scalar":
        known = Facts(-SIZE_LIMIT if kind in ("offset", "stride") else 0, SIZE_LIMIT)
    return Param(dtype, 1, known, kind, name, axis)


def feature(name: str) -> Param:
    """Whether the target has an ability; decided when the kernel is lowered."""
    return param("feature", name, bool_)


# Only the driver's preprocessor can tell.
ON_POCL = feature("pocl")


def shuffles(lanes: int) -> Param:
    """The feature that each run of this many work-items can exchange registers. A kernel may have to ask for it."""
    return feature(f"shuffle_{lanes}")


def shuffled_lanes(param: Param) -> int:
    """The argument of `shuffles`, or 0 for any other parameter."""
    name, _, lanes = param.name.partition("_")
    return int(lanes) if (param.kind, name) == ("feature", "shuffle") else 0


def make(name: str, dtype: DType, width: int, args: tuple[Expr, ...], detail: int | Memory | None = None) -> Expr:
    """Any operation, folded."""
    for arg in args:
        if type(arg) is not Const:
            break
    else:
        if args and (value := compute(name, dtype, [arg.value for arg in args if type(arg) is Const])) is not None:
            return const(dtype, value, width)
    rule = _RULES.get(name)
    if rule and (simpler := rule(name, dtype, width, args, detail)) is not None:
        return simpler
    known = facts.derive(name, dtype, args) if name != "address" else None
    if known is not None and known.low == known.high:
        return const(dtype, known.low, width)
    return Op(dtype, width, known, name, args, detail)


def apply(name: str, *args: Expr | int) -> Expr:
    """An operation on operands of one type and width. Python integers stand for i64 constants."""
    operands = tuple([index(arg) if isinstance(arg, int) else arg for arg in args])
    last = operands[-1]
    return make(name, bool_ if name in COMPARISONS else last.dtype, last.width, operands)


def add(a: Expr | int, b: Expr | int) -> Expr:
    return apply("add", a, b)


def subtract(a: Expr | int, b: Expr | int) -> Expr:
    return apply("subtract", a, b)


def multiply(a: Expr | int, b: Expr | int) -> Expr:
    return apply("multiply", a, b)


def less(a: Expr | int, b: Expr | int) -> Expr:
    return apply("less", a, b)


def ceil_divide(a: Expr, b: int) -> Expr:
    return apply("floor_divide", add(a, b - 1), b)


def all_of(terms: Iterable[Expr]) -> Expr:
    return make("logical_and", bool_, 1, tuple(terms) or (TRUE,))


def any_of(terms: Iterable[Expr]) -> Expr:
    return make("logical_or", bool_, 1, tuple(terms) or (FALSE,))


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return condition.args if type(condition) is Op and condition.name == "logical_and" else (condition,)


def cast(value: Expr, dtype: DType) -> Expr:
    return make("cast", dtype, value.width, (value,))


def elements(vector: Expr, start: int, width: int = 1) -> Expr:
    return make("slice", vector.dtype, width, (vector,), start)


def splat(scalar: Expr, width: int) -> Expr:
    return make("splat", scalar.dtype, width, (scalar,))


def pack(parts: Sequence[Expr]) -> Expr:
    return make("pack", parts[0].dtype, sum(part.width for part in parts), tuple(parts))


def address(memory: Memory, offset: Expr) -> Expr:
    return Op(dtypes.storage_type(memory.dtype), 1, None, "address", (offset,), memory)


def address_bits(pointer: Expr) -> Expr:
    assert isinstance(pointer, Op) and isinstance(pointer.detail, Memory)
    return make("address_bits", dtypes.u32 if pointer.detail.space == "local" else dtypes.u64, 1, (pointer,))


def load(pointer: Expr, stride: Expr, width: int, *part: Expr) -> Expr:
    return make("load", pointer.dtype, width, (pointer, stride if width > 1 else index(1), *part))


def value_of(expr: Expr) -> Number | None:
    return expr.value if type(expr) is Const else None


def split_constant(expr: Expr) -> tuple[Expr, int]:
    """An integer as (the rest, a constant term)."""
    if type(expr) is Const:
        return const(expr.dtype, 0, expr.width), int(expr.value)
    if type(expr) is Op and expr.name == "add" and type(term := expr.args[1]) is Const:
        return expr.args[0], int(term.value)
    return expr, 0


_Args = tuple[Expr, ...]
_Detail = int | Memory | None


def _fold_sum(name: str, dtype: DType, width: int, args: _Args, _: _Detail) -> Expr | None:
    """Keeps the constant term of an integer sum outermost, where guards and offsets can see it."""
    if dtype.kind == "f":
        return None
    a, b = args
    if type(b) is Const:
        if b.value == 0:
            return a
        rest, term = split_constant(a)
        term += int(b.value) if name == "add" else -int(b.value)
        if term == 0:
            return rest
        return None if name == "add" and rest is a else make("add", dtype, width, (rest, const(dtype, term, width)))
    if type(a) is Const:
        return make("add", dtype, width, (b, a)) if name == "add" else None
    (a_rest, a_term), (b_rest, b_term) = split_constant(a), split_constant(b)
    if not (a_term or b_term):
        return const(dtype, 0, width) if name == "subtract" and a == b else None
    term = a_term + b_term if name == "add" else a_term - b_term
    return make("add", dtype, width, (make(name, dtype, width, (a_rest, b_rest)), const(dtype, term, width)))


def _fold_product(_name: str, _dtype: DType, _width: int, args: _Args, _: _Detail) -> Expr | None:
    a, b = args
    if value_of(a) == 1 or value_of(b) == 1:
        return b if value_of(a) == 1 else a
    return None


def _fold_division(name: str, dtype: DType, width: int, args: _Args, _: _Detail) -> Expr | None:
    a, b = args
    if a.facts is None or b.facts is None:
        return None
    if name == "floor_divide":
        return a if value_of(b) == 1 else None
    if type(b) is Const and b.value and a.facts.multiple % b.value == 0:
        return const(dtype, 0, width)
    return a if a.facts.low >= 0 and a.facts.high < b.facts.low else None


def _fold_extreme(name: str, _dtype: DType, _width: int, args: _Args, _: _Detail) -> Expr | None:
    for low, high in (args, args[::-1]):
        if low.facts and high.facts and (low.facts.high <= high.facts.low or low == high):
            return low if name == "minimum" else high
    return None


def _fold_comparison(name: str, _dtype: DType, width: int, args: _Args, _: _Detail) -> Expr | None:
    a, b = args[0].facts, args[1].facts
    if a is None or b is None:
        return None
    below = a.high < b.low or (a.below is not None and a.below == args[1])
    if name == "less":
        decided = True if below else False if a.low >= b.high else None
    elif name == "less_equal":
        decided = True if below or a.high <= b.low else False if a.low > b.high else None
    else:
        decided = name == "not_equal" if below or a.low > b.high else None
    return None if decided is None else const(bool_, decided, width)


def _fold_logic(name: str, _dtype: DType, width: int, args: _Args, _: _Detail) -> Expr | None:
    neutral = name == "logical_and"
    terms: list[Expr] = []
    for arg in args:
        if type(arg) is not Const:
            terms += arg.args if type(arg) is Op and arg.name == name else (arg,)
        elif arg.value != neutral:
            return arg
    return terms[0] if len(terms) == 1 else Op(bool_, width, None, name, tuple(terms))


def _fold_where(_name: str, _dtype: DType, _width: int, args: _Args, _: _Detail) -> Expr | None:
    return args[1 if args[0].value else 2] if type(args[0]) is Const else None


def _fold_cast(name: str, dtype: DType, width: int, args: _Args, _: _Detail) -> Expr | None:
    (value,) = args
    if value.dtype is dtype:
        return value
    if dtype is bool_:
        return apply("not_equal", value, const(value.dtype, 0, width))
    undone = type(value) is Op and value.name == name and value.args[0].dtype is dtype
    # Only widening a half is sure to lose nothing.
    return value.args[0] if type(value) is Op and undone and (name == "bitcast" or dtype in dtypes.HALVES) else None


def _fold_slice(_name: str, dtype: DType, width: int, args: _Args, start: _Detail) -> Expr | None:
    (vector,) = args
    assert isinstance(start, int)
    if vector.width == width:
        return vector
    if type(vector) is Const:
        return Const(dtype, width, vector.facts, vector.value)
    if type(vector) is Op and vector.name == "splat":
        return splat(vector.args[0], width)
    if type(vector) is Op and vector.name == "slice":
        assert isinstance(vector.detail, int)
        return elements(vector.args[0], vector.detail + start, width)
    return None


def _fold_splat(_name: str, dtype: DType, width: int, args: _Args, _: _Detail) -> Expr | None:
    (scalar,) = args
    if type(scalar) is Const:
        return Const(dtype, width, scalar.facts, scalar.value)
    return scalar if width == 1 else None


def _fold_pack(_name: str, _dtype: DType, _width: int, args: _Args, _: _Detail) -> Expr | None:
    return args[0] if len(args) == 1 else None


_RULES: dict[str, Callable[[str, DType, int, _Args, _Detail], Expr | None]] = {
    **dict.fromkeys(("add", "subtract"), _fold_sum),
    **dict.fromkeys(("multiply", "scale"), _fold_product),
    **dict.fromkeys(("floor_divide", "remainder"), _fold_division),
    **dict.fromkeys(("minimum", "maximum"), _fold_extreme),
    **dict.fromkeys(COMPARISONS, _fold_comparison),
    **dict.fromkeys(("logical_and", "logical_or"), _fold_logic),
    **dict.fromkeys(("cast", "saturate", "bitcast"), _fold_cast),
    "where": _fold_where,
    "slice": _fold_slice,
    "splat": _fold_splat,
    "pack": _fold_pack,
}


ZERO: Expr = index(0)
ONE: Expr = index(1)
