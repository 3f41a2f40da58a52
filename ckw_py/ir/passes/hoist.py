"""Takes barriers out of branches, and from behind jumps. Flags say which of the code between them is skipped.

Where a group may skip a barrier, PoCL 3 can send all of its work-items the way of the first at a later branch.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from ckw_py import dtypes
from ckw_py.ir import build
from ckw_py.ir.expr import Const, Expr, Symbol
from ckw_py.ir.statements import Assign, Barrier, Block, For, If, Jump, Let, Statement, has_barrier


class _Flags(NamedTuple):
    """Of the open blocks, outermost first: whether each is being run. A flag that nothing clears is a constant."""

    open: tuple[Expr, ...]
    # The place of the innermost loop's flag. That of its current step comes next.
    loop: int = 0

    def within(self, flag: Expr) -> "_Flags":
        return self._replace(open=(*self.open, flag))

    def cleared_by(self, jump: Jump) -> Iterator[Statement]:
        first = {"return": 0, "break": self.loop, "continue": self.loop + 1}[jump.kind]
        return (Assign(flag, build.FALSE) for flag in self.open[first:] if type(flag) is Symbol)


def may_skip_barrier(block: Block, in_loop: bool = False) -> bool:
    """PoCL copes with an outermost loop of no steps, as long as no branch comes after its last barrier."""

    def is_skipped(statement: Statement) -> bool:
        if type(statement) is not For:
            return type(statement) is If
        ends_in_barrier = next(type(x) is Barrier for x in reversed(statement.body) if x.blocks or type(x) is Barrier)
        is_safe = _has_steps(statement) == build.TRUE or (ends_in_barrier and not in_loop)
        return not is_safe or may_skip_barrier(statement.body, in_loop=True)

    waiting = [each for each in block if has_barrier((each,))]
    return bool(waiting and _jumps(block)) or any(map(is_skipped, waiting))


def _has_steps(loop: For) -> Expr:
    ways = (0, loop.step, loop.start, loop.stop), (loop.step, 0, loop.stop, loop.start)
    return build.any_of(build.all_of([build.less(a, b), build.less(c, d)]) for a, b, c, d in ways)


def hoist_barriers(body: Block, ids: Iterator[int]) -> Block:
    def flag(name: str, value: Expr, out: list[Statement], changes: object = True) -> Expr:
        if not changes:
            return value
        out.append(Let(symbol := Symbol(dtypes.bool_, 1, None, next(ids), name, mutable=True), value))
        return symbol

    def add(block: Block, flags: _Flags, out: list[Statement]) -> None:
        for waits, run in groupby(block, lambda each: has_barrier((each,))):
            statements = tuple(run)
            if not waits:
                out += _guarded(statements, flags)
                continue
            for statement in statements:
                if type(statement) is If:
                    add_branch(statement, flags, out)
                elif type(statement) is For:
                    add_loop(statement, flags, out)
                else:
                    assert type(statement) is Barrier
                    out.append(statement)

    def add_branch(branch: If, flags: _Flags, out: list[Statement]) -> None:
        then = flag("taken", build.apply("where", flags.open[-1], branch.condition, build.FALSE), out)
        otherwise = flag("not_taken", build.all_of([flags.open[-1], build.apply("logical_not", then)]), out)
        add(branch.then, flags.within(then), out)
        add(branch.otherwise, flags.within(otherwise), out)

    def add_loop(loop: For, flags: _Flags, out: list[Statement]) -> None:
        """One that would have no steps takes an idle one."""
        jumps, body = _jumps(loop.body), list[Statement]()
        has_steps = build.apply("where", flags.open[-1], _has_steps(loop), build.FALSE)
        entered = flag("entered", has_steps, out, has_steps != build.TRUE)
        looping = flag("looping", build.TRUE, out, jumps - {"continue"})
        add(loop.body, _Flags((*flags.open, looping, flag("stepping", entered, body, jumps)), len(flags.open)), body)
        body += [_break_unless(looping)] * (type(looping) is Symbol)
        start, stop, step = (build.apply("where", entered, *x) for x in zip(loop.reads, (0, 0, 1), strict=True))
        step = loop.step if type(loop.step) is Const else step
        out.append(For(loop.counter, start, stop, step, tuple(body), loop.unroll, tests_last=True))

    out: list[Statement] = []
    add(body, _Flags((flag("running", build.TRUE, out, _jumps(body)),)), out)
    return tuple(out)


def _jumps(block: Block) -> set[str]:
    """The kinds that leave it."""
    kinds: set[str] = {each.kind for each in block if type(each) is Jump}
    for each in block:
        for inner in each.blocks:
            kinds |= _jumps(inner) & {"return"} if type(each) is For else _jumps(inner)
    return kinds


def _break_unless(flag: Expr) -> If:
    return If(build.apply("logical_not", flag), (Jump("break"),))


def _guarded(run: Block, flags: _Flags) -> Block:
    """Statements with no barrier. What they declare outlives the guard."""
    if type(flags.open[-1]) is Const:
        return run
    declared = [Let(each.symbol, None) for each in run if type(each) is Let]
    rest = [
        Assign(x.symbol, x.value) if type(x) is Let and x.value else x
        for x in run
        if not (type(x) is Let and x.value is None)
    ]
    return *declared, If(flags.open[-1], _without_jumps(tuple(rest), flags, {"return", "break", "continue"}))


def _without_jumps(block: Block, flags: _Flags, kinds: set[str]) -> Block:
    for at, each in enumerate(block):
        if _jumps((each,)) & kinds:
            if type(each) is Jump:
                return *block[:at], *flags.cleared_by(each)
            if type(each) is For:
                each = replace(
                    each, body=(*_without_jumps(each.body, flags, {"return"}), _break_unless(flags.open[-1]))
                )
            elif type(each) is If:
                each = If(each.condition, *(_without_jumps(inner, flags, kinds) for inner in each.blocks))  # type: ignore[arg-type]
            return *block[:at], each, If(flags.open[-1], _without_jumps(block[at + 1 :], flags, kinds))
    return block
