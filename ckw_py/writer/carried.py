"""Catches Python state that changes inside a device block. The block's body runs once, so that change is a lie."""

import contextlib
import inspect
import sys
from collections import deque
from collections.abc import Collection, Iterator
from functools import cache
from types import FrameType, FunctionType, MethodType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from ckw_py.errors import AuthorError, Location, author_frame
from ckw_py.static.array import StaticallyIndexedArray
from ckw_py.static.buffer import StaticBuffer
from ckw_py.writer import bytecode
from ckw_py.writer.operand import DeviceValue
from ckw_py.writer.sampler import TensorSampler
from ckw_py.writer.tensor import Tensor

_DEPTH = 3
_LONGEST = 256  # Longer containers are passed over, to keep recording linear.
_PLAIN = (int, float, np.number, np.bool_, str, bytes, NoneType)
_WATCHED = (DeviceValue, Tensor, TensorSampler, *_PLAIN)
_CONTAINERS = (list, tuple, dict, deque, StaticallyIndexedArray, StaticBuffer)


class Watch:
    """Remembers the tiles, samplers and plain values that the author's code can see where a block opens."""

    def __init__(self) -> None:
        frames = list(_frames_around_block())
        # These frames' own variables are judged by how the code goes on to use them, and not as a closure's cells.
        self._own = {name for frame in frames for name in frame.f_code.co_cellvars + frame.f_code.co_freevars}
        self._frames = [(frame, _snapshot(frame, self._own)) for frame in frames]

    def check(self, block: Location | None) -> None:
        for frame, before in self._frames:
            after = _snapshot(frame, self._own)
            for (name, path), new in after.items():
                old = before.get((name, path), new)
                if old is new or not _differs(old, new, is_item=path.endswith("]")):
                    continue
                # A container that was changed in place may be read under any other name.
                in_place = bool(path) and before.get((name, "")) is after[name, ""]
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


def _snapshot(frame: FrameType, own: Collection[str]) -> dict[tuple[str, str], Any]:
    assigned = bytecode.listing(frame.f_code).globals_assigned
    variables = {name: frame.f_globals.get(name) for name in assigned} | dict(frame.f_locals)
    module = frame.f_globals.get("__name__")
    found = {}
    pending = [(name, "", held, 0) for name, held in variables.items() if not str(name).startswith("__")]
    for name, path, held, depth in pending:
        found[name, path] = held
        if depth < _DEPTH and not isinstance(held, _WATCHED):
            pending += [(name, path + step, part, depth + 1) for step, part in _parts(held, module, own)]
    return found


def _parts(held: Any, module: str | None, own: Collection[str]) -> Iterator[tuple[str, Any]]:
    """What an object holds, each with the way to it."""
    if isinstance(held, _CONTAINERS):
        if len(held) <= _LONGEST:
            items = held.items() if isinstance(held, dict) else enumerate(held)
            yield from ((f"[{key!r}]", item) for key, item in items)
    elif isinstance(held, np.ndarray):
        if held.size <= _LONGEST:
            yield "[...]", held.tobytes()
    elif isinstance(held, MethodType):
        yield ".__self__", held.__self__
    elif isinstance(held, FunctionType):
        if held.__module__ == module or _is_authors(held.__module__):
            for name, cell in zip(held.__code__.co_freevars, held.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # The cell is still empty.
                    yield from [] if name in own else [(f".{name}", cell.cell_contents)]
    elif type(held) is SimpleNamespace or type(held).__module__ == module or _is_authors(type(held).__module__):
        slots = {name: getattr(held, name, None) for name in getattr(type(held), "__slots__", ())}
        yield from ((f".{name}", part) for name, part in {**slots, **getattr(held, "__dict__", {})}.items())


@cache
def _is_authors(module: str | None) -> bool:
    """A library's objects, such as a logger, may change as they like."""
    package, file = str(module).partition(".")[0], getattr(sys.modules.get(str(module)), "__file__", None) or ""
    if package == "ckw_py":
        return str(module).startswith("ckw_py.kernels")
    return package not in sys.stdlib_module_names and "-packages" not in file


def _differs(old: Any, new: Any, is_item: bool) -> bool:
    if not isinstance(old, _WATCHED) or not isinstance(new, _WATCHED):
        return False
    if isinstance(old, DeviceValue):
        return old._scope.is_open  # A dead tile's name is free for reuse.
    if old is None:
        return isinstance(new, DeviceValue) and not is_item  # [None] * n is room that the block may fill.
    return not (isinstance(old, _PLAIN) and isinstance(new, _PLAIN) and repr(old) == repr(new))


def _matters(frame: FrameType, name: str) -> bool:
    code, listing = frame.f_code, bytecode.listing(frame.f_code)
    readers = [
        each for each, held in frame.f_locals.items() if isinstance(held, FunctionType) and _reads(held, name, frame)
    ]
    return (
        name in code.co_freevars
        or name in listing.globals_assigned
        or listing.is_live(name, frame.f_lasti, readers)
        or bytecode.is_assigned_by_closure(code, name)
    )


def _reads(function: FunctionType, name: str, frame: FrameType) -> bool:
    if function.__globals__ is frame.f_locals:
        return name in bytecode.listing(function.__code__).globals_read
    return name in function.__code__.co_freevars and name in frame.f_code.co_cellvars
