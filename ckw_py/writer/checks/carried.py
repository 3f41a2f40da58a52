"""Catches Python state that changes inside a device block. The block's body runs once, so that change is a lie.

One rule covers every type: what a name, an item or an attribute held where the block began, it must hold where the
block ends. A name is exempt if nothing reads its new value outside the step that assigned it.
"""

import contextlib
import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial
from types import FrameType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ckw_py.errors import AuthorError, Location, is_internal
from ckw_py.static.array import StaticallyIndexedArray
from ckw_py.static.buffer import StaticBuffer
from ckw_py.tiles import bytecode
from ckw_py.tiles.device_value import DeviceValue
from ckw_py.tiles.writer import Scope
from ckw_py.writer.checks.spoilt import spoil
from ckw_py.writer.recorder import Recorder

# What is watched around one block, nearest first. The bounds keep recording linear.
_LONGEST = 4096
_WATCHED = 4 * _LONGEST
_PLAIN = (int, float, complex, np.generic, str, bytes, NoneType)
_SEQUENCES = (list, tuple, deque, StaticallyIndexedArray, StaticBuffer)
_ITEMS = (*_SEQUENCES, dict, np.ndarray, bytearray)


class _Holder(NamedTuple):
    """An object that one of a frame's names leads to, and the parts that it had."""

    held: Any
    parts: dict[Any, Any]
    # Its name, or else its key in `parent`.
    key: Any
    parent: "_Holder | None"


class Watch:
    """Remembers all that the author's code can reach where a block opens."""

    def __init__(self, rec: Recorder, frames: list[FrameType]) -> None:
        self._rec = rec
        # These frames' own variables are judged by how the code goes on to use them, and not as parts of a function.
        own = {name for frame in frames for name in _shared_names(frame)}
        self._reader = _Reader(frames[-1].f_globals.get("__name__"), own)
        self._names = [(frame, _variables(frame)) for frame in frames]
        self._holders = list(self._reader.reach([pair for _, names in self._names for pair in names.items()]))

    def check(self, block: Scope) -> None:
        for holder in self._holders:
            parts = self._reader.parts(holder.held) or {}
            for key, old in holder.parts.items():
                new = parts.get(key, old)
                if new is not old and self._differs(old, new) and not self._fills_room(holder, old, new, block):
                    raise _error(_path(holder, key), block.location)
        for frame, before in self._names:
            after = _variables(frame)
            for name, old in before.items():
                new = after.get(name, old)
                if new is not old and self._differs(old, new):
                    if self._is_read(frame, name, after):
                        raise _error(name, block.location)
                    if frame.f_locals is frame.f_globals:
                        spoil(self._rec, frame, name, _error(name, block.location))

    def _differs(self, old: Any, new: Any) -> bool:
        pairs, seen = [(old, new)], set()
        for old, new in pairs:
            if old is new or (id(old), id(new)) in seen or _has_ended(old):
                continue
            seen.add((id(old), id(new)))
            if isinstance(old, DeviceValue) or isinstance(new, DeviceValue) or type(old) is not type(new):
                return True
            if isinstance(old, FunctionType) and old.__code__ is not new.__code__:
                return True
            before, after = self._reader.parts(old), self._reader.parts(new)
            if before is None or after is None or isinstance(old, type | ModuleType):
                if not _are_equal(old, new):
                    return True
            elif before.keys() == after.keys() and not (isinstance(old, np.ndarray) and old.shape != new.shape):
                pairs += [(part, after[key]) for key, part in before.items()]
            elif not before or not all(map(_has_ended, before.values())):
                return True
        return False

    def _fills_room(self, holder: _Holder, old: Any, new: Any, block: Scope) -> bool:
        """Whether a None only kept a place: for an object that is made on first use, or in a list of scratch values."""
        if old is not None or isinstance(new, bool | np.bool_):
            return False
        if not isinstance(holder.held, _ITEMS):
            return not isinstance(new, (DeviceValue, *_PLAIN))
        if block.is_loop or not isinstance(new, _PLAIN):
            return True
        while holder.parent:
            holder = holder.parent
        return not any(self._is_read(frame, holder.key, names) for frame, names in self._names if holder.key in names)

    def _is_read(self, frame: FrameType, name: str, variables: Mapping[str, Any]) -> bool:
        code, listing = frame.f_code, bytecode.listing(frame.f_code)
        if name in code.co_freevars or name not in frame.f_locals or bytecode.is_assigned_by_closure(code, name):
            return True
        readers = []
        if name in _shared_names(frame):
            everything = _Reader(self._reader.module, ())
            readers = [
                each
                for each, held in variables.items()
                if any(_reads(holder.held, name, frame) for holder in everything.reach([(each, held)]))
            ]
        return listing.is_live(name, frame.f_lasti, readers)


