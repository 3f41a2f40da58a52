"""How the memory-bound kernels cut their arrays into tiles. Sizes count only by class, so that few kernels build."""

from math import prod
from typing import NamedTuple

from ckw_py.dtypes import DType
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.library.arrays import Array
from ckw_py.library.reduction.kernels.lines import Walk
from ckw_py.sizes import capacity, least
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target

lanes, registers = Layout.lanes, Layout.registers

_SMALL_GROUP, _GROUP, _LARGE_GROUP = 128, 256, 1024
# Leaves room for several groups on a compute unit.
_TURNED_BYTES = 20 * 1024
_CPU_TILE, _CPU_STEPS = 16, 64
# Rows that a CPU walks down before it moves across: about as many as its prefetchers follow.
_CPU_STREAMS = 16
# A reduction is cut into parts until each compute unit has this many, unless that makes the walks too short.
_PARTS_PER_UNIT = 16
_LEAST_STEPS = {"cpu": 2048, "gpu": 4}


def run_length(itemsize: int, aligned: bool) -> int:
    """Neighbours that one lane of a GPU takes. Unaligned ones are moved singly, so lanes had better share them out."""
    return ALIGNMENT_BYTES // itemsize if aligned else 1


class Tiler(NamedTuple):
    target: Target
    max_group_size: int

    def for_elementwise(self, rows: int, columns: int, run: int) -> tuple[Layout, int]:
        """A tile's layout, and how many tiles along a row go to each work-item or group."""
        if self.target.kind == "cpu":
            return registers(1, _CPU_TILE), _CPU_STEPS
        group, count = (self._group(_GROUP), 2) if run > 1 else (self._group(_SMALL_GROUP), 16)
        runs = -(-columns // run)
        if rows < count or runs >= 8 * group * count:
            return registers(1, count) * lanes(1, group) * registers(1, run), 1
        across = _power_of_two(runs, min(group, self.target.sub_group_size))
        # Wider, as long as there are eight tiles to a row, of which the last may be nearly empty.
        wide = _power_of_two(runs // (8 * across), count)
        return registers(count // wide, wide) * lanes(group // across, across) * registers(1, run), 1

    def for_transposing(self, rows: int, columns: int, itemsize: int, turned_bytes: int) -> tuple[int, int]:
        """The shape of a tile, of which each element takes `turned_bytes` of local memory."""
        if self.target.kind == "cpu":
            return 8, 8
        size = 64 * (128 if itemsize == 1 else 64)
        while size * turned_bytes > _TURNED_BYTES:
            size //= 2
        short = _power_of_two(max(min(rows, columns), 16), min(64, size // 32))
        return (short, size // short) if rows < columns else (size // short, short)

    def covering(self, rows: int, columns: int, run: int, itemsize: int) -> Layout:
        """A tile of that shape, with neighbouring lanes on neighbouring runs."""
        if self.target.kind == "cpu":
            return registers(rows, columns)
        group = self._group(_SMALL_GROUP if itemsize < 4 else _GROUP)
        run = min(run, rows * columns // group)
        across = min(columns // run, group)
        down = group // across
        return registers(rows // down, columns // (across * run)) * lanes(down, across) * registers(1, run)

    def for_lines(self, along: bool, shape: tuple[int, ...], run: int, dtype: DType, is_reduction: bool) -> Walk:
        """For a walk `along` the rows of a matrix of that shape, or else down its columns."""
        rows, columns = map(capacity, shape)
        if self.target.kind == "cpu":
            return Walk(registers(1, 2 * _CPU_TILE), 1, 2) if along else Walk(registers(2, _CPU_TILE), 0, 2)
        group, runs = self._group(_SMALL_GROUP if along and not is_reduction else _GROUP), -(-columns // run)
        # Runs that fit in one lane's registers.
        most = (32 if run > 1 else 40) // max(1, dtype.itemsize // 4) // run
        if along:
            # Few lanes to a line have little to exchange, but a short line needs several for accesses to coalesce.
            enough = _power_of_two(-(-runs // most), group if is_reduction else self._group(_LARGE_GROUP))
            deep = max(enough, _power_of_two(-(-runs // 4), min(self.target.sub_group_size, group)))
            spread, needed = lanes(max(1, group // deep), deep), -(-runs // deep)
        else:
            beside = _power_of_two(
                runs, max(min(self.target.sub_group_size, group), group // _power_of_two(rows // 4, group))
            )
            spread, needed = lanes(group // beside, beside), -(-rows * beside // group)
        piece = spread * registers(1, run)
        if needed > most:
            count = min(max(16 // run, 4 if is_reduction and not along else 2), 8)
            return Walk((registers(1, count) if along else registers(count, 1)) * piece, int(along), count)
        # Four significant bits leave at most a ninth of a long tile idle.
        unit = 1 << max((needed - 1).bit_length() - 4, 0)
        count = max(1, -(-needed // unit) * unit)
        # A lane with little of one line takes a part of several.
        repeats = _power_of_two(8 // (count * run) + 1, 4)
        layout = (registers(repeats, count) if along else registers(count, 1)) * piece
        shortest = min((count - unit) * piece.shape[along], least(shape[along]))
        return Walk(layout, int(along), count, resident=True, least=shortest)

    def steps_in_a_part(self, walk: Walk, shape: tuple[int, ...]) -> int:
        """How far one work-item or group should walk in a reduction, for all of the device to have work."""
        shape = tuple(map(capacity, shape))
        length, others = shape[walk.axis - 2], shape[-1 - walk.axis]
        if self.target.kind == "cpu" and not walk.axis and others > 4 * _CPU_TILE:
            return _CPU_STREAMS // walk.step
        tiles = prod(shape[:-2]) * -(-others // walk.layout.shape[1 - walk.axis])
        parts = max(1, _PARTS_PER_UNIT * self.target.compute_units // tiles)
        return max(-(-length // (walk.step * parts)), _LEAST_STEPS[self.target.kind])

    def _group(self, wanted: int) -> int:
        return min(wanted, 1 << self.max_group_size.bit_length() - 1)


def _power_of_two(wanted: int, most: int) -> int:
    """The first that reaches `wanted`, unless `most` comes sooner."""
    return min(1 << max(wanted - 1, 0).bit_length(), most)


def row_tile(target: Target, out: Array) -> int:
    """The neighbours along a row that one work-item writes."""
    most = 16 if target.kind == "cpu" else ALIGNMENT_BYTES // out.dtype.itemsize
    return most if capacity(out.shape[-1]) >= most else 1
