"""How the memory-bound kernels cut their arrays into tiles. Sizes count only by class, so that few kernels build."""

from typing import Any

from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.static.layout import Layout
from ckw_py.target import Target

lanes, registers = Layout.lanes, Layout.registers

_GROUP = 256
_WARP = 32
_CPU_TILE, _CPU_STEPS = 16, 64
T: dict[str, Any] = dict(  # noqa: C408
    map_count=4, map_count_u=8, map_run_u=1, map_lanes=256, map_across=32, turn=(64, 64), turn_lanes=256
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
