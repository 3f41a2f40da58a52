"""Layouts that matrix instructions can sum into."""

from ckw_py.errors import AuthorError
from ckw_py.static.layout import Axis, Digit, Layout, copy_digits, fit, lane_digits
from ckw_py.targets.nvidia.instructions import SUMS_FRAGMENT, WARP
from ckw_py.targets.target import HOPPER, Target

_SUMS_FOR_FOUR_WARPS = 128 * 128


def for_products(rows: int, columns: int, target: Target | None) -> Layout:
    """From 64 rows up each warp holds whole rows, so a row is reduced within a warp and can feed another product."""
    if rows % 16 or columns % 8:
        raise AuthorError(f"matrix instructions need a multiple of 16 rows and of 8 columns, not {rows}x{columns}")
    on_hopper = target is not None and target.cuda_arch == HOPPER
    choices = (8, 12, 4) if on_hopper else (8, 4) if rows * columns > _SUMS_FOR_FOUR_WARPS else (4,)
    down = next(warps for warps in (*choices, 2, 1) if rows % (16 * warps) == 0)
    across = next(warps for warps in (4, 2, 1) if warps == 1 or (down * warps <= 4 and columns % (16 * warps) == 0))
    warp_block = Layout.registers(1, columns // 8 // across) * SUMS_FRAGMENT
    return fit(Layout.lanes(down, across) * warp_block, rows, columns)


def warp_part(layout: Layout) -> Layout | None:
    """If `layout` is made of warps' fragments of sums: a layout that gives each warp's first row and column."""
    rows, columns = layout.row_digits, layout.column_digits
    if rows[-1:] != SUMS_FRAGMENT.row_digits[-1:] or columns[-2:] != SUMS_FRAGMENT.column_digits:
        return None
    if len(rows) < 2 or rows[-2].lane_stride or rows[-2].size % 2 or copy_digits(layout):
        return None
    if any(digit.lane_stride % WARP for digit in rows[:-1] + columns[:-2]):
        return None
    return Layout(_between_warps(rows), _between_warps(columns), layout.lane_count)


def is_made_of_warp_groups(layout: Layout) -> bool:
    """Whether four warps in a row hold 64 whole rows of these sums, as wgmma has them."""
    rows = layout.row_digits
    stacked = len(rows) >= 3 and rows[-2].size == 2 and rows[-3].lane_stride == WARP and rows[-3].size % 4 == 0
    return stacked and len(lane_digits(layout.column_digits)) == 1


def _between_warps(axis: Axis) -> Axis:
    kept = tuple(digit if digit.lane_stride >= WARP else Digit(digit.size) for digit in axis)
    return kept if lane_digits(kept) else ()
