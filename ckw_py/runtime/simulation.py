"""What a launch needs on Oclgrind, so that it reports real faults and no others.

After a fill, a partial copy or the reuse of a buffer, Oclgrind 21.10 takes written global memory for uninitialised.
So it is told that all global memory is defined, and scratch memory starts as NaNs, which show in the result.
It also decides whether a texel is initialised from stray bytes of its own heap, so kernels that read images are noted.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from ckw_py.runtime.commands import Call, Command, Fill

# The names of the kernels that have read an image since Oclgrind's log was last read.
image_readers: set[str] = set()


@dataclass(frozen=True, slots=True)
class _NoteImageReader:
    name: str

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        image_readers.add(self.name)
        return cl.enqueue_marker(queue, after)


@dataclass(frozen=True, slots=True)
class _Define:
    """Maps a whole buffer for writing, which changes nothing in it."""

    slot: int

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        memory = slots[self.slot]
        if memory is None or isinstance(memory, cl.Image):
            return cl.enqueue_marker(queue, after)
        mapping: Any = cl.enqueue_map_buffer(
            queue, memory, cl.map_flags.WRITE, 0, (memory.size,), np.dtype(np.uint8), wait_for=after, is_blocking=False
        )
        return mapping[0].base.release(queue, [mapping[1]])  # type: ignore[no-any-return]


def adapt(commands: Iterable[Command], scratch: Iterable[tuple[int, int]]) -> Iterator[Command]:
    """`scratch` has the slot and size of each buffer that starts undefined."""
    yield from (Fill(slot, b"\xff", 0, size) for slot, size in scratch if size)
    for command in commands:
        if isinstance(command, Call):
            yield from (_Define(slot) for _, slot in command.memory_slots)
            if "read_imagef(" in (kernel := command.function.kernel).program.source:
                yield _NoteImageReader(kernel.function_name)
        yield command
