"""Questions about a block program that both scheduling and lowering ask."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ckw_py.blocks.program import (
    ACCESSES,
    ELEMENTWISE,
    HIDDEN,
    MOVES,
    WRITES,
    Extent,
    Node,
    Program,
    Variable,
    ancestors,
    is_whole,
    names_in,
)
from ckw_py.dtypes import HALVES, f32
from ckw_py.ir import build
from ckw_py.ir.expr import Expr

_WIDEST_HALO = 16
_CHEAP = """
    add subtract multiply multiply_add negative absolute minimum maximum where less less_equal equal not_equal
    logical_and logical_or logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
"""
_ACCUMULATING = {"add": "sum", "multiply_add": "sum", "maximum": "max", "minimum": "min"}


def plain_load(node: Node, through: Collection[str] = ()) -> tuple[Node, bool] | None:
    """The load that `node` is, apart from transposing and the ops in `through`, and whether it is transposed."""
    flipped = False
    while node.op in ("transpose", "reshape", *through):
        node, flipped = node.inputs[0], flipped != (node.op == "transpose")
    return (node, flipped) if node.op == "load" else None


def sources(node: Any) -> Iterator[tuple[Node, bool]]:
    """The loads and statements that a matrix is made from elementwise, and whether each is transposed on the way."""
    pending, seen = [(node, False)] * isinstance(node, Node), set()
    for each, flipped in pending:
        if (each, flipped) in seen or 1 in each.matrix:
            continue
        seen.add((each, flipped))
        if each.op in (*ELEMENTWISE, "transpose", "slice", "scan"):
            pending += [(operand, flipped != (each.op == "transpose")) for operand in each.inputs]
        elif each.op in ("load", "read", "atomic"):
            yield each, flipped


def axis_length(program: Program, node: Node, axis: int) -> Expr:
    """Of the tensor that an access reaches, along an axis of its tile."""
    access = node.access
    shape, at = list(program.tensors[access.sampler.tensor].shape), access.tensor_axis(axis)
    if access.sampler.collapse:
        shape[-3:-1] = [build.apply("scale", *shape[-3:-1])]
    return build.index(1) if at is None else shape[at]


def zero_filled(program: Program, node: Node, axis: int) -> tuple[Any, Expr] | None:
    """If `node` is 0 past a tensor's end along an axis: the coordinate that it starts at, and the tensor's length."""
    if not (found := plain_load(node, ("astype", "convert"))):
        return None
    load, axis = found[0], axis ^ found[1]
    access, at = load.access, load.access.tensor_axis(axis)
    # In a corner, another axis's fill may win.
    zeros = all(edge.value == 0 for edge in access.sampler.edges)
    if (
        at is None
        or not zeros
        or access.sampler.edges[at].rule not in ("fill", "skip")
        or not (axis or access.is_dense)
    ):
        return None
    return access.origin[at], axis_length(program, load, axis)


def is_zero_past_end(program: Program, node: Node, axis: int) -> bool:
    extent, found = node.matrix[axis], zero_filled(program, node, axis)
    return found is not None and found == (0, extent.formula if isinstance(extent, Node) else build.index(extent))


def is_pure(program: Program, node: Node) -> bool:
    """Whether it follows from inputs and coordinates alone, so that any launch could work it out."""
    return not any(each in program.loops_around for each in ancestors([node]))


def inside(statement: Node) -> Iterator[Node]:
    for each in statement.body:
        yield each
        yield from inside(each)


def is_of_dims(program: Program, given: Any) -> bool:
    """Whether a number follows from dims and block sizes alone."""
    known = {*program.dims, *(HIDDEN + name for name in program.block_sizes)}
    return not isinstance(given, Node) or (given.formula is not None and names_in(given) <= known)


def furthest_stop(program: Program, loop: Node) -> Any:
    """A formula of dims that no block's loop passes, or None."""
    stop = loop.operands[1]
    is_least = isinstance(stop, Node) and stop.op == "map" and stop.detail == "minimum"
    return next((each for each in (stop, *(stop.operands if is_least else ())) if is_of_dims(program, each)), None)


