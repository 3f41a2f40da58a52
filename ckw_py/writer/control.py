"""Loops and branches that run on the device."""

from collections.abc import Iterator
from dataclasses import replace
from types import TracebackType
from typing import Literal

from ckw_py import dtypes
from ckw_py.errors import AuthorError, author_frame, author_location
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.statements import For, If, Jump
from ckw_py.writer import bytecode
from ckw_py.writer.carried import Watch
from ckw_py.writer.recorder import Recorder

_LEFT_EARLY = (
    "this device block was left by Python's break, continue or return (or by an error), which acts while "
    "recording and not on the device; use w.break_(), w.continue_() or w.return_()"
)


def loop(rec: Recorder, start: Expr, stop: Expr, step: Expr, unroll: int, of_tiles: bool = False) -> Iterator[Symbol]:
    """Yields the counter once, with the loop's block open."""
    watch = Watch()
    counter = Symbol(dtypes.i64, 1, facts.of_counter(start, stop, step), next(rec.ids), "tile" if of_tiles else "k")
    scope = rec.open(is_loop=True)
    scope.visits_each_tile = of_tiles
    try:
        yield counter
    except GeneratorExit:
        rec.failure = rec.failure or AuthorError(_LEFT_EARLY, scope.location)
        raise
    rec.close(scope)
    watch.check(scope.location)
    rec.emit(For(counter, start, stop, step, tuple(scope.statements), unroll))
    rec.scope.branch_taken = None


def jump(rec: Recorder, kind: Literal["break", "continue", "return"]) -> None:
    if kind != "return" and not any(scope.is_loop for scope in rec.scope.chain()):
        raise AuthorError(f"w.{kind}_() must be inside a w.range loop; to stop the work-item, use w.return_()")
    for scope in rec.scope.chain():
        scope.left_at = author_location()
        if scope.is_loop and kind != "return":
            break
    rec.emit(Jump(kind))


class Branch:
    """The `with` block of when (a condition), elsewhen (one that `follows`) or otherwise (none)."""

    def __init__(self, rec: Recorder, condition: Expr | None, follows: bool) -> None:
        self._rec, self._condition, self._follows = rec, condition, follows
        # Calling w.when with no `with` would leave the next lines unguarded.
        self._unentered = AuthorError("this branch is never entered; write `with w.when(...):`")
        rec.unfinished.append(self._unentered)

    def __enter__(self) -> None:
        rec = self._rec
        if self._unentered not in rec.unfinished:
            raise AuthorError("a branch can be entered only once; call w.when again")
        rec.unfinished.remove(self._unentered)
        earlier = rec.scope.branch_taken if self._follows else build.FALSE
        if earlier is None:
            raise AuthorError("w.elsewhen and w.otherwise must follow a w.when or w.elsewhen in the same block")
        self._earlier = earlier
        self._watch, self._entered_at = Watch(), author_frame().f_lasti
        self._scope = rec.open()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        rec, scope, frame = self._rec, self._scope, author_frame()
        rec.close(scope)
        if error is not None or bytecode.listing(frame.f_code).leaves_with_early(self._entered_at, frame.f_lasti):
            rec.failure = rec.failure or AuthorError(_LEFT_EARLY, scope.location)
            if error is not None:
                return
        rec.check_usable()
        self._watch.check(scope.location)
        body, siblings = tuple(scope.statements), rec.scope.statements
        last = siblings[-1] if siblings else None
        if self._condition is None and type(last) is If and last.condition is self._earlier and not last.otherwise:
            siblings[-1] = replace(last, otherwise=body)
        else:
            untaken = build.apply("logical_not", self._earlier)
            rec.emit(If(build.all_of([untaken, self._condition or build.TRUE]), body))
        taken = None if self._condition is None else build.any_of([self._earlier, self._condition])
        rec.scope.branch_taken = rec.bind(taken) if taken and self._follows else taken
