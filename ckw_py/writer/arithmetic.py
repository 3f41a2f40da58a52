"""Elementwise operations, with NumPy's types and broadcasting."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeAlias

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number, bool_, compute_type, f32, f64
from ckw_py.ir import build
from ckw_py.ir.builder import StoredTile
from ckw_py.ir.expr import Expr, Op, Symbol
from ckw_py.ir.semantics import COMPARISONS
from ckw_py.tiles.types import ROUNDING, TESTS, check_fits, common_type, signature
from ckw_py.writer import values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

Operand: TypeAlias = Value | Number


def elementwise(rec: Recorder, dtype: DType, function: Callable[..., Expr], operands: Sequence[Value]) -> Value:
    """Broadcasts the operands and records `function` of each of their vectors."""
    shape, layout = values.common_frame(operands)
    columns = [chain(*values.broadcast(operand, shape, layout).vectors_by_row()) for operand in operands]
    results = [rec.bind(function(*vectors)) for vectors in zip(*columns, strict=True)]
    return values.from_vectors(dtype, shape, layout, results, any(operand.loaded for operand in operands))


def apply(rec: Recorder, name: str, *operands: Operand) -> Value:
    """The operation that NumPy calls `name`."""
    result = _apply(rec, name, None, *operands)
    return rec.untyped.note(result, partial(_apply, rec, name, f64), *operands)


def _apply(rec: Recorder, name: str, dtype: DType | None, *operands: Operand) -> Value:
    name, dtype, result = signature(name, operands, dtype)
    if dtype.kind != "f" and (known := _integer_case(rec, name, dtype, operands)) is not None:
        return known
    converted = [convert(rec, operand, dtype) for operand in operands]
    if name == "power" and operands[1] in (2, 0.5):
        name, converted = ("multiply", converted[:1] * 2) if operands[1] == 2 else ("sqrt", converted[:1])
    held = compute_type(result)
    return elementwise(rec, result, lambda *args: build.make(name, held, args[0].width, args), converted)


def _integer_case(rec: Recorder, name: str, dtype: DType, operands: Sequence[Operand]) -> Value | None:
    """The operations that need no instruction, or a different one, on integers and bools."""
    first, last = operands[0], operands[-1]
    if name in ROUNDING or (name == "absolute" and dtype.kind != "i"):
        return convert(rec, first, dtype)
    if name == "multiply_add":
        return apply(rec, "add", apply(rec, "multiply", convert(rec, first, dtype), operands[1]), last)
    answer = TESTS.get(name)
    if name in COMPARISONS and not all(isinstance(each, Value) or dtypes.holds(dtype, each) for each in operands):
        # The number lies beyond every value of the type, so 0 can stand for the tile.
        left, right = (0 if isinstance(each, Value) else each for each in operands)
        answer = name == "not_equal" or (name != "equal" and left < right)
    if answer is None:
        return None
    tiles = [each for each in operands if isinstance(each, Value)]
    return values.broadcast(values.from_number(answer, bool_), *values.common_frame(tiles))


def where(rec: Recorder, condition: Operand, yes: Operand, no: Operand) -> Value:
    test = convert(rec, condition, bool_)

    def choose(dtype: DType, *sides: Operand) -> Value:
        operands = [test, *(convert(rec, side, dtype) for side in sides)]
        return elementwise(rec, dtype, lambda *args: build.apply("where", *args), operands)

    return rec.untyped.note(choose(common_type((yes, no)), yes, no), partial(choose, f64), yes, no)


def convert(rec: Recorder, operand: Operand, dtype: DType, how: str = "cast") -> Value:
    """`operand` as `dtype`, without rounding to a half type."""
    if not isinstance(operand, Value):
        return values.from_number(bool(operand) if dtype is bool_ else operand, dtype)
    if dtype is f64 and operand in rec.untyped:
        scope = rec.scope
        return rec.untyped.widen(operand, lambda: scope.is_open)
    held = compute_type(dtype)
    if compute_type(operand.dtype) is held:
        return operand if operand.dtype is dtype else replace(operand, dtype=dtype)
    return elementwise(rec, dtype, lambda vector: build.make(how, held, vector.width, (vector,)), [operand])


def coerce(rec: Recorder, operand: Operand, dtype: DType, destination: str) -> Value:
    """`operand` for a place of type `dtype`."""
    check_fits(operand, dtype, destination)
    return convert(rec, operand, dtype)


def astype(rec: Recorder, value: Value, dtype: DType, saturate: bool) -> Value:
    if dtype is not f64:
        value = replace(value)  # A copy is not untyped, so an f32 that is asked for stays one.
    if saturate and dtype.kind == "f":
        largest = dtypes.largest_float(dtype)
        if value.dtype.kind != "f":
            value = convert(rec, value, compute_type(dtype))
        if largest < dtypes.largest_float(compute_type(value.dtype)):
            value = apply(rec, "minimum", apply(rec, "maximum", value, -largest), largest)
    if dtype not in dtypes.HALVES:
        return convert(rec, value, dtype, "saturate" if saturate and dtype.kind in "iu" else "cast")
    # f64 goes straight to f16, since stopping at f32 would round twice.
    source = value if (value.dtype, dtype) == (f64, dtypes.f16) else convert(rec, value, f32)
    return elementwise(rec, dtype, lambda vector: from_storage(rec, to_storage(rec, vector, dtype), dtype), [source])


def bitcast(rec: Recorder, value: Value, dtype: DType) -> Value:
    def reinterpret(vector: Expr) -> Expr:
        bits = to_storage(rec, vector, value.dtype)
        return from_storage(rec, build.make("bitcast", dtype, vector.width, (bits,)), dtype)

    return elementwise(rec, dtype, reinterpret, [value])


def to_storage(rec: Recorder, vector: Expr, dtype: DType) -> Expr:
    """A register vector as memory of type `dtype` holds it."""
    original = before_widening(rec, vector, dtype) if dtype in dtypes.HALVES else None
    return original or build.cast(vector, dtypes.storage_type(dtype))


def before_widening(rec: Recorder, vector: Expr, dtype: DType) -> Expr | None:
    """The f16 or bf16 that all of these elements came from, if they have only been moved since."""
    if type(vector) is not Op or vector.name not in ("slice", "pack"):
        original = rec.widened.get(vector)
        return original if original and original.dtype is dtype else None
    parts = tuple(part for arg in vector.args if (part := before_widening(rec, arg, dtype)))
    return (
        build.make(vector.name, dtype, vector.width, parts, vector.detail) if len(parts) == len(vector.args) else None
    )


def from_storage(rec: Recorder, stored: Expr, dtype: DType) -> Expr:
    stored = rec.bind(stored)
    vector = rec.bind(build.cast(stored, compute_type(dtype)))
    if dtype in dtypes.HALVES and type(vector) is Symbol:
        rec.widened[vector] = stored
    return vector


def stored(rec: Recorder, tile: Value, dtype: DType) -> StoredTile:
    rows = tile.rows()
    return StoredTile(
        dtype, tile.layout, lambda row, at, width: to_storage(rec, values.join(rows[row][at : at + width]), dtype)
    )
