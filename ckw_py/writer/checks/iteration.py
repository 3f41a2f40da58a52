"""Checks how the author's code steps through a device loop, which yields once and so cannot be counted or cut short."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from types import FrameType, GeneratorType, ModuleType

from ckw_py.errors import AuthorError, author_frame
from ckw_py.ir.statements import Assign, Check, For, If, Let, Line, flatten
from ckw_py.tiles import bytecode

_FOR_STATEMENT = ("GET_ITER", "GET_YIELD_FROM_ITER", "FOR_ITER")
# These pass each step on, whatever its number is.
_STATELESS = (GeneratorType, iter, map, starmap, chain)
_FIX = (
    "write `for k in w.range(...):` with the bounds that you need, work other values out from its counter, "
    "and nest loops in place of a product"
)


def check_asked_by_for() -> None:
    """Functions such as enumerate, zip, list, islice and product all ask for the iterator from inside a call."""
    frame = author_frame()
    while frame.f_code.co_name == "__iter__" and frame.f_back and _operation(frame) not in _FOR_STATEMENT:
        frame = frame.f_back
    if (
        _operation(frame) not in _FOR_STATEMENT
        and _named(frame, _listing(frame).callee(frame.f_lasti)) not in _STATELESS
    ):
        raise AuthorError(
            "a device loop's body is recorded only once, so a function such as enumerate, zip, list or "
            f"itertools.product would see only one step; {_FIX}"
        )


def check_adaptors(frames: Sequence[FrameType]) -> None:
    """The same mistake around a generator that wraps the loop. It shows only where a `for` names the function."""
    for frame, loop in _loops(frames):
        source = _named(frame, loop.source)
        kind = source if isinstance(source, type) else type(source)
        if kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__") and kind not in _STATELESS:
            raise AuthorError(f"{kind.__name__} would see only one step of this device loop; {_FIX}")


def check_ended(recorded: For, frames: Sequence[FrameType], breaks: bool) -> None:
    """`frames`, innermost first, have just asked for the step after the only one."""
    loops = [loop for _, loop in _loops(frames)]
    if not any(loop.has_body for loop in loops) and not _has_effect(recorded):
        raise AuthorError(f"this device loop is used up before any body is recorded in it; {_FIX}")
    if breaks and any(_listing(frame).has_else(frame.f_lasti) for frame, _ in _loops(frames)):
        raise AuthorError(
            "Python runs this loop's `else` whether or not w.break_() is reached on the device; "
            "set a w.var before w.break_(), and test it with w.when after the loop"
        )


def _loops(frames: Sequence[FrameType]) -> Iterator[tuple[FrameType, bytecode.Loop]]:
    """Python's loops that the device loop's step passes through."""
    for frame in frames:
        if loop := _listing(frame).loop(frame.f_lasti):
            yield frame, loop
            if not loop.yields:
                return


def _named(frame: FrameType, dotted: Sequence[str]) -> object:
    found: object = ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins).get(dotted[0]) if dotted else None
    for name in dotted[1:]:
        found = vars(found).get(name) if isinstance(found, ModuleType) else None
    return found


def _listing(frame: FrameType) -> bytecode.Listing:
    return bytecode.listing(frame.f_code)


def _operation(frame: FrameType) -> str:
    return _listing(frame).operation(frame.f_lasti)


def _has_effect(loop: For) -> bool:
    return any(
        each.symbol.id < loop.counter.id if type(each) is Assign else type(each) not in (Let, If, For, Line, Check)
        for each in flatten(loop.body)
    )
