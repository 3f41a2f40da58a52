"""Follows a kernel's control flow on the host, to see how far given sizes take each loop and threshold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from ckw_py import dtypes
from ckw_py.dtypes import Number
from ckw_py.ir.evaluate import evaluate
from ckw_py.ir.expr import Const, Expr, Op, Param, Symbol, walk
from ckw_py.ir.semantics import COMPARISONS, compute
from ckw_py.ir.statements import Assign, Block, For, If, Jump, Let, Line, Statement, flatten
from ckw_py.kernel import Kernel
from ckw_py.launching.allowed import Sizes
from ckw_py.testing.sources import POSITION, UNKNOWN, Sources

TRIPS = 3
_THRESHOLDS = (3, 2**16)


@dataclass(frozen=True, eq=False)
class Goal(Statement):
    """A loop's third trip; or, with a `value`, that value's passing a constant, as in `s % 4` or `N > 100`."""

    amount: Number
    value: Expr | None = None
    # Whether loaded data decides a loop's trips. Any dim may then be the one that bounds that data.
    guessed: bool = False

    @property
    def reads(self) -> tuple[Expr, ...]:
        return () if self.value is None else (self.value,)


class Outcome(NamedTuple):
    reached: dict[Goal, Number]
    # About how many statements the whole launch runs.
    work: int


class _Loop(NamedTuple):
    goal: Goal
    statements: int
    can_end_early: bool


class DryRun:
    """Keeps only the statements that loops and thresholds depend on, so that many sizes can be tried."""

    def __init__(self, kernel: Kernel, sources: Sources) -> None:
        self._kernel, self._sources = kernel, sources
        self._arguments = {each.name for each in kernel.arguments}
        self._statements = _count(kernel.body)
        self._thresholds: dict[tuple[Expr, Number], Goal] = {}
        self._loops: dict[int, _Loop] = {}
        self._needed: set[int] = set()
        required = tuple(goal for each in kernel.requirements for goal in self._thresholds_in((each.condition,)))
        for _ in range(2):  # A variable's assignment may follow its use.
            self._body = required + self._slice(kernel.body)
        self.goals = [loop.goal for loop in self._loops.values()] + list(self._thresholds.values())

    def at(self, sizes: Sizes) -> Outcome:
        """The furthest that the first or the last work-item gets, in the first or the last trip of outer loops."""
        launch = self._kernel.launch
        items = [max(int(evaluate(each, sizes)), 1) for each in launch.items]
        group = launch.group or (1,) * len(items)
        dims = [size for name, size in sizes.items() if name not in self._arguments]
        reached: dict[Goal, Number] = dict.fromkeys(self.goals, 0)
        work = 0
        for last_item, last_trip in product((False, True), repeat=2):
            ids = {"global_id": [(count - 1) * last_item for count in items]}
            ids["group_id"] = [number // size for number, size in zip(ids["global_id"], group, strict=True)]
            ids["local_id"] = [number % size for number, size in zip(ids["global_id"], group, strict=True)]
            item = _WorkItem(self._loops, reached, sizes, ids, last_trip, int(max(dims, default=0)) // 2)
            item.run(self._body, 1)
            work = max(work, self._statements + item.work)
        return Outcome(reached, work * math.prod(items))

    def _slice(self, block: Block) -> Block:
        kept: list[Statement] = []
        for statement in reversed(block):
            new: list[Statement] = []
            match statement:
                case Let(symbol) | Assign(symbol):
                    new += [statement] * (symbol.id in self._needed and UNKNOWN not in self._sources.of(symbol))
                case Jump():
                    new.append(statement)
                case For(counter, body=body):
                    goal = Goal(TRIPS, guessed=UNKNOWN in self._sources.of(counter))
                    jumps = any(isinstance(each, Jump) and each.kind != "continue" for each in flatten(body))
                    self._loops[counter.id] = _Loop(goal, _count(body), jumps)
                    new.append(replace(statement, body=self._slice(body)))
                case If(condition, then, otherwise):
                    branch = If(condition, self._slice(then), self._slice(otherwise))
                    new += [branch] * any(branch.blocks)
                case _:
                    new += [each for inner in statement.blocks for each in self._slice(inner)]
            new[:0] = self._thresholds_in(statement.reads)
            reads = walk(read for each in new for read in each.reads)
            self._needed |= {node.id for node in reads if isinstance(node, Symbol)}
            kept += reversed(new)
        return tuple(reversed(kept))

    def _thresholds_in(self, reads: tuple[Expr, ...]) -> Iterator[Goal]:
        for node in walk(reads):
            if not isinstance(node, Op) or len(node.args) != 2:
                continue
            compares = node.name in COMPARISONS or node.name in ("minimum", "maximum")
            if not compares and node.name not in ("remainder", "floor_divide", "bitwise_and", "right_shift"):
                continue
            for value, constant in (node.args, node.args[::-1]):
                if not isinstance(constant, Const):
                    continue
                amount = 2 ** min(constant.value, 64) if node.name == "right_shift" else abs(constant.value)
                if not _THRESHOLDS[0] <= amount <= _THRESHOLDS[1] or UNKNOWN in (names := self._sources.of(value)):
                    continue
                # A coordinate is compared with static extents, which the author never means it to pass.
                is_coordinate = POSITION in names or names & self._sources.in_addresses & self._arguments
                if not (compares and is_coordinate):
                    yield self._thresholds.setdefault((value, amount), Goal(math.floor(amount) + 1, value))


@dataclass
class _WorkItem:
    loops: dict[int, _Loop]
    reached: dict[Goal, Number]
    sizes: Sizes
    ids: dict[str, list[int]]
    last_trip: bool
    # How far apart a loop's bounds are taken to be, where they were loaded.
    guess: int
    work: int = 0
    symbols: dict[int, Number | None] = field(default_factory=dict)

    def run(self, block: Block, times: int) -> str | None:
        """Returns the kind of the jump that left the block. The launch runs this block `times` over."""
        for statement in block:
            jump: str | None = None
            match statement:
                case Let(symbol, value) | Assign(symbol, value):
                    self.symbols[symbol.id] = None if value is None else self._value(value)
                case Goal(value=Expr() as value):
                    self._note(statement, abs(self._value(value) or 0))
                case Jump(kind):
                    jump = kind
                case For():
                    jump = self._loop(statement, times)
                case If(condition, then, otherwise):
                    if (taken := self._value(condition)) is None:
                        self.run(then, times)
                        self.run(otherwise, times)
                    else:
                        jump = self.run(then if taken else otherwise, times)
            if jump:
                return jump
        return None

    def _loop(self, statement: For, times: int) -> str | None:
        loop = self.loops[statement.counter.id]
        start, stop, step = map(self._value, statement.reads)
        if start is None or stop is None or step is None:
            start, stop, step = 0, self.guess, abs(step or 1)
        counters = range(int(start), int(stop), int(step)) if step else range(0)
        if loop.can_end_early:
            counters = counters[:TRIPS]
        trips = (counters[-1] - counters[0]) // counters.step + 1 if counters else 0
        self.work += times * trips * loop.statements
        followed = counters if loop.can_end_early else counters[-1:] if self.last_trip else counters[:1]
        for done, counter in enumerate(followed):
            self.symbols[statement.counter.id] = counter
            if (jump := self.run(statement.body, times * trips // len(followed))) in ("break", "return"):
                self._note(loop.goal, done)
                return jump if jump == "return" else None
        self._note(loop.goal, trips)
        return None

    def _note(self, goal: Goal, amount: Number) -> None:
        self.reached[goal] = max(self.reached[goal], amount)

    def _value(self, expr: Expr) -> Number | None:
        """None if the host cannot know it. One element stands for a vector."""
        match expr:
            case Const(value=value):
                return value
            case Symbol(id=number):
                return self.symbols.get(number)
            case Param(kind="dim" | "scalar", name=name):
                return dtypes.round_to(expr.dtype, self.sizes[name]) if name in self.sizes else None
            case Param(kind=kind, axis=axis):
                return self.ids[kind][axis] if kind in self.ids else None
            case Op(name="splat" | "slice" | "pack" | "uniform", args=args):
                return self._value(args[-1])
        assert isinstance(expr, Op)
        values = [value for value in map(self._value, expr.args) if value is not None]
        return compute(expr.name, expr.dtype, values) if len(values) == len(expr.args) else None


def _count(block: Block) -> int:
    """The statements that one pass runs, without those of inner loops."""
    plain = [each for each in block if not isinstance(each, For | Line)]
    return sum(1 + max(map(_count, each.blocks), default=0) for each in plain)
