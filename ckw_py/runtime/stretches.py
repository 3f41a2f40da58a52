"""Consecutive launches as one command, which makes one event."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import pyopencl as cl
import pyopencl.tools

from ckw_py.runtime.backlog import is_finished
from ckw_py.runtime.commands import Call, Command
from ckw_py.runtime.driver import eventless
from ckw_py.runtime.driver.command_buffers import CommandBuffer, Refused
from ckw_py.runtime.loading import Numbers, OpenCall
from ckw_py.runtime.session import Session
from ckw_py.sizes import any_free


class Chain:
    """Calls that take turns with other users of their kernels, and so set all their arguments."""

    def __init__(self, session: Session, calls: list[Call]) -> None:
        self._queue, self.calls, self.length = session.ordered_queue, calls, len(calls)
        self._ends_in_barrier = session.ends_in_barrier

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        if queue is self._queue:
            return self._in_order(queue, slots, after)
        for call in self.calls:
            event = call.enqueue(queue, slots, after)
            after = [event]
        return event

    def _in_order(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        for call, launch in self._eventless:
            call.with_arguments(slots)
            eventless.enqueue(launch, after)
            after = None
        return cl.enqueue_barrier(queue) if self._ends_in_barrier else self.calls[-1].enqueue(queue, slots, None)

    @cached_property
    def _eventless(self) -> list[tuple[Call, list[eventless.Launch]]]:
        assert self._queue
        calls = self.calls if self._ends_in_barrier else self.calls[:-1]
        return [(x, [eventless.launch_of(self._queue, x.function.kernel, x.items, x.group)]) for x in calls]


def chained(session: Session, commands: list[Command]) -> Iterator[Command]:
    for are_calls, group in groupby(commands, lambda each: type(each) is Call):
        run: list[Any] = list(group)
        yield from [Chain(session, run)] if are_calls and (len(run) > 1 or session.ends_in_barrier) else run


@dataclass
class _Recording:
    buffer: CommandBuffer | None = None
    event: cl.Event | None = None


@dataclass
class _Scratch:
    """That which a stretch's kernels have as their arguments. The pool gives a run the same as the one before."""

    handles: list[int]
    # While these are held, no other memory can get their handles.
    held: Sequence[object]
    recordings: WeakKeyDictionary[object, _Recording] = field(default_factory=WeakKeyDictionary)


class Stretch:
    """Of a network, for its whole size class. Each launch has its own kernel object, which keeps its arguments."""

    def __init__(
        self, session: Session, calls: list[OpenCall], weights: Mapping[int, Any], scratch: Container[int]
    ) -> None:
        self.session, self.calls = session, calls
        self.kernels = [call.function.new_kernel() for call, _ in calls]
        # Each has the method that sets an argument, and where to find its value.
        self._ports, self._scratch = list[tuple[Any, int, int]](), list[tuple[Any, int, int]]()
        self._numbers = defaultdict[int, list[Any]](list)
        self._numbers_now: Numbers | None = None
        for kernel, (call, places) in zip(self.kernels, calls, strict=True):
            for position, number in call.numbers:
                kernel._set_arg_buf(position, number)
            for place in places:
                self._numbers[place].append(kernel._set_arg_buf)
            for position, slot in call.memory_slots:
                if slot in weights:
                    kernel.set_arg(position, weights[slot])
                else:
                    (self._scratch if slot in scratch else self._ports).append((kernel.set_arg, position, slot))
        self._scratch_slots = sorted({slot for _, _, slot in self._scratch})
        self.may_record = session.target.command_buffers and len(calls) > 1 and not self._ports
        self._open = [n for n, (call, _) in enumerate(calls[:-1]) if any_free(*call.items)]
        # Whole groups seldom change from one token to the next.
        self._latest: dict[int, tuple[tuple[int, ...], eventless.Launch]] = {}
        self._launches = [() if n in self._open else self._launch(n, x.call.items) for n, x in enumerate(calls[:-1])]

    def launches(self, value: Callable[[Any], int]) -> list[eventless.Launch]:
        """All but the last."""
        launches = self._launches.copy()
        for n in self._open:
            launches[n] = self._launch(n, tuple(map(value, self.calls[n].call.items)))
        return launches

    def _launch(self, n: int, items: tuple[int, ...]) -> eventless.Launch:
        if (latest := self._latest.get(n)) is None or latest[0] != items:
            launch = eventless.launch_of(self.session.queue, self.kernels[n], items, self.calls[n].call.group)
            latest = self._latest[n] = items, launch
        return latest[1]

    def set_arguments(self, slots: list[Any], numbers: Numbers) -> _Scratch | None:
        """Those that have changed. Gives the scratch memory, if that is the pool's."""
        if numbers is not (before := self._numbers_now):
            self._numbers_now = None
            for place, setters in self._numbers.items():
                if before is None or before[place] != numbers[place]:
                    for set_number in setters:
                        set_number(*numbers[place])
            self._numbers_now = numbers
        for set_memory, position, slot in self._ports:
            set_memory(position, slots[slot])
        buffers, known = [slots[slot] for slot in self._scratch_slots], self.session.held_scratch
        handles = [each.int_ptr for each in buffers if type(each) is pyopencl.tools.PooledBuffer]
        if (scratch := known.get(self)) and scratch.handles == handles and len(handles) == len(buffers):
            return scratch  # type: ignore[no-any-return]
        known.pop(self, None)
        for set_memory, position, slot in self._scratch:
            set_memory(position, slots[slot])
        if len(handles) < len(buffers):
            return None
        known[self] = scratch = _Scratch(handles, [*map(cl.Buffer.from_int_ptr, handles)])
        return scratch


