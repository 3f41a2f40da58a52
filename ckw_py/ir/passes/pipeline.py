"""Staging by the work-items themselves: a loop copies the blocks of later steps while it works on this one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ckw_py.dtypes import i32, i64
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Op, Symbol, walk
from ckw_py.ir.passes.rewrite import Rewriter
from ckw_py.ir.statements import (
    Assign,
    AsyncCopy,
    Barrier,
    Block,
    Call,
    For,
    If,
    Intrinsic,
    Let,
    Product,
    Stage,
    Statement,
    flatten,
)


@dataclass
class Pipeliner:
    ids: Iterator[int]
    # Slots of each ring that may be used.
    most_slots: int
    body: Block

    def __post_init__(self) -> None:
        self._asynchronous = any(type(each) is AsyncCopy for each in flatten(self.body))
        self._feeds_async_product = any(type(each) is Product and each.wait for each in flatten(self.body))

    def run(self) -> Block:
        return self._block(self.body, {})

    def _block(self, block: Block, ready: Mapping[Stage, Expr]) -> Block:
        """`ready` has the slots of the stages that were copied ahead. Any other is copied on the spot."""
        out: list[Statement] = []
        for statement in block:
            if type(statement) is Stage and statement in ready:
                out.append(Let(statement.slot, build.multiply(ready[statement], statement.slot_elements)))
            elif type(statement) is Stage:
                # The first barrier ends the reads of what the slot held before.
                out += [Let(statement.slot, build.index(0)), _barrier(statement), *statement.fetch, *statement.commit]
                out += [*self._commit_copies(), *self._wait(statement, pending=0)]
            elif type(statement) is If:
                then, otherwise = (self._block(branch, {}) for branch in statement.blocks)
                out.append(replace(statement, then=then, otherwise=otherwise))
            elif type(statement) is For:
                out += self._loop(statement)
            else:
                out.append(statement)
        return tuple(out)

    def _loop(self, loop: For) -> Sequence[Statement]:
        known_ahead, stages = _known_ahead(loop)
        slots = min(self.most_slots, *(stage.ring.slots for stage in stages)) if stages else 0
        if slots < 2 or facts.of(loop.step).low < 1:
            return [replace(loop, body=self._block(loop.body, {}))]

        def copy(base: Expr, distance: Expr, slot: Expr) -> tuple[list[Statement], Statement]:
            """What starts the copies for the step `distance` after `base`, and what completes them."""
            value = build.add(base, build.multiply(distance, loop.step))
            ahead = self._symbol(value, "ahead")
            rewriter = Rewriter(self.ids)
            rewriter.values = {stage.slot.id: build.multiply(slot, stage.slot_elements) for stage in stages}
            rewriter.values[loop.counter.id] = ahead
            lets = rewriter.block(known_ahead)
            fetch = rewriter.block(tuple(each for stage in stages for each in stage.fetch))
            commit = rewriter.block(tuple(each for stage in stages for each in stage.commit))
            lets += tuple(each for each in fetch if type(each) is Let)
            wanted = build.less(ahead, loop.stop)
            loads = If(wanted, tuple(each for each in fetch if type(each) is not Let), interior=True)
            return [Let(ahead, value), *lets, loads, *self._commit_copies()], If(wanted, commit, interior=True)

        zero, one, distance = build.index(0), build.index(1), build.index(slots - 1)
        primed = Symbol(i64, 1, facts.of_counter(zero, distance, one), next(self.ids), "primed")
        start, finish = copy(loop.start, primed, primed)
        prologue = For(primed, zero, distance, one, (*start, finish), unroll=1)

        turn = Symbol(i32, 1, facts.UNKNOWN[i32], next(self.ids), "turn", mutable=True)
        reading = build.apply("below", build.cast(turn, i64), slots)
        current = self._symbol(reading, "slot")
        writing = build.apply("where", build.apply("equal", current, 0), distance, build.subtract(current, 1))
        refilled = self._symbol(build.apply("below", writing, slots), "free_slot")
        start, finish = copy(loop.counter, distance, refilled)
        following = build.apply("where", build.apply("equal", current, distance), zero, build.add(current, 1))
        # A step refills the slot that the one before it read. The barrier between them ends those reads, since each
        # product waits for its own end. Every step commits one group of copies, even if that is empty, so at least
        # `slots - 2` groups are newer than the one for this step.
        body = (
            Let(current, reading),
            Let(refilled, build.apply("below", writing, slots)),
            *self._wait(stages[0], pending=slots - 2),
            *start,
            *self._block(loop.body, dict.fromkeys(stages, current)),
            finish,
            Assign(turn, build.cast(following, i32)),
        )
        # This barrier ends the reads of the loop's last run.
        return [_barrier(stages[0]), prologue, Let(turn, build.const(i32, 0)), replace(loop, body=body)]

    def _symbol(self, value: Expr, name: str) -> Symbol:
        return Symbol(value.dtype, 1, value.facts, next(self.ids), name)

    def _commit_copies(self) -> list[Statement]:
        return [Intrinsic("copies_commit")] if self._asynchronous else []

    def _wait(self, stage: Stage, pending: int) -> list[Statement]:
        """Each work-item waits for its own copies, and the barrier shows them to the others.

        An asynchronous product reads local memory by a path of its own, which no barrier orders without a fence.
        """
        waits: list[Statement] = [Intrinsic("copies_wait", text=(f"PENDING={pending}",))] if self._asynchronous else []
        return [*waits, *[Intrinsic("proxy_fence")] * self._feeds_async_product, _barrier(stage)]


def _barrier(stage: Stage) -> Call:
    return Barrier(collective=stage.location)


def _known_ahead(loop: For) -> tuple[Block, list[Stage]]:
    """The loop's values that follow from its counter alone, and the stages that need no others."""
    unknown = {symbol.id for statement in flatten(loop.body) for symbol in statement.writes}

    def is_known(reads: Sequence[Expr]) -> bool:
        return not any(
            (type(node) is Symbol and node.id in unknown) or (type(node) is Op and node.name in ("load", "texel"))
            for node in walk(reads)
        )

    lets, stages = [], []
    for statement in loop.body:
        if type(statement) is Let and statement.value and not statement.symbol.mutable and is_known(statement.reads):
            unknown.remove(statement.symbol.id)
            lets.append(statement)
        elif type(statement) is Stage and statement.ring.slots > 1 and is_known(statement.origin):
            stages.append(statement)
    return tuple(lets), stages
