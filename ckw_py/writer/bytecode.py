"""Questions about the author's own code that nothing but its bytecode can answer."""

import dis
from bisect import bisect_right
from collections.abc import Collection
from functools import lru_cache
from types import CodeType

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_GOTOS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_FILLER = ("NOP", "POP_TOP", "POP_EXCEPT", "EXTENDED_ARG", "NOT_TAKEN")
_VARIABLE_KINDS = ("FAST", "DEREF", "CLOSURE", "NAME", "GLOBAL")


class Listing:
    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._steps = list(bytecode)
        self._offsets = [step.offset for step in self._steps]
        self._handlers = getattr(bytecode, "exception_entries", ())
        self.globals_read = {step.argval for step in self._steps if step.opname == "LOAD_GLOBAL"}
        self.globals_assigned = sorted({step.argval for step in self._steps if step.opname == "STORE_GLOBAL"})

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

        A normal exit goes on to the same place as the path on which __exit__ swallows an exception.
        """
        body = self._offsets[self._at(entered) + 1]
        handler = next((self._at(each.target) for each in self._handlers if each.start <= body < each.end), None)
        if handler is None or self._steps[handler + 1].opname != "WITH_EXCEPT_START":
            return False
        if self._line(handler + 1) != self._line(self._at(exited)):
            return False  # The block was entered by hand, inside some other `with`.
        swallowed = self._at(next(step.argval for step in self._steps[handler:] if step.opcode in _JUMPS))
        after_call = self._at(exited) + 1 + (self._steps[self._at(exited)].opname == "PRECALL")
        actual, normal = self._landing(after_call), self._landing(swallowed)
        if actual == normal or (self._returns_nothing(actual) and self._returns_nothing(normal)):
            return False
        return self._steps[actual].positions != self._steps[normal].positions

    def iterated_call(self, offset: int) -> str | None:
        """`f`, if `offset` is the head of a loop of the form `for ... in f(...)`."""
        steps = [step for step in self._steps[: self._at(offset) + 1] if step.opname != "EXTENDED_ARG"]
        if [step.opname.removesuffix("_KW") for step in steps[-3:]] != ["CALL", "GET_ITER", "FOR_ITER"]:
            return None
        names = (step for step in reversed(steps) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        return next((step.argval for step in names if _start(step) and _start(step) == _start(steps[-3])), None)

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


def is_assigned_by_closure(code: CodeType, name: str) -> bool:
    """Whether a function nested in `code` assigns `name` as nonlocal."""
    nested = [each for each in code.co_consts if isinstance(each, CodeType) and name in each.co_freevars]
    return any(
        any(("STORE", name) in _variable_uses(step) for step in dis.get_instructions(each))
        or is_assigned_by_closure(each, name)
        for each in nested
    )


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
