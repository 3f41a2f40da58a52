"""From a plan and its arguments' descriptions to commands. Every refusal happens here, before anything runs."""

import math
from dataclasses import dataclass, field

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.launching import limits, shapes
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.scalars import as_element, pack
from ckw_py.launching.steps import BoundStep, Region, bind
from ckw_py.opencl.program import FAULT_RECORD_LENGTH, Program
from ckw_py.plan import Plan, Step, View
from ckw_py.runtime import discovery, simulation
from ckw_py.runtime.arguments import Description, Meeting
from ckw_py.runtime.build import Function
from ckw_py.runtime.commands import Call, Command, CopyBytes, CopyTexels, Fill, Marker, strided_copy_source
from ckw_py.runtime.host import Transfer
from ckw_py.runtime.operands import check_operand, find_clobbered, plan_transfers, relocated
from ckw_py.runtime.session import Session
from ckw_py.target import Target


@dataclass
class Schedule:
    """Slots hold a call's memory and scalars: first its operands, then its free scalars, then scratch."""

    name: str
    slot_count: int
    on_device: bool
    # Each is a slot, a name for messages, and what to allocate.
    omitted: list[tuple[int, str, MemoryLayout]] = field(default_factory=list)
    buffers: list[tuple[int, str, int]] = field(default_factory=list)
    images: list[tuple[int, DType, tuple[int, int]]] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    # The commands of each of the plan's steps.
    steps: list[list[Command]] = field(default_factory=list)
    fault_records: list[tuple[int, Program]] = field(default_factory=list)
    # The slots of free scalars and of images.
    as_passed: list[int] = field(default_factory=list)
    # Each is a slot, and the bytes that its array spans.
    device_arrays: list[tuple[int, int]] = field(default_factory=list)
    # What each launch adds to the backlog, in bytes: its commands, and any images that were passed.
    weight: int = 0
    # Whether some argument's memory lasts only as long as its Python object.
    borrows: bool = False
    paths: frozenset[str] = frozenset()


def make_schedule(
    session: Session,
    plan: Plan,
    descriptions: tuple[Description | None, ...],
    meetings: tuple[Meeting, ...],
    free_scalars: tuple[str, ...],
    checked: bool,
    fits: Target | None,
) -> Schedule:
    """`free_scalars` are passed with each call, in place of the numbers that the steps bind to those names."""
    kinds = {description.kind for description in descriptions if description}
    schedule = Schedule(plan.name, len(descriptions) + len(free_scalars), on_device=bool(kinds - {"numpy"}))
    schedule.borrows = bool(kinds & {"borrowed", "svm", "image"})
    scalar_slots = {name: len(descriptions) + index for index, name in enumerate(free_scalars)}
    schedule.as_passed += scalar_slots.values()
    builder = _Builder(session, schedule, scalar_slots, checked, fits)
    builder.place_arrays(plan, descriptions, meetings)
    for step in plan.steps:
        start = len(schedule.commands)
        builder.add_step(step)
        schedule.steps.append(schedule.commands[start:])
    if discovery.is_simulator(session.device):
        sent = {transfer.slot for transfer in schedule.transfers if transfer.read}
        scratch = [(slot, size) for slot, _, size in schedule.buffers if slot not in sent]
        schedule.commands = list(simulation.adapt(schedule.commands, scratch))
    schedule.commands = schedule.commands or [Marker()]
    schedule.weight += len(schedule.commands) * session.backlog.command_bytes
    return schedule


