"""From listed commands to what a device enqueues: built kernels, work-groups and packed numbers."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import LimitError
from ckw_py.launching import commands as listed
from ckw_py.launching import limits, shapes
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.relays import Relay
from ckw_py.launching.scalars import as_element, pack
from ckw_py.launching.steps import Region
from ckw_py.opencl import relay
from ckw_py.runtime.commands import Call, Command, CopyBytes, CopyTexels, Fill, strided_copy_source
from ckw_py.runtime.driver.build import Function
from ckw_py.runtime.replanning import GroupTooLargeError
from ckw_py.runtime.session import Session
from ckw_py.sizes import any_free, capacity, identity


class Sizes(NamedTuple):
    """All that waits for a run: numbers and work-items, at the places that calls give for them, and scratch bytes."""

    numbers: list[Any]
    items: list[tuple[int, ...]]
    buffers: list[tuple[int, str, int]]


class OpenNumber(NamedTuple):
    """The argument at `position` of some calls, which is at `place` among a run's numbers."""

    position: int
    dtype: DType
    place: int


class OpenCall(NamedTuple):
    """A call that lacks some numbers. Its items, which may be formulas, are at `items_place` among a run's."""

    call: Call
    numbers: tuple[OpenNumber, ...]
    items_place: int

    def closed(self, sizes: Sizes) -> Call:
        call = self.call
        more = tuple((position, pack(dtype, sizes.numbers[place])) for position, dtype, place in self.numbers)
        return Call(call.function, sizes.items[self.items_place], call.group, call.numbers + more, call.memory_slots)


