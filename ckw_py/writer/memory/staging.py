"""Records the ways in which a block can be copied to or from local memory. The lowering picks one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import gcd

from ckw_py import dtypes
from ckw_py.errors import author_location
from ckw_py.ir import build, facts
from ckw_py.ir.build import ONE
from ckw_py.ir.expr import Expr, Facts, Memory, Symbol
from ckw_py.ir.local import Arrangement
from ckw_py.ir.region import Region
from ckw_py.ir.statements import Assign, AsyncCopy, Block, Stage, Store
from ckw_py.static.layout import Layout, fit
from ckw_py.writer import arithmetic
from ckw_py.writer.memory import loading
from ckw_py.writer.memory.access import Access, Piece, Segment, guarded
from ckw_py.writer.memory.staged import LocalBlock
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


def copy_layout(arrangement: Arrangement, group: int) -> Layout:
    """Neighbouring lanes take neighbouring chunks of a row. Lanes that are left over hold copies, and stay idle."""
    width = gcd(arrangement.columns, arrangement.chunk)
    across = gcd(arrangement.columns // width, group)
    down = gcd(arrangement.rows, group // across)
    layout = fit(Layout.lanes(down, across) * Layout.registers(1, width), arrangement.rows, arrangement.columns)
    return replace(layout, lane_count=group)


def stage(
    rec: Recorder,
    region: Region,
    in_bulk: bool,
    arrangement: Arrangement,
    layout: Layout,
    depth: int,
    make_access: Callable[[], Access],
) -> LocalBlock:
    source, origin = region.tensor, region.origin
    ring = rec.allocate(f"{source.name}_ring", arrangement.dtype, arrangement.slot_elements, slots=depth)
    unit = arrangement.slot_elements
    slot = Symbol(dtypes.i64, 1, Facts(0, unit * max(depth - 1, 1), unit), next(rec.ids), f"{source.name}_slot")
    signal = Symbol(dtypes.u32, 1, facts.UNKNOWN[dtypes.u32], next(rec.ids), f"{source.name}_full")
    block = LocalBlock(arrangement, ring, slot, rec=rec, scope=rec.scope)
    aligned: Expr = build.param("aligned", source.name, dtypes.bool_)
    is_chunked = facts.is_multiple(origin[-1], arrangement.chunk) and arrangement.columns % arrangement.chunk == 0
    if not is_chunked or arrangement.dtype is not source.dtype:
        aligned = build.FALSE

    with rec.capture() as fetch:
        commit = _copy_by_lanes(make_access(), source, block, layout, aligned)
    bulk_copies = rec.capabilities.bulk_load(rec, region, block, signal) if in_bulk else ()
    possible = build.all_of([aligned, _bulk_possible(source)]) if bulk_copies else build.FALSE
    size = arrangement.rows * arrangement.columns * source.dtype.itemsize
    place = (*origin, *region.box.steps)
    rec.emit(Stage(slot, signal, ring, size, place, tuple(fetch), commit, bulk_copies, possible, author_location()))
    rec.scope.holds_stage = True
    return block


def bulk_store(rec: Recorder, region: Region, tile: Value) -> tuple[Expr, Block]:
    """A store by bulk copies, and when it may be used. It has no statements where it cannot be made."""
    # Nothing orders it with a later store to the same place.
    runs_once = not any(scope.is_loop and not scope.visits_each_tile for scope in rec.scope.chain())
    if not runs_once or rec.active != build.TRUE or rec.shifts:
        return build.FALSE, ()
    tensor = region.tensor
    clips, statements = rec.capabilities.bulk_store(rec, region, arithmetic.stored(rec, tile, tensor.dtype))
    if not statements:
        return build.FALSE, ()
    features = map(build.feature, ("producer", "bulk_store"))
    alone = rec.written_whole(tensor, region.origin)
    return build.all_of([_bulk_possible(tensor), *features, alone, clips]), statements


def _bulk_possible(tensor: Memory) -> Expr:
    forms = [build.param(kind, tensor.name, dtypes.bool_) for kind in ("aligned", "forward")]
    return build.all_of([*forms, build.feature("bulk_copy")])


def _copy_by_lanes(access: Access, source: Memory, block: LocalBlock, layout: Layout, aligned: Expr) -> Block:
    """Records the loads and returns the stores. A whole, aligned chunk can be copied asynchronously instead."""
    rec, stored_type = access.rec, dtypes.storage_type(source.dtype)
    directly = build.all_of([aligned, build.feature("async_copy")])
    keys = [(segment.row, segment.column) for segment in access.segments]
    places = dict(zip(keys, block.segments(rec, layout), strict=True))
    held = {key: rec.declare(stored_type, places[key][1], f"{source.name}_ahead") for key in keys}
    pending = {key: rec.declare(dtypes.bool_, 1, "to_store", build.FALSE) for key in keys}

    def prefill(segment: Segment) -> Block:
        key = segment.row, segment.column
        return Assign(held[key], loading.fill(access, segment, source.dtype, stored_type)), Assign(
            pending[key], build.TRUE
        )

    def move(piece: Piece) -> Block:
        key, address = (piece.segment.row, piece.segment.column), build.address(source, piece.offset)
        plain = Assign(held[key], build.load(address, access.x.stride, piece.width), piece.element)
        if piece.width < piece.segment.width:
            return (plain,)
        direct = AsyncCopy(args=(places[key][0], address)), Assign(pending[key], build.FALSE)
        return guarded(directly, direct, (plain, Assign(pending[key], build.TRUE)))

    for statement in guarded(rec.holds_first_copy(layout), access.statements(move, prefill)):
        rec.emit(statement)
    stores = {key: Store(places[key][0], ONE, build.cast(held[key], dtypes.storage_type(block.dtype))) for key in keys}
    return tuple(line for key in keys for line in guarded(pending[key], [stores[key]]))
