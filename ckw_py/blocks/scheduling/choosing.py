"""The schedules for one call, best first."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ckw_py.blocks import whole_products
from ckw_py.blocks.program import Node, Program
from ckw_py.blocks.schedule import Schedule
from ckw_py.blocks.scheduling import cpu, gpu_products, gpu_streaming
from ckw_py.blocks.scheduling.workload import Workload

# Past this, a product's reduction axis is taken a block at a time.
_LONGEST_INNER = 256


def schedules(work: Workload, with_loops: Callable[[frozenset[Node]], Program]) -> Iterator[tuple[Program, Schedule]]:
    """Each with the program that it is for, which `with_loops` may have rewritten."""
    loopable = whole_products.loopable(work.program)
    if long := frozenset(each for each in loopable if work.length(each.operands[2].matrix[0], {}) > _LONGEST_INNER):
        work = replace(work, program=with_loops(long))
    if work.target.kind == "cpu":
        found: Iterator[Schedule] = (schedule for _, schedule in cpu.schedules(work))
    elif work.program.having("product"):
        found = (schedule for _, schedule in gpu_products.schedules(work))
    else:
        found = gpu_streaming.schedules(work)
    return ((work.program, each) for each in found)
