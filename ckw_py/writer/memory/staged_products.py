"""Products of staged blocks: by matrix instructions where the target has them, and by plain arithmetic elsewhere.

The plain form works in the same layouts on the same local memory, so on a CPU it emulates the instructions.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd

from ckw_py import dtypes
from ckw_py.dtypes import i64
from ckw_py.errors import AuthorError
from ckw_py.ir import build, facts
from ckw_py.ir.build import ZERO
from ckw_py.ir.builder import StoredTile
from ckw_py.ir.expr import Expr, Memory, Op, Symbol, walk
from ckw_py.ir.local import Arrangement
from ckw_py.ir.statements import For, If, Intrinsic, flatten
from ckw_py.static.layout import Digit, Layout, tidy
from ckw_py.targets.capabilities import MatrixInstruction
from ckw_py.writer import arithmetic, products
from ckw_py.writer.memory.access import guarded
from ckw_py.writer.memory.staged import LocalBlock, StagedBlock
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

_UNROLLED_MULTIPLIES = 1024  # On an H100, both half and twice as many are slower.


def accumulate(rec: Recorder, acc: Value, left: StagedBlock | Value, right: StagedBlock) -> None:
    """Adds left @ right to the variables in `acc`."""
    rec.check_lanes(acc.layout.lane_count)
    known = rec.capabilities.matrix_instructions
    instruction = known.get(right.dtype)
    suits = (
        instruction is not None
        and (left.dtype, acc.dtype) == (instruction.operand_type, instruction.accumulator_type)
        and instruction.repeats_in(acc.layout) is not None
        and right.shape[0] % instruction.k == 0
    )
    if isinstance(left, Value) and left.dtype is right.dtype and left.dtype not in rec.capabilities.narrow_instructions:
        left = share(rec, left, True)  # Each lane needs whole rows, and no matrix instruction would gather them.
    if isinstance(left, Value) and not (suits and _is_operand_fragment(left, acc, known[right.dtype])):
        raise AuthorError(
            "a tile can multiply a staged block only if both have one type (use .astype), which is not i8. In f16 "
            "or bf16 it needs the layout of w.mma_layout, with at least 64 rows and a multiple of 16 columns; this is "
            f"{left.dtype} with {left.layout}. Otherwise stage both operands, or read the block with .load(layout)"
        )
    if not suits or not isinstance(right, LocalBlock) or not isinstance(left, LocalBlock | Value):
        _by_arithmetic(
            rec,
            acc,
            share(rec, left, True) if isinstance(left, Value) else left,
            right,
            unrolled=rec.target is None or rec.target.kind == "gpu",
        )
        return

    registers = [[vector for vector, _ in row if isinstance(vector, Symbol)] for row in acc.rows()]
    first: StoredTile | LocalBlock = (
        arithmetic.stored(rec, left, left.dtype)._replace(outlives_step=_outlives_step(rec, left))
        if isinstance(left, Value)
        else left
    )
    feature, native = rec.capabilities.product(rec, registers, acc.layout, first, right)
    with rec.capture() as emulated:
        block = left if isinstance(left, LocalBlock) else share(rec, left, True)
        _by_arithmetic(rec, acc, block, right, unrolled=False)
    rec.emit(If(build.feature(feature), (native,), tuple(emulated)))


def _outlives_step(rec: Recorder, tile: Value) -> bool:
    """Unless each element comes from an instruction or from local memory, in this step of the innermost loop."""
    scopes = list(rec.scope.chain())
    depth = next((at for at, scope in enumerate(scopes) if scope.is_loop), None)
    if depth is None:
        return False
    fresh: set[Symbol] = set()

    def is_fresh(reads: Iterable[Expr]) -> bool:
        return any(x in fresh if type(x) is Symbol else _is_local_address(x) for x in walk(reads))

    for each in flatten(tuple(statement for scope in scopes[depth::-1] for statement in scope.statements)):
        if isinstance(each, Intrinsic) or is_fresh(each.reads):
            fresh.update(each.writes)
    return not all(is_fresh([vector]) for vector, _ in tile.registers)


def _is_local_address(node: Expr) -> bool:
    return type(node) is Op and isinstance(node.detail, Memory) and node.detail.space == "local"


def _is_operand_fragment(left: Value, acc: Value, instruction: MatrixInstruction) -> bool:
    repeats = instruction.repeats_in(left.layout)
    same_rows = left.layout.row_digits == acc.layout.row_digits
    return left.dtype in dtypes.HALVES and same_rows and repeats is not None and not repeats.column_digits


def share(rec: Recorder, tile: Value, optional: bool = False) -> LocalBlock:
    """The tile as a staged block. `optional` is for a path that only some targets take."""
    arrangement = Arrangement.of(tile.dtype, *tile.layout.shape).padded()
    memory = rec.allocate("fragments", tile.dtype, arrangement.slot_elements, optional=optional)
    block = LocalBlock(arrangement, memory, ZERO, rec=rec, scope=rec.scope)
    rec.barrier()
    with rec.capture() as stores:
        block.write(rec, arithmetic.stored(rec, tile, tile.dtype))
    for statement in guarded(rec.holds_first_copy(tile.layout), stores):
        rec.emit(statement)
    if tile.dtype in rec.capabilities.narrow_instructions:
        # An asynchronous product reads local memory by a path of its own, which no barrier orders without a fence.
        rec.emit(If(build.feature("async_product"), (Intrinsic("proxy_fence"),)))
    rec.barrier()
    return block


def _by_arithmetic(rec: Recorder, acc: Value, left: StagedBlock, right: StagedBlock, unrolled: bool) -> None:
    depth, layout = right.shape[0], acc.layout
    by_dots = rec.target is not None and products.may_use_dot(rec, acc.dtype, left.dtype, right.dtype)
    along_k = by_dots or (unrolled and (not left.transposed or right.transposed))
    is_tight = rec.target is not None and rec.target._has_few_registers and not by_dots
    step = gcd(depth, 2 if is_tight else 4, left.arrangement.chunk, right.arrangement.chunk) if along_k else 1
    bounds = ZERO, build.index(depth), build.index(step)
    k, summed = Symbol(i64, 1, facts.of_counter(*bounds), next(rec.ids), "inner"), tidy((Digit(step),))
    with rec.capture() as body:
        columns = left.read(Layout(layout.row_digits, summed, layout.lane_count), left=k)
        rows = right.read(Layout(summed, layout.column_digits, layout.lane_count), top=k)
        products.accumulate(rec, acc, columns, rows)
    is_roomy = rec.target is None or rec.target._has_spare_registers
    copies = max(1, _UNROLLED_MULTIPLIES // (len(acc.registers) * step)) if unrolled and is_roomy else 1
    rec.emit(For(k, *bounds, tuple(body), unroll=min(copies, depth // step)))
