"""From a plan and its arguments' descriptions to commands. Every refusal happens here, before anything runs."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from ckw_py.dtypes import DType
from ckw_py.launching import commands as listed
from ckw_py.launching import shapes
from ckw_py.launching.commands import Lister
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.steps import Region
from ckw_py.opencl.program import Program
from ckw_py.plan import Operand, Plan, View
from ckw_py.runtime import simulation
from ckw_py.runtime.arguments import Description, Meeting
from ckw_py.runtime.commands import Call, Command, Marker
from ckw_py.runtime.host import Transfer
from ckw_py.runtime.loading import Loader, Sizes
from ckw_py.runtime.operands import check_operand, find_clobbered, plan_transfers, relocated, whole_transfer
from ckw_py.runtime.parcels import Parcel, parcels_of
from ckw_py.runtime.session import Session
from ckw_py.runtime.stretches import Chain, Stretch, chained
from ckw_py.targets.target import Target


@dataclass
class Schedule:
    """Slots hold a call's memory and scalars: first its operands, then its free scalars, then scratch."""

    name: str
    # Whether any array that was passed is on the device, and whether any is on the host.
    on_device: bool = False
    on_host: bool = False
    # What the slots hold before a call has filled any.
    slots: list[Any] = field(default_factory=list)
    # Each has a slot, a name for messages, and what to allocate.
    omitted: list[tuple[int, str, MemoryLayout]] = field(default_factory=list)
    buffers: list[tuple[int, str, int]] = field(default_factory=list)
    images: list[tuple[int, DType, tuple[int, int]]] = field(default_factory=list)
    transfers: list[Transfer | Parcel] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    # For a network: where each operand starts in its memory, unless all start at 0.
    starts: list[int] | None = None
    fault_records: list[tuple[int, Program]] = field(default_factory=list)
    # The slots of free scalars and of images.
    as_passed: list[int] = field(default_factory=list)
    # Each is a slot, and the bytes that its array spans.
    device_arrays: list[tuple[int, int]] = field(default_factory=list)
    # What each launch adds to the backlog, in bytes: its commands, and any images that were passed.
    weight: int = 0
    # At most.
    launches_per_event: int = 1
    # Whether some argument's memory lasts only as long as its Python object.
    borrows: bool = False
    paths: frozenset[str] = frozenset()
    # Whether it has kernels that have never run. PoCL makes their machine code at the first launch.
    is_cold: bool = False
    # The rest is for `explain`.
    launches: list[tuple[listed.Launch, Call]] = field(default_factory=list)
    block_sizes: tuple[tuple[str, int], ...] = ()
    is_tuned: bool = False

    def place(
        self,
        session: Session,
        lister: Lister,
        operands: tuple[Operand, ...],
        descriptions: tuple[Description | None, ...],
        meetings: tuple[Meeting, ...],
        viewed: Container[str],
    ) -> tuple[dict[str, Region], list[listed.Command]]:
        """Where kernels find each operand, and the copies of inputs that an output overlaps."""
        self._note_kinds(descriptions)
        layouts = [check_operand(x, each, x.name in viewed) for x, each in zip(operands, descriptions, strict=True)]
        clobbered = find_clobbered(operands, descriptions, meetings)
        places = [each.kind if each else "buffer" if self.on_device else "numpy" for each in descriptions]
        on_host = {slot: layout for slot, layout in enumerate(layouts) if places[slot] == "numpy"}
        transfers = plan_transfers(session, operands, descriptions, on_host, meetings, viewed, clobbered)
        regions, copies = {}, list[listed.Command]()
        for slot, (operand, description, layout) in enumerate(zip(operands, descriptions, layouts, strict=True)):
            name, region = operand.name, Region(slot, layout, places[slot])
            if description is None:
                self.omitted.append((slot, name, layout))
            if region.kind == "numpy":
                region = Region(slot, (transfer := transfers[slot]).layout)
                self._add_transfer(transfer)
            elif region.kind == "image":
                self.as_passed.append(slot)
                self.weight += 4 * math.prod(shapes.image_extents(layout.shape)) * layout.dtype.itemsize
            else:
                self.device_arrays.append((slot, layout.span_bytes))
                if slot in clobbered:
                    original, region = region, lister.new_region(name, relocated(layout, name in viewed))
                    copies.append(listed.Copy(region, original))
            regions[name] = region
        return regions, copies

    def place_apart(
        self, session: Session, operands: tuple[Operand, ...], descriptions: tuple[Description | None, ...]
    ) -> list[int]:
        """Where each starts. For arrays that do not meet, of which NumPy's are known to fit, aligned and in C order."""
        self._note_kinds(descriptions)
        starts = []
        for slot, (operand, each) in enumerate(zip(operands, descriptions, strict=True)):
            if each.kind == "numpy" if each else not self.on_device:
                layout = self.place_on_host(session, slot, operand)
            else:
                layout = check_operand(operand, each, viewed=True)
                self.device_arrays.append((slot, layout.size * layout.dtype.itemsize))
            if each is None:
                self.omitted.append((slot, operand.name, layout))
            starts.append(layout.offset)
        return starts

    def place_on_host(self, session: Session, slot: int, operand: Operand) -> MemoryLayout:
        self._add_transfer(whole := whole_transfer(slot, operand, session.target.kind == "cpu", session.works_in_place))
        return whole.layout

    def make_parcels(self, unmovable_slots: Container[int]) -> None:
        """Once a network's operands have all been placed on the host."""
        alone = [each for each in self.transfers if isinstance(each, Transfer)]
        parcels = parcels_of(alone, unmovable_slots)
        starts = dict(part for each in parcels for part in each.parts)
        self.transfers = [*parcels, *(each for each in alone if each.slot not in starts)]
        self.buffers = [(x.slot, "small arrays", x.span_bytes) for x in parcels] + [
            x for x in self.buffers if x[0] not in starts
        ]
        self.starts = [starts.get(slot, 0) for slot in range(len(self.slots))]

    def _note_kinds(self, descriptions: tuple[Description | None, ...]) -> None:
        kinds = {each.kind for each in descriptions if each}
        self.on_device, self.borrows = bool(kinds - {"numpy"}), bool(kinds & {"borrowed", "svm", "image"})
        self.on_host = "numpy" in kinds

    def _add_transfer(self, transfer: Transfer) -> None:
        if transfer.span_bytes:
            self.transfers.append(transfer)
            if transfer.shared is None:
                self.buffers.append((transfer.slot, transfer.name, transfer.span_bytes))

    def finish(self, loader: Loader, commands: list[Command], sizes: Sizes) -> None:
        session, lister = loader.session, loader.lister
        self.slots += [None] * (lister.slot_count - len(self.slots))
        self.buffers += sizes.buffers
        self.images = [(slot, *image) for slot, image in lister.images.items()]
        self.fault_records, self.paths = list(lister.fault_records.items()), loader.paths
        self.commands = commands or [Marker()]
        if session.is_simulator:
            sent = {transfer.slot for transfer in self.transfers if isinstance(transfer, Transfer) and transfer.read}
            scratch = [(slot, size) for slot, _, size in self.buffers if slot not in sent]
            self.commands = list(simulation.adapt(self.commands, scratch))
        elif session.target.kind == "gpu":
            self.commands = list(chained(session, self.commands))
        counts = [each.length if isinstance(each, Chain | Stretch) else 1 for each in self.commands]
        self.weight += sum(counts) * session.backlog.command_bytes
        self.launches_per_event = max(counts)


def make_schedule(
    session: Session,
    plan: Plan,
    descriptions: tuple[Description | None, ...],
    meetings: tuple[Meeting, ...],
    free_scalars: tuple[str, ...],
    checked: bool,
    fits: Target | None,
) -> Schedule:
    scalars = {name: slot for slot, name in enumerate(free_scalars, len(descriptions))}
    schedule = Schedule(plan.name, as_passed=list(scalars.values()))
    targets = [session.target, fits] if fits else [session.target]
    lister = Lister(targets, len(descriptions) + len(scalars), session.lower, checked, scalars)
    viewed = {binding.name for step in plan.steps for binding in step.bindings if isinstance(binding, View)}
    regions, copies = schedule.place(session, lister, plan.operands, descriptions, meetings, viewed)
    svm_slots = {slot for slot, each in enumerate(descriptions) if each and each.kind == "svm"}
    loader = Loader(session, lister, svm_slots, launches=schedule.launches)
    commands = loader.load(chain(copies, *lister.commands(plan, regions)))
    schedule.is_cold = any(type(each) is Call and each.function.numbers is None for each in commands)
    schedule.finish(loader, commands, loader.sizes())
    return schedule
