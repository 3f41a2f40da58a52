"""Schedules for a CPU. They depend on sizes as little as they can, since each takes about a second to build."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from math import prod
from statistics import fmean

from ckw_py.blocks.analysis import find_held, inside, live_lengths
from ckw_py.blocks.lowering.cpu import MOST_KEPT, RESIDENT, dotted_side, read_in_place
from ckw_py.blocks.program import Extent, Node, is_whole
from ckw_py.blocks.schedule import LONGEST_PLAIN_SUM, Cut, Packed, Schedule
from ckw_py.blocks.scheduling import common
from ckw_py.blocks.scheduling.workload import MOST_PACKED_BYTES, Workload, power_of_two
from ckw_py.dtypes import compute_type
from ckw_py.targets.register_tiles import register_tile

_SHORT_ROW, _LONG_PIECE = 128, 64
# Elements of a row that a loop carries in registers.
_CARRIED = 64
# Elements of a block that only streams through, and of one part of a split.
_STREAMED, _LEAST_PART = 1024, 2**15
# A product's blocks should stay in a core's own cache.
_CACHE_BYTES = 512 * 1024
# Costs in multiply-adds, of an element: packing it, fetching it packed, streaming it, and updating it. Then of a block.
_PACKING, _FETCHING, _STREAMING, _UPDATING, _STARTING = 30, 9, 6, 3, 1e5
# In terms of a dot product: adding up its vector, and starting on other rows.
_ENDING_A_DOT = 100
_NEGLIGIBLE = _LAUNCHING = 2e6
# Bytes that blocks would pack by themselves.
_WORTH_A_LAUNCH = 2**22
# Of a reduction axis along which nothing is packed.
_LONG_STEP = 4096
# The rows of memory that a prefetcher follows at once, and the columns of a block whose right factor streams through.
_FOLLOWED_ROWS, _WIDE = 8, 3072
# In elements that stream: the wait at the start of each piece of a row.
_STARTING_A_ROW = 256
# Each is a multiple of the register tiles' sides. A reduction axis with a live length costs nothing for being long.
_BLOCK_SIZES = {
    "m": (1, 4, 8, 96, 192, 384, 48),
    "n": (192, 384, 768, _WIDE, 4 * _WIDE, 96, 64, 32, 16, 1),
    "any": (64, 96, 128, 192, 256, 32),
}
_MOST_CHOICES = 512


def schedules(work: Workload) -> Iterator[tuple[float, Schedule]]:
    if work.program.having("product"):
        yield from _with_products(work)
        return
    for shrink in (1, 16, 256):
        yield 0, _streaming(work, shrink)


def _cuts(
    work: Workload, sizes: Mapping[str, int], looped: Container[Extent] = (), most_resident: int = RESIDENT
) -> dict[Extent, Cut]:
    cuts, reduced = {}, {each.inputs[0].matrix[each.detail[1]] for each in work.program.having("reduce")}
    for extent in work.program.extents:
        length = work.length(extent, sizes)
        is_resident = length <= most_resident and not is_whole(extent) and (extent not in looped or length == 1)
        # A reduction takes two vectors in a step, so that each waits less for the last.
        piece = 32 if extent in reduced and (is_whole(extent) or length % 32 == 0) else 16
        if extent in reduced and is_whole(extent) and length > _SHORT_ROW:  # A compensated step waits longer.
            piece = _LONG_PIECE
        if extent in work.scattered and not work.program.having("product"):  # Many guards take long to compile.
            piece = 4
        cuts[extent] = Cut(length) if is_resident else Cut(piece, looped=True)
    return cuts


def _streaming(work: Workload, shrink: int) -> Schedule:
    program, shape, units = work.program, common.main_shape(work), work.target.compute_units
    rows, columns = shape.frame
    gridded = {axis.block for axis in program.grid}
    live, looped, most_resident = live_lengths(program), [], RESIDENT
    if shape.transposes:
        wanted = 256, 256
    elif shape.reduced[0]:
        wanted = 64, _STREAMED
    elif shape.reduced[1]:
        # Short rows go several at a time, so that the steps across each one's vectors overlap.
        is_short = shape.is_revisited and is_whole(columns) and work.reach(columns) <= _SHORT_ROW
        wanted, looped = (16 if is_short else 1, 256), [rows] * bool(work.free_in(rows))
    elif any(program.loops_around[each] for each in program.having("assign")) and {rows, columns} <= gridded | {1}:
        # What a loop carries had best stay in registers.
        is_wide = work.reach(columns) >= _CARRIED and columns not in work.scattered and work.is_free(columns)
        wanted = (
            (1 if columns != 1 or work.reach(rows) < 4 else 4),
            (most_resident := _CARRIED if is_wide else RESIDENT),
        )
    else:
        # Long pieces of rows are what the prefetcher follows.
        wanted, looped = (
            (16 if rows in live else 4, 4 * _STREAMED),
            [each for each in shape.frame if work.free_in(each)],
        )
    sizes = dict.fromkeys(program.block_sizes, 32)
    for extent, size in zip(shape.frame, wanted, strict=True):
        for name in work.free_in(extent):
            # Only a live length keeps a long block from costing its whole length on a short axis.
            size = size if extent in live else min(size, 64 if work.reach(extent) <= 128 else 256)
            sizes[name] = max(size // shrink, work.least_size(name))
    cuts = _cuts(work, sizes, looped, most_resident)
    holding = find_held(program, {extent for extent, cut in cuts.items() if cut.looped})
    keeps = any(holding.is_worth_keeping(each) and columns in each.matrix for each in program.nodes)
    if keeps := keeps and shrink == 1 and is_whole(columns) and work.reach(columns) <= MOST_KEPT:
        cuts[columns] = cuts[columns]._replace(most=_SHORT_ROW if work.reach(columns) <= _SHORT_ROW else MOST_KEPT)
    has_arrays = keeps or any(cuts[n].looped for each in program.having("declare", "reduce") for n in each.matrix)
    has_arrays |= any(cuts[n].looped for each in holding.held if each.op == "scan" for n in each.matrix)
    schedule = common.settled(work, sizes, cuts, int(has_arrays or bool(program.having("keep"))))
    if work.blocks(sizes) >= 2 * units or units == 1:
        return schedule
    area = max(work.length(rows, sizes) * work.length(columns, sizes), 1)
    longest = max(work.length(rows, sizes), work.length(columns, sizes), 1)
    split = common.split_if_few(work, sizes, cuts, 8 * units, power_of_two(_LEAST_PART * longest // area // 32))
    is_worth = split and (
        split.extent is not None or area * work.steps(split.statements[0], work.typical(sizes)) > 4 * _LEAST_PART
    )
    return replace(schedule, split=split) if is_worth else schedule


def _with_products(work: Workload) -> Iterator[tuple[float, Schedule]]:
    program, units, live = work.program, work.target.compute_units, live_lengths(work.program)
    options: dict[str, list[int]] = {name: [32] for name in program.block_sizes if name not in work.pinned}
    roles: dict[str, str] = {}
    for each in program.having("product"):
        for role, extent in zip("mnk", (*each.matrix, each.operands[2].matrix[0]), strict=True):
            for name in work.free_in(extent):
                roles[name] = role if roles.get(name, role) == role and (role != "k" or extent in live) else "any"
                fitting = (n for n in _block_sizes(work, roles[name]) if n % work.least_size(name) == 0)
                options[name] = [n for n in fitting if _is_worth_trying(roles[name], n, work.reach(extent))]
    loop = common.splittable_loop(work, dict.fromkeys(program.block_sizes, 64))
    choices = [dict(zip(options, each, strict=True)) for each in islice(product(*options.values()), _MOST_CHOICES)]
    options_by_cost = []
    for sizes in choices:
        block, blocks = _cost_of_block(work, sizes, live), work.blocks(sizes)
        cost, split = block * _busiest_share(work, sizes, live), None
        shared = block * blocks / units * 1.15 + _LAUNCHING
        if loop and blocks < 4 * units and shared < cost and work.steps(loop, work.typical(sizes)) >= 8:
            cost, split = shared, common.split_loop(loop, 2 * units if blocks < units else 2 * blocks, 2)
        cost += sum(_LAUNCHING + _PACKING * count / units for count in _packed(work, sizes).values())
        # Small problems all cost the same, and so share a build.
        options_by_cost.append((max(cost, _NEGLIGIBLE), sizes, split))
    for cost, sizes, split in sorted(options_by_cost, key=lambda each: each[0]):
        packed = tuple(Packed(factor, 0, False) for factor in _packed(work, sizes))
        yield cost, common.settled(work, sizes, _cuts(work, sizes), 1, split=split, packed=packed)


def _busiest_share(work: Workload, sizes: Mapping[str, int], live: Container[Extent]) -> float:
    """In blocks of the mean size. Cores take them as they come free, and seldom finish together."""
    blocks, units = work.blocks(sizes), work.target.compute_units
    turns: float = -(-blocks // units)
    for extent in (axis.block for axis in work.program.grid if axis.block in live and work.free_in(axis.block)):
        length, reach = work.length(extent, sizes), work.reach(extent)
        if 1 < blocks == -(-reach // length):  # Only the last block is short.
            turns *= blocks * length / reach
    return max(turns, blocks / units + 0.3 * (blocks > 1))


def _block_sizes(work: Workload, role: str) -> tuple[int, ...]:
    if role == "k":  # A panel of the right factor should stay in the first cache, and wider vectors widen it.
        return 128 if work.target.vector_bytes >= 64 else 256, _LONG_STEP, _FOLLOWED_ROWS
    return _BLOCK_SIZES[role]


def _is_worth_trying(role: str, size: int, reach: int) -> bool:
    if role == "n" and size < 64:
        return reach <= max(size, 4)
    return role != "m" or size > RESIDENT or reach <= size


def _dotted(work: Workload, product: Node, sizes: Mapping[str, int]) -> bool:
    return dotted_side(product, [work.length(n, sizes) for n in product.matrix], work.turned) is not None


def _packed(work: Workload, sizes: Mapping[str, int]) -> dict[Node, int]:
    """The right factors that so many blocks share that a launch had better put them in panels, with their elements."""
    products, found = work.program.having("product"), {}
    for each in products:
        factor, rows = each.operands[2], work.length(each.matrix[0], sizes)
        count, uses = work.packing(each, factor, sizes) or (0, 0)
        size = count * prod(work.length(n, sizes) for n in factor.matrix) * compute_type(each.dtype).itemsize
        elements = count * prod(min(work.length(n, sizes), work.reach(n)) for n in factor.matrix)
        is_alike = all((x.matrix, x.dtype) == (each.matrix, each.dtype) for x in products if x.operands[2] is factor)
        is_alike &= not _dotted(work, each, sizes)
        if uses > 2 and rows > RESIDENT and size * uses >= _WORTH_A_LAUNCH and size <= MOST_PACKED_BYTES and is_alike:
            found[factor] = elements
    return found


def _cost_of_block(work: Workload, sizes: Mapping[str, int], live: Container[Extent]) -> float:
    """In multiply-adds of one core."""
    program, products, packed = work.program, work.program.having("product"), _packed(work, sizes)
    is_even = all(work.counts_on_host(loop, sizes) for loop in program.having("loop"))
    places = [work.typical(sizes, along) for along in ((0.5,) if is_even else (0.05, 0.2, 0.42, 0.58, 0.8, 0.95))]

    def mean(extent: Extent) -> float:
        """Loops stop at a live length, so the last block is short."""
        length = work.length(extent, sizes)
        return (
            work.reach(extent) / -(-work.reach(extent) // length) if extent in live and work.free_in(extent) else length
        )

    def steps(statement: Node, depth: int) -> float:
        return fmean(prod(work.steps(x, at) for x in program.loops_around[statement][:depth]) for at in places)

    block, held = _STARTING, dict[object, int]()
    for each in products:
        dtype, (_, left, right) = compute_type(each.dtype), each.operands
        if _dotted(work, each, sizes):
            area = prod(map(mean, each.matrix))
            block += steps(each, each.depth) * area * _STREAMING * (mean(right.matrix[0]) + _ENDING_A_DOT)
            continue
        lengths, inner = [work.length(n, sizes) for n in each.matrix], work.length(right.matrix[0], sizes)
        in_place = read_in_place(each, work.target, lengths, work.turned)
        # A long sum is compensated only between steps.
        takes_long_steps = in_place[0] and work.reach(right.matrix[0]) <= LONGEST_PLAIN_SUM
        if work.free_in(right.matrix[0]) and inner >= _LONG_STEP and not takes_long_steps:
            return math.inf
        height, width = register_tile(work.target, dtype, *lengths)
        height = lengths[0] if lengths[0] <= RESIDENT else height
        rows, columns = (-(-mean(n) // tile) * tile for n, tile in zip(each.matrix, (height, width), strict=True))
        block += steps(each, each.depth) * rows * columns * (mean(right.matrix[0]) + _UPDATING)
        held[each.detail] = prod(lengths) * dtype.itemsize
        for factor, is_in_place in zip((left, right), in_place, strict=True):
            across = mean(factor.matrix[1])
            if is_in_place:
                across = min(across, width) if factor is right and inner > _FOLLOWED_ROWS else across
                rate = _STREAMING * (1 + _STARTING_A_ROW / max(across, 1) * (across < work.reach(factor.matrix[1])))
                rate += 2 * _STREAMING * (factor is left)  # Several rows at once come more slowly than one panel.
            else:
                rate = _FETCHING if factor in packed else _PACKING
                held[factor] = (
                    (factor not in packed) * prod(work.length(n, sizes) for n in factor.matrix) * dtype.itemsize
                )
            block += steps(each, factor.depth) * prod(map(mean, factor.matrix)) * rate
    for each in (x for loop in program.having("loop") for x in inside(loop) if x.op in ("assign", "reduce")):
        # A reduction ends in steps across a vector, for each row.
        block += steps(each, each.depth) * prod(map(mean, each.matrix)) * (300 if each.op == "reduce" else _UPDATING)
    return block * math.pow(max(sum(held.values()) / _CACHE_BYTES, 1), 0.25)
