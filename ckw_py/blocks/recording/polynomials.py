"""Extents in a normal form, so that `n + n` and `2 * n` are one extent."""

from collections import Counter, defaultdict
from fractions import Fraction
from typing import TypeAlias

from ckw_py.blocks.program import DIVISIBLE_BY, HIDDEN
from ckw_py.ir.expr import Const, Expr, Op, Param

# The coefficient of each product of powers.
Polynomial: TypeAlias = frozenset[tuple[frozenset[tuple[Expr, int]], Fraction]]


def polynomial(formula: Expr) -> Polynomial:
    terms: defaultdict[frozenset[tuple[Expr, int]], Fraction] = defaultdict(Fraction)
    match formula:
        case Const(value=number):
            terms[frozenset()] = Fraction(number)
        case Op(name="add" | "subtract" as name, args=args) if formula.dtype.itemsize == 8:
            for sign, each in zip((1, 1 if name == "add" else -1), args, strict=True):
                for powers, factor in polynomial(each):
                    terms[powers] += sign * factor
        case Op(name="multiply" | "scale", args=(left, right)) if formula.dtype.itemsize == 8:
            others = polynomial(right)
            for powers, factor in polynomial(left):
                for more, other in others:
                    terms[frozenset((Counter(dict(powers)) + Counter(dict(more))).items())] += factor * other
        case Op(name="floor_divide", args=(left, Const(value=by))) if by and is_multiple(whole := polynomial(left), by):
            terms.update((powers, factor / Fraction(by)) for powers, factor in whole)
        case _:
            terms[frozenset([(formula, 1)])] = Fraction(1)
    return frozenset((powers, factor) for powers, factor in terms.items() if factor)


def is_multiple(terms: Polynomial, of: float) -> bool:
    """Whatever the dims and the block sizes are."""
    return all(factor * DIVISIBLE_BY ** _block_sizes(powers) % Fraction(of) == 0 for powers, factor in terms)


def _block_sizes(powers: frozenset[tuple[Expr, int]]) -> int:
    return sum(power for base, power in powers if isinstance(base, Param) and base.name.startswith(HIDDEN))
