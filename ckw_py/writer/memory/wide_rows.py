"""On a CPU, a wide row at an edge or with a stride passes through a private array, which a loop fills or empties.

Guards written out for each of its elements would take the driver many times longer to build than the rest of a kernel.
"""

from collections.abc import Callable, Sequence

from ckw_py.dtypes import DType, i64
from ckw_py.ir import build, facts
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr, Memory, Symbol
from ckw_py.ir.statements import Block, For, Statement
from ckw_py.writer.memory.access import Access, Piece, Segment, guarded


class RowBuffer:
    """Each method takes the segments of one row."""

    def __init__(self, access: Access, dtype: DType) -> None:
        self._access = access
        self._memory = Memory(access.rec.unique_name(f"{access.tensor}_row"), dtype, "private", access.row_length)

    def at(self, column: int | Expr) -> Expr:
        return build.address(self._memory, build.index(column) if isinstance(column, int) else column)

    def for_each(self, row: Sequence[Segment], step: Callable[[Segment, Expr], Statement]) -> Block:
        """`step` gets each element as a segment, and its address in the array."""
        counter = self._counter()
        body = (step(_element(row, counter), self.at(counter)),)
        return (For(counter, ZERO, build.index(self._access.row_length), ONE, body),)

    def for_each_inside(self, row: Sequence[Segment], step: Callable[[Piece, Expr], Statement]) -> Block:
        """The same for the elements that are moved."""
        access, counter = self._access, self._counter()
        element, condition = _element(row, counter), access.row_guard(row[0].y)
        bounds: Sequence[Expr] = ZERO, build.index(access.row_length)
        if access.x.edge._redirects:
            condition = build.all_of([condition, access.edge_guard(access.x, element.x)])
        else:
            bounds = [build.cast(each, i64) for each in access.x.part_inside(row[0].x, access.row_length)]
        body = (step(access.single_piece(element), self.at(counter)),)
        return guarded(condition, [For(counter, bounds[0], bounds[1], ONE, body)])

    def _counter(self) -> Symbol:
        known = facts.of_counter(ZERO, build.index(self._access.row_length), ONE)
        return Symbol(i64, 1, known, next(self._access.rec.ids), "column")


def _element(row: Sequence[Segment], column: Expr) -> Segment:
    x = row[0].x
    return row[0]._replace(width=1, x=x._replace(shift=build.add(x.shift, column)))
