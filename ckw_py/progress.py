"""Makes waiting visible: a line on the terminal while a wait is long, and a log of what was built."""

import logging
import os
import sys
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

_PATIENCE_SECONDS, _TICK_SECONDS = 2.0, 0.1
_NOT_SHOWN = nullcontext()
_logger = logging.getLogger("ckw_py")


def bar(total: int | None = None, **options: Any) -> Any:
    """A tqdm bar on stderr, which is erased when it closes. With no `total` it has only a clock and a description."""
    from tqdm import tqdm  # It takes 30 ms to import.

    with suppress(AttributeError, OSError, ValueError):
        # Some terminals, as in containers, report no size. tqdm would draw nothing there.
        if not all(os.get_terminal_size(sys.stderr.fileno())):
            options |= {"ncols": 79, "nrows": 24}
    share = "{percentage:3.0f}%|{bar:20}| " if total else ""
    return tqdm(total=total, bar_format=share + "{elapsed} {desc}", leave=False, **options)


def waiting(verb: str, what: str, *, is_routine: bool = False) -> AbstractContextManager[None]:
    """Shown on a terminal once it has lasted two seconds. Waits in quick succession add up, unless they are routine."""
    if sys.stderr is not _display.stream:  # Asking costs a system call, which a short launch would notice.
        _display.stream, _display.is_terminal = sys.stderr, _is_terminal(sys.stderr)
    return _Wait(verb, what, is_routine) if _display.is_terminal and not _display.is_hidden else _NOT_SHOWN


def hide() -> None:
    """For a command that was told to be quiet, or a process whose parent shows its progress."""
    _display.is_hidden = True


def say(line: str) -> None:
    with _display.lock:
        _display.erase()
        print(line, file=sys.stderr, flush=True)


def log_time(verb: str, what: str, start: float) -> None:
    """Of something that began at `start` on `time.perf_counter`, and has just ended."""
    if _logger.isEnabledFor(logging.INFO):
        with _display.lock:
            _display.erase()
            _logger.info("%s %s in %.3f s", verb, what, time.perf_counter() - start)


def _is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):  # It may be None, a stand-in, or closed.
        return False


class _Wait:
    def __init__(self, verb: str, what: str, is_routine: bool) -> None:
        self.verb, self.what, self._is_routine = verb, what, is_routine

    def __enter__(self) -> None:
        now, (start, end) = time.monotonic(), _display.latest
        self.start = start if now - end < _TICK_SECONDS and not self._is_routine else now
        with _display.lock:
            if _display.watcher is None:
                _display.watcher = threading.Thread(target=_display.watch, name="ckw_py progress", daemon=True)
                _display.watcher.start()
            _display.waits.append(self)

    def __exit__(self, *error: object) -> None:
        with _display.lock:
            is_outermost = _display.waits[0] is self
            _display.waits.remove(self)
            if not self._is_routine:
                _display.latest = self.start, time.monotonic()
            if is_outermost:
                _display.erase()


class _Display:
    """A thread draws the line, since the one that waits is inside a driver."""

    def __init__(self) -> None:
        self.stream: object = None
        self.is_terminal = self.is_hidden = False
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        # Those that are open, oldest first; and the start and end of the last one that was not routine.
        self.waits: list[_Wait] = []
        self.latest = 0.0, 0.0
        self.watcher: threading.Thread | None = None
        self._bar: Any = None

    def watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self.lock:
                if not self.waits:
                    self.watcher = None
                    return
                if (waited := time.monotonic() - self.waits[0].start) > _PATIENCE_SECONDS:
                    self._draw(waited)

    def erase(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _draw(self, waited: float) -> None:
        if self._bar is None:
            self._bar = bar()
            self._bar.start_t = time.time() - waited
        ends = dict.fromkeys(f"{wait.verb} {wait.what}" for wait in (self.waits[0], self.waits[-1]))
        self._bar.set_description_str(": ".join(ends))


_display = _Display()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_display.reset)
