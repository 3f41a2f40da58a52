"""Extents that are formulas of run-time dims, so that one plan serves a whole size class.

Planning code treats a `Size` as an integer. Arithmetic gives formulas. A comparison that the dims' ranges do not settle
is answered for the example values, and becomes a condition of the class. Any other use needs the exact value: that
raises `TooCoarse`, and planning starts again with those dims fixed.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

# Significant bits in the ends of a dim's range: 65 to 128, or 97 to 112, or just 100.
COARSE, FINE, EXACT = 1, 3, 64

# The coefficient of each product of atoms, which is a sorted tuple of their numbers.
_Terms: TypeAlias = dict[tuple[int, ...], int]
_T = TypeVar("_T")


class TooCoarse(Exception):
    """`SizeClass.needs` says which dims want narrower ranges."""


class _Atom(NamedTuple):
    """A dim, or a quotient, remainder or maximum."""

    code: str
    example: int
    low: int
    high: int
    dims: frozenset[Hashable]


def range_around(value: int, bits: int) -> range:
    unit = 1 << max((value - 1).bit_length() - bits, 0)
    high = -(-value // unit) * unit
    return range(high - unit + 1, high + 1)


class SizeClass:
    """All values of some dims for which planning would go as it does for the `examples`."""

    def __init__(
        self,
        examples: Mapping[Hashable, int],
        bits: Mapping[Hashable, int],
        ranges: Mapping[Hashable, range] | None = None,
    ) -> None:
        """`ranges` stand in for those that the `bits` would give."""
        self.bits, self.needs = {name: bits.get(name, COARSE) for name in examples}, dict[Hashable, int]()
        self._atoms: list[_Atom] = []
        self._sizes: dict[object, Size] = {}
        # Planning asks the same few sums and comparisons for every step.
        self._answers: dict[object, Any] = {}
        self._conditions: dict[str, None] = {}
        self._ranges: list[range] = []
        self.dims: dict[Hashable, int] = {}
        for number, (name, value) in enumerate(examples.items()):
            self._ranges.append(span := ranges[name] if ranges else range_around(value, self.bits[name]))
            self.dims[name] = self._atom(_Atom(f"dims[{number}]", value, span[0], span[-1], frozenset([name])))

    def holds(self, dims: Sequence[int]) -> bool:
        """Ask only once planning is over."""
        return all(map(operator.contains, self._ranges, dims)) and self._test(dims)

    def evaluator(self, sizes: _T) -> Callable[[Sequence[int]], _T]:
        """For values of the dims, this gives `sizes` with numbers for its formulas. They may lie in tuples and lists.

        Parts that have no formula are shared by all results.
        """
        names: dict[str, Any] = {"named": tuple.__new__}
        parts: dict[str, str] = {}

        def kept(constant: Any) -> str:
            names[name := f"c{id(constant)}"] = constant
            return name

        def code(part: Any) -> str | None:
            if type(part) is Size:
                return parts.setdefault(part.code, f"p{len(parts)}")
            if not isinstance(part, tuple | list) or not any(inner := [*map(code, part)]):
                return None
            items = "".join(f"{own or kept(each)}, " for own, each in zip(inner, part, strict=True))
            text = {list: f"[{items}]", tuple: f"({items})"}.get(type(part)) or f"named({kept(type(part))}, ({items}))"
            return parts.setdefault(text, f"p{len(parts)}")

        result = code(sizes) or kept(sizes)
        return self._compile([f"{name} = {text}" for text, name in parts.items()], result, names)

    @cached_property
    def _test(self) -> Callable[[Sequence[int]], bool]:
        return self._compile([], " and ".join(self._conditions) or "True", {})

    def _compile(self, lines: list[str], result: str, names: dict[str, Any]) -> Callable[[Sequence[int]], Any]:
        """Walking the formulas would take longer than a small model's run. The code holds no text of a user's."""
        atoms = [f"a{number} = {atom.code}" for number, atom in enumerate(self._atoms)]
        exec(f"def evaluate(dims): {'; '.join([*atoms, *lines, 'return '])}{result}", names)
        return names.pop("evaluate")  # type: ignore[no-any-return]

    def _atom(self, atom: _Atom) -> Any:
        if atom.low == atom.high:
            return atom.low
        if atom not in self._atoms:
            self._atoms.append(atom)
        return self._of({(self._atoms.index(atom),): 1})

    def _of(self, terms: _Terms) -> Any:
        """Equal formulas are one object."""
        terms = {product: factor for product, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)
        if (key := frozenset(terms.items())) not in self._sizes:
            self._sizes[key] = Size(self, terms)
        return self._sizes[key]


def _method(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Size, Any], Any]:
    def apply(own: Any, other: Any) -> Any:
        return function(other, own) if reflected else function(own, other)

    def method(self: Size, other: Any) -> Any:
        if type(other) is float:  # Only an infinite one treats the whole class alike.
            return apply(self.example if math.isinf(other) else int(self), other)
        if type(other) is not Size:
            if not isinstance(other, Integral):
                return NotImplemented
            other = int(other)
        answers, key = self.size_class._answers, (apply, self.code, other.code if type(other) is Size else other)
        if key not in answers:
            answers[key] = apply(self, other)
        return answers[key]

    return method


def _terms(n: Any) -> _Terms:
    return n.terms if type(n) is Size else {(): n}


def _class_of(a: Any, b: Any) -> SizeClass:
    return (a if type(a) is Size else b).size_class


def _add(a: Any, b: Any, sign: int = 1) -> Any:
    if not any_free(a, b):
        return a + sign * b
    terms = dict(_terms(a))
    for product, factor in _terms(b).items():
        terms[product] = terms.get(product, 0) + sign * factor
    return _class_of(a, b)._of(terms)


def _multiply(a: Any, b: Any) -> Any:
    if not any_free(a, b):
        return a * b
    terms: _Terms = Counter()
    for first, x in _terms(a).items():
        for second, y in _terms(b).items():
            terms[tuple(sorted(first + second))] += x * y
    return _class_of(a, b)._of(terms)


def _derived(code: str, function: Callable[[int, int], int], a: Any, b: Any, ends: Iterable[int] = ()) -> Any:
    """Unless given, the `ends` of the result's range are at those of the operands'."""
    ends = list(ends) or [function(x, y) for x in (least(a), capacity(a)) for y in (least(b), capacity(b))]
    dims = frozenset().union(*(each.dims for each in (a, b) if type(each) is Size))
    code = code.format(*(each.code if type(each) is Size else each for each in (a, b)))
    return _class_of(a, b)._atom(_Atom(code, function(example(a), example(b)), min(ends), max(ends), dims))


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    if capacity(b) < 0:
        quotient, rest = _divmod(-a, -b)
        return quotient, -rest
    if not any_free(a, b) or least(b) < 1:
        return divmod(int(a), int(b))
    quotient, rest, size_class = 0, a, _class_of(a, b)
    lead, factor = max(_terms(b).items(), key=lambda term: (len(term[0]), term))
    # Long division takes out the terms that divide exactly.
    while whole := [(p, f) for p, f in _terms(rest).items() if f and not f % factor and Counter(lead) <= Counter(p)]:
        part = size_class._of({tuple((Counter(whole[0][0]) - Counter(lead)).elements()): whole[0][1] // factor})
        quotient, rest = quotient + part, rest - part * b
    if not any_free(rest, b):
        return quotient + rest // b, rest % b
    if type(more := _derived("({}) // ({})", operator.floordiv, rest, b)) is int:
        return quotient + more, rest - more * b
    return quotient + more, _derived("({}) % ({})", operator.mod, rest, b, (0, capacity(b) - 1))


def _comparison(function: Callable[[Any, Any], bool], symbol: str) -> Callable[[Size, Any], bool]:
    def compare(a: Any, b: Any) -> bool:
        if type(gap := a - b) is not Size:
            return function(gap, 0)
        outcome = function(gap.example, 0)
        if any(function(each, 0) != outcome for each in (gap.low, gap.high, min(max(gap.low, 0), gap.high))):
            gap.size_class._conditions[f"{'not ' * (not outcome)}{gap.code} {symbol} 0"] = None
        return outcome

    return _method(compare)


class Size:
    """A polynomial of atoms. It is no `int`, so that nothing can take its example's value unseen."""

    def __init__(self, size_class: SizeClass, terms: _Terms) -> None:
        self.size_class, self.terms, atoms = size_class, terms, size_class._atoms
        self.code = " + ".join("*".join([str(factor), *(f"a{n}" for n in each)]) for each, factor in terms.items())
        self.dims = frozenset().union(*(atoms[n].dims for each in terms for n in each))
        self.example = sum(factor * math.prod(atoms[n].example for n in each) for each, factor in terms.items())
        self.low = self.high = 0
        for each, factor in terms.items():
            ends = [factor]
            for n in each:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in (atoms[n].low, atoms[n].high)]
            self.low, self.high = self.low + min(ends), self.high + max(ends)

    __add__ = __radd__ = _method(_add)
    __sub__, __rsub__ = (_method(lambda a, b: _add(a, b, -1), reflected) for reflected in (False, True))
    __mul__ = __rmul__ = _method(_multiply)
    __divmod__, __rdivmod__ = _method(_divmod), _method(_divmod, True)
    __floordiv__, __rfloordiv__ = (_method(lambda a, b: _divmod(a, b)[0], reflected) for reflected in (False, True))
    __mod__, __rmod__ = (_method(lambda a, b: _divmod(a, b)[1], reflected) for reflected in (False, True))
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")
    __eq__, __ne__ = _comparison(operator.eq, "=="), _comparison(operator.ne, "!=")

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __repr__(self) -> str:
        return repr(self.example)

    def __format__(self, spec: str) -> str:
        return format(self.example, spec)

    def narrow(self, *_: Any, bits: int = EXACT) -> NoReturn:
        self.size_class.needs |= {name: max(bits, self.size_class.bits[name]) for name in self.dims}
        raise TooCoarse

    __index__ = __hash__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = bit_length = narrow
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __and__ = __rand__ = __or__ = __ror__ = narrow


