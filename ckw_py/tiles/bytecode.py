"""Questions about the author's own code that nothing but its bytecode can answer."""

import ast
import dis
import linecache
import sys
from bisect import bisect_right
from collections.abc import Collection
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_GOTOS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_FILLER = ("NOP", "POP_TOP", "POP_EXCEPT", "EXTENDED_ARG", "NOT_TAKEN", "END_FOR", "POP_ITER")
_VARIABLE_KINDS = ("FAST", "DEREF", "CLOSURE", "NAME", "GLOBAL")


class Loop(NamedTuple):
    # The dotted name of what it runs over, or of the function that it calls for that.
    source: tuple[str, ...]
    yields: bool
    # False if it only hands its steps on, to a generator's user or to a comprehension's result.
    has_body: bool


class Listing:
    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._steps = list(bytecode)
        self._offsets = [step.offset for step in self._steps]
        self._handlers = getattr(bytecode, "exception_entries", ())
        self._code = code
        self._loops: dict[int, Loop | None] = {}

    def is_live(self, name: str, offset: int, readers: Collection[str]) -> bool:
        """Whether the code may load `name`, or one of the functions that read it, before it next assigns it."""
        pending, seen = self._successors(self._at(offset)), set()
        while pending:
            at = pending.pop()
            if at not in seen:
                seen.add(at)
                uses = _variable_uses(self._steps[at])
                use = next((use for use, each in uses if each == name or (use == "LOAD" and each in readers)), None)
                if use == "LOAD":
                    return True
                if use is None:
                    pending += self._successors(at)
        return False

    def leaves_with_early(self, entered: int, exited: int) -> bool:
        """Whether a `with` block was left by break, continue or return. Unfamiliar bytecode gives False.

        After a normal exit the code does the same as after an exception that __exit__ swallows.
        """
        body = self._offsets[self._at(entered) + 1]
        handler = next((self._at(each.target) for each in self._handlers if each.start <= body < each.end), None)
        if handler is None or self._steps[handler + 1].opname != "WITH_EXCEPT_START":
            return False
        if self._line(handler + 1) != self._line(self._at(exited)):
            return False  # The block was entered by hand, inside some other `with`.
        swallowed = self._at(next(step.argval for step in self._steps[handler:] if step.opcode in _JUMPS))
        after_call = self._at(exited) + 1 + (self._steps[self._at(exited)].opname == "PRECALL")
        pairs, seen = [(after_call, swallowed)], set()
        for pair in pairs:  # The compiler copies code, so two places may do the same.
            actual, normal = pair = self._landing(pair[0]), self._landing(pair[1])
            if actual == normal or pair in seen or (self._returns_nothing(actual) and self._returns_nothing(normal)):
                continue
            if self._steps[actual].positions != self._steps[normal].positions:
                return True
            seen.add(pair)
            pairs += zip(self._successors(actual), self._successors(normal), strict=False)
        return False

    def operation(self, offset: int) -> str:
        at = self._at(offset)
        while self._steps[at].opname == "EXTENDED_ARG":
            at += 1
        return self._steps[at].opname

    def loop(self, offset: int) -> Loop | None:
        """The `for` whose head is at `offset`."""
        if offset not in self._loops:
            self._loops[offset] = self._read_loop(offset) if self.operation(offset) == "FOR_ITER" else None
        return self._loops[offset]

    def callee(self, offset: int) -> tuple[str, ...]:
        """The dotted name that the expression at `offset` starts with: for a call, that of its function."""
        *_, last = steps = self._steps[: self._at(offset) + 1]
        parts = [step for step in steps if _start(step) and _start(step) == _start(last)]
        return tuple(step.argval for step in parts if step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST")

    def has_else(self, offset: int) -> bool:
        """Of the `for` at `offset`: whether the code that follows its last step is a part of it."""
        head = self._loop_head(offset)
        ours = self._steps[head].positions
        following = self._steps[self._landing(self._at(self._steps[head].argval))].positions
        if ours is None or following is None or not ours.lineno or not following.lineno:
            return False
        if sys.version_info < (3, 12):  # Later versions give the head only the place of what it iterates over.
            return ours.lineno < following.lineno <= (ours.end_lineno or 0)
        return ours.lineno in _lines_of_loops_with_else("".join(linecache.getlines(self._code.co_filename)))

    def shares_values(self, earlier: int, later: int) -> bool:
        """Whether two assignments are targets of one statement, which has worked out all its values before them."""
        between = self._steps[self._at(earlier) + 1 : self._at(later) + 1]
        target = between[-1].positions if between and between[-1].opname == "STORE_SUBSCR" else None
        if target is None or target.end_lineno is None or target.end_col_offset is None:
            return False
        # A statement of its own would evaluate something to the right of its target.
        end = target.end_lineno, target.end_col_offset
        return all(
            (start := _start(step)) is not None and start < end for step in between if step.opname not in _FILLER
        )

    def _read_loop(self, offset: int) -> Loop:
        head = self._loop_head(offset)
        body = [step.opname for step in self._steps[head + 1 : self._at(self._steps[head].argval)]]
        last = next((name for name in reversed(body) if name not in _GOTOS + _FILLER), "")
        yields = "YIELD_VALUE" in body
        iterable = next(step for step in reversed(self._steps[:head]) if step.opname not in ("GET_ITER", *_FILLER))
        has_body = not yields and last not in ("LIST_APPEND", "SET_ADD", "MAP_ADD")
        return Loop(self.callee(iterable.offset), yields, has_body)

    def _loop_head(self, offset: int) -> int:
        return next(at for at in range(self._at(offset), len(self._steps)) if self._steps[at].opname == "FOR_ITER")

    def _line(self, at: int) -> int | None:
        positions = self._steps[at].positions
        return positions.lineno if positions else None

    def _at(self, offset: int) -> int:
        return bisect_right(self._offsets, offset) - 1

    def _successors(self, at: int) -> list[int]:
        step = self._steps[at]
        jump = [self._at(step.argval)] if step.opcode in _JUMPS else []
        falls = step.opname not in _GOTOS + _ENDS and at + 1 < len(self._steps)
        return jump + [at + 1] * falls

    def _landing(self, at: int) -> int:
        for _ in self._steps:
            if self._steps[at].opname not in _FILLER + _GOTOS:
                break
            (at,) = self._successors(at)
        return at

    def _returns_nothing(self, at: int) -> bool:
        step = self._steps[at]
        loads = step.opname == "LOAD_CONST" and self._steps[at + 1].opname == "RETURN_VALUE"
        return step.argval is None and (loads or step.opname == "RETURN_CONST")


def listing(code: CodeType) -> Listing:
    return _listing(code, id(code))


@lru_cache(maxsize=128)
def _listing(code: CodeType, _identity: int) -> Listing:
    return Listing(code)


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code mentions, or code that is nested in it."""
    nested = (name for each in code.co_consts if isinstance(each, CodeType) for name in names_in(each))
    return tuple(dict.fromkeys([*code.co_names, *nested]))


def globals_read(code: CodeType) -> set[str]:
    nested = (globals_read(each) for each in code.co_consts if isinstance(each, CodeType))
    return {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}.union(*nested)


def is_assigned_by_closure(code: CodeType, name: str) -> bool:
    """Whether a function nested in `code` assigns `name` as nonlocal."""
    nested = [each for each in code.co_consts if isinstance(each, CodeType) and name in each.co_freevars]
    return any(
        any(("STORE", name) in _variable_uses(step) for step in dis.get_instructions(each))
        or is_assigned_by_closure(each, name)
        for each in nested
    )


@lru_cache(maxsize=16)
def _lines_of_loops_with_else(source: str) -> set[int]:
    try:
        loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For) and node.orelse]
    except SyntaxError:  # The file has been edited since.
        return set()
    return {line for loop in loops for line in range(loop.lineno, (loop.iter.end_lineno or 0) + 1)}


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    positions = step.positions
    return (positions.lineno, positions.col_offset) if positions and positions.col_offset is not None else None


def _variable_uses(step: dis.Instruction) -> list[tuple[str, str]]:
    """(LOAD, STORE or DELETE, name), in order. Newer Pythons fuse two of them into one instruction."""
    words = step.opname.split("_")
    if len(words) < 2 or words[1] not in _VARIABLE_KINDS or "CLEAR" in words:
        return []
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return list(zip([word for word in words if word in ("LOAD", "STORE", "DELETE")], names, strict=False))
