"""Warp specialisation, for staging by TMA.

One extra work-item, the producer, runs a copy of the kernel's control flow and does nothing but start copies. The
author's work-items wait for a slot to be full, and say when it is empty again. So copies run ahead across any loops.

In PTX's memory model, TMA and wgmma reach local memory through the async proxy, and all else through the generic one.
Barriers and signals (mbarriers) order accesses within a proxy. From the async proxy to the generic one, waiting for the
operation to complete is enough. The other way needs `proxy_fence` in each work-item that made a generic access, before
the barrier or signal. The comments below give the argument for each step of a slot's life.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ckw_py.dtypes import i64, u8, u32, u64
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Memory, Op, Param, Symbol, walk
from ckw_py.ir.passes.prune import prune
from ckw_py.ir.passes.rewrite import Rewriter
from ckw_py.ir.statements import (
    Assign,
    Barrier,
    Block,
    Call,
    Check,
    Comment,
    For,
    If,
    Intrinsic,
    Jump,
    Let,
    Product,
    Stage,
    Statement,
    Store,
    flatten,
    is_raw,
)
from ckw_py.targets.capabilities import Producer
from ckw_py.targets.nvidia.ptx import WARP, WARP_GROUP, ptx
from ckw_py.targets.nvidia.turns import take_turns

MAP_BYTES = 128
MAPS = Memory("ckw_maps", u8, "scratch")
_MOST_ITEMS = 1024
_REGISTER_FILE = 65536
_PRODUCER_REGISTERS = 40
# With more accumulators than this in each work-item, the producer's registers are worth handing over.
_MANY_ACCUMULATORS = 96


def split_off_producer(body: Block, group: tuple[int, ...], inputs: set[str], ids: Iterator[int]) -> Producer | None:
    """None where TMA cannot serve every stage, or the producer cannot follow the control flow."""
    statements = list(flatten(body))
    stages = [each for each in flatten(body) if type(each) is Stage]
    if len(group) != 1 or group[0] % WARP or group[0] + WARP > _MOST_ITEMS:
        return None
    if any(stage.bulk_possible != build.TRUE for stage in stages):
        return None
    if any(type(each) is Jump and each.kind == "return" for each in statements) or _mentions(statements, "global_id"):
        return None
    if any(map(is_raw, statements)):
        return None  # It may hold a barrier or an id that knows nothing of the producer.
    return _Splitter(group[0], stages, ids).split(body, inputs)


def _mentions(statements: Sequence[Statement], kind: str) -> bool:
    return any(type(node) is Param and node.kind == kind for each in statements for node in walk(each.reads))


@dataclass
class _Splitter:
    workers: int
    stages: list[Stage]
    ids: Iterator[int]

    def __post_init__(self) -> None:
        # A ring has a "full" signal for each slot, then an "empty" one for each.
        self._signals = {
            stage: Memory(f"{stage.ring.name}_signals", u64, "local", 2 * stage.ring.slots) for stage in self.stages
        }
        self._turns = {
            stage: Symbol(u32, 1, facts.UNKNOWN[u32], next(self.ids), f"{stage.ring.name}_turn", mutable=True)
            for stage in self.stages
        }
        self._read_generically: set[Memory] = set()

    def split(self, body: Block, inputs: set[str]) -> Producer | None:
        self._read_generically = set(_generic_reads(body))
        maps = [each for each in body if type(each) is Call and each.name == "tensor_map"]
        handles = {call.outputs[0].id for call in maps}
        body = tuple(
            each for each in body if each not in maps and not (type(each) is Let and each.symbol.id in handles)
        )
        turns = tuple(Let(turn, build.const(u32, 0)) for turn in self._turns.values())
        producer = prune(turns + self._producer(body))[0]
        if not _can_run_alone(producer, body, inputs):
            return None
        workers = turns + self._workers(body)
        item = build.apply("below", build.param("local_id", ""), _MOST_ITEMS)
        acc = sum(each.symbol.width for each in flatten(body) if type(each) is Let and each.symbol.mutable)
        hands_over = acc > _MANY_ACCUMULATORS and self.workers in (2 * WARP_GROUP, 3 * WARP_GROUP)
        # The copies get fresh symbols, since the two programs declare the same ones.
        first: Block = (If(build.apply("equal", item, self.workers), Rewriter(self.ids).block(producer)),)
        second = Rewriter(self.ids).block(workers)
        # The group's local memory must outlive the stores that read it.
        if any(type(each) is Intrinsic and each.name == "tma_store" for each in flatten(second)):
            second += (ptx("tma_stores_read", PENDING=0),)
        if hands_over:
            each_worker = (_REGISTER_FILE - WARP_GROUP * _PRODUCER_REGISTERS) // self.workers // 8 * 8
            first = (ptx("set_registers", DIRECTION="dec", COUNT=_PRODUCER_REGISTERS), *first)
            second = (ptx("set_registers", DIRECTION="inc", COUNT=each_worker), *second)
        roles = If(build.apply("less_equal", self.workers, item), first, second)
        opening = (*self._describe(maps, item), self._start_signals(item), Barrier())
        extra = WARP_GROUP if hands_over else WARP
        return Producer((*opening, roles), extra, MAP_BYTES * len(maps))

    def _describe(self, maps: list[Call], item: Expr) -> Iterator[Statement]:
        """Each map is drafted in local memory by a warp of its own, and published to this group's scratch.

        TMA reads maps through a proxy of their own, whose cache may hold an earlier launch's at this address. So the
        warp releases the map to that proxy and acquires it, and the opening barrier extends that to the whole group.
        """
        drafts = Memory("map_drafts", u32, "local", len(maps) * MAP_BYTES // 4)
        warp, lane = build.apply("floor_divide", item, WARP), build.apply("remainder", item, WARP)
        for number, call in enumerate(maps):
            (handle,), (data, *sizes) = call.outputs, call.args
            place = build.multiply(build.add(build.multiply(build.param("group_id", ""), len(maps)), number), MAP_BYTES)
            yield Let(handle, build.address_bits(build.address(MAPS, place)))
            draft = build.address(drafts, build.index(number * MAP_BYTES // 4))
            fields = [Intrinsic("map_begin", (draft, data), text=call.text)]
            for axis in range(len(sizes) // 4):
                extent, span, step, stride = sizes[4 * axis : 4 * axis + 4]
                fields.append(ptx("map_axis", draft, extent, span, step, AXIS=axis))
                fields += [ptx("map_stride", draft, stride, AXIS=axis - 1)] * (axis > 0)
            word = build.address(drafts, build.add(lane, number * MAP_BYTES // 4))
            steps = (
                Store(word, build.index(1), build.const(u32, 0)),
                ptx("warp_barrier"),
                If(build.apply("equal", lane, 0), tuple(fields)),
                ptx("map_publish", draft, handle),
                ptx("map_acquire", handle),
            )
            yield If(build.apply("equal", warp, number % (self.workers // WARP)), steps)

    def _start_signals(self, item: Expr) -> Statement:
        """The producer's warp does this, a lane for each signal. TMA will update them, so a fence follows."""
        lane, inits = build.subtract(item, self.workers), []
        for stage, memory in self._signals.items():
            for first in range(0, memory.elements, WARP):
                number = build.add(lane, first)
                arrivals = build.apply("where", build.less(number, stage.ring.slots), 1, self.workers // WARP)
                init = ptx("signal_init", build.address(memory, number), build.cast(arrivals, u32))
                inits.append(If(build.less(number, memory.elements), (init,)))
        in_warp = build.apply("equal", build.apply("floor_divide", item, WARP), self.workers // WARP)
        return If(in_warp, (*inits, ptx("proxy_fence")))

    def _slot(self, stage: Stage, steps_back: int = 0) -> Expr:
        turn = build.subtract(self._turns[stage], build.const(u32, steps_back))
        return build.cast(build.apply("remainder", turn, build.const(u32, stage.ring.slots)), i64)

    def _signal(self, stage: Stage, empty: bool, steps_back: int = 0) -> Expr:
        return build.address(self._signals[stage], build.add(self._slot(stage, steps_back), empty * stage.ring.slots))

    def _wait(self, stage: Stage, empty: bool) -> list[Statement]:
        """A full signal reports that the copy is complete, which makes it visible to both proxies with no fence.

        One bit of phase is enough: a slot is not filled again until every warp has released it, nor released again
        until it has been filled.
        """
        lap = build.apply("floor_divide", self._turns[stage], build.const(u32, stage.ring.slots))
        phase = build.apply("bitwise_and", build.add(lap, build.const(u32, empty)), build.const(u32, 1))
        offset = build.multiply(self._slot(stage), stage.slot_elements)
        return [ptx("signal_wait", self._signal(stage, empty), phase), Let(stage.slot, offset)]

    def _advance(self, stage: Stage) -> Statement:
        return Assign(self._turns[stage], build.add(self._turns[stage], build.const(u32, 1)))

    def _release(self, stages: list[Stage], steps_back: int = 0) -> Block:
        """Hands slots back to TMA. A warp's lanes meet, and one of them signals for all.

        Without the fence, TMA could overwrite a slot under a load or ldmatrix that is still in flight. wgmma's reads
        need none, since `wgmma_wait` has seen them complete.
        """
        fence = [ptx("proxy_fence")] * any(stage.ring in self._read_generically for stage in stages)
        return (*fence, *(ptx("signal_from_warp", self._signal(stage, True, steps_back)) for stage in stages))

    def _producer(self, block: Block) -> Block:
        out: list[Statement] = []
        for statement in block:
            if type(statement) is Stage:
                full = self._signal(statement, empty=False)
                out += self._wait(statement, empty=True)
                out.append(Let(statement.signal, build.address_bits(full)))
                out += [ptx("signal_expect", statement.signal, BYTES=statement.bytes), *statement.bulk]
                out.append(self._advance(statement))
            elif type(statement) is If:
                out.append(
                    replace(
                        statement, then=self._producer(statement.then), otherwise=self._producer(statement.otherwise)
                    )
                )
            elif type(statement) is For:
                if any(type(each) in (Stage, Assign) for each in flatten(statement.body)):
                    out.append(replace(statement, body=self._producer(statement.body), unroll=1))
            elif type(statement) is Check:
                out.append(replace(statement, body=self._producer(statement.body)))
            elif type(statement) in (Let, Assign, Jump):
                out.append(statement)
        return tuple(out)

    def _workers(self, block: Block) -> Block:
        out: list[Statement] = []
        for statement in block:
            if type(statement) is Stage:
                out += self._wait(statement, empty=False)
            elif type(statement) is If:
                out.append(
                    replace(statement, then=self._workers(statement.then), otherwise=self._workers(statement.otherwise))
                )
            elif type(statement) is For:
                out += self._worker_loop(statement)
            elif type(statement) is Barrier:
                out.append(ptx("worker_barrier", ITEMS=self.workers, collective=statement.collective))
            else:
                out.append(statement)
        stages = [each for each in block if type(each) is Stage]
        return (*out, *self._release(stages), *map(self._advance, stages))

    def _worker_loop(self, loop: For) -> Sequence[Statement]:
        """Where a step is products and no more, they stay in flight while the next step starts."""
        stages = [each for each in loop.body if type(each) is Stage]
        body = self._workers(loop.body)
        effects = [each for each in loop.body if not (type(each) is Stage or _is_plain_value(each))]
        # An operand in registers would be overwritten while the product still reads it.
        products = [each for each in effects if type(each) is Product and each.wait and len(each.operands) == 2]
        if not (products and products == effects and stages and min(stage.ring.slots for stage in stages) > 1):
            # Lanes that part ways in a loop with no stage would miss their turns.
            return take_turns(replace(loop, body=body), stages, self.workers) if stages else [replace(loop, body=body)]
        before_release = body[: -len(self._release(stages)) - len(stages)]
        work = [replace(each, wait=()) if type(each) is Product else each for each in before_release]
        started = Symbol(build.TRUE.dtype, 1, None, next(self.ids), "in_flight", mutable=True)
        finish_previous = ptx("wgmma_wait", PENDING=len(products)), If(started, self._release(stages, steps_back=1))
        body = (*work, *finish_previous, Assign(started, build.TRUE), *map(self._advance, stages))
        waits = [wait for each in products for wait in each.wait]
        finish_last = *waits, If(started, self._release(stages, steps_back=1))
        return [Let(started, build.FALSE), replace(loop, body=body, unroll=1), *finish_last]


def _generic_reads(body: Block) -> Iterator[Memory]:
    """What loads read, and the products that load their operands with ldmatrix."""
    for statement in flatten(body):
        pointers = [node.args[0] for node in walk(statement.reads) if type(node) is Op and node.name == "load"]
        yield from statement.operands if type(statement) is Product and not statement.wait else ()
        for pointer in pointers:
            assert isinstance(pointer, Op) and isinstance(pointer.detail, Memory)
            yield pointer.detail


def _is_plain_value(statement: Statement) -> bool:
    nodes = walk(statement.reads)
    changing = any(
        (type(node) is Symbol and node.mutable) or (type(node) is Op and node.name == "load") for node in nodes
    )
    return type(statement) in (Let, Comment) and not changing and not any(each.mutable for each in statement.writes)


def _can_run_alone(producer: Block, body: Block, inputs: set[str]) -> bool:
    statements = list(flatten(producer))
    from_effects = {symbol.id for each in flatten(body) if isinstance(each, Call) for symbol in each.outputs}
    for node in walk(expr for each in statements for expr in each.reads):
        if type(node) is Symbol and node.id in from_effects:
            return False
        if type(node) is Op and node.name in ("load", "texel"):
            memory = node.args[0].detail if type(node.args[0]) is Op else None
            if not isinstance(memory, Memory) or memory.is_array or memory.name not in inputs:
                return False
    return not _mentions(statements, "local_id")
