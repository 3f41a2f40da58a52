"""Keeps the host from running far ahead of the device, since every command that waits holds its memory."""

import math
import time

import pyopencl as cl

from ckw_py.targets.target import Target

_COMMANDS_IN_BATCH = 1024
_CPU_BATCH_BYTES = 16 * 2**20
# A GPU needs more queued, or it would run dry while the host wakes up.
_GPU_BATCHES_IN_MEMORY = 64

_STATUS = cl.command_execution_status
# OpenCL does not say what a command is waiting for, and it may be a user event that the caller sets only later.
# So a command gets this many seconds to start. PoCL compiles a submitted command's kernel.
_PATIENCE = {_STATUS.QUEUED: 1.0, _STATUS.SUBMITTED: 10.0}
_MOST_PATIENCE = 60.0
_PATIENCE_AT_A_GATE = dict.fromkeys(_PATIENCE, 0.02)


def is_finished(event: cl.Event) -> bool:
    return event.command_execution_status <= _STATUS.COMPLETE  # A failure is negative.


def flush_others(events: list[cl.Event], queue: cl.CommandQueue) -> None:
    """A command may wait for one on another queue only once that queue has been flushed."""
    for event in events:
        if event.command_execution_status == _STATUS.QUEUED and (other := event.command_queue) and other != queue:
            other.flush()


class Backlog:
    """Launches form batches of equal weight. The launch that fills one waits for the batch before it."""

    def __init__(self, device: cl.Device, target: Target) -> None:
        on_gpu = device.global_mem_size // _GPU_BATCHES_IN_MEMORY
        self._batch_bytes = _CPU_BATCH_BYTES if target.kind == "cpu" else max(on_gpu, _CPU_BATCH_BYTES)
        # What a command weighs apart from its memory.
        self.command_bytes = self._batch_bytes // _COMMANDS_IN_BATCH
        # The event of each command in the earlier batch and the open one, in order, and the launches it stands for.
        self.events: dict[cl.Event, int] = {}
        self._earlier_length = 0
        # The bytes that the open batch still takes.
        self.room = self._batch_bytes
        # The latest user event that a launch was told to wait for.
        self._gate: cl.Event | None = None
        self._stalls = 0

    def prepare_to_wait(self, events: list[cl.Event], queue: cl.CommandQueue) -> list[cl.Event]:
        """For events that are not known to be ours, before a command on `queue` waits for them."""
        flush_others(events, queue)
        for event in events:
            if isinstance(event, cl.UserEvent) and not is_finished(event):
                self._gate = event
        return events

    def close_batch(self) -> list[tuple[cl.Event, int]]:
        """Returns the batch to wait for. Call this under ENQUEUE_LOCK."""
        events, length = list(self.events.items()), self._earlier_length
        self.events, self._earlier_length = dict(events[length:]), len(events) - length
        # Batches double while the device stands still, so that a gate costs few waits.
        self.room = self._batch_bytes << self._stalls
        return events[:length]

    def wait_for(self, batch: list[tuple[cl.Event, int]]) -> None:
        """Its queues must have been flushed."""
        if batch and not is_finished(batch[-1][0]):
            at_a_gate = self._gate is not None and not is_finished(self._gate)
            if not all(_finishes(event, _PATIENCE_AT_A_GATE if at_a_gate else _patience(n)) for event, n in batch):
                self._stalls += 1
                return
        self._stalls, self.room = 0, min(self.room, self._batch_bytes)


def _patience(launches: int) -> dict[cl.command_execution_status, float]:
    """Launches that make no events give no sign that the device is moving."""
    return {status: min(launches * seconds, _MOST_PATIENCE) for status, seconds in _PATIENCE.items()}


def _finishes(event: cl.Event, patience: dict[cl.command_execution_status, float]) -> bool:
    start = time.monotonic()
    while (status := event.command_execution_status) > _STATUS.COMPLETE:
        waited = time.monotonic() - start
        if waited > patience.get(status, math.inf):
            return False
        time.sleep(min(waited / 8, 0.002))
    return True
