"""A schedule with its memory, ready to be enqueued."""

import copy
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from ckw_py import progress
from ckw_py.errors import ArgumentError, OutOfBoundsError
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.opencl.program import FAULT_RECORD_LENGTH
from ckw_py.runtime import foreign, host
from ckw_py.runtime.backlog import is_finished
from ckw_py.runtime.commands import Command
from ckw_py.runtime.driver import pinning
from ckw_py.runtime.driver.waiting import wait_awake
from ckw_py.runtime.schedule import Schedule
from ckw_py.runtime.session import ENQUEUE_LOCK, Loan, Session, in_flight, release_finished
from ckw_py.runtime.stopwatch import Detour, seconds_of, timed_events


class BoundLaunch:
    """A kernel with its arguments, as `bind` returns it. Each call runs it on what the arrays then hold."""

    # Set by `bind`. It gives a launch of the same arrays with other values for some scalars.
    _rebind: Callable[["BoundLaunch", dict[str, Any]], "BoundLaunch"]

    def __init__(
        self, session: Session, schedule: Schedule, values: list[Any], outputs: tuple[int, ...], at_once: bool
    ) -> None:
        self._session, self._schedule, self._values, self._outputs = session, schedule, values, outputs
        for slot, name, layout in schedule.omitted:
            values[slot] = (
                _device_array(session, name, layout, at_once) if schedule.on_device else host.empty(name, layout)
            )
        self._returned = foreign.as_returned(values, (x[0] for x in schedule.omitted)) if schedule.on_host else values
        # A NumPy array's slot gets a buffer later, unless the array is empty.
        slots: list[Any] = schedule.slots.copy()
        self._slots = slots
        for slot in schedule.as_passed:
            slots[slot] = values[slot]
        # Each device array's events and bytes.
        arrays: list[tuple[list[cl.Event], int]] = []
        self._arrays = arrays
        # The queue on which a launch needs no flush, since its arrays will be waited for there.
        self._home: cl.CommandQueue | None = session.queue
        for slot, size in schedule.device_arrays:
            array = values[slot]
            slots[slot] = array.base_data
            arrays.append((array.events, size))
            if array.queue is not self._home:
                self._home = None
        for slot, name, size in schedule.buffers:
            slots[slot] = session.allocate(name, size, at_once, scratch=True)
        for slot, dtype, extents in schedule.images:
            slots[slot] = session.allocate_image(schedule.name, dtype, extents)
        # The caller may change a NumPy array, or expect a fault to be raised, as soon as the call returns.
        self._waiting_lock = threading.Lock() if schedule.transfers or schedule.fault_records else None

    @property
    def outputs(self) -> Any:
        """The one output, or a tuple of them in declared order. An `inout` tensor is an output too."""
        if len(self._outputs) == 1:
            return self._returned[self._outputs[0]]
        return tuple(self._returned[slot] for slot in self._outputs)

    def __call__(
        self, /, *, queue: cl.CommandQueue | None = None, wait_for: Iterable[cl.Event] | None = None, **scalars: Any
    ) -> cl.Event:
        """Launch on `queue`, or the device's own, once `wait_for` is finished. Returns the launch's event.

        `scalars` replace the bound values, for this launch alone.
        """
        if scalars:
            return self._rebind(self, scalars)(queue=queue, wait_for=wait_for)
        session = self._session
        if queue is None:
            queue = session.queue
        elif not (isinstance(queue, cl.CommandQueue) and session.can_use(queue)):
            raise ArgumentError("queue must be a CommandQueue with the context and device of device.queue")
        try:
            after = None if wait_for is None else session.backlog.prepare_to_wait(_events(wait_for), queue)
            if self._waiting_lock is None:
                return self._enqueue(queue, after)
            if after:
                cl.wait_for_events(after)  # They may be filling the NumPy arrays.
            # NVIDIA's driver has crashed with two threads' blocking copies on one queue. In order, they would
            # wait for each other anyway.
            alone = session.transfer_lock if queue is session.ordered_queue else nullcontext()
            schedule, start = self._schedule, time.perf_counter()
            with progress.waiting("running", schedule.name, is_routine=not schedule.is_cold), self._waiting_lock, alone:
                event = self._run_and_wait(queue)
            if schedule.is_cold:
                schedule.is_cold = False
                progress.log_time("first ran", schedule.name, start)
            return event
        except cl.Error as error:
            raise session.failure(self._schedule.name, error) from error

    def _with_slots(self, contents: dict[int, bytes]) -> "BoundLaunch":
        other = copy.copy(self)
        other._slots = [contents.get(slot, each) for slot, each in enumerate(self._slots)]
        return other

    def _time_steps(self, steps: list[list[Command]]) -> list[float]:
        """Runs the steps once more after a finished launch, and gives each one's seconds on the device's own clock."""
        queue = self._session.profiling_queue
        try:
            with ENQUEUE_LOCK:
                events = [[command.enqueue(queue, self._slots, None) for command in step] for step in steps]
        finally:
            queue.finish()
        return [seconds_of(step) for step in events]

    def _enqueue(self, queue: cl.CommandQueue, after: list[cl.Event] | None) -> cl.Event:
        session, schedule = self._session, self._schedule
        in_order, backlog = queue is session.ordered_queue, session.backlog
        commands = schedule.commands
        if (timed := timed_events.get()) is not None:
            commands = [Detour(commands, session.profiling_queue, timed)]
        with ENQUEUE_LOCK:
            implied, transfers = session.last_events if in_order else None, None
            for events, size in self._arrays:
                if events != implied:
                    if not events:
                        backlog.room -= size
                        continue
                    # An array that a recent launch was the last to use has been weighed already.
                    if len(events) > 1 or events[0] not in backlog.events:
                        backlog.room -= size
                        backlog.prepare_to_wait(events, queue)
                        transfers = [*(transfers or ()), *filter(_is_open_transfer, events)]
                    after = after + events if after else events.copy()
            loan = Loan((self._values, schedule)) if schedule.borrows else None
            try:
                # The loan comes first, since Ctrl-C may come as soon as a command is enqueued.
                if loan:
                    in_flight.append(loan)
                for command in commands:
                    event = command.enqueue(queue, self._slots, after)
                    backlog.events[event] = schedule.launches_per_event
                    after = None if in_order else [event]
                if loan:
                    loan.event = event
                # The new event follows all of an array's, so it stands for them; `add_event` would wait as they
                # piled up. Inputs get it too, so that whatever overwrites them waits for this read.
                latest = [event]
                for events, _ in self._arrays:
                    events[:] = [*filter(transfers.__contains__, events), event] if transfers else latest
            except BaseException:
                # A marker follows whichever commands were enqueued.
                event = cl.enqueue_marker(queue)
                if loan:
                    loan.event = event
                backlog.events[event] = 1
                for events, _ in self._arrays:
                    events.append(event)
                queue.flush()
                raise
            if in_flight:
                release_finished()
            if in_order:
                session.last_events = latest
            session.last_paths = schedule.paths
            backlog.room = room = backlog.room - schedule.weight
            if room > 0 and queue is self._home:
                return event
            due = backlog.close_batch() if room <= 0 else None
        # Another queue, or the host, is about to wait for these.
        session.queue.flush()
        queue.flush()
        if due is not None:
            with progress.waiting("waiting for", session.target.name, is_routine=True):
                backlog.wait_for(due)
        return event

    def _run_and_wait(self, queue: cl.CommandQueue) -> cl.Event:
        schedule, values, slots = self._schedule, self._values, self._slots
        try:
            # Dropping one of these would wait for it.
            uploads = [x for each in schedule.transfers if (x := each.send(queue, values, slots))]
            event = last = self._enqueue(
                queue, uploads if uploads and queue is not self._session.ordered_queue else None
            )
            for transfer in schedule.transfers:
                if transfer.written:
                    last = transfer.receive(queue, values, slots, last)
            if self._session.target.kind == "cpu":
                wait_awake(queue, last)
            else:
                last.wait()
        except BaseException:
            # The caller may free or reuse its arrays. No Python code runs first, so a second Ctrl-C cannot cut in.
            queue.finish()
            raise
        pinning.workers.pin()
        for slot, program in schedule.fault_records:
            record = np.empty(FAULT_RECORD_LENGTH, np.int64)
            cl.enqueue_copy(queue, record, slots[slot])
            if number := int(record[0]) & 0xFFFFFFFF:
                site = program.check_sites[number - 1]
                coordinate = tuple(record[1 : 1 + site.rank].tolist())
                raise OutOfBoundsError(
                    f"{site.location}: the access to {site.tensor!r} at {coordinate} is out of bounds"
                )
        return event


def _is_open_transfer(event: cl.Event) -> bool:
    """Such an event guards host memory, and waits if it is dropped."""
    return isinstance(event, cl.NannyEvent) and not is_finished(event)


def _events(wait_for: Any) -> list[cl.Event]:
    events = list(wait_for) if isinstance(wait_for, Iterable) else None
    if events is None or not all(isinstance(event, cl.Event) for event in events):
        raise ArgumentError("wait_for must be a list of pyopencl events")
    return events


def _device_array(session: Session, name: str, layout: MemoryLayout, at_once: bool) -> pyopencl.array.Array:
    span_bytes, strides, size = host.measures(layout)
    # The ordinary constructor takes 20 µs to check what we already know.
    return pyopencl.array.Array(
        None,
        layout.shape,
        layout.dtype.dtype,
        data=session.allocate(name, span_bytes, at_once, scratch=False),
        offset=layout.offset * layout.dtype.itemsize,
        strides=strides,
        _fast=True,
        _size=size,
        _context=session.context,
        _queue=session.queue,
    )
