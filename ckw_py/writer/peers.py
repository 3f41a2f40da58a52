"""How lanes that differ in one digit of a layout see each other's values, for reductions and scans."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import TypeVar

from ckw_py.dtypes import DType
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.ir.statements import Store
from ckw_py.static.layout import Digit
from ckw_py.writer import shuffles
from ckw_py.writer.recorder import Recorder

_T = TypeVar("_T")
# Lanes combined between two barriers. Each takes a register, and another for its address.
_RADIX, _TIGHT_RADIX = 16, 4
_SCRATCH_ELEMENTS = 1024


def group_size(rec: Recorder) -> int:
    return prod(rec.require_group("a reduction across lanes"))


def shuffle_spans(rec: Recorder, dtype: DType, digits: Sequence[Digit]) -> list[int]:
    """The runs of lanes that are worth a path by shuffles, widest first."""
    spans: dict[int, None] = {}
    if dtype.itemsize >= 4 and all(n.bit_count() == 1 for digit in digits for n in digit):
        for width in shuffles.widths(rec):
            span = max((min(size * stride, width) for size, stride in digits if stride < width), default=0)
            spans |= {span: None} if span and group_size(rec) % span == 0 else {}
    return list(spans)


def radix_steps(rec: Recorder, digit: Digit) -> Iterator[Digit]:
    """The digit in parts that are small enough to exchange, the least significant first."""
    (size, stride), radix = digit, _TIGHT_RADIX if rec.target and rec.target._has_few_registers else _RADIX
    while size > 1:
        step = next((n for n in (*range(radix, 1, -1), *range(radix, _RADIX)) if size % n == 0), size)
        yield Digit(step, stride)
        size, stride = size // step, stride * step


def exchange(rec: Recorder, scalars: list[Expr], digit: Digit, combine: Callable[[Sequence[Expr]], _T]) -> list[_T]:
    """For each scalar, `combine` of what the digit's lanes have, in their order. It goes through local memory."""
    batch = max(1, _SCRATCH_ELEMENTS // group_size(rec))
    starts = range(0, len(scalars), batch)
    return [each for start in starts for each in _exchange(rec, scalars[start : start + batch], digit, combine)]


def _exchange(rec: Recorder, scalars: list[Expr], digit: Digit, combine: Callable[[Sequence[Expr]], _T]) -> list[_T]:
    group, dtype = group_size(rec), scalars[0].dtype
    scratch, one = rec.scratch(dtype, group * len(scalars)), build.index(1)
    for at, scalar in enumerate(scalars):
        cell = build.address(scratch, build.add(rec.lane(), at * group))
        rec.emit(Store(cell, one, build.cast(scalar, cell.dtype)))
    rec.barrier()
    first = rec.bind(build.subtract(rec.lane(), build.multiply(rec.lane_digit(*digit), digit.lane_stride)), "peer")
    results = []
    for at in range(len(scalars)):
        offsets = (build.add(first, at * group + peer * digit.lane_stride) for peer in range(digit.size))
        loads = [rec.let(build.cast(build.load(build.address(scratch, each), one, 1), dtype)) for each in offsets]
        results.append(combine(loads))
    rec.barrier()
    return results
