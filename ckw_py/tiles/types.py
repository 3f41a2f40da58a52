"""The type of each operation's result. The rules are NumPy's, except that nothing brings in f64 unasked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number, bool_, compute_type, f32
from ckw_py.errors import AuthorError
from ckw_py.ir.semantics import COMPARISONS
from ckw_py.tiles.shapes import Shape

_LOGICAL = ("logical_and", "logical_or", "logical_not")
_INTEGER_ONLY = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift")
ROUNDING = ("floor", "ceil", "trunc", "rint")
TESTS = {"isnan": False, "isinf": False, "isfinite": True}  # with the answer for integers
_KEEP_TYPE = {
    *("add", "subtract", "multiply", "floor_divide", "remainder", "power", "negative", "absolute"),
    *("minimum", "maximum", "multiply_add", *_INTEGER_ONLY, *ROUNDING, *TESTS, *COMPARISONS),
}
_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "bitwise_and"), "logical_and"),
    "bitwise_xor": "not_equal",
    "invert": "logical_not",
}


@dataclass(frozen=True, eq=False)
class TileValue:
    """What every writer knows of a tile. A subclass adds how it is held."""

    dtype: DType
    shape: Shape
    # Whether it depends on data from memory.
    loaded: bool = field(default=False, kw_only=True)


class Signature(NamedTuple):
    """The operation that is really done, the type that its operands are converted to, and the type that it gives."""

    name: str
    operands: DType
    result: DType


def number_type(number: Number) -> DType:
    return bool_ if isinstance(number, bool) else dtypes.i64 if isinstance(number, int) else f32


def common_type(operands: Sequence[TileValue | Number]) -> DType:
    """Python's numbers take the tiles' type, unless they are of a higher kind."""
    dtype = bool_
    for operand in operands:
        if isinstance(operand, TileValue):
            if (common := dtypes.promote(dtype, operand.dtype)) is None:
                raise AuthorError(f"no type holds both {dtype} and {operand.dtype}; convert one with .astype")
            dtype = common
    for operand in operands:
        if not isinstance(operand, TileValue) and (
            dtype is bool_ or (isinstance(operand, float) and dtype.kind != "f")
        ):
            dtype = number_type(operand)
    return dtype


def signature(name: str, operands: Sequence[TileValue | Number], dtype: DType | None = None) -> Signature:
    """Of the operation that NumPy calls `name`. `dtype` stands in for the operands' common type."""
    dtype = dtype or (bool_ if name in _LOGICAL else common_type(operands))
    if dtype is bool_:
        if name in ("subtract", "negative"):
            raise AuthorError("bool_ tiles have no minus; use ~ or ^, or convert them with .astype")
        name = _ON_BOOLS.get(name, name)
        if name not in (*_LOGICAL, "equal", "not_equal", "absolute", "multiply_add", *ROUNDING):
            dtype = dtypes.i8
    if dtype.kind == "f" and name in _INTEGER_ONLY:
        raise AuthorError(f"{name} takes integers, not {dtype}; use .astype, or .view for the bits")
    if dtype.kind != "f" and name not in _KEEP_TYPE and name not in _LOGICAL:
        dtype = f32
    if name == "power" and dtype.kind != "f" and not isinstance(operands[1], TileValue) and operands[1] < 0:
        raise AuthorError("integers have no negative powers; convert the tile with .astype(ckw.f32)")
    return Signature(name, dtype, bool_ if name in COMPARISONS or name in TESTS else dtype)


def reduced_type(kind: str, dtype: DType) -> DType:
    """Integers sum and multiply in 64 bits."""
    if kind.startswith("arg"):
        return dtypes.i64
    if kind in ("sum", "prod") and dtype.kind != "f":
        return dtypes.u64 if dtype.kind == "u" else dtypes.i64
    return dtype


def check_fits(operand: TileValue | Number, dtype: DType, destination: str = "") -> None:
    """For a place of type `dtype`. Only widening within floats or within integers is implied."""
    if not isinstance(operand, TileValue):
        if not dtypes.holds(dtype, operand):
            raise AuthorError(
                f"{operand!r} does not fit in {dtype}; convert the tile with .astype, or change the number"
            )
        return
    have, want = compute_type(operand.dtype), compute_type(dtype)
    same_family = have.kind == want.kind or have.kind + want.kind == "ui"
    if not same_family or dtypes.promote(have, want) is not want:
        raise AuthorError(f"the tile is {operand.dtype}, but {destination} is {dtype}; use .astype(ckw.{dtype})")


def check_view(value: TileValue, want: DType) -> None:
    have = value.dtype
    if want is bool_:
        raise AuthorError(f"{have} cannot be viewed as {want}; compare it with 0")
    if want.itemsize != have.itemsize and not value.shape:
        raise AuthorError(
            f"one {have} cannot be viewed as {want}; take a type of the same size, or give it an axis with [None]"
        )
    if value.shape and isinstance(length := value.shape[-1], int) and length * have.itemsize % want.itemsize:
        raise AuthorError(whole_elements(have, want, length))


def whole_elements(have: DType, want: DType, length: object) -> str:
    count = want.itemsize // have.itemsize
    return f"to view {have} as {want}, the last extent must be a multiple of {count}, and it is {length}"


def check_accumulator(dtype: DType) -> None:
    if dtype is bool_:
        raise AuthorError("bool_ cannot hold a sum; give the accumulator another dtype=")
