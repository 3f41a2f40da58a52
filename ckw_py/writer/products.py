"""Matrix products of tiles in registers."""

from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.expr import Symbol
from ckw_py.ir.statements import Assign
from ckw_py.static.layout import Layout, lane_digits
from ckw_py.writer import arithmetic, values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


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
