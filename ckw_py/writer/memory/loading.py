"""Records an access as a load."""

from collections.abc import Callable

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.ir import build
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr
from ckw_py.ir.statements import Assign, Block, Store
from ckw_py.writer import arithmetic, values
from ckw_py.writer.memory.access import Access, Piece, Segment
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.wide_rows import RowBuffer
from ckw_py.writer.values import Value


def load(
    access: Access, start: Value, stored_type: DType, read: Callable[[Piece, Expr], Expr], keep_skipped: bool
) -> Value:
    """`start`, with the access's rows replaced by what `read` gives, which is of `stored_type`.

    `read` also gets the segment's registers, for the elements that a part leaves as they are.
    """
    rec, rows = access.rec, start.rows()
    targets = {}
    for row, column, width, _, _ in access.segments:
        suffix = f"_{row}" * (len(rows) > 1) + f"_{-(-column // access.segments[0].width)}" * (len(rows[0]) > width)
        targets[row, column] = rec.declare(stored_type, width, access.tensor + (suffix or "_tile"))
        if access.mask:
            rec.emit(Assign(targets[row, column], build.const(stored_type, 0, width)))

    def prefill(segment: Segment) -> Block:
        return (Assign(targets[segment.row, segment.column], fill(access, segment, start.dtype, stored_type)),)

    def move(piece: Piece) -> Block:
        target = targets[piece.segment.row, piece.segment.column]
        return (Assign(target, read(piece, target), piece.element),)

    def looped(row: list[Segment]) -> Block:
        buffer = RowBuffer(access, stored_type)
        fills = buffer.for_each(row, lambda x, cell: Store(cell, ONE, fill(access, x, start.dtype, stored_type)))
        reads = buffer.for_each_inside(row, lambda piece, cell: Store(cell, ONE, read(piece, ZERO)))
        takes = (Assign(targets[x.row, x.column], build.load(buffer.at(x.column), ONE, x.width)) for x in row)
        return *fills, *reads, *takes

    for statement in access.index_checks() + access.statements(move, prefill, looped if access.is_wide else None):
        rec.emit(statement)
    for segment in access.segments:
        row, column, width, _, _ = segment
        vector = arithmetic.from_storage(rec, targets[row, column], start.dtype)
        old = values.join(rows[row][column : column + width])
        if access.mask:
            vector = rec.bind(build.apply("where", values.join(access.mask[row][column : column + width]), vector, old))
        if keep_skipped:
            vector = rec.bind(build.apply("where", _not_skipped(access, segment), vector, old))
        rows[row][column : column + width] = values.split([vector])
    flat = [register for row in rows for register in row]
    return values.from_registers(start.dtype, start.shape, start.layout, flat, loaded=True)


def fill(access: Access, segment: Segment, dtype: DType, stored_type: DType) -> Expr:
    """What a segment's elements hold if they are outside. As in numpy.pad, the later axis decides a corner."""

    def of(edge: Edge) -> Expr:
        return build.const(stored_type, dtypes.round_to(dtype, edge.value))

    fills = [axis.edge for axis, _ in access.places(segment, 0) if not axis.is_missing]
    if len({repr(dtypes.round_to(dtype, edge.value)) for edge in fills}) <= 1:  # repr tells the two zeros apart.
        return build.splat(of(fills[0] if fills else Edge.SKIP), segment.width)
    elements = []
    for element in range(segment.width):
        value = of(Edge.SKIP)
        for axis, at in access.places(segment, element):
            value = build.apply("where", access.edge_guard(axis, at), value, of(axis.edge))
        elements.append(value)
    return build.pack(elements)


def _not_skipped(access: Access, segment: Segment) -> Expr:
    flags = [
        build.all_of(
            access.edge_guard(axis, at) for axis, at in access.places(segment, element) if axis.edge == Edge.SKIP
        )
        for element in range(segment.width)
    ]
    return build.splat(flags[0], len(flags)) if len(set(flags)) == 1 else build.pack(flags)
