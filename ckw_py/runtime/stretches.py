"""Consecutive launches as one command, which makes one event."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import pyopencl as cl
import pyopencl.tools

from ckw_py.dtypes import DType
from ckw_py.launching.scalars import pack
from ckw_py.runtime.backlog import is_finished
from ckw_py.runtime.commands import Call, Command
from ckw_py.runtime.driver import eventless
from ckw_py.runtime.driver.command_buffers import CommandBuffer, Refused
from ckw_py.runtime.loading import OpenCall, Sizes
from ckw_py.runtime.session import Session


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


class Slots(NamedTuple):
    """The kinds of a network's slots. Any other changes with each run."""

    fixed: Mapping[int, Any]
    scratch: Container[int]
    caches: Container[int]
    # This one holds the same object, unless None, for as long as the caches stay the same.
    streak: int


class Stretch:
    """Of a network, for its whole size class. Each launch has its own kernel object, which keeps its arguments."""

    def __init__(self, session: Session, calls: list[OpenCall], slots: Slots) -> None:
        self.session, self.calls, self.length, self._streak_slot = session, calls, len(calls), slots.streak
        self.kernels = [each.call.function.new_kernel() for each in calls]
        # Each has the method that sets an argument, its position, and the slot that has its value.
        self._ports, self._caches, self._scratch = (list[tuple[Any, int, int]]() for _ in range(3))
        self._numbers = defaultdict[tuple[int, DType], list[tuple[Any, int]]](list)
        self._numbers_now: list[Any] | None = None
        self._streak_now: object = None
        for kernel, (call, numbers, _) in zip(self.kernels, calls, strict=True):
            for position, number in call.numbers:
                kernel._set_arg_buf(position, number)
            for position, dtype, place in numbers:
                self._numbers[place, dtype].append((kernel._set_arg_buf, position))
            for position, slot in call.memory_slots:
                if slot in slots.fixed:
                    kernel.set_arg(position, slots.fixed[slot])
                else:
                    kind = self._caches if slot in slots.caches else self._ports
                    (self._scratch if slot in slots.scratch else kind).append((kernel.set_arg, position, slot))
        self._scratch_slots = sorted({slot for _, _, slot in self._scratch})
        self.may_record = session.target.command_buffers and len(calls) > 1 and not (self._ports or self._caches)
        # Whole groups seldom change from one token to the next.
        self._latest: tuple[object, list[eventless.Launch]] = None, []

    def launches(self, items: list[tuple[int, ...]]) -> list[eventless.Launch]:
        """All but the last, for a run with these `items`."""
        before, launches = self._latest
        if items != before:
            launches = [
                launches[n]
                if isinstance(before, list) and before[place] == items[place]
                else eventless.launch_of(self.session.queue, self.kernels[n], items[place], call.group)
                for n, (call, _, place) in enumerate(self.calls[:-1])
            ]
            self._latest = items, launches
        return launches

    def set_arguments(self, slots: list[Any], numbers: list[Any]) -> _Scratch | None:
        """Those that have changed. Gives the scratch memory, if that is the pool's."""
        if numbers is not (before := self._numbers_now):
            self._numbers_now = None
            for (place, dtype), setters in self._numbers.items():
                if before is None or before[place] != numbers[place]:
                    packed = pack(dtype, numbers[place])
                    for set_number, position in setters:
                        set_number(position, packed)
            self._numbers_now = numbers
        for set_memory, position, slot in self._ports:
            set_memory(position, slots[slot])
        if (streak := slots[self._streak_slot]) is None or streak is not self._streak_now:
            self._streak_now = None
            for set_memory, position, slot in self._caches:
                set_memory(position, slots[slot])
            self._streak_now = streak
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


def stretches(session: Session, commands: list[Any], slots: Slots) -> Iterator[Stretch | Command]:
    """A command buffer fixes its arguments, so it holds only launches that touch nothing but weights and scratch."""

    def kind(command: Any) -> tuple[bool, bool]:
        if not isinstance(command, OpenCall):
            return False, False
        is_fixed = all(slot in slots.fixed or slot in slots.scratch for _, slot in command.call.memory_slots)
        return True, is_fixed and session.target.command_buffers

    for (are_calls, _), group in groupby(commands, kind):
        run = list(group)
        yield from [Stretch(session, run, slots)] if are_calls else run


def sized(commands: list[Any], sizes: Sizes) -> list[Command]:
    return [
        SizedStretch(x, sizes) if type(x) is Stretch else x.closed(sizes) if type(x) is OpenCall else x
        for x in commands
    ]


class SizedStretch(Chain):
    """A stretch at one run's sizes."""

    def __init__(self, stretch: Stretch, sizes: Sizes) -> None:
        self._queue, self._stretch, self._sizes = stretch.session.ordered_queue, stretch, sizes
        self._launches, last, self.length = stretch.launches(sizes.items), stretch.calls[-1], stretch.length
        self._last = stretch.kernels[-1], sizes.items[last.items_place], last.call.group

    @cached_property
    def calls(self) -> list[Call]:  # type: ignore[override]
        return [each.closed(self._sizes) for each in self._stretch.calls]

    def _in_order(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        scratch = self._stretch.set_arguments(slots, self._sizes.numbers)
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
