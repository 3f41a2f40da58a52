"""Loads and stores by Hopper's copy engine (TMA), which fills with zeros and clips at a tensor's edges by itself."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from ckw_py import dtypes
from ckw_py.dtypes import i32, u32, u64
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Memory, Symbol
from ckw_py.ir.local import Arrangement
from ckw_py.ir.statements import Block, Call, If, Let
from ckw_py.ir.variant import COMPACT_LIMIT
from ckw_py.static.layout import Layout, register_offsets
from ckw_py.targets.nvidia.instructions import SUMS_FRAGMENT, WARP, ptx
from ckw_py.targets.target import HOPPER
from ckw_py.writer import fragments, values
from ckw_py.writer.memory.addressing import ZERO, SampledAxis
from ckw_py.writer.memory.box import Box
from ckw_py.writer.memory.staged import LocalBlock
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

_LARGEST_BOX = 256
_LARGEST_STEP = 8
_MOST_AXES = 5
_ELEMENT_CODES = {1: 0, 2: 1, 4: 2, 8: 4}  # unsigned types, by size
_SWIZZLE_CODES = {32: 1, 64: 2, 128: 3}
_WARP_ROWS = 16
_SIGNALS_AND_DRAFTS_BYTES = 2048


def possible(tensor: Memory) -> Expr:
    forms = [build.param(kind, tensor.name, dtypes.bool_) for kind in ("aligned", "forward")]
    return build.all_of([*forms, build.feature("tma")])


def load(
    rec: Recorder,
    source: Memory,
    axes: Sequence[SampledAxis],
    origin: list[Expr],
    box: Box,
    block: LocalBlock,
    signal: Symbol,
) -> Block:
    """The copies of a whole block; none if the engine cannot make them."""
    shape = block.arrangement
    fills_zeros = all(axis.edge.rule in ("fill", "skip") and repr(float(axis.edge.value)) == "0.0" for axis in axes)
    if not (fills_zeros and _can_describe(rec, axes, box, shape)):
        return ()
    handle = _tensor_map(rec, source, axes, box, shape)
    return tuple(
        ptx("tma", _panel(block, column), handle, signal, *_coordinates(origin, [ZERO], column), RANK=len(axes))
        for column in range(0, shape.columns, shape.panel)
    )


def store(
    rec: Recorder, target: Memory, axes: Sequence[SampledAxis], origin: list[Expr], box: Box, tile: Value
) -> tuple[Expr, Block]:
    """A tile of sums goes out through local memory, a warp's rows at a time. Returns a condition and statements.

    Direct stores of such a tile would write half a cache sector each, and would keep the tensor cores waiting.
    """
    warp = fragments.warp_part(tile.layout)
    if warp is None or warp.column_digits or rec.active != build.TRUE or rec.shifts:
        return build.FALSE, ()
    whole = Arrangement.of(target.dtype, _WARP_ROWS, min(tile.layout.shape[1], 128 // target.dtype.itemsize))
    runs_once = not any(scope.is_loop and not scope.visits_each_tile for scope in rec.scope.chain())
    placed = all(facts.of(each).low >= 0 for each in origin) and facts.is_multiple(origin[-1], whole.chunk)
    guarded = all(axis.edge.rule in ("fill", "skip", "clamp") for axis in axes)
    fits = whole.swizzled and whole.panel == whole.columns and tile.layout.shape[1] % whole.columns == 0
    warp_box = box.part(_WARP_ROWS)
    if not (runs_once and placed and guarded and fits and warp_box and _can_describe(rec, axes, warp_box, whole)):
        return build.FALSE, ()
    warps, rows = tile.layout.lane_count // WARP, tile.rows()
    tops, lefts = register_offsets(tile.layout.row_digits)[::2], range(0, tile.layout.shape[1], whole.columns)
    room = rec.local_bytes_left() - _SIGNALS_AND_DRAFTS_BYTES
    buffers = min(len(tops) * len(lefts), room // (warps * whole.slot_elements * target.dtype.itemsize))
    if buffers < 1:
        return build.FALSE, ()

    memory = rec.allocate(f"{target.name}_outgoing", target.dtype, warps * buffers * whole.slot_elements, optional=True)
    handle = _tensor_map(rec, target, axes, warp_box, whole)
    mine = build.multiply(rec.lane_digit(warps, WARP), buffers * whole.slot_elements)
    mine, warp_top = rec.bind_everywhere(mine, "warp_buffers"), rec.lane_offset(warp.row_digits, "warp_row")
    leader = build.apply("equal", rec.lane_digit(WARP, 1), 0)
    layout = replace(Layout.registers(1, whole.columns // 8) * SUMS_FRAGMENT, lane_count=warps * WARP)
    parts = [(band, left) for band in range(len(tops)) for left in lefts]
    with rec.capture() as statements:
        for number, (band, left) in enumerate(parts):
            block = LocalBlock(rec, rec.scope, memory, build.add(mine, number % buffers * whole.slot_elements), whole)
            # Buffers are reused in order, and the next tile starts again with the first. Only the lane that started
            # a store can wait until TMA has read its buffer; the barrier holds the other lanes back until then.
            if number >= buffers or number == 0:
                rec.emit(If(leader, (ptx("tma_stores_read", PENDING=buffers - 1 if number else 0),)))
                rec.emit(ptx("warp_barrier"))
            registers = [
                each for row in rows[2 * band : 2 * band + 2] for each in row[left // 4 :][: whole.columns // 4]
            ]
            block.write(values.from_registers(tile.dtype, layout.shape, layout, registers))
            # Each lane's stores must reach the async proxy before the leader starts TMA on them.
            rec.emit(ptx("proxy_fence"))
            rec.emit(ptx("warp_barrier"))
            where = _coordinates(origin, box.place(build.add(warp_top, tops[band])), left)
            rec.emit(If(leader, (ptx("tma_store", _panel(block, 0), handle, *where, RANK=len(axes)),)))
    # The engine clips a row only at a multiple of 16 bytes, and would write past an end that lies between two.
    within = build.apply("less_equal", origin[-1], build.subtract(axes[-1].extent, tile.layout.shape[1]))
    clips = build.any_of([build.param("whole_chunks", target.name, dtypes.bool_), within])
    conditions = [
        possible(target),
        *map(build.feature, ("producer", "tma_store")),
        rec.written_whole(target, origin),
        clips,
    ]
    return build.all_of(conditions), tuple(statements)


def _can_describe(rec: Recorder, axes: Sequence[SampledAxis], box: Box, shape: Arrangement) -> bool:
    on_hopper = rec.target is not None and rec.target.cuda_arch == HOPPER
    plain_axes = 2 <= len(axes) <= _MOST_AXES and not any(axis.collapsed for axis in axes)
    spans_fit = all(1 <= step <= _LARGEST_STEP and span <= _LARGEST_BOX for span, step in _spans(box, shape))
    return on_hopper and plain_axes and spans_fit


def _spans(box: Box, shape: Arrangement) -> list[tuple[int, int]]:
    """The length that one copy covers of each axis, innermost first, and its step: 0 for a run-time one."""
    steps = [1 if extent == 1 else int(build.value_of(step) or 0) for extent, step in zip(*box, strict=True)]
    return [(shape.panel, 1)] + [
        (extent * step, step) for extent, step in zip(box.extents[::-1], steps[::-1], strict=True)
    ]


def _tensor_map(rec: Recorder, tensor: Memory, axes: Sequence[SampledAxis], box: Box, shape: Arrangement) -> Symbol:
    """The engine's description of a tensor, which the kernel builds when it starts."""
    spans = (*_spans(box, shape), *[(1, 1)] * _MOST_AXES)[: len(axes)]
    key = tensor, spans, shape.swizzled
    if key not in rec.tensor_maps:
        itemsize, sizes = tensor.dtype.itemsize, []
        for axis, (span, step) in zip(reversed(axes), spans, strict=True):
            # An axis of extent 1 may come with a stride of 0.
            stride = build.apply("maximum", build.apply("scale", axis.stride, itemsize), 16)
            sizes += [build.cast(axis.extent, u32), build.const(u32, span), build.const(u32, step)]
            sizes.append(build.cast(stride, u64))
        swizzle = _SWIZZLE_CODES[shape.panel_bytes] if shape.swizzled else 0
        words = f"LAST_AXIS={len(axes) - 1}", f"ELEMENT={_ELEMENT_CODES[itemsize]}", f"SWIZZLE={swizzle}"
        handle = Symbol(u64, 1, facts.UNKNOWN[u64], next(rec.ids), f"{tensor.name}_map")
        call = Call("tensor_map", (build.address(tensor, ZERO), *sizes), (handle,), words)
        rec.root.statements += [Let(handle, None), call]
        rec.tensor_maps[key] = handle
    return rec.tensor_maps[key]


def _panel(block: LocalBlock, column: int) -> Expr:
    return block.address(ZERO, build.index(column))


def _coordinates(origin: list[Expr], down: list[Expr], across: int) -> list[Expr]:
    """Innermost first. One that is too far out for 32 bits is brought in to where it is still outside."""
    near = [build.apply("minimum", build.apply("maximum", each, -COMPACT_LIMIT), COMPACT_LIMIT) for each in origin]
    moves = zip_longest(reversed(near), [build.index(across), *reversed(down)], fillvalue=ZERO)
    return [build.cast(build.add(start, move), i32) for start, move in moves]
