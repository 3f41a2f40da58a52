"""Tiles, which never change, and variables, which do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DTypeLike, Number, as_dtype
from ckw_py.errors import AuthorError, author_frame
from ckw_py.ir.expr import Expr
from ckw_py.static.array import Mutable, NotOneValue, StaticallyIndexedArray
from ckw_py.static.layout import Layout
from ckw_py.writer import arithmetic, products, reductions, values, variables
from ckw_py.writer.checks import bytecode
from ckw_py.writer.memory import staged_products
from ckw_py.writer.memory.staged import LocalBlock
from ckw_py.writer.operand import DeviceValue, as_index, as_operand
from ckw_py.writer.recorder import Recorder, Scope
from ckw_py.writer.values import Value

_NOT_A_TILE = "a staged block multiplies another staged block, with acc.mma; or read it with .load(layout)"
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
    operands = [as_operand(rec, each) for each in given]
    if name in _MIRRORED:
        name, given, operands = _MIRRORED[name], given[::-1], operands[::-1]
    value = arithmetic.where(rec, *operands) if name == "where" else arithmetic.apply(rec, name, *operands)
    return traced(rec, value, name, *given)


def traced(rec: Recorder, value: Value, name: str, *given: Any) -> Tile:
    tile = Tile(rec, value)
    if rec.trace is not None:
        rec.trace.calls.append((name, given, tile))
    return tile


def recorder_of(given: tuple[Any, ...]) -> Recorder:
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
        left, right = self._read(rec), _matrix(rec, other)
        layout, dtype = products.product_layout(left, right), arithmetic.common_type((left, right))
        zeros = values.broadcast(values.from_number(0, dtype), layout.shape, layout)
        sums = variables.declare(rec, zeros, "product")
        products.accumulate(rec, sums, arithmetic.convert(rec, left, dtype), arithmetic.convert(rec, right, dtype))
        return Tile(rec, variables.snapshot(rec, sums, left.loaded or right.loaded))

    def __rmatmul__(self, other: Any) -> Tile:
        return Tile(self._rec, _matrix(self._rec, other)) @ self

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
        value = self._derived(lambda whole: values.view(whole, key))
        return traced(self._rec, value, "same", self)

    def __iter__(self) -> Iterator[Tile]:
        return (self[at] for at in range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise AuthorError("one value has no length and cannot be iterated over; to count up to it, use w.range")
        return self.shape[0]

    @property
    def T(self) -> Tile:
        """The transpose. It moves no data: the layout is transposed with it."""
        self._rec.check_not_traced("a transpose")
        value = self._derived(lambda x: values.transposed(x, x.shape[::-1]) if len(x.shape) == 2 else x)
        return (_Snapshot if isinstance(self, Var | _Snapshot) else Tile)(self._rec, value)

    def astype(self, dtype: DTypeLike, *, saturate: bool = False) -> Tile:
        """To floats by rounding to nearest, to integers toward zero. `saturate` clamps to the type's range."""
        value = arithmetic.astype(self._rec, self._read(self._rec), as_dtype(dtype), saturate)
        return traced(self._rec, value, "astype", self, value.dtype, bool(saturate))

    def view(self, dtype: DTypeLike) -> Tile:
        """The same bits as another type of the same size."""
        value = arithmetic.bitcast(self._rec, self._read(self._rec), as_dtype(dtype))
        return traced(self._rec, value, "view", self, value.dtype)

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

    def any(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """Whether any element is not zero, in the manner of `sum`."""
        return self.astype(dtypes.bool_).max(axis, keepdims=keepdims)

    def all(self, axis: int | None = None, *, keepdims: bool = False) -> Tile:
        """Whether no element is zero, in the manner of `sum`."""
        return self.astype(dtypes.bool_).min(axis, keepdims=keepdims)

    def _reduce(self, kind: str, axis: int | None, keepdims: bool) -> Tile:
        self._rec.check_not_traced("a reduction")
        return Tile(self._rec, self._derived(lambda x: reductions.reduce(self._rec, x, kind, axis, keepdims)))

    def _derived(self, step: Callable[[Value], Value]) -> Value:
        """For a step that keeps the type, so that what is untyped stays so."""
        value = self._read(self._rec)
        result = step(value)
        return self._rec.untyped.note(result, step, value) if result is not value else result


TileLike: TypeAlias = TileOperators | Number


class Tile(TileOperators):
    """An immutable block of up to two axes, held in registers. It behaves like a small NumPy array."""

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise AuthorError("a Tile cannot change; copy it into a variable with w.var(tile)")


def _update_of_snapshot(name: str) -> Callable[[_Snapshot, TileLike], Tile]:
    def method(self: _Snapshot, other: TileLike) -> Tile:
        rec, frame = self._rec, author_frame()
        site, was_read = (frame.f_code, frame.f_lasti), self._is_named
        if self._updated_at == site:
            self._updated_at = None  # A line that only feeds itself has not been used.
        result: Any = getattr(self, name)(other)
        if not isinstance(result, Tile) or (self._is_whole and was_read):
            return result  # type: ignore[no-any-return]
        updated = _Snapshot(rec, result._value)
        updated._updated_at = site
        if site not in rec.lost_updates:
            rec.lost_updates[site] = AuthorError(
                "this updates a snapshot, which leaves the variable alone, and nothing uses the result; "
                "update the variable itself, as in `v[row] += 1` or `v += 1`"
            )
        return updated

    return method


class _Snapshot(Tile):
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
        return _Snapshot(self._rec, super().__getitem__(key)._value)

    def _storage(self, rec: Recorder) -> Value:
        if self._updated_at:
            self._rec.lost_updates[self._updated_at] = None
        return super()._storage(rec)


_Snapshot.__name__ = Tile.__name__  # For errors and repr.


def _in_place(name: str) -> Callable[[Var, TileLike], Var]:
    def method(self: Var, other: TileLike) -> Var:
        self[...] = record(name, self, other)
        return self

    return method


class Var(TileOperators, Mutable):
    """A mutable tile. `var[...]` takes a snapshot, and `var[...] = value` assigns."""

    _assigned_at: tuple[FrameType | None, int] = None, 0

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __ifloordiv__, __imod__ = _in_place("divide"), _in_place("floor_divide"), _in_place("remainder")
    __iand__, __ior__, __ixor__ = _in_place("bitwise_and"), _in_place("bitwise_or"), _in_place("bitwise_xor")
    __ilshift__, __irshift__, __ipow__ = _in_place("left_shift"), _in_place("right_shift"), _in_place("power")

    def __getitem__(self, key: Any) -> Tile:
        place = values.view(self._storage(self._rec), key)
        snapshot = _Snapshot(self._rec, variables.snapshot(self._rec, place, place.loaded))
        snapshot._is_whole = place.shape == self._value.shape
        return snapshot

    def __copy__(self) -> Var:
        first = self._read(self._rec)
        return Var(self._rec, replace(variables.declare(self._rec, first, "var"), loaded=first.loaded))

    def __setitem__(self, key: Any, value: TileLike) -> None:
        rec, frame = self._rec, author_frame()
        earlier, offset = value._assigned_at if isinstance(value, Var) else (None, 0)
        if earlier is frame and bytecode.listing(frame.f_code).shares_values(offset, frame.f_lasti):
            raise AuthorError(
                "this statement has already assigned the variable that it now reads; "
                "take snapshots on the right, as in `a[...], b[...] = b[...], a[...]`"
            )
        self._assigned_at = frame, frame.f_lasti
        place = values.view(self._storage(rec), key)
        source = arithmetic.coerce(rec, as_operand(rec, value), self.dtype, "the variable")
        variables.assign(rec, place, values.broadcast_into(source, place.shape, place.layout, "the variable"))
        self._note(source)

    def __imatmul__(self, other: TileOperators) -> Self:  # type: ignore[override]
        self[...] = self @ other
        return self

    def mma(self, left: TileOperators | StagedTile, right: TileOperators | StagedTile) -> None:
        """Adds `left @ right`. Transpose either operand with `.T`.

        Staged f16, bf16 or i8 blocks go through tensor cores if this variable has `w.mma_layout`. Then `left` may
        also be a tile of halves in that layout. Anything else uses fused multiply-adds.
        """
        rec = self._rec
        if isinstance(right, StagedTile):
            first = left._usable(rec) if isinstance(left, StagedTile) else _matrix(rec, left)
            staged_products.accumulate(rec, self._storage(rec), first, right._usable(rec))
            self._value = replace(self._value, loaded=True)
            return
        operands = _matrix(rec, left), _matrix(rec, right)
        products.accumulate(rec, self._storage(rec), *operands)
        self._note(*operands)

    def _read(self, rec: Recorder) -> Value:
        return variables.snapshot(rec, self._storage(rec), self._value.loaded)

    def _note(self, *sources: Value) -> None:
        if any(source.loaded for source in sources):
            self._value = replace(self._value, loaded=True)


class StagedTile(NotOneValue):
    """A block in local memory, from `sampler.stage`. The whole group can read it until the device block ends."""

    _FIX = "read it with .load(layout)"

    def __init__(self, block: LocalBlock) -> None:
        self._block, self._scope = block, block.scope
        self.dtype, self.shape = block.dtype, block.shape

    def __repr__(self) -> str:
        return f"StagedTile({self.dtype}, shape={self.shape})"

    @property
    def T(self) -> StagedTile:
        return StagedTile(self._block.T)

    def load(self, layout: Layout | None = None) -> Tile:
        """The block as a tile in `layout`; without one, every work-item gets all of it."""
        return Tile(self._block.rec, self._usable(self._block.rec).read_whole(layout))

    def load_part(self, origin: tuple[TileLike, TileLike], shape: tuple[int, int]) -> Tile:
        """A private tile at each work-item's own row and column, which must be seen to lie inside the block."""
        rec = self._block.rec
        if not all(isinstance(each, tuple | list) and len(each) == 2 for each in (origin, shape)):
            raise AuthorError("load_part takes an origin (row, column) and a shape (rows, columns)")
        top, left = (as_index(rec, each, "a coordinate") for each in origin)
        return Tile(rec, self._usable(rec).read_part(top, left, Layout.registers(*shape)))

    def _refuse(self, _other: object) -> NoReturn:
        raise AuthorError(_NOT_A_TILE)

    __getitem__ = __matmul__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse

    def _usable(self, rec: Recorder) -> LocalBlock:
        self._block.check_usable(rec)
        return self._block


def scalar_tile(rec: Recorder, scalar: Expr, scope: Scope | None = None) -> Tile:
    return Tile(rec, values.from_scalar(scalar), scope)


def _matrix(rec: Recorder, given: Any) -> Value:
    if isinstance(given, StagedTile):
        raise AuthorError(_NOT_A_TILE)
    operand = as_operand(rec, given)
    if not isinstance(operand, Value):
        raise AuthorError("a product takes tiles, not numbers; scale with *")
    return operand
