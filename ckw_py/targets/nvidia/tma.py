"""Loads and stores by TMA, which fills with zeros and clips at a tensor's edges by itself."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from ckw_py import dtypes
from ckw_py.dtypes import f16, i32, u32, u64
from ckw_py.ir import build, facts
from ckw_py.ir.build import ZERO
from ckw_py.ir.builder import Builder, StoredTile
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.local import Arrangement, LocalMatrix
from ckw_py.ir.region import Box, Region
from ckw_py.ir.statements import Block, Call, If
from ckw_py.ir.variant import COMPACT_LIMIT
from ckw_py.static.layout import Layout, register_offsets
from ckw_py.targets.nvidia.matrix import FRAGMENT, MMA_SYNC
from ckw_py.targets.nvidia.ptx import WARP, ptx

_LARGEST_BOX = 256
_LARGEST_STEP = 8
_MOST_AXES = 5
_ELEMENT_CODES = {1: 0, 2: 1, 4: 2, 8: 4}  # unsigned types, by size
_SWIZZLE_CODES = {32: 1, 64: 2, 128: 3}
_WARP_ROWS = 16
_SIGNALS_AND_DRAFTS_BYTES = 2048


def load(builder: Builder, source: Region, block: LocalMatrix, signal: Symbol) -> Block:
    shape, rank = block.arrangement, len(source.extents)
    if not _can_describe(source, shape):
        return ()
    handle = _tensor_map(builder, source, shape)
    return tuple(
        ptx("tma", _panel(block, column), handle, signal, *_coordinates(source.origin, [ZERO], column), RANK=rank)
        for column in range(0, shape.columns, shape.panel)
    )


def store(builder: Builder, destination: Region, tile: StoredTile) -> tuple[Expr, Block]:
    """An accumulator goes out through local memory, a warp's rows at a time.

    Direct stores of such a tile would write half a cache sector each, and would keep the tensor cores waiting.
    """
    target, extents, _, origin, box = destination
    warp, warp_box = MMA_SYNC[f16].repeats_in(tile.layout), box.part(_WARP_ROWS)
    if warp is None or warp.column_digits or warp_box is None:
        return build.FALSE, ()
    whole = Arrangement.of(target.dtype, _WARP_ROWS, min(tile.layout.shape[1], 128 // target.dtype.itemsize))
    placed = all(facts.of(each).low >= 0 for each in origin) and facts.is_multiple(origin[-1], whole.chunk)
    fits = whole.swizzled and whole.panel == whole.columns and tile.layout.shape[1] % whole.columns == 0
    if not (placed and fits and _can_describe(region := destination._replace(box=warp_box), whole)):
        return build.FALSE, ()
    warps = tile.layout.lane_count // WARP
    tops, lefts = register_offsets(tile.layout.row_digits)[::2], range(0, tile.layout.shape[1], whole.columns)
    room = builder.local_bytes_left() - _SIGNALS_AND_DRAFTS_BYTES
    buffers = min(len(tops) * len(lefts), room // (warps * whole.slot_elements * target.dtype.itemsize))
    if buffers < 1:
        return build.FALSE, ()

    memory = builder.allocate(
        f"{target.name}_outgoing", target.dtype, warps * buffers * whole.slot_elements, optional=True
    )
    handle = _tensor_map(builder, region, whole)
    mine = build.multiply(builder.lane_digit(warps, WARP), buffers * whole.slot_elements)
    mine, warp_top = builder.bind_everywhere(mine, "warp_buffers"), builder.lane_offset(warp.row_digits, "warp_row")
    leader = build.apply("equal", builder.lane_digit(WARP, 1), 0)
    layout = replace(Layout.registers(1, whole.columns // 8) * FRAGMENT, lane_count=warps * WARP)
    parts = [(band, left) for band in range(len(tops)) for left in lefts]
    with builder.capture() as statements:
        for number, (band, left) in enumerate(parts):
            block = LocalMatrix(whole, memory, build.add(mine, number % buffers * whole.slot_elements))
            # Buffers are reused in order, and the next tile starts again with the first. Only the lane that started
            # a store can wait until TMA has read its buffer; the barrier holds the other lanes back until then.
            if number >= buffers or number == 0:
                builder.emit(If(leader, (ptx("tma_stores_read", PENDING=buffers - 1 if number else 0),)))
                builder.emit(ptx("warp_barrier"))
            block.write(builder, StoredTile(tile.dtype, layout, partial(_shifted, tile, 2 * band, left // 4)))
            # Each lane's stores must reach the async proxy before the leader starts TMA on them.
            builder.emit(ptx("proxy_fence"))
            builder.emit(ptx("warp_barrier"))
            where = _coordinates(origin, box.place(build.add(warp_top, tops[band])), left)
            builder.emit(If(leader, (ptx("tma_store", _panel(block, 0), handle, *where, RANK=len(extents)),)))
    # TMA clips a row only at a multiple of 16 bytes, and would write past an end that lies between two.
    within = build.apply("less_equal", origin[-1], build.subtract(extents[-1], tile.layout.shape[1]))
    return build.any_of([build.param("whole_chunks", target.name, dtypes.bool_), within]), tuple(statements)


def _shifted(tile: StoredTile, top: int, left: int, row: int, column: int, width: int) -> Expr:
    return tile.vector(top + row, left + column, width)


def _can_describe(region: Region, shape: Arrangement) -> bool:
    spans_fit = all(1 <= step <= _LARGEST_STEP and span <= _LARGEST_BOX for span, step in _spans(region.box, shape))
    return 2 <= len(region.extents) <= _MOST_AXES and spans_fit


def _spans(box: Box, shape: Arrangement) -> list[tuple[int, int]]:
    """The length that one copy covers of each axis, innermost first, and its step: 0 for a run-time one."""
    steps = [1 if extent == 1 else int(build.value_of(step) or 0) for extent, step in zip(*box, strict=True)]
    return [(shape.panel, 1)] + [
        (extent * step, step) for extent, step in zip(box.extents[::-1], steps[::-1], strict=True)
    ]


def _tensor_map(builder: Builder, region: Region, shape: Arrangement) -> Expr:
    """TMA's description of a tensor, which the kernel builds when it starts."""
    tensor, extents, strides, _, box = region
    spans = (*_spans(box, shape), *[(1, 1)] * _MOST_AXES)[: len(extents)]
    key = tensor, spans, shape.swizzled
    if key not in builder.shared:
        itemsize, sizes = tensor.dtype.itemsize, []
        for length, stride, (span, step) in zip(reversed(extents), reversed(strides), spans, strict=True):
            # An axis of extent 1 may come with a stride of 0.
            apart = build.apply("maximum", build.apply("scale", stride, itemsize), 16)
            sizes += [build.cast(length, u32), build.const(u32, span), build.const(u32, step), build.cast(apart, u64)]
        swizzle = _SWIZZLE_CODES[shape.panel_bytes] if shape.swizzled else 0
        words = f"LAST_AXIS={len(extents) - 1}", f"ELEMENT={_ELEMENT_CODES[itemsize]}", f"SWIZZLE={swizzle}"
        with builder.outside_blocks():
            builder.shared[key] = handle = builder.declare(u64, 1, f"{tensor.name}_map")
            builder.emit(Call("tensor_map", (build.address(tensor, ZERO), *sizes), (handle,), words))
    return builder.shared[key]


def _panel(block: LocalMatrix, column: int) -> Expr:
    return block.address(ZERO, build.index(column))


def _coordinates(origin: Sequence[Expr], down: list[Expr], across: int) -> list[Expr]:
    """Innermost first. One that is too far out for 32 bits is brought in to where it is still outside."""
    near = [build.apply("minimum", build.apply("maximum", each, -COMPACT_LIMIT), COMPACT_LIMIT) for each in origin]
    moves = zip_longest(reversed(near), [build.index(across), *reversed(down)], fillvalue=ZERO)
    return [build.cast(build.add(start, move), i32) for start, move in moves]
