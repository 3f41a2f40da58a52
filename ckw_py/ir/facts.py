"""Ranges and divisors of integer expressions. They remove guards, prove alignment and narrow indices."""

from collections.abc import Sequence
from math import gcd

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.ir.expr import Expr, Facts
from ckw_py.ir.variant import SIZE_LIMIT

UNKNOWN = {dtype: Facts(low, high) for dtype, (low, high) in dtypes.INTEGER_RANGE.items()}
# No element lies further than this from a tensor's first, so sums of offsets cannot overflow.
_FARTHEST = 2**56


def of(expr: Expr) -> Facts:
    assert expr.facts is not None
    return expr.facts


def may_wrap(expr: Expr) -> bool:
    return of(expr)[:2] == dtypes.INTEGER_RANGE[expr.dtype]


def may_overshoot(stop: Expr, step: Expr) -> bool:
    """Whether the step that ends a loop could take its counter out of i64."""
    last, stride, whole = of(stop), of(step), UNKNOWN[dtypes.i64]
    return last.high - 1 + stride.high > whole.high or last.low + 1 + stride.low < whole.low


def is_multiple(expr: Expr, divisor: int) -> bool:
    return of(expr).multiple % divisor == 0


def derive(name: str, dtype: DType, args: Sequence[Expr]) -> Facts | None:
    """The facts of an operation's result; None unless it is an integer."""
    unknown = UNKNOWN.get(dtype)
    if unknown is None:
        return None
    found = _unwrapped(name, args)
    if found is None:
        return unknown
    low, high, multiple, below = found
    if low < unknown.low or high > unknown.high:
        # Wrapping keeps only the powers of two that the type can count to.
        return Facts(unknown.low, unknown.high, gcd(multiple, unknown.high - unknown.low + 1))
    if multiple > 1 and high // multiple * multiple >= low:
        return Facts(-(-low // multiple) * multiple, high // multiple * multiple, multiple, below)
    return found


def of_counter(start: Expr, stop: Expr, step: Expr) -> Facts:
    first, last, stride = of(start), of(stop), of(step)
    multiple = gcd(first.multiple, stride.multiple) or 1
    if stride.low >= 0:
        return Facts(first.low, max(first.low, (last.high - 1) // multiple * multiple), multiple, stop)
    return Facts(min(first.low, last.low), max(first.high, last.high), multiple)


def _unwrapped(name: str, args: Sequence[Expr]) -> Facts | None:
    if name in ("where", "pack"):
        choices = [of(arg) for arg in args[name == "where" :]]
        lows, highs, multiples, _ = zip(*choices, strict=True)
        return Facts(min(lows), max(highs), gcd(*multiples))
    if name == "slice":
        return Facts(*of(args[0])[:3])  # An element need not be below the other elements of a limit.
    if name in ("cast", "splat", "uniform"):
        return Facts(0, 1) if args[0].dtype is dtypes.bool_ else args[0].facts
    if name == "size":
        return Facts(max(of(args[0]).low, 0), min(max(of(args[0]).high, 0), SIZE_LIMIT), of(args[0]).multiple)
    if len(args) != 2 or (a := args[0].facts) is None or (b := args[1].facts) is None:
        return None
    common = gcd(a.multiple, b.multiple)
    match name:
        case "add":
            return Facts(a.low + b.low, a.high + b.high, common)
        case "subtract":
            return Facts(a.low - b.high, a.high - b.low, common)
        case "multiply" | "scale":
            corners = a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high
            low, high = min(corners), max(corners)
            if name == "scale":
                low, high = (min(max(end, -_FARTHEST), _FARTHEST) for end in (low, high))
            return Facts(low, high, a.multiple * b.multiple)
        case "floor_divide" if b.low >= 0:
            quotients = [top // max(bottom, 1) for top in a[:2] for bottom in b[:2]] + [0] * (b.low == 0)
            exact = b.low == b.high > 0 and a.multiple % b.low == 0
            return Facts(min(quotients), max(quotients), a.multiple // b.low if exact else 1)
        case "remainder" if b.low >= 0:
            high = max(b.high - 1, 0)
            return Facts(0, min(a.high, high) if a.low >= 0 else high, common, args[1] if b.low else None)
        case "minimum":
            return Facts(min(a.low, b.low), min(a.high, b.high), common, a.below or b.below)
        case "maximum":
            return Facts(max(a.low, b.low), max(a.high, b.high), common)
        case "bitwise_and" if max(a.low, b.low) >= 0:
            high = min(each.high for each in (a, b) if each.low >= 0)
            return Facts(0, high, max(a.multiple & -a.multiple, b.multiple & -b.multiple))
        case "bitwise_or" | "bitwise_xor" if min(a.low, b.low) >= 0:
            return Facts(0, (1 << max(a.high, b.high).bit_length()) - 1, common & -common)
        case "left_shift" if b.low == b.high and 0 <= b.low < 64:
            return Facts(a.low << b.low, a.high << b.low, a.multiple << b.low)
        case "right_shift" if b.low == b.high and 0 <= b.low < 64:
            return Facts(a.low >> b.low, a.high >> b.low)
        case "below":
            return Facts(0, max(0, min(a.high, b.high - 1)), a.multiple, args[1])
    return None