def accumulators(program: Program, loop: Node) -> dict[Variable, str | None]:
    """The outer variables that a loop writes. One that only gathers terms has its "sum", "max" or "min"."""
    statements, users = list(inside(loop)), program.users
    own = {each.detail for each in statements if each.op == "declare"}
    kinds: dict[Variable, set[str | None]] = {}
    reads = {each for each in statements if each.op == "read"}
    for each in statements:
        if each.op in WRITES and each.detail not in own:
            value, kind = each.operands[0], None
            if each.op == "product" and value is None:
                kind = "sum"
            elif each.op == "assign" and isinstance(value, Node) and value.op == "map" and len(users[value]) == 1:
                terms = value.operands[2:] if value.detail == "multiply_add" else value.operands
                if old := [x for x in terms if x in reads and x.detail is each.detail and len(users[x]) == 1]:
                    kind = _ACCUMULATING.get(value.detail)
                    reads.remove(old[0])
            kinds.setdefault(each.detail, set()).add(kind)
    seen = {each.detail for each in reads}
    return {each: found.pop() if len(found) == 1 and each not in seen else None for each, found in kinds.items()}


class Holding(NamedTuple):
    # The statements whose values are stored where they stand. Any other is worked out piece by piece, where it is used.
    held: frozenset[Node]
    # For each value: the statements that it is worked out for.
    sinks: dict[Node, set[Node]]
    # The statements that carry a scan from each window to the next, with the axis that their inner loop must take.
    inner_axes: dict[Node, int]

    def is_worth_keeping(self, node: Node) -> bool:
        """Whether several statements use it, and it costs more to work out again than to read."""
        return node.op == "map" and node.detail not in _CHEAP.split() and len(self.sinks[node]) > 1


def find_held(program: Program, looped: Collection[Extent]) -> Holding:
    order = {statement: at for at, statement in enumerate(program.statements)}
    writes: dict[object, list[Node]] = {}
    for each in order:
        if each.op in (*WRITES, "store", "atomic"):
            writes.setdefault(_place(each), []).append(each)
    # With each sink: whether an element may go to another position on the way.
    uses: dict[Node, set[tuple[Node, bool]]] = {each: set() for each in program.nodes}
    held, inner_axes = set(), dict[Node, int]()
    shifted = {extent for x in program.having(*MOVES) for extent in x.inputs[0].matrix if extent not in x.matrix} - {1}

    def is_overwritten(read: Node, sink: Node, moved: bool) -> bool:
        loops = set(program.loops_around[sink]) - set(program.loops_around[read])
        return any(
            order[read] < order[write] < order[sink]
            or not loops.isdisjoint(program.loops_around[write])
            or (write is sink and (moved or not _is_same_place(read, sink)))
            for write in writes.get(_place(read), ())
        )

    for node in reversed(program.nodes):
        own, is_sink = uses[node], node in order
        if node.op in ("read", "load", "reduce") and is_sink and any(each in looped for each in node.matrix):
            if node.op == "reduce":
                is_sink = not shifted.isdisjoint(node.matrix) or not _can_wait(node, [sink for sink, _ in own])
            else:
                is_sink = any(is_overwritten(node, *use) for use in own)
        if node.op == "scan":
            is_sink = not any(each in looped for each in node.matrix) or not _is_carried(node, own, inner_axes)
            inner_axes[node if is_sink else next(iter(own))[0]] = node.detail[1]
        if is_sink:
            own = {(node, False)}
            held |= {node} if uses[node] else set()
        for at, operand in enumerate(node.operands):
            if isinstance(operand, Node):
                is_start = node.op == "product" and at == 0
                stays = node.op in (*ELEMENTWISE, "declare", "assign", "store", "scan") or is_start
                uses[operand] |= {(sink, moved or not stays or operand.matrix != node.matrix) for sink, moved in own}
    return Holding(frozenset(held), {node: {sink for sink, _ in each} for node, each in uses.items()}, inner_axes)


def _can_wait(reduce: Node, sinks: list[Node]) -> bool:
    """A result of any length is not stored if its one user takes it in the outermost loop."""
    kept = reduce.matrix[1 - reduce.detail[1]]
    if not is_whole(kept) or len(set(sinks)) != 1 or sinks[0].op == "product":
        return False
    return 1 in (sinks[0].inputs[0] if sinks[0].op == "reduce" else sinks[0]).matrix


