"""Where each block of a packed factor lies in its temporary."""

from functools import partial, reduce
from typing import Literal, NamedTuple

from ckw_py.blocks.analysis import furthest_stop
from ckw_py.blocks.lowering.emitter import Emitter, ceil_quotient, count_steps
from ckw_py.blocks.program import Node, ancestors
from ckw_py.blocks.schedule import Packed
from ckw_py.dtypes import DType
from ckw_py.ir import build
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr
from ckw_py.tiles.tile import Tile
from ckw_py.writer.memory.sampler import Tensor


class Range(NamedTuple):
    """The values that an origin or a counter takes."""

    coordinate: Node
    start: Expr
    step: Expr
    length: Expr


def ranges_of(out: Emitter, factor: Node) -> list[Range]:
    """Of the origins and counters that it depends on."""
    needed, found = set(ancestors([factor])), []
    for length, block, origin in out.program.grid:
        if origin and origin in needed:
            found.append(Range(origin, ZERO, out.length(block), ceil_quotient(length, out.length(block))))
    for loop in out.program.statements:
        if loop.op == "loop" and loop.operands[3] in needed:
            start, stop, step = map(out.length, (loop.operands[0], furthest_stop(out.program, loop), loop.operands[2]))
            found.append(Range(loop.operands[3], start, step, count_steps(start, stop, step)))
    return found


def packed_block(
    out: Emitter, packed: Packed, dtype: DType, shape: tuple[int, ...], access: Literal["input", "output"]
) -> tuple[Tensor, Tile]:
    """The temporary that holds blocks of that shape, and the number of the present one."""
    ranges, number = ranges_of(out, packed.factor), ZERO
    for coordinate, start, step, length in ranges:
        place = build.apply("floor_divide", build.subtract(out.coordinates[coordinate], start), step)
        number = build.add(build.apply("scale", number, length), place)
    total = reduce(partial(build.apply, "scale"), [each.length for each in ranges], ONE)
    name = f"packed_{out.schedule.packed.index(packed)}"
    tensor = out.temporary(name, dtype, [total, *map(build.index, shape)], access)
    return tensor, out.number(out.rec.bind(number, "packed_at"))