@dataclass
class _Builder:
    session: Session
    schedule: Schedule
    scalar_slots: dict[str, int]
    checked: bool
    fits: Target | None
    regions: dict[str, Region] = field(default_factory=dict)
    read_only: set[str] = field(default_factory=set)

    @property
    def targets(self) -> list[Target]:
        return [self.session.target] + ([self.fits] if self.fits else [])

    def place_arrays(
        self, plan: Plan, descriptions: tuple[Description | None, ...], meetings: tuple[Meeting, ...]
    ) -> None:
        schedule = self.schedule
        names = [array.name for array in plan.operands] + [array.name for array in plan.temporaries]
        if len(set(names)) != len(names):
            raise ArgumentError(f"{plan.name} gives one name to two arrays: {names}")
        viewed = {binding.name for step in plan.steps for binding in step.bindings if isinstance(binding, View)}
        layouts = [
            check_operand(operand, description, operand.name in viewed)
            for operand, description in zip(plan.operands, descriptions, strict=True)
        ]
        clobbered = find_clobbered(plan.operands, descriptions, meetings)
        kinds = [each.kind if each else "buffer" if schedule.on_device else "numpy" for each in descriptions]
        on_host = {slot: layout for slot, layout in enumerate(layouts) if kinds[slot] == "numpy"}
        transfers = plan_transfers(self.session, plan.operands, descriptions, on_host, meetings, viewed, clobbered)
        for slot, (operand, description, layout) in enumerate(zip(plan.operands, descriptions, layouts, strict=True)):
            name, kind = operand.name, kinds[slot]
            region = Region(slot, layout, kind)
            if description is None:
                schedule.omitted.append((slot, name, layout))
            if kind == "numpy":
                transfer = transfers[slot]
                region = Region(slot, transfer.layout)
                if layout.size:
                    schedule.transfers.append(transfer)
                    if transfer.shared is None:
                        schedule.buffers.append((slot, name, transfer.span_bytes))
            elif kind == "image":
                schedule.as_passed.append(slot)
                schedule.weight += _texel_bytes(layout)
            else:
                schedule.device_arrays.append((slot, layout.span_bytes))
                if slot in clobbered:
                    copy = self.new_region(name, relocated(layout, name in viewed))
                    self.copy(copy, region)
                    region = copy
            self.regions[name] = region
            if operand.access == "input":
                self.read_only.add(name)
        places, sizes = plan.share_buffers()
        slots: dict[int, int] = {}
        for temporary in plan.temporaries:
            place, layout = places[temporary.name], MemoryLayout.fresh(temporary.dtype, temporary.shape)
            if place not in slots:
                slots[place] = self.new_region(temporary.name, layout, sizes[place]).slot
            self.regions[temporary.name] = Region(slots[place], layout)

    def add_step(self, step: Step) -> None:
        kernel = step.kernel
        bound = bind(step, self.regions, self.read_only)
        regions = bound.regions
        tensors = shapes.tensors_of(kernel)
        for tensor in tensors:
            if tensor.storage == "image2d":
                for target in self.targets:
                    limits.check_image(tensor.name, shapes.image_extents(regions[tensor.name].layout.shape), target)
            if tensor.init is not None:
                self.fill(tensor.name, regions[tensor.name], tensor.init)
        if not all(bound.items):
            return
        # An array reaches an image by way of a buffer of padded rows.
        staged = [
            (tensor, regions[tensor.name], self.new_rows(tensor.name, regions[tensor.name].layout))
            for tensor in tensors
            if tensor.storage == "image2d" and regions[tensor.name].kind != "image"
        ]
        for tensor, array, rows in staged:
            regions[tensor.name] = self.new_image(rows.layout)
            self.fill_bytes(rows.slot, b"\0", 0, _texel_bytes(rows.layout))
            self.copy(rows, array)
            self.copy_texels(regions[tensor.name], rows)
        self.call(bound)
        for tensor, array, rows in staged:
            if tensor.access != "input":
                self.copy_texels(rows, regions[tensor.name])
                self.copy(array, rows)

    def call(self, bound: BoundStep) -> None:
        session, kernel, regions = self.session, bound.kernel, bound.regions
        program = session.lower(kernel, session.target, bound.variant(session.target, self.checked))
        for target in self.targets:
            limits.check_program(kernel, program, target)
        settings = program.source, program.options, program.entry, program.second_build
        function = session.function(*settings, svm=_in_svm(*regions.values()))
        self.schedule.paths |= program.paths
        items, group = self.geometry(kernel.name, function, bound.items, kernel.launch.group)
        groups = math.prod(items) // math.prod(group)
        if program.extra_items:
            group = (group[0] + program.extra_items,)
            items = (groups * group[0],)
        numbers, memory_slots, scalar_slots = [], [], []
        for position, parameter in enumerate(program.parameters):
            name = parameter.name
            if parameter.kind in ("buffer", "image"):
                memory_slots.append((position, regions[name].slot))
            elif parameter.kind == "scratch":
                scratch = MemoryLayout.fresh(dtypes.u8, (groups, program.scratch_bytes_per_group))
                memory_slots.append((position, self.new_region("scratch memory", scratch).slot))
            elif parameter.kind == "faults":
                record = self.new_region("the fault record", MemoryLayout.fresh(dtypes.i64, (FAULT_RECORD_LENGTH,)))
                self.fill("the fault record", record, 0)
                self.schedule.fault_records.append((record.slot, program))
                memory_slots.append((position, record.slot))
            elif parameter.kind == "scalar" and name in self.scalar_slots:
                scalar_slots.append((position, self.scalar_slots[name]))
            else:
                numbers.append((position, bound.number(parameter)))
        call = Call(function, items, group, tuple(numbers), tuple(memory_slots), tuple(scalar_slots))
        self.schedule.commands.append(call)

    def geometry(
        self, name: str, function: Function, items: tuple[int, ...], group: tuple[int, ...] | None
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The work-items, rounded up to whole groups, and the group."""
        target, axis_limits = self.session.target, list(self.session.device.max_work_item_sizes)
        if group is None:
            group = limits.choose_group(items, target, function.max_group_size, axis_limits)
        # NVIDIA reports 256 for kernels that run with more, and refuses the launch of one that cannot.
        elif math.prod(group) > function.max_group_size and not target.cuda_arch:
            raise LimitError(
                f"{name} needs a work-group of {math.prod(group)} items, but as built for {target.name} it allows "
                f"{function.max_group_size}; use a smaller group or smaller tiles"
            )
        if any(size > limit for size, limit in zip(group, axis_limits, strict=False)):
            raise LimitError(f"{name} needs a work-group of {group}, but {target.name} allows {tuple(axis_limits)}")
        counts = limits.count_groups(name, items, group)
        return tuple(count * size for count, size in zip(counts, group, strict=True)), group

    def new_slot(self) -> int:
        self.schedule.slot_count += 1
        return self.schedule.slot_count - 1

    def new_region(self, name: str, layout: MemoryLayout, size: int | None = None) -> Region:
        region = Region(self.new_slot(), layout)
        self.schedule.buffers.append((region.slot, name, layout.span_bytes if size is None else size))
        return region

    def new_rows(self, name: str, like: MemoryLayout) -> Region:
        """Memory for a tensor, with each row padded to whole texels."""
        padded = (*like.shape[:-1], 4 * shapes.image_extents(like.shape)[0]) if like.shape else ()
        layout = MemoryLayout.fresh(like.dtype, padded)._replace(shape=like.shape)
        return self.new_region(name, layout, _texel_bytes(layout))

    def new_image(self, layout: MemoryLayout) -> Region:
        region = Region(self.new_slot(), layout, "image")
        width, height = shapes.image_extents(layout.shape)
        self.schedule.images.append((region.slot, layout.dtype, (max(width, 1), max(height, 1))))
        return region

    def fill_bytes(self, slot: int, pattern: bytes, offset: int, size: int) -> None:
        if size:
            self.schedule.commands.append(Fill(slot, pattern, offset, size))

    def fill(self, name: str, region: Region, value: Number) -> None:
        layout = region.layout
        pattern = as_element(layout.dtype, value)
        if region.kind == "image":
            rows = self.new_rows(name, layout)
            self.fill_bytes(rows.slot, pattern, 0, _texel_bytes(layout))
            self.copy_texels(region, rows)
        elif layout.span == layout.size and region.kind != "svm":
            self.fill_bytes(region.slot, pattern, layout.bounds[0] * len(pattern), layout.span_bytes)
        else:
            constant = self.new_region(name, MemoryLayout(layout.dtype, layout.shape, (0,) * len(layout.shape)))
            self.fill_bytes(constant.slot, pattern, 0, constant.layout.span_bytes)
            self.copy(region, constant)

    def copy_texels(self, target: Region, source: Region) -> None:
        if target.layout.size:
            self.schedule.commands.append(
                CopyTexels(target.slot, source.slot, shapes.image_extents(target.layout.shape))
            )

    def copy(self, target: Region, source: Region) -> None:
        to, origin = target.layout, source.layout
        if not to.size:
            return
        itemsize = to.dtype.itemsize
        alike = to.has_strides(origin.strides) and to.span == to.size and to.bounds[0] == 0
        if alike and "svm" not in (target.kind, source.kind):
            command = CopyBytes(target.slot, source.slot, origin.bounds[0] * itemsize, to.span_bytes)
            self.schedule.commands.append(command)
            return
        code = strided_copy_source(itemsize, len(to.shape))
        function = self.session.function(code, (), "strided_copy", svm=_in_svm(target, source))
        axes = [number for axis in zip(to.shape, to.strides, origin.strides, strict=True) for number in axis]
        numbers = tuple(enumerate((pack(dtypes.i64, number) for number in (to.offset, origin.offset, *axes)), 2))
        items, group = self.geometry("a copy", function, (to.size,), None)
        self.schedule.commands.append(Call(function, items, group, numbers, ((0, target.slot), (1, source.slot))))


def _in_svm(*regions: Region) -> tuple[bool, ...]:
    return tuple(region.kind == "svm" for region in regions)


def _texel_bytes(layout: MemoryLayout) -> int:
    return 4 * math.prod(shapes.image_extents(layout.shape)) * layout.dtype.itemsize
