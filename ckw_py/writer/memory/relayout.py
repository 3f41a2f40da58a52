"""Changes of a tile's layout, by way of the writer's own memory."""

from dataclasses import replace

from ckw_py import dtypes
from ckw_py.ir import build
from ckw_py.ir.build import ONE
from ckw_py.ir.expr import Expr, Memory
from ckw_py.ir.statements import Store
from ckw_py.static.layout import Layout, register_offsets, vector_width
from ckw_py.writer import arithmetic, values
from ckw_py.writer.memory.access import guarded
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


def to_layout(rec: Recorder, value: Value, layout: Layout) -> Value:
    rec.check_lanes(layout.lane_count)
    values.check_size(layout)
    have = value.layout
    if (have.row_digits, have.column_digits) == (layout.row_digits, layout.column_digits):
        return value if have == layout else replace(value, layout=layout)
    # A half-precision result has the digits of f32 until it is stored, and must keep them.
    is_exact = value.dtype in dtypes.HALVES and all(
        arithmetic.before_widening(rec, each, value.dtype) for each in value.vectors()
    )
    stored = value.dtype if is_exact else dtypes.compute_type(value.dtype)
    rows, columns = layout.shape
    is_shared = have.lane_count > 1
    # The odd row length spreads a column over the banks.
    pitch = columns | 1 if is_shared and min(rows, columns) > 1 else columns
    memory = rec.scratch(stored, rows * pitch) if is_shared else rec.allocate_private("whole", stored, rows * pitch)

    outgoing = zip(_addresses(rec, memory, pitch, have), value.vectors(), strict=True)
    stores = [Store(address, ONE, arithmetic.to_storage(rec, vector, stored)) for address, vector in outgoing]
    for statement in guarded(rec.holds_first_copy(have), stores):
        rec.emit(statement)
    if is_shared:
        rec.barrier()
    loads = (build.load(each, ONE, vector_width(layout)) for each in _addresses(rec, memory, pitch, layout))
    vectors = [arithmetic.from_storage(rec, each, stored) for each in loads]
    if is_shared:
        rec.barrier()
    return values.from_vectors(value.dtype, value.shape, layout, vectors, loaded=value.loaded)


def _addresses(rec: Recorder, memory: Memory, pitch: int, layout: Layout) -> list[Expr]:
    """Of each of this work-item's vectors."""
    top, left = rec.lane_offset(layout.row_digits, "lane_row"), rec.lane_offset(layout.column_digits, "lane_column")
    first = rec.bind(build.add(build.apply("scale", top, pitch), left), f"{memory.name}_at")
    return [
        build.address(memory, build.add(first, row * pitch + column))
        for row in register_offsets(layout.row_digits)
        for column in register_offsets(layout.column_digits)[:: vector_width(layout)]
    ]
