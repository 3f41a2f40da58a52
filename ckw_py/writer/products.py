"""Matrix products of tiles in registers."""

from collections.abc import Callable
from typing import TypeAlias

from ckw_py.dtypes import DType, i8, i16, i32, u8
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.statements import Assign, If
from ckw_py.static.layout import Layout, lane_digits
from ckw_py.writer import arithmetic, values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

DOT_TERMS = 4
_Way: TypeAlias = Callable[[Recorder, Value, Value, Value], None]


def product_layout(left: Value, right: Value) -> Layout:
    if lane_digits(left.layout.column_digits) or lane_digits(right.layout.row_digits):
        raise AuthorError(
            "a product's reduction axis cannot be spread over lanes; use sampler.stage in place of load, or load one "
            "column and one row at a time, through samplers of shapes (m, 1) and (1, n) with the accumulator's layout="
        )
    first_column = values.view(left, (slice(None), slice(1)))
    return values.common_frame([first_column, values.view(right, slice(1))])[1]


def accumulate(rec: Recorder, acc: Value, left: Value, right: Value) -> None:
    """Adds left @ right to the variables in `acc`."""
    layout = product_layout(left, right)
    if (layout.row_digits, layout.column_digits) != (acc.layout.row_digits, acc.layout.column_digits):
        raise AuthorError(f"the product has {layout}, but the accumulator has {acc.layout}; make them the same")
    terms = right.layout.shape[0]
    ways: list[_Way] = [_by_multiply_adds]
    if _may_use_pairs(rec, acc, left.dtype, right.dtype) and terms % 2 == 0:
        ways.insert(0, _by_pairs)
    if may_use_dot(rec, acc.dtype, left.dtype, right.dtype) and terms % DOT_TERMS == 0:
        ways.insert(0, _by_dots)

    def record(way: _Way, *others: _Way) -> None:
        """Lowering takes the first that the target has."""
        if not others:
            way(rec, acc, left, right)
            return
        with rec.capture() as own:
            way(rec, acc, left, right)
        with rec.capture() as rest:
            record(*others)
        rec.emit(If(build.feature("avx" if way is _by_pairs else "integer_dot_product"), tuple(own), tuple(rest)))

    record(*ways)


def _may_use_pairs(rec: Recorder, acc: Value, *operands: DType) -> bool:
    offered = (rec.target is None or rec.target._may_have_avx) and acc.registers.vector_width >= 8
    return offered and acc.dtype is i32 and all(each in (i8, u8, i16) for each in operands)


def _by_pairs(rec: Recorder, acc: Value, left: Value, right: Value) -> None:
    width, right_rows = acc.registers.vector_width, right.rows()
    left_rows, sum_rows = arithmetic.convert(rec, left, i16).rows(), acc.rows()
    starts, shift, low_half = range(0, len(sum_rows[0]), width), *(build.const(i32, n, width) for n in (16, 0xFFFF))

    def paired(k: int, start: int) -> Expr:
        first, second = (build.cast(values.join(row[start : start + width]), i32) for row in right_rows[k : k + 2])
        halves = build.apply("bitwise_and", first, low_half), build.apply("left_shift", second, shift)
        return rec.bind(build.apply("bitwise_or", *halves))

    for k in range(0, len(right_rows), 2):
        factors = [paired(k, start) for start in starts]
        for left_row, sum_row in zip(left_rows, sum_rows, strict=True):
            weights = rec.bind(build.splat(build.make("bitcast", i32, 1, (values.join(left_row[k : k + 2]),)), width))
            for start, factor in zip(starts, factors, strict=True):
                total = sum_row[start][0]
                assert isinstance(total, Symbol)
                rec.emit(Assign(total, build.add(total, build.make("dot_pairs", i32, width, (weights, factor)))))


def may_use_dot(rec: Recorder, accumulator: DType, *operands: DType) -> bool:
    """A dot product gives one sum, so a CPU does better with its vectors."""
    offered = rec.target is None or (rec.target.integer_dot_product and rec.target.kind == "gpu")
    return offered and accumulator is i32 and all(each in (i8, u8) for each in operands)


def _by_dots(rec: Recorder, acc: Value, left: Value, right: Value) -> None:
    width, left_rows, right_rows = acc.registers.vector_width, left.rows(), right.rows()
    for k in range(0, len(right_rows), DOT_TERMS):
        columns = [rec.bind(values.join(each)) for each in zip(*right_rows[k : k + DOT_TERMS], strict=True)]
        for left_row, sum_row in zip(left_rows, acc.rows(), strict=True):
            row = rec.bind(values.join(left_row[k : k + DOT_TERMS]))
            for start in range(0, len(sum_row), width):
                total = sum_row[start][0]
                assert isinstance(total, Symbol)
                dots = [build.make("dot", i32, 1, (row, column)) for column in columns[start : start + width]]
                rec.emit(Assign(total, build.add(total, values.join(values.split(dots)))))


def _by_multiply_adds(rec: Recorder, acc: Value, left: Value, right: Value) -> None:
    left_rows, right_rows = (
        arithmetic.coerce(rec, each, acc.dtype, "the accumulator").rows() for each in (left, right)
    )
    width, sum_rows = acc.registers.vector_width, acc.rows()
    starts = range(0, len(sum_rows[0]), width)
    for k, right_row in enumerate(right_rows):
        factors = [rec.bind(values.join(right_row[start : start + width])) for start in starts]
        for left_row, sum_row in zip(left_rows, sum_rows, strict=True):
            weight = values.join([left_row[k]] * width)
            for start, factor in zip(starts, factors, strict=True):
                total = sum_row[start][0]
                assert isinstance(total, Symbol)
                if total.dtype.kind == "f":
                    rec.emit(Assign(total, build.apply("multiply_add", weight, factor, total)))
                else:
                    rec.emit(Assign(total, build.add(total, build.multiply(weight, factor))))