def stretches(
    session: Session, commands: list[Any], weights: Mapping[int, Any], scratch: Container[int]
) -> Iterator[Stretch | Command]:
    """A command buffer fixes its arguments, so it holds only launches that touch nothing but weights and scratch."""

    def kind(command: Any) -> tuple[bool, bool]:
        if not isinstance(command, OpenCall):
            return False, False
        is_fixed = all(slot in weights or slot in scratch for _, slot in command.call.memory_slots)
        return True, is_fixed and session.target.command_buffers

    for (are_calls, _), group in groupby(commands, kind):
        run = list(group)
        yield from [Stretch(session, run, weights, scratch)] if are_calls else run


class SizedStretch(Chain):
    """A stretch at one run's sizes."""

    def __init__(self, stretch: Stretch, numbers: Numbers, value: Callable[[Any], int]) -> None:
        self._queue, self._stretch, self._numbers, self._value = stretch.session.ordered_queue, stretch, numbers, value
        self._launches, last = stretch.launches(value), stretch.calls[-1].call
        self._last = stretch.kernels[-1], tuple(map(value, last.items)), last.group
        self.length = len(stretch.calls)

    @cached_property
    def calls(self) -> list[Call]:  # type: ignore[override]
        return [each.closed(self._numbers, self._value) for each in self._stretch.calls]

    def _in_order(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        scratch = self._stretch.set_arguments(slots, self._numbers)
        if self._stretch.may_record and scratch and (event := self._replay(queue, scratch, after)):
            return event
        eventless.enqueue(self._launches, after)
        return cl.enqueue_nd_range_kernel(queue, *self._last, None, None if self._launches else after)

    def _replay(self, queue: cl.CommandQueue, scratch: _Scratch, after: list[cl.Event] | None) -> cl.Event | None:
        # Recording waits for a second run, since sizes that keep growing never have one.
        if (recording := scratch.recordings.get(self)) is None:
            scratch.recordings[self] = _Recording()
            return None
        if recording.buffer is None:
            try:
                recording.buffer = self._record(queue)
            except Refused:
                self._stretch.may_record = False
                return None
        # Not every driver takes a command buffer again while it is still running.
        if recording.event is None or is_finished(recording.event):
            with suppress(Refused):
                recording.event = event = recording.buffer.enqueue(after)
                return event
        return None

    def _record(self, queue: cl.CommandQueue) -> CommandBuffer:
        buffer = CommandBuffer(queue)
        for kernel, call in zip(self._stretch.kernels, self.calls, strict=True):
            buffer.add(kernel, call.items, call.group)
        buffer.finalize()
        return buffer
