"""Running sums and products along a tile's axis, over its registers and across lanes.

The axis is taken a digit of its layout at a time, the least significant first. After each, the axis is cut into
runs: every element has its result within its run, and every lane has the totals of the runs that it takes part in.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from ckw_py.dtypes import i32
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.static.layout import Digit, Layout, lane_digits
from ckw_py.tiles.types import reduced_type
from ckw_py.writer import arithmetic, peers, shuffles, values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.reductions import OPERATIONS, tree
from ckw_py.writer.values import Value


class Scanned(NamedTuple):
    running: Value
    # The last of them, as a matrix. Each lane that took part has it.
    totals: Value


def scan(rec: Recorder, value: Value, kind: str, axis: int) -> Scanned:
    """NumPy's cumsum or cumprod, along an axis of the tile as a matrix."""
    rec.check_lanes(value.layout.lane_count)
    dtype = reduced_type(kind, value.dtype)
    # No tile has enough bytes to overflow 32 bits, which take half the shuffles.
    value = arithmetic.convert(rec, value, i32 if kind == "sum" and value.dtype.itemsize == 1 else dtype)
    upright = values.transposed(value, value.layout.T.shape) if axis else value
    layout, rows = upright.layout, upright.rows()
    width = 1 if axis or lane_digits(layout.row_digits) else upright.registers.vector_width
    lines = [[values.join(row[at : at + width]) for row in rows] for at in range(0, len(rows[0]), width)]
    lines, totals = _along_lines(rec, OPERATIONS[kind], lines, layout.row_digits)

    def tile(columns: list[list[Expr]], frame: Layout) -> Value:
        vectors = [each for row in zip(*columns, strict=True) for each in row]
        result = values.from_vectors(value.dtype, frame.shape, frame, vectors, value.loaded)
        return arithmetic.convert(rec, values.transposed(result, frame.T.shape) if axis else result, dtype)

    running = values.broadcast(tile(lines, layout), value.shape, value.layout)
    return Scanned(running, tile(totals, Layout((), layout.column_digits, layout.lane_count)))


def _along_lines(
    rec: Recorder, operation: str, lines: list[list[Expr]], digits: Sequence[Digit]
) -> tuple[list[list[Expr]], list[list[Expr]]]:
    """Each line has this lane's registers along the axis. Gives their results, and each line's one total."""

    def combined(first: Expr | None, second: Expr) -> Expr:
        return second if first is None else tree(rec, operation, [first, second])

    results, totals = [each for line in lines for each in line], [each for line in lines for each in line]
    for digit in reversed(digits):
        earlier: list[Expr | None]
        if digit.lane_stride:
            step = partial(_across_lanes, rec, operation, totals, digit)
            spans = peers.shuffle_spans(rec, totals[0].dtype, [digit])
            both = shuffles.where_possible(rec, totals * 2, spans, step, partial(step, 1)) if spans else step(1)
            earlier, totals = [*both[: len(totals)]], both[len(totals) :]
        else:
            runs = [
                list(accumulate(totals[at : at + digit.size], combined)) for at in range(0, len(totals), digit.size)
            ]
            earlier, totals = [each for run in runs for each in (None, *run[:-1])], [run[-1] for run in runs]
        results = [combined(earlier[at * len(earlier) // len(results)], each) for at, each in enumerate(results)]
    length = len(lines[0])
    return [results[at : at + length] for at in range(0, len(results), length)], [[each] for each in totals]


def _across_lanes(rec: Recorder, operation: str, totals: list[Expr], digit: Digit, span: int) -> list[Expr]:
    """Each total over the digit's earlier lanes, and then each over all its lanes. Shuffles reach `span` lanes."""
    # Unlike 0.0, adding -0.0 changes no number.
    neutral = build.const(totals[0].dtype, -0.0 if operation == "add" else 1)
    earlier: list[Expr] = [neutral] * len(totals)

    def summaries(part: Digit, terms: Sequence[Expr]) -> tuple[Expr, Expr]:
        own = rec.lane_digit(*part)
        before = [build.apply("where", build.less(at, own), each, neutral) for at, each in enumerate(terms[:-1])]
        return tree(rec, operation, before), tree(rec, operation, terms)

    def absorb(found: list[tuple[Expr, Expr]]) -> tuple[list[Expr], list[Expr]]:
        grown = [tree(rec, operation, [new, old]) for (new, _), old in zip(found, earlier, strict=True)]
        return grown, [total for _, total in found]

    size, stride = digit
    while size > 1 and stride < span:
        # Only the later lane of a pair looks at the first term, which is then its peer's.
        pairs = [(shuffles.from_peer(rec, each, build.index(stride)), each) for each in totals]
        earlier, totals = absorb([summaries(Digit(2, stride), pair) for pair in pairs])
        size, stride = size // 2, stride * 2
    for part in peers.radix_steps(rec, Digit(size, stride)):
        earlier, totals = absorb(peers.exchange(rec, totals, part, partial(summaries, part)))
    return earlier + totals
