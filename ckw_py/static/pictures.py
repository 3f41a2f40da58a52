"""SVG pictures of layouts and grids, for notebooks."""

from collections.abc import Iterable
from html import escape
from math import prod

_CELL_WIDTH, _CELL_HEIGHT, _CAPTION_HEIGHT = 48, 18, 22
# A grid with more tiles along an axis shows the first few and the last.
_TILES_SHOWN, _TILE_SIDE = 12, 32
_WHOLE, _LEFTOVER = "#9ecae1", "#fdae6b"


def layout(caption: str, cells: dict[tuple[int, int], tuple[int, int]]) -> str:
    """`cells` has the lane and the register at each row and column. A lane has one colour."""
    parts = []
    for (row, column), (lane, register) in cells.items():
        x, y = column * _CELL_WIDTH, row * _CELL_HEIGHT
        parts += [_box(x, y, _CELL_WIDTH, _CELL_HEIGHT, f"hsl({lane * 137 % 360},65%,80%)")]
        parts += [_text(x + 3, y + 13, f"{lane}:{register}")]
    rows, columns = (last + 1 for last in max(cells))
    return _picture(caption, columns * _CELL_WIDTH, rows * _CELL_HEIGHT, parts)


def describe_grid(name: str, shape: tuple[int, ...], tile: tuple[int, ...]) -> str:
    """`tile` covers the last one or two axes of the tensor."""
    axes = list(zip(shape[-len(tile) :], tile, strict=True))
    counts = [*shape[: -len(tile)], *(-(-extent // size) for extent, size in axes)]
    units = ("row", "column") if len(tile) == 2 else ("element",)
    left = [f"{n % size} {unit}{'s' * (n % size > 1)}" for (n, size), unit in zip(axes, units, strict=True) if n % size]
    stored = f"{name} {shape} is stored in {'x'.join(map(str, counts))} tile{'s' * (prod(counts) > 1)} of {tile}"
    return f"{stored}, with {' and '.join(left) or 'nothing'} left over"


def grid(name: str, shape: tuple[int, ...], tile: tuple[int, ...]) -> str:
    """A tile at an edge is filled only as far as the tensor reaches."""
    (height, width), (tile_height, tile_width) = (1, *shape)[-2:], (1, *tile)[-2:]
    rows, columns, parts = _shares(height, tile_height), _shares(width, tile_width), []
    for row, down in enumerate(rows):
        for column, across in enumerate(columns):
            x, y = column * _TILE_SIDE, row * _TILE_SIDE
            if down is None or across is None:
                parts.append(_text(x + 12, y + 18, "…"))
                continue
            colour = _WHOLE if down == across == 1 else _LEFTOVER
            parts += _box(x, y, across * _TILE_SIDE, down * _TILE_SIDE, colour), _box(x, y, _TILE_SIDE, _TILE_SIDE)
    return _picture(describe_grid(name, shape, tile), len(columns) * _TILE_SIDE, len(rows) * _TILE_SIDE, parts)


def _shares(extent: int, tile: int) -> list[float | None]:
    """How much of each tile lies inside. None stands for those that are not shown."""
    before, last = divmod(extent - 1, tile)
    shown: list[float | None] = [1] * min(before, _TILES_SHOWN - 1)
    if before >= _TILES_SHOWN:
        shown[-1] = None
    return [*shown, (last + 1) / tile]


def _box(x: int, y: int, width: float, height: float, colour: str = "none") -> str:
    return f'<rect x="{x}" y="{y}" width="{width:g}" height="{height:g}" fill="{colour}" stroke="#777"/>'


def _text(x: int, y: int, words: str) -> str:
    return f'<text x="{x}" y="{y}">{escape(words)}</text>'


def _picture(caption: str, width: int, height: int, parts: Iterable[str]) -> str:
    width, height = max(width, 7 * len(caption)) + 2, height + _CAPTION_HEIGHT + 2
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="monospace" font-size="11" style="background:white">{_text(1, 14, caption)}'
        f'<g transform="translate(1,{_CAPTION_HEIGHT})">{"".join(parts)}</g></svg>'
    )
