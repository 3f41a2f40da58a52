"""The things that a launch enqueues. Each finds its memory by slot number, so it serves any number of calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyopencl as cl

from ckw_py.runtime.driver.build import Function


class Command(Protocol):
    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event: ...


@dataclass(frozen=True, slots=True)
class Call:
    """A kernel launch. Each argument comes with its position in the function's parameters."""

    function: Function
    items: tuple[int, ...]
    group: tuple[int, ...]
    numbers: tuple[tuple[int, bytes], ...]
    memory_slots: tuple[tuple[int, int], ...]
    scalar_slots: tuple[tuple[int, int], ...] = ()

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        return cl.enqueue_nd_range_kernel(queue, self.with_arguments(slots), self.items, self.group, None, after)

    def with_arguments(self, slots: list[Any]) -> Any:
        function = self.function
        kernel = function.kernel
        # The public `set_arg` takes 20 µs to find out that its argument is a number.
        if function.numbers is not self.numbers:
            function.numbers = None
            for position, number in self.numbers:
                kernel._set_arg_buf(position, number)
            function.numbers = self.numbers
        for position, slot in self.scalar_slots:
            kernel._set_arg_buf(position, slots[slot])
        for position, slot in self.memory_slots:
            kernel.set_arg(position, slots[slot])
        return kernel


class Marker:
    """Gives an event to a launch that has no work."""

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        return cl.enqueue_marker(queue, after)


@dataclass(frozen=True, slots=True)
class Fill:
    slot: int
    pattern: bytes
    offset: int
    size: int

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        pattern = np.frombuffer(self.pattern, np.uint8)
        return cl.enqueue_fill_buffer(queue, slots[self.slot], pattern, self.offset, self.size, after)


@dataclass(frozen=True, slots=True)
class CopyBytes:
    """Part of one buffer, to the start of another."""

    target: int
    source: int
    offset: int
    size: int

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        target, source = slots[self.target], slots[self.source]
        return cl.enqueue_copy(queue, target, source, byte_count=self.size, src_offset=self.offset, wait_for=after)


@dataclass(frozen=True, slots=True)
class CopyTexels:
    """A whole image, to or from a buffer of its rows."""

    target: int
    source: int
    extents: tuple[int, int]

    def enqueue(self, queue: cl.CommandQueue, slots: list[Any], after: list[cl.Event] | None) -> cl.Event:
        target, source = slots[self.target], slots[self.source]
        copy: Callable[..., cl.Event] = cl.enqueue_copy  # Its annotations leave out `offset`, which it needs.
        return copy(queue, target, source, offset=0, origin=(0, 0), region=self.extents, wait_for=after)


def strided_copy_source(itemsize: int, rank: int) -> str:
    """A kernel that moves one element for each work-item between any two layouts of one shape."""
    element = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}[itemsize]
    parameters = "".join(f", long extent{axis}, long to{axis}, long from{axis}" for axis in range(rank))
    steps = "".join(
        f"    to += i % extent{axis} * to{axis}; from += i % extent{axis} * from{axis}; i /= extent{axis};\n"
        for axis in reversed(range(rank))
    )
    return (
        f"kernel void strided_copy(global {element}* target, global const {element}* source, "
        f"long to, long from{parameters}) {{\n"
        f"    long i = get_global_id(0);\n{steps}"
        "    if (i == 0) target[to] = source[from];\n"
        "}\n"
    )
