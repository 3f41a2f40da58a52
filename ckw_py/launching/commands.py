"""From a plan to its list of commands, which Python's runtime and exported C both carry out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError
from ckw_py.ir.variant import Variant
from ckw_py.kernel import Kernel, lower
from ckw_py.launching import limits, shapes
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.steps import BoundStep, Region, bind
from ckw_py.opencl.program import FAULT_RECORD_LENGTH, OPTIONAL_NEEDS, Program
from ckw_py.plan import Plan
from ckw_py.sizes import maximum
from ckw_py.targets.target import Target


class Passed(NamedTuple):
    """An argument. A "slot" holds memory or a free scalar. An "offset" is a number of elements in a slot's memory."""

    kind: Literal["slot", "offset", "number"]
    slot: int = 0
    dtype: DType | None = None
    # A tuple is a struct of integers.
    value: Any = 0


class Launch(NamedTuple):
    kernel: Kernel
    variant: Variant
    program: Program
    # Not yet rounded up to whole groups.
    items: tuple[int, ...]
    arguments: tuple[Passed, ...]
    # Of each tensor, by the kernel's own names.
    layouts: dict[str, MemoryLayout]


class Fill(NamedTuple):
    target: Region
    value: Number


class Copy(NamedTuple):
    """Between two buffers, or between an image and a buffer of its padded rows."""

    target: Region
    source: Region


Command: TypeAlias = Launch | Fill | Copy


@dataclass
class Lister:
    """Memory is known by its slot. The first slots are the caller's, and this numbers the rest."""

    # The first is the one to run on. The limits of all must hold.
    targets: Sequence[Target]
    slot_count: int
    lower: Callable[[Kernel, Target, Variant], Program] = lower
    checked: bool = False
    # The slots of scalars that are passed with each run, in place of the numbers that steps bind to those names.
    free_scalars: Mapping[str, int] = field(default_factory=dict)
    # What to allocate: a name for messages and the bytes, or an image's type and extents.
    buffers: dict[int, tuple[str, int]] = field(default_factory=dict)
    images: dict[int, tuple[DType, tuple[int, int]]] = field(default_factory=dict)
    fault_records: dict[int, Program] = field(default_factory=dict)
    _scratch: int | None = None

    def commands(self, plan: Plan, operands: Mapping[str, Region]) -> list[list[Command]]:
        """Those of each step. Every refusal that needs no driver happens here."""
        places, sizes = plan.share_buffers()
        regions, slots = dict(operands), dict[int, int]()
        for each in plan.temporaries:
            layout = MemoryLayout.fresh(each.dtype, each.shape)
            if each.name in regions:
                raise ArgumentError(f"{plan.name} gives one name to two arrays: {each.name!r}")
            if each.storage == "image2d":
                regions[each.name] = self._new_image(layout)
                continue
            if (place := places[each.name]) not in slots:
                slots[place] = self.new_region(each.name, layout, sizes[place]).slot
            regions[each.name] = Region(slots[place], layout)
        read_only = {each.name for each in plan.operands if each.access == "input"}
        return [list(self._step(bind(step, regions, read_only))) for step in plan.steps]

    def new_region(self, name: str, layout: MemoryLayout, size: int | None = None) -> Region:
        self.buffers[self.slot_count] = name, layout.span_bytes if size is None else size
        self.slot_count += 1
        return Region(self.slot_count - 1, layout)

    def _new_image(self, layout: MemoryLayout) -> Region:
        width, height = shapes.image_extents(layout.shape)
        self.images[self.slot_count] = layout.dtype, (max(width, 1), max(height, 1))
        self.slot_count += 1
        return Region(self.slot_count - 1, layout, "image")

    def _step(self, bound: BoundStep) -> Iterator[Command]:
        regions, tensors = bound.regions, shapes.tensors_of(bound.kernel)
        for tensor in tensors:
            region = regions[tensor.name]
            for target in self.targets if tensor.storage == "image2d" else ():
                limits.check_image(tensor.name, shapes.image_extents(region.layout.shape), target)
            if tensor.init is not None and region.layout.size and region.kind == "image":
                whole, rows = self._new_rows(tensor.name, region.layout)
                yield from (Fill(whole, tensor.init), Copy(region, rows))
            elif tensor.init is not None and region.layout.size:
                yield Fill(region, tensor.init)
        if not all(bound.items):
            return
        # An array reaches an image by way of a buffer of padded rows.
        afterwards: list[Command] = []
        for tensor in tensors:
            if tensor.storage == "image2d" and (array := regions[tensor.name]).kind != "image":
                whole, rows = self._new_rows(tensor.name, array.layout)
                image = regions[tensor.name] = self._new_image(rows.layout)
                if array.layout.size:
                    yield from (Fill(whole, 0), Copy(rows, array), Copy(image, rows))
                    afterwards += [Copy(rows, image), Copy(array, rows)] * (tensor.access != "input")
        yield from self._launch(bound)
        yield from afterwards

    def _launch(self, bound: BoundStep) -> Iterator[Command]:
        kernel, variant = bound.kernel, bound.variant(self.targets[0], self.checked)
        program, arguments = self.lower(kernel, self.targets[0], variant), []
        limits.check_program(kernel, program, self.targets[0])
        for target in self.targets[1:]:
            limits.check_program(kernel, replace(program, needs=program.needs - OPTIONAL_NEEDS), target)
        groups = prod(limits.count_groups(kernel.name, bound.items, kernel.launch.group)) if kernel.launch.group else 0
        for each in program.parameters:
            if each.kind in ("buffer", "image"):
                arguments.append(Passed("slot", bound.regions[each.name].slot))
            elif each.kind == "scratch":
                arguments.append(Passed("slot", self._scratch_slot(groups * program.scratch_bytes_per_group)))
            elif each.kind == "faults":
                record = self.new_region("the fault record", MemoryLayout.fresh(dtypes.i64, (FAULT_RECORD_LENGTH,)))
                self.fault_records[record.slot] = program
                arguments.append(Passed("slot", record.slot))
                yield Fill(record, 0)
            elif each.kind == "scalar" and each.name in self.free_scalars:
                arguments.append(Passed("slot", self.free_scalars[each.name], each.dtype))
            elif each.kind == "offset":
                arguments.append(Passed("offset", bound.regions[each.name].slot, each.dtype, bound.number(each)))
            else:
                arguments.append(Passed("number", 0, each.dtype, bound.number(each)))
        layouts = {name: region.layout for name, region in bound.regions.items()}
        yield Launch(kernel, variant, program, bound.items, tuple(arguments), layouts)

    def _scratch_slot(self, size: int) -> int:
        """Launches take turns, so they share it."""
        if self._scratch is None:
            self._scratch = self.new_region("scratch memory", MemoryLayout.fresh(dtypes.u8, (size,))).slot
        name, earlier = self.buffers[self._scratch]
        self.buffers[self._scratch] = name, maximum(earlier, size)
        return self._scratch

    def _new_rows(self, name: str, like: MemoryLayout) -> tuple[Region, Region]:
        """Memory with each row padded to whole texels: all of it, and the tensor's part."""
        whole = MemoryLayout.fresh(like.dtype, (*like.shape[:-1], 4 * shapes.image_extents(like.shape)[0]))
        region = self.new_region(name, whole)
        return region, region._replace(
            layout=whole._replace(shape=like.shape, strides=whole.strides[: len(like.shape)])
        )
