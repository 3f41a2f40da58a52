"""Schedules for a CPU. They depend on sizes as little as they can, since each takes about a second to build."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from math import prod

from ckw_py.blocks.analysis import inside, live_lengths
from ckw_py.blocks.lowering.cpu import register_tile
from ckw_py.blocks.program import Extent, Node, is_whole
from ckw_py.blocks.schedule import Cut, Schedule
from ckw_py.blocks.scheduling import common
from ckw_py.blocks.scheduling.workload import Workload, power_of_two
from ckw_py.dtypes import compute_type

# An extent of up to this is held in registers.
_RESIDENT = 16
# Elements of a block that only streams through, and of one part of a split.
_STREAMED, _LEAST_PART = 1024, 2**15
# A product's blocks should stay in a core's own cache.
_CACHE_BYTES = 768 * 1024
# Costs in multiply-adds: of packing or updating an element, and of starting a block.
_PACKING, _UPDATING, _STARTING = 12, 3, 1e5
_MOST_CHOICES = 512


def schedules(work: Workload) -> Iterator[tuple[float, Schedule]]:
    if work.program.having("product"):
        yield from _with_products(work)
        return
    for shrink in (1, 16, 256):
        yield 0, _streaming(work, shrink)


def _cuts(work: Workload, sizes: Mapping[str, int], looped: Container[Extent] = ()) -> dict[Extent, Cut]:
    cuts, reduced = {}, {each.inputs[0].matrix[each.detail[1]] for each in work.program.having("reduce")}
    for extent in work.program.extents:
        length = work.length(extent, sizes)
        is_resident = length <= _RESIDENT and not is_whole(extent) and (extent not in looped or length == 1)
        # A reduction takes two vectors in a step, so that each waits less for the last.
        piece = 32 if extent in reduced and (is_whole(extent) or length % 32 == 0) else 16
        cuts[extent] = Cut(length) if is_resident else Cut(piece, looped=True)
    return cuts


def _streaming(work: Workload, shrink: int) -> Schedule:
    program, shape, units = work.program, common.main_shape(work), work.target.compute_units
    rows, columns = shape.frame
    gridded = {axis.block for axis in program.grid}
    live, looped = live_lengths(program), []
    if shape.transposes:
        wanted = 64, 64
    elif shape.reduced[0]:
        wanted = 64, _STREAMED
    elif shape.reduced[1]:
        wanted = 1, 256
    elif any(program.loops_around[each] for each in program.having("assign")) and {rows, columns} <= gridded | {1}:
        # What a loop carries had best stay in registers.
        wanted = (1 if columns != 1 or work.reach(rows) < 4 else 4), 16
    else:
        wanted, looped = (8, _STREAMED), [each for each in shape.frame if work.free_in(each)]
    sizes = dict.fromkeys(program.block_sizes, 32)
    for extent, size in zip(shape.frame, wanted, strict=True):
        for name in work.free_in(extent):
            # Only a live length keeps a long block from costing its whole length on a short axis.
            size = size if extent in live else min(size, 64 if work.reach(extent) <= 128 else 256)
            sizes[name] = max(size // shrink, work.least_size(name))
    cuts = _cuts(work, sizes, looped)
    has_arrays = any(cuts[n].looped for each in program.having("declare", "reduce") for n in each.matrix)
    schedule = common.settled(work, sizes, cuts, int(has_arrays))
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
    program, products = work.program, work.program.having("product")
    options: dict[str, list[int]] = {name: [32] for name in program.block_sizes if name not in work.pinned}
    roles: dict[str, set[int]] = {}
    for each in products:
        for role, extent in enumerate((*each.matrix, each.operands[2].matrix[0])):
            for name in work.free_in(extent):
                roles.setdefault(name, set()).add(role)
                sizes = (
                    [96, 192, 384, 48, 4, 1]
                    if roles[name] == {0}
                    else [192, 384, 96, 64]
                    if roles[name] == {1}
                    else [256, 128, 64, 32]
                )
                sizes = [n for n in sizes if n % work.least_size(name) == 0 and (n > 4 or work.reach(extent) <= n)]
                # Small problems share one build.
                options[name] = sizes[:1] if roles[name] == {2} and extent in live_lengths(program) else sizes
    loop = common.splittable_loop(work, dict.fromkeys(program.block_sizes, 64))
    choices = [dict(zip(options, each, strict=True)) for each in islice(product(*options.values()), _MOST_CHOICES)]
    for cost, number in sorted((_cost(work, products, sizes), number) for number, sizes in enumerate(choices)):
        sizes, split = choices[number], None
        if loop and work.blocks(sizes) < work.target.compute_units and work.steps(loop, work.typical(sizes)) >= 16:
            split = common.split_loop(loop, 2 * work.target.compute_units, 4)
        yield cost, common.settled(work, sizes, _cuts(work, sizes), 1, split=split)


def _cost(work: Workload, products: list[Node], sizes: Mapping[str, int]) -> float:
    """In multiply-adds of one core."""
    program, values, live = work.program, work.typical(sizes), live_lengths(work.program)

    def mean(extent: Extent) -> float:
        """Loops stop at a live length, so the last block is short."""
        length = work.length(extent, sizes)
        return (
            work.reach(extent) / -(-work.reach(extent) // length) if extent in live and work.free_in(extent) else length
        )

    def steps(statement: Node, depth: int) -> int:
        return prod(work.steps(loop, values) for loop in program.loops_around[statement][:depth])

    block, held = _STARTING, dict[object, int]()
    for each in products:
        dtype, (_, left, right) = compute_type(each.dtype), each.operands
        height, width = register_tile(work.target, dtype, *(work.length(n, sizes) for n in each.matrix))
        rows, columns = (-(-mean(n) // tile) * tile for n, tile in zip(each.matrix, (height, width), strict=True))
        block += steps(each, each.depth) * rows * columns * (mean(right.matrix[0]) + _UPDATING)
        block += sum(steps(each, x.depth) * _PACKING * prod(map(mean, x.matrix)) for x in (left, right))
        for key, frame in ((each.detail, each.matrix), (left, left.matrix), (right, right.matrix)):
            held[key] = prod(work.length(n, sizes) for n in frame) * dtype.itemsize
    for each in (x for loop in program.having("loop") for x in inside(loop) if x.op in ("assign", "reduce")):
        # A reduction ends in steps across a vector, for each row.
        block += steps(each, each.depth) * prod(map(mean, each.matrix)) * (300 if each.op == "reduce" else _UPDATING)
    blocks, units = work.blocks(sizes), work.target.compute_units
    # Cores take blocks as they come free, and seldom finish together.
    waves = max(-(-blocks // units), blocks / units + 0.3 * (blocks > 1))
    return waves * block * max(sum(held.values()) / _CACHE_BYTES, 1) ** 0.25
