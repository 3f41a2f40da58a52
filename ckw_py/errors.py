"""Every error that ckw_py raises, and the place in the author's code that it points to."""

import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple


class Location(NamedTuple):
    """A line of the Python code that records a kernel."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def is_internal(module: str) -> bool:
    """Our own kernel factories are authors like any other."""
    return module == "contextlib" or (module.startswith("ckw_py.") and ".kernels" not in module)


def author_frame() -> FrameType:
    """The innermost frame on the stack that is not part of the writer, or of contextlib."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_internal(frame.f_globals.get("__name__") or ""):
        frame = frame.f_back
    return frame


_replayed_line: ContextVar[Location | None] = ContextVar("replayed_line", default=None)


@contextmanager
def replaying(location: Location) -> Iterator[None]:
    """For a step that is lowered long after the author's line has run."""
    token = _replayed_line.set(location)
    try:
        yield
    finally:
        _replayed_line.reset(token)


def author_location() -> Location:
    if location := _replayed_line.get():
        return location
    frame = author_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


class CkwError(Exception):
    """The base of every error that ckw_py raises."""


class AuthorError(CkwError):
    """A mistake in the code that records a kernel. `location` is the author's file and line."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.location = location or author_location()

    def __str__(self) -> str:
        excerpt = linecache.getline(*self.location).strip()
        return f"{self.location}: {self.args[0]}" + (f"\n    {excerpt}" if excerpt else "")


class StaticIndexError(AuthorError, IndexError):
    """An index into registers or a static container is out of range or not a Python integer."""


class UnhashableError(AuthorError, TypeError):
    """A value that exists only on the device was used as a key."""


class ArgumentError(CkwError, ValueError):
    """An argument was refused before anything was launched or written."""


class LimitError(CkwError):
    """A kernel or an argument needs more than the target offers."""


class DeviceError(CkwError):
    """No device works, or the driver failed."""


class BuildError(DeviceError):
    """The driver could not build a kernel's source."""


class OutOfBoundsError(CkwError):
    """A checked build skipped an access outside a tensor, or an operator was given an index out of range."""


class ExportError(CkwError):
    """An export cannot be written, or a manifest cannot be loaded."""


class ModelError(CkwError):
    """A model is damaged or invalid, or its weights are missing."""


class UnsupportedError(ModelError):
    """A model needs an operator, attribute or type that is not supported."""


class TuningError(CkwError):
    """A tuning file cannot be used, or a search found no candidate that works."""
