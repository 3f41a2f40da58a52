"""Schedules for a GPU program with no products, which memory bounds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ckw_py.blocks.analysis import row_reaches
from ckw_py.blocks.program import Extent, is_whole
from ckw_py.blocks.schedule import Cut, Schedule
from ckw_py.blocks.scheduling.common import main_shape, settled, split_if_few
from ckw_py.blocks.scheduling.workload import Workload, power_of_two
from ckw_py.ir.variant import ALIGNMENT_BYTES

_SMALL_GROUP, _GROUP, _LARGE_GROUP = 128, 256, 1024
# Of a block that is transposed in local memory. It leaves room for several groups on a compute unit.
_TURNED_BYTES = 20 * 1024
# Of any one piece, in each lane.
_MOST_ELEMENTS = 64
_PARTS_PER_UNIT, _LOOP_PARTS_PER_UNIT, _LEAST_STEPS = 16, 4, 4


def schedules(work: Workload) -> Iterator[Schedule]:
    """The best first, and then those for ever smaller groups."""
    most = 1 << min(work.target._roomy_group_size, _LARGE_GROUP).bit_length() - 1
    while most:
        yield (schedule := _Tiler(work, most).schedule())
        most = min(most, schedule.group) // 2


class _Tiler:
    def __init__(self, work: Workload, most_lanes: int) -> None:
        self._work, self._most_lanes, self._shape = work, most_lanes, main_shape(work)
        self._sub_group = min(work.target.sub_group_size, most_lanes)
        accesses, across = work.program.having("load", "store", "atomic"), self._shape.frame[1]
        streamed = [x for x in accesses if x.matrix[1 - (x.access.sampler.tensor in work.turned)] == across != 1]
        # A reduction's result is small beside what it reads.
        full = [each for each in streamed if set(each.matrix) == set(self._shape.frame)] or streamed
        self._itemsize = max((each.dtype.itemsize for each in full), default=4)
        self._loads = max(sum(each.op == "load" for each in full), 1)
        # Unaligned neighbours are moved singly, so lanes had better share them out.
        is_aligned = not any(x.access.sampler.tensor in work.unaligned or x.op == "atomic" for x in full)
        self._run = ALIGNMENT_BYTES // self._itemsize if is_aligned else 1
        self._has_images = any(each.storage == "image2d" for each in work.program.tensors.values())
        self._run = 4 if self._has_images else self._run

    def schedule(self) -> Schedule:
        work, shape = self._work, self._shape
        rows, columns = map(work.reach, shape.frame)
        is_fixed = [not work.free_in(extent) for extent in shape.frame]
        if shape.transposes and all(n >= 16 for n, fixed in zip((rows, columns), is_fixed, strict=True) if fixed):
            group, cuts = self._transposing(rows, columns)
        elif shape.reduced[1] or (is_fixed[1] and not shape.reduced[0]):
            group, cuts = self._along_rows(rows, columns)
        elif shape.reduced[0] or (is_fixed[0] and rows > 1):
            group, cuts = self._down_columns(rows, columns)
        else:
            group, cuts = self._elementwise(rows, columns)
        sizes, found = self._complete(dict(zip(shape.frame, cuts, strict=True)), group)
        schedule = settled(work, sizes, found, group, unaligned=work.unaligned, run=self._run)
        units = work.target.compute_units
        if work.blocks(sizes) < (1 if shape.is_revisited else _PARTS_PER_UNIT // 2) * units:
            split = split_if_few(work, sizes, found, _PARTS_PER_UNIT * units, _LEAST_STEPS)
            if split and split.extent is None:  # Whole accumulators are stored, and one group adds up each block's.
                groups = _LOOP_PARTS_PER_UNIT * units
                split = split._replace(groups=groups) if 2 * work.blocks(sizes) <= groups else None
            return replace(schedule, split=split)
        return schedule

    def _group(self, wanted: int) -> int:
        return min(wanted, self._most_lanes)

    def _elementwise(self, rows: int, columns: int) -> tuple[int, tuple[Cut, Cut]]:
        run = self._run
        group, count = (self._group(_GROUP), 2) if run > 1 else (self._group(_SMALL_GROUP), 16)
        runs = -(-columns // run)
        if rows >= 8 and any(low != high for low, high in row_reaches(self._work.program).values()):
            # Where a lane holds neighbouring rows, loads at different heights share their registers.
            group = max(power_of_two(runs, self._group(_SMALL_GROUP)), self._sub_group)
            return group, (Cut(8), Cut(group * run * (2 if run == 1 and runs >= 16 * group else 1)))
        is_batched = len(self._work.program.grid) > 2 - self._shape.frame.count(1)
        if runs >= 8 * group * count or (rows < count and not is_batched):
            return group, (Cut(1), Cut(count * group * run))
        if rows < count * group // min(power_of_two(runs), self._sub_group) and is_batched:
            return self._small_matrices(power_of_two(rows), runs, group, count)
        across = power_of_two(runs, min(group, self._sub_group))
        # Wider, as long as there are eight blocks to a row, of which the last may be nearly empty.
        wide = power_of_two(runs // (8 * across), count)
        return group, (Cut(count // wide * (group // across)), Cut(wide * across * run, lanes=across))

    def _small_matrices(self, rows: int, runs: int, most_lanes: int, count: int) -> tuple[int, tuple[Cut, Cut]]:
        """Each has groups of its own, so a block had better not reach far past it."""
        group = max(power_of_two(-(-rows * runs // count), most_lanes), self._sub_group)
        down = min(group // power_of_two(runs, group), rows)
        across = group // down
        wide = power_of_two(-(-runs // across), count)
        return group, (Cut(min(rows, count // wide * down)), Cut(wide * across * self._run, lanes=across))

    def _transposing(self, rows: int, columns: int) -> tuple[int, tuple[Cut, Cut]]:
        size = 64 * (128 if self._itemsize == 1 else 64)
        while size * self._itemsize > min(_TURNED_BYTES, self._work.target.local_memory_bytes // 2) and size > 64:
            size //= 2
        short = power_of_two(max(min(rows, columns), 16), min(64, power_of_two(int(size**0.5) // 2 + 1)))
        height, width = (short, size // short) if rows < columns else (size // short, short)
        if self._work.unaligned and self._itemsize == 2 and min(rows, columns) >= 128 and size == 64 * 64:
            # Single elements need many in flight, and each end of a stored row shares its sector with another block.
            is_roomy = self._work.target._has_spare_registers and self._work.target.local_memory_bytes > 2**15 + 2**12
            sides = (128, 128) if self._run > 1 and is_roomy else (32, 256) if columns >= 256 else (64, 128)
            return self._group(_GROUP), (Cut(sides[0], lanes=self._sub_group), Cut(sides[1], lanes=self._sub_group))
        return self._group(_SMALL_GROUP if self._itemsize < 4 else _GROUP), (Cut(height), Cut(width))

    @property
    def _most_runs(self) -> int:
        """That fit in one lane's registers."""
        loads = min(self._loads, 2) if self._shape.is_revisited else 1
        words = 16 if self._work.target._has_few_registers else 32 if self._run > 1 else 40
        return max(words // max(1, self._itemsize // 4) // loads // self._run, 1)

    def _along_rows(self, rows: int, columns: int) -> tuple[int, tuple[Cut, Cut]]:
        run, revisited = self._run, self._shape.is_revisited
        group, runs = self._group(_SMALL_GROUP if revisited else _GROUP), max(-(-columns // run), 1)
        # Few lanes to a row have little to exchange, but a short row needs several for accesses to coalesce.
        enough = power_of_two(-(-runs // self._most_runs), self._group(_LARGE_GROUP) if revisited else group)
        across = max(
            enough, power_of_two(max(-(-runs // 5), min(runs, 4)) if run == 1 else -(-runs // 4), self._sub_group)
        )
        if self._work.program.having("scan"):  # A lane that stores a row by itself writes half sectors.
            across = max(across, power_of_two(runs, min(8, self._sub_group)))
        down = power_of_two(rows, max(1, group // across))
        across = max(across, power_of_two(runs, self._sub_group // down))
        is_tight = self._work.target._has_few_registers
        in_a_step = max(4 // run, 1) if is_tight else min(max(16 // run, 2), 8)
        cut = self._cut(-(-runs // across), across * run, in_a_step)._replace(lanes=across)
        # A lane with little of one row takes a part of several.
        little = 16 if self._itemsize < 4 and not is_tight else 8
        repeats = 1 if cut.looped else power_of_two(little // (cut.piece // across) + 1, 4)
        return down * across, (Cut(power_of_two(rows, down * repeats)), cut)

    def _down_columns(self, rows: int, columns: int) -> tuple[int, tuple[Cut, Cut]]:
        run, group = self._run, self._group(_GROUP)
        across = power_of_two(-(-columns // run), max(self._sub_group, group // power_of_two(rows // 4, group)))
        if any(each.matrix[each.detail[1]] == self._shape.frame[0] for each in self._work.program.having("scan")):
            across = power_of_two(-(-columns // run), group)  # Lanes that share a column exchange at every element.
        down = group // across
        count = min(max(16 // run, 2 if self._shape.is_revisited else 4), 8)
        if self._work.free_in(self._shape.frame[0]):  # Each block ends in an exchange between lanes.
            count = min(_MOST_ELEMENTS // run, 16)
        # An unaligned part of a row takes a sector more than it needs, so it had better be long.
        wide = 2 if run == 1 and columns >= 8 * across and not self._shape.is_revisited else 1
        cut = self._cut(max(-(-rows // down), 1), down, min(count, 16 // wide))
        return group, (cut, Cut(wide * across * run, lanes=across))

    def _cut(self, needed: int, unit: int, in_a_step: int) -> Cut:
        """Of an axis along which each lane would need that many runs."""
        if needed > self._most_runs:
            return Cut(in_a_step * unit, looped=True)
        # Four significant bits leave at most a ninth of a long piece idle.
        step = 1 << max((needed - 1).bit_length() - 4, 0)
        count = -(-needed // step) * step
        return Cut(count * unit, least=(count - step) * unit)

    def _complete(self, main: dict[Extent, Cut], group: int) -> tuple[dict[str, int], dict[Extent, Cut]]:
        """Block sizes, and cuts for all extents, from the wishes for the main block's."""
        work, program = self._work, self._work.program
        sizes = {name: max(work.least_size(name), 32) for name in program.block_sizes if name not in work.pinned}
        for extent, cut in main.items():
            for name in work.free_in(extent):
                sizes[name] = -(-cut.piece // work.least_size(name)) * work.least_size(name)
        pieces = {
            x: power_of_two(max(work.length(x, sizes), 4 * (self._has_images and x != 1))) for x in program.extents
        }
        pieces |= {extent: cut.piece for extent, cut in main.items() if extent != 1}
        frames = {x.inputs[0].matrix if x.op == "reduce" else x.matrix for x in program.statements}
        for frame in sorted(frames, key=lambda each: [*map(program.extents.index, each)]):
            while pieces[frame[0]] * pieces[frame[1]] > _MOST_ELEMENTS * group:
                extent = max(frame, key=lambda each: (each not in main and pieces[each] > 4, pieces[each]))
                pieces[extent] = power_of_two(pieces[extent]) // 2
                if work.is_free(extent) and pieces[extent] >= work.least_size(name := work.free_in(extent)[0]):
                    sizes[name] = pieces[extent]
        cuts = {}
        for extent, piece in pieces.items():
            wish = main.get(extent, Cut(piece))
            looped = work.length(extent, sizes) > piece or (wish.looped and is_whole(extent))
            cuts[extent] = wish._replace(piece=piece, looped=looped)
        return sizes, cuts
