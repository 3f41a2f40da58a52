"""Records an access as a store or as atomics."""

from collections.abc import Callable, Sequence

from ckw_py.errors import author_location
from ckw_py.ir import build
from ckw_py.ir.expr import VECTOR_WIDTHS, Expr, Memory
from ckw_py.ir.statements import Call, Statement
from ckw_py.writer import values
from ckw_py.writer.checks import padding
from ckw_py.writer.memory.access import Access, Piece, guarded
from ckw_py.writer.values import Value


def store(
    access: Access,
    memory: Memory,
    source: Value,
    mask: Value | None,
    write: Callable[[Piece, Expr], Statement],
    widest: int = VECTOR_WIDTHS[0],
) -> None:
    """Hands each piece of `source` to `write`: element by element where the mask varies or a piece is too wide."""
    rec, rows, mask_rows = access.rec, source.rows(), mask.rows() if mask else None

    def move(piece: Piece) -> Sequence[Statement]:
        row, start = piece.segment.row, piece.segment.column + piece.element
        columns = slice(start, start + piece.width)
        flags = mask_rows[row][columns] if mask_rows else [(build.TRUE, 0)]
        if piece.width <= widest and all(flag is flags[0][0] and element == flags[0][1] for flag, element in flags):
            return guarded(values.join(flags[:1]), [write(piece, values.join(rows[row][columns]))])
        return [line for element in range(piece.width) for line in move(piece.one_element(element, access.x.stride))]

    def any_in_row(row: int) -> Expr:
        return build.any_of(values.join([flag]) for flag in mask_rows[row]) if mask_rows else build.TRUE

    terms = [rec.holds_first_copy(source.layout)]
    if not memory.is_array and rec.active != build.TRUE:
        terms.append(rec.active)
        place = [at.position() for segment in access.segments for _, at in access.places(segment, 0)]
        rest = [*source.vectors(), *(mask.vectors() if mask else ()), rec.witness([build.index(0)])]
        rec.padded_writes.append(padding.Write(memory.name, place, rest, author_location()))
    for statement in guarded(build.all_of(terms), access.index_checks(any_in_row) + access.statements(move)):
        rec.emit(statement)


def atomic(
    access: Access, memory: Memory, source: Value, mask: Value | None, operation: str, expected: Value | None
) -> Value:
    """Returns what memory held before."""
    rec, dtype, expected_rows = access.rec, memory.dtype, expected.rows() if expected else None
    olds = [[rec.declare(dtype, 1, "old", build.const(dtype, 0)) for _ in row] for row in source.rows()]

    def update(piece: Piece, value: Expr) -> Statement:
        row, column = piece.segment.row, piece.segment.column + piece.element
        operands = (values.join([expected_rows[row][column]]), value) if expected_rows else (value,)
        return Call("atomic", (build.address(memory, piece.offset), *operands), (olds[row][column],), (operation,))

    store(access, memory, source, mask, update, widest=1)
    snapshots = [rec.let(old) for row in olds for old in row]
    return values.from_vectors(dtype, source.shape, source.layout, snapshots, loaded=True)
