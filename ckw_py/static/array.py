"""Fixed-length arrays of numbers or device values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import reduce
from itertools import islice
from numbers import Number
from typing import Any, ClassVar, Self, SupportsIndex, overload

import numpy as np

from ckw_py.errors import AuthorError, StaticIndexError, UnhashableError
from ckw_py.static.limits import ITEMS, check_items


class Mutable:
    """A device variable. A static container holds a copy of one, which later updates of the original leave alone."""


class NotOneValue:
    """Refuses `== 0`, which Python would answer with a plain False that a device branch would accept."""

    __slots__ = ()
    _FIX: ClassVar[str]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Number | np.generic):
            raise AuthorError(f"{self!r} is not one value, so it cannot be compared with a number; {self._FIX}")
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else not equal

    def __hash__(self) -> int:
        return super().__hash__()


def owned(values: Iterable[Any]) -> list[Any]:
    return [copy(value) if isinstance(value, Mutable) else value for value in values]


def static_index(index: Any, length: int) -> int:
    """`index` as a position below `length`. A negative one counts from the end."""
    if isinstance(index, bool) or not isinstance(index, int | np.integer):
        raise StaticIndexError(
            f"registers and static arrays take Python integers as indices, not {type(index).__name__}; "
            "loop with Python's range, choose with ckw.where, or keep the data in w.private"
        )
    if not -length <= index < length:
        raise StaticIndexError(f"index {index} is out of range for length {length}")
    return int(index) % length


def static_axis(axis: Any, rank: int) -> int:
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise StaticIndexError(
            f"there is no axis {axis!r} among these {rank}; give one Python integer, counting from 0"
        )
    return int(axis) % rank


def static_size(what: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise AuthorError(f"{what} must be a Python integer of at least {least}, not {value!r}")
    return int(value)


def is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim > 0)


def as_list(given: Any) -> list[Any]:
    """A sequence's items, or one value alone."""
    if not is_sequence(given) or isinstance(given, str):
        return [given]
    return _listed(given)


def _listed(values: Iterable[Any]) -> list[Any]:
    items = list(islice(values, ITEMS + 1))
    if len(items) > ITEMS:
        check_items(max(len(items), operator.length_hint(values)))
    return items


def static_sizes(what: str, given: Any) -> tuple[int, ...]:
    return tuple(static_size(what, each, 1) for each in as_list(given))


def _as_one_value(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: StaticallyIndexedArray, other: Any) -> Any:
        if len(self) != 1:
            raise AuthorError(f"{self!r} is not one value; index or unpack it first")
        return function(self[0], *spread(other, 1))

    return method


class StaticallyIndexedArray(Sequence[Any]):
    """A fixed number of values, given one by one or as one iterable.

    `+`, `-` and `*` work element by element, with a sequence of equal length or with one value.
    An array of one item compares and divides as that item does.
    """

    __array_ufunc__ = None  # Makes NumPy's operators defer to ours.

    def __init__(self, *values: Any) -> None:
        if len(values) == 1 and (is_sequence(values[0]) or isinstance(values[0], Iterator)):
            values = tuple(_listed(values[0]))
        self._items = self._accept(values)

    @classmethod
    def zeros(cls, length: int) -> Self:
        """An array of that many zeros."""
        return cls([0] * check_items(static_size("a length", length)))

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(self._items[index])
        return self._items[static_index(index, len(self))]

    def __setitem__(self, index: int, value: Any) -> None:
        index = static_index(index, len(self))
        if value is not self._items[index]:  # `+=` puts back the variable that it has updated.
            (self._items[index],) = self._accept([value])

    def __eq__(self, other: Any) -> Any:
        """As for tuples, but a `bool_` tile if only the device can tell."""
        if not is_sequence(other):
            return _as_one_value(operator.eq)(self, other) if _is_scalar(other) else NotImplemented
        if len(other) != len(self) or not all(map(_is_scalar, other)):
            return False
        tests = [a == b for a, b in zip(self, other, strict=True) if a is not b]
        on_device = [test for test in tests if not isinstance(test, bool | np.bool_)]
        if not all(test for test in tests if isinstance(test, bool | np.bool_)):
            return False
        return reduce(operator.and_, on_device) if on_device else True

    def __ne__(self, other: Any) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool | np.bool_) else ~equal

    def __hash__(self) -> int:
        raise UnhashableError(f"{self!r} cannot be a key of a dict or a set; index or unpack it first")

    __lt__, __le__, __gt__, __ge__ = map(_as_one_value, (operator.lt, operator.le, operator.gt, operator.ge))
    __floordiv__, __mod__, __truediv__ = map(_as_one_value, (operator.floordiv, operator.mod, operator.truediv))
    __and__, __lshift__, __rshift__ = map(_as_one_value, (operator.and_, operator.lshift, operator.rshift))

    def __copy__(self) -> Self:
        return self[:]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self))})"

    def __add__(self, other: Any) -> Self:
        return type(self)(self._combine(operator.add, other))

    def __sub__(self, other: Any) -> Self:
        return type(self)(self._combine(operator.sub, other))

    def __rsub__(self, other: Any) -> Self:
        return type(self)(self._combine(lambda ours, theirs: theirs - ours, other))

    def __mul__(self, other: Any) -> Self:
        return type(self)(self._combine(operator.mul, other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __iadd__(self, other: Any) -> Self:
        self._items = (self + other)._items
        return self

    def __isub__(self, other: Any) -> Self:
        self._items = (self - other)._items
        return self

    def __imul__(self, other: Any) -> Self:
        self._items = (self * other)._items
        return self

    def exp(self) -> StaticallyIndexedArray:
        """The exponential of each element."""
        return StaticallyIndexedArray([_plain(np.exp(item)) for item in self])

    def maximum(self, other: Any) -> Self:
        """The larger of each pair, with a sequence of equal length or with one value."""
        return type(self)(self._combine(lambda a, b: _plain(np.maximum(a, b)), other))

    def _accept(self, values: Iterable[Any]) -> list[Any]:
        return owned(values)

    def _combine(self, function: Callable[[Any, Any], Any], other: Any) -> list[Any]:
        return list(map(function, self, spread(other, len(self))))


class MultiIndex(StaticallyIndexedArray):
    """One integer an axis. Each is a Python integer or an integer scalar on the device."""

    def _accept(self, values: Iterable[Any]) -> list[Any]:
        return [_coordinate(value) for value in owned(values)]


def spread(values: Any, length: int) -> list[Any]:
    """A sequence of that length, or one value repeated."""
    if not is_sequence(values):
        return [values] * check_items(length)
    if len(values) != length:
        raise AuthorError(f"expected {length} values, got {len(values)}")
    return _listed(values)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Number) or hasattr(value, "astype")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _coordinate(value: Any) -> Any:
    value = _plain(value)
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if type(value) is int or (kind in ("i", "u") and all(extent == 1 for extent in value.shape)):
        return value
    raise AuthorError(f"a coordinate must be a Python integer or one integer on the device, not {value!r}")
