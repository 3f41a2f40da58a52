"""Records an access as a store or as atomics."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ckw_py.dtypes import storage_type
from ckw_py.errors import author_location
from ckw_py.ir import build
from ckw_py.ir.build import ONE
from ckw_py.ir.expr import Expr, Memory
from ckw_py.ir.statements import Block, Call, Statement, Store
from ckw_py.writer import arithmetic, values
from ckw_py.writer.checks import padding
from ckw_py.writer.memory.access import Access, Piece, Segment, guarded
from ckw_py.writer.memory.wide_rows import RowBuffer
from ckw_py.writer.values import Value


def store(access: Access, memory: Memory, source: Value, write: Callable[[Piece, Expr], Statement]) -> None:
    """Hands each piece of `source` to `write`."""
    rec, rows = access.rec, source.rows()

    def move(piece: Piece) -> Sequence[Statement]:
        start = piece.segment.column + piece.element
        return [write(piece, values.join(rows[piece.segment.row][start : start + piece.width]))]

    def looped(row: list[Segment]) -> Block:
        buffer = RowBuffer(access, storage_type(memory.dtype))
        vectors = (
            arithmetic.to_storage(rec, values.join(rows[x.row][x.column :][: x.width]), memory.dtype) for x in row
        )
        puts = (Store(buffer.at(x.column), ONE, vector) for x, vector in zip(row, vectors, strict=True))
        return *puts, *buffer.for_each_inside(row, lambda piece, cell: write(piece, build.load(cell, ONE, 1)))

    terms = [rec.holds_first_copy(source.layout)]
    if not memory.is_array and rec.active != build.TRUE:
        terms.append(rec.active)
        place = [at.position() for segment in access.segments for _, at in access.places(segment, 0)]
        rest = [
            *source.vectors(),
            *(flag for row in access.mask or () for flag, _ in row),
            rec.witness([build.index(0)]),
        ]
        rec.padded_writes.append(padding.Write(memory.name, place, rest, author_location()))
    moves = access.statements(move, looped=looped if access.is_wide else None)
    for statement in guarded(build.all_of(terms), access.index_checks() + moves):
        rec.emit(statement)


def atomic(access: Access, memory: Memory, source: Value, operation: str, expected: Value | None) -> Value:
    """Returns what memory held before."""
    rec, dtype, expected_rows = access.rec, memory.dtype, expected.rows() if expected else None
    olds = [[rec.declare(dtype, 1, "old", build.const(dtype, 0)) for _ in row] for row in source.rows()]

    def update(piece: Piece, value: Expr) -> Statement:
        row, column = piece.segment.row, piece.segment.column + piece.element
        operands = (values.join([expected_rows[row][column]]), value) if expected_rows else (value,)
        return Call("atomic", (build.address(memory, piece.offset), *operands), (olds[row][column],), (operation,))

    store(replace(access, widest=1), memory, source, update)
    snapshots = [rec.let(old) for row in olds for old in row]
    return values.from_vectors(dtype, source.shape, source.layout, snapshots, loaded=True)
