"""The choices that every kind of device makes alike, once block sizes and pieces are settled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ckw_py.blocks.analysis import accumulators, find_held, inside, sources
from ckw_py.blocks.program import EXCHANGES, MOVES, Extent, Frame, Node, Program, is_whole
from ckw_py.blocks.schedule import LONGEST_PLAIN_SUM, RUN_OF_TERMS, Cut, Schedule, Split
from ckw_py.blocks.scheduling.workload import Workload, power_of_two
from ckw_py.errors import AuthorError

# An online softmax rounds at each step, and has no compensation.
_MOST_ONLINE_STEPS = 1024
_MOST_PARTS_OF_A_LOOP = 256


class Shape(NamedTuple):
    """The largest block that the program works on, as it lies in memory."""

    frame: Frame
    # Whether each of the two axes is reduced.
    reduced: tuple[bool, bool]
    # Whether some of its elements lie the other way.
    transposes: bool
    # Whether it is used again after a reduction.
    is_revisited: bool


def main_shape(work: Workload) -> Shape:
    program, ways = work.program, dict[Frame, None]()
    for node in program.having("store", "atomic", "reduce", "scan", "keep", "assign", "declare"):
        values = [node.access.value] if node.op in ("store", "atomic") else list(node.inputs)
        frame = values[0].matrix if node.op == "reduce" else node.matrix
        turns = [
            flipped != (x.detail.tensor in work.turned)
            for each in values
            for x, flipped in sources(each)
            if x.op == "load"
        ]
        turns[:0] = [node.access.sampler.tensor in work.turned] if node.op in ("store", "atomic") else []
        ways |= dict.fromkeys((frame[1], frame[0]) if each else (frame[0], frame[1]) for each in turns)
        if not turns and frame[::-1] not in ways:
            ways[frame] = None
    if program.having("keep"):  # Block sizes are chosen for the shape that has them as they are.
        ways = {x: None for x in ways if all(work.is_free(n) or not work.free_in(n) for n in x)} or ways
    frame = max(ways, key=lambda x: (1 not in x, work.reach(x[0]) * work.reach(x[1])), default=(1, 1))
    reduced = {each.inputs[0].matrix[each.detail[1]] for each in program.having("reduce")}
    uses = [x.inputs[0].matrix if x.op == "reduce" else x.matrix for x in program.having("reduce", "store")]
    is_revisited = bool(reduced) and sum(set(each) == set(frame) for each in uses) > 1
    transposes = 1 not in frame and frame[::-1] in ways and (frame[0] != frame[1] or bool(program.having("transpose")))
    return Shape(frame, (frame[0] in reduced - {1}, frame[1] in reduced - {1}), transposes, is_revisited)


def settled(work: Workload, chosen: Mapping[str, int], cuts: Mapping[Extent, Cut], group: int, **rest: Any) -> Schedule:
    """`cuts` need no upper bounds. A whole extent that is looped over gets one only if a block along it is stored."""
    program, sizes = work.program, {**chosen, **work.pinned}
    held = find_held(program, {extent for extent, cut in cuts.items() if cut.looped}).held
    factors = [x for each in program.having("product") for x in each.operands[1:] if work.target.kind == "cpu"]
    stored = {extent for each in (*held, *program.having("declare"), *factors) for extent in each.matrix}
    extents = []
    for extent in program.extents:
        cut, length = cuts[extent], work.length(extent, sizes)
        if not is_whole(extent):
            if length < 1:
                assert isinstance(extent, Node)
                raise AuthorError(
                    f"the extent {extent} would be {length} with the block sizes {sizes}", extent.location
                )
            cut = cut._replace(least=length, most=length)
        elif cut.looped:
            cut = cut._replace(least=0, most=cut.most or power_of_two(max(length, 64)) * (extent in stored))
        else:
            cut = cut._replace(least=max(min(cut.least, work.shortest(extent)), 0), most=cut.piece)
        extents.append((extent, cut))
    long_reductions = frozenset(
        each
        for each in program.having("reduce")
        for along in [each.inputs[0].matrix[each.detail[1]]]
        for limit in [2**30 if each.detail[0].startswith("arg") else _MOST_ONLINE_STEPS * cuts[along].piece]
        if work.length(along, sizes) > limit and (each.detail[0].startswith("arg") or work.target.kind == "gpu")
    )
    return Schedule(
        block_sizes=tuple((name, sizes[name]) for name in program.block_sizes),
        extents=tuple(extents),
        group=group,
        turned=work.turned,
        long_sums=tuple(long_sums(work, sizes)),
        long_reductions=long_reductions,
        **rest,
    )


def long_sums(work: Workload, sizes: Mapping[str, int]) -> Iterator[tuple[Node, int]]:
    """The loops that add up so many floats that the error would grow, each with the steps between two compensations."""
    program, values = work.program, None
    for loop in program.having("loop"):
        values = values or work.typical(sizes, along=1)
        products = [each for each in inside(loop) if each.op == "product"]
        terms = max((_roundings(work, each, sizes) for each in products), default=1)
        if work.steps(loop, values) * terms <= LONGEST_PLAIN_SUM or (work.value(loop.operands[2], values) or 0) < 1:
            continue
        sums = (each.dtype.kind == "f" and kind == "sum" for each, kind in accumulators(program, loop).items())
        if any(sums) and not is_whole(loop.operands[2]) and not any(each.op == "jump" for each in inside(loop)):
            yield loop, max(RUN_OF_TERMS // terms, 1)


def _roundings(work: Workload, product: Node, sizes: Mapping[str, int]) -> int:
    """The plain additions that err as much. Tensor cores add 16 products at once, but truncate: that counts as 4."""
    terms = work.length(product.operands[2].matrix[0], sizes)
    return max(terms // 4 if product.operands[1].dtype in work.target.capabilities.narrow_instructions else terms, 1)


def can_split(program: Program) -> bool:
    """Whether its effects can all wait for the last launch."""
    return not any(
        x.op in ("load", "jump", "print") or (x.op == "atomic" and program.users[x]) for x in program.statements
    )


def _writes_in_any_order(program: Program, extent: Extent) -> bool:
    """Or else in one group, as they are if none runs along the extent that is split."""
    writes = program.having("store", "atomic")
    if not any(extent in each.matrix for each in writes):
        return True
    kinds = {x: x.detail[1] if x.op == "atomic" else "exchange" for x in writes}
    return all(
        kinds[x] == kinds[y] not in EXCHANGES or (x is y and not program.loops_around[x])
        for x in writes
        for y in writes
        if x.access.sampler.tensor == y.access.sampler.tensor
    )


def splittable_loop(work: Workload, sizes: Mapping[str, int]) -> Node | None:
    """The longest outermost loop that does nothing but gather terms."""
    program, values = work.program, work.typical(sizes)
    loops = [
        loop
        for loop in program.body
        if loop.op == "loop" and work.counts_on_host(loop, sizes)
        if all(accumulators(program, loop).values())
        and not any(each.op in ("store", "atomic") for each in inside(loop))
    ]
    return max(loops, key=lambda loop: work.steps(loop, values), default=None) if can_split(program) else None


def split_loop(loop: Node, groups: int, least_steps: int) -> Split:
    return Split((loop,), None, groups, least_steps, _MOST_PARTS_OF_A_LOOP)


def split_if_few(
    work: Workload, sizes: Mapping[str, int], cuts: Mapping[Extent, Cut], groups: int, least_steps: int
) -> Split | None:
    """For a program that memory bounds, and whose blocks are too few."""
    program, looped = work.program, {extent for extent, cut in cuts.items() if cut.looped}
    held = find_held(program, looped).held
    unsplit = [
        *held,
        *program.having("declare", "scan", *MOVES),
        *(x for each in program.having("product", *MOVES) for x in each.inputs),
    ]
    for extent in sorted(looped, key=lambda each: (-work.length(each, sizes), program.extents.index(each))):
        along = [x for x in program.statements if x.op == "reduce" and x.inputs[0].matrix[x.detail[1]] == extent]
        is_long = work.length(extent, sizes) >= 2 * least_steps * cuts[extent].piece
        is_simple = all(x in program.body and x in held for x in along) and all(
            x.matrix != (extent, extent) for x in program.nodes
        )
        is_simple = is_simple and _writes_in_any_order(program, extent)
        if is_long and is_simple and can_split(program) and not any(extent in each.matrix for each in unsplit):
            return Split(tuple(along), extent, groups, least_steps, groups)
    loop = splittable_loop(work, sizes)
    return split_loop(loop, groups, 4) if loop and work.steps(loop, work.typical(sizes)) >= 16 else None