def any_free(*numbers: Any) -> bool:
    return Size in map(type, numbers)


def identity(numbers: Iterable[Any]) -> Hashable:
    """Equal for equal formulas, which are one object. Hashing a size itself would need its exact value."""
    return tuple((id(n),) if type(n) is Size else n for n in numbers)


def example(n: Any) -> Any:
    """For messages and sanity checks. A plan must not depend on it."""
    return n.example if type(n) is Size else n


def least(n: Any) -> int:
    return n.low if type(n) is Size else n


def capacity(n: Any, bits: int = COARSE) -> int:
    """No value in the class is larger. Choices are made for this, with FINE `bits` where they are touchy."""
    if type(n) is Size and any(n.size_class.bits[name] < bits for name in n.dims):
        n.narrow(bits=bits)
    return n.high if type(n) is Size else n


# These add no condition, and so do not split a class.


def maximum(a: int, b: int) -> int:
    gap = a - b
    return a if least(gap) >= 0 else b if capacity(gap) <= 0 else _derived("max({}, {})", max, a, b)


def surely_equal(a: int, b: int) -> bool:
    return a is b or (not any_free(a, b) and a == b)


def surely_multiple(n: Any, of: int) -> bool:
    return all(factor % of == 0 for factor in n.terms.values()) if type(n) is Size else bool(n % of == 0)
