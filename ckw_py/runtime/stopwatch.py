"""Times launches on the device's own clock.

Only a profiling queue has that clock, and it would slow every launch. So a timed launch takes a detour through one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from ckw_py.runtime.commands import Command, Marker
from ckw_py.runtime.stretches import Chain

# Where launches leave the events of their commands, while they are being timed.
timed_events: ContextVar[list[cl.Event] | None] = ContextVar("timed_events", default=None)


@contextmanager
def timing() -> Iterator[list[cl.Event]]:
    events: list[cl.Event] = []
    token = timed_events.set(events)
    try:
        yield events
    finally:
        timed_events.reset(token)


def seconds_of(events: Sequence[cl.Event]) -> float:
    """Waits for them. The gaps between their commands do not count."""
    for event in events:
        event.wait()
    return sum(event.profile.end - event.profile.start for event in events) * 1e-9


@dataclass(frozen=True)
class Detour:
    """Runs commands on a profiling queue, at their place in the order of the launch's own queue."""

    commands: list[Command]
    profiling_queue: cl.CommandQueue
    events: list[cl.Event]

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        latest = [cl.enqueue_marker(queue, after)]
        queue.flush()
        try:
            after = latest
            for command in self._one_by_one():
                latest, after = [command.enqueue(self.profiling_queue, slots, after)], None
                self.events.extend(latest)
        finally:
            self.profiling_queue.flush()
            rejoined = cl.enqueue_marker(queue, latest)
        return rejoined

    def _one_by_one(self) -> Iterator[Command]:
        for command in self.commands:
            if not isinstance(command, Marker):
                yield from command.calls if isinstance(command, Chain) else [command]
