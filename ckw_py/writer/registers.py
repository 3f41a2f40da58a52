"""How a KernelWriter carries out a tile's operations: on the registers of each work-item."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from ckw_py.dtypes import DType, f64, i64
from ckw_py.errors import AuthorError
from ckw_py.ir.expr import Symbol
from ckw_py.static.array import static_size
from ckw_py.static.layout import Layout, fit
from ckw_py.tiles.shapes import Shape, wrong_count
from ckw_py.tiles.types import TileValue, common_type
from ckw_py.writer import arithmetic, constants, products, rearranging, reductions, scans, values, variables
from ckw_py.writer.arithmetic import Operand
from ckw_py.writer.memory import relayout, staged_products
from ckw_py.writer.memory.staged import StagedBlock
from ckw_py.writer.operand import as_operand
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


class RegisterWriter(Recorder):
    def operand(self, given: Any) -> Operand:
        return as_operand(self, given)

    def counter(self, symbol: Symbol, loaded: bool) -> TileValue:
        return replace(values.from_scalar(symbol), loaded=loaded)

    def layout_of(self, value: Value) -> Layout:
        return value.layout

    def to_layout(self, value: Value, layout: Layout) -> TileValue:
        if not isinstance(layout, Layout):
            raise AuthorError(f"to_layout takes a ckw.Layout, such as sampler.layout, not {layout!r}")
        return self._derive(value, lambda x: relayout.to_layout(self, x, fit(layout, *x.layout.shape)))

    def give_name(self, value: Value, name: str) -> None:
        firsts = list(value.registers)[:: value.registers.vector_width]
        for (vector, _), each in zip(firsts, variables.register_names(name, value), strict=True):
            if type(vector) is Symbol:
                self.names.setdefault(vector.id, each)

    def apply(self, name: str, *operands: Operand) -> TileValue:
        return arithmetic.where(self, *operands) if name == "where" else arithmetic.apply(self, name, *operands)

    def astype(self, value: Value, dtype: DType, saturate: bool) -> TileValue:
        return arithmetic.astype(self, value, dtype, saturate)

    def convert(self, value: Value, dtype: DType) -> TileValue:
        return arithmetic.convert(self, value, dtype)

    def number(self, value: Any, dtype: DType) -> TileValue:
        return values.from_number(value, dtype)

    def bitcast(self, value: Value, dtype: DType) -> TileValue:
        return arithmetic.bitcast(self, value, dtype)

    def reinterpret(self, value: Value, dtype: DType) -> TileValue:
        return rearranging.reinterpret(self, value, dtype)

    def reshape(self, value: Value, shape: Shape) -> TileValue:
        given = tuple(-1 if type(n) is int and n == -1 else static_size("a tile's extent", n, 1) for n in shape)
        count = prod(value.shape)
        if prod(new := tuple(count // -prod(given) if n == -1 else n for n in given)) != count:
            raise AuthorError(wrong_count(value.shape, given))
        return self._derive(value, lambda x: rearranging.reshape(x, new))

    def concatenate(self, parts: list[Value], axis: int) -> TileValue:
        def joined(dtype: DType, *each: Value) -> Value:
            return rearranging.concatenate([arithmetic.convert(self, x, dtype) for x in each], axis)

        return self.untyped.note(joined(common_type(parts), *parts), partial(joined, f64), *parts)

    def view(self, value: Value, key: Any) -> TileValue:
        return self._derive(value, lambda whole: values.view(whole, key))

    def transpose(self, value: Value) -> TileValue:
        return self._derive(value, lambda x: values.transposed(x, x.shape[::-1]) if len(x.shape) == 2 else x)

    def reduce(self, value: Value, kind: str, axis: int | None, keepdims: bool) -> TileValue:
        if kind.startswith("arg"):
            positions = constants.indices(self, value.shape, value.layout)[axis or 0]
            extreme = reductions.reduce(self, value, kind.removeprefix("arg"), axis, keepdims=True)
            found = reductions.first_position(self, value, extreme, positions, axis, keepdims)
            return arithmetic.convert(self, found, i64)
        return self._derive(value, lambda x: reductions.reduce(self, x, kind, axis, keepdims))

    def scan(self, value: Value, kind: str, axis: int) -> TileValue:
        return self._derive(value, lambda x: scans.scan(self, x, kind, axis).running)

    def matmul(self, left: Value, right: Value) -> TileValue:
        layout, dtype = products.product_layout(left, right), common_type((left, right))
        acc = variables.declare(self, values.broadcast(values.from_number(0, dtype), layout.shape, layout), "product")
        products.accumulate(self, acc, arithmetic.convert(self, left, dtype), arithmetic.convert(self, right, dtype))
        return variables.snapshot(self, acc, left.loaded or right.loaded)

    def variable(self, first: Value) -> TileValue:
        return replace(variables.declare(self, first, "var"), loaded=first.loaded)

    def snapshot(self, place: Value, key: Any = ...) -> TileValue:
        return variables.snapshot(self, place if key is ... else values.view(place, key), place.loaded)

    def assign(self, place: Value, key: Any, value: Operand) -> None:
        part, source = values.view(place, key), arithmetic.convert(self, value, place.dtype)
        variables.assign(self, part, values.broadcast_into(source, part.shape, part.layout, "the variable"))

    def accumulate(self, place: Value, left: Any, right: Value | StagedBlock) -> None:
        if isinstance(right, StagedBlock):
            staged_products.accumulate(self, place, left, right)
        else:
            products.accumulate(self, place, left, right)

    def _derive(self, value: Value, step: Callable[[Value], Value]) -> Value:
        """For a step that keeps the type, so that what is untyped stays so."""
        result = step(value)
        return self.untyped.note(result, step, value) if result is not value else result
