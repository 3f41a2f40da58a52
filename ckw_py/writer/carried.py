"""Catches Python state that changes inside a device block. The block's body runs once, so that change is a lie."""

import contextlib
import inspect
from collections.abc import Iterator
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np

from ckw_py.errors import AuthorError, Location, author_frame
from ckw_py.static.array import StaticallyIndexedArray
from ckw_py.writer import bytecode
from ckw_py.writer.operand import DeviceValue

_DEPTH = 3
_LONGEST = 256  # Longer containers are passed over, to keep recording linear.
_NUMBERS = (int, float, np.number, np.bool_)
_WATCHED = (DeviceValue, *_NUMBERS)


class Watch:
    """Remembers the tiles and numbers that the author's code can see where a block opens."""

    def __init__(self) -> None:
        self._frames = [(frame, _snapshot(frame)) for frame in _frames_around_block()]

    def check(self, block: Location | None) -> None:
        for frame, before in self._frames:
            for (name, path), new in _snapshot(frame).items():
                old = before.get((name, path), new)
                if old is new or not _differs(old, new):
                    continue
                # A container that was changed in place may be read under any other name.
                in_place = bool(path) and before.get((name, "")) is frame.f_locals[name]
                if in_place or _matters(frame, name):
                    raise AuthorError(
                        f"Python's `{name}{path}` changes inside this device block, whose body is recorded only once; "
                        f"make it a variable before the block (`v = w.var(...)`) and update that with `v[...] = ...` "
                        "or `v += ...`, or use a new name if the two values are unrelated",
                        block,
                    )


def _frames_around_block() -> Iterator[FrameType]:
    """The author's frame and, where that only wraps the block in a generator, the frame that uses it."""
    frame: FrameType | None = author_frame()
    while frame is not None:
        if frame.f_code.co_filename != contextlib.__file__:
            yield frame
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:
                return
        frame = frame.f_back


def _snapshot(frame: FrameType) -> dict[tuple[str, str], Any]:
    found = {}
    module = frame.f_globals.get("__name__")
    pending = [(name, "", held, 0) for name, held in frame.f_locals.items() if not str(name).startswith("__")]
    for name, path, held, depth in pending:
        found[name, path] = held
        if depth == _DEPTH or isinstance(held, _WATCHED):
            continue
        if isinstance(held, list | tuple | dict | StaticallyIndexedArray) and len(held) <= _LONGEST:
            items = held.items() if isinstance(held, dict) else enumerate(held)
            pending += [(name, f"{path}[{key!r}]", item, depth + 1) for key, item in items]
        elif type(held) is SimpleNamespace or type(held).__module__ == module:
            pending += [(name, f"{path}.{key}", item, depth + 1) for key, item in getattr(held, "__dict__", {}).items()]
    return found


def _differs(old: Any, new: Any) -> bool:
    if not isinstance(new, _WATCHED):
        return False
    if isinstance(old, DeviceValue):
        return old._scope.is_open  # A dead tile's name is free for reuse.
    if isinstance(old, _NUMBERS):
        return isinstance(new, DeviceValue) or bool(old != new)
    return old is None and isinstance(new, DeviceValue)


def _matters(frame: FrameType, name: str) -> bool:
    code = frame.f_code
    return (
        name in code.co_freevars
        or bytecode.listing(code).is_live(name, frame.f_lasti)
        or bytecode.is_assigned_by_closure(code, name)
    )
