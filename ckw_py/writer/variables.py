"""Values whose registers are mutable symbols."""

from dataclasses import replace

from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.statements import Assign
from ckw_py.static.buffer import registers_of
from ckw_py.static.layout import register_shape
from ckw_py.writer import values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


def register_names(name: str, value: Value) -> list[str]:
    """One for each vector: acc, or acc_3, or acc_3_1."""
    count = value.registers.vector_count
    rows = register_shape(value.layout)[0]
    per_row = count // rows
    return [name + f"_{at // per_row}" * (rows > 1) + f"_{at % per_row}" * (per_row > 1) for at in range(count)]


def declare(rec: Recorder, first: Value, name: str) -> Value:
    if rec.capabilities.suits_matrix_instructions(first.layout):  # Matrix instructions name each register.
        first = replace(first, registers=registers_of(1, list(first.registers)))
    named = zip(first.vectors(), register_names(name, first), strict=True)
    symbols = [rec.declare(vector.dtype, vector.width, each, vector) for vector, each in named]
    registers = registers_of(symbols[0].width, values.split(symbols))
    return Value(first.dtype, first.shape, first.layout, registers)


def snapshot(rec: Recorder, place: Value, loaded: bool) -> Value:
    copies: dict[int, Expr] = {}
    for vector, _ in place.registers:
        if vector.id not in copies:
            copies[vector.id] = rec.let(vector)
    flat = [(copies[vector.id], element) for vector, element in place.registers]
    return values.from_registers(place.dtype, place.shape, place.layout, flat, loaded)


def assign(rec: Recorder, place: Value, source: Value) -> None:
    """Both are in the same frame."""
    targets, sources = list(place.registers), list(source.registers)
    for start, width in values.runs(targets):
        symbol, element = targets[start]
        assert isinstance(symbol, Symbol)
        rec.emit(Assign(symbol, values.join(sources[start : start + width]), element))
