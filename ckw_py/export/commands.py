"""A network's commands as C holds them: one list for loading and one for each run, over numbered programs."""

import math
import zlib
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import ExportError
from ckw_py.export.builds import Build
from ckw_py.ir.variant import Variant
from ckw_py.launching import commands as listed
from ckw_py.launching import shapes
from ckw_py.launching.commands import Passed
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.scalars import as_element
from ckw_py.launching.steps import Region
from ckw_py.network import FAULTS, Network
from ckw_py.opencl.program import Parameter, Program
from ckw_py.plan import Operand, Plan
from ckw_py.targets.target import Target

# Each run sets its faults afresh. This keeps them until the caller asks.
_KEEP_FAULTS = Program(
    entry="keep_faults",
    source="__kernel void keep_faults(__global const int *faults, __global int *kept, const int count)\n"
    "{\n    for (int at = 0; at < count; at++) kept[at] |= faults[at];\n}\n",
    options=(),
    parameters=(
        Parameter("buffer", "faults", dtypes.i32),
        Parameter("buffer", "kept", dtypes.i32),
        Parameter("scalar", "count", dtypes.i32),
    ),
    local_memory_bytes=0,
    needs=frozenset(),
    check_sites=(),
)


class Command(NamedTuple):
    """cl_templates/host/network.c says what the numbers are."""

    kind: Literal["allocate", "image", "load", "release", "fill", "call"]
    # Of a buffer, or for a call of a program.
    subject: int
    numbers: tuple[int, ...] = ()
    arguments: tuple[Passed, ...] = ()


@dataclass
class Commands:
    """The first buffers are the caller's: the inputs, then the outputs."""

    target: Target
    buffer_count: int
    setup: list[Command] = field(default_factory=list)
    steps: list[Command] = field(default_factory=list)
    # Each build with its work-group, and its number.
    programs: dict[tuple[Build, tuple[int, ...] | None], int] = field(default_factory=dict)
    # In the order in which they are loaded, with the CRC-32 of them all.
    weights: list[memoryview] = field(default_factory=list)
    crc: int = 0
    kept_faults: int = 0
    # The buffers that some step reads.
    read: set[int] = field(default_factory=set)


def list_commands(network: Network, target: Target) -> Commands:
    ports = network.plan.operands[: len(network.input_names) + len(network.output_names)]
    lister = _Lister(network, Commands(target, len(ports)))
    commands, plans = lister.commands, [*network.setup, network.plan]
    last_use = {operand.name: plan for plan in plans for operand in plan.operands}
    for plan in network.setup:
        if (made := plan.operands[-1]).storage == "image2d":
            lister.arrays[made.name] = lister.allocate_image(made.dtype, shapes.image_extents(made.shape)), _size(made)
        else:
            lister.arrays[made.name] = lister.allocate(_size(made))
        temporaries = lister.add(plan, commands.setup)
        for operand in plan.operands:
            if last_use[operand.name] is plan:
                commands.setup.append(Command("release", lister.arrays.pop(operand.name)[0]))
        commands.setup += [Command("release", buffer) for buffer in temporaries]
    lister.arrays |= {port.name: (at, _size(port)) for at, port in enumerate(ports)}
    if network.checks:
        faults, size = lister.arrays[FAULTS] = lister.allocate(4 * len(network.checks))
        commands.kept_faults, _ = lister.allocate(size)
        for buffer in (faults, commands.kept_faults):
            commands.setup.append(_fill(Region(buffer, MemoryLayout.fresh(dtypes.u8, (size,))), 0))
    lister.add(network.plan, commands.steps)
    if network.checks:
        count = Passed("number", 0, dtypes.i32, len(network.checks))
        arguments = Passed("slot", faults), Passed("slot", commands.kept_faults), count
        commands.steps.append(lister.call(Build(_KEEP_FAULTS, None), (1,), (1,), arguments))
    return commands


class _Lister:
    def __init__(self, network: Network, commands: Commands) -> None:
        self.commands = commands
        # The buffer and the bytes of each operand that is on the device.
        self.arrays: dict[str, tuple[int, int]] = {}
        self._weights = network.weights
        self._build = cache(Build.of)

    def allocate(self, size: int) -> tuple[int, int]:
        self.commands.setup.append(Command("allocate", self._new_buffer(), (size,)))
        return self.commands.buffer_count - 1, size

    def allocate_image(self, dtype: DType, extents: tuple[int, int]) -> int:
        self.commands.setup.append(Command("image", self._new_buffer(), (dtype.itemsize, *extents)))
        return self.commands.buffer_count - 1

    def add(self, plan: Plan, commands: list[Command]) -> list[int]:
        """Returns the buffers of its temporaries."""
        regions = {x.name: Region.whole(self._find(x), x) for x in plan.operands}
        lister = listed.Lister([self.commands.target], self.commands.buffer_count, lambda *a: self._build(*a).program)
        commands += [self._stored(each) for step in lister.commands(plan, regions) for each in step]
        return [
            self.allocate_image(*lister.images[slot])
            if slot in lister.images
            else self.allocate(lister.buffers[slot][1])[0]
            for slot in range(self.commands.buffer_count, lister.slot_count)
        ]

    def call(
        self, build: Build, group: tuple[int, ...] | None, items: tuple[int, ...], arguments: tuple[Passed, ...]
    ) -> Command:
        programs = self.commands.programs
        number = programs.setdefault((build._replace(assumes=Variant()), group), len(programs))
        return Command("call", number, (len(items), *(*items, 1, 1)[:3]), arguments)

    def _stored(self, command: listed.Command) -> Command:
        if isinstance(command, listed.Fill):
            return _fill(*command)
        if isinstance(command, listed.Copy):
            raise ExportError("a kernel takes an array as an image, which an exported network cannot convert")
        kernel, variant, program, items, arguments, _ = command
        read = {each.name for each in shapes.tensors_of(kernel) if each.access != "output"}
        pairs = zip(program.parameters, arguments, strict=True)
        self.commands.read.update(passed.slot for each, passed in pairs if each.kind == "buffer" and each.name in read)
        return self.call(self._build(kernel, self.commands.target, variant), kernel.launch.group, items, arguments)

    def _new_buffer(self) -> int:
        self.commands.buffer_count += 1
        return self.commands.buffer_count - 1

    def _find(self, operand: Operand) -> int:
        """A weight is loaded just before the first plan that needs it."""
        commands, name = self.commands, operand.name
        if name not in self.arrays:
            if name not in self._weights or self._weights[name].dtype != operand.dtype.dtype:
                raise ExportError(f"the network has no weight {name!r} of type {operand.dtype}")
            data = np.ascontiguousarray(self._weights[name]).reshape(-1).view(np.uint8).data
            commands.weights.append(data)
            commands.crc = zlib.crc32(data, commands.crc)
            self.arrays[name] = self._new_buffer(), len(data)
            commands.setup.append(Command("load", self.arrays[name][0], (len(data), commands.crc)))
        buffer, size = self.arrays[name]
        if size != _size(operand):
            raise ExportError(f"the network's {name!r} has {size} bytes, but a plan takes it for {_size(operand)}")
        return buffer


def _size(operand: Operand) -> int:
    return math.prod(operand.shape) * operand.dtype.itemsize


def _fill(region: Region, value: Number) -> Command:
    dtype, shape, strides, offset, _ = region.layout
    bits = int.from_bytes(as_element(dtype, value), "little")
    return Command("fill", region.slot, (dtype.itemsize, bits, offset, len(shape), *shape, *strides))