def _is_carried(scan: Node, uses: set[tuple[Node, bool]], inner_axes: dict[Node, int]) -> bool:
    """A scan of any length is not stored if its one user takes its windows as they are, and in order."""
    axis = scan.detail[1]
    return len(uses) == 1 and all(
        sink.op in ("store", "scan") and not moved and inner_axes.get(sink, axis) == axis for sink, moved in uses
    )


def _place(node: Node) -> object:
    return node.access.sampler.tensor if node.op in ACCESSES else node.detail


def _is_same_place(read: Node, write: Node) -> bool:
    if read.op == "read":
        return True
    ours, theirs = read.access, write.access
    alike = ours.origin == theirs.origin and ours.sampler.collapse == theirs.sampler.collapse
    return write.op == "store" and alike and ours.is_dense and theirs.is_dense


def live_lengths(program: Program) -> dict[Extent, tuple[Any, Expr]]:
    """The extents whose elements past a tensor's end cannot matter, with a block's coordinate and that tensor's length.

    Either they are only ever stored there, or they are the reduction axis of products of zeros.
    """
    ends: dict[Extent, set[Any]] = {each: set() for each in program.extents}
    origins = [axis.origin for axis in program.grid]
    for node in program.nodes:
        if node.op in ("store", "atomic"):
            for axis, extent in enumerate(node.matrix):
                at = node.access.tensor_axis(axis)
                start = None if at is None else node.access.origin[at]
                clipped = (
                    node.op == "store"
                    and isinstance(start, Node)
                    and start in origins
                    and (axis or node.access.is_dense)
                )
                ends[extent].add((start, axis_length(program, node, axis)) if clipped else None)
        elif node.op == "product":
            _, left, right = node.operands
            ends[left.matrix[1]] |= {zero_filled(program, left, 1), zero_filled(program, right, 0)}
        elif node.op == "reduce":
            ends[node.inputs[0].matrix[node.detail[1]]].add(None)
        elif node.op in MOVES:
            for extent in (*node.matrix, *node.inputs[0].matrix):
                ends[extent].add(None)
    # A variable outlives the step whose coordinate would say where it ends.
    stored = {extent for each in program.having("declare", "reduce", "scan") for extent in each.matrix}
    found = {extent: end for extent, each in ends.items() if len(each) == 1 and extent != 1 and (end := each.pop())}
    return {extent: end for extent, end in found.items() if end[0] in origins or extent not in stored}


def row_reaches(program: Program) -> dict[Node, tuple[int, int]]:
    """For each plain load of an input: how far above and below it lie the loads that differ only in place."""
    families: dict[object, list[tuple[Node, int, list[int]]]] = {}
    for load in program.having("load"):
        sampled, origin, *_ = load.access
        y = origin[-2] if len(origin) > 1 and load.access.is_plain and load not in program.loops_around else None
        if isinstance(y, Node) and y.formula and load.matrix[0] != 1:
            base, height = build.split_constant(y.formula)
            tops = [x.operands[1] if x.op == "slice" and type(x.operands[1]) is int else 0 for x in program.users[load]]
            families.setdefault((sampled, origin[:-2], base, load.depth), []).append((load, height, tops))
    found: dict[Node, tuple[int, int]] = {}
    for family in families.values():
        heights = [height + top for _, height, tops in family for top in tops]
        if heights and max(heights) - min(heights) <= _WIDEST_HALO:
            found |= {load: (min(heights) - height, max(heights) - height) for load, height, _ in family}
    return found


def coarse_values(program: Program) -> set[Node]:
    """Those of f16 or bf16, and those made from a product, whose last digits depend on the device anyway."""
    found: set[object] = {each.detail for each in program.having("product") if each.dtype is f32}
    for node in program.nodes * 2:
        if (node.op == "read" and node.detail in found) or not found.isdisjoint(node.inputs):
            found.add(node.detail if node.op in WRITES else node)
    return {each for each in program.nodes if each.dtype in HALVES or (each in found and each.dtype is f32)}
