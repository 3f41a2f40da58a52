"""The kernels of one call: any that pack factors, any that work out the parts of a split, and the last."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from ckw_py.blocks.analysis import inside
from ckw_py.blocks.lowering.cpu import CpuLowering
from ckw_py.blocks.lowering.emitter import ceil_quotient, count_steps
from ckw_py.blocks.lowering.gpu import GpuLowering
from ckw_py.blocks.lowering.packing import ranges_of
from ckw_py.blocks.lowering.statements import Lowering
from ckw_py.blocks.program import Node, Program, ancestors
from ckw_py.blocks.schedule import Packed, Schedule
from ckw_py.errors import replaying
from ckw_py.ir import build
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr
from ckw_py.ir.variant import COMPACT_LIMIT
from ckw_py.kernel import Kernel, Launches
from ckw_py.signature import TensorArgument
from ckw_py.targets.target import Target
from ckw_py.writer import grid
from ckw_py.writer.memory.addressing import SampledAxis
from ckw_py.writer.memory.edge import Edge


def lower(program: Program, schedule: Schedule, target: Target) -> Launches:
    with replaying(program.location):
        kernels = [_pack(program, schedule, target, each) for each in schedule.packed]
        kernels += [_run(program, schedule, target, each) for each in _phases(program, schedule, target)]
        kernels.append(_run(program, schedule, target, None))
    declared = {each.name: each for kernel in kernels for each in kernel.arguments if isinstance(each, TensorArgument)}
    return Launches(
        tuple(kernels), tuple(x for x in declared.values() if x.name not in program.tensors), schedule.turned
    )


def _start(program: Program, schedule: Schedule, target: Target, name: str, is_last: bool) -> Lowering:
    return (CpuLowering if target.kind == "cpu" else GpuLowering)(program, schedule, target, name, is_last)


def _phases(program: Program, schedule: Schedule, target: Target) -> list[Node]:
    """The statement at which each launch before the last ends. Reductions that share a pass share a launch."""
    if not schedule.split:
        return []
    out, firsts, done = _start(program, schedule, target, program.name, False), [], set[Node]()
    for statement in schedule.split.statements:
        if statement not in done:
            firsts.append(statement)
            done.update(out.one_pass(program.body[program.body.index(statement) :]) if statement.op == "reduce" else ())
    return firsts


def _run(program: Program, schedule: Schedule, target: Target, until: Node | None) -> Kernel:
    out = _start(program, schedule, target, program.name + "_parts" * bool(until), is_last=not until)
    end = program.body.index(until) if until else len(program.body)
    with _each_block(out, until):
        out.run(program.body[:end])
        if until:
            with replaying(until.location):
                out.store_parts(program.body[end:])
    return out.w.finish()


@contextmanager
def _each_block(out: Lowering, until: Node | None) -> Iterator[None]:
    program, schedule, split = out.program, out.schedule, out.schedule.split
    axes = [axis for axis in program.grid if axis.origin]
    blocks = [out.length(axis.block) for axis in axes]
    counts = [ceil_quotient(x.length, build.apply("maximum", n, 1)) for x, n in zip(axes, blocks, strict=True)]
    # A block whose length is known only at run time is counted, and multiplied out afterwards.
    tiles = [int(build.value_of(each) or 0) for each in blocks]
    lengths = [axis.length if tile else count for axis, tile, count in zip(axes, tiles, counts, strict=True)]
    out.block_count, has_parts = reduce(partial(build.apply, "scale"), counts, ONE), False
    if split:
        if split.extent is None:
            whole = tuple(map(out.length, split.statements[0].operands[:3]))
        else:
            whole = ZERO, out.length(split.extent), build.index(out.cuts[split.extent].piece)
        wanted = build.apply("floor_divide", split.groups, build.apply("maximum", out.block_count, 1))
        possible = build.apply("floor_divide", count_steps(*whole), split.least_steps)
        possible = build.apply("minimum", possible, split.most_parts)
        out.part_count = build.apply("maximum", build.apply("minimum", wanted, possible), 1)
        has_parts = bool(until) or any(split.extent in each.matrix for each in program.having("store", "atomic"))
    is_main = bool(until) == bool(split and split.extent is None)
    sizes = [1] * has_parts + [tile or 1 for tile in tiles]
    with _launch(
        out, [out.part_count] * has_parts + lengths, sizes, schedule.band, schedule.persistent and is_main
    ) as at:
        out.part, *origin = at if has_parts else [ZERO, *at]
        for axis, start, tile, block, count in zip(axes, origin, tiles, blocks, counts, strict=True):
            assert axis.origin
            place = build.apply("floor_divide", start, tile or 1)
            if _starts_with_last(out, axis.origin):
                place = build.apply("below", build.subtract(build.subtract(count, 1), place), count)
                start = build.apply("below", build.multiply(place, tile or 1), axis.length if tile else count)
            out.coordinates[axis.origin] = out.rec.bind(start if tile else build.multiply(start, block), "origin")
            out.block_number = build.add(build.multiply(out.block_number, count), place)
        out.block_number = build.apply("below", out.block_number, out.block_count)
        if split and split.extent is not None and has_parts:
            out.ranges[split.extent] = out.share(*whole)
        yield


def _starts_with_last(out: Lowering, origin: Node) -> bool:
    """Where a loop runs up to a block's own origin, as in causal attention, the longest blocks go first."""
    loops = (each for each in out.program.having("loop") if any(x.op == "product" for x in inside(each)))
    return any(origin in ancestors(each.operands[1:2]) and origin not in ancestors(each.operands[:1]) for each in loops)


@contextmanager
def _launch(
    out: Lowering, lengths: Sequence[Expr], tiles: Sequence[int], band: int = 1, persistent: bool = False
) -> Iterator[list[Expr]]:
    rec, group = out.rec, out.schedule.group
    axes = [SampledAxis(build.apply("size", each), ONE, Edge.fill(0)) for each in lengths]
    tiling = grid.Tiling(rec, axes, tiles, None, band if len(axes) > 1 else 1)
    if not persistent:
        yield grid.grid(rec, tiling, max(group, 1), group or None)
        return
    out.require(build.apply("less_equal", tiling.total, COMPACT_LIMIT), f"there may be at most {COMPACT_LIMIT} blocks")
    # As few groups as keep the number of waves. Idle units leave power for the rest.
    waves = build.apply("maximum", build.ceil_divide(tiling.total, out.target.compute_units), 1)
    groups = build.apply("minimum", ceil_quotient(tiling.total, waves), out.target.compute_units)
    with out.loop(*grid.persistent(rec, tiling, group, groups), unroll=1, of_tiles=True) as number:
        out.scopes[0] = rec.scope
        yield tiling.origin(number)


def _pack(program: Program, schedule: Schedule, target: Target, packed: Packed) -> Kernel:
    out = _start(program, schedule, target, f"{program.name}_pack", is_last=False)
    ranges = ranges_of(out, packed.factor)
    with replaying(packed.factor.location), _launch(out, [count for *_, count in ranges], [1] * len(ranges)) as places:
        for (node, start, step, _), place in zip(ranges, places, strict=True):
            out.coordinates[node] = out.rec.bind(build.add(start, build.multiply(place, step)))
        out.pack(packed)
    return out.w.finish()
