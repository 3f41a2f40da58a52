"""Reductions over a tile's registers, and across the lanes of a work-group."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from math import prod

from ckw_py.dtypes import INTEGER_RANGE, bool_
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.static.layout import Digit, Layout
from ckw_py.tiles.shapes import matrix_shape, reduced_shape
from ckw_py.tiles.types import reduced_type
from ckw_py.writer import arithmetic, peers, shuffles, values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

OPERATIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_ON_BOOLS = {"max": "logical_or", "min": "logical_and"}


def reduce(rec: Recorder, value: Value, kind: str, axis: int | None, keepdims: bool) -> Value:
    """NumPy's sum, prod, max or min. Every lane that took part gets the result."""
    rec.check_lanes(value.layout.lane_count)
    value, operation = _prepare(rec, value, kind)
    shape, reduced = reduced_shape(value.shape, axis, keepdims)
    over_rows, over_columns = 0 in reduced, 1 in reduced
    rows = value.vectors_by_row()
    if over_rows:
        rows = [[tree(rec, operation, column) for column in zip(*rows, strict=True)]]
    if over_columns:
        rows = [[_fold_row(rec, operation, row)] for row in rows]

    row_digits, column_digits = value.layout.row_digits, value.layout.column_digits
    crossed = [digit for digit in row_digits * over_rows + column_digits * over_columns if digit.lane_stride]
    totals = _across_lanes(rec, operation, [vector for row in rows for vector in row], crossed)
    layout = Layout(() if over_rows else row_digits, () if over_columns else column_digits, value.layout.lane_count)
    result = values.from_vectors(value.dtype, shape, layout, totals, value.loaded)
    return result if layout.shape == matrix_shape(shape) else values.transposed(result, shape)


def first_position(
    rec: Recorder, value: Value, extreme: Value, positions: Value, axis: int | None, keepdims: bool
) -> Value:
    """The least of the `positions` at which `value` is `extreme`, or is NaN."""
    hits = arithmetic.apply(rec, "equal", value, extreme)
    if value.dtype.kind == "f":
        hits = arithmetic.apply(rec, "logical_or", hits, arithmetic.apply(rec, "not_equal", value, value))
    return reduce(rec, arithmetic.where(rec, hits, positions, INTEGER_RANGE[positions.dtype][1]), "min", axis, keepdims)


def reduce_over_group(rec: Recorder, value: Value, kind: str) -> Value:
    """Each element combined with the same element of every other work-item in the group."""
    lanes = Digit(prod(rec.require_group("a group reduction")), 1)
    value, operation = _prepare(rec, value, kind)
    vectors = _across_lanes(rec, operation, value.vectors(), [lanes] if lanes.size > 1 else [])
    return values.from_vectors(value.dtype, value.shape, value.layout, vectors, value.loaded)


def _prepare(rec: Recorder, value: Value, kind: str) -> tuple[Value, str]:
    value = arithmetic.convert(rec, value, reduced_type(kind, value.dtype))
    return value, (_ON_BOOLS if value.dtype is bool_ else OPERATIONS)[kind]


def tree(rec: Recorder, operation: str, terms: Sequence[Expr]) -> Expr:
    """Pairwise, which is both more accurate and more parallel than a chain."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return rec.bind(build.apply(operation, tree(rec, operation, terms[:half]), tree(rec, operation, terms[half:])))


def _fold_row(rec: Recorder, operation: str, row: Sequence[Expr]) -> Expr:
    alike = (tree(rec, operation, list(each)) for _, each in groupby(row, lambda vector: vector.width))
    return tree(rec, operation, [_fold_elements(rec, operation, each) for each in alike])


def _fold_elements(rec: Recorder, operation: str, vector: Expr) -> Expr:
    while half := vector.width // 2:
        vector = tree(rec, operation, [build.elements(vector, 0, half), build.elements(vector, half, half)])
    return vector


def _across_lanes(rec: Recorder, operation: str, vectors: list[Expr], digits: list[Digit]) -> list[Expr]:
    if not digits:
        return vectors
    scalars = [build.elements(*register) for register in values.split(vectors)]
    in_memory = partial(_through_local_memory, rec, operation, scalars, digits)
    spans = peers.shuffle_spans(rec, scalars[0].dtype, digits)
    by_shuffles = partial(_by_shuffles, rec, operation, scalars, digits)
    results = shuffles.where_possible(rec, scalars, spans, by_shuffles, in_memory) if spans else in_memory()
    if prod(digit.size for digit in digits) == peers.group_size(rec):
        results = [rec.bind(build.apply("uniform", result)) for result in results]
    return results


def _by_shuffles(rec: Recorder, operation: str, scalars: list[Expr], digits: list[Digit], span: int) -> list[Expr]:
    between_sub_groups = []
    for size, stride in digits:
        while size > 1 and stride < span:
            others = [shuffles.from_peer(rec, scalar, build.index(stride)) for scalar in scalars]
            scalars = [tree(rec, operation, pair) for pair in zip(scalars, others, strict=True)]
            size, stride = size // 2, stride * 2
        if size > 1:
            between_sub_groups.append(Digit(size, stride))
    return _through_local_memory(rec, operation, scalars, between_sub_groups)


def _through_local_memory(rec: Recorder, operation: str, scalars: list[Expr], digits: list[Digit]) -> list[Expr]:
    for digit in (part for whole in digits for part in peers.radix_steps(rec, whole)):
        scalars = peers.exchange(rec, scalars, digit, partial(tree, rec, operation))
    return scalars
