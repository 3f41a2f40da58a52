"""Tiles and their operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DTypeLike, Number, as_dtype
from ckw_py.errors import AuthorError, author_frame
from ckw_py.static.array import NotOneValue, StaticallyIndexedArray, as_list, static_axis
from ckw_py.static.layout import Layout
from ckw_py.tiles.device_value import DeviceValue
from ckw_py.tiles.shapes import matrix_shape, product_shape
from ckw_py.tiles.types import TileValue, check_accumulator, check_view, common_type
from ckw_py.tiles.writer import TileWriter

_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_UFUNC_NAMES = """
    add subtract multiply divide floor_divide remainder power negative absolute minimum maximum less less_equal
    greater greater_equal equal not_equal bitwise_and bitwise_or bitwise_xor invert left_shift right_shift logical_and
    logical_or logical_not exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan arcsin arccos arctan arctan2 sinh
    cosh tanh arcsinh arccosh arctanh hypot copysign floor ceil trunc rint isnan isinf isfinite
"""
_UFUNCS = frozenset(_UFUNC_NAMES.split())


def record(name: str, *given: Any) -> Tile:
    """Records the elementwise operation `name` with the writer of its operands."""
    rec = recorder_of(given)
    operands = [rec.operand(each) for each in given]
    if name in _MIRRORED:
        name, operands = _MIRRORED[name], operands[::-1]
    return Tile(rec, rec.apply(name, *operands))


def recorder_of(given: tuple[Any, ...]) -> TileWriter:
    for each in given:
        if isinstance(each, DeviceValue):
            return each._rec
    raise AuthorError("at least one argument must be a tile; make one with w.constant, or use Python's math module")


def _operator(name: str, reflected: bool = False) -> Callable[[TileOperators, TileLike], Tile]:
    def method(self: TileOperators, other: Any) -> Any:
        if isinstance(other, StaticallyIndexedArray):
            return NotImplemented
        return record(name, other, self) if reflected else record(name, self, other)

    return method


class TileOperators(DeviceValue):
    """All that a Tile can do. On a Var, each reads its present value."""

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __hash__ = DeviceValue.__hash__

    def __eq__(self, other: object) -> Tile:  # type: ignore[override]
        return record("equal", self, other)

    def __ne__(self, other: object) -> Tile:  # type: ignore[override]
        return record("not_equal", self, other)

    def __neg__(self) -> Tile:
        return record("negative", self)

    def __pos__(self) -> Tile:
        return self[...]

    def __abs__(self) -> Tile:
        return record("absolute", self)

    def __invert__(self) -> Tile:
        return record("invert", self)

    def __divmod__(self, other: TileLike) -> tuple[Tile, Tile]:
        return self // other, self % other

    def __rdivmod__(self, other: TileLike) -> tuple[Tile, Tile]:
        return other // self, other % self

    def __matmul__(self, other: TileOperators) -> Tile:
        rec = self._rec
        rec.check_not_traced("a matrix product")
        left, right = self._read(rec), as_factor(rec, other)
        product_shape(left.shape, right.shape)
        check_accumulator(common_type((left, right)))
        return Tile(rec, rec.matmul(left, right))

    def __rmatmul__(self, other: Any) -> Tile:
        return Tile(self._rec, as_factor(self._rec, other)) @ self

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        raise AuthorError(
            f"numpy.{function.__name__} does not work on tiles; use ckw's functions or the tile's methods"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Tile:
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            raise AuthorError(f"this use of numpy.{ufunc.__name__} does not work on tiles; use ckw's functions")
        return record(ufunc.__name__, *inputs)

    def __getitem__(self, key: Any) -> Tile:
        if key is not Ellipsis:
            self._rec.check_not_traced("part of a tile")
        return Tile(self._rec, self._rec.view(self._read(self._rec), key))

    def __iter__(self) -> Iterator[Tile]:
        return (self[at] for at in range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise AuthorError("one value has no length and cannot be iterated over; to count up to it, use w.range")
        if not isinstance(self.shape[0], int):
            raise AuthorError("Python cannot count along a block size or a dim; use tile.shape[0], which is a tile")
        return self.shape[0]

    @property
    def T(self) -> Tile:
        """The transpose. It moves no data: the layout is transposed with it."""
        self._rec.check_not_traced("a transpose")
        value = self._rec.transpose(self._read(self._rec))
        return (Snapshot if isinstance(self, Snapshot) else Tile)(self._rec, value)

    def astype(self, dtype: DTypeLike, *, saturate: bool = False) -> Tile:
        """To floats by rounding to nearest, to integers toward zero. `saturate` clamps to the type's range."""
        return Tile(self._rec, self._rec.astype(self._read(self._rec), as_dtype(dtype), saturate))

    def view(self, dtype: DTypeLike) -> Tile:
        """The same bits as another type. If its size differs, so does the last extent. The order is little-endian."""
        rec, value = self._rec, self._read(self._rec)
        check_view(value, dtype := as_dtype(dtype))
        if dtype.itemsize == value.dtype.itemsize:
            return Tile(rec, rec.bitcast(value, dtype))
        return Tile(rec, rec.reinterpret(value, dtype))

    def reshape(self, shape: Any, *more: Any) -> Tile:
        """The same elements, in C order, in another shape. One extent may be -1, for whatever is left."""
        self._rec.check_not_traced("a tile's shape")
        extents = [*as_list(shape), *more]
        wanted = tuple(-1 if isinstance(each, int | np.integer) and each == -1 else each for each in extents)
        matrix_shape(wanted)
        if len(wanted) == 2 and all(type(each) is int and each == -1 for each in wanted):
            raise AuthorError("only one extent of a new shape may be -1")
        return Tile(self._rec, self._rec.reshape(self._read(self._rec), wanted))

    def to_layout(self, layout: Layout) -> Tile:
        """The same elements in another layout. If the tile has lanes, the whole group must come here together."""
        self._rec.check_not_traced("a tile's layout")
        return Tile(self._rec, self._rec.to_layout(self._read(self._rec), layout))

    def sum(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """Along one axis, or over all. Integers sum in 64 bits. Each lane that took part gets the result."""
        return self._reduce("sum", axis, keepdims)

    def prod(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """The product, in the manner of `sum`."""
        return self._reduce("prod", axis, keepdims)

    def max(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """The largest, in the manner of `sum`; NaN if any is."""
        return self._reduce("max", axis, keepdims)

    def min(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """The smallest, in the manner of `sum`; NaN if any is."""
        return self._reduce("min", axis, keepdims)

    def argmax(self, axis: int, *, keepdims: bool = False) -> Tile:
        """The position of the first largest element along an axis, as an i64. NaN counts as the largest."""
        return self._reduce("argmax", static_axis(axis, len(self.shape)), keepdims)

    def argmin(self, axis: int, *, keepdims: bool = False) -> Tile:
        """The position of the first smallest element, in the manner of `argmax`. NaN counts as the smallest."""
        return self._reduce("argmin", static_axis(axis, len(self.shape)), keepdims)

    def cumsum(self, axis: int) -> Tile:
        """The running sum along an axis, of the type that `sum` gives."""
        return self._scan("sum", axis)

    def cumprod(self, axis: int) -> Tile:
        """The running product, in the manner of `cumsum`."""
        return self._scan("prod", axis)

    def any(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """Whether any element is not zero, in the manner of `sum`."""
        return self.astype(dtypes.bool_).max(axis, keepdims=keepdims)

    def all(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """Whether no element is zero, in the manner of `sum`."""
        return self.astype(dtypes.bool_).min(axis, keepdims=keepdims)

    def _scan(self, kind: str, axis: int) -> Tile:
        self._rec.check_not_traced("a running sum or product")
        value = self._read(self._rec)
        rank = len(value.shape)
        return Tile(self._rec, self._rec.scan(value, kind, static_axis(axis, rank) + 2 - rank))

    def _reduce(self, kind: str, axis: int | None, keepdims: bool) -> Tile:
        self._rec.check_not_traced("a reduction")
        return Tile(self._rec, self._rec.reduce(self._read(self._rec), kind, axis, keepdims))


TileLike: TypeAlias = TileOperators | Number


class Tile(TileOperators):
    """An immutable block of up to two axes, held in registers. It behaves like a small NumPy array."""

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise AuthorError("a Tile cannot change; copy it into a variable with w.var(tile)")


def _update_of_snapshot(name: str) -> Callable[[Snapshot, TileLike], Tile]:
    def method(self: Snapshot, other: TileLike) -> Tile:
        rec, frame = self._rec, author_frame()
        site, was_read = (frame.f_code, frame.f_lasti), self._is_named
        if self._updated_at == site:
            self._updated_at = None  # A line that only feeds itself has not been used.
        result: Any = getattr(self, name)(other)
        if not isinstance(result, Tile) or (self._is_whole and was_read):
            return result  # type: ignore[no-any-return]
        updated = Snapshot(rec, result._value)
        updated._updated_at = site
        if site not in rec.lost_updates:
            rec.lost_updates[site] = AuthorError(
                "this updates a snapshot, which leaves the variable alone, and nothing uses the result; "
                "update the variable itself, as in `v[row] += 1` or `v += 1`"
            )
        return updated

    return method


class Snapshot(Tile):
    """A variable's value, or part of it. NumPy would give a view, so `+=` on one may be meant for the variable."""

    _is_whole = False
    _updated_at: tuple[CodeType, int] | None = None

    __iadd__, __isub__, __imul__, __itruediv__, __ifloordiv__, __imod__, __ipow__, __imatmul__ = map(
        _update_of_snapshot,
        ["__add__", "__sub__", "__mul__", "__truediv__", "__floordiv__", "__mod__", "__pow__", "__matmul__"],
    )
    __iand__, __ior__, __ixor__, __ilshift__, __irshift__ = map(
        _update_of_snapshot, ["__and__", "__or__", "__xor__", "__lshift__", "__rshift__"]
    )

    def __getitem__(self, key: Any) -> Tile:
        return Snapshot(self._rec, super().__getitem__(key)._value)

    def _storage(self, rec: TileWriter) -> Any:
        if self._updated_at:
            self._rec.lost_updates[self._updated_at] = None
        return super()._storage(rec)


Snapshot.__name__ = Tile.__name__  # For errors and repr.


class Staged(NotOneValue):
    """A block in local memory. Only a product can take it as it is."""

    def _usable(self, rec: TileWriter) -> Any:
        raise NotImplementedError

    def _refuse(self, *_: object) -> NoReturn:
        raise AuthorError("a staged block multiplies another staged block, with acc.mma; or read it with .load(layout)")

    __getitem__ = __matmul__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse


def as_factor(rec: TileWriter, given: Any) -> TileValue:
    if isinstance(given, Staged):
        given._refuse()
    if not isinstance(operand := rec.operand(given), TileValue):
        raise AuthorError("a product takes tiles, not numbers; scale with *")
    return operand