class _Reader(NamedTuple):
    """Looks into containers and the author's own objects. A library's, such as a logger, may change as they like."""

    module: str | None
    skipped_names: Collection[str]

    def reach(self, names: list[tuple[str, Any]]) -> Iterator[_Holder]:
        pending: list[tuple[Any, Any, _Holder | None]] = [(name, held, None) for name, held in names]
        seen, count = set(), 0
        for key, held, parent in pending:
            if id(held) not in seen and (parts := self.parts(held)) is not None and count + len(parts) <= _WATCHED:
                seen.add(id(held))
                count += len(parts)
                yield (holder := _Holder(held, parts, key, parent))
                pending += [(key, part, holder) for key, part in parts.items() if not _is_leaf(part)]

    def parts(self, held: Any) -> dict[Any, Any] | None:
        if _is_leaf(held):
            return None
        kind = type(held)
        if issubclass(kind, np.ndarray | bytearray):
            return {...: bytes(np.asarray(held).tobytes())} if np.size(held) <= _LONGEST else None
        if issubclass(kind, _ITEMS):
            return None if len(held) > _LONGEST else dict(held if isinstance(held, dict) else enumerate(held))
        if kind is MethodType:
            return {"__self__": held.__self__, "__func__": held.__func__}
        if kind is partial:
            return {"func": held.func, "args": held.args, "keywords": held.keywords}
        if kind is FunctionType:
            return self._parts_of_function(held) if self._is_authors(held.__module__) else None
        if kind is ModuleType or issubclass(kind, type):
            is_authors = self._is_authors(held.__name__ if kind is ModuleType else held.__module__)
            return {name: part for name, part in dict(vars(held)).items() if name[:2] != "__"} if is_authors else None
        if kind is SimpleNamespace or self._is_authors(kind.__module__):
            slots = {name: getattr(held, name, None) for name in getattr(kind, "__slots__", ())}
            # An attribute that the class gives may come to be hidden by one of the object's own.
            defaults = {name: part for name, part in vars(kind).items() if name[:2] != "__" and type(part) in _FLAGS}
            return {**defaults, **slots, **getattr(held, "__dict__", {}), "__class__": kind}
        return None

    def _parts_of_function(self, function: FunctionType) -> dict[str, Any]:
        names = function.__globals__
        found = {name: names[name] for name in bytecode.names_in(function.__code__) if name in names}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is still empty.
                found[name] = cell.cell_contents
        found = {name: part for name, part in found.items() if name not in self.skipped_names}
        return {**found, **vars(function), "__defaults__": function.__defaults__}

    def _is_authors(self, module: str | None) -> bool:
        return module == self.module or _is_outside_libraries(module)


_FLAGS = (bool, int, float, str, NoneType)


def _is_leaf(held: object) -> bool:
    kind: type = type(held)
    return _has_no_parts(kind)


@cache
def _has_no_parts(kind: type) -> bool:
    ours = str(kind.__module__).startswith("ckw_py.") and not _is_outside_libraries(kind.__module__)
    return issubclass(kind, _PLAIN) or (ours and not issubclass(kind, _ITEMS))


@cache
def _is_outside_libraries(module: str | None) -> bool:
    package, file = str(module).partition(".")[0], getattr(sys.modules.get(str(module)), "__file__", None) or ""
    if package == "ckw_py":
        return not is_internal(str(module))
    return package not in sys.stdlib_module_names and "-packages" not in file


def _variables(frame: FrameType) -> dict[str, Any]:
    """The frame's own, and the globals that its code mentions."""
    names, own = frame.f_globals, frame.f_locals
    mentioned = {name: names[name] for name in bytecode.names_in(frame.f_code) if name in names}
    return mentioned if own is names else {**mentioned, **own}


def _shared_names(frame: FrameType) -> Collection[str]:
    """The frame's variables that functions can see too."""
    code = frame.f_code
    return bytecode.names_in(code) if frame.f_locals is frame.f_globals else code.co_cellvars + code.co_freevars


def _reads(function: Any, name: str, frame: FrameType) -> bool:
    if not isinstance(function, FunctionType):
        return False
    if frame.f_locals is frame.f_globals:
        return function.__globals__ is frame.f_globals and name in bytecode.globals_read(function.__code__)
    return name in function.__code__.co_freevars


def _has_ended(held: Any) -> bool:
    """A tile or a helper whose block has ended cannot be used, so its name is free."""
    scope = getattr(held, "_scope", None) if _is_leaf(held) else None
    return isinstance(scope, Scope) and not scope.is_open


def _are_equal(old: Any, new: Any) -> bool:
    if isinstance(old, _PLAIN):
        return repr(old) == repr(new)  # Unlike ==, this tells the zeros apart, and matches NaN.
    try:
        return (old == new) is True
    except Exception:  # It is some library's, and may hold tiles.
        return False


def _path(holder: _Holder, key: Any) -> str:
    step = f"[{'...' if key is ... else repr(key)}]" if isinstance(holder.held, _ITEMS) else f".{key}"
    return (_path(holder.parent, holder.key) if holder.parent else str(holder.key)) + step


def _error(path: str, block: Location | None) -> AuthorError:
    return AuthorError(
        f"Python's `{path}` changes inside this device block, whose body is recorded only once; make it a variable "
        "before the block (`v = w.var(...)`) and update that with `v[...] = ...` or `v += ...` (to swap two, "
        "`a[...], b[...] = b[...], a[...]`), or use a new name if the two values are unrelated",
        block,
    )
