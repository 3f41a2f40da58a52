"""From listed commands to what a device enqueues: built kernels, work-groups and packed numbers."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple, TypeAlias

from ckw_py import dtypes
from ckw_py.errors import LimitError
from ckw_py.launching import commands as listed
from ckw_py.launching import limits, shapes
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.scalars import as_element, pack
from ckw_py.launching.steps import Region
from ckw_py.runtime.commands import Call, Command, CopyBytes, CopyTexels, Fill, strided_copy_source
from ckw_py.runtime.driver.build import Function
from ckw_py.runtime.replanning import GroupTooLargeError
from ckw_py.runtime.session import Session
from ckw_py.sizes import any_free, capacity

# Those that waited for a run, packed, each with its position among a call's arguments.
Numbers: TypeAlias = list[tuple[int, bytes]]


class OpenCall(NamedTuple):
    """A call whose items may be formulas, and which lacks the numbers at these places of the loader's table."""

    call: Call
    places: tuple[int, ...]

    def closed(self, numbers: Numbers, value: Callable[[Any], int]) -> Call:
        call = self.call
        every = call.numbers + tuple(map(numbers.__getitem__, self.places))
        return Call(call.function, tuple(map(value, call.items)), call.group, every, call.memory_slots)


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
    # Each number that waits for a run, with its position among a call's arguments. Many calls share one.
    _table: list[tuple[int, listed.Passed]] = field(default_factory=list)
    _places: dict[object, int] = field(default_factory=dict)

    def load(self, steps: list[list[listed.Command]]) -> list[list[Any]]:
        return [[each for command in step for each in self._load(command)] for step in steps]

    def free_sizes(self, steps: list[list[Any]]) -> Iterator[Any]:
        yield from (each.value for _, each in self._table)
        yield from (n for step in steps for each in step if type(each) is OpenCall for n in each.call.items)

    def numbers(self, value: Callable[[Any], Any], starts: Sequence[int]) -> Numbers:
        """For one run's sizes, and the `starts` of its arrays."""
        return [
            (position, pack(dtype, value(number) + (starts[slot] if kind == "offset" else 0)))
            for position, (kind, slot, dtype, number) in self._table
            if dtype
        ]

    def _load(self, command: listed.Command) -> Iterator[Command | OpenCall]:
        if isinstance(command, listed.Launch):
            yield self._call(command)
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

    def _call(self, launch: listed.Launch) -> Call | OpenCall:
        kernel, program = launch.kernel, launch.program
        numbers, memory_slots, scalar_slots, places = [], list[tuple[int, int]](), list[tuple[int, int]](), []
        for position, each in enumerate(launch.arguments):
            moves = each.kind == "offset" and each.slot in (self.moving_slots or ())
            if each.kind == "slot" or each.dtype is None:
                (scalar_slots if each.dtype else memory_slots).append((position, each.slot))
            elif moves or any_free(each.value):
                key = position, each.dtype, id(each.value), moves and (each.slot,)
                places.append(self._places.setdefault(key, len(self._table)))
                if places[-1] == len(self._table):
                    self._table.append((position, each if moves else each._replace(kind="number")))
            else:
                numbers.append((position, pack(each.dtype, each.value)))
        settings = program.source, program.options, program.entry, program.second_build
        function = self.session.function(*settings, svm=tuple(slot in self.svm_slots for _, slot in memory_slots))
        self.paths |= program.paths
        items, group = self._geometry(kernel.name, function, launch.items, kernel.launch.group)
        if program.extra_items:
            items, group = (
                (prod(items) // prod(group) * (group[0] + program.extra_items),),
                (group[0] + program.extra_items,),
            )
        call = Call(function, items, group, tuple(numbers), tuple(memory_slots), tuple(scalar_slots))
        if self.launches is not None:
            self.launches.append((launch, call))
        return call if self.moving_slots is None else OpenCall(call, tuple(places))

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