@dataclass
class Loader:
    session: Session
    lister: listed.Lister
    svm_slots: Container[int] = ()
    # If given, the calls are open: in these slots, the start of the caller's array is known only at a run.
    moving_slots: Container[int] | None = None
    # If given, it gets each launch with its call.
    launches: list[tuple[listed.Launch, Call]] | None = None
    paths: frozenset[str] = frozenset()
    # Each number that waits for a run, with the slot whose start is added to it, if any. Many calls share one.
    _numbers: dict[object, tuple[int, Any, int | None]] = field(default_factory=dict)
    _items: dict[object, tuple[int, tuple[int, ...]]] = field(default_factory=dict)

    def load(self, commands: Iterable[listed.Command | Relay]) -> list[Any]:
        return [each for command in commands for each in self._load(command)]

    def sizes(self) -> Sizes:
        """As formulas, for arrays that start where their memory does."""
        buffers = [(slot, name, size) for slot, (name, size) in self.lister.buffers.items()]
        return Sizes([x for _, x, _ in self._numbers.values()], [x for _, x in self._items.values()], buffers)

    def moved(self, sizes: Sizes, starts: Sequence[int] | None) -> Sizes:
        """For arrays that have these `starts` in their memory."""
        if starts is None:
            return sizes
        numbers = [
            x if slot is None else x + starts[slot]
            for x, (_, _, slot) in zip(sizes.numbers, self._numbers.values(), strict=True)
        ]
        return sizes._replace(numbers=numbers)

    def _load(self, command: listed.Command | Relay) -> Iterator[Command | OpenCall]:
        if isinstance(command, listed.Launch):
            yield self._launch(command)
        elif isinstance(command, Relay):
            function = self.session.function(command.source, command.options, relay.ENTRY, svm=())
            yield self._call(function, (command.items,), (command.group,), command.arguments)
        elif isinstance(command, listed.Copy):
            yield self._copy(*command)
        else:
            slot, layout, kind = command.target
            pattern = as_element(layout.dtype, command.value)
            if layout.span == layout.size and kind != "svm":
                yield Fill(slot, pattern, int(layout.bounds[0]) * len(pattern), int(layout.span_bytes))
            else:
                one = self.lister.new_region(
                    "a fill", MemoryLayout(layout.dtype, layout.shape, (0,) * len(layout.shape))
                )
                yield from (Fill(one.slot, pattern, 0, len(pattern)), self._copy(command.target, one))

    def _launch(self, launch: listed.Launch) -> Call | OpenCall:
        kernel, program = launch.kernel, launch.program
        svm = tuple(each.slot in self.svm_slots for each in launch.arguments if each.dtype is None)
        function = self.session.function(program.source, program.options, program.entry, program.second_build, svm=svm)
        self.paths |= program.paths
        items, group = self._geometry(kernel.name, function, launch.items, kernel.launch.group)
        if program.extra_items:
            items, group = (
                (prod(items) // prod(group) * (group[0] + program.extra_items),),
                (group[0] + program.extra_items,),
            )
        call = self._call(function, items, group, launch.arguments)
        if self.launches is not None and isinstance(call, Call):
            self.launches.append((launch, call))
        return call

    def _call(
        self, function: Function, items: tuple[int, ...], group: tuple[int, ...], arguments: Iterable[listed.Passed]
    ) -> Call | OpenCall:
        numbers, memory_slots, scalar_slots, waiting = [], list[tuple[int, int]](), list[tuple[int, int]](), []
        for position, (kind, slot, dtype, value) in enumerate(arguments):
            moving = slot if kind == "offset" and slot in (self.moving_slots or ()) else None
            parts = value if isinstance(value, tuple) else (value,)
            if kind == "slot" or dtype is None:
                (scalar_slots if dtype else memory_slots).append((position, slot))
            elif moving is not None or any_free(*parts):
                known = self._numbers.setdefault((identity(parts), moving), (len(self._numbers), value, moving))
                waiting.append(OpenNumber(position, dtype, known[0]))
            else:
                numbers.append((position, pack(dtype, value)))
        call = Call(function, items, group, tuple(numbers), tuple(memory_slots), tuple(scalar_slots))
        if self.moving_slots is None:
            return call
        return OpenCall(call, tuple(waiting), self._items.setdefault(identity(items), (len(self._items), items))[0])

    def _geometry(
        self, name: str, function: Function, items: tuple[int, ...], group: tuple[int, ...] | None
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The work-items, rounded up to whole groups, and the group."""
        target, axis_limits = self.session.target, list(self.session.device.max_work_item_sizes)
        if group is None:
            group = limits.choose_group(tuple(map(capacity, items)), target, function.max_group_size, axis_limits)
        elif prod(group) > function.max_group_size and not target.capabilities.understates_groups:
            raise GroupTooLargeError.of(name, prod(group), function.max_group_size, target)
        if any(size > limit for size, limit in zip(group, axis_limits, strict=False)):
            raise LimitError(f"{name} needs a work-group of {group}, but {target.name} allows {tuple(axis_limits)}")
        counts = limits.count_groups(name, items, group)
        return tuple(count * size for count, size in zip(counts, group, strict=True)), group

    def _copy(self, target: Region, source: Region) -> Command:
        to, origin, itemsize = target.layout, source.layout, target.layout.dtype.itemsize
        if "image" in (target.kind, source.kind):
            return CopyTexels(target.slot, source.slot, shapes.image_extents(to.shape))
        svm = target.kind == "svm", source.kind == "svm"
        if to.has_strides(origin.strides) and to.span == to.size and to.bounds[0] == 0 and not any(svm):
            return CopyBytes(target.slot, source.slot, origin.bounds[0] * itemsize, to.span_bytes)
        function = self.session.function(strided_copy_source(itemsize, len(to.shape)), (), "strided_copy", svm=svm)
        axes = [number for axis in zip(to.shape, to.strides, origin.strides, strict=True) for number in axis]
        numbers = tuple(enumerate((pack(dtypes.i64, number) for number in (to.offset, origin.offset, *axes)), 2))
        items, group = self._geometry("a copy", function, (to.size,), None)
        return Call(function, items, group, numbers, ((0, target.slot), (1, source.slot)))
