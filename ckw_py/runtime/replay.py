"""A network's launches, recorded in a command buffer and then enqueued with one call.

A recording fixes its arguments, so it holds only launches that touch nothing but weights and scratch memory.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pyopencl as cl
import pyopencl.tools

from ckw_py.runtime.backlog import is_finished
from ckw_py.runtime.commands import Call, Command
from ckw_py.runtime.driver.command_buffers import CommandBuffer, Refused
from ckw_py.runtime.session import Session


@dataclass
class _Recording:
    # The scratch memory of the latest run. The pool gives the next run the same, unless other work has come between.
    handles: list[int]
    buffer: CommandBuffer | None = None
    # While these are held, no other memory can get their handles.
    held: Sequence[object] = ()
    event: cl.Event | None = None


class Replay:
    def __init__(self, session: Session, calls: list[Call], scratch: Container[int]) -> None:
        self._queue, self._recordings, self.calls = session.ordered_queue, session.recordings, calls
        self._scratch = sorted({slot for call in calls for _, slot in call.memory_slots if slot in scratch})
        self._is_refused = False

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        if queue is self._queue and not self._is_refused and (event := self._replay(queue, slots, after)):
            return event
        for call in self.calls:
            event = call.enqueue(queue, slots, after)
            after = None if queue is self._queue else [event]
        assert event is not None
        return event

    def _replay(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event | None:
        scratch = [slots[slot] for slot in self._scratch]
        if not all(isinstance(each, pyopencl.tools.PooledBuffer) for each in scratch):
            return None
        handles = [each.int_ptr for each in scratch]
        recording: _Recording | None = self._recordings.get(self)
        # Recording waits for a second run, since sizes that keep growing never have one.
        if recording is None or recording.handles != handles:
            self._recordings[self] = _Recording(handles)
            return None
        if recording.buffer is None:
            try:
                recording.buffer = self._record(queue, slots)
            except Refused:
                self._is_refused = True
                return None
            recording.held = [cl.Buffer.from_int_ptr(handle) for handle in handles]
        # Not every driver takes a command buffer again while it is still running.
        if recording.event is None or is_finished(recording.event):
            with suppress(Refused):
                recording.event = event = recording.buffer.enqueue(after or ())
                return event
        return None

    def _record(self, queue: cl.CommandQueue, slots: list[Any]) -> CommandBuffer:
        buffer = CommandBuffer(queue)
        for call in self.calls:
            buffer.add(call.with_arguments(slots), call.items, call.group)
        buffer.finalize()
        return buffer


def with_replays(session: Session, commands: list[Command], ports: int, scratch: Container[int]) -> Iterator[Command]:
    """The first `ports` slots hold the caller's arrays, which are new in each run."""

    def is_fixed(command: Command) -> bool:
        return type(command) is Call and all(slot >= ports for _, slot in command.memory_slots)

    for fixed, group in groupby(commands, is_fixed):
        stretch: list[Any] = list(group)
        yield from [Replay(session, stretch, scratch)] if fixed and len(stretch) > 1 else stretch
