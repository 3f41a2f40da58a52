"""How the memory-bound kernels cut their arrays into tiles. Sizes count only by class, so that few kernels build."""

from math import prod
from typing import Any

from ckw_py.dtypes import DType
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.kernels.lines import Walk
from ckw_py.static.layout import Layout
from ckw_py.target import Target

lanes, registers = Layout.lanes, Layout.registers

_GROUP = 256
_WARP = 32
_CPU_TILE, _CPU_STEPS = 16, 64
# Rows that a CPU walks down before it moves across: about as many as its prefetchers follow.
_CPU_STREAMS = 16
# A shorter walk is not worth a second pass.
_LEAST_STEPS = {"cpu": 2048, "gpu": 4}
T: dict[str, Any] = dict(  # noqa: C408
    line_lanes=128,
    held=32,
    held_u=40,
    largest=1024,
    short=4,
    sum_lanes=256,
    beside=32,
    pieces=16,
    pieces_u=8,
    bits=4,
    one=0,
    repeat=16,
    waves=8,
    map_count=2,
    map_count_u=8,
    map_run_u=1,
    map_lanes=256,
    map_across=32,
    turn=(64, 64),
    turn_lanes=256,
)


def power_of_two(least: int, most: int) -> int:
    """The first that reaches `least`, unless `most` comes sooner."""
    return min(1 << max(least - 1, 0).bit_length(), most)


def group_size(target: Target, wanted: int = _GROUP) -> int:
    return min(wanted, 1 << target.max_group_size.bit_length() - 1)


def run_length(itemsize: int, aligned: bool) -> int:
    """Neighbours that one lane of a GPU takes. Unaligned ones are moved singly, so lanes had better share them out."""
    return ALIGNMENT_BYTES // itemsize if aligned else T["map_run_u"]


def for_elementwise(target: Target, rows: int, columns: int, run: int) -> tuple[Layout, int]:
    """A tile's layout, and how many tiles along a row go to each work-item or group."""
    if target.kind == "cpu":
        return registers(1, _CPU_TILE), _CPU_STEPS
    group, count = group_size(target, T["map_lanes"]), T["map_count"] if run > 2 else T["map_count_u"]
    runs = -(-columns // run)
    if rows < count or runs >= 8 * group * count:
        return registers(1, count) * lanes(1, group) * registers(1, run), 1
    across = power_of_two(runs, min(group, T["map_across"]))
    wide = max(1, power_of_two(runs // (8 * across), count))
    return registers(count // wide, wide) * lanes(group // across, across) * registers(1, run), 1


def for_transposing(target: Target, rows: int, columns: int, itemsize: int, turned_bytes: int) -> tuple[int, int]:
    """The shape of a tile, of which each element takes `turned_bytes` of local memory."""
    if target.kind == "cpu":
        return 8, 8
    height, width = T["turn"]
    size = height * width * max(1, 2 // itemsize)
    while size * turned_bytes > 20 * 1024 and size > 1024:
        size //= 2
    if rows < columns:
        height = power_of_two(max(rows, 16), min(height, size // 32))
        return height, size // height
    width = power_of_two(max(columns, 16), min(width, size // 32))
    return size // width, width


def covering(target: Target, rows: int, columns: int, run: int) -> Layout:
    """A tile of that shape, with neighbouring lanes on neighbouring runs."""
    if target.kind == "cpu":
        return registers(rows, columns)
    group = group_size(target, T["turn_lanes"])
    run = min(run, rows * columns // group)
    across = min(columns // run, group)
    down = group // across
    return registers(rows // down, columns // (across * run)) * lanes(down, across) * registers(1, run)


def for_lines(target: Target, along: bool, shape: tuple[int, ...], run: int, dtype: DType, is_reduction: bool) -> Walk:
    """For a walk `along` the rows of a matrix of that shape, or else down its columns."""
    rows, columns = shape
    if target.kind == "cpu":
        return Walk(registers(1, 2 * _CPU_TILE), 1, 2) if along else Walk(registers(2, _CPU_TILE), 0, 2)
    group, runs = group_size(target, T["line_lanes"] if along and not is_reduction else _GROUP), -(-columns // run)
    # Runs that one lane may hold.
    most = max(1, (T["held"] if run > 1 else T["held_u"]) // max(1, dtype.itemsize // 4) // run)
    if along:
        largest = group if is_reduction else group_size(target, T["largest"])
        deep = max(power_of_two(-(-runs // most), largest), power_of_two(-(-runs // T["short"]), min(_WARP, group)))
        if is_reduction:
            deep = min(deep, T["sum_lanes"]) if rows >= 64 * target.compute_units else deep
        spread, needed = lanes(max(1, group // deep), deep), -(-runs // deep)
    else:
        beside = power_of_two(runs, max(min(T["beside"], group), group // power_of_two(rows // 4, group)))
        spread, needed = lanes(group // beside, beside), -(-rows * beside // group)
    piece = spread * registers(1, run)
    if needed > most:
        count = min(most, max(T["pieces"] // run, 2) if run > 1 else T["pieces_u"])
        return Walk((registers(1, count) if along else registers(count, 1)) * piece, int(along), count)
    # Three significant bits leave at most a fifth of a tile idle.
    unit = 1 << max((needed - 1).bit_length() - T["bits"], 0)
    count = max(1, -(-needed // unit) * unit)
    repeats = power_of_two(T["repeat"] // (count * run) // 2 + 1, 4) if along else 1
    layout = (registers(repeats, count) if along else registers(count, 1)) * piece
    return Walk(layout, int(along), count, resident=True, one=T["one"], least=(count - unit) * piece.shape[along])


def steps_in_a_part(target: Target, walk: Walk, shape: tuple[int, ...]) -> int:
    """How far one work-item or group should walk in a reduction, for all of the device to have work."""
    *outer, length, others = (*shape[:-2], *(shape[-2:][::-1] if walk.axis else shape[-2:]))
    steps = max(1, -(-length // walk.step))
    if target.kind == "cpu" and not walk.axis and others > 4 * _CPU_TILE:
        return _CPU_STREAMS // walk.step
    tiles = prod(outer) * -(-others // walk.layout.shape[1 - walk.axis])
    parts = max(1, T["waves"] * target.compute_units // tiles)
    return max(-(-steps // parts), _LEAST_STEPS[target.kind])
