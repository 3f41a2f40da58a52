"""Loops and branches that run on the device."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from types import FrameType, TracebackType
from typing import Generic, Literal, NoReturn, TypeVar

from ckw_py import dtypes
from ckw_py.errors import AuthorError, author_frame, author_location
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.statements import For, If, Jump
from ckw_py.tiles import bytecode
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.writer import Chain, Scope
from ckw_py.writer import limits
from ckw_py.writer.checks import iteration
from ckw_py.writer.checks.carried import Watch
from ckw_py.writer.recorder import Recorder

_T = TypeVar("_T")
# The stop of w.loop, which no device lives to reach.
ENDLESS = build.const(dtypes.i64, 2**62 - 1)
_WRAPPERS = ("__enter__", "__exit__", "__next__")
_COPIES = "copies of a loop's body, by its unroll= and those of the loops around it"
_LEFT_EARLY = (
    "this device block was left by Python's break, continue or return (or by an error), which acts while "
    "recording and not on the device; use w.break_(), w.continue_() or w.return_()"
)


class Range:
    """Like Python's range, it can be looped over again. Each time it yields the counter once, with the block open."""

    def __init__(
        self, rec: Recorder, start: Expr, stop: Expr, step: Expr, unroll: int, loaded: bool, of_tiles: bool = False
    ) -> None:
        self._rec, self._bounds, self._unroll, self._loaded = rec, (start, stop, step), unroll, loaded
        self._made_in, self._of_tiles, self._copies = rec.scope, of_tiles, max(unroll, 1)
        first, last, stride = map(build.value_of, self._bounds)
        if unroll and first is not None and last is not None and stride is not None:
            self._copies = max(1, min(unroll, -int((first - last) // stride)))
        if unroll > limits.UNROLL:
            self._unroll = self._copies

    def __iter__(self) -> Iterator[Tile]:
        return self.steps(lambda counter: counter)

    def steps(self, function: Callable[[Tile], _T]) -> Iterator[_T]:
        iteration.check_asked_by_for()
        return self._record(function)

    def _record(self, function: Callable[[Tile], _T]) -> Iterator[_T]:
        rec, frames = self._rec, _frames_around_block()
        _check_still_open(self._made_in, "range")
        iteration.check_adaptors(frames)
        watch, first_statement = Watch(rec, frames), rec.unrolled_count
        counter = Symbol(
            dtypes.i64, 1, facts.of_counter(*self._bounds), next(rec.ids), "tile" if self._of_tiles else "k"
        )
        scope = rec.open(is_loop=True)
        scope.visits_each_tile, scope.copies = self._of_tiles, self._copies
        limits.enforce(_COPIES, prod(each.copies for each in scope.chain()), limits.UNROLL, "lower unroll=")
        try:
            yield function(Tile(rec, rec.counter(counter, self._loaded)))
        except GeneratorExit:
            rec.failure = rec.failure or AuthorError(_LEFT_EARLY, scope.location)
            raise
        rec.close(scope)
        watch.check(scope)
        if self._bounds[1] is ENDLESS and not (scope.breaks or scope.returns):
            raise AuthorError("this loop never ends; leave it with w.break_() under a w.when", scope.location)
        loop = For(counter, *self._bounds, tuple(scope.statements), self._unroll)
        iteration.check_ended(loop, _frames_around_block(), scope.breaks)
        rec.repeat_statements(first_statement, self._copies)
        rec.emit(loop, scope.location)

    def __reversed__(self) -> NoReturn:
        raise AuthorError("a device loop cannot be reversed; give w.range a negative step")


class Mapped(Generic[_T]):
    """Like `map` over a Range, but it too can be looped over again."""

    def __init__(self, function: Callable[[Tile], _T], counters: Range) -> None:
        self._function, self._counters = function, counters

    def __iter__(self) -> Iterator[_T]:
        return self._counters.steps(self._function)


def jump(rec: Recorder, kind: Literal["break", "continue", "return"]) -> None:
    if kind != "return" and not any(scope.is_loop for scope in rec.scope.chain()):
        raise AuthorError(f"w.{kind}_() must be inside a w.range or w.loop; to stop the work-item, use w.return_()")
    for scope in rec.scope.chain():
        scope.left_at = author_location()
        scope.returns |= kind == "return"
        if scope.is_loop and kind != "return":
            scope.breaks |= kind == "break"
            break
    rec.emit(Jump(kind))


class Branch:
    """The `with` block of when (a condition), elsewhen (one that `follows`) or otherwise (none)."""

    def __init__(self, rec: Recorder, condition: Expr | None, follows: bool) -> None:
        self._rec, self._condition, self._follows = rec, condition, follows
        self._made_in = rec.scope
        # Calling w.when with no `with` would leave the next lines unguarded.
        self._unentered = AuthorError("this branch is never entered; write `with w.when(...):`")
        rec.unfinished.append(self._unentered)

    def __enter__(self) -> None:
        rec = self._rec
        if self._unentered not in rec.unfinished:
            raise AuthorError("a branch can be entered only once; call w.when again")
        rec.unfinished.remove(self._unentered)
        _check_still_open(self._made_in, "branch")
        frames, chains = list(_with_frames()), rec.scope.chains
        if not self._follows:
            chains.append(Chain(frames[-1], build.FALSE))
        running = {frame for frame, _ in traceback.walk_stack(frames[-1])}
        chain = next((each for each in reversed(chains) if each.frame in running), None)
        if chain is None or chain.taken is None:
            raise AuthorError(
                "w.elsewhen and w.otherwise must follow a w.when or w.elsewhen in the same block, "
                "begun by this function or by one that called it"
            )
        self._chain, self._earlier = chain, chain.taken
        self._watch, self._entered_at = Watch(rec, _frames_around_block()), {frame: frame.f_lasti for frame in frames}
        self._scope = rec.open()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        rec, scope = self._rec, self._scope
        rec.close(scope)
        if error is not None or any(
            bytecode.listing(frame.f_code).leaves_with_early(self._entered_at[frame], frame.f_lasti)
            for frame in _with_frames()
            if frame in self._entered_at
        ):
            rec.failure = rec.failure or AuthorError(_LEFT_EARLY, scope.location)
            if error is not None:
                return
        rec.check_usable()
        self._watch.check(scope)
        body, siblings = tuple(scope.statements), rec.scope.statements
        last = siblings[-1] if siblings else None
        if self._condition is None and type(last) is If and last.condition is self._earlier and not last.otherwise:
            siblings[-1] = replace(last, otherwise=body)
        else:
            untaken = build.apply("logical_not", self._earlier)
            rec.emit(If(build.all_of([untaken, self._condition or build.TRUE]), body), scope.location)
        taken = None if self._condition is None else build.any_of([self._earlier, self._condition])
        self._chain.taken = rec.bind(taken) if taken and self._follows else taken


def _frames_around_block() -> list[FrameType]:
    """The author's frame and, where that only wraps the block, the frames that use it."""
    frames: list[FrameType] = []
    frame: FrameType | None = author_frame()
    while frame is not None:
        if frame.f_code.co_filename != contextlib.__file__:
            frames.append(frame)
            if not frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_code.co_name not in _WRAPPERS:
                break
        frame = frame.f_back
    return frames


def _with_frames() -> Iterator[FrameType]:
    """The author's frame and, where that is a context manager's, the frame whose `with` uses it."""
    frame: FrameType | None = author_frame()
    is_user = True
    while frame is not None:
        in_contextlib = frame.f_code.co_filename == contextlib.__file__
        if not in_contextlib:
            if not is_user:
                return
            yield frame
        is_user, frame = in_contextlib or frame.f_code.co_name in _WRAPPERS, frame.f_back


def _check_still_open(scope: Scope, what: str) -> None:
    if not scope.is_open and scope.parent is not None:
        raise AuthorError(
            f"this {what} was made in the block at {scope.location}, which has ended; use it where it is made"
        )
