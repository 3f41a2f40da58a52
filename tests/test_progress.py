import io
import logging
import os
import re
import select
import sys
import threading

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import progress
from ckw_py.runtime.driver import build
from tests.runtime import kernels


class Screen(io.StringIO):
    def __init__(self, is_terminal=True):
        super().__init__()
        self.isatty, self._changed = lambda: is_terminal, threading.Condition()

    def write(self, text):
        with self._changed:
            self._changed.notify_all()
            return super().write(text)

    def shows(self, pattern):
        with self._changed:
            return self._changed.wait_for(lambda: re.search(pattern, self.getvalue()), timeout=120)

    def last_line(self):
        line = ""
        for text in self.getvalue().rpartition("\n")[2].split("\r"):
            line = text + line[len(text) :]
        return line.strip()


@pytest.fixture
def fresh_run(device):
    """Its session has built nothing yet."""
    return ckw.Device(device.queue).compile(kernels.shift())


def test_builds_are_logged_once_with_their_time(fresh_run, caplog):
    with caplog.at_level(logging.INFO, "ckw_py"):
        for rows in (2, 2, 3):
            fresh_run(np.ones((rows, 4), np.float32), 1)
    built, ran = caplog.messages
    assert re.fullmatch(r"built shift for .+ in \d+\.\d+ s", built) and re.fullmatch(r"first ran shift in \S+ s", ran)


def test_a_long_build_shows_on_a_terminal_and_is_erased(fresh_run, monkeypatch):
    screen, real = Screen(), build.build_cached

    def slow_build(*arguments):
        assert screen.shows(r"\d\d:\d\d preparing shift: building shift")
        progress.say("a line of its own")
        assert screen.shows("(?s)a line of its own.*building shift")
        return real(*arguments)

    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(build, "build_cached", slow_build)
    assert (fresh_run(np.ones((2, 4), np.float32), 1) == 2).all()
    assert "\ra line of its own\n" in screen.getvalue() and screen.last_line() == ""


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_that_reports_no_size_shows_it_too(monkeypatch):
    reader, writer = os.openpty()
    with open(reader, "rb", buffering=0) as screen, open(writer, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        patch.setattr(progress, "_PATIENCE_SECONDS", 0)
        shown = b""
        with progress.waiting("doing", "something"):
            while b"doing something" not in shown:
                assert select.select([screen], [], [], 30)[0], shown
                shown += screen.read(1024)


@pytest.mark.parametrize(("is_terminal", "patience"), [(False, 0), (True, 3600)])
def test_nothing_shows_in_a_pipe_or_for_a_short_wait(is_terminal, patience, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", patience)
    with progress.waiting("doing", "something"):
        threading.Event().wait(0.25)
    assert screen.getvalue() == ""
